"""What one user can cost the daemon is bounded, and another's profile stays whole beside it."""

import itertools
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
from lab import BUILD, assert_shares, needs_root, wait_until
from test_malformed import descendants, namers, poisoned, preload_bugs

pytestmark = needs_root
# Other tests' daemons see these users too, and so must have none of their own among them.
NEIGHBOUR = 61000
GREEDY = itertools.count(NEIGHBOUR + 1)
SANITIZED = b"__asan_init" in (BUILD / "oprofiled").read_bytes()


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


@pytest.fixture
def lab(lab):
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    lab.greedy = next(GREEDY)
    os.chown(lab.build("shares"), NEIGHBOUR, -1)
    os.chown(lab.build("greedy"), lab.greedy, -1)
    yield lab
    lab.run("opcontrol", "--deinit", status=None)


def start(lab, *prefix, options=()):
    """Returns the daemon's process id."""
    lab.run("opcontrol", "--session-dir=oprofile_data", "--frequency=997", *options)
    lab.run(*prefix, "opcontrol", "--start")
    return int(re.search(r"pid (\d+)", lab.run("opcontrol", "--status").stdout)[1])


def own(lab, name):
    return f"image:{lab.path}/{name}"


def peak_mib(pids):
    """That of the largest of the processes. A daemon's may include 512 MiB of waiting samples."""
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return max(int(kib) for text in texts for kib in re.findall(r"VmHWM:\s+(\d+)", text)) / 1024


def beside(lab, *greedy):
    """Runs a command as one user and `shares` as another. Returns the command's output."""
    child = lab.start(*as_user(lab.greedy), *greedy)
    lab.run(*as_user(NEIGHBOUR), "./shares", 200)
    output, errors = child.communicate(timeout=60)
    assert child.returncode == 0, errors
    lab.run(*as_user(NEIGHBOUR), "./shares", 200)
    lab.run("opcontrol", "--dump")
    stacks = lab.stacks(own(lab, "shares"))
    assert_shares(stacks)
    assert stacks.weight(";spin") > 0.85 * 400e6
    return output


def notes(lab):
    return lab.run("opreport", own(lab, "shares")).stderr


def test_a_huge_jit_map(lab):
    daemon = start(lab)
    os.unlink(beside(lab, "./greedy", "jit", 2_000_000).strip())
    wait_until(lambda: lab.stacks(own(lab, "greedy")).weight(";generated$") > 100e6)
    assert SANITIZED or peak_mib(namers(daemon)) < 150  # the whole map would take 240


def test_forks_of_a_process_with_many_mappings(lab):
    start(lab)
    beside(lab, "./greedy", "forks", 1000)
    assert f"the processes of user {lab.greedy} " in notes(lab)


def test_a_storm_of_mappings(lab):
    start(lab)
    beside(lab, "./greedy", "storm", 100_000)
    assert lab.stacks(own(lab, "greedy")).weight(";main;afterwards") > 100e6


def test_a_storm_of_data_mappings(lab):
    start(lab, options=["--memory"])
    # The shell stays, so that a daemon that has fallen behind still learns whose the storm was.
    script = "./greedy data 100000 greedy; echo $?; read line"
    shell = lab.start(*as_user(lab.greedy), "sh", "-c", script, stdin=subprocess.PIPE)
    assert shell.stdout.readline() == "0\n"
    lab.run("opcontrol", "--dump")
    beside(lab, "true")
    # A daemon that is too slow for the storm drops its records before the budget is reached.
    is_refused = f"user {lab.greedy} mapped too many files" in notes(lab)
    assert is_refused or lab.summary()["lost"] > 100000 - 65536


def test_a_memory_file_is_not_copied_at_each_mapping(lab):
    start(lab)
    beside(lab, "./greedy", "memfd", 400)
    assert lab.stacks(own(lab, "greedy")).weight(";main;afterwards") > 100e6
    assert "[left out]" not in notes(lab)


def test_many_mapped_files(lab):
    start(lab, "prlimit", "--nofile=2000")
    library = lab.build("plugin", "-shared", "-fPIC", name="plugin.so")
    script = f"./greedy files 2500 {library.name} & sleep 0.1; until test -e copy2499; do :; done"
    beside(lab, "sh", "-c", f"{script}; cp greedy late; ./late none 0; wait")
    assert f"user {lab.greedy} had too many files mapped" in notes(lab)


def resize_section(path, name, size):
    """Makes a section claim that size, in a file that is a hole up to there."""
    listing = subprocess.run(["readelf", "-SW", path], capture_output=True, text=True).stdout
    index = int(re.search(rf"\[ *(\d+)\] {re.escape(name)} ", listing)[1])
    with open(path, "r+b") as file:
        file.seek(struct.unpack_from("<Q", file.read(64), 0x28)[0] + 64 * index + 0x20)
        file.write(struct.pack("<Q", size))
        file.truncate(size + (1 << 20))


def test_sparse_sections_and_a_huge_debug_link(lab):
    sections = [".eh_frame", ".note.gnu.build-id", ".shstrtab", ".debug_info"]
    for section in sections:
        resize_section(lab.build("inlined", "-DPACE=3", name=f"in{section}"), section, 6 << 30)
    lab.build("inlined", "-Wl,--build-id=none", "-fno-asynchronous-unwind-tables", name="linked")
    lab.run("objcopy", "--only-keep-debug", "linked", "linked.debug")
    lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=linked.debug", "linked")
    os.truncate(lab.path / "linked.debug", 300 << 20)
    programs = [*(f"in{section}" for section in sections), "linked"]
    for program in programs:
        os.chown(lab.path / program, lab.greedy, -1)
    daemon = start(lab)
    beside(lab, "sh", "-c", "; ".join(f"./{program}" for program in programs))
    assert peak_mib([daemon, *descendants(daemon)]) < 2000
    assert "in.eh_frame: its unwind tables are too large" in notes(lab)
    assert re.search("linked: .*debug file are too large", notes(lab))
    wait_until(lambda: lab.stacks(own(lab, "in.debug_info")).share(";main;outer") > 80)


def test_one_users_slow_image_delays_no_others_names_nor_the_end(lab):
    program = poisoned(lab, "dwarf.wait")[0]
    os.chown(lab.path / program, lab.greedy, -1)
    start(lab, *preload_bugs(lab))
    lab.run(*as_user(lab.greedy), program)
    wait_until(lambda: lab.samples_so_far(own(lab, "dwarf.wait")))
    lab.run(*as_user(NEIGHBOUR), "./shares")
    wait_until(lambda: lab.samples_so_far(own(lab, "shares")))
    wait_until(lambda: lab.stacks(own(lab, "shares")).weight(";c;spin"))
    assert not lab.stacks(own(lab, "dwarf.wait")).weight("outer")
    lab.run("timeout", 30, "opcontrol", "--shutdown")
    assert lab.stacks(own(lab, "dwarf.wait")).share(";main;outer$") > 80
    assert re.search("dwarf.wait: .* stalled, so only its own symbols", notes(lab))


def test_a_file_with_anothers_path_and_build_id(lab):
    same = "-Wl,--build-id=0x" + "5a" * 20
    lab.build("shares", same)
    lab.build("shares", same, "-Dspin=forged", "-Db=forged_b", name="forgery")
    os.chown(lab.path / "forgery", lab.greedy, -1)
    if lab.run(*as_user(lab.greedy), "unshare", "-Urm", "true", status=None).returncode:
        pytest.skip("users may not make namespaces")
    start(lab)
    # It is mapped as code first, by a process that stays, so that the daemon surely finds it.
    script = "import mmap; f = open('shares'); m = mmap.mmap(f.fileno(), 0, prot=5); input('.')"
    command = f'mount --bind forgery shares && exec /usr/bin/python3 -c "{script}"'
    forger = lab.start(
        *as_user(lab.greedy), "unshare", "-Urm", "sh", "-c", command, stdin=subprocess.PIPE
    )
    assert forger.stdout.read(1) == "."
    lab.run("opcontrol", "--dump")
    # Now it runs, at the very addresses at which the true file will.
    command = "mount --bind forgery shares && exec ./shares 100"
    lab.run(*as_user(lab.greedy), "unshare", "-Urm", "sh", "-c", command)
    lab.run(*as_user(NEIGHBOUR), "./shares", 200)
    lab.run("opcontrol", "--dump")
    stacks = lab.stacks(own(lab, "shares"))
    assert stacks.weight(";main;(a;forged_b|c);forged") == pytest.approx(100e6, rel=0.3)
    assert stacks.weight(";main;(a;b|c);spin") == pytest.approx(200e6, rel=0.2)
