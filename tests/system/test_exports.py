"""Each export is read by another project's tool, and must come to what opreport says."""

import gzip
import json
import os
import re
import shutil
import sys
import time
from collections import Counter

import hpcrun
import listings
import pytest
import synthetic
from lab import (
    BUILD,
    PROGRAMS,
    Stacks,
    assert_shares,
    need,
    needs_kernel,
    needs_root,
    needs_tracer,
    outside_data,
    wait_until,
)

FORMATS = "pprof", "callgrind", "speedscope", "dot", "hpcrun"

# Mutual recursion, inlining, a second thread, page faults and a sleep.
MIXED = r"""
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "spin.h"
KEEP void ping(int depth);
KEEP void pong(int depth) { SPIN(4); ping(depth - 1); }
KEEP void ping(int depth) { SPIN(4); if (depth) pong(depth); }
static inline __attribute__((always_inline)) void inner(void) { SPIN(30); }
KEEP void outer(void) { inner(); }
KEEP void touch(volatile char *at) { for (int i = 0; i < 500; i++) at[i * 4096] = 1; }
KEEP void *worker(void *unused) { SPIN(30); return unused; }
int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    ping(4), outer(), touch(malloc(500 * 4096)), usleep(20000);
    return pthread_join(thread, NULL);
}
"""


def build_text(lab, name, text, *flags):
    (lab.path / f"{name}.c").write_text(text)
    return lab.build(lab.path / f"{name}.c", f"-I{PROGRAMS}", *flags)


def fetched(name):
    path, excuse = BUILD / "readers" / name, BUILD / "readers" / f"{name}.missing"
    if not path.exists():
        pytest.skip(excuse.read_text().strip() if excuse.exists() else "run tests/fetch-readers")
    return path


def export(lab, format, *arguments):
    path = lab.path / f"out.{format}"
    shutil.rmtree(path, ignore_errors=True)
    assert lab.report(f"--format={format}", "-o", path, *arguments) == ""
    return path


def pprof(lab, *arguments):
    need("go")
    env = {**lab.env, "GOTOOLCHAIN": "local", "GOCACHE": str(BUILD / "cache/go")}
    return lab.run("go", "tool", "pprof", *arguments, env=env, timeout=300)


def read_pprof(lab, path):
    done = pprof(lab, "-raw", path)
    assert done.stderr == ""
    return listings.Pprof(done.stdout)


def callgrind_annotate(lab, path, *arguments):
    need("callgrind_annotate")
    options = "--threshold=100", "--show-percs=no", "--auto=no"
    done = lab.run("callgrind_annotate", *options, *arguments, path, cwd="/")
    assert done.stderr == ""
    return done.stdout


def read_speedscope(path):
    """Each profile, with its stacks folded."""
    jsonschema = pytest.importorskip("jsonschema")
    file = json.loads(path.read_bytes())
    jsonschema.validate(file, json.loads(fetched("file-format-schema.json").read_text()))
    names = [frame["name"] for frame in file["shared"]["frames"]]
    for profile in file["profiles"]:
        profile["folded"] = Counter()
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
            profile["folded"][listings.fold([names[frame] for frame in stack])] += weight
    return file["profiles"]


def read_dot(lab, path):
    need("dot")
    done = lab.run("dot", "-Tjson", path)
    assert not re.search("^(Warning|Error)", done.stderr, re.M)
    return listings.drawn_boxes(done.stdout)


def read_hpcrun(path):
    return [hpcrun.Measurement(file) for file in sorted(path.iterdir())]


def gprof(lab, *arguments):
    need("gprof")
    done = lab.run("gprof", "-b", *arguments)
    assert done.stderr == ""
    return done.stdout


def by_function(stacks, inclusive=False):
    costs = Counter()
    for stack, weight in stacks.items():
        names = stack.split(";")[1:]
        for name in set(names) if inclusive else names[-1:]:
            costs[name] += weight
    return costs


def unqualified(stacks):
    plain = Counter()
    for stack, weight in stacks.items():
        plain[re.sub(r" \[[^;]*\]", "", stack)] += weight
    return plain


def word(event):
    return re.sub(r"\W", "_", event)


def functions_of(lab, *arguments):
    return {row["symbol"]: row for row in lab.json("-l", *arguments)["rows"]}


def extents(lab, program):
    need("nm")
    rows = (line.split() for line in lab.run("nm", "-S", program).stdout.splitlines())
    return {r[3]: range(int(r[0], 16), int(r[0], 16) + int(r[1], 16)) for r in rows if len(r) == 4}


def names_on(measurement, node, program, symbols):
    """The program's functions in a node's context, and the markers."""
    return [
        name
        for module, address in measurement.path(node)
        for name in (
            [name for name, extent in symbols.items() if address in extent]
            if module == str(program)
            else [module] * (module or "").startswith("[")
        )
    ]


class EveryFormat:
    """A subclass records a session, and its fixture `events` gives some events and their units."""

    @pytest.fixture(scope="class")
    def selection(self, events):
        return "event:" + ",".join(events)

    @pytest.fixture(scope="class")
    def expected(self, shared_lab, events):
        stacks = {event: shared_lab.stacks(f"event:{event}") for event in events}
        assert all(stacks.values())
        return stacks

    def test_pprof(self, shared_lab, events, selection, expected):
        path = export(shared_lab, "pprof", selection)
        profile = read_pprof(shared_lab, path)
        assert len(profile.types) == len(events) and int(profile.header["Period"]) > 0
        assert profile.header["PeriodType"].split() == profile.types[0].split("/")
        assert sorted(profile.locations) == list(range(1, len(profile.locations) + 1))
        for event, unit in events.items():
            position = profile.types.index(f"{word(event)}/{unit or 'count'}")
            assert profile.folded(position) == expected[event]

    def test_callgrind(self, shared_lab, selection, expected):
        path = export(shared_lab, "callgrind", selection)
        for event, stacks in expected.items():
            only = f"--show={word(event)}", f"--sort={word(event)}"
            total, own = listings.callgrind_costs(callgrind_annotate(shared_lab, path, *only))
            assert total == own.total() == stacks.weight()
            assert own == by_function(stacks)

    def test_speedscope(self, shared_lab, events, selection, expected):
        profiles = read_speedscope(export(shared_lab, "speedscope", selection))
        assert {p["name"]: (p["unit"], p["endValue"], p["folded"]) for p in profiles} == {
            event: (unit or "none", expected[event].weight(), expected[event])
            for event, unit in events.items()
        }

    def test_dot(self, shared_lab, selection, expected):
        boxes = read_dot(shared_lab, export(shared_lab, "dot", "-t", "3", selection))
        for event, stacks in expected.items():
            title = f"{event}: " if len(expected) > 1 else ""
            own, below, inclusive = Counter(), Counter(), Counter()
            for box, (lines, parent) in enumerate(boxes):
                (line,) = (line for line in lines[1:] if line.startswith(title))
                inclusive[box], own[box], *_ = map(int, re.findall(r"\((\d+)\)", line) + [0])
                below[parent] += inclusive[box]
                if re.fullmatch(r"\[\d+ smaller\]", lines[0]):
                    own[box] = inclusive[box]
            assert below.pop(None) == stacks.weight() and own + below == inclusive

    def test_hpcrun(self, shared_lab, selection, expected):
        files = read_hpcrun(export(shared_lab, "hpcrun", selection))
        for event, stacks in expected.items():
            assert sum(file.total(event) for file in files) == stacks.weight()
        assert len({tuple(file.identity) for file in files}) == len(files)
        for file in files:
            for node, _, _ in file.values:
                root, top, *frames = file.path(node)
                assert root == (None, b"^Primary") and all(module for module, _ in frames)
                assert (top[1] == b"^Partial") == frames[0][0].startswith("[incomplete]")


class TestSampled(EveryFormat):
    @pytest.fixture(scope="class", autouse=True)
    def events(self, shared_lab):
        program = build_text(shared_lab, "mixed", MIXED)
        # At a frequency, the burst of faults at the start can lengthen the period past all the rest.
        shared_lab.run("operf", "-e", "cpu-clock:u,page-faults:7:0:0:1", program)
        return {"cpu-clock:u": "nanoseconds", "page-faults": None}

    def test_pprof_has_lines_times_and_threads(self, shared_lab):
        path = export(shared_lab, "pprof", "--separate=thread", "event:cpu-clock:u")
        profile, source = read_pprof(shared_lab, path), shared_lab.path / "mixed.c"
        assert [("inner", f"{source}:9"), ("outer", f"{source}:10")] in profile.locations.values()
        assert len({sample.labels["tid"] for sample in profile.samples}) == 2
        assert str(shared_lab.path / "mixed") in profile.mappings[0]
        assert int(profile.header["Period"]) == pytest.approx(1e6, rel=0.05)
        started = time.mktime(time.strptime(profile.header["Time"][:19], "%Y-%m-%d %H:%M:%S"))
        assert started == pytest.approx(source.stat().st_mtime, abs=3600)
        assert float(re.match(r"[\d.]+", profile.header["Duration"])[0]) > 0

    def test_callgrind_counts_recursion_once(self, shared_lab, expected):
        path = export(shared_lab, "callgrind", "event:cpu-clock:u")
        _, costs = listings.callgrind_costs(callgrind_annotate(shared_lab, path, "--inclusive=yes"))
        truth = by_function(expected["cpu-clock:u"], inclusive=True)
        assert expected["cpu-clock:u"].weight("ping;pong;ping;pong")
        assert costs["process mixed"] == expected["cpu-clock:u"].weight()
        for name in "main", "ping", "pong", "outer", "inner", "worker":
            assert costs[name] == truth[name] > 0
        source = callgrind_annotate(shared_lab, path, "--auto=yes")
        assert re.search(r"^ *[\d,]+ +static inline .* inner\(", source, re.M)
        assert re.search(r"ping\(4\).*\n( *[\d,]+ +=> .*\n)*? *[\d,]+ +=> .*:outer ", source)

    def test_hpcrun_has_a_file_for_each_thread(self, shared_lab, expected):
        path, program = export(shared_lab, "hpcrun", "event:cpu-clock:u"), shared_lab.path / "mixed"
        symbols, main, worker = extents(shared_lab, program), *read_hpcrun(path)
        assert all(
            re.fullmatch(r"mixed-0{6}-00[01]-\w{8}-\d+-0.hpcrun", n) for n in os.listdir(path)
        )
        for file, top, name in (main, b"| Main  ", "pong"), (worker, b"| Thread", "worker"):
            under = [v for v in file.values if name in names_on(file, v[0], program, symbols)]
            assert {file.path(node)[1][1] for node, _, _ in under} == {top}
            assert sum(value for _, _, value in under) == expected["cpu-clock:u"].weight(f";{name}")
            assert file.header["program-path"] == str(program)

    def test_hpcrun_is_not_mixed_with_older_measurements(self, shared_lab):
        path = export(shared_lab, "hpcrun")
        before = {file: file.read_bytes() for file in path.iterdir()}
        assert "already" in shared_lab.fails("opreport", "--format=hpcrun", "-o", path)
        assert before == {file: file.read_bytes() for file in path.iterdir()}
        assert "Not a directory" in shared_lab.fails("opreport", "--format=hpcrun", "-o", "mixed.c")

    def test_a_selection_applies(self, shared_lab):
        selection = "event:cpu-clock:u", "-i", "pong"
        stacks = shared_lab.stacks(*selection)
        assert stacks.share("pong") == 100
        assert read_pprof(shared_lab, export(shared_lab, "pprof", *selection)).folded() == stacks

    @pytest.mark.parametrize("format", sorted(set(FORMATS) - {"dot"}))
    def test_a_threshold_is_refused(self, shared_lab, format):
        arguments = f"--format={format}", "-t", "1", "-o", "refused"
        assert "leave out --threshold" in shared_lab.fails("opreport", *arguments)

    def test_gprof_is_given_weights(self, shared_lab):
        assert "select one, such as event:" in shared_lab.fails("opgprof")
        assert "left out" in shared_lab.run("opgprof", "event:page-faults").stderr
        rows = functions_of(shared_lab, "event:page-faults", "-x")
        counts = listings.gprof_flat(gprof(shared_lab, "-p", "mixed"))
        samples = sum(row["samples"] for row in rows.values())
        assert sum(counts.values()) == samples
        assert counts["touch"] == pytest.approx(rows["touch"]["percent"] * samples / 100, abs=1)


@needs_kernel
class TestWaiting(EveryFormat):
    @pytest.fixture(scope="class")
    def events(self, shared_lab):
        shared_lab.run("operf", "--off-cpu", build_text(shared_lab, "mixed", MIXED))
        return {"off-cpu": "nanoseconds"}


@needs_tracer
class TestExact(EveryFormat):
    """With so few contexts kept, costs are stored once for flat views and once for trees."""

    PROGRAM = """
    #include "spin.h"
    volatile long table[1000];
    KEEP void first(void) { for (int i = 0; i < 1000; i++) table[i]; }
    KEEP void again(void) { for (int i = 0; i < 1000; i++) table[i]; }
    KEEP void count(void) { for (int i = 0; i < 300000; i++) __asm__ volatile(""); }
    int main(void) { first(), again(), count(); }
    """

    @pytest.fixture(scope="class", autouse=True)
    def events(self, shared_lab):
        program = build_text(shared_lab, "twice", self.PROGRAM)
        shared_lab.run("operf", "--exact", "--redundancy=loads", "--contexts=1000", program)
        return {"instructions": None, "redundant-bytes": "bytes"}

    def test_hpcrun_has_pairs(self, shared_lab, lab):
        program, pairs = shared_lab.path / "twice", Counter()
        lab.run("operf", "--exact", "--redundancy=loads", program)
        (file,) = read_hpcrun(export(lab, "hpcrun", "event:redundant-bytes"))
        symbols = extents(lab, program)
        for node, _, value in file.values:
            pairs[" ".join(names_on(file, node, program, symbols))] += value
        assert pairs["_start main first [followed by] _start main again"] == 8000

    def test_callgrind_has_counts_of_calls(self, lab):
        text = """
        #include "spin.h"
        KEEP void leaf(void) {}
        KEEP void often(void) { for (int i = 0; i < 700; i++) leaf(); }
        int main(void) { for (int i = 0; i < 3; i++) often(); leaf(); }
        """
        lab.run("operf", "--exact", build_text(lab, "calling", text))
        text = callgrind_annotate(lab, export(lab, "callgrind"), "--tree=caller")
        (callers,) = re.findall(r"((?:.* < .*\n)+).* \* .*:leaf\b", text)
        counts = dict(re.findall(r":(\w+) \(([\d,]+)x\)", callers))
        assert counts == {"often": "2,100", "main": "1"}

    def test_gprof_counts_past_sixteen_bits(self, shared_lab):
        shared_lab.run("opgprof", "twice")
        text, rows = gprof(shared_lab, "-p", "twice"), functions_of(shared_lab, "-x")
        counts = listings.gprof_flat(text)
        assert counts["count"] == rows["count"]["weight"] >= 600000 and "1 events" in text
        assert sum(counts.values()) == sum(row["weight"] for row in rows.values())


class TestSyntheticLatency(EveryFormat):
    @pytest.fixture(scope="class")
    def events(self, shared_lab):
        source = synthetic.LOAD | synthetic.RAM
        samples = (
            synthetic.memory_sample(synthetic.BASE + i % 7, 1 + i % 3, 1000 * i, 64, i, source, i)
            for i in range(1, 200)
        )
        synthetic.write(shared_lab.path / "synthetic.data", samples)
        shared_lab.run("opimport", "synthetic.data")
        return {"memory-latency": None, "memory-accesses": None}

    def test_file_offsets_are_not_passed_off_as_addresses(self, shared_lab, events):
        assert "could not be read" in shared_lab.fails("opgprof")
        file, *_ = read_hpcrun(export(shared_lab, "hpcrun"))
        assert hpcrun.Module("[offsets in program]", 0) in file.modules.values()


class TestPublicIbs(EveryFormat):
    @pytest.fixture(scope="class")
    def events(self, shared_lab):
        shared_lab.run("opimport", outside_data("recordings/reconstructed-60secs-fetch-op.data"))
        return {"IBS_OP_ALL": None, "IBS_FETCH_ALL": None, "IBS_FETCH_LATENCY": None}


class TestPublicSystemWide(EveryFormat):
    @pytest.fixture(scope="class")
    def events(self, shared_lab):
        shared_lab.run("opimport", outside_data("recordings/callchain-3.8.data"))
        return {"cycles": None}

    def test_opgprof_wants_one_image(self, shared_lab, events):
        assert "gprof takes one image" in shared_lab.fails("opgprof")
        assert not (shared_lab.path / "gmon.out").exists()


class TestHostileNames:
    SYMBOLS = {
        "a": b'"]; x -> y [label="\\N &lt; <b>\\',
        "b": b"(1) \xff\xc3\xa9\nfn=(2)\r\x1b[2J",
        "c": b"x" + "\u00e9".encode() * 10000,
    }
    SHOWN = SYMBOLS["a"].decode(), "(1) \\xff\u00e9\\x0afn=(2)\\x0d\\x1b[2J"

    @pytest.fixture(scope="class")
    def stacks(self, shared_lab):
        need("objcopy")
        renamings = [
            f"--redefine-sym={old}={os.fsdecode(new)}" for old, new in self.SYMBOLS.items()
        ]
        program = shared_lab.path / os.fsdecode(b'.p"\n\xfe\\')
        shared_lab.run("objcopy", "-g", *renamings, shared_lab.build("shares"), program)
        stacks = shared_lab.profile(program, 60)
        assert stacks.weight(re.escape(listings.fold(["main", *self.SHOWN, "spin"])))
        return stacks

    def test_pprof(self, shared_lab, stacks):
        path = export(shared_lab, "pprof")
        assert read_pprof(shared_lab, path).folded() == stacks
        assert b"\xff\xc3" not in gzip.decompress(path.read_bytes())

    def test_callgrind(self, shared_lab, stacks):
        text = callgrind_annotate(shared_lab, export(shared_lab, "callgrind"), "--inclusive=yes")
        _, costs = listings.callgrind_costs(text)
        for name in self.SHOWN:
            assert costs[listings.fold([name])] == stacks.weight(';main;"')

    def test_speedscope(self, shared_lab, stacks):
        (profile,) = read_speedscope(export(shared_lab, "speedscope"))
        assert profile["folded"].total() == stacks.weight()
        assert any("(1) \\xff\u00e9\nfn=(2)\r\x1b[2J" in stack for stack in profile["folded"])

    def test_dot(self, shared_lab, stacks):
        names = [lines[0] for lines, _ in read_dot(shared_lab, export(shared_lab, "dot"))]
        assert {*self.SHOWN, '.p"\\x0a\\xfe\\'} <= set(names)
        assert any(re.fullmatch("x\u00e9{60}[.]{3} #[0-9]+", name) for name in names)

    def test_hpcrun(self, shared_lab, stacks):
        path = export(shared_lab, "hpcrun")
        (file,), (name,) = read_hpcrun(path), os.listdir(path)
        assert name.startswith("_p____-") and file.total("cpu-clock:u") == stacks.weight()


class TestCallGraphs:
    @pytest.fixture(scope="class", autouse=True)
    def stacks(self, shared_lab):
        return shared_lab.profile(shared_lab.build("shares"), 120)

    def test_gprof(self, shared_lab):
        shared_lab.run("opgprof", "./shares")
        rows, stacks = functions_of(shared_lab, "-x"), shared_lab.stacks("-x")
        text = gprof(shared_lab, "-p", "shares")
        assert "Each sample counts as 1 samples" in text
        assert listings.gprof_flat(text)["spin"] == rows["spin"]["samples"]
        costs = listings.gprof_inclusive(gprof(shared_lab, "-q", "shares"))
        samples = sum(row["samples"] for row in rows.values())
        for name in "main", "a", "b", "c":
            assert costs[name] == pytest.approx(stacks.share(f";{name};") * samples / 100, abs=2)

    def test_gprof_with_a_threshold(self, shared_lab):
        shared_lab.run("opgprof", "-t", "50", "-o", "some.out")
        counts = listings.gprof_flat(gprof(shared_lab, "-p", "shares", "some.out"))
        assert [name for name in counts if counts[name]] == ["spin"]

    def test_opgprof_explains_failures(self, shared_lab):
        assert "no sample" in shared_lab.fails("opgprof", "image:other")
        assert "another file with -o" in shared_lab.fails("opgprof", "-o", "no/such")
        assert "No space" in shared_lab.fails("opgprof", "-o", "/dev/full")

    def test_opgprof_warns_of_another_build(self, lab):
        lab.profile(lab.build("shares"), 20)
        assert "wrong names" not in lab.run("opgprof").stderr
        lab.build("shares", "-O0")
        assert "wrong names" in lab.run("opgprof").stderr

    def test_gprof2dot(self, lab, tmp_path):
        # It takes any space for the end of a path.
        shutil.copy(PROGRAMS / "shares.c", tmp_path)
        program = lab.build(tmp_path / "shares.c", f"-I{PROGRAMS}", name=tmp_path / "shares")
        stacks = lab.profile(program, 120)
        options = "--format=oprofile", "--show-samples", "-n0", "-e0", "-o", "graph.dot"
        lab.run(sys.executable, fetched("gprof2dot.py"), *options, input=lab.report("-cgf"))
        boxes = {
            lines[1]: [float(line.strip("(%)")) for line in lines[2:4]]
            for lines, _ in read_dot(lab, lab.path / "graph.dot")
            if lines[0] == "shares"
        }
        assert boxes["spin"][1] == pytest.approx(functions_of(lab)["spin"]["percent"], abs=0.01)
        for name in "main", "a", "b", "c":
            assert boxes[name][0] == pytest.approx(stacks.share(f";{name};"), abs=1)


@pytest.mark.parametrize("flags", [[], ["-m32"]], ids=["64", "32"])
def test_gprof_with_synthetic_samples_at_odd_addresses(lab, flags):
    """`tiny` ends in the first byte of a bin, and `odd` begins in the second."""
    text = r"""
    #define FUNCTION(name, code) ".type " #name ",@function\n" #name ": .cfi_startproc\n" code \
        "\n.cfi_endproc\n.size " #name ",.-" #name "\n"
    __asm__(".text\n.globl _start\n.balign 16\n" FUNCTION(tiny, "nop; nop; ret")
        FUNCTION(odd, "nop; ret") FUNCTION(_start, "hlt"));
    """
    build_id = "5a" * 20
    link = "-nostdlib", "-static", f"-Wl,-Ttext-segment={synthetic.BASE:#x},--build-id=0x{build_id}"
    program = build_text(lab, "odd", text, *link, *flags)
    start = extents(lab, program)["tiny"].start
    samples = (
        synthetic.memory_sample(start + offset, 1, 1000, 64, 1, 0) for offset in (0, 1, 2, 2, 3, 4)
    )
    synthetic.write(lab.path / "synthetic.data", samples, program=str(program), build_id=build_id)
    lab.run("opimport", "synthetic.data")
    lab.run("opgprof")
    assert listings.gprof_flat(gprof(lab, "-p", program)) == {"tiny": 4, "odd": 2}


def test_the_hpcrun_reader_on_hpctoolkits_own_files():
    (small,) = read_hpcrun(outside_data("traces/hpcrun/small.m"))
    # The total is hpcprof's, from HPCToolkit's tests.
    assert small.total("CPUTIME (sec)") == pytest.approx(1.211381, abs=1e-9)
    assert (len(small.modules), len(small.nodes), len(small.values)) == (16, 14, 6)
    loops = read_hpcrun(outside_data("traces/hpcrun/loops-perf.m"))
    assert [(len(f.nodes), len(f.values)) for f in loops] == [
        (72, 52),
        (45, 41),
        (57, 46),
        (54, 43),
    ]
    assert [file.identity[1] for file in loops] == [(0xC003, n, n) for n in range(4)]


@needs_root
class TestDaemon:
    @pytest.fixture
    def lab(self, lab):
        lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
        program = lab.build("shares")
        lab.run("opcontrol", "--session-dir=oprofile_data", f"--image={program}")
        yield lab
        lab.run("opcontrol", "--deinit", status=None)

    def files(self, lab):
        return sorted(lab.path.glob("oprofile_data/pprof/oplens-*.pb.gz"))

    def test_each_sample_is_in_one_file(self, lab):
        lab.run("opcontrol", "--start", "--pprof-every=1s")
        assert "PPROF_EVERY=1s\n" in (lab.path / "setup/daemonrc").read_text()
        assert "pprof files: every 1s" in lab.run("opcontrol", "--status").stdout
        for action in "--save=first", "--shutdown":
            lab.run("./shares", 400)
            wait_until(lambda: self.files(lab))
            lab.run("opcontrol", action)
        files = self.files(lab)
        assert files == sorted(files[0].parent.iterdir()) and len(files) > 1
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        published = sum((read_pprof(lab, file).folded() for file in files), Counter())
        # A name is qualified only in those files that have its namesake too.
        assert unqualified(published) == unqualified(lab.stacks("session:first,current"))
        assert_shares(Stacks(published))

    def test_old_files_go_and_a_failure_harms_nothing(self, lab):
        directory, log = lab.path / "oprofile_data/pprof", "oprofile_data/samples/oprofiled.log"
        (lab.path / "elsewhere").mkdir()
        directory.parent.mkdir(exist_ok=True)
        directory.symlink_to("../elsewhere")
        lab.run("opcontrol", "--start", "--pprof-every=1s", "--pprof-files=2")
        lab.run("./shares", 100)
        wait_until(lambda: "may not be a link" in (lab.path / log).read_text())
        assert "Daemon running" in lab.run("opcontrol", "--status").stdout
        assert lab.stacks().weight("spin") and not os.listdir(lab.path / "elsewhere")

        old = [f"oplens-2001010{day}T000000.000000Z.pb.gz" for day in (1, 2, 3)]
        for name in *old, "theirs.pb.gz":
            (lab.path / "elsewhere" / name).touch()
        directory.unlink()
        (lab.path / "elsewhere").rename(directory)
        lab.run("./shares", 30)
        lab.run("opcontrol", "--shutdown")
        names = [file.name for file in self.files(lab)]
        assert len(names) == 2 and names[0] >= old[2] and (directory / "theirs.pb.gz").exists()
        assert "being written again" in (lab.path / log).read_text()

    def test_a_deeply_nested_name(self, lab):
        need("objcopy", "prlimit")
        lab.run("objcopy", "-g", f"--redefine-sym=a=_Z1fI{'P' * 16300}i", "shares")
        lab.run("prlimit", f"--stack={2 << 20}", "opcontrol", "--start", "--pprof-every=1h")
        lab.run("./shares", 40)
        lab.run("opcontrol", "--shutdown")
        assert any(b"P" * 16300 in gzip.decompress(file.read_bytes()) for file in self.files(lab))

    def test_the_last_of_the_disk_is_left_to_the_recording(self, lab):
        disk = lab.path / "oprofile_data"
        disk.mkdir(exist_ok=True)
        if lab.run("mount", "-t", "tmpfs", "-o", "size=16m", "none", disk, status=None).returncode:
            pytest.skip("no small file system can be mounted here")
        try:
            (disk / "filler").write_bytes(bytes(14 << 20))
            lab.run("opcontrol", "--start", "--pprof-every=1h")
            lab.run("./shares", 40)
            lab.run("opcontrol", "--shutdown")
            assert "nearly full" in (disk / "samples/oprofiled.log").read_text()
            assert lab.stacks().weight("spin") and not os.listdir(disk / "pprof")
        finally:
            lab.run("umount", "-l", disk)

    @pytest.mark.parametrize(
        "settings,words",
        [
            ("--pprof-every=1.5s", "whole seconds"),
            ("--pprof-every=often", "often"),
            ("--pprof-files=0", "at least 1"),
            ("--pprof-every=1h --keep=1h", "two intervals"),
        ],
    )
    def test_bad_settings_are_not_saved(self, lab, settings, words):
        before = (lab.path / "setup/daemonrc").read_text()
        assert words in lab.fails("opcontrol", *settings.split())
        assert (lab.path / "setup/daemonrc").read_text() == before
