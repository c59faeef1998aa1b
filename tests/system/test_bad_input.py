"""Damaged sessions, input past each limit, full disks and closed pipes. All input is synthetic."""

import os
import random
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import parts
import pytest
import synthetic
from lab import BUILD, Lab, needs_tracer
from test_traces import figures
from test_traces import synthetic as synthetic_trace

SANITIZED = b"__asan_init" in (BUILD / "opreport").read_bytes()
STRING, IMAGE, FRAME, NODE, METRIC, SHAPE, LOCATION, ENTRY = 0, 1, 2, 3, 5, 6, 10, 12


def recording(path, samples):
    rng = random.Random(1)
    synthetic.write(
        path,
        (
            synthetic.memory_sample(synthetic.BASE + rng.randrange(99), 7, n + 2, 0, n % 999, 0)
            for n in range(samples)
        ),
    )
    return path


def test_every_kind_of_report_says_that_a_session_is_damaged(lab):
    lab.run("opimport", recording(lab.path / "made.data", 9000))
    (part,) = lab.path.glob("oprofile_data/samples/current/*")
    whole, rng = part.read_bytes(), random.Random(2)
    for view in ("-l", "--tree", "--summary", "--format=folded", "--format=json", "--to=@5"):
        # Headers and tables are at the ends, and samples between.
        for at in (rng.randrange(300), rng.randrange(len(whole)), -1 - rng.randrange(100)):
            flipped = bytearray(whole)
            flipped[at] ^= 1 << rng.randrange(8)
            for data, words in ((flipped, "damaged"), (whole[:at], "cut short")):
                part.write_bytes(data)
                done = lab.run("opreport", view, status=None)
                said = done.stdout + done.stderr
                assert done.returncode in (0, 1)
                assert words in said or f"{part.name} is damaged" in said, (view, at, said)


@pytest.fixture
def capped(lab):
    """Commands get 1 GiB of address space, 1 MiB of stack, and 10 seconds of CPU time."""
    if SANITIZED:
        pytest.skip("ASan reserves terabytes of address space, so RLIMIT_AS cannot be set")
    lab.prefix = ["prlimit", f"--as={1 << 30}", f"--stack={1 << 20}", "--cpu=10"]
    lab.env["MALLOC_ARENA_MAX"] = "1"  # each further one reserves 64 MiB
    return lab


def chain(length):
    """The column by which each row refers to the one before it."""
    return [0] + [2] * (length - 1)


def tables(shapes=1):
    return (
        b"\0\1synthetic\0"
        + parts.rows(IMAGE, [1])
        + parts.rows(FRAME, [1, 1], [2, 2])
        + parts.rows(METRIC, [1], [0], [1], [0], [0], [1])
        + parts.rows(SHAPE, chain(shapes), [1] * shapes)
    )


def one_sample(node=1):
    node = b"\4" + struct.pack("<I", 2 * node)
    return parts.chunk(parts.ENTRIES, bytes([ENTRY, 1, 6, 0, 1, 1, 1, 2, *node, 0, 1, 1]))


def test_a_context_may_be_of_any_depth(capped):
    nodes = parts.rows(NODE, chain(60_000), [1] * 60_000)
    parts.write(capped.path, parts.chunk(parts.TABLES, tables() + nodes), one_sample(60_000))
    assert [stack.count(";") for stack in capped.stacks()] == [60_000]
    for view in ("-l", "-c", "--tree", "--tree=callers", "--summary"):
        assert "synthetic" in capped.report(view)


@pytest.mark.parametrize(
    "excess",
    [
        lambda: parts.chunk(parts.TABLES, b"\0\1a\0", size=(1 << 30) + 1),
        lambda: parts.chunk(parts.TABLES, b"\0\1a\0", size=1 << 30),
        lambda: parts.chunk(parts.TABLES, parts.rows(NODE, chain(65_537))),
        lambda: parts.chunk(parts.TABLES, parts.rows(SHAPE, chain(1025), [1] * 1025)),
        lambda: parts.chunk(
            parts.TABLES, parts.rows(LOCATION, chain(1025), *[[0] * 1025] * 2, [2] * 1025)
        ),
    ],
    ids=["chunk", "false size", "section", "metrics", "inlined calls"],
)
def test_a_session_is_read_up_to_what_is_past_a_limit(capped, excess):
    sound = [parts.chunk(parts.TABLES, tables(1024) + parts.rows(NODE, [0], [1])), one_sample()]
    parts.write(capped.path, *sound, excess(), one_sample())
    summary = capped.summary()
    assert summary["events"][0]["samples"] == 1
    assert f"damaged at byte {12 + len(b''.join(sound))};" in summary["notes"][0]


def stream(events, *records):
    attr = struct.pack("<IIQQQ", 1, 64, 0, 1, synthetic.IP).ljust(64, b"\0")
    return (
        b"PERFILE2"
        + struct.pack("<Q", 16)
        + synthetic.record(64, attr) * events
        + b"".join(records)
    )


def bomb(record):
    """4 GiB of one record, with no end of a round."""
    return [synthetic.record(81, parts.compress(record * ((8 << 20) // len(record))))] * 512


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: stream(4097), "more than 4096 events"),
        (lambda: stream(1, *bomb(synthetic.record(9, bytes(8)))), "unpacks to over 256 MiB"),
        (lambda: stream(1, *bomb(synthetic.record(9, bytes(32760)))), "unpacks to over 256 MiB"),
    ],
    ids=["events", "small records", "large records"],
)
def test_a_recording_past_a_limit_is_refused(capped, make, words):
    (capped.path / "past.data").write_bytes(make())
    assert words in capped.fails("opimport", "past.data")


def test_a_recording_at_the_limit_of_events_imports(capped):
    (capped.path / "at.data").write_bytes(stream(4096, synthetic.record(9, bytes(8))))
    assert "1 samples imported" in capped.run("opimport", "at.data").stderr


def test_a_section_past_the_limit_is_not_read(capped):
    with open(recording(capped.path / "past.data", 1), "r+b") as file:
        file.seek(32)
        file.write(struct.pack("<Q", 2 << 30))
        file.truncate(3 << 30)
    assert "list of events" in capped.fails("opimport", "past.data")


def test_calls_past_the_deepest_context_are_folded(capped):
    calls = [((14, 5, 0x1000 + 16 * n), (1, 8, (1 << 40) - 8 * n)) for n in range(6000)]
    (capped.path / "deep.trace").write_bytes(synthetic_trace(*(r for call in calls for r in call)))
    capped.run("opimport", "deep.trace")
    assert figures(capped)["instructions"] == 6000
    deepest = max(capped.stacks(), key=len)
    assert deepest.endswith(";[folded]") and 4096 <= deepest.count(";") <= 4100


def test_thousands_of_live_threads_in_a_trace_fit(capped):
    turns = [((22, 4, tid), (24, 4, 5), (10, 1, 0x1000)) for tid in range(5, 2005)]
    (capped.path / "many.trace").write_bytes(synthetic_trace(*(r for turn in turns for r in turn)))
    capped.run("opimport", "many.trace")
    assert figures(capped)["threads"] == figures(capped)["instructions"] == 2000


@needs_tracer
def test_exact_mode_names_its_limit_on_threads(lab):
    # Valgrind needs many seconds to start 4000, so the tracer beside this operf gets 3990 fewer.
    shutil.copy(BUILD / "operf", lab.path), shutil.copy(BUILD / "oplens-witness", lab.path)
    tracer = lab.path / "oplens-tracer"
    tracer.write_text(f'#!/bin/bash\nexec "{BUILD}/oplens-tracer" "${{@/threads=4002/threads=12}}"')
    tracer.chmod(0o755)
    (lab.path / "idle.c").write_text(
        """#include <pthread.h>
        #include <unistd.h>
        static void *idle(void *unused) { pause(); return unused; }
        int main(int count, char **words) {
            int refused = 0;
            for (pthread_t thread; --count;) refused += pthread_create(&thread, 0, idle, 0) == 11;
            return refused;
        }"""
    )
    command = "./operf", "--exact", lab.build(lab.path / "idle.c", "-static")
    lab.run(*command, *range(9))
    said = lab.run(*command, *range(20), status=11).stderr
    assert "more than 10 threads at once" in said and "valgrind" not in said
    assert lab.stacks().weight(";main;") > 0


def test_too_many_events_are_refused(capped):
    events = ",".join(f"software/config=2,config1={n}/" for n in range(25))
    assert "more than 24 events" in capped.fails("operf", "-e", events, "true")


def test_a_huge_daemonrc_is_refused(capped):
    capped.env["OPLENS_SETUP_DIR"] = str(capped.path)
    with open(capped.path / "daemonrc", "w") as file:
        file.truncate(3 << 30)
    assert "larger than 1 MiB" in capped.fails("oprofiled")


@pytest.fixture
def disk(lab):
    """A file system of 256 KiB, in a mount namespace of its own."""
    (lab.path / "disk").mkdir()
    script = "mount -t tmpfs -o size=256k none disk && echo mounted && exec cat"
    holder = lab.start("unshare", "-Urm", "sh", "-c", script, stdin=subprocess.PIPE)
    if not holder.stdout.readline():
        pytest.skip("no file system can be mounted in a namespace here")
    return Path(f"/proc/{holder.pid}/cwd/disk")


# With the status that each ends with.
WRITERS = [
    pytest.param(["operf", "-e", "faults:1:0:0:1", "./bare"], 3, id="operf"),
    pytest.param(["operf", "--exact", "./bare"], 3, id="exact", marks=needs_tracer),
    pytest.param(["opimport", "large.data"], 0, id="opimport"),
    pytest.param(["opimport", "large.trace"], 0, id="trace"),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("inputs"))
    lab.build("bare", "-nostdlib", "-static", "-fno-stack-protector")
    recording(lab.path / "small.data", 100)
    recording(lab.path / "large.data", 30_000)
    rng = random.Random(3)
    code = [(10, 1, rng.randrange(1 << 40)) for _ in range(1000)]
    (lab.path / "large.trace").write_bytes(synthetic_trace(*code))
    return lab.path


@pytest.fixture
def stored(lab, inputs):
    """The parts of a current session, which lies beside what the writers need."""
    shutil.copytree(inputs, lab.path, dirs_exist_ok=True)
    lab.run("opimport", "small.data")
    return contents(lab.path / "oprofile_data/samples/current")


def contents(session):
    return {part.name: part.read_bytes() for part in session.iterdir()}


@pytest.mark.parametrize("command, status", WRITERS)
def test_a_full_disk_loses_nothing_stored(lab, stored, disk, command, status):
    shutil.copytree(lab.path / "oprofile_data/samples", disk / "samples")
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
    for options in (["--append"], []):
        done = lab.run(command[0], f"--session-dir={disk}", *options, *command[1:], status=None)
        assert done.returncode in (1, 2), done.stderr
        assert "No space left on device; free some space" in done.stderr
        assert stored in [contents(session) for session in disk.glob("samples/[cp]*")]


@pytest.mark.parametrize("source", ["large.data", "large.trace"])
def test_an_import_that_fails_half_way_appends_nothing(lab, stored, source):
    said = lab.fails("prlimit", "--fsize=3000", "opimport", "--append", source)
    assert "File too large; free some space" in said
    whole = (lab.path / source).read_bytes()
    (lab.path / "bad").write_bytes(whole[:-2400] + b"\xff" * 1200 + whole[-1200:])
    assert "damaged" in lab.fails("opimport", "--append", "bad")
    assert contents(lab.path / "oprofile_data/samples/current") == stored
    lab.run("opimport", "--append", source)
    assert lab.summary()["samples"] == {"large.data": 30_100, "large.trace": 1100}[source]
    assert os.listdir(lab.path / "oprofile_data/samples") == ["current"]


def with_closed_pipe(lab, stream, *command, **options):
    reader, writer = os.pipe()
    os.close(reader)
    child = lab.start(*command, **{stream: writer}, **options)
    os.close(writer)
    said = child.communicate(timeout=60)[1]
    return child.returncode, said


@pytest.mark.parametrize("command, status", WRITERS)
def test_a_closed_pipe_for_messages_costs_no_recording(lab, stored, command, status):
    assert with_closed_pipe(lab, "stderr", *command)[0] == status
    assert contents(lab.path / "oprofile_data/samples/previous") == stored
    summary = lab.summary()
    assert summary["samples"] > 5 and "abruptly" not in str(summary["notes"])


def test_a_report_that_cannot_be_written(lab, stored):
    said = lab.fails("prlimit", "--fsize=10", "opreport", "-o", "report")
    assert "write report: File too large" in said
    assert "No space left" in lab.fails("sh", "-c", "opreport >/dev/full")
    # As any filter, it ends quietly under `head`, unless its caller ignores the signal.
    assert with_closed_pipe(lab, "stdout", "opreport")[0] == -signal.SIGPIPE
    status, said = with_closed_pipe(lab, "stdout", "opreport", restore_signals=False)
    assert status == 1 and "write the report: Broken pipe" in said
