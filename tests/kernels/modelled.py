"""For the tests in a guest: which model this is, its true counts, and the machine's settings."""

import os
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Optional

import pytest

PROGRAMS = Path(os.environ["OPLENS_BUILD"]) / "tests/kernels/programs"
MODEL = "".join(re.findall(r"pmu_model=(\w+)", Path("/proc/cmdline").read_text()))
KERNEL = tuple(int(number) for number in os.uname().release.split(".")[:2])
IS_AMD = MODEL.startswith("zen")
COUNTS = Path("/proc/pmu_model")


def only_on(*models: str) -> pytest.MarkDecorator:
    """Takes the starts of models' names, as in only_on("zen", "hybrid")."""
    return pytest.mark.skipif(not MODEL.startswith(models), reason=f"is about {', '.join(models)}")


def watch(program: Path) -> Path:
    """Starts the true counts afresh, for the tasks that bear the program's name."""
    COUNTS.write_text(program.name)
    return program


def true_count(
    event: str, user: bool = True, kernel: bool = True, cpu: Optional[int] = None
) -> int:
    """The events are those of model/truth.c."""
    rows = [line.split() for line in COUNTS.read_text().splitlines() if line.split()[0] == event]
    assert rows, f"the model has no event {event}"
    return sum(
        user * int(in_user) + kernel * int(in_kernel)
        for _, where, in_user, in_kernel in rows
        if cpu in (None, int(where))
    )


@contextmanager
def setting(name: str, value: int) -> Iterator[None]:
    """Changes kernel.NAME for a while."""
    path = Path("/proc/sys/kernel") / name
    before = path.read_text()
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)
