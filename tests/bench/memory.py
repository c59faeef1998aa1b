"""operf --memory beside heaptrack: the CPU that each adds, and how much is resolved."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
from collections.abc import Iterator

from common import (
    REPEATS,
    SOURCE,
    WORK,
    Command,
    Cost,
    have,
    measure,
    output,
    program,
    table,
)
from sampling import workloads


def cheapest(command: Command) -> Cost:
    return sorted((measure(command) for _ in range(REPEATS)), key=lambda c: c.cpu)[REPEATS // 2]


def share_of(*kinds: str) -> float:
    rows = json.loads(output(["opreport", "--data", "--format=json"]))["rows"]
    return float(sum(row["percent"] for row in rows if row["kind"] in kinds))


def costs() -> Iterator[list[object]]:
    source = SOURCE / "tests/programs/allocates.cc"
    subprocess.run(["g++", "-O2", "-g", "-pthread", "-o", WORK / "allocates", source], check=True)
    every: dict[str, Command] = {"5M small allocations": [WORK / "allocates", "churn", 5_000_000]}
    every.update(workloads())
    for name, command in every.items():
        alone = cheapest(command)
        ours = cheapest(["operf", "--memory", *command])
        unresolved, unknown = share_of("unresolved"), share_of("unknown")
        # heaptrack does not follow a driver into the compiler that it starts.
        theirs = cheapest(["heaptrack", "-o", "heap", *command]) if name != "g++" else None
        yield [
            name,
            f"{alone.cpu:.2f} s",
            f"{ours.cpu - alone.cpu:.2f} s",
            f"{theirs.cpu - alone.cpu:.2f} s" if theirs else "",
            f"{100 - unresolved:.0f}%",
            f"{100 - unresolved - unknown:.0f}%",
        ]


def slowdown() -> Iterator[list[object]]:
    command = [program("data", "-D_GNU_SOURCE"), "steady"]
    ratios = [
        measure(["operf", "--memory", *command]).wall / measure(command).wall
        for _ in range(3 * REPEATS)
    ]
    yield [f"{statistics.median(ratios):.3f}"]


def run() -> None:
    if have("heaptrack", "g++"):
        os.environ.pop("DISPLAY", None)
        table(
            "CPU added to a program, by all processes",
            ["program", "alone", "operf --memory", "heaptrack", "address found", "object found"],
            costs(),
        )
    table("Wall time of a program that hardly allocates", ["with --memory / alone"], slowdown())
