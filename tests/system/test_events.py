"""Event names, on this machine and on others that are described by fixtures."""

import re
from xml.etree import ElementTree

import machines
import pytest
from lab import needs_no_pmu, needs_root


@needs_no_pmu
def test_the_clock_stands_in_for_cycles_alone(lab):
    program = lab.build("shares")
    lab.run("operf", program)
    assert "Profiling through timer interrupt\nCounted cpu-clock events" in lab.report()
    assert "in its place" in lab.run("operf", "-e", "CPU_CLK_UNHALTED:100000:0:1:1", program).stderr
    assert "in place of CPU_CLK_UNHALTED" in lab.report("event:CPU_CLK_UNHALTED")
    for name in ("cycles", "RETIRED_INSTRUCTIONS:100000", "L1-dcache-load-misses", "r76"):
        message = lab.fails("operf", "-e", name, program)
        assert "no PMU" in message and "cpu-clock" in message


def test_an_unknown_cpu_is_no_obstacle(lab):
    (lab.path / "cpuinfo").write_text("vendor_id : Unheard\nmodel : 999\n")
    lab.env["OPLENS_CPUINFO"] = str(lab.path / "cpuinfo")
    lab.run("operf", lab.build("shares"))
    assert lab.report().startswith("CPU: unknown CPU\n")


def test_several_events_and_their_periods(lab):
    lab.run(
        "operf",
        "--event",
        "cpu-clock:2000000, page-faults:10",
        "-e",
        "minor-faults",
        "-F20000",  # at less, the kernel's periods for so uneven an event swing wildly
        lab.build("faults"),
    )
    events = {event["name"]: event for event in lab.summary()["events"]}
    assert events["cpu-clock"]["weight"] == events["cpu-clock"]["samples"] * 2000000
    assert lab.stacks("event:page-faults").weight(";main;burst") == pytest.approx(3000, abs=40)
    assert lab.stacks("count:10").weight(";main;trickle") == pytest.approx(1000, abs=40)
    # By frequency, the burst gets few samples with long periods.
    assert lab.stacks("event:minor-faults").weight(";main;trickle") == pytest.approx(1000, rel=0.2)
    assert lab.stacks("event:minor-faults").weight(";main;burst") == pytest.approx(3000, rel=0.2)
    assert len(re.findall("^Counted ", lab.report("-l"), re.M)) == 3
    assert "the session has cpu-clock, page-faults" in lab.fails("opreport", "event:other")


def test_terms_from_sysfs(lab):
    lab.run("operf", "-e", "software/config=2,period=1/u", lab.build("faults"))
    assert lab.stacks("event:software/config=2,period=1/u").weight(";main;trickle$") == 1000


@needs_root
def test_tracepoints(lab):
    script = (
        "mount -t tracefs none /sys/kernel/tracing || exit 77; "
        "operf -e sched:sched_process_fork sh -c 'for i in 1 2 3 4 5; do /bin/true; done; :'"
    )
    if lab.run("unshare", "-m", "sh", "-c", script, status=None).returncode == 77:
        pytest.skip("tracefs cannot be mounted")
    assert lab.stacks().weight("^sh;_?.*fork") == 5


@pytest.mark.parametrize(
    "spec, words",
    [
        ("nonsense", "no event of that name"),
        ("cpu-clock:0", "above 0"),
        ("cpu-clock:5", "at least 10000"),
        ("cpu-clock:100000:0:0:0", "leaves out both"),
        ("cpu-clock:100000:0:2", "0 or 1"),
        ("cpu-clock:100000:7", "no unit mask"),
        ("cpu-clock:100000:0:1:1:1", "too many fields"),
        ("cpu-clock,cpu-clock", "twice"),
        (",", "empty"),
        ("nowhere/event=1/", "no PMU 'nowhere'"),
        ("software/wheel=1/", "no term"),
        ("software/config=1", "the form is"),
    ],
)
def test_bad_events(lab, spec, words):
    assert words in lab.fails("operf", "-e", spec, "true")


@pytest.mark.parametrize(
    "machine, spec, words",
    [
        ("zen4", "IBS_OP_RESYNC", "cannot report it"),
        ("zen3", "IBS_FETCH_ICACHE_MISSES", "cannot report it"),
        ("zen2", "ibs_op/l3missonly=1/", "no term"),
        ("zen5", "ibs_op/ldlat=100/", "128 to 2048"),
        ("zen4", "IBS_OP_ALL:1000", "at least 50000"),
        ("zen4", "IBS_OP_ALL:100000,IBS_OP_LOAD:200000", "one count"),
        ("zen4", "IBS_FETCH_ALL:100000:1", "no unit mask"),
        ("zen4", "cache-misses:pp", "IBS takes over only cycles"),
        ("zen4", "cycles:ppp", "use :pp,"),
        ("zen4", "cycles:p:100", "at least 144"),
        ("guest", "IBS_OP_ALL", "virtual machine"),
        ("skylake", "IBS_OP_ALL", "this CPU does not have it"),
        *[
            ("skylake", f"{name}:pp", "before Ice Lake")
            for name in ("cache-misses", "ref-cycles", "LLC-loads", "dTLB-load-misses", "r412e")
        ],
    ],
)
def test_what_a_cpu_is_known_to_lack(lab, machine, spec, words):
    machines.install(lab, machine)
    assert words in lab.fails("operf", "-e", spec, "true")


def test_names_mean_the_level_that_they_say(lab):
    def described(kind):
        root = ElementTree.fromstring(lab.run("ophelp", "-X", "-c", kind).stdout)
        return {event.get("event_name"): event.get("desc") for event in root.iter("event")}

    intel, zen, barcelona = map(described, ("i386/skylake", "x86-64/zen2", "x86-64/family10"))
    assert "last-level" in intel["cache-misses"] and "last-level" in intel["LLC_MISSES"]
    assert "second-level" in zen["cache-misses"] and "beyond L3" in zen["LLC_MISSES"]
    assert not [name for name in barcelona if name.startswith("LLC")]
    assert "second level" in lab.fails("ophelp", "-c", "x86-64/family15h", "-e", "LLC_REFS")


class TestMemoryWithoutWorkingHardware:
    """The fixtures' PMUs are missing from the kernel, or are really its software PMU."""

    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("shares")
        return shared_lab

    def falls_back(self, lab, *options):
        message = lab.run("operf", *options, "./shares", 60).stderr
        (note,) = [note for note in lab.summary()["notes"] if "from the timer" in note]
        assert note in message and lab.stacks("event:cpu-clock").weight("spin")
        return note

    def test_latency_on_the_timer(self, lab):
        machines.install(lab, "guest")
        assert "--latency has no effect" in self.falls_back(lab, "--latency=200")

    def test_a_hypervisor_that_shows_pebs_and_sends_no_samples(self, lab):
        machines.install(lab, "skylake")
        pmu = lab.path / "sys/bus/event_source/devices/cpu"
        (pmu / "type").write_text("1\n")
        (pmu / "events/mem-loads").write_text("event=0x7\n")  # alignment faults
        (pmu / "events/mem-stores").write_text("event=0x9\n")  # the dummy
        (lab.path / "sys/cpuinfo").write_text("flags : hypervisor\n")
        assert "the hypervisor does not pass it through" in self.falls_back(lab, "--memory")


class TestEventsWithoutSamples:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("shares")
        return shared_lab

    def said(self, lab, *arguments):
        """The notes about such events, which operf and the report must both give."""
        message = lab.run("operf", *arguments).stderr
        notes = [note for note in lab.summary()["notes"] if "gave no samples" in note]
        assert notes == re.findall("operf: (.* gave no samples .*)", message)
        return notes

    def test_a_rare_event_is_not_called_broken(self, lab):
        events = "cpu-clock,alignment-faults,page-faults:1000000"
        never, seldom = self.said(lab, "-e", events, "./shares", 100)
        assert re.fullmatch(
            r"alignment-faults gave no samples in \d\.\d\d s of CPU time: it did not occur\.", never
        )
        assert "alignment-faults, count 1\n" in lab.report("--summary")
        assert "A count below 1000000" in seldom and never in lab.run("opreport").stderr

    def test_a_busy_program_is_not_told_to_run_for_longer(self, lab):
        self.said(lab, "-e", "alignment-faults", "./shares", 100)
        for command in ("opreport", "opannotate -s"):
            message = lab.fails(*command.split())
            assert "alignment-faults gave none" in message and "longer" not in message

    def test_a_program_that_waits_is(self, lab):
        assert not self.said(lab, "-e", "alignment-faults", "sleep", 0.1)
        assert "run it for longer" in lab.fails("opreport")


def test_ophelp_lists_only_what_opens(lab):
    lab.become_ordinary_user()
    listing = lab.run("ophelp").stdout
    events = dict(re.findall(r"^(\S+): \(counter: all\)\n((?:\s+.*\n)+)", listing, re.M))
    assert {"cpu-clock", "page-faults", "CPU_CLK_UNHALTED"} <= set(events)
    for name in [name for name in events if "::" not in name][:12]:
        only_counts = "for ocount only" in " ".join(events[name].split())
        lab.run("ocount" if only_counts else "operf", "-e", name, "true")


def test_ophelp_answers(lab):
    assert lab.run("ophelp", "CPU_CLK_UNHALTED").stdout == "118\n"
    assert lab.run("ophelp", "-d").stdout == "CPU_CLK_UNHALTED:100000:0:1:1\n"
    assert lab.run("ophelp", "-e", "cpu-clock:100000", "faults:10").stdout == "0 1 \n"
    assert lab.run("ophelp", "-u", "DATA_CACHE_MISSES:500").stdout == "1\n"
    lab.fails("ophelp", "NO_SUCH_EVENT")


def test_libpfm4_names(lab):
    lab.env["LIBPFM_FORCE_PMU"] = "skl"
    assert lab.run("ophelp", "skl::MEM_LOAD_RETIRED:L3_MISS:1000").stdout == f"{0xd1}\n"
    assert lab.run("ophelp", "-u", "MEM_LOAD_RETIRED:1000:L3_MISS").stdout == "L3_MISS\n"
    assert "libpfm4 says" in lab.fails("ophelp", "MEM_LOAD_RETIRED:1000:WRONG")
    assert "leaves out both" in lab.fails("ophelp", "MEM_LOAD_RETIRED:u:L3_MISS:1000::1:0")


def test_ophelp_for_another_cpu(lab):
    def ophelp(kind, *arguments):
        return lab.run("ophelp", "--cpu-type", kind, *arguments).stdout

    assert ophelp("x86-64/generic", "-r") == "AMD64 generic\n"
    listing = ophelp("x86-64/family10")
    assert listing.startswith('oprofile: available events for CPU type "AMD64 family10"\n\n')
    assert "\nIBS_OP_ALL: (ext: ibs_op)\n" in listing and "\nRETIRED_UOPS: (counter" in listing
    assert max(len(line.expandtabs()) for line in listing.splitlines() if " " in line) <= 99
    specs = ["RETIRED_UOPS:50000", "IBS_FETCH_ALL:50000"]
    assert ophelp("x86-64/family10", "-e", *specs) == "0 ibs_fetch \n"
    assert "does not have it" in lab.fails("ophelp", "-c", "i386/haswell", "-e", specs[0])
    models = set(re.findall(r"^(\w+)::", ophelp("i386/haswell"), re.M))
    assert models == {"hsw"}
    assert "i386/skylake" in lab.fails("ophelp", "-c", "z80")
    listing = ophelp("x86-64/zen4")
    assert "IBS_OP_NB_CXL: (ext: ibs_op)" in listing and "IBS_OP_RESYNC" not in listing
    assert lab.run("ophelp", "IBS_OP_NB_REMOTE_CACHE_LAT").stdout == f"{0xf24c}\n"


def test_ophelp_xml_says_what_the_text_does(lab):
    (lab.path / "cpuinfo").write_text('model name : <"&\033>\n')
    lab.env["OPLENS_CPUINFO"] = str(lab.path / "cpuinfo")
    for options in ([], ["-c", "x86-64/family10"], ["-c", "i386/skylake"]):
        root = ElementTree.fromstring(lab.run("ophelp", "-X", *options).stdout)
        text = lab.run("ophelp", *options).stdout
        assert (root.tag, root.get("schemaversion")) == ("help_events", "2.0")
        assert root.find("header").get("title") == text.splitlines()[0]
        names = [event.get("event_name") for event in root.iter("event")]
        assert names == re.findall(r"^(\S+): \((?:counter|ext)", text, re.M)
        masks = [int(mask.get("mask")) for mask in root.iter("unit_mask")]
        assert masks == [int(mask, 16) for mask in re.findall(r"^\t0x(\w+): ", text, re.M)]
    loads = root.find("event[@event_name='skl::MEM_LOAD_RETIRED']/unit_masks")
    assert loads.find("unit_mask[@name='L3_MISS']").get("mask") == "32"
    assert {"exclusive", "bitmask"} <= {kind.get("category") for kind in root.iter("unit_masks")}
    assert "whole list" in lab.fails("ophelp", "-X", "cycles")


def test_ophelp_checks_events_for_counting(lab):
    assert lab.run("ophelp", "-e", "-i", "faults:0:0:1", "task-clock").stdout == "0 1 \n"
    assert "no count field" in lab.fails("ophelp", "-e", "-i", "faults:1000")
