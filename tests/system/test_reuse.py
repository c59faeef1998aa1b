"""Reuse distances and misses, against loops with known answers and against naive stacks."""

import gzip
import struct
from collections import Counter

import pytest
from lab import Lab, needs_tracer

pytestmark = needs_tracer
FETCHES = {10, 11, 12, 13, 14, 15, 16, 48, 49}


class TestLoops:
    @pytest.fixture(scope="class")
    def bins(self, shared_lab):
        done = shared_lab.run("operf", "--reuse", shared_lab.build("reuse"))
        shards = {row["tid"]: row for row in shared_lab.json("--reuse")["shards"]}
        tids = (line.split() for line in done.stdout.splitlines())
        return {name: shards[int(tid)]["histograms"]["instruction"]["bins"] for name, tid in tids}

    @pytest.mark.parametrize(
        "loop,fullest,count",
        [
            ("eight", 3, 799_992),
            ("four", 2, 399_996),
            ("two", 1, 199_998),
            ("three_and_five", 3, 799_992),
            ("sixteens", 5, 3_199_968),
            ("one", 0, 99_999),
            ("scalar", 2, 299_997),
            ("vector", 2, 299_997),
        ],
    )
    def test_distance(self, bins, loop, fullest, count):
        assert max(bins[loop]) == bins[loop][fullest]
        assert count <= bins[loop][fullest] < count * 1.01

    def test_all_is_the_sum_of_the_threads(self, bins, shared_lab):
        report = shared_lab.json("--reuse")
        for kind, whole in report["histograms"].items():
            parts = [shard["histograms"][kind] for shard in report["shards"]]
            assert whole["bins"] == [sum(p["bins"][i] for p in parts) for i in range(32)]
            footprints = [part["footprint"] for part in parts]
            assert max(footprints) <= whole["footprint"] < sum(footprints)
        text = shared_lab.report("--reuse", "--separate=thread")
        assert text.count("== tid:") == 9 and "#" * 32 in text


@pytest.fixture(scope="module")
def static_program(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("reuse")).build("reuse", "-static")


@pytest.mark.parametrize(
    "functions,small",
    [
        (3, {"l1i": 80}),
        (3, {"l1i": 80, "l2": 120}),
        (3, {"l1i": 80, "l2": 120, "l3": 140}),
        (3, {"itlb": 2}),
        (3, {"l1i": 80, "l2": 120, "l3": 140, "itlb": 2}),
        (2, {"l1i": 80}),
    ],
)
def test_evictions(lab, static_program, functions, small):
    capacities = {"l1i": 10**6, "l2": 10**6, "l3": 10**6, "itlb": 10**6, **small}
    option = ",".join(f"{level}={size}" for level, size in capacities.items())
    lab.run("operf", f"--reuse={option}", static_program, functions)
    report = lab.json("--reuse=function")
    misses = {level: figures["misses"] for level, figures in report["levels"].items()}
    assert {level for level in misses if misses[level]} == set(small)
    assert misses["l1i"] >= misses["l2"] >= misses["l3"]
    names = ["first", "second", "third"][:functions]
    for level in small:
        incoming = Counter()
        for row in report["rows"]:
            incoming[row["incoming"][-1]] += row["misses"] * (row["level"] == level)
        assert all(999 <= incoming[name] <= 1000 for name in names)
    if small == {"l1i": 80} and functions == 3:
        pairs = {(r["evicted"][-1], r["incoming"][-1]) for r in report["rows"] if r["misses"] > 990}
        assert {("first", "second"), ("second", "third"), ("third", "first")} <= pairs


def naive_histogram(units):
    stack, bins = [], [0] * 32
    for unit in units:
        if unit in stack:
            bins[stack.index(unit).bit_length()] += 1
            stack.remove(unit)
        stack.insert(0, unit)
    return bins, len(stack)


def test_every_histogram_equals_a_naive_stack_over_the_saved_trace(lab):
    program = lab.build("bare", "-nostdlib", "-static", "-fno-stack-protector")
    lab.run("operf", "--reuse", "--save-trace", "saved", program, status=3)
    (path,) = (lab.path / "saved/trace").iterdir()
    records = list(struct.iter_unpack("<HHQ", gzip.decompress(path.read_bytes())))

    def units(types, bits):
        for kind, size, at in records:
            if kind in types:
                yield from range(at >> bits, (at + size - 1 >> bits) + 1)

    expected = {
        "instruction": [at for kind, _, at in records if kind in FETCHES],
        "line": units(FETCHES, 6),
        "page": units(FETCHES, 12),
        "huge_page": units(FETCHES, 21),
        "data": units({0, 1}, 6),
    }
    found = lab.json("--reuse")["histograms"]
    for kind, sequence in expected.items():
        assert (found[kind]["bins"], found[kind]["footprint"]) == naive_histogram(sequence), kind
    data = found["data"]
    misses = sum(data["bins"][4:]) + data["footprint"]
    assert data["miss_percents"][3] == pytest.approx(
        100 * misses / (sum(data["bins"]) + data["footprint"]), abs=1e-3
    )
