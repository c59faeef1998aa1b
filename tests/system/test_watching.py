"""Redundancy by sampling with watchpoints."""

import pytest


def watch(lab, *command):
    done = lab.run("operf", "-F", 397, *command, status=None)
    if "set a hardware watchpoint" in done.stderr:
        pytest.skip("this machine has no hardware watchpoints")
    assert done.returncode == 0, done.stderr
    return lab.json("--redundancy")


@pytest.mark.parametrize(
    "option,kind,estimate,percent,words",
    [
        ("loads", "loads", "redundant", 0, 1000),
        ("loads", "loads", "redundant", 25, 1000),
        ("loads", "loads", "redundant", 75, 250_000),
        ("loads", "loads", "redundant", 100, 4_000_000),
        ("loads", "reals", "approximate", 50, 1000),
        ("silent-stores", "silent", "silent", 25, 1000),
        ("dead-stores", "dead", "dead", 75, 1000),
    ],
)
def test_planted_waste(lab, option, kind, estimate, percent, words):
    program = lab.build("planted")
    lab.become_ordinary_user()
    report = watch(lab, f"--redundancy={option}", "-F", 3000, program, kind, percent, words, 800)
    found = report["estimates"][estimate]
    # The interval is one of 95%, and a test must do better than that.
    reach = found["high_percent"] - found["low_percent"]
    assert found["percent"] == pytest.approx(percent, abs=3 + reach) and reach < 25
    if percent:
        top = report["rows"][0]
        function = "write_words" if "stores" in option else f"read_{kind.replace('loads', 'words')}"
        assert top["later"][-2:] == top["earlier"][-2:] == ["main", function]
        assert (top["kind"], top["object_kind"]) == (estimate, "heap")


def test_all_kinds_at_once_reach_every_view(lab):
    option = "--redundancy=loads,silent-stores,dead-stores"
    report = watch(lab, option, "-F", 4000, lab.build("planted"), "loads", 100, 1000, 600)
    percents = {kind: round(row["percent"], -1) for kind, row in report["estimates"].items()}
    assert (percents["redundant"], percents["silent"], percents["dead"]) == (100, 100, 0)
    assert lab.stacks("event:redundant-bytes").share(";main;read_words$") > 95
    assert lab.json("--redundancy", "--sort=time")["rows"][0]["time_percent"] > 0
    assert "Estimated by watchpoints" in lab.report("--redundancy")


@pytest.mark.parametrize(
    "case",
    ["handlers", "masks", "stacks", "blocking", "descriptors", "children", "threads", "unmapping"],
)
def test_program_does_not_notice(lab, case):
    program = lab.build("unaware", "-Wl,-z,now")
    watch(lab, "--redundancy", "prlimit", "--nofile=1024", program, case)
    assert lab.stacks("event:redundant-bytes").weight(";afterwards;reread$")


def test_taken_watchpoints_are_reported(lab):
    watch(lab, "--redundancy", lab.build("unaware"), "debugged")
    text = lab.report("--redundancy")
    assert "no watchpoints" in text and "debugger" in text and "too few to conclude" in text


def test_stores_that_the_kernel_reads_are_not_dead(lab):
    report = watch(lab, "--redundancy=dead-stores", "-F", 3000, lab.build("unaware"), "writes")
    assert report["estimates"]["dead"]["observations"] > 20
    assert not [row for row in report["rows"] if row["object"] == "table"]


def test_programs_without_the_agent(lab):
    assert "name one" in lab.fails("operf", "--redundancy", "--pid", 1)
    report = watch(lab, "--redundancy", lab.build("planted", "-static"), "loads", 50, 1000, 200)
    assert "nor are its wasted accesses" in " ".join(report["notes"])
    assert not report["estimates"]["redundant"]["enough"]
