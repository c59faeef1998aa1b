"""Event names, on this machine and on others that are described by fixtures."""

import re
from xml.etree import ElementTree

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
