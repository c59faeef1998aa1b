"""opimport and a report, beside perf report, on the same files."""

from __future__ import annotations

import random
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import synthetic
from common import WORK, Command, have, measure, median_cost, output, size_of, summary, table
from sampling import workloads

MILLION = 1_000_000


def code_addresses(program: str) -> list[int]:
    """Addresses within real functions, some far more often than others."""
    starts = [
        int(line[:16], 16)
        for line in output(["nm", "--defined-only", program]).splitlines()
        if line[17] in "tT"
    ]
    rng = random.Random(1)
    return [
        synthetic.BASE + starts[int(len(starts) * rng.random() ** 3)] + 4 * rng.randrange(8)
        for _ in range(1 << 15)
    ]


def synthetic_samples(ibs: bool, count: int, addresses: list[int]) -> Iterator[bytes]:
    rng = random.Random(2)
    for number in range(count):
        bits = rng.getrandbits(96)
        ip, data, latency = (
            addresses[bits & 0x7FFF],
            0x7F0000000000 + (bits >> 16 & 0x3FFFFF8),
            bits >> 48 & 0x1FF,
        )
        if ibs:
            data3 = bits >> 60 & 0x1D00087 | 3 << 17 | latency << 32
            branch = 0 if data3 & 3 else bits >> 30 & 0xF << 34
            yield synthetic.ibs_sample(
                ip,
                50_000 * number + 9,
                (
                    3 << 17,
                    ip,
                    branch | latency << 16 | 3,
                    bits >> 90 & 0x13,
                    data3,
                    data,
                    data >> 12,
                    ip,
                ),
            )
        else:
            source = synthetic.LOAD | (synthetic.L1, synthetic.L3, synthetic.RAM)[bits % 3]
            yield synthetic.memory_sample(
                ip, synthetic.PID + (bits >> 90 & 7), 50_000 * number + 9, data, latency, source
            )


def ours(path: Path, view: str) -> tuple[float, float]:
    steps = [median_cost(["opimport", path]), median_cost(["opreport", view])]
    return sum(step.wall for step in steps), max(step.peak_mib for step in steps)


def row(name: str, path: Path, view: str, theirs: Command | None) -> list[object]:
    wall, peak = ours(path, view)
    cells: list[object] = [
        name,
        f"{summary()['samples']:,}",
        f"{size_of(path) / 1e6:,.0f} MB",
        f"{wall:.2f} s, {peak:.0f} MiB",
    ]
    if not theirs:
        return [*cells, "not run", ""]
    cost = median_cost([*theirs, "-i", path])
    return [*cells, f"{cost.wall:.2f} s, {cost.peak_mib:.0f} MiB", f"{cost.wall / wall:.1f}x"]


def rows() -> Iterator[list[object]]:
    program, path = str(shutil.which("operf")), WORK / "import.data"
    build_id = re.findall(r"Build ID: (\w+)", output(["readelf", "-n", program]))[0]
    report = ["perf", "report", "--stdio"]
    for ibs, name, view, theirs in (
        (True, "IBS", "-l", report),
        (False, "memory", "--memory=function", [*report, "--mem-mode", "--sort=mem,sym"]),
    ):
        for count in (MILLION, 10 * MILLION):
            synthetic.write(
                path, synthetic_samples(ibs, count, code_addresses(program)), ibs, program, build_id
            )
            yield row(
                f"synthetic {name}, `{view}`", path, view, theirs if count == MILLION else None
            )
    programs = workloads()
    script = " & ".join(
        " ".join(f'"{word}"' for word in programs[name])
        for name in ("g++", "CPython")
        if name in programs
    )
    # perf fails when it reaches the size, having closed the file.
    record = (
        'perf record -q -N -m 16M -F 8000 --call-graph dwarf,16384 --max-size 1G -o "$0" sh -c "$1"'
    )
    measure(["sh", "-c", f"{record} || true", path, f"{script}; wait"])
    yield row("DWARF stacks, `--tree`", path, "--tree", [*report, "--no-inline"])
    path.unlink()


def run() -> None:
    if have("perf", "nm", "readelf"):
        table(
            "Import and report",
            ["recording", "samples", "size", "oplens", "perf report", "faster by"],
            rows(),
        )
