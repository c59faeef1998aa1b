"""A program that works alone works the same with the agent in it, or the agent steps aside."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from lab import NOBODY, need, need_watchpoints, needs_root, wait_until

MODES = ["--memory", "--redundancy"]
UNSUPPORTED = 77
REBOOT, REMAP_FILE_PAGES = 169, 216
PYTHON = "/usr/bin/python3"


def operf(lab, mode, *command, **options):
    if mode == "--redundancy":
        need_watchpoints()
    return lab.run("operf", mode, "-F", 3000, *command, **options)


def notes(lab):
    return " ".join(lab.summary()["notes"])


def assert_same(lab, mode, *command):
    alone = lab.run(*command, status=None)
    if alone.returncode == UNSUPPORTED:
        pytest.skip("this user or kernel may not do that")
    assert alone.returncode == 0, alone.stderr
    done = operf(lab, mode, *command)
    assert done.stdout == alone.stdout and "ld.so" not in done.stderr


def assert_recorded(lab, mode):
    assert "stepped aside" not in notes(lab)
    event = "allocated-bytes" if mode == "--memory" else "loaded-bytes"
    assert lab.stacks(f"event:{event}").weight()


@pytest.mark.parametrize("mode", MODES)
class TestConfined:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("confined", "-Wl,-z,now")
        shared_lab.become_ordinary_user()
        return shared_lab

    @pytest.mark.parametrize(
        "case,note",
        [
            ("by_prctl", "1 process: .* seccomp filter"),
            ("by_seccomp", "1 process: .* seccomp filter"),
            ("strict", "1 process: .* seccomp filter"),
            ("tsync", "1 process: .* seccomp filter"),
            ("forked", "2 processes: .* seccomp filter"),
            ("inherited", "because of a seccomp filter"),
            ("namespaces", "1 forked process in another PID"),
            ("jailed", "1 forked process .* without /proc"),
            ("locked", "ulimit -l"),
            ("locked_threads", "ulimit -l"),
        ],
    )
    def test_the_agent_steps_aside_and_says_why(self, lab, mode, case, note):
        assert_same(lab, mode, "./confined", case)
        assert re.search(note, notes(lab))

    @pytest.mark.parametrize(
        "case",
        "harmless descriptors no_stack tiny_stack together disarmed overflow trapping".split(),
    )
    def test_the_agent_stays(self, lab, mode, case):
        assert_same(lab, mode, "./confined", case)
        if mode == "--redundancy" or case == "harmless":
            assert_recorded(lab, mode)

    @pytest.mark.parametrize(
        "flags,case", [("-O2", "tsync"), ("-O0", "by_seccomp"), ("-O0 -DONLY_PRCTL", "strict")]
    )
    def test_filter_without_libc(self, lab, mode, flags, case):
        program = lab.path / f"raw_{case}"
        if not program.exists():
            lab.build("confined", "-DRAW", "-Wl,-z,now", *flags.split(), name=program.name)
        assert_same(lab, mode, program, case)
        assert "without libc" in notes(lab)

    @pytest.mark.parametrize("call,is_recorded", [(REBOOT, True), (REMAP_FILE_PAGES, False)])
    def test_filter_that_operf_is_under_too(self, lab, mode, call, is_recorded, monkeypatch):
        monkeypatch.setattr(lab, "prefix", [*lab.prefix, "./confined", "forbid", call])
        operf(lab, mode, "./confined", "work")
        assert ("inherited seccomp filter" in notes(lab)) != is_recorded

    def test_filter_from_a_library_that_is_loaded_later(self, lab, mode):
        need(PYTHON)
        lab.build("confined", "-DRAW", "-shared", "-fPIC", name="raw.so")
        script = "import ctypes, os; ctypes.PyDLL('./raw.so').by_seccomp(); os._exit(0)"
        assert_same(lab, mode, PYTHON, "-c", script)

    def test_filter_through_a_handle_on_libc(self, lab, mode):
        need(PYTHON)
        script = (
            "import ctypes; libc = ctypes.PyDLL('libc.so.6'); call = libc.syscall; libc.prctl(22, 1)\n"
            "for _ in range(300000): bytes(1000)\n"
            "call(60, 0)"
        )
        assert_same(lab, mode, PYTHON, "-c", script)

    @pytest.mark.parametrize("mib,case", [(32, "exhaust"), (1024, "exhaust"), (1024, "lowered")])
    def test_address_space_is_given_back(self, lab, mode, mib, case):
        command = ["prlimit", f"--as={mib << 20}", "./confined", case]
        alone = int(lab.run(*command).stdout.split()[1])
        # The agent's own code stays, with Zydis.
        assert alone - int(operf(lab, mode, *command).stdout.split()[1]) <= 2
        assert "ulimit -v" in notes(lab)

    def test_a_generous_limit_changes_nothing(self, lab, mode):
        operf(lab, mode, "prlimit", f"--as={1 << 30}", "./confined", "work")
        assert_recorded(lab, mode)

    @pytest.mark.parametrize("most,case", [(0, "work"), (1000, "queued")])
    def test_full_queue_of_signals(self, lab, mode, most, case):
        assert_same(lab, mode, "prlimit", f"--sigpending={most}", "./confined", case)
        assert ("ulimit -i" in notes(lab)) == (mode == "--redundancy")

    def test_every_signal_is_reset(self, lab, mode):
        assert_same(lab, mode, "./confined", "reset")
        assert ("glibc reserves" in notes(lab)) == (mode == "--redundancy")

    @pytest.mark.parametrize("case,status", [("stopped", 0), ("killed", -9)])
    def test_program_goes_on_without_operf(self, lab, mode, case, status):
        assert operf(lab, mode, "./confined", case, status=status).stdout == "done\n"

    def test_children_that_cannot_have_the_agent(self, lab, mode):
        # It has no libc, which may be missing for 32 bits; but the loader preloads all the same.
        if not Path("/lib/ld-linux.so.2").exists():
            pytest.skip("there is no loader for 32-bit programs")
        (lab.path / "narrow.s").write_text(
            ".globl _start\n_start: mov $1, %eax\nxor %ebx, %ebx\nint $0x80\n"
        )
        lab.build(lab.path / "narrow.s", "-m32", "-nostdlib", "-pie")
        assert_same(lab, mode, "sh", "-c", "exec 2>&1; ./narrow && env -i ./confined work")

    @pytest.mark.parametrize("run", ["exec env true", f"{PYTHON} -c \"import os; os.system(':')\""])
    def test_no_warning_where_the_agent_is_out_of_reach(self, lab, mode, run):
        need("unshare", PYTHON)
        if lab.run("unshare", "-rm", "true", status=None).returncode:
            pytest.skip("this user may not make namespaces")
        folder = Path(shutil.which("operf", path=lab.env["PATH"])).parent
        script = f'mount -t tmpfs none "$0" && {run}'
        assert_same(lab, mode, "unshare", "-rm", "sh", "-c", script, folder)

    def test_program_starts_where_a_library_of_the_agent_is_missing(self, lab, mode):
        need("unshare")
        libraries = re.findall(
            r"=> (\S*libZydis\S*)", lab.run("sh", "-c", 'ldd "$(which operf)"').stdout
        )
        if lab.run("unshare", "-rm", "true", status=None).returncode:
            pytest.skip("this user may not make namespaces")
        script = 'mount --bind /dev/null "$0" && env true'
        assert_same(lab, mode, "unshare", "-rm", "sh", "-c", script, *libraries)


def test_a_short_thread_is_watched_though_operf_is_late(lab):
    command = [lab.build("confined"), "prompted"]
    operf(lab, "--redundancy", *command, input="\n")

    def was_a_little_late():
        child = lab.start("operf", "--redundancy", "-F", 3000, *command, stdin=subprocess.PIPE)
        child.stdout.readline()
        start = time.monotonic()
        child.send_signal(signal.SIGSTOP)
        time.sleep(0.01)
        print(file=child.stdin, flush=True)
        time.sleep(0.03)
        child.send_signal(signal.SIGCONT)
        lateness = time.monotonic() - start
        assert child.wait(30) == 0
        return lateness < 0.1  # a thread waits for twice that

    wait_until(was_a_little_late)
    assert lab.stacks("event:loaded-bytes").weight("reread_in_thread")


@needs_root
@pytest.mark.parametrize("mode", MODES)
def test_change_of_user(lab, mode):
    program = lab.build("confined")
    assert_same(lab, mode, program, "new_user")
    shutil.copy(shutil.which("id"), lab.path)
    (lab.path / "id").chmod(0o4755)
    assert_same(lab, mode, *NOBODY, "sh", "-c", "./confined work && ./id -u")


@pytest.mark.parametrize("compiler,sanitizer", [("gcc", "thread"), ("clang", "leak")])
def test_sanitizers_that_call_the_agent_while_they_start(lab, compiler, sanitizer):
    (lab.path / "small.c").write_text('#include <stdio.h>\nint main(void) { puts("done"); }\n')
    program = lab.build(lab.path / "small.c", f"-fsanitize={sanitizer}", compiler=compiler)
    if lab.run(program, status=None).returncode:
        pytest.skip("that sanitizer does not run on this kernel")
    for mode in MODES:
        assert_same(lab, mode, program)


def cpython_results(lab, *prefix, tests):
    """The outcome of each of CPython's tests."""
    command = [*prefix, PYTHON, "-m", "test", "-v", "-u", "none", *tests]
    done = lab.run(*command, status=None, timeout=3000, stdin=subprocess.DEVNULL)
    ending = r"^(ERROR|FAIL): (.*)$|^Ran (\d+) tests?|^(OK|FAILED)( \(.*\))?$"
    return done.returncode, re.findall(ending, done.stdout, re.MULTILINE)


class TestCPython:
    """`make check-cpython` runs the whole list, which takes a quarter of an hour."""

    WHOLE = os.environ.get("OPLENS_CPYTHON_TESTS", "").split()
    QUICK = "test_resource test_mmap test_posix test_signal test_threading".split() + [
        f"--match={pattern}"
        for pattern in "ResourceTest MmapTests PosixTester RaiseSignalTest test_*_after_fork".split()
    ]

    @pytest.fixture(scope="class")
    def alone(self, shared_lab):
        if not list(Path("/usr/lib").glob("python3*/test/test_signal.py")):
            pytest.skip("CPython's tests are not installed (libpython3-testsuite)")
        results = cpython_results(shared_lab, tests=self.WHOLE or self.QUICK)
        assert sum(int(count or 0) for _, _, count, _, _ in results[1]) > 100
        return results

    @pytest.mark.parametrize(
        "options",
        ["--memory", "--redundancy -F 997"]
        + (["", "--redundancy", "--redundancy -F 5000"] if WHOLE else []),
    )
    def test_results_are_the_same(self, shared_lab, alone, options):
        if "--redundancy" in options:
            need_watchpoints()
        tests = self.WHOLE or self.QUICK
        assert cpython_results(shared_lab, "operf", *options.split(), tests=tests) == alone
