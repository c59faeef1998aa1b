"""operf --exact beside callgrind, and the import of traces. Each run is long, and is made once."""

from __future__ import annotations

import gzip
import re
import subprocess
import sys
from collections.abc import Iterator

from common import BENCH, WORK, Command, have, measure, median_cost, output, summary, table

CALLGRIND = [
    "valgrind",
    "--tool=callgrind",
    "--trace-children=yes",
    "--callgrind-out-file=/dev/null",
]
UNIT = "#include <vector>\nint f(std::vector<int> v) { v.push_back(1); return v.size(); }\n"


def small_workloads() -> dict[str, Command]:
    """Each takes a few tenths of a second."""
    (WORK / "small.sql").write_text((BENCH / "queries.sql").read_text().replace("1200000", "60000"))
    (WORK / "small.cc").write_text(UNIT)
    return {
        "bzip2": ["bzip2", "-c", output(["cc", "-print-file-name=libc.a"]).strip()],
        "sqlite3": ["sqlite3", ":memory:", ".read small.sql"],
        "CPython": [sys.executable, BENCH / "interpreted.py", 1],
        "g++": ["g++", "-O2", "-c", "small.cc"],
    }


def event(name: str) -> int:
    figures = summary()
    return next(
        int(e["samples"]) for e in figures["events"] + figures["metrics"] if e["name"] == name
    )


def counts() -> Iterator[list[object]]:
    command = ["bzip2", "-c", BENCH / "templates.cc"]
    words = [str(word) for word in (*CALLGRIND, *command)]
    text = subprocess.run(words, capture_output=True).stderr.decode()
    theirs = int(re.findall(r"I +refs: +([\d,]+)", text)[0].replace(",", ""))
    measure(["operf", "--exact", *command])
    yield ["bzip2", event("instructions"), theirs]


def costs() -> Iterator[list[object]]:
    for name, command in small_workloads().items():
        alone = median_cost(command)
        peers = [measure([*CALLGRIND, f"--cache-sim={sim}", *command]) for sim in ("no", "yes")]
        row: list[object] = [name, f"{alone.wall:.2f} s, {alone.peak_mib:.0f} MiB"]
        row += [f"{peer.wall:.1f} s" for peer in peers]
        for mode in list[str](), ["--redundancy"], ["--reuse"]:
            ours = measure(["operf", "--exact", *mode, *command])
            ratio = ours.wall / peers[bool(mode)].wall
            row.append(f"{ours.wall:.1f} s ({ratio:.2f}), {ours.peak_mib:.0f} MiB")
        yield row


def growth() -> Iterator[list[object]]:
    for copies in 1, 8:
        command = ["bzip2", "-c", *[BENCH.parents[1] / "COPYING"] * (10 * copies)]
        peak = measure(["operf", "--exact", "--redundancy", "--reuse", *command]).peak_mib
        yield [f"{event('instructions') / 1e6:.0f} million", f"{peak:.0f} MiB"]


def imports() -> Iterator[list[object]]:
    command = ["bzip2", "-c", *[BENCH.parents[1] / "COPYING"] * 10]
    measure(["operf", "--save-trace", "saved", *command])
    (packed,) = (WORK / "saved/trace").iterdir()
    (WORK / "plain.trace").write_bytes(gzip.decompress(packed.read_bytes()))
    millions = (WORK / "plain.trace").stat().st_size / 12e6
    for name, path in ("plain", "plain.trace"), ("gzip", packed):
        commands: list[Command] = [["opimport", "--no-reuse", path], ["opimport", path]]
        commands += [["gzip", "-t", path]] * (name == "gzip")
        rates = [f"{millions / median_cost(command).wall:.0f}" for command in commands]
        yield [name, *rates, *[""] * (name != "gzip")]


def run() -> None:
    if not have("valgrind", "bzip2", "sqlite3", "g++"):
        return
    table(
        "Exact mode: wall time, as a share of callgrind's, and the largest process",
        ["program", "alone", "callgrind", "--cache-sim", "contexts", "--redundancy", "--reuse"],
        costs(),
    )
    table("Instructions", ["program", "operf --exact", "callgrind"], counts())
    table("Memory and the length of a run", ["instructions", "largest process"], growth())
    table(
        "Import of one thread's trace, in millions of records a second",
        ["trace", "opimport --no-reuse", "opimport", "gzip -t"],
        imports(),
    )
