"""Timing, and the tables that the benchmarks print."""

from __future__ import annotations

import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
BENCH = SOURCE / "tests/bench"
REPEATS = int(os.environ.get("BENCH_REPEATS", "3"))
_scratch = tempfile.TemporaryDirectory(prefix="oplens-bench-")
WORK = Path(_scratch.name)
WORK.chmod(0o777)

Command = Sequence[object]


@dataclass
class Cost:
    wall: float
    cpu: float
    peak_mib: float


def program(name: str, *flags: str) -> Path:
    """Builds one of the test programs, once."""
    path = WORK / name
    if not path.exists():
        source = SOURCE / f"tests/programs/{name}.c"
        subprocess.run(["cc", "-O2", "-g", "-pthread", "-o", path, source, *flags], check=True)
    return path


def read_cost(path: Path) -> Cost:
    wall, cpu, peak = map(float, path.read_text().split())
    path.unlink()
    return Cost(wall, cpu, peak / 1024)


def output(command: Command) -> str:
    done = subprocess.run([str(word) for word in command], cwd=WORK, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="replace")


def family(process: Path) -> list[Path]:
    """A directory in /proc, and those of the process's descendants."""
    children = " ".join((task / "children").read_text() for task in (process / "task").iterdir())
    return [process, *(found for pid in children.split() for found in family(Path("/proc") / pid))]


def memory_mib(process: Path, field: str) -> float:
    """A field of its status, with that of the workers that read debug information for it."""

    def kib(member: Path, name: str) -> int:
        return sum(map(int, re.findall(rf"{name}:\s+(\d+)", (member / "status").read_text())))

    workers = [m for m in family(process)[1:] if (m / "comm").read_text() == "oplens-names\n"]
    # Their libraries are the process's own.
    return (kib(process, field) + sum(kib(w, field) - kib(w, "RssFile") for w in workers)) / 1024


def measure(command: Command) -> Cost:
    """Runs a command, and throws its output away.

    The kernel sums the CPU time of its children, but gives only the largest one's peak. So the sum
    of the command's and its workers' peaks is sampled meanwhile.
    """
    words = [str(word) for word in (program("measure"), WORK / "outer", *command)]
    peak_mib = 0.0
    with subprocess.Popen(
        words, cwd=WORK, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as run:
        while True:
            with suppress(subprocess.TimeoutExpired):
                errors = run.communicate(timeout=0.1)[1]
                break
            with suppress(OSError, IndexError):  # some process has just ended
                peak_mib = max(peak_mib, memory_mib(family(Path(f"/proc/{run.pid}"))[1], "VmHWM"))
    if run.returncode:
        raise RuntimeError(f"{command} failed: {errors.decode(errors='replace')}")
    cost = read_cost(WORK / "outer")
    return Cost(cost.wall, cost.cpu, max(cost.peak_mib, peak_mib))


def measure_around(profiler: Command, workload: Command) -> tuple[Cost, Cost]:
    """The costs of a whole profiling command, and of the workload within it."""
    whole = measure([*profiler, program("measure"), WORK / "inner", *workload])
    return whole, read_cost(WORK / "inner")


def median_cost(command: Command) -> Cost:
    return sorted((measure(command) for _ in range(REPEATS)), key=lambda c: c.wall)[REPEATS // 2]


def summary(*arguments: object) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(
        output(["opreport", "--summary", "--format=json", *arguments])
    )
    return result


def size_of(path: Path) -> int:
    return (
        sum(f.stat().st_size for f in path.rglob("*") if f.is_file())
        if path.is_dir()
        else path.stat().st_size
    )


def unprivileged(locked_kib: int) -> list[str]:
    """A prefix that runs a command as an ordinary user with that limit on locked memory."""
    drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    return ["prlimit", f"--memlock={locked_kib * 1024}", *(drop if os.geteuid() == 0 else [])]


def have(*commands: str) -> bool:
    missing = [command for command in commands if not shutil.which(command)]
    if missing:
        print(f"\nSkipped, for want of: {', '.join(missing)}")
    return not missing


def geometric_mean(values: Iterable[float]) -> float:
    return statistics.geometric_mean(values)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
