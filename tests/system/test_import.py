"""opimport, on public recordings, on recordings made here, and on damaged ones."""

import collections
import os
import random
import re
import shutil
import signal
import struct

import pytest
import synthetic
from lab import assert_shares, need, needs_kernel, needs_root, outside_data, wait_until

# perf's counts, for each event that has samples.
RECORDINGS = {
    "arm64-zstd-6.5": [8],
    "callchain-3.8": [1768],
    "ctx-switch-namespaces-4.14": [2],
    "fork-exit-3.8": [10335],
    "group-desc-4.14": [7, 6],
    "hybrid-raptorlake-topology-5.15": [7],
    "i686-atom-3.4": [147, 155, 116, 89, 95, 101],
    "intel-pt-4.14": [15],
    "lbr-amd-zen4-spec-5.19": [8],
    "lbr-skylake-4.14": [13],
    "lost-samples-4.4": [97, 80, 14],
    "numa-topology-sandybridge-ep-3.2": [175],
    "pebs-skylake-sp-loads-weightstruct": [14],
    "piped-features-aligned-6.12": [9],
    "piped-hw-and-sw-3.4": [193, 4082],
    "piped-lost-samples-4.4": [98, 79, 14],
    "piped-no-attr-ids-4.14": [7],
    "piped-throttled-3.4": [228],
    "piped-zstd-compressed2-dwarf": [547],
    "plain-cometlake-6.16": [7],
    "proc-map-timeout-3.18": [8],
    "raw-callchain-lbr-3.4": [513],
    "remmap-3.2": [198],
    "zstd-compressed2-6.16": [7],
}


def recording(name):
    return outside_data(f"recordings/{name}.data")


@pytest.mark.parametrize("name", RECORDINGS)
def test_public_recordings_have_perfs_counts(lab, name):
    lab.run("opimport", recording(name))
    summary = lab.summary()
    assert [event["samples"] for event in summary["events"] if event["samples"]] == RECORDINGS[name]
    assert (summary["samples"], summary["malformed"]) == (sum(RECORDINGS[name]), 0)
    assert summary["lost"] == (2 if "lost" in name else 0)
    stacks = lab.stacks()
    lab.run("sh", "-c", f"cat '{recording(name)}' | opimport -")
    assert lab.stacks() == stacks


def perf(lab, *arguments):
    need("perf")
    file = [] if "-i" in arguments else ["-o" if arguments[0] == "record" else "-i", "perf.data"]
    return lab.run("perf", arguments[0], *file, *arguments[1:]).stdout


@pytest.mark.parametrize("name", ["fork-exit-3.8", "remmap-3.2", "i686-atom-3.4"])
def test_images_are_those_that_perf_finds(lab, name):
    theirs = collections.Counter(
        re.findall(
            r"\((/.*)\)$", perf(lab, "script", "-f", "-F", "ip,dso", "-i", recording(name)), re.M
        )
    )
    lab.run("opimport", recording(name))
    ours = collections.Counter()
    for event in lab.summary()["events"]:
        for row in lab.json("-f", f"event:{event['name']}")["rows"]:
            ours[row["image"]] += row["samples"]
    files = [
        image
        for image in theirs
        if not image.startswith(("//", "/tmp/perf-")) and "(deleted)" not in image
    ]
    assert files and {image: ours[image] for image in files} == {
        image: theirs[image] for image in files
    }


def test_pebs_levels_and_weights_are_perfs(lab):
    path = recording("pebs-skylake-sp-loads-weightstruct")
    theirs = collections.defaultdict(list)
    for level, weight in re.findall(
        r"LVL (L\d|LFB).*? (\d+)\s*$",
        perf(lab, "script", "-f", "-F", "data_src,weight", "-i", path),
        re.M,
    ):
        theirs[level].append(int(weight))
    lab.run("opimport", path)
    ours = {
        row["level"]: (row["loads"], row["latency"], row["p99"])
        for row in lab.json("--memory")["rows"]
    }
    assert ours == {
        level: (len(weights), sum(weights), max(weights)) for level, weights in theirs.items()
    }


def test_real_ibs_samples(lab):
    lab.run("opimport", recording("reconstructed-60secs-fetch-op"))
    events = {event["name"]: event["samples"] for event in lab.summary()["events"]}
    assert [
        events[f"IBS_{name}"]
        for name in ("FETCH_COMPLETED", "FETCH_LATENCY", "OP_ALL", "OP_TAG_TO_RETIRE")
    ] == [1, 190, 1, 7]


def record(lab, *options, program="./shares"):
    return perf(lab, "record", "-q", "-N", "-F", 997, "-e", "cpu-clock:u", *options, program)


@pytest.mark.parametrize("options", [[], ["-z"], ["--buildid-mmap"], ["-B"]])
def test_stack_dumps_are_unwound(lab, options):
    lab.build("shares")
    record(lab, "--call-graph", "dwarf", *options)
    lab.run("opimport", "perf.data")
    assert_shares(lab.stacks())
    assert lab.summary()["samples"] == len(perf(lab, "script", "-G", "-F", "tid").splitlines())


def test_a_live_pipe(lab):
    need("perf")
    lab.build("shares")
    lab.run(
        "sh", "-c", "perf record -q -N -e cpu-clock:u --call-graph dwarf -o - ./shares | opimport -"
    )
    assert_shares(lab.stacks())


@pytest.mark.parametrize("options", [["--buildid-all"], ["-B"]])
def test_another_build_is_never_used(lab, options):
    program = lab.build("shares", "-Wl,--build-id")
    record(lab, "--call-graph", "dwarf", *options)
    kept = lab.path / f"root{lab.path}"
    kept.mkdir(parents=True)
    shutil.copy(program, kept)
    lab.build("inlined", name="shares")
    lab.run("opimport", "perf.data")
    assert lab.stacks().share(r"\[incomplete\];\[shares\]") > 90 and "not the one that ran" in str(
        lab.summary()["notes"]
    )
    for where in (
        (["--root", "root"], ["--image-path", f"nowhere,{kept}"]) if options != ["-B"] else ()
    ):
        lab.run("opimport", *where, "perf.data")
        assert_shares(lab.stacks())


def test_frame_pointer_chains_show_their_gaps(lab):
    lab.build("shares", "-O0", "-fno-omit-frame-pointer")
    record(lab, "-g")
    lab.run("opimport", "perf.data")
    assert lab.stacks().share(";main;a;b;spin$") == pytest.approx(75, abs=8)
    lab.build("stacks", "-O0", "-fno-omit-frame-pointer")
    perf(lab, "record", "-q", "-N", "-e", "cpu-clock:u", "-g", "./stacks", "assembly", 2)
    lab.run("opimport", "perf.data")
    assert lab.stacks().share(r";main;\[missing frames\];escaped_loop$") > 90


@needs_kernel
def test_the_running_kernel_has_names(lab):
    perf(
        lab,
        "record",
        "-q",
        "-N",
        "-g",
        "-e",
        "cpu-clock",
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "count=200000",
    )
    lab.run("opimport", "perf.data")
    assert lab.stacks().share("vfs_(read|write)") > 5


def test_a_recording_that_perf_never_finished(lab):
    need("perf")
    lab.build("shares")
    running = lab.start(
        "perf", "record", "-o", "perf.data", "-N", "-m", 8, "-e", "cpu-clock:u", "./shares", 2000
    )
    wait_until(
        lambda: (lab.path / "perf.data").exists()
        and (lab.path / "perf.data").stat().st_size > 50000
    )
    running.send_signal(signal.SIGKILL)
    running.wait()
    lab.run("opimport", "perf.data")
    assert lab.stacks().share("spin") > 90 and "unfinished" in str(lab.summary()["notes"])


def loads(count):
    return (
        synthetic.memory_sample(
            synthetic.BASE, 1, 1000 * i, 64 * i, i, synthetic.LOAD | synthetic.RAM
        )
        for i in range(1, count + 1)
    )


def test_percentiles(lab):
    synthetic.write(lab.path / "p.data", loads(1000))
    lab.run("opimport", "p.data")
    (row,) = lab.json("--memory")["rows"]
    assert [row[field] for field in ("loads", "latency", "mean", "p50", "p90", "p99")] == [
        1000,
        500500,
        500.5,
        500,
        900,
        990,
    ]
    assert "no IBS samples" in lab.fails("opreport", "--ibs")


def test_memory_figures_go_by_period(lab):
    near, far = (10, synthetic.LOAD | synthetic.L1, 9000), (
        400,
        synthetic.LOAD | synthetic.RAM,
        1000,
    )
    synthetic.write(
        lab.path / "p.data",
        (synthetic.memory_sample(synthetic.BASE, 1, 5, 64, *how) for how in (near, far)),
    )
    lab.run("opimport", "p.data")
    (row,) = lab.json("--memory=function")["rows"]
    assert [row[field] for field in ("latency", "mean", "p90", "p99", "percent:RAM")] == [
        410,
        49,
        10,
        400,
        10,
    ]


def test_sharing_is_told_apart(lab):
    load, store, hitm = (
        synthetic.LOAD | synthetic.L1,
        synthetic.STORE | synthetic.L1,
        synthetic.LOAD | synthetic.L3 | synthetic.HITM,
    )
    accesses = []
    for turn in range(40):
        tid = 1 + turn % 2
        accesses += [
            (tid, 0x1000 + 8 * tid, store),
            (tid, 0x1000 + 8 * tid, hitm),
        ]  # a counter each
        accesses += [(tid, 0x2000, store)]  # one counter
        accesses += [(tid, 0x3000, load)]  # only read
        accesses += [(tid, 0x4000 + 64 * tid, store)]  # padded
        accesses += [(1 + turn // 20, 0x5000, store)]  # handed over once
        accesses += [(1 + turn % 3, 0x6000 + 32 * (turn % 3 == 2), store)]
    synthetic.write(
        lab.path / "s.data",
        (
            synthetic.memory_sample(synthetic.BASE, tid, 10**5 * (n + 1), address, 50, source)
            for n, (tid, address, source) in enumerate(accesses)
        ),
    )
    lab.run("opimport", "s.data")
    rows = lab.json("--sharing")["rows"]
    assert [(row["address"], row["kind"], row["hitm"]) for row in rows] == [
        ("0x1000", "false", 40),
        ("0x2000", "true", 0),
        ("0x6000", "both", 0),
    ]
    assert [(a["offset"], a["tid"], a["loads"], a["stores"]) for a in rows[0]["accesses"]] == [
        (8, 1, 20, 20),
        (16, 2, 20, 20),
    ]
    assert (
        "False sharing" in lab.report("--sharing")
        and len(lab.report("--sharing", "--format=csv").splitlines()) == 8
    )


def test_a_busy_thread_does_not_hide_the_one_that_it_contends_with(lab):
    accesses = [(1, place) for place in range(20)] * 5 + [(2, 0), (1, 0)] * 2
    synthetic.write(
        lab.path / "s.data",
        (
            synthetic.memory_sample(synthetic.BASE + place, tid, n, 64 + tid, 0, synthetic.STORE)
            for n, (tid, place) in enumerate(accesses, 1)
        ),
    )
    lab.run("opimport", "s.data")
    text = lab.report("--sharing")
    assert re.findall(r"^ +\d+ +(\d+) ", text, re.M) == ["1"] * 11 + ["2"] and "and 9 more" in text


ZEN5 = {"cpu": "AuthenticAMD,26,2,1", "ibs": True}
TRANSLATED_LOAD = 1 | 1 << 17


def zen5_load(pid, hidden):
    """It hit the first-level DTLB. The kernel may have cleared its physical address."""
    data3, physical = (TRANSLATED_LOAD, 0) if hidden else (TRANSLATED_LOAD | 1 << 18, 4096)
    registers = (0, synthetic.BASE, 0, 0, data3, 8192, physical, 0)
    return synthetic.ibs_sample(synthetic.BASE, 5, registers, 0x81BFF, pid)


def imported_counts(lab, samples, **options):
    synthetic.write(lab.path / "i.data", samples, **ZEN5, **options)
    lab.run("opimport", "i.data")
    summary = lab.summary()
    counts = {event["name"]: event["samples"] for event in summary["events"]}
    return counts, "hides whether an address was translated" in str(summary["notes"])


@pytest.mark.parametrize(
    "samples, hits",
    [
        ([(1, True)] * 3, None),  # root's recording of a user's program
        ([(1, False), (2, True)] * 40, None),  # and of the whole system
        ([(1, False)] * 40 + [(1, True)] * 40, None),  # a server that gives up its rights
        ([(1, False), (1, True), (1, True)] * 40, 40),  # the hardware's own doing
    ],
)
def test_a_valid_bit_that_is_hidden_in_some_processes_gives_no_low_counts(lab, samples, hits):
    counts, noted = imported_counts(lab, (zen5_load(*sample) for sample in samples))
    assert (counts["IBS_OP_LOAD"], counts["IBS_OP_L1_DTLB_HITS"]) == (len(samples), hits)
    assert noted == (hits is None)


def test_the_same_for_fetches(lab):
    def fetch(pid, valid):
        registers = (1 << 50 | valid << 52, synthetic.BASE, 4096 * valid, 0)
        return synthetic.ibs_sample(synthetic.BASE, 5, registers, 0x81BFF, pid)

    event = synthetic.Event("", 0, synthetic.IBS_FETCH_TYPE, synthetic.IBS_FIELDS, 0)
    counts, noted = imported_counts(lab, [fetch(1, 1), fetch(2, 0)] * 40, events=[event])
    assert (counts["IBS_FETCH_COMPLETED"], counts["IBS_FETCH_ITLB_HITS"], noted) == (80, None, True)


def test_logs_from_a_recording(lab):
    ops = [
        (0, 0, 0, 0, 0, 1, 1, 1),
        (0, 0, 1 << 38, 0, 1, 0, 0, 0),
        (0, 0, 0, 0, 5 << 32 | 1 << 17 | 2, 1 << 40, 9, 0),
        (0, 0, 1 << 37, 0, 0, 0, 0, 1 << 44),
    ]
    synthetic.write(
        lab.path / "i.data",
        (synthetic.ibs_sample(synthetic.BASE + 16, 5, op) for op in ops),
        ibs=True,
        program="/a,b",
    )
    lab.run("opimport", "--ibs-logs", "i.data")
    origin = '"/a,b","/a,b",00,00004242,00004242,0x0000000000000010,'
    assert (lab.path / "oprofile_data/samples/ibs_memaccess.log").read_text().splitlines()[5:] == [
        origin + ",0x00000100:00000000,ST,"
    ]
    assert (lab.path / "oprofile_data/samples/ibs_bta.log").read_text().splitlines()[4:] == [
        origin + "0x0000100000000000"
    ]


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda b: b"", "too short"),
        (lambda b: b"2ELIFREP" + b[8:], "big-endian"),
        (lambda b: bytes(8) + b"DAE\n" + bytes(100), "OProfile's own"),
        (lambda b: b"\x1f\x8b" + b, "no perf.data file"),
        (lambda b: b[:2000], "shorter than its header"),
        (lambda b: b[:-40], "cut short"),
        (lambda b: b[:32] + struct.pack("<Q", 1 << 60) + b[40:], "list of events"),
        (lambda b: b[:254] + bytes(2) + b[256:], "no valid record"),
    ],
)
def test_bad_input_names_its_cause_and_costs_nothing(lab, change, words):
    synthetic.write(lab.path / "good", loads(100))
    lab.run("opimport", "good")
    (lab.path / "bad").write_bytes(change((lab.path / "good").read_bytes()))
    assert words in lab.fails("opimport", "bad")
    assert (
        os.listdir(lab.path / "oprofile_data/samples") == ["current"]
        and lab.summary()["samples"] == 100
    )


@pytest.mark.parametrize(
    "name",
    [
        "piped-features-aligned-6.12",
        "group-desc-4.14",
        "zstd-compressed2-6.16",
        "reconstructed-60secs-fetch-op",
    ],
)
def test_mutated_recordings_never_crash(lab, name):
    rng, original = random.Random(name), recording(name).read_bytes()
    for _ in range(40):
        data = bytearray(original)
        for _ in range(4):
            data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
        (lab.path / "m").write_bytes(data)
        assert lab.run("opimport", "m", status=None, errors="replace").returncode in (0, 1)


@needs_root
def test_perf_is_not_disturbed_by_a_recording_of_the_whole_system(lab):
    lab.build("shares")
    operf = lab.start("operf", "-s", "-d", "system")
    wait_until(lambda: list(lab.path.glob("system/samples/current/*.oplens")))
    record(lab, "--call-graph", "dwarf")
    operf.terminate()
    lab.run("opimport", "perf.data")
    assert_shares(lab.stacks())


def test_perf_is_not_disturbed_by_a_recording_of_the_same_program(lab):
    need("perf")
    lab.build("shares")
    perf = "perf record -q -N -e cpu-clock:u -F 997 --call-graph dwarf -o perf.data".split()
    lab.run(*perf, "operf", "-d", "inner", "./shares")
    lab.run("opimport", "perf.data")
    assert_shares(lab.stacks("process:shares"))


def test_a_flag_that_another_event_left_in_a_record_is_ignored(lab):
    need("perf")
    lab.build("shares")
    options = "-q -B -N -e cpu-clock:u -F 997".split()
    outer = "perf", "record", *options, "--call-graph", "dwarf", "-o", "perf.data"
    lab.run(*outer, "perf", "record", *options, "--buildid-mmap", "-o", "inner.data", "./shares")
    lab.run("opimport", "perf.data")
    assert_shares(lab.stacks("process:shares"))
