"""The installed commands and unit, in the guests of `make check-kernels`, where systemd is init."""

import os
import shutil
import signal
from pathlib import Path

import emulated
import pytest
from lab import BUILD, NOBODY, assert_shares, wait_until
from test_malformed import descendants
from test_privilege import assert_confined, status_of
from test_upkeep import kill_broker

STAGED = BUILD / "staged"
UNIT = "oprofiled.service"
SESSION = "--session-dir=/var/lib/oprofile"
DAEMONRC = Path("/root/.oprofile/daemonrc")


def installed(name):
    return Path("/", next(STAGED.rglob(name)).relative_to(STAGED))


@pytest.fixture(scope="module", autouse=True)
def installation():
    prefix = installed("bin/oprofiled").parents[1]
    prefix.mkdir(parents=True, exist_ok=True)
    emulated.run("mount", "-t", "overlay", "-o", f"lowerdir={STAGED}{prefix}:{prefix}", "x", prefix)
    emulated.run("systemctl", "enable", installed(UNIT))
    yield
    emulated.run("systemctl", "disable", UNIT)
    emulated.run("umount", "--lazy", prefix)


@pytest.fixture
def lab(lab):
    lab.env["PATH"] = f"{installed('bin/oprofiled').parent}:/usr/bin:/usr/sbin"
    DAEMONRC.parent.mkdir(exist_ok=True)
    DAEMONRC.write_text("FREQUENCY=299\n")
    lab.build("shares")
    yield lab
    lab.run("systemctl", "stop", UNIT), lab.run("systemctl", "reset-failed")
    lab.run("opcontrol", "--deinit")
    shutil.rmtree("/var/lib/oprofile", ignore_errors=True)


def show(lab, name, unit=UNIT):
    return lab.run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()


def start(lab):
    lab.run("systemctl", "start", UNIT)
    return int(show(lab, "MainPID"))


def status(lab):
    return lab.run("opcontrol", "--status").stdout.splitlines()[0]


def journal(lab, unit):
    lab.run("journalctl", "--sync")
    return lab.run("journalctl", "-o", "cat", "-u", unit).stdout


def spun_ms(lab):
    return lab.stacks(SESSION, "process:shares").weight(";main;(a;b|c);spin") / 1e6


def test_it_samples_once_started_and_obeys_opcontrol(lab):
    assert Path("/etc/systemd/system/multi-user.target.wants", UNIT).exists()
    pid = start(lab)
    assert status(lab) == f"Daemon running: pid {pid}"
    assert "active (running)" in lab.run("systemctl", "status", UNIT).stdout
    lab.run(*NOBODY, "./shares", 600), lab.run(*NOBODY, "opcontrol", "--dump")
    assert_shares(lab.stacks(SESSION, "process:shares"))
    assert lab.stacks(SESSION).weight(";do_syscall_64;")
    lab.run("opcontrol", "--stop")
    assert status(lab) == f"Daemon paused: pid {pid}"
    assert lab.run("opcontrol", "--start").stdout == "Profiler running.\n"
    lab.run("opcontrol", "--save=kept"), lab.run("opcontrol", "--shutdown")
    wait_until(lambda: show(lab, "ActiveState") == "inactive")
    assert (show(lab, "Result"), show(lab, "NRestarts")) == ("success", "0")
    assert_shares(lab.stacks(SESSION, "session:kept", "process:shares"))


def test_stopping_writes_everything_and_leaves_nothing(lab):
    pid = start(lab)
    family = [pid, *descendants(pid)]
    lab.run("./shares", 400), lab.run("systemctl", "stop", UNIT)
    assert show(lab, "Result") == "success" and status(lab) == "Daemon not running"
    assert not [each for each in family if Path(f"/proc/{each}/fd/0").exists()]
    assert spun_ms(lab) == pytest.approx(400, rel=0.3)
    assert "abruptly" not in str(lab.summary(SESSION)["notes"])


@pytest.mark.parametrize("victim", ["daemon", "broker"])
def test_it_is_restarted_after_a_kill_and_carries_on(lab, victim):
    pid = start(lab)
    lab.run("./shares", 300), lab.run("opcontrol", "--dump")
    os.kill(pid, signal.SIGKILL) if victim == "daemon" else kill_broker(pid)
    wait_until(lambda: show(lab, "NRestarts") == "1" and show(lab, "SubState") == "running")
    assert status(lab) == f"Daemon running: pid {show(lab, 'MainPID')}"
    lab.run("./shares", 300), lab.run("opcontrol", "--dump")
    assert spun_ms(lab) == pytest.approx(600, rel=0.25)


def test_a_start_that_fails_says_so(lab):
    DAEMONRC.write_text("KEPE=1d\n")
    assert "failed" in lab.fails("systemctl", "start", UNIT)
    assert "daemonrc, line 1" in journal(lab, UNIT)


def test_it_gives_up_beside_a_daemon_that_opcontrol_started(lab):
    lab.run("opcontrol", "--start")
    before = status(lab)
    lab.fails("systemctl", "start", UNIT)
    wait_until(lambda: show(lab, "ActiveState") == "failed", 60)
    assert status(lab) == before and "running already" in journal(lab, UNIT)


def test_its_restrictions_hold_and_cost_no_names(lab):
    pid = start(lab)
    assert_confined(pid)
    family = [status_of(Path(f"/proc/{each}")) for each in descendants(pid)]
    (broker,) = [each for each in family if each["Name"] == "oplens-broker"]
    assert broker["Seccomp"] == "2"  # by the unit alone
    cap_net_admin, cap_sys_module = 1 << 12, 1 << 16
    assert not int(broker["CapBnd"], 16) & (cap_net_admin | cap_sys_module)

    # A service with a user, a /tmp and a view of the files of its own.
    shutil.copy(lab.path / "shares", "/run/shares")
    sandbox = ["-pUser=nobody", "-pPrivateTmp=yes", "-pProtectSystem=strict", "-pType=oneshot"]
    script = "cp /run/shares /tmp/private && chmod 700 /tmp/private && /tmp/private 1500"
    lab.run("systemd-run", "--unit=sandboxed", *sandbox, "sh", "-c", script)
    lab.run("opcontrol", "--dump")
    assert_shares(lab.stacks(SESSION, "cgroup:sandboxed.service", "process:private"))


def test_it_samples_a_cpu_that_comes_on_line(lab):
    """The new ring is locked memory, of a process that is no longer root."""
    start(lab)
    emulated.SECOND_CPU.write_text("1")
    try:
        lab.run("opcontrol", "--dump")
        lab.run("taskset", "-c", 1, "./shares", 400), lab.run("opcontrol", "--dump")
    finally:
        emulated.SECOND_CPU.write_text("0")
    assert spun_ms(lab) == pytest.approx(400, rel=0.3)


@pytest.mark.parametrize(
    "tool, kill_mode, user",
    [
        ("operf", "control-group", "root"),
        ("operf", "mixed", "nobody"),
        ("ocount", "control-group", "root"),
    ],
)
def test_a_stopped_service_gets_one_sigterm_and_its_time(lab, tool, kill_mode, user):
    (lab.path / "service").write_text(
        "trap 'echo TERM >>events; stopping=1' TERM\n"
        "echo ready >events\n"
        "until [ $stopping ]; do read -t 0.1 <>fifo; done\n"
        "./shares 400; read -t 2.5 <>fifo; echo saved >>events\n"
    )
    lab.run("mkfifo", "-m", "666", "fifo")
    unit, events = f"{tool}-{kill_mode}-{user}.service", lab.path / "events"
    settings = [f"-pKillMode={kill_mode}", f"-pUser={user}", f"-pWorkingDirectory={lab.path}"]
    lab.run("systemd-run", f"--unit={unit}", *settings, installed(f"bin/{tool}"), "bash", "service")
    wait_until(events.exists)
    lab.run("systemctl", "stop", unit)
    assert events.read_text().split() == ["ready", "TERM", "saved"]
    assert show(lab, "Result", unit) == "success"
    if tool == "ocount":
        assert "Event counts (actual)" in journal(lab, unit)
    else:
        assert "Profiling done" in journal(lab, unit)
        assert_shares(lab.stacks("process:shares"))


def test_detaching_leaves_a_service_running(lab):
    settings = ["--unit=detached", f"-pWorkingDirectory={lab.path}"]
    script = "./shares 400; touch spun; exec sleep 600"
    lab.run("systemd-run", *settings, installed("bin/operf"), "sh", "-c", script)
    wait_until((lab.path / "spun").exists)
    lab.run("operf", "--detach", show(lab, "MainPID", "detached"))
    assert_shares(lab.stacks("process:shares"))
    assert show(lab, "SubState", "detached") == "running"
    lab.run("systemctl", "stop", "detached")
