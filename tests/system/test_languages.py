"""Go, Rust, JavaScript and 32-bit code: stacks are right or marked, and the program is unharmed."""

import os
import re

import pytest
from lab import PROGRAMS, assert_shares, need, need_compiler
from quick import PACE, RATE

MODES = ["--memory", "--off-cpu", "--redundancy"]


def record(lab, *command):
    done = lab.run("operf", *RATE, "-e", "cpu-clock:u", *command)
    return done.stdout, lab.stacks()


def callers(stacks, function):
    """The frames just outside those that match, markers included."""
    return {
        caller
        for frames in (stack.split(";") for stack in stacks)
        for caller, callee in zip(frames, frames[1:])
        if re.fullmatch(function, callee)
    }


def assert_unharmed(lab, mode, command, output, path):
    done = lab.run("operf", *RATE, mode, *command)
    assert re.fullmatch(output, done.stdout) and "ld.so" not in done.stderr
    timed = next(event["name"] for event in lab.summary()["events"] if event["samples"])
    assert lab.stacks(f"event:{timed}").weight(path) > 0
    return done


class TestGo:
    @pytest.fixture(scope="class")
    def programs(self, shared_lab):
        """By Go's own linker, which leaves out .eh_frame; and with the C library."""
        need("go")
        lab = shared_lab
        lab.env.update(GOCACHE=str(lab.path / "cache"), GOTOOLCHAIN="local", CGO_ENABLED="1")
        lab.run("go", "build", "-o", "plain", PROGRAMS / "shares.go", timeout=300)
        flags = "-ldflags=-linkmode=external"
        lab.run("go", "build", flags, "-o", "cgo", PROGRAMS / "shares.go", timeout=300)
        return lab.path

    @pytest.mark.parametrize("build", ["plain", "cgo"])
    def test_stacks(self, lab, programs, build):
        _, stacks = record(lab, programs / build)
        root = rf"^{build};runtime.goexit[^;]*;"
        first = root + "runtime.main;main.main;main.a;main.b;main.spin"
        second = root + "main.main.func1;(main.c;){201}main.spin"
        assert stacks.share(first, among="main.spin") == pytest.approx(75, abs=12)
        assert stacks.share(f"{first}|{second}", among="main.spin") > 95
        assert callers(stacks, "main.spin") <= {"main.b", "main.c", "[incomplete]"}
        # The collector runs on the thread's own stack, which has no link to the goroutine's.
        assert stacks.share(r"runtime.systemstack.*;runtime.gcDrain", among="runtime.gcDrain") > 90
        assert callers(stacks, r"runtime\.(systemstack|mcall)(\.abi0)?") == {"[incomplete]"}
        assert "Go runtime" in lab.summary()["incomplete_causes"][0]["cause"]

    @pytest.mark.parametrize("mode", MODES)
    def test_other_modes(self, lab, programs, mode):
        assert_unharmed(lab, mode, [programs / "cgo"], "done\n", "main.a;main.b;main.spin")


class TestRust:
    @pytest.fixture(scope="class")
    def program(self, shared_lab):
        need("rustc")
        shared_lab.run("rustc", "-O", "-g", PROGRAMS / "shares.rs", timeout=300)
        return shared_lab.path / "shares"

    def test_stacks(self, lab, program):
        _, stacks = record(lab, program)
        first = "^shares;_start;.*;shares::main;shares::a;shares::b;shares::spin"
        second = "^shares;_*clone3?;.*;shares::c;shares::spin"
        assert stacks.share(first, among="spin") == pytest.approx(75, abs=8)
        assert stacks.share(f"{first}|{second}", among="spin") == 100
        assert stacks.share("shares::spin;[^;]*Mill<[^;]*::turn", among="spin") > 80
        assert not stacks.weight(";_ZN|;_R")

    @pytest.mark.parametrize("mode", MODES)
    def test_other_modes(self, lab, program, mode):
        assert_unharmed(lab, mode, [program], "done\n", "shares::a;shares::b;shares::spin")
        if mode == "--memory":
            assert lab.stacks("event:allocated-bytes").weight("shares::b;shares::spin") == 64 * 8


class TestNode:
    # The flags that give each function a frame, and a name for it while it is interpreted.
    FRAMES = ["--interpreted-frames-native-stack", "--no-turbo-inlining", "--no-maglev-inlining"]

    @staticmethod
    def function(name):
        return rf"\w+:[~^+*]?'?{name} [^;]*shares.js[^;]*"

    def test_stacks(self, lab):
        need("node")
        known = lab.run("node", "--v8-options").stdout
        flags = [flag for flag in self.FRAMES if re.sub("^--(no-)?", "--", flag) + " " in known]
        pid, stacks = record(lab, "node", "--perf-basic-prof", *flags, PROGRAMS / "shares.js")
        os.unlink(f"/tmp/perf-{int(pid)}.map")
        main, a, b, c, spin = map(self.function, ("main", "a", "b", "c", "spin"))
        gap = r"(\[missing frames\];)?"
        first, second = f"{main};{a};{b};{gap}{spin}", f"{main};{c};{gap}{spin}"
        assert stacks.share(first, among=spin) == pytest.approx(75, abs=15)
        assert stacks.share(f"^node;_start;.*;({first}|{second})", among=spin) > 90
        assert not stacks.weight(f"({main}|{a});{spin}")

    @pytest.mark.parametrize("mode", MODES)
    def test_other_modes(self, lab, mode):
        need("node")
        assert_unharmed(lab, mode, ["node", PROGRAMS / "shares.js"], r"\d+\n", "node::Start")


class Test32Bit:
    @pytest.fixture(scope="class")
    def programs(self, shared_lab):
        need_compiler("-m32")
        for name in ("shares", "stacks"):
            shared_lab.build(name, "-m32", "-falign-functions=1", f"-DPACE={PACE}")
        return shared_lab.path

    def test_shares(self, lab, programs):
        assert_shares(record(lab, programs / "shares")[1])

    @pytest.mark.parametrize(
        "case, path",
        [
            ("vdso", r"_start;.*;main;vdso;(cpu_ms;)?\w*clock_gettime"),
            ("signals", "_start;.*;main;signals;.*;outer_handler;.*;inner_handler;spin"),
            ("alarm", "_start;.*;main;interrupted;at_entry;[^;]+;alarm_handler;spin"),
            ("ends_in_call", "_start;.*;main;ends_in_call;spin_and_exit;spin"),
            ("realigned", "_start;.*;main;realigned;spin"),
            ("huge", r"\[incomplete\];huge;spin"),
        ],
    )
    def test_hard_stacks(self, lab, programs, case, path):
        assert record(lab, programs / "stacks", case)[1].share(f"^stacks;{path}") > 85

    @pytest.mark.parametrize("mode", MODES)
    def test_other_modes(self, lab, programs, mode):
        assert_unharmed(lab, mode, [programs / "shares"], "", ";main;a;b;spin")
        assert ("32-bit" in str(lab.summary()["notes"])) == (mode != "--off-cpu")
