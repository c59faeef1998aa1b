"""ocount against the model's true counts."""

import csv

import pytest
from modelled import IS_AMD, MODEL, PROGRAMS, only_on, true_count, watch

DEPTHS = PROGRAMS / "depths"
# Far more than any model has counters for. The raw event is instructions on all of them.
MANY = {
    **{f"r{'0' * zeros}c0:u": "instructions" for zeros in range(15)},
    **{
        f"{name}:u": "cycles" for name in ("cycles", "cpu-cycles", "CPU_CYCLES", "CPU_CLK_UNHALTED")
    },
}


def ocount(lab, events, *command):
    """The count and the percentage of each event, and the messages."""
    watch(DEPTHS)
    done = lab.run("ocount", "-b", "-e", ",".join(events), *command)
    rows = [row for row in csv.reader(done.stdout.splitlines()) if row]
    return {name: (int(count) if count else None, float(p)) for name, count, p in rows}, done.stderr


def in_user_mode(event, cpu=None):
    return pytest.approx(true_count(event, kernel=False, cpu=cpu), rel=0.01)


def test_names_count_the_level_that_they_say(lab):
    meanings = {
        "CPU_CLK_UNHALTED:u": "cycles",
        "LLC_REFS:u": "l2-misses",
        "LLC_MISSES:u": "l3-misses",
        "cache-misses:u": "l2-misses" if IS_AMD else "l3-misses",
    }
    counts, messages = ocount(lab, meanings, DEPTHS, 10, 0, 1)
    assert true_count("l2-misses") > 1.3 * true_count("l3-misses") > 0 and not messages
    for name, event in meanings.items():
        assert counts[name] == (in_user_mode(event), pytest.approx(100, abs=1)), name


def test_more_events_than_counters(lab):
    counts, messages = ocount(lab, MANY, DEPTHS, 50, 0, 1)
    assert "estimates" in messages and min(percent for _, percent in counts.values()) < 70
    for name, event in MANY.items():
        assert counts[name][0] == pytest.approx(true_count(event, kernel=False), rel=0.25), name


@pytest.mark.skipif(MODEL == "hybrid", reason="E-cores lack it")
def test_first_level_misses(lab):
    counts, _ = ocount(lab, ["DATA_CACHE_MISSES:u"], DEPTHS, 10)
    assert counts["DATA_CACHE_MISSES:u"] == (in_user_mode("l1-misses"), 100)


@only_on("hybrid")
class TestAnEventThatECoresLack:
    MISSES = "L1-dcache-load-misses:u"

    def test_time_on_them_is_not_scaled_for(self, lab):
        events = [self.MISSES, "cpu_atom/event=0xc0/u", "instructions:u"]
        counts, messages = ocount(lab, events, DEPTHS, 10, 0, 1, 1)
        assert "cpu_atom (CPUs 1)" in messages and "estimates" not in messages
        assert [counts[name][0] for name in events] == [
            in_user_mode("l1-misses", cpu=0),
            in_user_mode("instructions", cpu=1),
            in_user_mode("instructions"),
        ]
        assert counts[events[0]][1] + counts[events[1]][1] == pytest.approx(100, abs=1)

    def test_turns_are_scaled_for_within_the_time_on_p_cores(self, lab):
        name = "cpu_core/event=0xc0/u"
        count, percent = ocount(lab, [name, *MANY], DEPTHS, 40, 0, 1)[0][name]
        assert count == pytest.approx(true_count("instructions", cpu=0), rel=0.15) and percent < 40

    def test_a_task_that_stays_on_them_has_no_count(self, lab):
        lab.prefix = ["taskset", "2"]
        counts, messages = ocount(lab, [self.MISSES, "instructions:u"], DEPTHS, 5)
        assert counts[self.MISSES] == (None, 0) and "estimates" not in messages
        assert counts["instructions:u"] == (in_user_mode("instructions"), 100)

    def test_whole_cpus(self, lab):
        done = lab.run("ocount", "-sbc", "-i", "100:1", "-e", f"{self.MISSES},cycles")
        rows = [row for row in csv.reader(done.stdout.splitlines()) if len(row) == 4]
        assert [(cpu, bool(count)) for cpu, _, count, _ in rows] == [
            ("0", True),
            ("1", False),
            ("0", True),
            ("1", True),
        ]
