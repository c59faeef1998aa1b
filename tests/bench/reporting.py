"""Every view and export of a million samples, merging ranks, and annotation."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from common import BENCH, WORK, have, measure, median_cost, output, summary, table

GENERATE = f"{os.environ['OPLENS_BUILD']}/tests/tools/generate"
OPREPORT = f"{os.environ['OPLENS_BUILD']}/opreport"
VIEWS = [
    *(f"opreport {view}" for view in ("", "-l", "-d", "-c", "--tree", "--tree=callers")),
    *(f"opreport {view}" for view in ("--summary", "-X -dg", "-X -c")),
    "opreport --imbalance --separate=thread",
    *(f"opreport {view} {{ }} {{ }}" for view in ("-l", "--tree")),
    *(f"opreport --format={name}" for name in "folded html pprof callgrind speedscope dot".split()),
    "opreport --format=hpcrun -o hpcrun",
    "opgprof IMAGE",
    "opannotate -a IMAGE",
    "oparchive -o archive",
]


def million_real_samples() -> None:
    """Copies of one run. Each is read as a part of its own, but their contexts are the same."""
    compiler = ["g++", "-O2", "-c", BENCH / "templates.cc", "-o", "templates.o"]
    measure(["operf", "-d", "real", "-F", 20000, *compiler])
    parts = list((WORK / "real/samples/current").glob("*.oplens"))
    for copy in range(10**6 // summary("--session-dir=real")["samples"]):
        for part in parts:
            os.link(part, part.with_name(f"{copy}-{part.name}"))


def views() -> Iterator[list[object]]:
    measure([GENERATE, "synthetic", 1000, 1000, OPREPORT])
    million_real_samples()
    images = {"synthetic": "opreport", "real": "cc1plus"}
    yield ["samples", *(summary(f"--session-dir={name}")["samples"] for name in images)]
    for view in VIEWS:
        row: list[object] = [f"`{view.strip()}`"]
        for name, image in images.items():
            words = view.replace("IMAGE", f"lib-image:{image}").split()
            times = []
            for _ in range(3):
                shutil.rmtree(WORK / "hpcrun", ignore_errors=True)
                times.append(measure([*words, f"--session-dir={name}"]).wall)
            row.append(f"{sorted(times)[1]:.2f}")
        yield row


def ranks() -> Iterator[list[object]]:
    for rank in range(1000):
        job = ["env", f"PMI_RANK={rank}", "PMI_SIZE=1000"]
        output([*job, GENERATE, "job", 10, 1000, OPREPORT])
        if rank + 1 in (250, 500, 1000):
            costs = [
                median_cost(["opreport", "--session-dir=job", view])
                for view in ("-l", "--tree", "--imbalance")
            ]
            yield [rank + 1, *(f"{cost.wall:.2f} s, {cost.peak_mib:.0f} MiB" for cost in costs)]


def annotation() -> Iterator[list[object]]:
    """Both read one recording by perf, of a program with debug information."""
    workload = [OPREPORT, "--session-dir=real", "--format=json", "--tree", "-t", 1]
    measure(["perf", "record", "-q", "-F", 20000, "-e", "cpu-clock:u", "-o", "a.data", *workload])
    measure(["opimport", "-d", "imported", "a.data"])
    for name, ours, theirs in ("assembly", "-a", "--no-source"), ("with source", "-as", "--source"):
        perf = median_cost(["perf", "annotate", "--stdio", theirs, "-i", "a.data"]).wall
        oplens = median_cost(["opannotate", ours, "--session-dir=imported"]).wall
        yield [name, f"{oplens:.3f} s", f"{perf:.3f} s", f"{perf / oplens:.0f}x"]


def run() -> None:
    if not have("g++"):
        return
    table("A million samples, in seconds", ["command", "synthetic", "g++"], views())
    table("Ranks of 10,000 synthetic samples", ["ranks", "-l", "--tree", "--imbalance"], ranks())
    if have("perf", "objdump"):
        table("Annotation", ["", "opannotate", "perf annotate", "ratio"], annotation())
