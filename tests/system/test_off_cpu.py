"""Waiting time and scheduling, against programs whose waits are known and against getrusage."""

import json
import os
import re
import signal
import time

import pytest
from lab import PARANOID, needs_kernel, needs_root


def record(lab, *options):
    lines = lab.run(
        "operf", "--off-cpu", *options, lab.build("waits") if not lab.prefix else "./waits"
    ).stdout.splitlines()
    return {thread["name"]: thread for thread in map(json.loads, lines)}


def schedule(lab, *arguments):
    rows = lab.json("--schedule", *arguments)["rows"]
    return {row["tid"]: row for row in rows if row["kind"] == "thread"}, [
        row for row in rows if row["kind"] == "cpu"
    ]


def assert_matches_rusage(lab, threads):
    rows, cpus = schedule(lab)
    for truth in threads.values():
        row = rows[truth["tid"]]
        # A thread may switch again between reading its counts and ending.
        assert (
            0 <= row["voluntary"] - truth["voluntary"] <= 3
            and 0 <= row["preemptions"] - truth["preemptions"] <= 3
        )
        assert (row["run_ns"] + row["wait_ns"] + row["sleep_ns"]) / 1e6 == pytest.approx(
            truth["wall_ms"], abs=40
        )
        assert truth["cpu_ms"] * 0.9 - 5 < row["run_ns"] / 1e6 < truth["cpu_ms"] * 1.5 + 20
    assert (
        rows[threads["nap"]["tid"]]["sleep_ns"] >= 300e6
        and rows[threads["rival"]["tid"]]["wait_ns"] > 150e6
    )
    if os.sched_getaffinity(0) >= {0, 1}:
        assert rows[threads["wander"]["tid"]]["migrations"] == 40
    # A thread that calls exec has a row for each program.
    every = [row for row in lab.json("--schedule")["rows"] if row["kind"] == "thread"]
    assert sum(cpu["preemptions"] for cpu in cpus) == sum(row["preemptions"] for row in every)
    return rows


@needs_kernel
def test_waits_have_their_contexts(lab):
    threads = record(lab)
    rows = assert_matches_rusage(lab, threads)
    asleep, preempted = lab.stacks("event:off-cpu-sleep"), lab.stacks("event:off-cpu-preempted")
    assert (
        asleep.weight(";work;nap;usleep") >= 300e6
        and asleep.weight(";work;locked;.*mutex_lock") > 450e6
    )
    assert preempted.weight(";work;compete") > 300e6 > 20 * asleep.weight(";compete")
    assert lab.stacks("event:off-cpu").weight() == asleep.weight() + preempted.weight()
    assert rows[threads["nap"]["tid"]]["task_to_idle"] is None
    assert "-locked" in lab.report("--tree", "-t", "1") and "need --system-wide" in lab.report(
        "--schedule"
    )


def test_an_ordinary_user_gets_durations_by_thread(lab):
    if PARANOID != 2:
        pytest.skip("is about kernel.perf_event_paranoid=2")
    lab.build("waits")
    lab.become_ordinary_user()
    threads = record(lab)
    assert_matches_rusage(lab, threads)
    assert (
        lab.stacks("event:off-cpu").weight(
            rf"^waits;\[incomplete\];\[thread {threads['nap']['tid']} waits\]$"
        )
        >= 300e6
    )
    assert "perf_event_paranoid=1" in str(lab.summary()["notes"])


def test_threads_that_never_wake_are_accounted(lab):
    sleeper = lab.start("sleep", 100)
    time.sleep(0.1)
    operf = lab.start("operf", "--off-cpu", "--pid", sleeper.pid)
    operf.stdout.readline()
    time.sleep(0.5)
    operf.send_signal(signal.SIGINT)
    assert operf.wait(30) == 0
    assert 0.5e9 <= schedule(lab)[0][sleeper.pid]["sleep_ns"] < 5e9


@needs_root
def test_the_whole_system_sees_idle(lab):
    program = lab.build("waits")
    operf = lab.start("operf", "--off-cpu", "--system-wide")
    operf.stdout.readline()
    threads = {
        thread["name"]: thread for thread in map(json.loads, lab.run(program).stdout.splitlines())
    }
    operf.send_signal(signal.SIGINT)
    assert operf.wait(30) == 0
    rows = assert_matches_rusage(lab, threads)
    for row in (rows[thread["tid"]] for thread in threads.values()):
        assert row["task_to_task"] + row["task_to_idle"] == row["voluntary"] + row["preemptions"]
    assert all(abs(cpu["task_to_idle"] - cpu["idle_to_task"]) <= 2 for cpu in schedule(lab)[1])


def test_a_session_without_switches_says_so(lab):
    lab.run("operf", lab.build("shares"), 30)
    assert "operf --off-cpu" in lab.fails("opreport", "--schedule")


def test_views_agree_on_incomplete_stacks_and_notes(lab):
    if PARANOID != 2:
        pytest.skip("needs waits without stacks, as at kernel.perf_event_paranoid=2")
    lab.build("shares")
    lab.become_ordinary_user()
    lab.run("operf", "--off-cpu", "sh", "-c", "./shares 40; sleep 0.05")
    summary, tree = (
        re.search(r"^Incomplete: ([^;\n]*)", lab.report(view), re.M)[1]
        for view in ("--summary", "--tree")
    )
    assert summary == tree and "100.00% of off-cpu" in tree
    summary = lab.summary()
    assert summary["incomplete"] == sum(t["incomplete"] for t in lab.json("--tree")["totals"]) > 0
    assert any("no stack was taken" in row["cause"] for row in summary["incomplete_causes"])

    def mentions(*words):
        return sum("Waiting time is given" in note for note in lab.json(*words)["notes"])

    assert mentions("--summary") == mentions("--tree") == mentions("-l", "event:off-cpu-sleep") == 1
    assert mentions("--tree", "event:cpu-clock") == mentions("--schedule") == 0
