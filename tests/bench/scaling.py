"""Recording and every view, as threads, processes and debug information grow tenfold."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from common import BENCH, WORK, Command, have, measure, measure_around, output, program, table

VIEWS = [
    *(f"opreport {view}" for view in ("", "-l", "-d", "-c", "--tree", "--tree=callers", "-X -dg")),
    *(f"opreport --format={name}" for name in "folded html pprof callgrind speedscope".split()),
    "opreport --tree --separate=thread",
    "opreport --tree { } { }",
    "opannotate -s",
    "opannotate -as",
    "oparchive -o archive",
]


def with_dwarf(megabytes: int) -> Path:
    """A program whose own unit comes after many copies of a large one."""
    unit = WORK / "large.o"
    if not unit.exists():
        output(["g++", "-O1", "-g", "-c", BENCH / "templates.cc", "-o", unit])
        output(["objcopy", "--redefine-sym", "main=unused", unit])
    sections = [line.split() for line in output(["size", "-A", unit]).splitlines()]
    each = sum(int(s[1]) for s in sections if s and ".debug_" in s[0] and "_str" not in s[0])
    source = BENCH.parent / "programs/shares.c"
    output(["cc", "-O2", "-g", "-c", source, "-o", "shares.o"])
    copies = [unit] * (megabytes * 10**6 // each + 1)
    output(["g++", "-fuse-ld=lld", "-Wl,-z,muldefs", "-o", "large", *copies, "shares.o"])
    return WORK / "large"


def workloads() -> Iterator[tuple[str, Command]]:
    yield "20 ms", [program("shares"), 20]
    for count in 200, 2000:
        yield f"{count} threads", [program("swarm"), "threads", count, 2]
    for count in 1000, 10000:
        yield f"{count} processes", [program("swarm"), "processes", count, 1]
    for megabytes in 50, 500:
        yield f"{megabytes} MB of DWARF", [with_dwarf(megabytes), 500]


def rows() -> Iterator[list[object]]:
    for name, command in workloads():
        whole, inner = measure_around(["operf"], command)
        views = VIEWS + ["opreport --imbalance --separate=thread"] * (program("swarm") in command)
        times = sorted((measure(view.split()).wall, view) for view in views)
        yield [
            name,
            f"{whole.cpu - inner.cpu:.2f}",
            f"{whole.wall - inner.wall:.2f}",
            f"{whole.peak_mib:.0f}",
            f"{times[len(times) // 2][0]:.3f}",
            *(f"{wall:.3f} `{view}`" for wall, view in times[:-3:-1]),
        ]


def run() -> None:
    if have("g++", "ld.lld"):
        titles = ["operf's CPU", "wall added", "MiB", "median view", "slowest", "next"]
        table("Small and large, in seconds", ["workload", *titles], rows())
