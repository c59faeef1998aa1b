"""`operf --memory` with IBS and PEBS, on programs that plant how their data fares."""

import re
from typing import NamedTuple

import pytest
from lab import need
from modelled import IS_AMD, KERNEL, MODEL, PROGRAMS, only_on, setting, true_count, watch
from pytest import approx

with_pebs = only_on("skylake", "sapphire", "hybrid")

RATE = "-F", 12000
SLOW_DATA = PROGRAMS / "slow_data", 16
LOOPS = "-i", "read_words,read_prices,write_words"


class Array(NamedTuple):
    loads: int  # in units of equal work
    stores: int
    level: str
    latency: int
    callers: str = ""


# As programs/slow_data.c plants them. Before Zen 4, IBS cannot tell L3 from another core's cache.
L3 = "cache" if MODEL == "zen2" else "L3"
ARRAYS = {
    "orders": Array(1, 0, "RAM", 500, "main;quote;read_prices"),
    "load_prices": Array(1, 0, "RAM", 300, "main;quote;read_words"),
    "rates": Array(4, 1, L3, 50, "main;convert;read_words"),
    "recent": Array(1, 0, "L2", 14, "main;convert;read_words"),
    "scratch": Array(1, 0, "L1", 5),
    "journal": Array(0, 3, "L1", 900),
}


def percents(amounts):
    return {name: 100 * amount / sum(amounts.values()) for name, amount in amounts.items()}


def planted(least_latency=30):
    """The arrays' shares of the cycles that loads waited, of loads, and of stores.

    PEBS samples only loads that are slow enough. IBS samples all, and times those that miss L1.
    """
    loads = {
        name: array.loads * (IS_AMD or array.latency > least_latency)
        for name, array in ARRAYS.items()
    }
    cycles = {name: loads[name] * a.latency * (a.level != "L1") for name, a in ARRAYS.items()}
    stores = {name: array.stores for name, array in ARRAYS.items()}
    return percents(cycles), percents(loads), percents(stores)


def objects(lab, heap_is_known=True):
    """The rows of --data. Without the agent, the one block of the heap is unknown."""
    rows = {}
    for row in lab.json("--data", *LOOPS, "process:slow_data")["rows"]:
        name = row["object"][-1] if row["kind"] == "heap" else row["name"]
        rows["load_prices" if name == "unknown" and not heap_is_known else name] = row
    return rows


def shares(rows):
    return tuple(
        {name: rows[name][field] if name in rows else 0 for name in ARRAYS}
        for field in ("percent", "load_percent", "store_percent")
    )


def assert_shares(found, expected, points=10):
    for ours, theirs in zip(found, expected):
        assert ours == approx(theirs, abs=points)


def assert_as_planted(rows):
    assert_shares(shares(rows), planted())
    assert list(rows)[:3] == ["orders", "load_prices", "rates"]
    for name, share in planted()[0].items():
        if share:
            row, array = rows[name], ARRAYS[name]
            # The kernel garbles a few samples, whose level must then be unknown.
            level, unknown = row[f"percent:{array.level}"], row.get("percent:unknown", 0)
            assert (row["mean"], level + unknown) == approx((array.latency, 100)), name
            assert unknown < 10
    assert rows["orders"]["remote_percent"] > 90 and rows["rates"]["remote_percent"] == 0
    assert rows["orders"]["tlb_miss_percent"] == 0 and rows["load_prices"]["tlb_miss_percent"] > 90
    assert [field["field"] for field in rows["orders"]["fields"]] == ["orders[].price"]


def assert_callers(lab, doubt=""):
    stacks = lab.stacks("--data", "process:slow_data")
    for name in "orders", "rates":
        callers, _, function = ARRAYS[name].callers.rpartition(";")
        assert stacks.share(f";{callers};{doubt}{function}$", among=f"object:{name}") > 90


class TestAsRoot:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        watch(SLOW_DATA[0])
        shared_lab.run("operf", "--memory", *RATE, *SLOW_DATA)
        return shared_lab

    @pytest.fixture(scope="class")
    def rows(self, lab):
        return objects(lab)

    def test_objects(self, lab, rows):
        assert_as_planted(rows)
        prices = rows["load_prices"]
        assert (prices["object"][-2:], prices["bytes"]) == (["main", "load_prices"], None)
        assert lab.json("--data", "object:load_prices")["rows"][0]["bytes"] == 512
        assert prices["contexts"][0]["context"][-3:] == ARRAYS["load_prices"].callers.split(";")
        assert rows["journal"]["contexts"][0]["context"][-2:] == ["commit", "write_words"]

    def test_callers(self, lab):
        assert_callers(lab)

    def test_weights_are_true_counts(self, lab):
        summary = lab.summary(*LOOPS)
        weights = {row["name"]: row["weight"] for row in summary["events"] + summary["metrics"]}
        stores = weights["IBS_OP_STORE" if IS_AMD else "mem-stores"]
        assert stores == approx(true_count("stores"), rel=0.1)
        assert weights["memory-latency"] == approx(true_count("load-cycles"), rel=0.12)

    def test_levels_and_the_tlb(self, lab):
        report = lab.json("--memory", *LOOPS)
        levels, total = {row["level"]: row for row in report["rows"]}, report["total"]
        cycles, loads, _ = planted()
        assert (levels[L3]["p50"], levels[L3]["p99"], levels["RAM"]["p99"]) == (50, 50, 500)
        assert levels["RAM"]["latency_percent"] == approx(100 - cycles["rates"], abs=10)
        assert levels[L3]["load_percent"] == approx(loads["rates"], abs=10)
        assert levels["RAM"]["remote_percent"] == approx(50, abs=15)
        # The journal's stores are slow and miss the TLB. With PEBS they are no part of these.
        assert total["p99"] == 500
        assert total["tlb_miss_percent"] == approx(100 * (4 / 12 if IS_AMD else 1 / 6), abs=10)
        if MODEL == "skylake":
            assert total["store_tlb_miss_percent"] is None
        else:
            assert total["store_tlb_miss_percent"] == approx(75, abs=10)
        timed = MODEL in ("sapphire", "hybrid")
        assert total["store_mean"] == (approx((3 * 900 + 50) / 4, rel=0.1) if timed else None)

    def test_perfs_recording_agrees(self, lab, rows):
        need("perf")
        whole_system = ["-a"] if IS_AMD and KERNEL < (6, 2) else []
        options = (
            "--no-bpf-event",
            "-No",
            "perf.data",
            *whole_system,
            *RATE,
            "--call-graph",
            "dwarf,512",
        )
        # To open IBS for one task, old perfs give up the records that tell libc's build.
        lab.run("perf", "mem", "record", "--buildid-all", *options, *SLOW_DATA)
        lab.run("opimport", "perf.data")
        imported = objects(lab, heap_is_known=False)
        assert_as_planted(imported)
        assert_shares(shares(imported), shares(rows), points=15)
        for name in "orders", "load_prices", "rates":
            figures = "mean", "p50", "p99", "hitm"
            assert [imported[name][f] for f in figures] == [rows[name][f] for f in figures]
        assert_callers(lab, doubt=r"(\[skid\];)?")  # perf's file may not say whose registers it has


@with_pebs  # test_ibs_events.py has these two for IBS
def test_as_another_user(lab):
    lab.use_copy_of_build()
    lab.run("operf", "--memory", "--as-user=nobody", *RATE, *SLOW_DATA)
    assert_as_planted(objects(lab))


@with_pebs
def test_unprivileged(lab):
    with setting("perf_event_paranoid", 2):
        lab.become_ordinary_user()
        lab.run("operf", "--memory", *RATE, *SLOW_DATA)
    assert_as_planted(objects(lab))
    assert_callers(lab)


@with_pebs
def test_a_latency_threshold(lab):
    # Such loads come in short bursts, to which the kernel is slow to fit the period.
    lab.run("operf", "--memory", "--latency=100", *RATE, SLOW_DATA[0], 40)
    rows = objects(lab)
    assert_shares(shares(rows), planted(100), points=15)
    assert rows["rates"]["loads"] == 0 and rows["rates"]["stores"] > 0


@only_on("zen")
def test_these_kernels_have_no_latency_threshold_for_ibs(lab):
    done = lab.run("operf", "--memory", "--latency=200", *RATE, SLOW_DATA[0], 4)
    assert "Loads of any latency are sampled" in done.stderr and "6.15" in done.stderr
    assert objects(lab)["rates"]["mean"] == 50


@only_on("hybrid")
@pytest.mark.parametrize("cpu", [0, 1], ids=["p-core", "e-core"])
def test_each_kind_of_core(lab, cpu):
    lab.run("taskset", "-c", cpu, "operf", "--memory", *RATE, *SLOW_DATA)
    assert_as_planted(objects(lab))


def test_contended_lines(lab):
    lab.run("operf", "--memory", *RATE, PROGRAMS / "contended", 1500)
    lines = {line["kind"]: line for line in lab.json("--sharing", "-t", 2)["rows"]}
    assert {kind: line["threads"] for kind, line in lines.items()} == {"false": 2, "true": 2}
    found = {
        kind: [
            (a["offset"], a["object"], a["context"][-2:])
            for a in line["accesses"]
            if a["loads"] + a["stores"] > 9
        ]
        for kind, line in lines.items()
    }
    assert found["false"] == [
        (0, "counters.sent", ["work", "count"]),
        (8, "counters.received", ["work", "count"]),
    ]
    for offset, name, context in found["true"]:
        assert offset == 0 and context == ["work", "add_to_total"]
        assert re.match(r"block from new_total \(contended.c:\d+\)", name)
    for kind, latency in ("false", 100), ("true", 200):
        line = lines[kind]
        loads = sum(access["loads"] for access in line["accesses"])
        assert line["hitm"] == approx(loads, rel=0.1) and loads > 9
        assert line["latency"] == latency * line["hitm"] and line["remote_hitm"] == 0
        assert len({access["tid"] for access in line["accesses"] if access["stores"]}) == 2
    if IS_AMD:  # an atomic is one op that both loads and stores
        counts = {row["name"]: row["samples"] for row in lab.summary("object:new_total")["events"]}
        names = "LOAD STORE LOCKED NB_CACHE_MODIFIED".split()
        assert [counts[f"IBS_OP_{name}"] for name in names] == approx(
            [lines["true"]["hitm"]] * 4, abs=1
        )
