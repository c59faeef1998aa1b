"""CPU 1 really goes off and on line, so these run only in the guests of `make check-kernels`."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from emulated import SECOND_CPU
from lab import NOBODY, wait_until
from test_count import is_about, rows
from test_transparency import Reader

SPIN_MS = 400
OPERF = ["operf", "-F", 199]


def switch(state):
    SECOND_CPU.write_text({"off": "0", "on": "1"}[state])


@pytest.fixture(autouse=True)
def off_line_afterwards():
    yield
    switch("off")


@contextmanager
def stopped(*pids):
    """What happens meanwhile falls between two of their looks for CPUs."""
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    for task in [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]:
        wait_until(lambda: not task.exists() or ") T" in (task / "stat").read_text())
    yield
    for pid in pids:
        os.kill(pid, signal.SIGCONT)


def summary(lab, session):
    return lab.summary(f"--session-dir={session}")


def late_ms(lab, session):
    return summary(lab, session)["late_cpu_ms"]


class Shell:
    """A shell that is the command of a tool, and does as it is told."""

    def __init__(self, lab, *tool):
        self.tool = lab.start(*tool, "sh", stdin=subprocess.PIPE)
        self.out = Reader(self.tool.stdout.fileno())
        self.pid = int(self.do("echo $$"))

    def do(self, line):
        print(f"{line}\necho did it", file=self.tool.stdin, flush=True)
        return self.out.until("did it\n").removesuffix("did it\n")

    def end(self):
        errors = self.tool.communicate("exit\n", timeout=60)[1]
        assert self.tool.returncode == 0, errors
        return errors


def attach(lab, *options):
    operf = lab.start(*OPERF, *options)
    assert "kill -SIGINT" in operf.stdout.readline()
    return operf


def finish(tool):
    tool.send_signal(signal.SIGINT)
    output, errors = tool.communicate(timeout=60)
    assert tool.returncode == 0, errors
    return output, errors


class TestSampling:
    """Four recordings watch one shell. CPU 1 comes on line, and later goes and comes again."""

    WHOLE_CPUS = ["daemon", "system"]
    PROGRAMS = ["first", "again", "older", "unseen"]
    SESSIONS = [*WHOLE_CPUS, "command", "pid"]

    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        lab = shared_lab
        for name in self.PROGRAMS:
            shutil.copy(lab.build("shares"), lab.path / name)
        lab.run("mkfifo", "-m", "666", "older.go", "unseen.go", "unseen.ready")
        lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
        switch("off")
        # The rates differ, so that no recording's ticks keep falling in another's interrupts.
        lab.run("opcontrol", "--session-dir=daemon", "--frequency=211", "--start")
        system = attach(lab, "-d", "system", "-F", 223, "--system-wide")
        shell = Shell(lab, *NOBODY, *OPERF, "-d", "command")
        shell.do(f"(read x <older.go; exec taskset -c 1 ./older {SPIN_MS}) &")
        pid = attach(lab, "-d", "pid", "-F", 233, "--pid", shell.pid)

        daemon = int((lab.path / "daemon/lock").read_text())
        with stopped(daemon, system.pid, shell.tool.pid, pid.pid):
            switch("on")
            # No record tells of this child, which is forked on the new CPU.
            child = f"(echo >unseen.ready; read x <unseen.go; exec ./unseen {SPIN_MS}); true"
            shell.do(f"taskset -c 1 sh -c '{child}' & read x <unseen.ready")
        for session in self.SESSIONS:
            wait_until(lambda: late_ms(lab, session))
        shell.do(f"echo >older.go; echo >unseen.go; wait; taskset -c 1 ./first {SPIN_MS}")

        lab.first_late_ms = {session: late_ms(lab, session) for session in self.SESSIONS}
        with stopped(daemon, system.pid):
            switch("off"), switch("on")
        for session in self.WHOLE_CPUS:
            wait_until(lambda: late_ms(lab, session) > lab.first_late_ms[session])
        shell.do(f"taskset -c 1 ./again {SPIN_MS}")

        switch("off")  # and a recording ends well without it
        finish(system), finish(pid), shell.end(), lab.run("opcontrol", "--shutdown")
        return lab

    def spun_ms(self, lab, session, end=""):
        stacks = lab.stacks(f"--session-dir={session}", "cpu:1")
        pattern = f"_start;.*;main;(a;b|c);spin{end}"
        return {name: stacks.weight(f"^{name};{pattern}") / 1e6 for name in self.PROGRAMS}

    @pytest.mark.parametrize("session", SESSIONS)
    def test_each_sample_arrives_once_with_its_callers(self, lab, session):
        expected = dict.fromkeys(self.PROGRAMS, SPIN_MS)
        if session == "pid":
            expected["older"] = 0  # it was there before we attached
        if session == "command":
            # An ordinary user samples user mode alone. While the other emulated CPU is busy, this
            # one spends much of its turns in interrupts.
            expected = self.spun_ms(lab, "system", end="$")
        assert self.spun_ms(lab, session) == pytest.approx(expected, rel=0.4)
        assert summary(lab, session)["lost"] == 0

    @pytest.mark.parametrize("session", SESSIONS)
    def test_the_time_without_samples_is_said(self, lab, session):
        seconds = late_ms(lab, session) / 1e3
        said = re.search(
            r"came on line went unsampled for up to ([\d.]+) s",
            lab.run("opreport", f"--session-dir={session}").stderr,
        )
        assert float(said[1]) == pytest.approx(seconds, abs=0.1)
        if session not in self.WHOLE_CPUS:  # a task's events outlive a CPU's absence
            assert late_ms(lab, session) == lab.first_late_ms[session]


def test_a_thread_that_runs_on_a_new_cpu_is_not_taken_to_wait(lab):
    lab.build("shares")
    switch("off")
    shell = Shell(lab, *OPERF, "--off-cpu")
    pid = int(shell.do("./shares 600000 & echo $!"))
    with stopped(shell.tool.pid):
        switch("on")
        # Nothing then takes the CPU from it, so no switch tells that it runs.
        os.sched_setaffinity(pid, {1})
        os.sched_setscheduler(pid, os.SCHED_FIFO, os.sched_param(1))
    wait_until(lambda: late_ms(lab, "oprofile_data"))
    before = lab.stacks(f"tgid:{pid}").weight()
    wait_until(lambda: lab.stacks(f"tgid:{pid}").weight() > before + 1e9)
    shell.do("kill $!; wait")
    shell.end()
    rows = lab.json("--schedule", f"tgid:{pid}")["rows"]
    run_ns = sum(row["run_ns"] for row in rows if row["kind"] == "thread")
    assert run_ns > 0.8 * lab.stacks(f"tgid:{pid}").weight()


def test_a_cpu_that_cannot_be_sampled_is_named_and_tried_again(lab):
    switch("off")
    shell = Shell(lab, *NOBODY, *OPERF)
    level = Path("/proc/sys/kernel/perf_event_paranoid")
    level.write_text("3")
    try:
        switch("on")
        Reader(shell.tool.stderr.fileno()).until("CPU 1 came on line, but cannot be sampled")
    finally:
        level.write_text("2")
    lab.build("shares")
    shell.do(f"sleep 2; taskset -c 1 ./shares {SPIN_MS}")
    shell.end()
    assert "CPU 1 came on line, but cannot" in lab.run("opreport").stderr
    assert lab.stacks("cpu:1").weight(";main;a;b;spin")


class TestCounting:
    """`counted` takes 7000 page faults."""

    def start(self, lab, *options):
        ocount = lab.start("ocount", "-b", "-e", "page-faults", *options)
        ocount.errors = Reader(ocount.stderr.fileno())
        ocount.errors.until("to stop counting")
        return ocount

    def test_cpus(self, lab):
        lab.build("counted")
        switch("on")
        listed = self.start(lab, "-c", "-C", "1")
        lab.run("taskset", "-c", 1, "./counted", input="")
        switch("off")
        every, first = self.start(lab, "-c", "-s"), self.start(lab, "-c", "-C", "0")
        for _ in range(2):
            with stopped(listed.pid, every.pid):
                switch("off"), switch("on")
            for ocount in (listed, every):
                ocount.errors.until(r"CPU 1 came on line, and went uncounted for up to \d+ ms")
            lab.run("taskset", "-c", 1, "./counted", input="")
        switch("off")
        for ocount, runs in ((listed, 3), (every, 2)):
            cpu, _, count, percent = rows(finish(ocount)[0])[-1]
            assert (cpu, percent) == ("1", "100.00")
            assert 7000 * runs <= int(count) < 7000 * (runs + 1)
        output, errors = finish(first)
        assert [row[0] for row in rows(output)] == ["0"] and "on line" not in errors

    def test_a_command(self, lab):
        lab.build("counted")
        switch("off")
        shell = Shell(lab, "ocount", "-b", "-f", "counts", "-e", "page-faults")
        switch("on")
        shell.do("taskset -c 1 ./counted </dev/null")
        assert "on line" not in shell.end()
        assert is_about(rows((lab.path / "counts").read_text())[0][1], 7000)
