"""A file that defeats the parser costs its own names or callers, a note, and nothing else."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from lab import SOURCE, assert_shares, need, wait_until
from quick import PACE, RATE

CRASHES = ["crash", "jump", "abort", "overflow"]


def preload_bugs(lab):
    """The words that run a command with a libdw that has bugs."""
    lab.build(SOURCE / "tests/tools/crash_in_libdw.c", "-shared", "-fPIC", "-lelf", name="bugs.so")
    # What a crashed parser had allocated is left behind.
    asan = "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0"
    return ["env", "LD_PRELOAD=./bugs.so", f"POISON={lab.path}", asan]


def poisoned(lab, *poisons):
    """Copies of the program `inlined`, each named for the bug that it sets off."""
    original = lab.build("inlined", f"-DPACE={PACE}")
    (lab.path / "poison").write_text(str(lab.path))
    for poison in poisons:
        lab.run("objcopy", "--add-section", f".poison.{poison}=poison", original, poison)
    return [f"./{poison}" for poison in poisons]


def record(lab, *programs):
    """Runs the programs before a sound one, whose profile must be whole."""
    lab.build("shares")
    script = "; ".join([*programs, "./shares"])
    command = ["operf", "-e", "cpu-clock:u", *RATE, "env", "-u", "LD_PRELOAD", "sh", "-c", script]
    lab.run(*preload_bugs(lab), *command)
    return judge(lab)


def judge(lab):
    stacks = lab.stacks()
    assert_shares(type(stacks)({s: w for s, w in stacks.items() if s.startswith("shares;")}))
    assert "shares.c:" in lab.report("-g", "-l", "image:shares")
    assert lab.summary()["lost"] == 0
    return stacks, lab.run("opreport").stderr


def test_a_crash_in_dwarf_costs_that_images_lines(lab):
    lab.become_ordinary_user()
    poisons = [f"dwarf.{how}" for how in (*CRASHES, "loop", "hoard")]
    stacks, notes = record(lab, *poisoned(lab, *poisons))
    for poison in poisons:
        assert stacks.share(";main;outer$", among=f"^{poison};") > 80
        assert re.search(f"{poison}: it is malformed.*without lines", notes)
    assert "dwarf.loop: it is malformed, or takes too long" in notes


def test_a_crash_in_symbols_costs_that_images_names(lab):
    stacks, notes = record(lab, *poisoned(lab, "symbols.crash"))
    assert stacks.weight("^symbols.crash;") > 0 and not stacks.weight("outer")
    assert re.search("symbols.crash: it is malformed.*its names are missing", notes)
    for command in (["opannotate", "-a"], ["opgprof"]):
        done = lab.run(*preload_bugs(lab), *command, "image:symbols.crash", status=None)
        assert done.returncode in (0, 1) and "it is malformed" in done.stderr


def test_a_crash_in_cfi_costs_that_images_callers(lab):
    poisons = [f"cfi.{how}" for how in (*CRASHES, "loop", "hoard")]
    lab.build("wide_cfi", f"-DPACE={PACE}")
    stacks, notes = record(lab, *poisoned(lab, *poisons), "./wide_cfi")
    for poison in poisons:
        assert stacks.share(r";\[incomplete\];outer;middle;inner$", among=f"^{poison};") > 80
    assert stacks.share(r";\[incomplete\];main$", among="^wide_cfi;") > 80
    for name in (*poisons, "wide_cfi"):
        assert re.search(f"{name}: it is malformed.*may be incomplete", notes)
    assert "the code's file is malformed" in lab.report("--summary")


def test_a_crash_in_the_first_parse(lab):
    poisons = [f"headers.{how}" for how in CRASHES]
    stacks, notes = record(lab, *poisoned(lab, *poisons))
    for poison in poisons:
        assert stacks.share(r";\[incomplete\];", among=f"^{poison[:15]};") > 80
        assert f"{poison} could not be read (it is malformed" in notes


def test_an_import_survives_too(lab):
    need("perf")
    lab.build("shares")
    script = "; ".join([*poisoned(lab, "headers.crash", "cfi.crash", "dwarf.crash"), "./shares"])
    options = "-o perf.data -B -N --buildid-mmap -e cpu-clock:u -F 1000 --call-graph dwarf".split()
    lab.run("perf", "record", *options, "sh", "-c", script)
    lab.run(*preload_bugs(lab), "opimport", "perf.data")
    _, notes = judge(lab)
    assert all(re.search(f"{at}.crash.*malformed", notes) for at in ("headers", "cfi", "dwarf"))


def descendants(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        for child in (task / "children").read_text().split():
            found += [int(child), *descendants(child)]
    return found


def namers(pid):
    return [p for p in descendants(pid) if Path(f"/proc/{p}/comm").read_text() == "oplens-names\n"]


def is_running(pid):
    try:
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def test_killed_workers_cost_nothing(lab):
    lab.build("shares")
    script = "./shares 60; read line; ./shares"
    operf = lab.start("operf", "-e", "cpu-clock:u", "sh", "-c", script, stdin=subprocess.PIPE)
    wait_until(lambda: len(namers(operf.pid)) == 2)
    assert os.getsid(operf.pid) not in map(os.getsid, namers(operf.pid))
    os.kill(namers(operf.pid)[0], signal.SIGKILL)  # the zygote, and with it its worker
    operf.communicate("\n", timeout=30)
    assert operf.returncode == 0
    assert "malformed" not in judge(lab)[1]


def test_workers_hold_no_pipe_and_end_with_operf(lab):
    lab.become_ordinary_user()
    program = poisoned(lab, "dwarf.wait")[0]
    operf = lab.start(*preload_bugs(lab), "operf", "-e", "cpu-clock:u", program)
    wait_until(lambda: len(namers(operf.pid)) == 2)
    workers = namers(operf.pid)
    for pid in workers:
        assert not [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "pipe:" in str(fd.resolve())]
    operf.kill()
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("victim", ["dwarf.pause", "dwarf.pause.debug"])
@pytest.mark.parametrize("harm", ["cut", "overwritten"])
def test_a_file_that_changes_under_opannotate(lab, victim, harm):
    program = poisoned(lab, "dwarf.pause")[0]
    if victim.endswith(".debug"):
        lab.run("objcopy", "--only-keep-debug", program, victim)
        lab.run("objcopy", "--strip-debug", f"--add-gnu-debuglink={victim}", program)
    lab.run("operf", "-e", "cpu-clock:u", *RATE, program)
    command = [*preload_bugs(lab), "opannotate", "-a", "-s", "image:dwarf.pause"]
    opannotate = lab.start(*command, stdin=subprocess.PIPE)
    assert "paused\n" in iter(opannotate.stderr.readline, "")
    if harm == "cut":
        os.truncate(lab.path / victim, 0)
    else:
        shutil.copyfile("/bin/sh", lab.path / victim)
    _, errors = opannotate.communicate("\n", timeout=30)
    assert opannotate.returncode == 0 and "overwritten while it was being read" in errors
