"""IBS's derived events and logs, on programs that plant how their code and data fare."""

import csv

import pytest
from lab import need
from modelled import KERNEL, MODEL, PROGRAMS, only_on, setting, true_count, watch
from pytest import approx
from test_memory import SLOW_DATA, assert_as_planted, assert_callers, objects

pytestmark = only_on("zen")

COUNT = 100000
ZEN4 = MODEL != "zen2"
SLOW_CODE = PROGRAMS / "slow_code", 16
LOOPS = "usual cold lukewarm aborted mispredicted nameless".split()


def ranges(output):
    """What a program printed: its names, and their addresses."""
    lines = map(str.split, output.splitlines())
    return {name: range(int(start, 16), int(end, 16)) for name, start, end in lines}


def counts_by(lab, *selection):
    """By function, its samples of every derived event that is available."""
    return {
        row["symbol"]: {
            field.split(":")[1].removeprefix("IBS_"): value
            for field, value in row.items()
            if field.startswith("samples:")
        }
        for row in lab.json("-l", "event:IBS_*", *selection)["rows"]
    }


def totals(lab, *selection):
    events = lab.summary(*selection)["events"]
    return {event["name"].removeprefix("IBS_"): event["samples"] for event in events}


def for_each_sample(counts, prefix, whole):
    """The events of a family that were counted, as multiples of another."""
    assert counts[whole] > 20
    return {
        name.removeprefix(prefix): count / counts[whole]
        for name, count in counts.items()
        if count and name.startswith(prefix)
    }


def ones(names):
    return dict.fromkeys(names.split(), 1)


def read_log(lab, name):
    lines = (lab.path / "oprofile_data/samples" / name).read_text().splitlines()
    return list(csv.reader(line for line in lines if line and not line.startswith("#")))


def assert_fetches(functions):
    usual = ones("ALL ATTEMPTED COMPLETED 4K_PAGE")
    expected = {
        "usual": {**usual, **ones("ITLB_HITS ICACHE_HITS"), "LATENCY": 5},
        "lukewarm": {
            **usual,
            **ones("L1_ITLB_MISSES_L2_ITLB_HITS ICACHE_MISSES" + " OP_CACHE_MISSES" * ZEN4),
            **{"LATENCY": 20, "ITLB_REFILL_LAT": 7},
        },
        "cold": {
            **usual,
            **ones("L1_ITLB_MISSES_L2_ITLB_MISSES ICACHE_MISSES L2_MISSES"),
            **ones("OP_CACHE_MISSES L3_MISSES" * ZEN4),
            **{"LATENCY": 300, "ITLB_REFILL_LAT": 40},
        },
        "aborted": {**ones("ALL ATTEMPTED ABORTED 4K_PAGE ITLB_HITS"), "LATENCY": 5},
    }
    found = {name: for_each_sample(functions[name], "FETCH_", "FETCH_ALL") for name in expected}
    assert found == expected
    # The loops do equal work.
    loops = [functions[name]["FETCH_ALL"] for name in LOOPS]
    assert loops == approx([sum(loops) / len(loops)] * len(loops), rel=0.33)


def assert_ops(functions):
    for name, wrong in ("usual", 0), ("mispredicted", 1):
        counts = functions[name]
        branches = counts["OP_BRANCH_RETIRED"]
        assert counts["OP_TAKEN_BRANCH"] == approx(branches, abs=1) and branches > 0
        assert counts["OP_MISPREDICTED_BRANCH"] == wrong * branches
        assert counts["OP_MISPREDICTED_BRANCH_TAKEN"] == wrong * counts["OP_TAKEN_BRANCH"]
        assert counts["OP_COMP_TO_RET"] == 3 * counts["OP_ALL"]
        assert counts["OP_TAG_TO_RETIRE"] == approx(6 * counts["OP_ALL"], abs=5)
    bounce = functions["bounce"]
    assert bounce["OP_ALL"] == bounce["OP_RETURNS"] == bounce["OP_MISPREDICTED_RETURNS"] > 0
    # Its samples are dropped, and not charged to the address that the register held before.
    assert functions["nameless"]["OP_ALL"] == 0
    loops = [functions[name]["OP_ALL"] for name in LOOPS[:-1]]
    assert loops == approx([sum(loops) / len(loops)] * len(loops), rel=0.33)


def assert_true_totals(lab):
    summary = lab.summary("process:slow_code")
    weights = {event["name"]: event["weight"] for event in summary["events"]}
    ops = weights["IBS_OP_ALL"] + COUNT * summary["invalid_address"]
    assert [ops, weights["IBS_FETCH_ALL"]] == approx([true_count("instructions")] * 2, rel=0.1)
    branches = true_count("branches") / true_count("instructions")
    assert weights["IBS_OP_BRANCH_RETIRED"] / weights["IBS_OP_ALL"] == approx(branches, abs=0.08)


BOTH_UNITS = "-e", f"IBS_FETCH_ALL:{COUNT},IBS_OP_ALL:{COUNT}:0x05"


class TestCode:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        watch(SLOW_CODE[0])
        shared_lab.code = ranges(shared_lab.run("operf", *BOTH_UNITS, *SLOW_CODE).stdout)
        return shared_lab

    @pytest.fixture(scope="class")
    def functions(self, lab):
        return counts_by(lab)

    def test_fetches(self, functions):
        assert_fetches(functions)

    def test_ops(self, functions):
        assert_ops(functions)

    def test_every_op_is_sampled_or_dropped(self, lab, functions):
        dropped = lab.summary()["invalid_address"]
        assert dropped == approx(functions["usual"]["OP_ALL"], rel=0.33)
        assert_true_totals(lab)

    def test_callers(self, lab):
        stacks = lab.stacks("event:IBS_OP_MISPREDICTED_BRANCH")
        assert stacks.share(r";main;(mispredicted|call_often;(\[skid\];)?bounce)$") > 98

    def test_the_log_of_branches(self, lab, functions):
        lines = [line for line in read_log(lab, "ibs_bta.log") if line[1].endswith("slow_code")]
        for name in LOOPS:
            code = lab.code[name]
            # A line has the address in the file, and the target in memory. Each loop jumps back.
            jumps = [
                int(line[5], 16) - int(line[6], 16) for line in lines if int(line[6], 16) in code
            ]
            loop = max(map(jumps.count, jumps), default=0)
            assert loop == approx(functions[name]["OP_TAKEN_BRANCH"], abs=2), name

    def test_ratios(self, lab):
        def ratios(function):
            return {row["name"]: row["value"] for row in lab.json("--ibs", "-i", function)["rows"]}

        cold = ratios("cold")
        assert (cold["mean_fetch_latency"], cold["itlb_miss_rate"]) == (300, 100)
        assert (cold["mispredict_rate"], ratios("mispredicted")["mispredict_rate"]) == (0, 100)

    def test_perfs_recording_agrees(self, lab):
        need("perf")
        watch(SLOW_CODE[0])
        events = "-e", "ibs_fetch/rand_en=1/", "-e", "ibs_op/cnt_ctl=1/"
        whole_system = ["-a"] if KERNEL < (6, 2) else []
        lab.run(
            "perf",
            "record",
            "--no-bpf-event",
            "-NRo",
            "perf.data",
            *whole_system,
            *events,
            "-c",
            COUNT,
            *SLOW_CODE,
        )
        lab.run("opimport", "perf.data")
        imported = counts_by(lab, "process:slow_code")
        assert_fetches(imported)
        assert_ops(imported)
        assert_true_totals(lab)


class TestData:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        done = shared_lab.run("operf", "-e", f"IBS_OP_ALL:{COUNT}:0x03", *SLOW_DATA)
        shared_lab.arrays = ranges(done.stdout)
        return shared_lab

    @pytest.mark.parametrize(
        "selection, events",
        [
            ("scratch", ones("LOAD DATA_HITS L1_DTLB_HITS L1_DTLB_4K")),
            (
                "journal",
                {**ones("STORE DATA_HITS L1_L2_DTLB_MISS"), "DTLB_REFILL_LAT": 40},
            ),
            (
                "recent",
                {
                    **ones("LOAD DATA_CACHE_MISS DC_LOAD_MISS L1_DTLB_HITS L1_DTLB_4K"),
                    "DC_LOAD_LAT": 14,
                },
            ),
            (
                "rates -i read_words",
                {
                    **ones("LOAD DATA_CACHE_MISS DC_LOAD_MISS L2_MISS"),
                    **ones("L1_DTLB_MISS_L2_DTLB_HIT L2_DTLB_4K NB_LOCAL_ONLY NB_CACHE_OWNED"),
                    **ones("NB_LOCAL_L3" if ZEN4 else "NB_LOCAL_CACHE"),
                    **{"DC_LOAD_LAT": 50, "NB_LOCAL_CACHE_LAT": 50, "DTLB_REFILL_LAT": 7},
                },
            ),
            (
                "unknown -i read_words",
                {
                    **ones("LOAD DATA_CACHE_MISS DC_LOAD_MISS L2_MISS" + " L3_MISS" * ZEN4),
                    **ones("L1_L2_DTLB_MISS NB_LOCAL_ONLY NB_LOCAL_DRAM"),
                    **{"DC_LOAD_LAT": 300, "NB_LOCAL_CACHE_LAT": 300, "DTLB_REFILL_LAT": 40},
                },
            ),
            (
                "orders",
                {
                    **ones("LOAD DATA_CACHE_MISS DC_LOAD_MISS L2_MISS" + " L3_MISS" * ZEN4),
                    **ones("L1_DTLB_HITS L1_DTLB_4K NB_REMOTE_ONLY NB_REMOTE_DRAM"),
                    **{"DC_LOAD_LAT": 500, "NB_REMOTE_CACHE_LAT": 500},
                },
            ),
        ],
        ids=lambda value: value.split()[0] if isinstance(value, str) else "",
    )
    def test_loads_stores_and_the_northbridge(self, lab, selection, events):
        found = for_each_sample(totals(lab, *f"object:{selection}".split()), "OP_", "OP_ALL")
        del found["TAG_TO_RETIRE"], found["COMP_TO_RET"]
        assert found == {**ones("ALL ALL_LOAD_STORE WIDTH_8"), **events}

    def test_objects_by_a_derived_event(self, lab):
        rows = lab.json("--data", "event:IBS_OP_DTLB_REFILL_LAT", "-t", 5)["rows"]
        cycles = {"journal": 3 * 40, "unknown": 40, "rates": 5 * 7}
        assert {row["name"]: row["percent"] for row in rows if row["percent"] > 1} == approx(
            {name: 100 * amount / sum(cycles.values()) for name, amount in cycles.items()}, abs=5
        )

    def test_the_log_of_accesses(self, lab):
        lines, counts = read_log(lab, "ibs_memaccess.log"), totals(lab)
        assert len(lines) == counts["OP_ALL_LOAD_STORE"]
        found = {name: set() for name in lab.arrays}
        for *_, physical, linear, kind, latency in lines:
            address = int(linear.replace(":", ""), 16)
            assert physical == f"0x00000001:{linear[-8:]}"  # as the model maps them
            for name, array in lab.arrays.items():
                if address in array:
                    found[name].add((kind, int(latency or 0)))
        assert found == {
            "orders": {("LD", 500)},
            "load_prices": {("LD", 300)},
            "rates": {("LD", 50), ("ST", 0)},
            "recent": {("LD", 14)},
            "scratch": {("LD", 0)},
            "journal": {("ST", 0)},
        }


@only_on("zen4", "zen5")
def test_the_filter_for_l3_misses(lab):
    lab.run("operf", "-e", f"ibs_op/cnt_ctl=1,l3missonly=1,period={COUNT}/", *SLOW_DATA)
    rows = lab.json("--data")["rows"]
    assert {row["name"]: row["percent"] for row in rows} == approx(
        {"orders": 62.5, "unknown": 37.5}, abs=10
    )
    assert not any(row["available"] for row in lab.json("--ibs")["rows"])


@pytest.mark.parametrize("who", ["as-user", "unprivileged"])
def test_without_roots_rights(lab, who):
    """One recording has both units, both logs and the data objects."""
    both = "sh", "-c", '"$0" $1; "$2" $3', *SLOW_CODE, *SLOW_DATA
    events = "-e", f"IBS_FETCH_ALL:{COUNT},IBS_OP_ALL:{COUNT}:0x07"
    # IBS needs the right to see the kernel, and before Linux 6.2 every process.
    with setting("perf_event_paranoid", 1 if KERNEL >= (6, 2) else 0):
        if who == "unprivileged":
            lab.become_ordinary_user()
        else:
            lab.use_copy_of_build()
        options = ["--as-user=nobody"] if who == "as-user" else []
        lab.run("operf", "--memory", *options, *events, *both)
    functions = counts_by(lab, "process:slow_code")
    assert_fetches(functions)
    assert_ops(functions)
    assert_as_planted(objects(lab))
    assert_callers(lab)
    counts = totals(lab)
    assert len(read_log(lab, "ibs_memaccess.log")) == counts["OP_ALL_LOAD_STORE"]
    assert len(read_log(lab, "ibs_bta.log")) == counts["OP_BRANCH_RETIRED"]
