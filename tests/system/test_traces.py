"""drmemtrace traces, and the library that reads them."""

import gzip
import re
import shlex
import shutil
import struct
import subprocess
import zipfile
from collections import Counter, namedtuple

import pytest
from lab import BUILD, SOURCE, Stacks, need, needs_tracer, outside_data

QUERIES = re.findall(
    r"^\tOPLENS_(\w+),",
    (SOURCE / "libop/trace/oplens.h").read_text().split("enum oplens_query")[1].split("QUERIES")[0],
    re.M,
)
Record = namedtuple("Record", ["type", "size", "address", *map(str.lower, QUERIES), "name"])
THREADS = "drmemtrace.threadsig.x64.tracedir"
CORES = "drmemtrace.threadsig-core-sharded.x64.tracedir"
ASSEMBLY = "drmemtrace.allasm_x86_64.trace.zip"
SMALL = "drmemtrace.small.x64.trace"


def sample(name):
    return outside_data(f"traces/dynamorio/{name}")


def client(lab, *arguments):
    lines = lab.run(BUILD / "tests/tools/client", *arguments).stdout.splitlines()
    return [Record(*map(int, words[:-1]), words[-1]) for words in map(str.split, lines)]


def figures(lab):
    summary = lab.summary()
    return {row["name"]: row["samples"] for row in summary["events"] + summary["metrics"]}


def synthetic(*body, version=7, kind=0x40, footer=True):
    """One thread's trace, made up."""
    head = [(25, 0, version), (28, 12, version), (28, 9, kind), (22, 4, 5), (24, 4, 5)]
    tail = [(23, 4, 5), (26, 0, 0)] * footer
    return b"".join(struct.pack("<HHQ", *record) for record in [*head, *body, *tail])


COUNTS = {"instructions": 650_576, "loads": 172_208, "stores": 100_150, "threads": 9}


@pytest.mark.parametrize(
    "name,expected",
    [
        (SMALL, dict(instructions=173, loads=42, stores=14, distinct=17, stored=251, threads=1)),
        (
            ASSEMBLY,
            dict(stored=329, records=246, instructions=133, distinct=13, system=17, blocking=16),
        ),
        (ASSEMBLY, dict(encodings=61)),
        (THREADS, dict(COUNTS, system=480, blocking=183, distinct=6360, repeats=126)),
        (THREADS, dict(schedule=3314, transfer=530, encodings=21_842, records=928_110)),
        (CORES, dict(COUNTS, idle_markers=3_026_416, encodings=13_727)),
        (
            "drmemtrace.legacy-for-record-filter.x64.tracedir",
            dict(
                threads=4,
                instructions=38_067,
                distinct=2048,
                repeats=26_248,
                loads=33_029,
                stores=37_486,
            ),
        ),
        (
            "offline-legacy-trace.gz",
            dict(
                threads=5,
                instructions=78_753,
                distinct=7170,
                repeats=6317,
                loads=26_381,
                stores=16_308,
            ),
        ),
    ],
)
def test_published_counts(lab, name, expected):
    lab.run("opimport", sample(name))
    found = {name.split("-")[0]: count for name, count in figures(lab).items()}
    found["idle_markers"] = figures(lab)["idle-markers"]
    assert {key: found[key] for key in expected} == expected


def test_published_reuse_distances(lab):
    lab.run("opimport", sample(SMALL))
    report = lab.json("--reuse")
    unified = report["unified"]
    assert (unified["accesses"], unified["data_accesses"], unified["unique_accesses"]) == (
        229,
        56,
        126,
    )
    assert (round(unified["mean"], 2), unified["median"], round(unified["deviation"], 2)) == (
        1.42,
        1,
        1.64,
    )
    assert [row["all"] for row in unified["distances"]] == [103, 42, 13, 13, 53]
    assert [row["data"] for row in unified["distances"]] == [0, 0, 13, 0, 40]
    assert report["histograms"]["unified"]["footprint"] == 5
    lines = Counter(r.address & -64 for r in client(lab, "records", sample(SMALL)) if r.type < 17)
    published = re.findall(r"0x(\w+): +(\d+),", sample("reuse_offline.expect").read_text())
    assert lines == {int(line, 16): int(count) for line, count in published}


def test_skipping_gives_the_published_ordinals(lab):
    whole = client(lab, "records", sample(ASSEMBLY))
    time, cpu, *rest = client(lab, "records", sample(ASSEMBLY), 62)
    assert (time.address, cpu.address & 0xFFF) == (13352268558646596, 10)
    for marker in time, cpu:
        assert (marker.record_ordinal, marker.instruction_ordinal, marker.is_synthetic) == (
            114,
            62,
            1,
        )
    assert rest == whole[114:]
    assert (rest[0].address, rest[0].record_ordinal, rest[0].instruction_ordinal) == (
        0x401026,
        115,
        63,
    )
    assert (rest[7].address, rest[7].record_ordinal, rest[7].instruction_ordinal) == (
        0x401028,
        122,
        64,
    )
    # Here real markers lie just ahead of the instruction.
    assert client(lab, "records", sample(ASSEMBLY), 63) == whole[119:]
    last = whole[-1]
    assert (last.version, last.file_type, last.line_size, last.page_size) == (6, 0xE40, 64, 4096)
    assert (last.chunk_size, last.tid, last.cpu, last.name) == (20, 1992554, 10, ASSEMBLY)
    assert last.first_time < last.last_time and last.steals == -1


def test_shards_and_the_recorded_schedule(lab):
    ends = sorted(client(lab, "ends", sample(THREADS)), key=lambda end: end.name)
    assert [end.shard for end in ends] == [end.input for end in ends] == list(range(9))
    assert all(f".{end.address}." in end.name for end in ends)
    stamps = []
    for end in ends:
        with zipfile.ZipFile(sample(THREADS) / end.name) as archive:
            data = b"".join(map(archive.read, archive.namelist()))
        markers = {}
        for kind, size, value in struct.iter_unpack("<HHQ", data):
            if kind == 28:
                markers[size] = value
            elif kind == 10 and stamps[-1:] != [(markers[2], end.tid, markers[3])]:
                stamps.append((markers[2], end.tid, markers[3]))
    on_cpu, cpu_of, switches, migrations = {}, {}, 0, 0
    for _, tid, cpu in sorted(stamps):
        switches += on_cpu.get(cpu, tid) != tid
        migrations += cpu_of.get(tid, cpu) != cpu
        on_cpu[cpu], cpu_of[tid] = tid, cpu
    lab.run("opimport", sample(THREADS))
    rows = [row for row in lab.json("--schedule")["rows"] if row["kind"] == "cpu"]
    assert {row["cpu"] for row in rows} == {cpu & 0xFFF for cpu in on_cpu}
    assert sum(row["instructions"] for row in rows) == 650_576
    assert sum(row["migrations"] for row in rows) == migrations
    assert sum(end.migrations for end in ends) >= migrations
    assert sum(row["task_to_task"] for row in rows) == switches

    cores = client(lab, "ends", sample(CORES))
    assert sorted((core.shard, core.cpu) for core in cores) == [(n, n) for n in range(4)]
    lab.run("opimport", sample(CORES))
    rows = [row for row in lab.json("--schedule")["rows"] if row["kind"] == "cpu"]
    for field, query in ("task_to_task", "input_to_input"), ("task_to_idle", "input_to_idle"):
        assert sum(row[field] for row in rows) == sum(getattr(c, query) for c in cores) > 0
    assert len(lab.json("--reuse")["shards"]) == 4


@pytest.mark.parametrize("container", ["plain", "gzip", "zip", "lz4"])
def test_containers_and_rare_records(lab, container):
    body = [(10, 2, 0x1000), (17, 2, 0x0403), (3, 64, 0x5000), (20, 64, 0x5000), (28, 27, 1)]
    body += [(10, 1, 0xFFFF0000), (28, 28, 1), (30, 2, 0x1009), (0, 1, 0x6000), (30, 2, 0x1009)]
    data, path = synthetic(*body), lab.path / "made.trace"
    if container == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("chunk.0000", data[:84])
            archive.writestr("chunk.0001", data[84:])
    elif container == "lz4":
        need("lz4")
        path.write_bytes(subprocess.run(["lz4", "-c"], input=data, capture_output=True).stdout)
    else:
        path.write_bytes(gzip.compress(data) if container == "gzip" else data)
    records = [r for r in client(lab, "records", path) if r.type != 28]
    assert [(r.type, r.address, r.is_kernel) for r in records] == [
        (10, 0x1000, 0),
        (10, 0x1002, 0),
        (10, 0x1005, 0),
        (3, 0x5000, 0),
        (20, 0x5000, 0),
        (10, 0xFFFF0000, 1),
        (10, 0x1009, 0),
        (0, 0x6000, 0),
        (29, 0x1009, 0),
        (23, 5, 0),
    ]


@pytest.mark.parametrize(
    "data,words",
    [
        (synthetic((10, 1, 1), footer=False), "cut short"),
        (synthetic((10, 1, 1))[:-5], "cut short"),
        (gzip.compress(synthetic(*[(10, 1, n * n) for n in range(9999)]))[:-999], "unpacked"),
        (synthetic(version=8), "version 8"),
        (synthetic((99, 0, 0)), "record 6"),
        (b"words that are no trace at all, though so named", "no drmemtrace"),
    ],
    ids=range(6),
)
def test_bad_trace_is_refused_and_leaves_the_session(lab, data, words):
    (lab.path / "good.trace").write_bytes(synthetic((10, 1, 1)))
    (lab.path / "bad.trace").write_bytes(data)
    lab.run("opimport", "good.trace")
    assert words in lab.fails("opimport", "bad.trace")
    assert figures(lab)["instructions"] == 1


@needs_tracer
def test_saved_trace_imports_as_it_was_recorded(lab):
    program = lab.build("reuse")
    lab.run("operf", "--save-trace", "saved", "sh", "-c", "./reuse 3; true")
    live, counts = lab.stacks(), figures(lab)
    lab.run("opimport", "saved")
    again = figures(lab)
    assert {key: again[key] for key in counts} == counts
    assert lab.stacks().weight("^reuse;_start;.*;main;third$") == live.weight(";third$") == 51_000
    assert "holds a trace already" in lab.fails("operf", "--save-trace", "saved", "true")
    # Another build at the same path must lend it no names.
    shutil.copy(lab.build("waste"), program)
    lab.run("opimport", "saved")
    assert not lab.stacks().weight("^reuse;.*;(main|integers|reals)$")


@needs_tracer
def test_clients_see_objects_values_and_contexts(lab):
    shutil.copy(BUILD / "oplens-tracer", lab.path)
    done = lab.run(
        shutil.copy(BUILD / "tests/tools/client", lab.path), "live", lab.build("waste", "-O1")
    )
    assert done.stdout.splitlines() == [
        "integers 6 0 0 0 mov",
        "integers 6 0 1 1 mov",
        "integers 5 0 1 1 mov",
        "integers 6 0 1 1 mov",
    ]


@needs_tracer
def test_example_builds_against_the_installed_library(lab, tmp_path):
    need("pkg-config")
    if b"__asan_init" in (BUILD / "operf").read_bytes():
        pytest.skip("a sanitized library needs a sanitized client")
    # pkgconf garbles a system root with a space, which the lab has and the build may have.
    lab.run("make", "-s", "-C", BUILD, "install", f"DESTDIR={tmp_path}", timeout=300)
    (config,) = tmp_path.rglob("oplens.pc")
    lab.env.update(PKG_CONFIG_PATH=config.parent, PKG_CONFIG_SYSROOT_DIR=tmp_path)
    lab.env["LD_LIBRARY_PATH"] = config.parents[1]
    flags = shlex.split(lab.run("pkg-config", "--cflags", "--libs", "oplens").stdout)
    example = lab.build(SOURCE / "doc/examples/lines.c", "-Wall", "-Werror", *flags)
    assert "instruction " in lab.run(example, lab.build("waste", "-O1")).stdout
    assert lab.stacks("event:straddles", "object:straddled").weight(";integers$") == 100_000
    assert "straddles" in lab.report("-l")
    read = Stacks()
    done = lab.run(BUILD / "tests/tools/client", "session", "oprofile_data", "event:straddles")
    for stack, weight in (line.rsplit(" ", 1) for line in done.stdout.splitlines()):
        read[stack] = read.get(stack, 0) + int(weight)
    assert read == lab.stacks("event:straddles")
