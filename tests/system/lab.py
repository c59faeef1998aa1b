"""Builds test programs, runs the commands as a user would, and reads their reports."""

import ctypes
import functools
import json
import os
import re
import resource
import secrets
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("OPLENS_BUILD", SOURCE / "build")).resolve()
PROGRAMS = SOURCE / "tests/programs"
FLAGS = "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread -D_GNU_SOURCE".split()
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
ROOT = os.geteuid() == 0
PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
HAS_PMU = any(Path("/sys/bus/event_source/devices").glob("cpu*"))
CRASHES = {-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE, -signal.SIGABRT}

needs_root = pytest.mark.skipif(not ROOT, reason="needs root")
needs_kernel = pytest.mark.skipif(not ROOT and PARANOID > 1, reason="may not sample the kernel")
needs_tracer = pytest.mark.skipif(
    not (BUILD / "oplens-tracer").exists(), reason="oplens was built without Valgrind"
)
needs_no_pmu = pytest.mark.skipif(HAS_PMU, reason="is about machines without a PMU")


def need(*commands):
    for command in commands:
        if not shutil.which(command):
            pytest.skip(f"{command} is not installed")


def need_compiler(*flags):
    """Asks with an empty program, so that a fault in one of ours is no reason to skip."""
    need("gcc")
    with tempfile.TemporaryDirectory() as directory:
        command = ["gcc", "-g", *flags, "-xc", "-", "-o", f"{directory}/empty"]
        if subprocess.run(command, input=b"int main(void) {}", capture_output=True).returncode:
            pytest.skip(f"gcc cannot build with {' '.join(flags)}")


@functools.cache
def watchpoint_refusal():
    """Why the kernel gives this process no hardware watchpoint, or None if it gives one."""
    perf_event_open, breakpoint_type, on_access = 298, 5, 3
    # disabled, exclude_kernel, exclude_hv; and remove_on_exec, which came with Linux 5.13
    flags = 1 | 1 << 5 | 1 << 6 | 1 << 36
    attr = struct.pack("<II32xQ4xIQQ", breakpoint_type, 72, flags, on_access, 4096, 1)
    numbers = map(ctypes.c_long, (0, -1, -1, 0))
    fd = ctypes.CDLL(None, use_errno=True).syscall(perf_event_open, attr, *numbers)
    return os.strerror(ctypes.get_errno()) if fd < 0 else os.close(fd)


def need_watchpoints():
    """Asks the kernel, so that a refusal by operf is no reason to skip."""
    if watchpoint_refusal():
        pytest.skip(f"this machine has no hardware watchpoints: {watchpoint_refusal()}")


def outside_data(name):
    """A file of the public recordings and traces, which are no part of the project."""
    if "OPLENS_TEST_DATA" not in os.environ:
        pytest.skip("OPLENS_TEST_DATA does not name the folder of public recordings")
    return Path(os.environ["OPLENS_TEST_DATA"]) / name


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Stacks(dict):
    """Folded stacks: the text of each, to its weight."""

    def weight(self, pattern=""):
        return sum(weight for stack, weight in self.items() if re.search(pattern, stack))

    def share(self, pattern, among=""):
        """The percentage that match, of those that match `among`."""
        chosen = Stacks({s: w for s, w in self.items() if re.search(among, s)})
        assert chosen, f"nothing matches {among} in {self}"
        return 100 * chosen.weight(pattern) / chosen.weight()


class Descendants:
    """
    All the processes that come from some commands, also those that have left their parent, their
    session and their environment. They inherit a random number as their limit on file locks, which
    Linux keeps but does not enforce.
    """

    RLIMIT_LOCKS = 10

    def __init__(self):
        self.mark = 1 << 62 | secrets.randbits(62)

    @contextmanager
    def marking(self):
        """What is started meanwhile belongs to them."""
        soft, hard = resource.getrlimit(self.RLIMIT_LOCKS)
        if hard == resource.RLIM_INFINITY:
            resource.setrlimit(self.RLIMIT_LOCKS, (self.mark, hard))
        try:
            yield
        finally:
            resource.setrlimit(self.RLIMIT_LOCKS, (soft, hard))

    def is_marked(self, pid):
        with suppress(OSError):
            return f" {self.mark} ".encode() in Path(f"/proc/{pid}/limits").read_bytes()
        return False

    def kill(self, pid):
        """Whether it was still running. The descriptor keeps its id from meaning another."""
        with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
            ending = select.poll()
            ending.register(process, select.POLLIN)
            if self.is_marked(pid) and not ending.poll(0):
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                return True
        return False

    def kill_all(self):
        """Whether none was left."""
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return not [pid for pid in pids if self.is_marked(pid) and self.kill(pid)]


class Lab:
    def __init__(self, directory):
        self.path = directory
        self.prefix = []
        self.children = []
        self.descendants = Descendants()
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("SUDO", "DEBUGINFOD"))}
        self.env["PATH"] = f"{BUILD}:{os.environ['PATH']}"
        self.env["XDG_CACHE_HOME"] = str(BUILD / "cache")

    def close(self):
        """Ends and awaits all that was started here, so that nothing writes any more."""
        wait_until(self.descendants.kill_all)
        for child in self.children:
            child.kill()
            child.wait()

    def use_copy_of_build(self):
        """The build tree may be closed to other users."""
        (self.path / "bin").mkdir()
        for command in BUILD.glob("o*"):
            if command.is_file():
                shutil.copy(command, self.path / "bin")
        self.env["PATH"] = f"{self.path}/bin:/usr/bin:/bin"

    def become_ordinary_user(self):
        if PARANOID > 2:
            pytest.skip("kernel.perf_event_paranoid forbids profiling")
        if ROOT:
            self.use_copy_of_build()
            self.prefix = NOBODY

    def words(self, command):
        return [str(word) for word in (*self.prefix, *command)]

    def run(self, *command, status=0, **options):
        options = {"cwd": self.path, "env": self.env, "timeout": 60, **options}
        with self.descendants.marking():
            done = subprocess.run(self.words(command), capture_output=True, text=True, **options)
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        is_ours = (BUILD / Path(command[0]).name).is_file()
        assert not (is_ours and done.returncode in CRASHES), done
        assert status is None or done.returncode == status, done.stderr
        return done

    def fails(self, *command, **options):
        """The message of a command that must exit with status 1."""
        return self.run(*command, status=1, **options).stderr

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        with self.descendants.marking():
            child = subprocess.Popen(
                self.words(command), cwd=self.path, env=self.env, text=True, **options
            )
        self.children.append(child)
        return child

    def build(self, source, *flags, name=None, compiler="gcc"):
        need(compiler)
        path = self.path / (name or Path(source).stem)
        source = PROGRAMS / (source if "." in str(source) else f"{source}.c")
        subprocess.run([compiler, *FLAGS, "-o", path, source, *flags], check=True, cwd=self.path)
        return path

    def report(self, *arguments):
        return self.run("opreport", *arguments).stdout

    def json(self, *arguments):
        return json.loads(self.report("--format=json", *arguments))

    def summary(self, *arguments):
        return self.json("--summary", *arguments)

    def samples_so_far(self, *arguments):
        done = self.run("opreport", "--summary", "--format=json", *arguments, status=None)
        return json.loads(done.stdout)["samples"] if done.returncode == 0 else 0

    def stacks(self, *arguments):
        lines = [
            line.rsplit(" ", 1) for line in self.report("--format=folded", *arguments).splitlines()
        ]
        assert len(lines) == len({stack for stack, _ in lines})
        return Stacks({stack: int(weight) for stack, weight in lines})

    def profile(self, *command):
        """Samples user-mode time, which the test programs control."""
        self.run("operf", "-e", "cpu-clock:u", *command)
        return self.stacks()


def assert_shares(stacks):
    """What the program `shares` must come to."""
    assert stacks.share(";main;a;b;spin", among="spin") == pytest.approx(75, abs=6)
    assert stacks.share(r"^[^;]+;_start;.*;main;(a;b|c);spin") > 93
