"""operf beside perf and samply, on real programs."""

from __future__ import annotations

import gzip
import json
import os
import re
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from common import (
    BENCH,
    REPEATS,
    WORK,
    Command,
    geometric_mean,
    have,
    measure,
    measure_around,
    median_cost,
    output,
    program,
    size_of,
    summary,
    table,
    unprivileged,
)

ROOTS = re.compile(r"^_*(GI_+)?(start|dl_start.*|EntryPoint|clone3?|libc_start_.*|start_thread)$")


def workloads() -> dict[str, Command]:
    compile_flags = ["-std=c++17", "-O1", "-c", BENCH / "templates.cc", "-o", "templates.o"]
    every: dict[str, Command] = {
        "g++": ["g++", *compile_flags],
        "clang++": ["clang++", *compile_flags],
        "CPython": [sys.executable, BENCH / "interpreted.py"],
        "sqlite3": ["sqlite3", ":memory:", f".read '{BENCH}/queries.sql'"],
        "64 threads": [program("threads"), 64, 60000],
    }
    return {name: command for name, command in every.items() if have(str(command[0]))}


def oplens_result() -> tuple[int, float]:
    figures = summary()
    return (
        size_of(WORK / "oprofile_data/samples/current"),
        1 - figures["incomplete"] / figures["samples"],
    )


def perf_result() -> tuple[int, float]:
    text = output(["perf", "script", "--no-inline", "-F", "tid,ip,sym"])
    stacks = [block.splitlines()[1:] for block in text.split("\n\n") if block.strip()]
    rooted = sum(any(ROOTS.match(line.split()[-1]) for line in stack[-3:]) for stack in stacks)
    return size_of(WORK / "perf.data"), rooted / len(stacks)


def samply_result() -> tuple[int, float]:
    """Its stacks count as whole if one of the three outermost frames has a root's name."""
    profile = json.loads(gzip.decompress((WORK / "samply.json.gz").read_bytes()))
    packed = next(WORK.glob("samply*.syms.json")).read_bytes()
    symbols = json.loads(packed)
    names = {
        (library["debug_name"], address): symbols["string_table"][
            library["symbol_table"][index]["symbol"]
        ]
        for library in symbols["data"]
        for address, index in library["known_addresses"]
    }
    rooted = total = 0
    for thread in profile["threads"]:
        frames, depth, whole = thread["frameTable"], list[int](), list[bool]()
        for prefix, frame in zip(thread["stackTable"]["prefix"], thread["stackTable"]["frame"]):
            resource = thread["funcTable"]["resource"][frames["func"][frame]]
            library = (
                profile["libs"][thread["resourceTable"]["lib"][resource]]["debugName"]
                if resource >= 0
                else ""
            )
            depth.append(0 if prefix is None else depth[prefix] + 1)
            root = depth[-1] < 3 and bool(
                ROOTS.match(names.get((library, frames["address"][frame]), ""))
            )
            whole.append(root or (prefix is not None and whole[prefix]))
        stacks = [stack for stack in thread["samples"]["stack"] if stack is not None]
        rooted += sum(whole[stack] for stack in stacks)
        total += len(stacks)
    return size_of(WORK / "samply.json.gz") + len(gzip.compress(packed)), rooted / total


@dataclass
class Profiler:
    name: str
    command: Command
    result: Callable[[], tuple[int, float]]


def profilers() -> list[Profiler]:
    found = [Profiler("oplens", ["operf", "-F", 1000], oplens_result)]
    if have("perf"):
        found.append(
            Profiler("perf", "perf record -q -N -F 1000 --call-graph dwarf --".split(), perf_result)
        )
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 1:
        print("\nsamply is skipped: it needs kernel.perf_event_paranoid at 1 or lower.")
    elif have("samply"):
        command = "samply record -r 1000 -s --unstable-presymbolicate -o samply.json.gz --"
        found.append(Profiler("samply", command.split(), samply_result))
    return found


def compare(
    name: str, workload: Command, tools: list[Profiler], ratios: list[list[float]]
) -> Iterator[list[object]]:
    native, runs = [], {tool.name: list[list[float]]() for tool in tools}
    for _ in range(REPEATS):  # in turn, so that all meet the same noise
        native.append(measure(workload).cpu)
        for tool in tools:
            whole, inner = measure_around(tool.command, workload)
            runs[tool.name].append([whole.cpu - inner.cpu, whole.wall - inner.wall, inner.cpu])
    figures = {}
    for tool in tools:
        own, added, program_cpu = (statistics.median(column) for column in zip(*runs[tool.name]))
        stored, rooted = tool.result()
        figures[tool.name] = [own, added, stored]
        yield [
            name,
            tool.name,
            f"{rooted:.1%}",
            f"{own:.3f} s",
            f"{added:.3f} s",
            f"{stored / 1e3:,.0f} KB",
            f"{program_cpu:.2f} s ({program_cpu / statistics.median(native):.2f}x)",
        ]
    if "samply" in figures:
        ratios.append([theirs / ours for theirs, ours in zip(figures["samply"], figures["oplens"])])


def reports(workload: Command) -> Iterator[list[object]]:
    measure(["operf", "-F", 1000, *workload])
    for view in ("--tree", "--tree=callers", "-l", "--format=folded"):
        yield [f"`opreport {view}`", f"{median_cost(['opreport', view]).wall:.3f} s"]
    if shutil.which("perf"):
        measure([*"perf record -q -N -F 1000 --call-graph dwarf --".split(), *workload])
        command = "perf report --stdio --no-inline"
        yield [f"`{command}`", f"{median_cost(command.split()).wall:.3f} s"]


def losses() -> Iterator[list[object]]:
    built = Path(str(shutil.which("operf")))  # where an ordinary user may be unable to reach it
    operf = shutil.copy(built, WORK)
    shutil.copy(built.with_name("oplens-witness"), WORK)
    for threads in (os.cpu_count() or 1, 64):
        for locked_kib in (8192, 0):
            busy = [program("threads"), threads, 2_000_000 * (os.cpu_count() or 1) // threads]
            measure([*unprivileged(locked_kib), operf, "-d", "plain", *busy])
            figures = summary("--session-dir=plain")
            yield [
                threads,
                f"{locked_kib} KiB",
                f"{figures['stack_copy'] / 1024:.0f} KiB",
                figures["samples"],
                figures["lost"],
            ]


def memory() -> Iterator[list[object]]:
    for factor in (1, 10):
        whole, inner = measure_around(["operf"], [program("threads"), 8, 300_000 * factor])
        yield [f"{inner.wall:.1f} s", summary()["samples"], f"{whole.peak_mib:.1f} MiB"]


def run() -> None:
    tools, programs = profilers(), workloads()
    ratios: list[list[float]] = []
    table(
        "Recording at 1000 Hz",
        [
            "program",
            "profiler",
            "stacks whole",
            "own CPU",
            "wall added",
            "stored",
            "program's CPU (to native)",
        ],
        (
            row
            for name, workload in programs.items()
            for row in compare(name, workload, tools, ratios)
        ),
    )
    if ratios:
        table(
            "samply's cost over oplens's, geometric mean",
            ["own CPU", "wall added", "stored"],
            [[f"{geometric_mean(column):.2f}x" for column in zip(*ratios)]],
        )
    table(
        "Reports on the first program", ["command", "wall"], reports(next(iter(programs.values())))
    )
    table(
        "Losses with every core busy, unprivileged",
        ["threads", "ulimit -l", "stack copy", "samples", "lost"],
        losses(),
    )
    table("operf's peak memory", ["run", "samples", "peak"], memory())
