"""What Debian's patches to the kernel change, in the guests of `make check-kernels`."""

from pathlib import Path

import emulated  # noqa: F401
import pytest
from lab import NOBODY

LEVEL = Path("/proc/sys/kernel/perf_event_paranoid")


@pytest.fixture
def lab(lab):
    """At Debian's default level, which denies perf events to all but root."""
    LEVEL.write_text("3")
    yield lab
    LEVEL.write_text("2")


@pytest.mark.parametrize(
    "command, level",
    [
        ("operf touch ran", 2),
        ("operf --memory touch ran", 2),
        ("operf --redundancy touch ran", 2),
        ("operf --system-wide", 0),
        ("ocount touch ran", 2),
        ("ocount --system-wide", 0),
    ],
)
def test_an_ordinary_user_is_told_the_level_that_would_do(lab, command, level):
    message = lab.fails(*NOBODY, *command.split())
    assert "perf_event_paranoid is 3" in message and "seccomp" not in message
    assert f"sudo sysctl kernel.perf_event_paranoid={level}" in message
    assert not list(lab.path.iterdir())


def test_ophelp_says_why_nothing_can_be_used(lab):
    done = lab.run(*NOBODY, "ophelp", status=None)
    assert "perf_event_paranoid is 3" in done.stdout + done.stderr


@pytest.mark.parametrize("options", ["--as-user=nobody", "--redundancy"])
def test_root_records_although_it_is_confined(lab, options):
    lab.run("operf", *options.split(), lab.build("shares"), 400)
    assert lab.stacks("event:cpu-clock").weight(";main;a;b;spin") > 150e6
