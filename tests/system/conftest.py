"""Fixtures, and the closing line."""

import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from lab import Lab


# A shell ignores these in what it starts in the background, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def make_lab():
    """An empty directory, with a space in its name, that any user may work in."""
    directory = Path(tempfile.mkdtemp(prefix="oplens test-"))
    directory.chmod(0o777)
    made = Lab(directory)
    yield made
    made.close()
    shutil.rmtree(directory)


lab = pytest.fixture(make_lab, name="lab")
# For one recording that many tests look at.
shared_lab = pytest.fixture(make_lab, name="shared_lab", scope="class")


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, skipped = len(stats.get("passed", [])), len(stats.get("skipped", []))
    failed = len(stats.get("failed", [])) + len(stats.get("error", []))
    print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
