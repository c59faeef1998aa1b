"""`make check-hardware`: known answers, for a machine that has IBS or PEBS."""

from pathlib import Path

import pytest

DEVICES = Path("/sys/bus/event_source/devices")
HAS_IBS = (DEVICES / "ibs_op").exists()
pytestmark = pytest.mark.skipif(
    not HAS_IBS and not any(DEVICES.glob("cpu*/events/mem-loads")),
    reason="this machine has neither IBS (the PMU ibs_op) nor PEBS (the event mem-loads)",
)


def levels_of(lab, case, function, *options):
    lab.run("operf", "--memory", *options, lab.build("hardware"), case)
    rows = lab.json("--memory", "-i", function)["rows"]
    assert sum(row["loads"] for row in rows) > 10
    return {
        row["level"]: {**row, "share": row["loads"] / sum(r["loads"] for r in rows)} for row in rows
    }


def test_a_small_array_is_in_l1(lab):
    assert (
        levels_of(lab, "resident", "resident", *([] if HAS_IBS else ["--latency=3"]))["L1"]["share"]
        > 0.95
    )


def test_a_pointer_chase_waits_for_memory(lab):
    levels = levels_of(lab, "far", "chase", *(["-e", "IBS_OP_ALL:50000"] if HAS_IBS else []))
    assert levels["RAM"]["share"] > 0.6 and levels["RAM"]["mean"] > 100
    assert lab.stacks("--memory", "-i", "chase").share(";main;(far;)?chase") > 90


@pytest.mark.skipif(not HAS_IBS, reason="needs IBS")
def test_a_coin_is_mispredicted(lab):
    lab.run("operf", "-e", "IBS_OP_ALL,IBS_FETCH_ALL", lab.build("hardware"), "coin")
    ratios = {row["name"]: row["value"] for row in lab.json("--ibs", "-i", "coin")["rows"]}
    assert 15 < ratios["mispredict_rate"] < 35  # half of one of the loop's two branches


@pytest.mark.parametrize("case, kinds", [("shared", ["false"]), ("padded", [])])
def test_false_sharing(lab, case, kinds):
    lab.run("operf", "--memory", lab.build("hardware"), case)
    assert [row["kind"] for row in lab.json("--sharing", "-t", "5")["rows"]] == kinds
