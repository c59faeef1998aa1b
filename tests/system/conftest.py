"""Fixtures, and the closing line."""

import shutil
import tempfile
from pathlib import Path

import pytest
from lab import Lab


@pytest.fixture
def lab():
    """An empty directory, with a space in its name, that any user may work in."""
    directory = Path(tempfile.mkdtemp(prefix="oplens test-"))
    directory.chmod(0o777)
    made = Lab(directory)
    yield made
    made.close()
    shutil.rmtree(directory)


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, skipped = len(stats.get("passed", [])), len(stats.get("skipped", []))
    failed = len(stats.get("failed", [])) + len(stats.get("error", []))
    print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
