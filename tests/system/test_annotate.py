"""opannotate. Page faults with a count of 1 give each line a cost that is known beforehand."""

import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import PROGRAMS, need, needs_kernel, needs_tracer

FAULTS = ["-e", "page-faults:1:0:0:1"]
TEXT = (PROGRAMS / "annotated.c").read_text()
INSTRUCTION = re.compile(r"^ *(\d*)[-+e\d. ]* : *([0-9a-f]+):\t(.*)$", re.M)


def record(lab, *options, text=TEXT.encode(), flags=(), source="src/app.c"):
    (lab.path / source).parent.mkdir(exist_ok=True)
    (lab.path / source).write_bytes(text)
    program = lab.build(lab.path / source, f"-I{PROGRAMS}", *flags, name="app")
    lab.run("operf", *(options or FAULTS), program)


def annotate(lab, *arguments):
    return lab.run("opannotate", *arguments).stdout


def line_with(listing, words):
    (line,) = [line for line in listing.split("\n") if words in line]
    return line


def cost(listing, words):
    return int(line_with(listing, words).split()[0])


def instructions(listing):
    return [(int(n or 0), address, text) for n, address, text in INSTRUCTION.findall(listing)]


def totals(listing):
    return [int(n) for n in re.findall(r"^[0-9a-f]{8,} <.* total: +(\d+)", listing, re.M)]


def assert_like_objdump(lab, listing, program, functions, *options, words=slice(None)):
    def plain(text):
        # Labels of data, no-ops and zero displacements are spelt in other ways.
        text = re.sub(r"(# [0-9a-f]+).*|\b0x0(?=\()", lambda m: m[1] or "", text)
        return ["nop"] if re.search(r"nop|xchg +%?ax,%?ax", text) else text.split()[words]

    theirs = {}
    for function in functions:
        dump = lab.run(
            "objdump", "--no-show-raw-insn", f"--disassemble={function}", *options, program
        ).stdout
        theirs.update(re.findall(r"^ *([0-9a-f]+):\t(.*)$", dump, re.M))
    assert len(theirs) > 50
    assert {address: plain(text) for _, address, text in instructions(listing)} == {
        address: plain(text) for address, text in theirs.items()
    }


class TestOneRecording:
    ONLY = ["event:page-faults", "-i", "left,right"]

    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        record(shared_lab, *FAULTS, "-e", "cpu-clock:u")
        return shared_lab

    def test_the_layout_of_source(self, lab):
        heading, total, body = annotate(lab, "-s", *self.ONLY).split("\n */\n")
        assert heading.startswith(
            "/* \n * Command line: opannotate -s event:page-faults -i left,right \n * \n"
            " * Interpretation of command line:\n * Output annotated source file with samples\n"
            " * Output all files\n * \n * CPU: "
        )
        assert total == (
            f'/* \n * Total samples for file : "{lab.path}/src/app.c"\n * \n *    600 100.000'
        )
        lines = body.split("\n")[2:-1]
        assert [re.sub(r" /\* .* \*/$", "", line[16:]) for line in lines] == TEXT.splitlines()
        assert line_with(body, "500 faults").startswith("   500 83.3333 :\t\tpages")
        assert line_with(body, "100 faults").startswith("   100 16.6667 :")
        assert line_with(body, "void left").endswith(") /* left total:    300 50.0000 */")
        assert line_with(body, "long shared_total") == " " * 15 + ":long shared_total;"

    def test_inlined_code_counts_at_its_lines_its_calls_and_its_definition(self, lab):
        listing = annotate(lab, "-s", *self.ONLY)
        assert line_with(listing, "void touch").endswith(
            "/* inlined touch total:    500 83.3333 */"
        )
        assert line_with(listing, "300 inlined").endswith("/* inlines touch    300 50.0000 */")
        assert line_with(listing, "200 inlined").endswith("/* inlines touch    200 33.3333 */")

    def test_events_side_by_side(self, lab):
        listing = annotate(lab, "-s", "--include-file=app.c")
        assert re.findall(r"^ \* Counted (\S+)", listing, re.M) == ["page-faults", "cpu-clock:u"]
        margins = [line.split(":")[0] for line in listing.split("\n */\n\n\n")[1].splitlines()]
        assert {len(margin) for margin in margins} == {31}
        assert cost(listing, "500 faults") == 500
        assert int(line_with(listing, "SPIN(60)").split()[2]) > 0

    def test_assembly_adds_up_to_the_report(self, lab):
        listing = annotate(lab, "-a", "-x", "event:page-faults")
        rows = lab.json("-l", "-x", "event:page-faults")["rows"]
        assert totals(listing) == [row["samples"] for row in rows]
        assert sum(n for n, _, _ in instructions(listing)) == sum(totals(listing))
        assert f"               :{lab.path}/app:     file format elf64-x86-64\n" in listing
        assert "               :Disassembly of section .text:\n" in listing
        stores = sorted((n, text.split(",")[0]) for n, _, text in instructions(listing) if n > 50)
        assert stores == [(100, "movb   $0x2"), (200, "movb   $0x1"), (300, "movb   $0x1")]

    def test_assembly_against_objdump(self, lab):
        need("objdump")
        functions = ["left", "right", "varied"]
        chosen = ["-a", "-i", ",".join(functions)]
        assert_like_objdump(lab, annotate(lab, *chosen), "app", functions)
        intel = annotate(lab, *chosen, "--objdump-params", "-M intel")
        assert_like_objdump(lab, intel, "app", functions, "-Mintel", words=slice(1))
        assert "byte ptr [" in intel and re.search(r"# \w+ <shared_total>", intel)

    def test_source_between_instructions(self, lab):
        listing = annotate(lab, "-sa", "event:page-faults", "-i", "right")
        call = TEXT.splitlines().index("\ttouch(pages, 200); // 200 inlined") + 1
        assert f":/* touch, inlined in right at app.c:{call} */\n" in listing
        for count, words in ((200, "500 faults"), (100, "100 faults")):
            before = listing[: listing.index(f"\n   {count} ")].split("\n")
            assert words in [line for line in before if not INSTRUCTION.match(line)][-1]
        raw = annotate(lab, "-a", *self.ONLY, "--objdump-params=-l --show-raw-insn")
        assert re.search(r"app\.c:\d+\n   300 50.0000 : +\w+:\tc6 ", raw)

    def test_selection(self, lab):
        def files(*options):
            listing = annotate(lab, "-s", "event:page-faults", *options)
            return [Path(path).name for path in re.findall(r'for file : "(.*)"', listing)]

        assert files()[0] == "app.c" and files("-t", "50") == ["app.c"]
        assert files("--include-file", "*/src/*.c", "-x") == ["app.c"]
        assert "the costliest is" in lab.fails("opannotate", "-s", *self.ONLY, "--exclude-file=*.c")
        assert totals(annotate(lab, "-a", "-t", "30", "event:page-faults")) == [300, 300]
        assert cost(annotate(lab, "-s", "-e", "left", "event:page-faults"), "500 faults") == 200
        assert "thread ID of" in annotate(lab, "-s", "--separate=thread", *self.ONLY)

    def test_colour_is_for_terminals(self, lab):
        def on_terminal(**settings):
            ours, theirs = pty.openpty()
            env = {**lab.env, "TERM": "xterm", "NO_COLOR": "", **settings}
            child = subprocess.Popen(
                ["opannotate", "-s", *self.ONLY], cwd=lab.path, env=env, stdout=theirs
            )
            os.close(theirs)
            text = b""
            with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
                while True:
                    text += terminal.read(65536)
            assert child.wait() == 0
            return text.decode().replace("\r", "")

        plain = annotate(lab, "-s", *self.ONLY)
        coloured = on_terminal()
        assert "\033[1;31m   500 83.3333\033[0m" in coloured
        assert re.sub("\033.*?m", "", coloured) == plain
        assert on_terminal(NO_COLOR="1") == plain == on_terminal(TERM="dumb")
        assert "\033[" in annotate(lab, "-sa", "--color=always", *self.ONLY)

    def test_an_output_directory_keeps_line_numbers(self, lab):
        for _ in range(2):  # an earlier annotation is replaced
            assert annotate(lab, "-s", "-o", "out/new", "--color=always", *self.ONLY) == ""
        (made,) = [path for path in (lab.path / "out").rglob("*") if path.is_file()]
        assert made == Path(f"{lab.path}/out/new{lab.path}/src/app.c")
        lines = made.read_text().splitlines()
        assert all(line[16:].startswith(text) for line, text in zip(lines, TEXT.splitlines()))
        end = "\n".join(lines[len(TEXT.splitlines()) :])
        assert end.index("Total samples") < end.index("Command line")

    def test_an_output_directory_harms_nothing(self, lab):
        def refusal(directory):
            return lab.fails("opannotate", "-s", "-o", directory, *self.ONLY)

        source = lab.path / "src/app.c"
        assert "places of their sources" in refusal("/")
        for name, make in (("hard", os.link), ("soft", os.symlink), ("copy", shutil.copy)):
            target = Path(f"{lab.path}/{name}{source}")
            target.parent.mkdir(parents=True)
            make(source, target)
            assert "left alone" in refusal(name) and target.read_text() == TEXT
        (lab.path / "elsewhere").mkdir()
        (lab.path / "linked").mkdir()
        (lab.path / "linked" / source.parts[1]).symlink_to(lab.path / "elsewhere")
        assert "not followed" in refusal("linked") and not any((lab.path / "elsewhere").iterdir())
        assert "Not a directory" in refusal("app/below")

    def test_a_full_disk_is_an_error(self, lab):
        assert "No space left" in lab.fails("sh", "-c", "opannotate -s >/dev/full")

    @pytest.mark.parametrize(
        "options, words",
        [
            ("", "choose --source"),
            ("-a -o out", "for source files"),
            ("-a --include-file=x", "select functions"),
            ("-s --objdump-params=-l", "add --assembly"),
            ("-a --objdump-params=--wrong", "does not know '--wrong'"),
            ("-s -b /src", "needs --search-dirs"),
            ("-s -x --charge-calls", "choose one"),
            ("-s -t 101", "percentage"),
            ("-a -t 100 event:page-faults", "lower --threshold"),
            ("-s -i nothing", "no sample matches"),
            ("-s { } { }", "only opreport"),
        ],
    )
    def test_bad_options(self, lab, options, words):
        assert words in lab.fails("opannotate", *options.split())


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_what_has_changed_is_not_shown(lab, build_id):
    flags = [f"-Wl,--build-id={build_id}"]
    record(lab, flags=flags)
    source, kept = lab.path / "src/app.c", lab.path / "kept"
    (kept / "src").mkdir(parents=True)
    shutil.copy(source, kept / "src")
    shutil.copy2(lab.path / "app", kept)
    before = source.stat()
    source.write_text(TEXT.replace("= 2;", "= 3;"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    for option in ("-s", "-sa"):
        done = lab.run("opannotate", option, "-x")
        assert "app.c is not shown: it has changed since the recording" in done.stderr
        assert "pages[" not in done.stdout and "/* right total:    300" in done.stdout
    moved = ["-s", "-x", "-b", lab.path, "-d", kept]
    assert "= 2; // 100 faults" in annotate(lab, *moved)

    lab.build(source, f"-I{PROGRAMS}", *flags, name="app")
    message = lab.fails("opannotate", "-a", "-x")
    assert "not the one that ran" in message and "--image-path" in message
    assert "movb   $0x2" in annotate(lab, "-a", "-x", "-p", kept)
    (lab.path / "app").unlink()
    assert cost(annotate(lab, *moved), "100 faults") == 100
    source.unlink()
    os.mkfifo(source)
    assert "not a regular file" in lab.run("opannotate", "-s", "-x").stderr


def test_an_archive_needs_no_originals(lab):
    need("objcopy")
    record(lab)
    lab.run("objcopy", "--only-keep-debug", "app", "app.debug")
    lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "app")
    lab.run("oparchive", "-o", "kept")
    for name in ("app", "app.debug"):
        (lab.path / name).unlink()
    listing = annotate(lab, "-sa", "-i", "right", "archive:kept")
    assert totals(listing) == [300] and "/* touch, inlined in right" in listing


def test_a_source_that_was_edited_before_or_between_runs(lab):
    record(lab)
    source = lab.path / "src/app.c"
    source.write_text("// shorter\n")
    os.utime(source, (2**32, 2**32))
    lab.run("operf", *FAULTS, "./app")
    done = lab.run("opannotate", "-s", "-x")
    for text in (done.stdout, done.stderr):
        assert "may not be what was compiled: it is more recent than the binary" in text
    assert re.search(r"^   500 .*:<line \d+ is past the end of the file>", done.stdout, re.M)
    both = lab.run("opannotate", "-s", "-x", "session:current,previous")
    assert "changed between" in both.stderr and "shorter" not in both.stdout


def test_odd_text_stays_text(lab):
    text = TEXT.replace("500 faults", "500 faults \u00e9\u4e16 \033[2J\x9b\0end").replace(
        "static void left(",
        'static void left(volatile char *) __asm__("\\"l\\033t\\"");\nKEEP static void left(',
    )
    text = b"\xef\xbb\xbf\r\n\r\n" + text.encode().replace(b"\n", b"\r\n") + b"// last \xff"
    record(lab, text=text, source="src/a\033pp.c")
    for option in ("-s", "-sa"):
        done = lab.run("opannotate", option, "-x")
        assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f\ufeff]", done.stdout + done.stderr)
        assert "faults \u00e9\u4e16 \\x1b[2J\\xc2\\x9b end\n" in done.stdout
        assert "l\\x1bt total:    300" in done.stdout and "Warning" not in done.stdout
    # Another kind of line ending is no change.
    (lab.path / "src/a\033pp.c").write_bytes(text.replace(b"\r\n", b"\n"))
    listing = annotate(lab, "-s", "-x")
    assert cost(listing, "500 faults") == 500 and ":// last \\xff\n" in listing


def test_paths_that_lead_upwards_stay_in_the_output_directory(lab):
    record(lab, flags=[f"-fdebug-prefix-map={lab.path}=../../up"])
    (lab.path / "a/b").mkdir(parents=True)
    done = lab.run("opannotate", "-s", "-i", "left", "-o", "a/b/out", "-d", "src")
    assert "version cannot be checked" in done.stderr and not (lab.path / "up").exists()
    assert cost((lab.path / "a/b/out/__/__/up/src/app.c").read_text(), "500 faults") == 300


@pytest.mark.parametrize("tables", [True, False])
def test_stripped_code(lab, tables):
    record(lab, flags=["-s"] + ([] if tables else ["-fno-asynchronous-unwind-tables"]))
    message = lab.fails("opannotate", "-s", "-x")
    assert "has no source lines" in message and "-g" in message and "--assembly" in message
    done = lab.run("opannotate", "-sa", "-x")
    assert "listed without source" in done.stderr
    listed = instructions(done.stdout)
    assert sorted(n for n, _, text in listed if n > 50 and "movb" in text) == [100, 200, 300]
    assert any(text == "ret" and not n for n, _, text in listed) or not tables
    assert tables or "only instructions with samples" in done.stdout


def test_generated_code(lab):
    done = lab.run("operf", "-e", "cpu-clock:u", lab.build("jit"))
    os.unlink(done.stdout.strip())
    for option in ("-s", "-a"):
        assert "generated at run time" in lab.fails("opannotate", option, "-i", "first loop")


@needs_kernel
def test_the_kernel(lab):
    lab.run("operf", "-e", "context-switches:1", "sleep", "0.01")
    for option in ("-s", "-a"):
        assert re.search(r"\(100% of .*it is the kernel", lab.fails("opannotate", option))


def test_costs_of_calls_stand_at_the_call(lab):
    record(lab, "--memory")
    listing = annotate(lab, "-a", "-x", "event:allocated-bytes")
    called = [text.split()[-1] for n, _, text in instructions(listing) if n]
    assert called == ["<mmap@plt>", "<malloc@plt>"]
    listing = annotate(lab, "-s", "-x", "event:live-bytes")
    assert cost(listing, "mmap(NULL") == 600 * 4096 and "Column 1 counts bytes" in listing


def test_waits_can_be_charged_to_the_calls_that_led_to_them(lab):
    text = b"#include <unistd.h>\nint main(void) {\nusleep(20000); // here\nreturn 0;\n}\n"
    record(lab, "--off-cpu", text=text)
    options = ["--charge-calls", "event:off-cpu-sleep", "-i", "main"]
    assert cost(annotate(lab, "-s", *options), "// here") >= 1
    listing = annotate(lab, "-a", *options)
    assert [text.split()[-1] for n, _, text in instructions(listing) if n] == ["<usleep@plt>"]


@needs_tracer
def test_exact_counts(lab):
    record(lab, "--exact", "--redundancy=silent-stores")
    assert cost(annotate(lab, "-s", "-x", "event:stored-bytes"), "500 faults") == 500
    listing = annotate(lab, "-a", "-x", "event:instructions")
    assert sum(n for n, _, _ in instructions(listing)) == sum(totals(listing)) > 10**5
    assert len({line.index(":") for line in listing.splitlines() if INSTRUCTION.match(line)}) == 1


def test_own_lines_are_charged_for_the_standard_library(lab):
    lines = ["#include <algorithm>", "#include <vector>", *["// far away"] * 9, "int main() {"]
    lines += ["std::vector<unsigned> v(400000);", "for (auto &x : v) x = rand();"]
    lines += ["std::sort(v.begin(), v.end());", "return v[0] > v[1]; }"]
    (lab.path / "sorts.cc").write_text("\n".join(lines))
    lab.run("operf", "-F", 4000, lab.build(lab.path / "sorts.cc", compiler="g++"))
    text = lab.run("opannotate", "-s", "--charge-calls", "-C", 1, "-t", 20).stdout
    assert float(re.search(r"\d+ +([\d.]+) :std::sort", text)[1]) > 50
    assert "/include/" not in text and text.count("far away") <= 1 and "/* line 1" in text
