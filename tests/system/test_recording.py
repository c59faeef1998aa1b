"""operf: its targets, its limits, and every way in which a run can end."""

import errno
import os
import pty
import re
import signal
import subprocess
import time

import pytest
from lab import PARANOID, ROOT, assert_shares, needs_root, wait_until
from quick import RATE


def stop(operf, number=signal.SIGINT):
    operf.send_signal(number)
    return operf.wait(60)


def test_messages_and_the_commands_own_streams(lab):
    done = lab.run("operf", "-g", "-l", "sh", "-c", "cat; echo $0", "-e", input="in\n")
    assert done.stdout == "in\n-e\n"
    assert done.stderr == "operf: Profiler started\n\nProfiling done.\n"
    assert "Nr. samples:" in (lab.path / "oprofile_data/samples/operf.log").read_text()


def test_the_command_inherits_nothing_of_ours(lab):
    script = "ulimit -Sn; ulimit -Sl; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    limits = ["prlimit", "--nofile=900:", "--memlock=65536:"]
    assert (
        lab.run(*limits, "operf", "sh", "-c", script).stdout
        == lab.run(*limits, "sh", "-c", script).stdout
    )


@pytest.mark.parametrize(
    "ending, status", [("exit 3", 3), ("kill -ABRT $$", 134), ("kill -KILL $$", 137)]
)
def test_a_failing_command_leaves_a_session(lab, ending, status):
    lab.build("shares")
    lab.run("operf", "sh", "-c", f"./shares 160; {ending}", status=status)
    assert_shares(lab.stacks("process:shares"))
    assert not lab.summary()["notes"]


@pytest.mark.parametrize(
    "number, to_group", [(signal.SIGINT, True), (signal.SIGINT, False), (signal.SIGTERM, False)]
)
def test_signals_end_the_run_cleanly(lab, number, to_group):
    operf = lab.start("operf", lab.build("shares"), 60000, start_new_session=True)
    wait_until(lambda: lab.samples_so_far() > 50)
    (os.killpg if to_group else os.kill)(operf.pid, number)
    assert operf.wait(30) == (-number if number == signal.SIGINT else 128 + number)
    assert lab.stacks().share(";main;a;b;spin") > 85 and not lab.summary()["notes"]


def test_killing_operf_loses_little_and_spares_the_program(lab):
    lab.build("shares")
    script = "until [ -e killed ]; do ./shares 20; sleep 0.1; done; echo finished"
    operf = lab.start("operf", "sh", "-c", script)
    wait_until(lambda: lab.samples_so_far() > 0)
    time.sleep(2.2)
    killed = time.time()
    stop(operf, signal.SIGKILL)
    (lab.path / "killed").touch()
    assert operf.stdout.read() == "finished\n"
    summary = lab.summary()
    assert summary["start_us"] / 1e6 + summary["seconds"] > killed - 2
    assert "ends abruptly" in str(summary["notes"])
    assert lab.stacks("process:shares").share(";main;(a;b|c);spin") > 80
    lab.run("operf", "true")


def test_sessions_rotate_append_and_survive_failed_starts(lab):
    shares, inlined = lab.build("shares"), lab.build("inlined")
    lab.run("operf", shares), lab.run("operf", inlined)
    assert "No such file" in lab.fails("operf", "./missing")
    assert "write ./shares" in lab.fails("operf", "shares")
    lab.fails("operf", "-e", "nonsense", shares)
    assert sorted(os.listdir(lab.path / "oprofile_data/samples")) == [
        "current",
        "operf.log",
        "previous",
    ]
    assert (
        lab.stacks().share("^inlined") == 100
        and lab.stacks("session:previous").share("^shares") == 100
    )
    lab.run("operf", "--append", "-F", 2000, shares, 150)
    assert lab.stacks().share("^shares") == pytest.approx(50, abs=8)  # by period, not by samples
    assert (
        lab.stacks("session:current,previous").weight()
        == lab.stacks().weight() + lab.stacks("session:previous").weight()
    )


def test_a_full_disk_keeps_what_was_written(lab):
    lab.build("shares")
    done = lab.run(
        "prlimit", "--fsize=1800", "operf", "sh", "-c", "./shares 1000; echo finished", status=2
    )
    assert "--session-dir" in done.stderr and done.stdout == "finished\n"
    assert lab.samples_so_far() > 0


def test_brief_processes(lab):
    lab.build("shares")
    stacks = lab.profile("sh", "-c", "for i in $(seq 100); do ./shares 3; done")
    assert stacks.share("^shares;_start;.*;main;", among="spin") == 100
    assert stacks.weight("spin") > 100 * 1.5e6


def test_a_parent_of_brief_children_keeps_its_time(lab):
    """On one CPU, where the kernel would hand its events to each child."""
    cpu = min(os.sched_getaffinity(0))
    program = lab.build("stacks")
    done = lab.run("operf", "-e", "cpu-clock", "taskset", "-c", cpu, program, "spawns")
    assert lab.stacks().weight(";main;spawns") / 1e6 > 0.4 * float(done.stdout)


def test_bursts_weigh_what_their_clock_says(lab):
    done = lab.run("operf", *RATE, lab.build("stacks"), "bursts")
    assert lab.stacks().share(";in_bursts") == pytest.approx(float(done.stdout), abs=12)


def test_an_ordinary_user(lab):
    program = lab.build("shares")
    lab.become_ordinary_user()
    lab.run("operf", program)
    assert_shares(lab.stacks())
    assert ("user mode only" in lab.report()) == (PARANOID == 2)
    if PARANOID > 0:
        assert "perf_event_paranoid=0" in lab.fails("operf", "--system-wide")
    if PARANOID > 1:
        assert "perf_event_paranoid=1" in lab.fails("operf", "-e", "cs", program)
    assert "another user's" in lab.fails("operf", "--pid", 1)


def become_sole_user(lab):
    """All of a user's profilers share one allowance of locked memory."""
    if PARANOID < 0:
        pytest.skip("kernel.perf_event_paranoid=-1 lifts the limit on locked memory")
    lab.become_ordinary_user()
    if ROOT:
        number = 100000 + os.getpid()
        lab.prefix = ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]
    elif "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("other tests use up this user's locked memory")


def test_small_rings_shrink_the_copy_and_two_profilers_fit(lab):
    program = lab.build("shares")
    become_sole_user(lab)
    lab.run("prlimit", "--memlock=0", "operf", program)
    summary = lab.summary()
    assert 8192 < summary["stack_copy"] < 60000 and "shrunk" in str(summary["notes"])
    assert_shares(lab.stacks())
    assert "locked memory" in lab.fails(
        "prlimit", "--memlock=0", "operf", "operf", "-d", "inner", "true"
    )
    lab.run("operf", "operf", "-d", "inner", program)
    assert_shares(lab.stacks("--session-dir=inner"))


def test_losses_are_counted_and_mappings_read_again(lab):
    library = lab.build("plugin", "-shared", "-fPIC", name="plugin.so")
    other = lab.build("plugin", "-shared", "-fPIC", "-DNAME=other", "-DFRAME=900", name="other.so")
    loader = lab.build("loader")
    become_sole_user(lab)
    lab.run("prlimit", "--memlock=0", "operf", loader, "stop", library, other)
    assert lab.summary()["lost"] > 300
    assert "were lost" in lab.run("opreport").stderr
    stacks = lab.stacks()
    assert stacks.weight(";main;use;run;work") > 0.6 * stacks.weight() and not stacks.weight(
        "other"
    )


@pytest.mark.parametrize("code", [errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOSYS])
def test_seccomp_is_named(lab, code):
    message = lab.fails(lab.build("deny"), code, "operf", "true")
    assert "seccomp" in message and "paranoid" not in message


def test_a_forbidding_sysctl_is_named(lab):
    """A filter answers as such a kernel would, and a private mount shows the level."""
    (lab.path / "level").write_text("3\n")
    show = ["unshare", "-Urm", "sh", "-c"]
    mount = "mount --bind level /proc/sys/kernel/perf_event_paranoid"
    if lab.run(*show, mount, status=None).returncode:
        pytest.skip("namespaces cannot be made here")
    lab.build("deny", "-DAS_THE_KERNEL")
    message = lab.fails(*show, f"{mount} && ./deny {errno.EACCES} operf true")
    assert "paranoid is 3" in message and "paranoid=2" in message and "seccomp" not in message


def cpu_seconds(pid):
    fields = open(f"/proc/{pid}/stat").read().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_attaching_to_many_threads(lab):
    crowd = lab.start(lab.build("crowd"), 2000)
    crowd.stdout.readline()
    assert "open files" in lab.fails("prlimit", "--nofile=1024", "operf", "--pid", crowd.pid)
    operf = lab.start("prlimit", "--nofile=1024:", "operf", "-e", "cpu-clock", "--pid", crowd.pid)
    assert f"kill -SIGINT {operf.pid}" in operf.stdout.readline()
    before = cpu_seconds(crowd.pid)
    wait_until(lambda: cpu_seconds(crowd.pid) > before + 1)
    crowd.send_signal(signal.SIGSTOP)
    used = cpu_seconds(crowd.pid) - before
    assert stop(operf) == 0
    stacks = lab.stacks()
    assert stacks.weight() / 1e9 == pytest.approx(used, rel=0.2)
    assert (
        stacks.share("^crowd;.*clone3?;.*;steady") > 25
        and stacks.share("^crowd;.*clone3?;.*;brief") > 25
    )


@needs_root
def test_system_wide(lab):
    earlier = lab.start(lab.build("crowd"))
    earlier.stdout.readline()
    operf = lab.start("operf", "--system-wide")
    operf.stdout.readline()
    lab.run(lab.build("shares"))
    assert stop(operf, signal.SIGTERM) == 0
    assert_shares(lab.stacks(f"image:{lab.path}/shares"))
    assert lab.stacks(f"tgid:{earlier.pid}").share("^crowd;.*clone3?;.*;(steady|brief)") > 90
    assert {
        part.stat().st_mode & 0o777 for part in lab.path.glob("oprofile_data/samples/current/*")
    } == {0o600}


@needs_root
def test_sudo_gives_the_session_to_its_user(lab):
    lab.build("shares")
    lab.env.update(SUDO_UID="65534", SUDO_GID="65534", KEPT="kept")
    assert (
        lab.run("operf", "--as-user", "sh", "-c", "./shares; echo $(id -u) $KEPT").stdout
        == "65534 kept\n"
    )
    lab.become_ordinary_user()
    assert_shares(lab.stacks("process:shares"))
    lab.run("operf", "true"), lab.run("operf", "true")


def test_links_in_a_session_directory_are_not_followed(lab):
    (lab.path / "precious").mkdir(), (lab.path / "oprofile_data/samples/current").mkdir(
        parents=True
    )
    (lab.path / "precious/file").write_text("mine")
    (lab.path / "oprofile_data/samples/previous").symlink_to(lab.path / "precious")
    (lab.path / "oprofile_data/samples/operf.log").symlink_to(lab.path / "precious/file")
    lab.run("operf", "true")
    assert (lab.path / "precious/file").read_text() == "mine"


def test_a_terminal_gets_a_status_line_and_a_digest(lab):
    ours, theirs = pty.openpty()
    lab.env["TERM"] = "xterm"
    lab.start(
        "setsid",
        "--ctty",
        "operf",
        "-d",
        "my data",
        "sh",
        "-c",
        f"./{lab.build('shares').name}; for i in $(seq 300); do [ -e seen ] || sleep 0.1; done",
        stdin=theirs,
        stdout=subprocess.DEVNULL,
        stderr=theirs,
    )
    os.close(theirs)
    text = ""
    while "Profiling done" not in text:
        assert (more := os.read(ours, 4096)), text
        text += more.decode()
        if re.search(r"\[operf: \d+ s, \d+ samples, \d+ lost\]", text):
            (lab.path / "seen").touch()
    os.close(ours)
    assert (lab.path / "seen").exists()
    assert (
        re.search(r"\d%  spin  \(shares\)", text)
        and "opreport --session-dir='my data' --tree" in text
    )


@pytest.mark.parametrize(
    "arguments, words",
    [
        ([], "exactly one"),
        (["-s", "true"], "exactly one"),
        (["-F", "0", "true"], "from 1 to"),
        (["-F", "900000", "true"], "perf_event_max_sample_rate"),
        (["-p", "x"], "wants a number"),
        (["-p", "4194303"], "no process"),
        (["-d", "/proc/x", "true"], "--session-dir"),
        (["--help"], "--system-wide"),
    ],
)
def test_usage_errors(lab, arguments, words):
    assert words in lab.fails("operf", *arguments)
