"""Names, lines and inlined frames, wherever they are kept and whatever becomes of the files."""

import functools
import http.server
import os
import re
import shutil
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from lab import PROGRAMS, assert_shares, need, needs_kernel, needs_root, wait_until
from quick import RATE, quick  # noqa: F401

HOT_LINE = 1 + next(
    n
    for n, text in enumerate((PROGRAMS / "inlined.c").read_text().splitlines())
    if "hot line" in text
)


def assert_inlined(lab, program):
    assert lab.profile(program).share(";main;outer;middle;inner") > 90
    top = lab.json("-d")["rows"][0]
    assert (top["symbol"], os.path.realpath(top["file"]), top["line"]) == (
        "outer",
        str(PROGRAMS / "inlined.c"),
        HOT_LINE,
    )


def build_id(lab, program):
    return re.search(r"Build ID: (\w+)", lab.run("readelf", "-n", program).stdout)[1]


def split_debug(lab, program, place):
    place.parent.mkdir(parents=True, exist_ok=True)
    lab.run("objcopy", "--only-keep-debug", program, place)
    lab.run("objcopy", "--strip-all", f"--add-gnu-debuglink={place}", program)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-gdwarf-4", "-gdwarf-5"])
def test_inlined_frames_and_lines(lab, compiler, flags):
    assert_inlined(lab, lab.build("inlined", flags, compiler=compiler))


@pytest.mark.parametrize(
    "change",
    [
        "--compress-debug-sections=zlib",
        "--compress-debug-sections=zlib-gnu",
        "--compress-debug-sections=zstd",
        "--remove-section=.debug_aranges",
    ],
)
def test_rewritten_debug_sections(lab, change):
    program = lab.build("inlined")
    if lab.run("objcopy", change, program, status=None).returncode:
        pytest.skip(f"objcopy does not know {change}")
    assert_inlined(lab, program)


@pytest.mark.parametrize("listed, unlisted", [("gcc", "clang"), ("clang", "gcc")])
def test_units_of_two_compilers(lab, listed, unlisted):
    """Only one of the units is in .debug_aranges."""
    other = lab.build("plugin", "-c", compiler=listed)
    assert_inlined(lab, lab.build("inlined", other, compiler=unlisted))


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_discarded_code_lends_no_lines(lab, version):
    """The linker leaves its DWARF at address 0, from where it reaches over the code that is kept."""
    dead = lab.path / "dead.c"
    dead.write_text("void dead(void) {\n" + '__asm__("nop");\n' * 6000 + "}\n")
    flags = [version, "-ffunction-sections", "-Wl,--gc-sections", "-fPIE", "-pie"]
    others = [lab.build(dead, *flags, "-c")] * 4  # so many that a binary search meets one
    assert_inlined(lab, lab.build("inlined", *flags, *others, "-Wl,-z,muldefs"))
    program = lab.build("inlined", *flags, "-include", dead)
    assert lab.profile(program).share(";main;outer;middle;inner") > 90
    assert {row["file"] for row in lab.json("-d", "-i", "outer")["rows"]} == {None}
    assert "the linker discarded" in str(lab.summary()["notes"])


def test_link_time_optimisation_in_another_directory(lab):
    shutil.copytree(PROGRAMS, lab.path / "part/src")
    lab.run("gcc", "-O2", "-g", "-flto", "-c", "src/inlined.c", cwd=lab.path / "part")
    lab.profile(lab.build(lab.path / "part/inlined.o", "-flto"))
    assert f"{lab.path}/part/src/inlined.c:" in lab.report("-lg", "--long-filenames", "-i", "outer")


def test_twenty_thousand_functions_with_inlined_calls(lab):
    """Each takes one page fault, in a function that is inlined into it."""
    numbers = range(20000)
    (lab.path / "many.c").write_text(
        "#include <sys/mman.h>\nstatic volatile char page[4096] __attribute__((aligned(4096)));\n"
        "static inline __attribute__((always_inline)) void touch(void) { *page = 1; }\n"
        + "".join(f"void f{n}(void) {{ touch(); }}\n" for n in numbers)
        + f"void (*all[])(void) = {{{','.join(f'f{n}' for n in numbers)}, 0}};\n"
        "int main(void) { for (int i = 0; all[i]; i++) {\n"
        "all[i](); madvise((void *)page, 4096, MADV_DONTNEED); } }\n"
    )
    program = lab.build(lab.path / "many.c", "-O0", compiler="clang")
    lab.run("operf", "-e", "page-faults:1:0:0:1", program)
    found = [re.search(r";main;f(\d+);touch$", stack) for stack in lab.stacks() if "touch" in stack]
    assert found and all(found)
    assert len({match[1] for match in found}) >= len(numbers) - lab.summary()["lost"]


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_an_absurd_compressed_size_costs_only_the_dwarf(lab, method):
    program = lab.build("inlined")
    if lab.run("objcopy", f"--compress-debug-sections={method}", program, status=None).returncode:
        pytest.skip(f"objcopy does not know {method}")
    offset = int(
        re.search(r"\.debug_info +\w+ +\w+ +(\w+)", lab.run("readelf", "-SW", program).stdout)[1],
        16,
    )
    with open(program, "r+b") as file:
        file.seek(offset + 8)
        file.write(struct.pack("<Q", 1 << 46))
    assert lab.profile(program).share(";main;outer") > 90
    assert "DWARF is damaged" in str(lab.summary()["notes"])


@pytest.mark.parametrize("place", ["beside", ".debug", "build-id", "crc"])
def test_separate_debug_files(lab, place):
    program = lab.build("inlined", "-Wl,--build-id" + ("=none" if place == "crc" else ""))
    lab.env["OPLENS_DEBUG_DIRS"] = str(lab.path / "store")
    path = lab.path / (".debug/x.debug" if place == ".debug" else "x.debug")
    if place == "build-id":
        name = build_id(lab, program)
        path = lab.path / f"store/.build-id/{name[:2]}/{name[2:]}.debug"
    split_debug(lab, program, path)
    if place in ("beside", "crc"):  # a decoy, in a place that is tried first
        (lab.path / ".debug").mkdir()
        lab.build("shares", name=".debug/x.debug")
        assert ".debug/x.debug: does not match" in lab.run("operf", "-V", "all", program).stderr
    assert_inlined(lab, program)


def test_debuginfod(lab):
    program = lab.build("inlined", "-Wl,--build-id")
    split_debug(lab, program, lab.path / f"served/buildid/{build_id(lab, program)}/debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=lab.path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        lab.env.update(
            DEBUGINFOD_URLS=f"http://127.0.0.1:{server.server_port}",
            DEBUGINFOD_CACHE_PATH=str(lab.path / "cache"),
            no_proxy="127.0.0.1",
        )
        assert_inlined(lab, program)
        server.shutdown()


def test_dwz(lab):
    need("dwz")
    program, other = lab.build("inlined"), lab.build("inlined", "-O1", name="other")
    lab.run("dwz", "-m", "common", program, other)
    assert_inlined(lab, program)
    (lab.path / "common").unlink()
    assert lab.profile(program).share(";main;outer") > 90
    assert "dwz" in str(lab.summary()["notes"])


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_split_dwarf(lab, version):
    program = lab.build("inlined", "-gsplit-dwarf", version)
    assert_inlined(lab, program)
    next(lab.path.glob("*.dwo")).unlink()
    assert lab.profile(program).share(";main;outer") > 90
    assert ".dwo" in str(lab.summary()["notes"])


@pytest.mark.parametrize(
    "compiler, packer, version", [("gcc", "dwp", "-gdwarf-4"), ("clang", "llvm-dwp", "-gdwarf-5")]
)
def test_packed_split_dwarf_is_read_or_missed_aloud(lab, compiler, packer, version):
    """Which of the two depends on the release of libdw."""
    need(packer)
    part = lab.build("inlined", "-c", "-gsplit-dwarf", version, name="x.o", compiler=compiler)
    program = lab.build(part)
    unit = next(lab.path.glob("*.dwo"))
    lab.run(packer, "-o", f"{program}.dwp", unit)
    unit.unlink()
    stacks = lab.profile(program)
    assert stacks.share(";main;outer") > 90
    assert (stacks.share(";outer;middle;inner") > 90) != (".dwp" in str(lab.summary()["notes"]))
    assert lab.json("-d")["rows"][0]["line"] == HOT_LINE


def test_minidebuginfo(lab):
    need("xz")
    program = lab.build("shares", "-g0", "-rdynamic")
    # As distributions make it: without what .dynsym has.
    lab.run("objcopy", "--only-keep-debug", program, "mini")
    lab.run("objcopy", "-N", "main", "-N", "_start", "mini")
    lab.run("xz", "mini")
    lab.run("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=mini.xz", program)
    assert_shares(lab.profile(program))


@pytest.mark.parametrize("flags", ["-rdynamic", "-static"])
def test_stripped_code_goes_by_its_own_start(lab, flags):
    program = lab.build("shares", flags)
    starts = {
        line.split()[2]: int(line.split()[0], 16)
        for line in lab.run("nm", "--defined-only", program).stdout.splitlines()
    }
    lab.run("strip", program)
    path = ";".join(rf"shares\+{starts[name]:#x}" for name in ("a", "b", "spin"))
    assert lab.profile(program).share(path) == pytest.approx(75, abs=8)


@pytest.mark.parametrize("how", ["unlink", "memfd"])
@pytest.mark.parametrize("ordinary", [False, True])
def test_libraries_without_a_file(lab, how, ordinary):
    library, loader = lab.build("plugin", "-shared", "-fPIC", name="plugin.so"), lab.build("loader")
    if ordinary:
        lab.become_ordinary_user()
    assert lab.profile(loader, how, library).share(";main;use;run;work") > 90


@pytest.mark.parametrize("flags", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_the_session_outlives_the_binary(lab, flags):
    program = lab.build("shares", flags)
    lab.profile(program)
    before = lab.report("-dg")
    lab.build("inlined", flags, name="shares")
    assert lab.report("-dg") == before
    program.unlink()
    shutil.move(lab.path / "oprofile_data", lab.path / "moved")
    assert lab.report("-dg", "--session-dir=moved") == before


@pytest.mark.parametrize("flags", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_a_binary_overwritten_during_the_run_keeps_apart(lab, flags):
    lab.build("shares", flags, name="app"), lab.build("inlined", flags)
    shutil.copy(lab.path / "app", lab.path / "later")
    script = "./app 600; ./later 60; read go; cat inlined > app; ./app"
    operf = lab.start(
        "operf", *RATE, "-e", "cpu-clock:u", "sh", "-c", script, stdin=subprocess.PIPE
    )
    wait_until(lambda: "spin" in lab.run("opreport", "-l", "process:later", status=None).stdout)
    operf.communicate("\n")
    stacks = lab.stacks()
    assert stacks.share(";main;(a;b|c);spin", among="^app") == pytest.approx(80, abs=6)
    assert stacks.share(";main;outer", among="^app") == pytest.approx(20, abs=6)


def need_namespaces(lab, *flags):
    if lab.run("unshare", *flags, "true", status=None).returncode:
        pytest.skip("namespaces cannot be made here")


def test_another_mount_namespace(lab):
    need_namespaces(lab, "-Urm")
    lab.build("shares"), lab.build("inlined", name="app")
    assert_shares(
        lab.profile("unshare", "-Urm", "sh", "-c", "mount --bind shares app && ./app 600")
    )


@pytest.mark.parametrize("container", [False, True])
def test_jit_maps(lab, container):
    program = lab.build("jit")
    if container:
        need_namespaces(lab, "-Urmpf")
        lab.run(
            "operf", *RATE, "unshare", "-Urmpf", "sh", "-c", "mount -t tmpfs none /tmp && ./jit"
        )
    else:
        os.unlink(lab.run("operf", *RATE, program).stdout.strip())
    stacks = lab.stacks()
    assert stacks.share(";main;run;first loop", among=";run") == pytest.approx(50, abs=8)
    assert stacks.share(r';main;run;second:"<loop>\\x1b', among=";run") == pytest.approx(50, abs=8)
    assert 'second;"<loop>\x1b' in [row["symbol"] for row in lab.json("-l")["rows"]]
    for view in ("-l", "--tree", "-c", "--format=csv"):
        assert "\x1b" not in lab.report(view)


def test_cxx_names(lab):
    program = lab.build("shares", "-g0", "-Dspin=_ZN4mill5grindEd", "-Db=_RNvCs1_4mill4turn")
    assert lab.profile(program).share(";a;mill::turn;mill::grind") > 60
    assert lab.json("-l")["rows"][0]["symbol"] == "mill::grind(double)"
    assert lab.json("-l", "-D", "none")["rows"][0]["symbol"] == "_ZN4mill5grindEd"


def test_names_that_mislead_demanglers(lab):
    long = "x" * 4096
    names = {
        "a": ("_ZN12_GLOBAL__N_14stepEi", "(anonymous namespace)::step"),
        "b": ("_ZN4mill4turn17h0123456789abcdefE.llvm.12", "mill::turn"),
        "c": (f"_RNvCs1_4mill4096{long}", f"mill::{long}"),
        "spin": (f"_ZN4mill4096{long}Ed.cold", f"mill::{long}"),
    }
    program = lab.build("shares", "-g0")
    lab.run("objcopy", *(f"--redefine-sym={old}={new}" for old, (new, _) in names.items()), program)
    stacks = lab.profile(program)
    for path, share in (("a b spin", 75), ("c spin", 25)):
        shown = ";".join(names[name][1] for name in path.split())
        assert stacks.share(re.escape(f";main;{shown}")) == pytest.approx(share, abs=8)


@needs_kernel
def test_kernel_names_are_the_same_from_the_cache(lab):
    lab.env["XDG_CACHE_HOME"] = str(lab.path / "cache")
    symbols = {(int(line[:16], 16), line.split()[2]) for line in open("/proc/kallsyms")}
    # Reports give the addresses that the kernel was linked for, wherever this boot has put it.
    shift = next(address for address, name in symbols if name == "_text") - 0xFFFFFFFF81000000
    for state in ("absent", "sound", "damaged"):
        if state == "damaged":
            os.truncate(next((lab.path / "cache/oplens").iterdir()), 100000)
        lab.run("operf", *RATE, "dd", "if=/dev/zero", "of=/dev/null", "count=100000")
        rows = lab.json("-l", "lib-image:kallsyms")["rows"]
        assert len(rows) > 2 and all(
            (int(row["address"], 16) + shift, row["symbol"]) in symbols for row in rows
        )


@needs_root
def test_another_kernel_is_refused(lab):
    assert "not the running kernel" in lab.fails("operf", "-k", lab.build("shares"), "true")


@needs_kernel
def test_kernel_addresses_are_the_same_in_every_boot(lab):
    lab.run("operf", "-F", 4000, "dd", "if=/dev/zero", "of=/dev/null", "bs=64", "count=200000")
    lines = (line.split() for line in Path("/proc/kallsyms").read_text().splitlines())
    running = {words[2]: int(words[0], 16) for words in lines}
    if not running["_text"]:
        pytest.skip("kernel addresses are hidden")
    rows = [row for row in lab.json("-c")["rows"] if row["callee_symbol"] == "vfs_read"]
    starts = re.findall(r"^(\w{16}) .* vfs_read$", lab.report("-c", "-w"), re.M)
    assert (
        rows and int(starts[0], 16) == running["vfs_read"] - running["_text"] + 0xFFFFFFFF81000000
    )


@needs_root
@pytest.mark.parametrize("numbering", ["xino=off", "xino=on"])
def test_a_program_on_overlayfs(lab, numbering):
    for name in "lower", "memory", "merged":
        (lab.path / name).mkdir()
    lab.build("shares", name="lower/shares")
    layers = f"lowerdir=lower,upperdir=memory/upper,workdir=memory/work,{numbering}"
    mount = f"mount -t tmpfs none memory; mkdir memory/upper memory/work; mount -t overlay -o {layers} x merged"
    if lab.run("unshare", "-m", "sh", "-ec", mount, status=None).returncode:
        pytest.skip("overlayfs cannot be mounted here")
    lab.run("unshare", "-m", "sh", "-ec", f"{mount}; exec operf -F 2000 merged/shares")
    assert_shares(lab.stacks())
