"""Events that take turns or are throttled. tests/kernels has the same under the real drivers."""

import csv
import gzip
import os
import signal
import struct

import machines
import pytest
import synthetic
from lab import needs_root, wait_until

COUNT = 200000
LONE = f"instructions:{COUNT}:0:0:1"
BOTH = f"cycles:{COUNT}:0:0:1,{LONE}"
CPUS = sorted(os.sched_getaffinity(0))


def with_rival(lab, *settings):
    """The words before a command whose `instructions` take turns."""
    if not (lab.path / "rival").exists():
        machines.install(lab, "skylake")
        lab.build("rival", "-shared", "-fPIC", "-U_FORTIFY_SOURCE")
        lab.build("shares")
    return ["env", "LD_PRELOAD=./rival", "ASAN_OPTIONS=verify_asan_link_order=0", *settings]


def events(lab, *arguments):
    return {event["name"]: event for event in lab.summary(*arguments)["events"]}


def factor(event):
    return event["weight"] / event["samples"] / COUNT


def assert_scaled(event, percent):
    assert event["estimated"]
    assert event["running_percent"] == pytest.approx(percent, abs=5)
    assert factor(event) == pytest.approx(100 / percent, rel=0.15)


def assert_as_counted(event):
    assert not event["estimated"] and event["running_percent"] > 99
    assert factor(event) == pytest.approx(1, rel=0.01)


class TestAQuarterOfTheTime:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        words = with_rival(shared_lab, "RUNNING=25")
        shared_lab.said = shared_lab.run(*words, "operf", "-e", BOTH, "./shares", 200).stderr
        return shared_lab

    def test_weights_are_scaled_and_samples_are_not(self, lab):
        found = events(lab)
        assert_scaled(found["instructions"], 25)
        assert_as_counted(found["cycles"])
        assert lab.summary()["samples"] == sum(event["samples"] for event in found.values())
        assert lab.stacks("event:instructions").weight() == found["instructions"]["weight"]

    def test_operf_says_so(self, lab):
        assert "weights are estimates: instructions (ran 2" in lab.said
        assert "cycles" not in lab.said

    @pytest.mark.parametrize("view", ["--summary", "--tree", "-l"])
    def test_text_marks_the_event(self, lab, view):
        (line,) = [line for line in lab.report(view).splitlines() if "estimated from 2" in line]
        assert "instructions" in line

    @pytest.mark.parametrize("kind", ["csv", "folded", "xml", "speedscope", "html", "pprof"])
    def test_every_format_has_the_note(self, lab, kind):
        said = lab.run("opreport", f"--format={kind}", "-o", "out", "event:instructions").stderr
        assert "weights are estimates" in said
        if kind == "pprof":
            assert b"weights are estimates" in gzip.decompress((lab.path / "out").read_bytes())

    def test_tables_are_marked(self, lab):
        assert lab.json("-l")["estimated"]
        rows = list(csv.DictReader(lab.report("-l", "--format=csv").splitlines()))
        assert {row["estimated"] for row in rows} == {"true"}

    def test_the_other_event_alone_is_not_marked(self, lab):
        found = lab.json("-l", "event:cycles")
        assert not found["estimated"] and not any("turns" in note for note in found["notes"])

    def test_an_archive_keeps_weights_and_marks(self, lab):
        lab.run("oparchive", "-o", "kept")
        assert events(lab, "archive:kept") == events(lab)


def test_a_lone_event_is_scaled_and_an_appended_run_is_not(lab):
    lab.run(*with_rival(lab, "RUNNING=50"), "operf", "-e", LONE, "./shares", 150)
    first = events(lab)["instructions"]
    assert_scaled(first, 50)
    done = lab.run(*with_rival(lab), "operf", "--append", "-e", LONE, "./shares", 150)
    assert "turns" not in done.stderr
    both = events(lab)["instructions"]
    added = {field: both[field] - first[field] for field in ("weight", "samples")}
    assert factor(added) == pytest.approx(1, rel=0.01)
    assert both["estimated"] and 55 < both["running_percent"] < 95


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("chosen", [LONE, BOTH])
def test_time_on_other_cpus_is_no_waiting(lab, chosen):
    script = "; ".join(f"taskset -c {cpu} ./shares 40" for cpu in CPUS[:2] * 2)
    assert (
        "turns" not in lab.run(*with_rival(lab), "operf", "-e", chosen, "sh", "-c", script).stderr
    )
    assert_as_counted(events(lab)["instructions"])


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_a_rival_on_one_cpu_scales_only_that(lab):
    script = "; ".join(f"taskset -c {cpu} ./shares 100" for cpu in CPUS[:2])
    words = with_rival(lab, "RUNNING=50", f"RIVAL_CPU={CPUS[1]}")
    lab.run(*words, "operf", "-e", BOTH, "sh", "-c", script)
    found = [factor(events(lab, f"cpu:{cpu}")["instructions"]) for cpu in CPUS[:2]]
    assert found == pytest.approx([1, 2], rel=0.15)


@pytest.mark.parametrize("chosen", [LONE, BOTH])
def test_an_event_that_never_got_a_counter(lab, chosen):
    done = lab.run(*with_rival(lab, "RUNNING=0"), "operf", "-e", chosen, "./shares", 30)
    note = "never got a counter, so nothing is known of them: instructions."
    assert note in done.stderr
    event = events(lab)["instructions"]
    assert (event["samples"], event["weight"], event["running_percent"]) == (0, None, 0)
    assert "never got a counter" in lab.report("--summary")
    assert note in lab.fails("opreport", "event:instructions")


@pytest.mark.parametrize("running, when", [(100, ""), (50, " while it had a counter")])
def test_nothing_is_claimed_of_the_time_without_a_counter(lab, running, when):
    words = with_rival(lab, f"RUNNING={running}")
    done = lab.run(*words, "operf", "-e", "branch-misses:1000:0:0:1", "./shares", 100)
    assert f"it did not occur{when}." in done.stderr


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=needs_root)])
def test_a_session_is_scaled_while_it_is_written(lab, whole):
    words = with_rival(lab, "RUNNING=50")
    program = lab.start("./shares", 60000)
    target = ["--system-wide"] if whole else ["--pid", program.pid]
    operf = lab.start(*words, "operf", "-e", LONE, *target)
    own = f"tgid:{program.pid}"
    wait_until(lambda: lab.samples_so_far() > 500 and events(lab, own)["instructions"]["samples"])
    assert_scaled(events(lab, own)["instructions"], 50)
    operf.send_signal(signal.SIGINT)
    assert "weights are estimates" in operf.communicate()[1]
    assert_scaled(events(lab, own)["instructions"], 50)


def test_throttled_time_is_summed_and_marked(lab):
    def throttle(kind, ms):
        trailer = struct.pack("<IIQQ", synthetic.PID, synthetic.PID, ms * 10**6, 0)
        return synthetic.record(kind, struct.pack("<QQQ", ms * 10**6, 0, 0) + trailer, 0)

    sample = synthetic.memory_sample(synthetic.BASE, synthetic.PID, 10**6, 0, 0, 0)
    # The second one is lifted only when its task wakes, which no tick is so late for.
    pairs = [throttle(5, 2), throttle(6, 5), throttle(5, 8), throttle(6, 900)]
    synthetic.write(lab.path / "in.data", [sample, *pairs])
    lab.run("opimport", "in.data")
    summary = lab.summary()
    assert summary["throttled"] == 2
    assert summary["events"][0]["throttled_ns"] == pytest.approx(13e6, abs=10)
    (note,) = [note for note in summary["notes"] if "throttled" in note]
    assert "0.013 s" in note and "total is too low" in note and "a count above 100000" in note
    assert ", throttled" in lab.report("--tree")


@pytest.mark.parametrize("options, count", [([], 61), (["-F", 4000], 15)])
def test_bursts_of_page_faults_add_up(lab, options, count):
    program = lab.build("faults", "-DPACE=100")
    lab.run("taskset", "-c", CPUS[0], "operf", *options, "-e", "page-faults:u", program)
    stacks = lab.stacks()
    assert stacks.weight(";burst") == pytest.approx(3000, abs=count)
    assert stacks.weight(";trickle") == pytest.approx(1000, abs=count + 5)
