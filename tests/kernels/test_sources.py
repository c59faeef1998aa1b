"""Which source operf takes for whom, and that its weights are the model's true counts."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from lab import NOBODY
from modelled import IS_AMD, KERNEL, MODEL, PROGRAMS, only_on, setting, true_count, watch

DEPTHS = PROGRAMS / "depths"
WHOLE = r"^depths;_start;.*;main;work;load$"
# The highest kernel.perf_event_paranoid at which an ordinary user has IBS or PEBS.
MEMORY_LEVEL = 2 if not IS_AMD else 1 if KERNEL >= (6, 2) else 0
# Enough samples of IBS in a short run.
DENSE = ["-F", 5000]


def operf(lab, *options, turns=20, cpus=()):
    return lab.run("operf", *options, watch(DEPTHS), turns, *cpus).stderr


def levels(lab, *selection):
    return {row["level"] for row in lab.json("--memory", *selection)["rows"] if row["loads"]}


def assert_cycles(stacks, kernel=True, cpu=None):
    assert stacks.weight() == pytest.approx(true_count("cycles", True, kernel, cpu), rel=0.15)
    assert stacks.share(WHOLE) > 70


def test_cycles_on_each_cpu(lab):
    assert "gave no samples" not in operf(lab, turns=30, cpus=(0, 1))
    for cpu in (0, 1):
        assert_cycles(lab.stacks("event:cycles", f"cpu:{cpu}"), cpu=cpu)
    if MODEL == "hybrid":
        assert "cpu_core is cpu:0" in lab.report("--summary")


class TestPrecision:
    def test_each_level_opens_or_names_the_highest(self, lab):
        lab.run("ophelp", "-e", "cycles:p", "cycles:pp", *([] if IS_AMD else ["cycles:ppp"]))
        too_high = "cycles:ppp" if IS_AMD else "cpu_core/mem-loads/ppp"
        if MODEL != "skylake":
            spec = "mem-loads:ppp" if MODEL == "sapphire" else too_high
            assert "use :pp," in lab.fails("ophelp", "-e", spec)

    def test_the_most_precise_cycles_are_the_programs_own_in_user_mode(self, lab):
        """Under Linux 6.1 IBS sees the whole CPU, and before 6.14 both modes."""
        lab.start("dd", "if=/dev/zero", "of=/dev/null", "count=20000")
        log = operf(lab, "-V", "record", "-e", "cycles:uP:400008")
        assert set(re.findall(r"period \d+ precise_ip (\d)", log)) - {"0"} == {
            "2" if IS_AMD else "3"
        }
        stacks = lab.stacks()
        assert_cycles(stacks, kernel=False)
        assert stacks.share("^depths;") == 100 and "kallsyms" not in lab.report()

    @only_on("zen2", "skylake", "sapphire")
    def test_cache_misses_are_precise_only_where_that_gives_samples(self, lab):
        takes = lab.run("ophelp", "-e", "cache-misses:pp", status=None).returncode == 0
        assert takes == (MODEL == "sapphire")
        operf(lab, "-e", "cache-misses:P:50021")
        truth = true_count("l2-misses" if IS_AMD else "l3-misses")
        assert lab.stacks().weight(WHOLE) == pytest.approx(truth, rel=0.15)


@only_on("zen4", "skylake")
class TestRights:
    def assert_hardware(self, lab, message):
        assert "timer" not in message and "RAM" in levels(lab)

    @pytest.mark.parametrize("level", [2, 1, 0, -1])
    def test_memory_is_the_best_that_an_ordinary_user_can_have(self, lab, level):
        lab.prefix = NOBODY
        with setting("perf_event_paranoid", level):
            message = operf(lab, "--memory", *DENSE)
        advice = re.findall(r"needs? root, or 'sudo sysctl \S+=(\d)'", message)
        if level <= MEMORY_LEVEL:
            self.assert_hardware(lab, message)
            assert advice == (["1"] if level == 2 else [])
        else:
            assert "IBS would add" in message and advice == [str(MEMORY_LEVEL)]
            assert lab.stacks("event:cpu-clock").weight(WHOLE) > 10e6

    @pytest.mark.parametrize("level", [2, 1])
    def test_cycles_of_an_ordinary_user(self, lab, level):
        """:P is no reason to refuse them, whatever the precise source needs."""
        lab.prefix = NOBODY
        with setting("perf_event_paranoid", level):
            operf(lab, "-e", "cycles:400000" if level == 1 else "cycles:P:400000")
        assert_cycles(lab.stacks(), kernel=level < 2)
        assert ("user mode only" in lab.report()) == (level == 2)

    def test_what_is_named_is_had_or_refused_with_the_remedy(self, lab):
        lab.prefix = NOBODY
        with setting("perf_event_paranoid", 3):
            for options in ([], ["--memory"]):
                assert "perf_event_paranoid=2'" in lab.fails("operf", *options, "true")
            assert "perf_event_paranoid=0'" in lab.fails("operf", "--system-wide")
        with setting("perf_event_paranoid", 2):
            for name in ("IBS_OP_ALL", "cycles:pp") if IS_AMD else ("cycles:k",):
                message = lab.fails("operf", "--memory", "-e", name, "true")
                assert f"perf_event_paranoid={min(MEMORY_LEVEL, 1)}'" in message

    def test_as_user(self, lab):
        with setting("perf_event_paranoid", 3):
            self.assert_hardware(lab, operf(lab, "--as-user=nobody", "--memory", *DENSE))

    def test_cap_perfmon(self, lab):
        lab.prefix = [*NOBODY, "--inh-caps=+perfmon", "--ambient-caps=+perfmon"]
        with setting("perf_event_paranoid", 2):
            message = operf(lab, "--memory", *DENSE)
        self.assert_hardware(lab, message)
        assert "root" not in message


@only_on("zen5", "sapphire", "hybrid")
def test_a_latency_is_a_threshold_where_the_hardware_has_one(lab):
    message = operf(lab, "--latency=200", *DENSE, cpus=(0, 1))
    assert ("any latency" if IS_AMD else "more than 200 cycles") in message
    for cpu in (0, 1):
        seen = levels(lab, f"cpu:{cpu}") - {"L1"}
        assert "RAM" in seen and (len(seen) > 1) == IS_AMD


@only_on("zen2", "hybrid")
def test_a_running_process(lab):
    target = lab.start(DEPTHS, -30, stdin=subprocess.PIPE)
    target.stdout.readline()
    recorder = lab.start("operf", "--memory", "-e", "cycles:400000", *DENSE, "--pid", target.pid)
    recorder.stdout.readline()
    watch(DEPTHS)
    target.communicate("\n")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(60) == 0
    assert_cycles(lab.stacks("event:cycles"))
    assert lab.stacks("--memory", "level:ram").share(WHOLE) > 70


@only_on("zen5", "sapphire")
def test_the_daemon(lab):
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    settings = ["--session-dir=oprofile_data", "--event=cycles:2000000", "--memory"]
    lab.run("opcontrol", "--start", *settings)
    lab.run(watch(DEPTHS), 60)
    lab.run("opcontrol", "--shutdown")
    assert_cycles(lab.stacks("event:cycles", f"image:{DEPTHS}"))
    assert "RAM" in levels(lab, f"image:{DEPTHS}")


def in_a_virtual_machine(lab):
    (lab.path / "cpuinfo").write_text(
        re.sub(r"(?m)^flags.*", r"\g<0> hypervisor", Path("/proc/cpuinfo").read_text())
    )
    lab.env["OPLENS_CPUINFO"] = str(lab.path / "cpuinfo")


@only_on("zen2", "sapphire", "hybrid")
def test_a_hypervisor_that_passes_the_hardware_through(lab):
    in_a_virtual_machine(lab)
    lab.run("operf", "--memory", "-e", "CPU_CLK_UNHALTED", "true")
    assert "cpu-clock" not in [event["name"] for event in lab.summary()["events"]]


def copy_pmu(lab, name):
    """Returns the folder that the commands take for the PMU's from now on."""
    real, pmu = Path("/sys/devices") / name, lab.path / "sys/bus/event_source/devices" / name
    for folder in ("format", "events"):
        shutil.copytree(real / folder, pmu / folder, copy_function=shutil.copyfile)
    for file in {"type", "cpus"} & set(os.listdir(real)):
        shutil.copyfile(real / file, pmu / file)
    lab.env["SYSFS_PATH"] = str(lab.path / "sys")
    return pmu


@only_on("hybrid")
class TestWhatECoresLack:
    def test_an_event_is_sampled_on_the_others(self, lab):
        assert "cpu_atom (CPUs 1)" in operf(lab, "-e", "DATA_CACHE_MISSES:50021", cpus=(0, 1))
        assert lab.stacks().weight() == pytest.approx(true_count("l1-misses", cpu=0), rel=0.1)

    def test_a_program_that_stays_on_them(self, lab):
        lab.prefix = ["taskset", "2"]
        assert "ran only on cores that lack it" in operf(lab, "-e", "DATA_CACHE_MISSES", turns=30)
        assert "longer" not in lab.fails("opreport")

    def test_when_the_firmware_has_switched_them_off(self, lab):
        copy_pmu(lab, "cpu_core")
        atom = copy_pmu(lab, "cpu_atom")
        (atom / "cpus").write_text("\n")
        (atom / "format/ldlat").unlink(missing_ok=True)
        message = operf(lab, "--memory", "-e", "cycles", cpus=(0,))
        assert "cpu_atom" not in message and "RAM" in levels(lab)


@only_on("skylake")
class TestSourcesThatDoNotWork:
    """Skylake's PEBS is silent for cache misses. sysfs is made to claim otherwise."""

    @pytest.fixture
    def lab(self, lab):
        never = "event=0x2e,umask=0x77"
        (copy_pmu(lab, "cpu") / "events/mem-stores").write_text(never)
        return lab

    def test_they_are_told_from_rare_events(self, lab):
        events = "cycles,cache-misses:pp:50021,mem-stores,branch-misses"
        message = operf(lab, "-e", events, turns=30)
        notes = [note for note in lab.summary()["notes"] if "gave no samples" in note]
        assert all(note in message for note in notes)
        misses, stores, branches = notes
        assert "no interrupt came" in misses and "leave out the p" in misses
        assert "counted nothing" in stores and branches.endswith("it did not occur.")

    def test_memory_in_a_virtual_machine_takes_the_timer(self, lab):
        in_a_virtual_machine(lab)
        assert "hypervisor does not pass it through" in operf(lab, "--memory")
        assert lab.stacks("event:cpu-clock").weight(WHOLE) > 10e6

    def test_the_daemon_says_so_while_it_runs(self, lab):
        lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
        lab.run("opcontrol", "--start", "--session-dir=oprofile_data", "--event=mem-stores")
        lab.run("sleep", 4)
        message = lab.fails("opreport")
        assert "counted nothing" in message and "longer" not in message
        assert "counted nothing" in (lab.path / "oprofile_data/samples/oprofiled.log").read_text()
