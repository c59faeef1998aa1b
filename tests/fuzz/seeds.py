"""First inputs for each target: synthetic ones, and recordings of our own test programs."""

import gzip
import io
import itertools
import os
import shutil
import struct
import zipfile
from pathlib import Path

import parts
import synthetic
from lab import BUILD, SOURCE
from test_traces import synthetic as synthetic_trace

VIEWS = 23  # the choices of reports.c
LARGEST_OUTSIDE_FILE = 100_000


def outside(folder):
    """The small ones of the public recordings, if they are here."""
    root = os.environ.get("OPLENS_TEST_DATA")
    for path in sorted(Path(root, folder).rglob("*")) if root else []:
        if path.is_file() and path.stat().st_size < LARGEST_OUTSIDE_FILE:
            yield path.read_bytes()


def bare(lab):
    return lab.build("bare", "-static", "-nostdlib", "-fno-stack-protector", "-Wl,--build-id")


def agent(lab):
    def record(kind, ending, *words, frames=0):
        return struct.pack(f"<IBBH{len(words)}Q", 8 + 8 * len(words), kind, ending, frames, *words)

    def turn(who, position, *records):
        return struct.pack("<BIH", who, position, len(b"".join(records))) + b"".join(records)

    code, heap, stack = synthetic.BASE + 0x2000, 0x10000, 0x7000_0000
    rest = [code + 0x300, stack, stack + 16, 0, *range(code, code + 0x800, 0x100)]
    yield turn(
        1, 0, record(1, 1, 1, heap, 64, 7, code, code + 99, frames=2), record(2, 0, 2, heap)
    ) + turn(0x80, (1 << 20) - 8, record(0, 0), record(1, 4, 3, heap, 32, 8, *rest))
    yield turn(
        0,
        0,
        *(record(kind, 2, kind, heap, 8192, 9, code, frames=1) for kind in (1, 2, 3, 4, 5, 6)),
        record(1, 0, 9, heap, 8, 9),
    )
    for kind, verdict in itertools.product((1, 2, 4), (1, 2, 3)):
        seen = [4242 | kind << 40 | finding << 48 for finding in (0, verdict)]
        after = [code, *[stack] * 16, code + 3, *rest]
        yield turn(0, 64, *(record(7, 0, 5, stack + 8, 100, 0, word, *after) for word in seen))


def control(lab):
    yield b"0status\n0start\n0dump\n0save first\n0stop\n0reset\n"
    yield b"1dump\n1dump\n1reset\n2\n4status\n0save ../x\n0shutdown\n"
    yield b"2\n3\n" * 10 + b"0status"


def daemonrc(lab):
    yield (
        '\ufeff# café\r\n\r\nSESSION_DIR="/var/a b"\r\nexport KEEP = 7d # a week\nDISK_BUDGET=1.5G\n'
        "CHOSEN_EVENTS_0=cycles:1000\nNR_CHOSEN=1\nMEMORY=yes\nVMLINUX=none\nCALLGRAPH=0x10\n"
        "IMAGE_FILTER='a,b'\n"
    ).encode()


def drmemtrace(lab):
    call = [(47, 5, 0x0B_E8), (14, 5, 0x1000), (1, 8, 0x7FF8), (10, 3, 0x1010), (0, 4, 0x5000)]
    rest = [(17, 2, 0x0203), (16, 1, 0x1018), (0, 8, 0x7FF8), (13, 2, 0x1005), (30, 2, 0x1007)]
    markers = [(28, kind, 3) for kind in range(48)]
    switch = [(22, 4, 6), (24, 4, 5), (28, 0, 0x1005), *call, (28, 1, 0), (23, 4, 6), (22, 4, 5)]
    traces = [
        synthetic_trace(*call, *rest, *switch, *call * 3, *rest * 4),
        synthetic_trace(*call, *markers, *rest, *switch, kind=0x10040),
    ]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo("chunk.0"), traces[0][:96])
        archive.writestr(zipfile.ZipInfo("chunk.1"), traces[0][96:])
    traces += [packed.getvalue(), gzip.compress(traces[0], mtime=0), *outside("traces")]
    return (bytes([choice]) + trace for trace in traces for choice in (0, 1, 6, 0x21))


def events(lab):
    yield b"cycles,CPU_CLK_UNHALTED:100000:0:1:1,cpu/event=0xc0,umask=1,period=9000/upp"
    yield b"IBS_OP_ALL:65536:1,IBS_OP_LOAD,IBS_FETCH_ALL:50000:0:1:1,ibs_op/cnt_ctl=1,ldlat=128/"
    yield b"page-faults:u,cpu-clock::::1,L1-dcache-load-misses:P,r01c2,sched:sched_switch"
    yield b"amd64_fam19h_zen4::RETIRED_INSTRUCTIONS:u,mem-loads,cpu/mem-loads,freq=99/"
    names = (SOURCE / "events/oprofile.def").read_bytes().split(b'"')[1::2]
    yield from (name for name in names if b" " not in name)


def expression(lab):
    def program(*operations):
        return b"\0\xff\xff\1\0" + b"".join(struct.pack("<BqQ", *op, 0) for op in operations)

    # The CFA of a PLT entry, and a loop that counts down from a word of the stack.
    plt = [(0x77, 8), (0x80, 0), (0x3F, 0), (0x1A, 0), (0x3B, 0), (0x2A, 0), (0x33, 0), (0x24, 0)]
    yield program(*plt, (0x22, 0))
    yield program((0x70, 0), (0x94, 1), (0x31, 0), (0x1C, 0), (0x12, 0), (0x28, -12))


def jit_map(lab):
    yield "\1\ufeff1000 20 first\r\n\n 0x1010\t40 é f\n1000 8 third\nrubbish\n2000 1 last".encode()


def accesses():
    for n in range(12):
        source = (synthetic.LOAD | synthetic.L3 | synthetic.HITM, synthetic.STORE | synthetic.L1)
        yield synthetic.memory_sample(
            synthetic.BASE + 0x1000 + n % 3, 7 + n % 2, n + 2, 0x5000 + n, 30 * n, source[n % 2]
        )


def ibs_ops():
    for n in range(6):
        registers = (0, synthetic.BASE, 1 << 35 + n, n, 5 << 32 | 1 << 17 | n, 1 << 40, 9, 1 << 44)
        yield synthetic.ibs_sample(synthetic.BASE + 16 * n, n + 2, registers)


def synthetic_recordings(lab):
    for samples, ibs in ((accesses(), False), (ibs_ops(), True)):
        synthetic.write(lab.path / "made.data", samples, ibs=ibs, build_id="ab" * 20)
        yield lab.path / "made.data"


def perf_data(lab):
    for path in synthetic_recordings(lab):
        yield from (path.read_bytes(), path.read_bytes() + b"\0")
    yield from (data for data in outside("recordings") if data.startswith(b"PERFILE2"))
    for options in ("--call-graph=dwarf,64 -d", "-g -z -e cpu-clock:u --switch-events"):
        command = f"perf record -N -q -e faults:u -c 3 {options} -o - {bare(lab)} >piped.data"
        if shutil.which("perf") and not lab.run("sh", "-c", command, status=None).returncode:
            yield (lab.path / "piped.data").read_bytes()


def selection(lab):
    words = [
        "/a/syn*,x\nimage:synthetic\nlib-image:*\nimage-exclude:[b]\nlib-image-exclude:b",
        "session:a,b\nsession-exclude:b\nevent:synth*\ncount:1\nunit-mask:0x0\ntgid:all\ntid:1-4,7",
        "cpu:0\nprocess:synthetic\ncgroup:/a\nobject:file\nlevel:unknown,L1",
        ">10 minutes\n<2031-05-04 03:12:30\n>2001-09-09T10:00:00Z\n<@1935630750.5\n>03:12",
    ]
    return (bytes([view, *bytes(7)]) + text.encode() for text in words for view in (1, 3, 4))


def recorded_sessions(lab):
    for path in synthetic_recordings(lab):
        yield "opimport", path
    (lab.path / "made.trace").write_bytes(next(drmemtrace(lab))[1:])
    yield "opimport", "made.trace"
    yield "operf", "-e", "cpu-clock:u,faults:u", "-F", 200, lab.build("inlined")
    yield "operf", "-e", "faults:20:0:0:1", "--memory", "--off-cpu", lab.build("waits")
    rank = "env", "PMI_RANK=1", "PMI_SIZE=2"
    yield *rank, "operf", "--redundancy", "-F", 2000, lab.build("shares"), 20
    if (BUILD / "oplens-tracer").exists():
        yield "operf", "--exact", "--memory", "--reuse", "--redundancy=loads,dead-stores", bare(lab)


def session(lab):
    for command in recorded_sessions(lab):
        shutil.rmtree(lab.path / "oprofile_data", ignore_errors=True)
        said = lab.run(*command, status=None).stderr
        chunks = b"".join(
            struct.pack("<BI", kind, len(contents)) + contents
            for part in sorted(lab.path.glob("oprofile_data/samples/current/*.oplens"))
            for kind, contents in parts.read(part)
        )
        if not chunks:
            print("No seed comes of", *command, "because", said)
        yield from (bytes([view, view, 0, 3, 0, 1, 3, 0]) + chunks for view in range(VIEWS))


def tracer(lab):
    def record(kind, *arguments, tail=b""):
        head = struct.pack("<II", 1 << 31 | kind, len(arguments) | len(tail) << 4)
        return head + struct.pack(f"<{len(arguments)}Q", *arguments) + tail + bytes(-len(tail) % 4)

    def block(address, instructions, stores, flags):
        """Each instruction has one access: its address, its value, and the value before."""
        tail = b"".join(
            struct.pack("<IIIHBB", 24 * n, 24 * n + 8, 24 * n + 16, 8, n, is_store)
            for n, is_store in enumerate(stores)
        )
        code = [bytes.fromhex(text) for text in instructions]
        tail += bytes(map(len, code)) + b"".join(code)
        return record(0, address, len(code), len(code), 24 * len(code) + 8, flags, tail=tail)

    def run(number, *words):
        return struct.pack(f"<II{len(words)}Q", number, 8 * len(words), *words)

    heap, sp = 0x5000, 0x7FF8
    start = [
        record(2, 5, tail=b"synthetic"),
        record(10, 0x1000, 0x1000, 0, 0, 1, 0, tail=b"/synthetic"),
        record(3, 1, 5, 5, 0x7000, 0x8000),
        block(0x1000, ["488b07", "e808000000"], (0, 1), 1),  # a load, and a call
        block(0x1010, ["f20f1107", "c3"], (1, 0), 1),  # a store of a double, and a return
        block(0x1008, ["f348ab"], (1,), 2),  # rep stosq
    ]
    call, back = run(0, heap, 1, 1, sp, 0x1008, 0, sp), run(1, heap, 1, 1, sp, 0x1008, 0, sp + 8)
    repeat = run(2, heap + 8, 0, 0, 0)
    others = [record(kind, heap, 64, 0x7000) for kind in (12, 13, 14, 15, 16, 17, 11, 8, 7)]
    bodies = [
        [call, others[0], back, repeat, repeat] * 3 + [record(1, 0x1003, tail=call)],
        [call, *others, back, record(9), record(4, 2), record(6, 0), record(5, tail=b"main")]
        + [record(3, 2, 6, 5, 0x9000, 0xA000), call, call, back, record(19, tail=b"/other")]
        + [record(18, 0x1000, tail=bytes.fromhex("62f17c481007"))],
    ]
    for body, choice in itertools.product(bodies, (0, 15, 16, 63)):
        yield struct.pack("<I", choice) + b"".join(start + body)


TARGETS = {
    make.__name__: make
    for make in (agent, control, daemonrc, drmemtrace, events, expression, jit_map, perf_data)
    + (selection, session, tracer)
}
