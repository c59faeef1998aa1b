"""The collector and the daemon under ThreadSanitizer; `make check-threads` builds and runs this."""

import shutil
import signal
import time

import pytest
from lab import BUILD, needs_root, wait_until

THREADS = BUILD / "threads"


@pytest.fixture
def lab(lab):
    """Reports go to files, since the daemon has no standard error of its own."""
    assert b"__tsan_init" in (THREADS / "operf").read_bytes()
    reports = lab.path / "reports"
    reports.mkdir(mode=0o777), reports.chmod(0o777)
    lab.env["TSAN_OPTIONS"] = f"log_path='{reports}/tsan'"
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    lab.build("shares")
    yield lab
    found = "".join(report.read_text() for report in reports.iterdir())
    assert not found, found


@pytest.mark.parametrize("mode", ["-F5000", "--memory", "--redundancy", "--off-cpu"])
def test_operf(lab, mode):
    """With several processes at once, and a session that is removed under it."""
    script = "./shares 500 & for i in 1 2 3 4; do ./shares 50; done; rm -r oprofile_data; "
    lab.run(THREADS / "operf", mode, "sh", "-c", script + "./shares 700; wait")
    assert lab.stacks("event:cpu-clock,cycles").weight(";main;a;b;spin")


@needs_root
def test_the_daemon_with_its_keeper_and_publisher(lab):
    settings = "--session-dir=oprofile_data --off-cpu --compact-after=2s --pprof-every=1s"
    lab.run("opcontrol", *settings.split())
    daemon = lab.start(THREADS / "oprofiled", "--verbose")
    wait_until(lambda: "Daemon running" in lab.run("opcontrol", "--status").stdout)
    lab.start("./shares", 60000)
    current = lab.path / "oprofile_data/samples/current"

    def has_compacted():
        return any(part.read_bytes()[-40:-39] == b"\5" for part in current.glob("*.oplens"))

    wait_until(has_compacted)
    wait_until(lambda: any(lab.path.glob("oprofile_data/pprof/*.pb.gz")))
    for action in "--dump", "--save=first", "--stop", "--start", "--reset":
        lab.run("opcontrol", action)
        daemon.send_signal(signal.SIGHUP)
        time.sleep(0.3)
    shutil.move(lab.path / "oprofile_data", lab.path / "moved")
    lab.run("opcontrol", "--dump")
    lab.run("./shares")
    lab.run("opcontrol", "--shutdown")
    assert daemon.wait(30) == 0
    assert lab.stacks(f"image:{lab.path}/shares").weight(";main;a;b;spin")
