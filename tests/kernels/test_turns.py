"""Weights against the true counts: of events that take turns or are throttled, and of others."""

import signal
import subprocess
from contextlib import contextmanager

import pytest
from modelled import KERNEL, PROGRAMS, only_on, setting, true_count, watch

# One event under twelve names: more than any model has counters.
CROWD = [f"branches:{'u' * n}" for n in range(1, 13)]
RHYTHMS = PROGRAMS / "rhythms"


def record(lab, events, *rhythm, cpu=0):
    """Returns operf's messages. It stays on the program's CPU, whose clock thus skips nothing."""
    command = ["operf", "-e", ",".join(events), watch(RHYTHMS), *rhythm]
    return lab.run("taskset", "-c", cpu, *command).stderr


def events_of(lab, *arguments):
    return {event["name"]: event for event in lab.summary(*arguments)["events"]}


def assert_crowd_is_scaled(found, count=0):
    truth = true_count("branches", kernel=False)
    for event in (found[name] for name in CROWD):
        assert event["estimated"] and 15 < event["running_percent"] < 85
        # Each has only about a dozen turns. The mean, below, is the closer check.
        assert event["weight"] == pytest.approx(truth, rel=0.35)
        assert event["samples"] * count < 0.85 * truth
    mean = sum(found[name]["weight"] for name in CROWD) / len(CROWD)
    assert mean == pytest.approx(truth, rel=0.08)


@contextmanager
def running(lab, *command):
    """Another profiler, from its first line of output."""
    rival = lab.start(*command)
    assert rival.stdout.readline()
    yield rival
    rival.send_signal(signal.SIGTERM)
    rival.wait()


def test_more_events_than_counters_for_an_ordinary_user(lab):
    lab.become_ordinary_user()
    said = record(lab, [f"{name}:500009" for name in CROWD], "even", 160, cpu=1)
    assert "their weights are estimates: branches:u (ran " in said
    assert_crowd_is_scaled(events_of(lab), 500009)


def test_the_daemon_while_it_records(lab):
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    lab.prefix = ["taskset", "1"]
    events = [f"--event={name}:500009" for name in CROWD]
    lab.run("opcontrol", "--session-dir=oprofile_data", *events, "--start")
    try:
        lab.run(watch(RHYTHMS), "even", 160)
        lab.run("opcontrol", "--dump")
        assert_crowd_is_scaled(events_of(lab, f"image:{RHYTHMS}"), 500009)
    finally:
        lab.run("opcontrol", "--deinit")


def test_a_running_process_at_a_frequency(lab):
    lab.prefix = ["taskset", "1"]
    script = f"read line; exec {watch(RHYTHMS)} even 160"
    program = lab.start("sh", "-c", script, stdin=subprocess.PIPE)
    with running(lab, "operf", "-e", ",".join(CROWD), "--pid", program.pid):
        program.communicate("\n")
    assert_crowd_is_scaled(events_of(lab))


@pytest.mark.parametrize(
    "events, rhythm",
    [
        (["cycles"], "steady"),
        (["cycles", "instructions"], "switches"),
    ],
)
def test_moves_and_switches_are_no_turns(lab, events, rhythm):
    assert "turn" not in record(lab, events, rhythm, 50)
    for name, event in events_of(lab).items():
        assert event["caveat"] is None
        assert event["weight"] == pytest.approx(true_count(name), rel=0.1)


@only_on("hybrid")
def test_time_on_the_other_kind_of_core_is_no_turn(lab):
    assert "turn" not in record(lab, ["cpu_core/event=0xc0/"], "steady", 50)
    (event,) = events_of(lab).values()
    assert event["weight"] == pytest.approx(true_count("instructions", cpu=0), rel=0.1)


def test_counters_that_another_holds(lab):
    events = CROWD[:2]
    with running(lab, PROGRAMS / "hog", 0):
        assert "their totals are too low: branches:u (" in record(lab, events, "steady", 50)
        event = events_of(lab)[CROWD[0]]
        assert "left out" in event["caveat"]
        seen = true_count("branches", kernel=False, cpu=1)
        assert event["weight"] == pytest.approx(seen, rel=0.15)
        assert "never got a counter" in record(lab, events[:1], "even", 5)
    assert events_of(lab)[CROWD[0]]["weight"] is None


@only_on("zen")
def test_two_users_of_ibs(lab):
    event = "IBS_OP_ALL:400000"
    with running(lab, "taskset", "1", "operf", "-s", "-d", "rival", "-e", event):
        if KERNEL >= (6, 2):  # the events of a CPU come before those of a task
            assert "nothing is known of them: ibs_op" in record(lab, [event], "even", 5)
        lab.prefix = ["taskset", "1"]
        with running(lab, "operf", "-s", "-e", event):
            lab.run(watch(RHYTHMS), "even", 100)
    found = events_of(lab, f"image:{RHYTHMS}")
    assert found["IBS_OP_ALL"]["estimated"] and found["IBS_OP_BRANCH_RETIRED"]["estimated"]
    assert found["IBS_OP_ALL"]["samples"] * 400000 < 0.7 * true_count("instructions")
    # The scale is that of the CPU's whole second, of which the program has a tenth.
    assert found["IBS_OP_ALL"]["weight"] == pytest.approx(true_count("instructions"), rel=0.3)


def test_throttling_is_marked_with_its_length(lab):
    with setting("perf_event_max_sample_rate", 1000):
        said = record(lab, ["instructions:200000"], "even", 60)
    assert "throttled instructions" in said and "a count above 200000" in said
    event = events_of(lab)["instructions"]
    assert event["caveat"] == "throttled" and event["weight"] < true_count("instructions") / 2
    missing_ns = true_count("instructions") - event["weight"]  # one a nanosecond
    assert 0.8 * missing_ns < event["throttled_ns"] < 2 * missing_ns


def test_the_default_rate_stays_clear_of_a_low_limit(lab):
    with setting("perf_event_max_sample_rate", 1000):
        assert "limits sampling to 500 Hz" in record(lab, ["cycles"], "even", 100)
    assert events_of(lab)["cycles"]["weight"] == pytest.approx(true_count("cycles"), rel=0.1)


def test_a_frequency_follows_bursts(lab):
    record(lab, ["branch-misses"], "bursts", 160)
    weight = events_of(lab)["branch-misses"]["weight"]
    assert weight == pytest.approx(true_count("mispredicted-branches"), rel=0.15)


def test_a_parent_of_brief_children_keeps_its_periods(lab):
    record(lab, ["cycles:u"], "forks", 200)
    # Of 200 ms at two cycles a nanosecond. Some are missed until operf has seen the forks.
    assert lab.stacks().weight(";work") > 0.75 * 400e6
