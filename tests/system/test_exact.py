"""operf --exact: contexts, counts, and the processes that it follows."""

import os
import re
import shutil
import signal

import pytest
from lab import BUILD, need, needs_root, needs_tracer, wait_until

pytestmark = needs_tracer
BARE = ("-nostdlib", "-static", "-fno-stack-protector")


def below_main(stacks, leaf):
    """The paths from main that end in a function, and their weights."""
    return {s.split(";main;", 1)[1]: w for s, w in stacks.items() if s.endswith(f";{leaf}")}


def events(lab, *arguments):
    return {event["name"]: event["samples"] for event in lab.summary(*arguments)["events"]}


class TestControlFlow:
    @pytest.fixture(scope="class")
    def calls(self, shared_lab):
        program = shared_lab.build("contexts.cc", "-O1", compiler="g++")
        shared_lab.run("operf", "--exact", program)
        return shared_lab.stacks("event:calls")

    @pytest.mark.parametrize(
        "function,count", [("fibonacci", 1973), ("ackermann", 10307), ("three_sites", 925)]
    )
    def test_direct_recursion_is_folded(self, calls, function, count):
        assert below_main(calls, function) == {function: count}

    @pytest.mark.parametrize("function,depth", [("by_pointer", 13), ("mixed", 7)])
    def test_calls_through_pointers_are_not_folded(self, calls, function, depth):
        assert set(below_main(calls, function)) == {
            ";".join([function] * n) for n in range(1, depth + 1)
        }

    @pytest.mark.parametrize(
        "marker,expected",
        [
            ("try", {"through_three": 1000}),
            ("catch", {"through_three": 1000}),
            ("deep", {"from_depth": 200}),
            ("inner_try", {"rethrows;rethrower": 1}),
            ("inner_catch", {"rethrows;rethrower": 1}),
            ("outer_try", {"rethrows": 1}),
            ("outer_catch", {"rethrows": 1}),
            ("caught", {"kinds": 4}),
            (
                "destroyed",
                {
                    "catch_locally;guarded;Guard::~Guard": 1,
                    "catch_locally;guarded;Half::Half;Guard::~Guard": 1,
                },
            ),
            ("worker", {"": 2}),
            ("frame", {"rethrow_in_each": 8}),
            ("unreachable", {}),
            ("before", {"jumps": 500, "faults": 200}),
            ("landed", {"jumps": 500, "faults": 200}),
            ("resumed", {"signals": 1, "switches": 8}),
            ("tail", {"": 1}),
            ("child", {"forks": 1}),
        ],
    )
    def test_marker_is_under_its_caller(self, calls, marker, expected):
        found = below_main(calls, f"mark_{marker}")
        assert {path.rpartition(";")[0]: count for path, count in found.items()} == expected

    def test_throws_leave_paths_whole(self, calls):
        paths = below_main(calls, "throw_at_bottom")
        assert paths["through_three;outer;middle;inner;throw_at_bottom"] == 1000
        assert paths["from_depth;throw_at_bottom"] == 16 + 199 * 33
        assert not calls.weight(r"\[incomplete\]|\[unknown\]|_Unwind.*;mark_|__cxa_throw.*;mark_")

    def test_handler_is_under_what_it_interrupted(self, calls, shared_lab):
        paths = below_main(calls, "mark_handler")
        assert paths.pop("faults;fault;leaving_handler;mark_handler") == 200
        assert re.fullmatch(r"signals;\w*raise;.*;returning_handler;mark_handler", *paths)
        assert below_main(shared_lab.stacks(), "fault") == {"faults;fault": 2 * 200}

    def test_thread_is_under_its_creator(self, calls):
        (path,) = below_main(calls, "mark_thread")
        assert re.fullmatch(r"spawns;.*pthread_create.*;\[thread\];.*;in_thread;mark_thread", path)

    def test_coroutines_keep_their_own_stacks(self, calls):
        assert calls.weight("^contexts;coroutine;yields;mark_coroutine$") == 6

    def test_plt_stub_is_replaced_by_its_target(self, calls):
        assert calls.weight(";forks;fork@plt$") == 1
        assert calls.weight(r";forks;\w*fork$") == 1
        assert not calls.weight("@plt;")

    def test_analyses_survive_all_of_it(self, calls, shared_lab):
        shared_lab.run("operf", "-d", "all", "--redundancy", "--reuse", "./contexts", "uncaught")
        stacks = shared_lab.stacks("--session-dir=all", "event:calls")
        assert below_main(stacks, "throw_at_bottom") == {"inner;throw_at_bottom": 1}
        assert shared_lab.json("--session-dir=all", "--redundancy")["rows"]

    def test_folding_keeps_totals_exact(self, calls, shared_lab):
        lab = shared_lab
        lab.run("operf", "-d", "few", "--contexts=3000", "./contexts")
        whole, few = lab.stacks(), lab.stacks("--session-dir=few")
        assert few.weight(r"\[folded\]$") > 0 and len(few) < len(whole)
        assert few.weight(";main;ackermann") == whole.weight(";main;ackermann")
        assert few.weight(";main;through_three") > 0.99 * whole.weight(";main;through_three")
        total = events(lab, "--session-dir=few")["instructions"]
        flat = {
            row["symbol"]: row["samples"] for row in lab.json("--session-dir=few", "-l")["rows"]
        }
        assert flat["fibonacci"] == whole.weight(";fibonacci$")
        assert few.weight() == total
        assert sum(row["samples"] for row in lab.json("--session-dir=few")["rows"]) >= total
        callers = lab.json("--session-dir=few", "--tree=callers")["rows"]
        assert sum(row["self_samples"] for row in callers if len(row["context"]) == 1) == total
        assert "too many contexts" in lab.report("--session-dir=few", "--tree")


def test_counts_agree_with_callgrind_but_for_rounds_of_rep(lab):
    need("valgrind")
    program = lab.build("bare", *BARE)
    lab.run("operf", "--exact", program, status=3)
    peer = lab.run("valgrind", "--tool=callgrind", "--cache-sim=yes", program, status=3).stderr
    fetched = int(re.search(r"I +refs: +([\d,]+)", peer)[1].replace(",", ""))
    # callgrind counts each of the ten rounds again, and not the block that exits.
    assert events(lab)["instructions"] == pytest.approx(fetched - 10, abs=3)
    # Its calls, the ten rounds, and perhaps some saved registers.
    assert 160 <= lab.stacks("event:stores").weight(";_start$") <= 164


def test_stripped_and_clang_programs(lab):
    lab.run("operf", "--exact", lab.build("bare", *BARE, "-s"), status=3)
    stacks = lab.stacks()
    assert max(stack.count(";") for stack in stacks) == 3 and not stacks.weight("incomplete")
    lab.run("operf", "--exact", lab.build("bare", *BARE, "-gdwarf-5", compiler="clang"), status=3)
    assert lab.stacks().weight("^bare;_start;wander;next$")


def test_children_and_exec_are_followed_without_privilege(lab):
    lab.build("bare", *BARE)
    lab.run("operf", "--exact", "./bare", status=3)
    alone = lab.stacks().weight()
    shutil.rmtree(lab.path / "oprofile_data")
    lab.become_ordinary_user()
    lab.run("operf", "--exact", "sh", "-c", "./bare & ./bare; wait; exec ./bare", status=3)
    assert lab.stacks().weight("^bare;") == 3 * alone


class TestProcesses:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("bare", *BARE)
        shared_lab.build("processes")
        return shared_lab

    @pytest.mark.parametrize("case", ["search", "thread", pytest.param("user", marks=needs_root)])
    def test_next_program_is_followed(self, lab, case):
        lab.run("operf", "--exact", "./processes", case, status=3)
        assert lab.stacks().weight("^bare;_start;wander")

    @needs_root
    def test_child_out_of_reach_is_reported(self, lab):
        done = lab.run("operf", "--exact", "./processes", "root", status=3)
        assert "1 of the command's forks are not counted" in done.stderr

    def test_library_is_named_after_the_first_thread_has_ended(self, lab):
        lab.run("operf", "--exact", "./processes", "library")
        assert "libm.so.6" in lab.report() and "anon" not in lab.report()

    def test_crash_keeps_the_counts_and_prints_no_stack_contents(self, lab):
        done = lab.run("operf", "--exact", "./processes", "crash", status=128 + 11)
        assert "by 0x" not in done.stderr and lab.stacks().weight(";main;")

    @pytest.mark.parametrize(
        "first,second",
        [
            ("--reuse=l2=99", "--reuse"),
            ("--redundancy=dead-stores", "--redundancy=silent-stores"),
        ],
    )
    def test_only_like_results_are_appended(self, lab, first, second):
        lab.run("operf", "--exact", first, "./bare", status=3)
        once = lab.stacks().weight()
        assert first in lab.fails("operf", "--append", "--exact", second, "./bare")
        lab.run("operf", "--append", "--exact", first, "./bare", status=3)
        assert lab.stacks().weight() == 2 * once


def test_missing_instruction_is_named_with_a_remedy(lab):
    done = lab.run("operf", "--exact", lab.build("bare", *BARE, "-DWIDE"), status=128 + 4)
    assert re.search("AVX-512 instruction 'vpaddd.*-march=x86-64-v3", done.stderr)
    assert lab.stacks().weight("wander")


def test_programs_that_cannot_be_traced(lab):
    lab.build("planted", "-m32", "-msse2", "-w", name="old")
    assert "32-bit" in lab.fails("operf", "--exact", "./old")
    assert "write ./old" in lab.fails("operf", "--exact", "old")
    assert not (lab.path / "oprofile_data").exists()
    assert "./old ran without" in lab.run("operf", "--exact", "sh", "-c", "./old", status=2).stderr


@pytest.mark.parametrize(
    "options,words",
    [
        (["--exact", "--pid", "1"], "cannot attach"),
        (["--exact", "-F", "99", "true"], "samples nothing"),
        (["--reuse=l4=1", "true"], "l1i"),
        (["--bursts", "true"], "--redundancy"),
        (["--tolerance=5", "true"], "--redundancy"),
    ],
)
def test_options_that_do_not_fit(lab, options, words):
    assert words in lab.fails("operf", *options)


def test_build_without_valgrind_says_what_to_install(lab):
    if os.path.exists("/usr/local/lib/oplens/oplens-tracer"):
        pytest.skip("an installed tracer would be found")
    shutil.copy(BUILD / "operf", lab.path)
    assert "valgrind" in lab.fails("./operf", "--exact", "true")


@pytest.mark.parametrize("victim", ["operf", "program"])
def test_either_side_may_be_killed(lab, victim):
    script = "echo $$ >id; while [ ! -e stop ]; do :; done; /bin/echo >done"
    lab.env["TMPDIR"] = str(lab.path)
    child = lab.start("operf", "--exact", "sh", "-c", script)
    wait_until(lambda: (lab.path / "id").exists() and (lab.path / "id").read_text())
    if victim == "operf":
        child.kill()
        (lab.path / "stop").touch()
        wait_until((lab.path / "done").exists)
    else:
        os.kill(int((lab.path / "id").read_text()), signal.SIGKILL)
        assert child.wait(30) == 128 + 9
        assert lab.stacks().weight(";_dl_start;")
    assert not list(lab.path.glob("oplens-*"))


def outline(lab, *session):
    """What a checkpoint must have exactly."""

    def report(*arguments):
        return lab.json(*session, *arguments)

    waste = report("--redundancy")
    return {
        "events": report("--summary")["events"],
        "functions": sorted(re.findall(r"^ *\d.*", lab.report(*session, "-l"), re.M)),
        "tree": lab.stacks(*session).weight(),
        "heavy": lab.stacks(*session).weight(";main;"),
        "waste": [waste[key] for key in ("loaded_bytes", "redundant_bytes")],
        "data": sorted(row["samples"] for row in report("--data")["rows"]),
        "reuse": report("--reuse")["histograms"],
    }


@pytest.mark.parametrize("contexts", [20000, 1000000])
def test_a_killed_run_keeps_its_counts(lab, contexts):
    """Two runs come to rest at one place. One is killed whole; of the other, only the program."""
    program = lab.build("sprawl", "-static")
    options = "--exact", "--memory", "--redundancy", "--reuse", f"--contexts={contexts}"
    runs = [
        lab.start("setarch", "-R", "operf", "-d", name, *options, program, process_group=0)
        for name in ("killed", "ending")
    ]
    pids = [int(run.stdout.readline()) for run in runs]
    wait_until(lambda: lab.samples_so_far("--session-dir=ending"))
    if contexts > 100000:  # so many are stored in a draft, which must come back too
        shutil.rmtree(lab.path / "ending")
    os.kill(pids[1], signal.SIGKILL)
    assert runs[1].wait(60) == 128 + 9
    whole = lab.summary("--session-dir=ending")
    assert "had not ended" not in str(whole["notes"]) and "abruptly" not in str(whole["notes"])
    assert all(name.endswith(".oplens") for name in os.listdir(lab.path / "ending/samples/current"))

    wait_until(lambda: lab.samples_so_far("--session-dir=killed") == whole["samples"])
    os.killpg(runs[0].pid, signal.SIGKILL)
    runs[0].wait()
    assert "had not ended" in str(lab.summary("--session-dir=killed")["notes"])
    assert outline(lab, "--session-dir=killed") == outline(lab, "--session-dir=ending")
    assert lab.stacks("--session-dir=killed").weight(r";main;heavy$") > 1e6


def test_programs_start_as_they_do_alone(lab):
    lab.build("inherited")
    script = """
        ulimit -Sn; ulimit -Hn; ulimit -Sn 2000; exec 1500</dev/null; ulimit -n 1900; ulimit -Sn 1950
        (exec -a -login /bin/sh -c 'echo $0; ulimit -Sn; ulimit -Hn; env')
        (exec -a a-name-that-is-longer-than-the-path /bin/cat /proc/self/cmdline)
        TMPDIR=/absent LD_PRELOAD=libm.so.6 printenv LD_PRELOAD
        (ulimit -Sn 8; ./inherited); echo $?"""
    start = "prlimit", "--nofile=1000:4000"
    alone = lab.run(*start, "bash", "-c", script).stdout
    assert lab.run(*start, "operf", "--exact", "bash", "-c", script).stdout == alone
    assert "-login\n1900\n1900\n" in alone


def test_a_signal_stays_pending_through_an_exec(lab):
    script = "kill -USR1 $$; exec env --default-signal=USR1 sleep 0"
    lab.run("env", "--block-signal=USR1", "operf", "--exact", "bash", "-c", script, status=138)


def test_sanitized_programs_are_not_harmed(lab):
    lab.build("inherited", "-fsanitize=address")
    assert "sanitized program" in lab.fails("operf", "--exact", "./inherited")
    done = lab.run("operf", "--exact", "sh", "-c", "./inherited", status=3)
    assert "has 1" in done.stdout and "./inherited ran without the tracer" in done.stderr


def test_process_that_outlasts_the_command_runs_on(lab):
    script = "(echo >began; while [ ! -e stop ]; do :; done; echo >done) >/dev/null 2>&1 &"
    script += "until [ -e began ]; do :; done"
    child = lab.start("operf", "--exact", "sh", "-c", script)
    assert child.wait(60) == 0
    (lab.path / "stop").touch()
    wait_until((lab.path / "done").exists)
    assert "outlasted" in lab.report("--summary")


@needs_root
def test_as_user(lab):
    lab.become_ordinary_user()
    lab.prefix = []
    assert lab.run("operf", "--exact", "--as-user=nobody", "id", "-u").stdout == "65534\n"
    assert events(lab)["instructions"] > 10000
