"""Redundancy by sampling with watchpoints."""

import machines
import pytest
from lab import need_watchpoints, needs_root, wait_until

# The weights are nearly even, so this many observations are worth at least 400 of equal weight.
OBSERVATIONS = 500


def watch(lab, *command):
    need_watchpoints()
    lab.run("operf", "-F", 997, *command)
    return lab.json("--redundancy")


def assert_estimates(lab, command, percents):
    """A loaded machine makes fewer observations in a run, so runs are added until there are enough."""
    report = watch(lab, *command)
    for _ in range(20):
        fewest = min(report["estimates"][kind]["observations"] for kind in percents)
        if not 0 < fewest < OBSERVATIONS:
            break
        report = watch(lab, "--append", *command)
    for kind, percent in percents.items():
        found = report["estimates"][kind]
        assert found["observations"] >= OBSERVATIONS
        # Of 400, a share's standard deviation is at most 2.5 points. At 0 and 100% it is next to
        # nothing, and the allowance is for the accesses that the program makes outside its array.
        assert found["percent"] == pytest.approx(percent, abs=10 if 0 < percent < 100 else 5)
        assert found["low_percent"] <= found["percent"] <= found["high_percent"]
        assert 0 < found["high_percent"] - found["low_percent"] < 20
    return report


class TestPlanted:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("planted")
        shared_lab.become_ordinary_user()
        return shared_lab

    @pytest.mark.parametrize(
        "option,kind,estimate,percent,words,ms",
        [
            # Shorter passes would show the timer's bias toward the slow start of each loop.
            ("loads", "loads", "redundant", 0, 10_000, 350),
            ("loads", "loads", "redundant", 25, 10_000, 350),
            ("loads", "loads", "redundant", 75, 250_000, 600),
            ("loads", "loads", "redundant", 100, 4_000_000, 800),
            ("loads", "reals", "approximate", 50, 10_000, 350),
            ("silent-stores", "silent", "silent", 25, 10_000, 300),
            ("dead-stores", "dead", "dead", 75, 10_000, 300),
        ],
    )
    def test_share_and_pair(self, lab, option, kind, estimate, percent, words, ms):
        rate = 3000 if words > 10_000 else 6000
        command = [f"--redundancy={option}", "-F", rate, "./planted", kind, percent, words, ms]
        report = assert_estimates(lab, command, {estimate: percent})
        if percent:
            top = report["rows"][0]
            function = {"loads": "read_words", "reals": "read_reals"}.get(kind, "write_words")
            assert top["later"][-2:] == top["earlier"][-2:] == ["main", function]
            assert (top["kind"], top["object_kind"]) == (estimate, "heap")

    def test_only_like_results_are_appended(self, lab):
        command = ["./planted", "loads", 50, 1000, 50]
        watch(lab, "--redundancy", *command)
        said = lab.fails("operf", "--append", "--redundancy=dead-stores", *command)
        assert "--redundancy=loads" in said

    def test_all_kinds_at_once_reach_every_view(self, lab):
        option = "--redundancy=loads,silent-stores,dead-stores"
        command = [option, "-F", 6000, "./planted", "loads", 100, 10_000, 900]
        assert_estimates(lab, command, {"redundant": 100, "silent": 100, "dead": 0})
        assert lab.stacks("event:redundant-bytes").share(";main;read_words$") > 95
        assert lab.json("--redundancy", "--sort=time")["rows"][0]["time_percent"] > 0
        text = lab.report("--redundancy")
        assert "Estimated by watchpoints" in text and "reads by other threads" in text


class TestUnaware:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("unaware", "-Wl,-z,now")
        return shared_lab

    @pytest.mark.parametrize(
        "case",
        "handlers masks stacks blocking descriptors children threads limits c11 timer unmapping".split(),
    )
    def test_program_does_not_notice(self, lab, case):
        watch(lab, "--redundancy", "prlimit", "--nofile=1024:", "./unaware", case)
        assert lab.stacks("event:redundant-bytes").weight(";afterwards;reread$")

    @pytest.mark.parametrize("case,rate", [("slow", 8), ("brief", 45)])
    def test_period_that_is_long_or_outlasts_a_thread(self, lab, case, rate):
        report = watch(lab, "--redundancy", "-F", rate, "./unaware", case)
        assert report["estimates"]["redundant"]["observations"]

    def test_taken_watchpoints_are_reported(self, lab):
        watch(lab, "--redundancy", "./unaware", "debugged")
        text = lab.report("--redundancy")
        assert "stepped aside" in text and "debugger" in text and "too few to conclude" in text

    def test_a_clock_that_never_ticks_is_reported(self, lab):
        def blocks_in_time():  # a first tick may come while the program starts
            report = watch(lab, "--redundancy", "-F", 200, "./unaware", "deaf")
            return "never ticked" in " ".join(report["notes"])

        wait_until(blocks_in_time)
        text = lab.report("--redundancy")
        assert "signal 33" in text and "No load was observed" in text and "longer" not in text

    def test_stores_that_the_kernel_reads_are_not_dead(self, lab):
        report = watch(lab, "--redundancy=dead-stores", "-F", 3000, "./unaware", "writes")
        assert report["estimates"]["dead"]["observations"] > 20
        assert not [row for row in report["rows"] if row["object"] == "table"]

    def test_a_freed_block_does_not_lend_its_name(self, lab):
        rows = watch(lab, "--redundancy", "./unaware", "reuses")["rows"]
        objects = {str(row["object"]).split()[0] for row in rows}
        assert "allocate_large" in objects and "allocate_first" not in objects

    def test_the_agents_own_loads_are_left_out(self, lab):
        watch(lab, "--redundancy", "./unaware", "churns")
        images = lab.report("event:loaded-bytes")
        assert "libc.so" in images and "oplens-agent" not in images


class TestCounted:
    """A stand-in counts an instruction a nanosecond. tests/kernels has the real drivers."""

    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("planted")
        shared_lab.build("rival", "-shared", "-fPIC", "-U_FORTIFY_SOURCE")
        shared_lab.become_ordinary_user()
        machines.install(shared_lab, "skylake")
        shared_lab.env.update(LD_PRELOAD="./rival", ASAN_OPTIONS="verify_asan_link_order=0")
        return shared_lab

    @pytest.mark.parametrize("running,source", [(100, "instructions"), (0, "timer")])
    def test_a_counter_is_used_if_it_counts(self, lab, monkeypatch, running, source):
        monkeypatch.setitem(lab.env, "RUNNING", str(running))
        report = watch(lab, "--redundancy", "-F", 4000, "./planted", "loads", 100, 1000, 300)
        assert report["source"] == source
        assert ("The timer spaced" in " ".join(report["notes"])) == (source == "timer")
        found = report["estimates"]["redundant"]
        assert found["observations"] > 10 and found["percent"] > 80


@needs_root
def test_as_another_user(lab):
    lab.use_copy_of_build()
    command = [lab.build("planted"), "loads", 50, 1000, 200]
    report = watch(lab, "--redundancy", "--as-user=nobody", *command)
    assert report["estimates"]["redundant"]["observations"] > 10


def test_programs_without_the_agent(lab):
    assert "name one" in lab.fails("operf", "--redundancy", "--pid", 1)
    report = watch(lab, "--redundancy", lab.build("planted", "-static"), "loads", 50, 1000, 50)
    assert "nor are its wasted accesses" in " ".join(report["notes"])
    assert not report["estimates"]["redundant"]["enough"]
