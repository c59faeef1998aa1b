"""Callers, when the interrupt comes up to 24 instructions after the sampled one."""

import re

import pytest
from lab import Stacks
from modelled import IS_AMD, MODEL, PROGRAMS

CASES = ["before_call", "before_return", "brief", "before_syscall"]
CALLS = {("before_call", "deep_frame"), ("before_return", "deep_frame")}
for case in CASES:
    CALLS |= {("main", f"run_{case}")}
    for side in ("left", "right"):
        CALLS |= {(f"run_{case}", f"{side}_{case}"), (f"{side}_{case}", case)}
FUNCTIONS = {function for call in CALLS for function in call}
PROGRAM = [PROGRAMS / "skids", 0, 24]
PMU = "cpu_core" if MODEL == "hybrid" else "cpu"


def assert_true_calls(stacks, least_whole):
    """Returns the stacks that end in the program."""
    own = Stacks({s: w for s, w in stacks.items() if s.rsplit(";", 1)[-1] in FUNCTIONS})
    assert len(own) > 20
    for stack in own:
        frames = stack.split(";")
        for call in zip(frames, frames[1:]):
            assert call in CALLS or not set(call) <= FUNCTIONS, stack
        assert re.search(r";_start;.*;main\b|\[incomplete\]|\[skid\]", stack), stack
    assert own.share(r"\[skid\]|\[incomplete\]") < 100 - least_whole
    return own


class TestLoads:
    @pytest.fixture(scope="class")
    def recorded(self, shared_lab):
        if not IS_AMD:
            shared_lab.become_ordinary_user()
        often = ["-e", "IBS_OP_ALL:50000"] if IS_AMD else ["-F", "20000"]
        shared_lab.run("operf", "--memory", *often, *PROGRAM)
        return shared_lab

    @pytest.mark.parametrize("level, side", [("ram", "left"), ("l3", "right")])
    def test_a_caller_without_the_mark_is_the_true_one(self, recorded, level, side):
        level = "cache" if (MODEL, level) == ("zen2", "l3") else level
        stacks = recorded.stacks(f"level:{level}", "event:memory-accesses")
        assert {stack.rsplit(";", 1)[1] for stack in stacks} == set(CASES)
        for stack in stacks:
            assert re.search(rf"\[skid\]|\[incomplete\]|;run_(\w+);{side}_\1;\1$", stack)
        # The interrupt comes in a callee, and often in its prologue.
        assert stacks.share(f";{side}_before_call;before_call$", among="before_call$") == 100
        if not IS_AMD:  # IBS then has the kernel's registers
            assert stacks.share(f";{side}_before_syscall;before_", among="before_syscall$") == 100


@pytest.mark.parametrize("precision", ["p", "pp"])
def test_every_call_shown_was_made(lab, precision):
    # By a count: at a frequency, a few early samples of so short a run have most of the weight.
    event = "IBS_FETCH_ALL:50000" if IS_AMD and precision == "p" else f"cycles:{precision}:100000"
    lab.run("operf", "-e", event, *PROGRAM)
    stacks = lab.stacks()
    assert assert_true_calls(stacks, least_whole=65).share(r"\[incomplete\]") < 6
    # A system call's last instruction, whose interrupt came in the program.
    assert stacks.weight(r"_before_syscall;before_syscall;\[skid\];do_syscall_64$")
    assert stacks.share(r"before_syscall;", among=r";main;.*do_syscall_64") > 95


def test_so_it_was_in_a_recording_by_perf(lab):
    """perf gets the registers of either moment, and does not record where the interrupt was."""
    event = "ibs_op/cnt_ctl=1/" if IS_AMD else f"{PMU}/event=0xc0/upp"
    record = [
        "perf",
        "record",
        "-NBoperf.data",
        "-c",
        "100000",
        "--call-graph=dwarf,2048",
        "-e",
        event,
    ]
    lab.run("taskset", "1", *record, *(["-C0"] if IS_AMD else []), *PROGRAM)
    lab.run("opimport", "perf.data")
    assert_true_calls(lab.stacks(), least_whole=40)
