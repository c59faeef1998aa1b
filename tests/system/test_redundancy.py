"""Exact counts of redundant loads, silent and dead stores, and accesses by object."""

import pytest
from lab import PROGRAMS, SOURCE, needs_tracer

pytestmark = needs_tracer
ALL = "--redundancy=loads,silent-stores,dead-stores"


def place_of(comment):
    lines = (PROGRAMS / "waste.c").read_text().splitlines()
    return next(f"waste.c:{n}" for n, line in enumerate(lines, 1) if line.endswith(comment))


def loop_of(report, name):
    return next(r["loop"] for r in report["rows"] if r["object"] == name and r["earlier"])


class TestKnownWaste:
    @pytest.fixture(scope="class")
    def report(self, shared_lab):
        shared_lab.run("operf", "--exact", "--memory", ALL, shared_lab.build("waste", "-O1"))
        return shared_lab.json("--redundancy", "-t", "0")

    @pytest.mark.parametrize(
        "name,field,expected",
        [
            ("twice", "redundant", 800_008),
            ("changed", "redundant", 8),
            ("sse", "redundant", 3_199_984),
            ("avx", "redundant", 6_399_968),
            ("words", "redundant", 815_112),
            ("straddled", "redundant", 799_992),
            ("halves", "redundant", 799_992),
            ("halves", "loaded", 800_000),
            ("shared_word", "redundant", 24),
            ("drifting", "approximate", 999 * 8),
            ("drifting", "redundant", 0),
            ("jumping", "approximate", 0),
            ("lanes", "approximate", 0),
            ("zeros", "approximate", 1000 * 8),
            ("singles", "approximate", 999 * 8),
            ("extended", "approximate", 999 * 10),
            ("fused", "approximate", 0),
            ("fused", "redundant", 0),
            ("pairs", "spatial", 5 * 4),
            ("sparse", "spatial", 999_998 * 4),
            ("halves", "spatial", 0),
            ("killed", "dead", 8000),
            ("partly", "dead", 1000),
            ("exchanged", "dead", 0),
            ("exchanged", "stored", 16000),
            ("exchanged", "loaded", 16000),
            ("written_out", "dead", 0),
            ("cleared", "dead", 8000),
            ("copies", "dead", 199 * 4096),
            ("copies", "silent", 199 * 4096 + 8),
            ("silent_word", "silent", 999 * 8),
            ("noisy_word", "silent", 0),
            ("nearly_silent", "approximately_silent", 999 * 8),
        ],
    )
    def test_bytes(self, report, name, field, expected):
        (row,) = [row for row in report["objects"] if row["object"] == name]
        assert row[f"{field}_bytes"] == expected

    def test_totals_are_the_sums_of_pairs(self, report):
        for kind in "redundant", "approximate", "silent", "dead":
            rows = [row["bytes"] for row in report["rows"] if row["kind"] == kind]
            assert sum(rows) == report[f"{kind}_bytes"] > 0

    def test_pairs_name_both_contexts(self, report, shared_lab):
        top = report["rows"][0]
        assert (top["object"], top["bytes"]) == ("avx", 6_399_968)
        assert top["later"][-2:] == top["earlier"][-2:] == ["main", "integers"]
        across = [row for row in report["rows"] if row["object"] == "shared_word"]
        assert {(r["earlier"][-2], r["later"][-2], r["bytes"]) for r in across} == {
            ("main", "in_thread", 8),
            ("in_thread", "in_thread", 16),
        }
        apart = shared_lab.json("--redundancy=instruction", "object:avx")["rows"]
        assert [row["bytes"] for row in apart] == [3_200_000, 3_199_968]
        assert shared_lab.stacks("event:redundant-bytes").weight(";integers;load$") == 800_016

    @pytest.mark.parametrize(
        "name,loop",
        [("by_i", "loop i"), ("by_j", "loop j"), ("by_k", "loop k"), ("scanned", "around scan")],
    )
    def test_scope_is_the_loop_that_carries_it(self, report, name, loop):
        assert loop_of(report, name) == place_of(loop)

    def test_accesses_by_object(self, report, shared_lab):
        rows = shared_lab.json("--data")["rows"]
        assert next(row for row in rows if row["name"] == "twice")["samples"] == 300_000
        heap = [row for row in rows if row["kind"] == "heap" and "allocate" in row["object"]]
        assert sorted((row["stores"], row["bytes"]) for row in heap if row["stores"]) == [
            (1000, 80),
            (2000, 8 + (1 << 20)),
            (3000, 80),
        ]
        counts = {event["name"]: event["samples"] for event in shared_lab.summary()["events"]}
        assert sum(row["samples"] for row in rows) == counts["loads"] + counts["stores"]

    def test_bursts_see_a_part_and_say_so(self, report, shared_lab, lab):
        lab.run("operf", "--redundancy", "--bursts=100000:900000", shared_lab.path / "waste")
        loaded = next(r for r in lab.json("--redundancy")["objects"] if r["object"] == "sparse")
        assert 0.05 < loaded["loaded_bytes"] / 4e6 < 0.2
        assert "bursts of 100000 instructions of every 1000000" in lab.report("--redundancy")


def test_tolerance_and_unoptimised_loops(lab):
    lab.run("operf", "--exact", "--redundancy", "--tolerance=3%", lab.build("waste", "-O0"))
    report = lab.json("--redundancy", "-t", "0")
    assert (
        next(r for r in report["objects"] if r["object"] == "jumping")["approximate_bytes"] == 7992
    )
    for name, loop in ("by_i", "loop i"), ("by_j", "loop j"), ("by_k", "loop k"):
        assert loop_of(report, name) == place_of(loop)
    assert report["dead_bytes"] is None
    text = lab.report("--redundancy")
    assert "in frame slots" in text and "stack of thread" not in text.split("By data object")[0]


def test_ordinary_program(lab):
    lab.run("operf", "--exact", "--redundancy", "ls")
    report = lab.json("--redundancy")
    assert 0 < report["redundant_bytes"] < report["loaded_bytes"]
    assert "operf --exact --reuse" in lab.fails("opreport", "--reuse")


def test_the_manuals_example(lab):
    source = (SOURCE / "doc/examples/lookup.c").read_text().replace("2000000", "4000")
    (lab.path / "lookup.c").write_text(source)
    lab.run("operf", "--exact", "--redundancy", lab.build(lab.path / "lookup.c"))
    top = lab.json("--redundancy")["rows"][0]
    assert top["later"][-1].startswith("find_bin") and top["percent"] > 90
    assert "for (int value" in source.splitlines()[int(top["loop"].split(":")[1]) - 1]
