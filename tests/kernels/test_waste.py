"""Sampled redundancy, with its ticks from the count of instructions."""

import shutil

import pytest
from modelled import PROGRAMS, only_on

PROGRAM = PROGRAMS / "wasteful"
LOADED_BYTES = 213e6
MANY_EVENTS = ",".join(f"r{'0' * zeros}c0:20000003" for zeros in range(10))


def watch(lab, case, *options, before=(), program=PROGRAM):
    lab.run(*before, "operf", "--redundancy", "-F", 1000, *options, program, case)
    report = lab.json("--redundancy")
    estimate = report["estimates"]["redundant"]
    assert estimate["observations"] > 100
    return report, estimate["percent"], " ".join(report["notes"])


def assert_known_answer(report, percent):
    assert report["source"] == "instructions" and percent == pytest.approx(75, abs=8)
    assert report["rows"][0]["later"][-2:] == ["main", "reread"]
    # The agent's instructions and the model's own time add about 30%; a guessed rate, 900%.
    assert 0.9 < report["loaded_bytes"] / LOADED_BYTES < 1.7


def test_an_ordinary_user_on_every_kind_of_core(lab):
    program = shutil.copy(PROGRAM, lab.path)
    lab.become_ordinary_user()
    report, percent, notes = watch(lab, "moving", program=program)
    assert_known_answer(report, percent)
    assert not notes


@only_on("zen4", "skylake")
def test_as_another_user(lab):
    lab.use_copy_of_build()
    program = shutil.copy(PROGRAM, lab.path)
    report, percent, _ = watch(lab, "staying", "--as-user=nobody", program=program)
    assert_known_answer(report, percent)


@only_on("zen4", "skylake", "hybrid")
def test_other_events_take_turns_and_ours_does_not(lab):
    report, percent, notes = watch(lab, "moving", "-e", MANY_EVENTS)
    assert_known_answer(report, percent)
    assert "took turns" in notes and "timer" not in notes


@only_on("zen2", "hybrid")
def test_counters_that_are_taken(lab):
    report, percent, notes = watch(lab, "staying", before=[PROGRAM, "hog"])
    assert report["source"] == "timer" and percent == pytest.approx(50, abs=8)
    assert "The timer spaced" in notes and "pinned" in notes


@only_on("zen5", "sapphire")
def test_counters_that_are_taken_midway(lab):
    report, percent, notes = watch(lab, "robbed")
    # A third as counted, and the rest by time, which makes that part half as large again.
    assert percent == pytest.approx((75 + 3 * 50) / 4, abs=8)
    assert 0.9 < report["loaded_bytes"] / (LOADED_BYTES * 4 / 3) < 1.7
    assert "For part of the run" in notes and "pinned" in notes


def test_skid_cuts_no_system_call_short(lab):
    assert lab.run("operf", "--redundancy", "-F", 4000, PROGRAM, "calling").stdout == "0\n"
    report = lab.json("--redundancy")
    assert report["source"] == "instructions"
    assert report["estimates"]["redundant"]["observations"] > 50
