"""The fixture that the other tests rely on."""

import select
import subprocess

from lab import Lab


def test_closing_ends_what_was_started_there_and_nothing_else(lab):
    inner = Lab(lab.path)
    bystander = lab.start("sleep", 60)
    shell = inner.start("sh", "-c", "env -i setsid sleep 60 &", stderr=subprocess.DEVNULL)
    assert shell.wait(30) == 0 and not select.select([shell.stdout], [], [], 0)[0]
    inner.close()
    assert select.select([shell.stdout], [], [], 0)[0], "the orphan still holds the pipe"
    assert bystander.poll() is None
