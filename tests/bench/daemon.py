"""The daemon, system-wide, while a parallel build keeps every core busy."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import (
    family,
    memory_mib,
    SOURCE,
    WORK,
    Command,
    have,
    measure,
    measure_around,
    median_cost,
    output,
    size_of,
    summary,
    table,
)

CPUS = os.cpu_count() or 1
SESSION = WORK / "daemon"


def build() -> Command:
    """Compiles this project's library. The benchmarks start in the build directory."""
    defines = """-D_GNU_SOURCE -DHAVE_DECL_BASENAME=1 -DPACKAGE_VERSION='"0"'"""
    compile_one = f"cc -O2 -g -w -I'{SOURCE}' -I'{Path.cwd()}' {defines} -c -o /dev/null"
    return [
        "sh",
        "-c",
        f"ls '{SOURCE}'/libop/*/*.c | xargs -d '\\n' -n 1 -P {2 * CPUS} {compile_one}",
    ]


@contextmanager
def running(frequency: int) -> Iterator[Path]:
    """Yields the daemon's directory in /proc."""
    os.environ["OPLENS_SETUP_DIR"] = str(WORK / "setup")
    shutil.rmtree(SESSION, ignore_errors=True)
    output(["opcontrol", f"--session-dir={SESSION}", f"--frequency={frequency}", "--start"])
    try:
        yield Path("/proc") / (SESSION / "lock").read_text().strip()
    finally:
        output(["opcontrol", "--shutdown"])


def cpu_seconds(process: Path) -> float:
    """Of its whole family, with the children that have ended."""
    seconds = 0.0
    for member in family(process):
        for task in (member / "task").iterdir():
            seconds += int((task / "schedstat").read_text().split()[0]) / 1e9
        waited_for = (member / "stat").read_text().rsplit(")", 1)[1].split()[13:15]
        seconds += sum(map(int, waited_for)) / os.sysconf("SC_CLK_TCK")
    return seconds


def costs() -> Iterator[list[object]]:
    for frequency in (99, 997):
        with running(frequency) as process:
            output(["opcontrol", "--dump"])
            start_up = cpu_seconds(process)
            wall = measure(build()).wall
            output(["opcontrol", "--dump"])
            cpu, peak = cpu_seconds(process) - start_up, memory_mib(process, "VmHWM")
        figures = summary(f"--session-dir={SESSION}")
        yield [
            f"oprofiled, {frequency} Hz",
            f"{wall:.0f} s",
            f"{cpu:.2f} s ({cpu / wall / CPUS:.2%}), after {start_up:.2f} s to start",
            f"{peak:.0f} MiB",
            f"{size_of(SESSION) / 1e6:.2f} MB",
            f"{figures['lost']} of {figures['samples']:,}",
        ]
    if have("perf"):
        whole, inner = measure_around(
            "perf record -q -N -a -F 997 --call-graph dwarf -o perf.data --".split(), build()
        )
        script = measure("perf script --no-inline -i perf.data".split())
        cpu = whole.cpu - inner.cpu + script.cpu
        yield [
            "perf record and script, 997 Hz",
            f"{inner.wall:.0f} s",
            f"{cpu:.2f} s ({cpu / inner.wall / CPUS:.2%})",
            f"{script.peak_mib:.0f} MiB",
            f"{size_of(WORK / 'perf.data') / 1e6:.2f} MB",
            "",
        ]


def churn() -> Iterator[list[object]]:
    with running(99) as process:
        for done in range(25_000, 100_001, 25_000):
            measure(["sh", "-c", f"seq 25000 | xargs -n 1 -P {CPUS} true"])
            output(["opcontrol", "--dump"])
            yield [
                f"{done:,}",
                f"{memory_mib(process, 'VmRSS'):.1f} MiB",
                len(list((process / "fd").iterdir())),
            ]


def long_session() -> Iterator[list[object]]:
    operf = Path(str(shutil.which("operf")))
    measure([operf.parent / "tests/tools/generate", "day", 86400, 99 * 4, operf])
    for hours in (23, 12, 1):
        start = time.time() - hours * 3600 - 300
        cost = median_cost(
            ["opreport", "--session-dir=day", "--tree", f"--from=@{start}", f"--to=@{start + 600}"]
        )
        yield [f"{size_of(WORK / 'day') / 1e6:.0f} MB", f"{hours} h ago", f"{cost.wall:.2f} s"]


def run() -> None:
    if os.geteuid() == 0:
        table(
            "System-wide during a parallel build",
            ["profiler", "build", "own CPU (of the machine)", "peak memory", "stored", "lost"],
            costs(),
        )
        table("The daemon across short processes", ["processes", "memory", "descriptors"], churn())
    else:
        print("\nThe daemon's costs are skipped: it needs root.")
    table(
        "`opreport --tree` on ten minutes of a synthetic day (4 CPUs at 99 Hz)",
        ["session", "window", "wall"],
        long_session(),
    )
