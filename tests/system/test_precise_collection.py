"""What Linux 6.14 and 6.15 add to IBS, on the stand-in. All hardware fields here are synthetic.

The rest of IBS, and PEBS, are tested on the kernel's own drivers, in tests/kernels.
"""

import json
import re

import machines
import pytest
from lab import SOURCE, assert_shares, need


@pytest.fixture(scope="class")
def lab(shared_lab):
    machines.install(shared_lab, "zen5")
    shared_lab.build(SOURCE / "tests/tools/stand_in.c", "-shared", "-fPIC", name="stand-in.so")
    shared_lab.build("shares")
    return shared_lab


def operf(lab, *arguments):
    """Returns operf's messages and the distinct attrs that it opened."""
    log = lab.path / "attrs"
    log.write_text("")
    settings = ["LD_PRELOAD=./stand-in.so", "ASAN_OPTIONS=verify_asan_link_order=0"]
    done = lab.run("env", f"STAND_IN_LOG={log}", *settings, "operf", *arguments)
    return done.stderr, [json.loads(line) for line in dict.fromkeys(log.read_text().splitlines())]


def counts(lab):
    return {event["name"]: event["samples"] for event in lab.summary()["events"]}


class TestAnOrdinaryUser:
    @pytest.mark.parametrize(
        "ours, perfs",
        [
            ("IBS_OP_ALL:65536:1:0:1", "ibs_op/cnt_ctl=1,swfilt=1,period=65536/u"),
            ("IBS_FETCH_ALL:65536", "ibs_fetch/rand_en=1,swfilt=1,period=65536/u"),
            ("cycles:pp:65544", "ibs_op/swfilt=1,period=65536/u"),
            ("RETIRED_UOPS:P:65536", "ibs_op/cnt_ctl=1,swfilt=1,period=65536/u"),
            (
                "ibs_op/cnt_ctl,l3missonly,ldlat=256/u:65536",
                "ibs_op/cnt_ctl=1,l3missonly=1,ldlat=256,swfilt=1,period=65536/u",
            ),
        ],
    )
    def test_attrs_encode_as_perfs_do(self, lab, ours, perfs):
        need("perf")
        _, (attr,) = operf(lab, "-e", ours, "true")
        text = lab.run(
            "perf", "record", "-vv", "-N", "-o", "out", "-e", perfs, "true", status=None
        ).stderr
        blocks = [block.split("---")[0] for block in text.split("perf_event_attr:")[1:]]
        block = next(block for block in blocks if "sample_period" in block)
        for field, label in [
            ("type", " type"),
            ("config", " config"),
            ("config1", "config1 }"),
            ("config2", "config2 }"),
            ("period", "sample_freq }"),
        ]:
            found = re.search(rf"{label} +(\w+)", block)
            assert attr[field] == (int(found[1], 0) if found else 0), field

    def test_memory_is_by_ibs(self, lab):
        message, (attr,) = operf(lab, "--memory", "./shares", 400)
        assert (attr["config2"], attr["inherit"]) == (1, 1) and "timer" not in message
        ram = lab.json("--memory")["rows"][0]
        assert (ram["level"], ram["stores"], ram["latency"]) == ("RAM", 0, 200 * ram["loads"])
        assert_shares(lab.stacks("--memory", "level:ram"))

    def test_hidden_physical_addresses_are_not_zeros(self, lab):
        operf(lab, "-e", "IBS_OP_ALL,IBS_FETCH_ALL", "./shares")
        events = counts(lab)
        assert events["IBS_OP_L1_DTLB_HITS"] is events["IBS_FETCH_4K_PAGE"] is None
        assert events["IBS_OP_LOAD"] > 0 and events["IBS_FETCH_COMPLETED"] > 0
        assert "unavailable" in lab.fails("opreport", "event:IBS_FETCH_KILLED")

    def test_a_threshold_leaves_slow_loads_and_no_ratios(self, lab):
        message, (attr,) = operf(lab, "--latency=150", "./shares", 100)
        assert attr["config1"] == 150 and "more than 150 cycles" in message
        events, overview = counts(lab), lab.json("--ibs")
        assert events["IBS_OP_LOAD"] == events["IBS_OP_ALL"] > 0
        assert "passed its filter" in str(overview["notes"])
        assert not any(row["available"] for row in overview["rows"])

    @pytest.mark.parametrize(
        "asked, given, words", [(30, 0, "any latency"), (5000, 2048, "more than 2048")]
    )
    def test_a_threshold_out_of_range_is_no_error(self, lab, asked, given, words):
        message, (attr,) = operf(lab, f"--latency={asked}", "true")
        assert attr["config1"] == given and words in message

    def test_memory_shares_a_named_event(self, lab):
        _, (attr,) = operf(
            lab, "--memory", "-e", "IBS_OP_TAKEN_BRANCH:800000:1:0:1", "./shares", 60
        )
        assert attr["period"] == 800000 and len(re.findall("^Counted IBS", lab.report(), re.M)) == 2
