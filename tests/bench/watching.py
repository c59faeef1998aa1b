"""Sampled redundancy: its cost, and its error on planted programs and against exact mode."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Iterator
from typing import Any

from common import (
    BENCH,
    REPEATS,
    SOURCE,
    WORK,
    Command,
    have,
    measure,
    measure_around,
    output,
    program,
    table,
)
from exact import small_workloads

HELD_OUT = ("xz", "perl")  # nothing was tuned on these
# Six times the default rate: as many observations as a run six times as long.
WATCH = ["operf", "--redundancy", "-F", 366]
PERL = "my %h; for my $i (1..150000) { $h{$i * 7919 % 5003} .= substr(sprintf('%x', $i), -1) } print scalar keys %h"


def report(*arguments: str) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(output(["opreport", "--format=json", *arguments]))
    return result


def fraction(figures: dict[str, Any]) -> float:
    return float(
        100 * (figures["redundant_bytes"] + figures["approximate_bytes"]) / figures["loaded_bytes"]
    )


def top_pairs(figures: dict[str, Any], count: int) -> set[tuple[str, str]]:
    sums: dict[tuple[str, str], int] = {}
    for row in figures["rows"]:
        if row["earlier"] and row["earlier"] != ["[incomplete]"]:
            pair = row["earlier"][-1], row["later"][-1]
            sums[pair] = sums.get(pair, 0) + row["bytes"]
    return set(sorted(sums, key=sums.__getitem__)[-count:])


def planted() -> Iterator[list[object]]:
    for name, words in ("8 KB", 1000), ("1 MB", 125_000), ("64 MB", 8_000_000):
        row: list[object] = [name]
        for percent in 0, 25, 50, 75, 100:
            measure([*WATCH, program("planted"), "loads", percent, words, 3000])
            row.append(f"{fraction(report('--redundancy')):.1f}")
        yield row


def real_programs() -> dict[str, Command]:
    every = small_workloads()
    (WORK / "part").write_bytes(
        (WORK / output(["cc", "-print-file-name=libc.a"]).strip()).read_bytes()[:1000000]
    )
    every["xz"] = ["xz", "-c", "part"]
    every["perl"] = ["perl", "-e", PERL]
    return every


def accuracy() -> Iterator[list[object]]:
    """A short program is sampled over as many runs as take four seconds."""
    errors = []
    for name, command in real_programs().items():
        measure(["operf", "--exact", "--redundancy", *command])
        exact = report("--redundancy=function")
        runs = round(4 / measure(command).wall)
        script = f'for i in $(seq {runs}); do "$@"; done'
        measure([*WATCH, "sh", "-c", script, "sh", *command])
        sampled = report("--redundancy=function")
        errors.append(abs(fraction(sampled) - fraction(exact)))
        yield [
            name + " (held out)" * (name in HELD_OUT),
            f"{fraction(exact):.1f}",
            f"{fraction(sampled):.1f}",
            sampled["estimates"]["redundant"]["observations"],
            f"{errors[-1]:.1f}",
            len(top_pairs(exact, 5) & top_pairs(sampled, 10)),
        ]
    yield ["median", "", "", "", f"{statistics.median(errors):.1f}", ""]


def overhead() -> Iterator[list[object]]:
    """The program's own wall time and memory, in turns with and without operf."""
    (WORK / "half.sql").write_text((BENCH / "queries.sql").read_text().replace("1200000", "400000"))
    archive = output(["cc", "-print-file-name=libc.a"]).strip()
    every: dict[str, Command] = {
        "bzip2": ["bzip2", "-c", *[archive] * 4],
        "sqlite3": ["sqlite3", ":memory:", ".read half.sql"],
        "CPython": [sys.executable, BENCH / "interpreted.py", 16],
        "g++": ["g++", "-c", SOURCE / "tests/bench/templates.cc", "-o", "templates.o"],
        "xz": ["xz", "-c", archive],
        "perl": ["perl", "-e", PERL.replace("150000", "5000000")],
    }
    for name, command in every.items():
        turns = [
            (measure(command), measure_around(["operf", "--redundancy"], command)[1])
            for _ in range(5 * REPEATS)
        ]
        slowdown = statistics.median(ours.wall / alone.wall for alone, ours in turns)
        alone, ours = turns[0]
        yield [
            name,
            f"{slowdown:.3f}",
            f"{alone.peak_mib:.1f}",
            f"{ours.peak_mib - alone.peak_mib:.1f}",
        ]


def run() -> None:
    if not have("valgrind", "bzip2", "sqlite3", "g++", "xz", "perl"):
        return
    table(
        "Planted redundancy, as estimated", ["array", "0%", "25%", "50%", "75%", "100%"], planted()
    )
    table(
        "Redundant loads, in percent",
        ["program", "exact", "sampled", "observations", "error", "top five in top ten"],
        accuracy(),
    )
    table("Cost of sampling", ["program", "slowdown", "MiB alone", "MiB added"], overhead())
