"""Whole stacks, and honest ends to those that cannot be."""

import os

import pytest
from lab import Lab, assert_shares, need, need_compiler, needs_kernel
from quick import PACE, RATE, quick  # noqa: F401


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("built")).build(
        "stacks", "-falign-functions=1", f"-DPACE={PACE}"
    )


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
@pytest.mark.parametrize("pie", ["-fPIE -pie", "-fno-PIE -no-pie"])
def test_every_toolchain(lab, compiler, linker, pie):
    need(f"ld.{linker}")
    assert_shares(
        lab.profile(lab.build("shares", f"-fuse-ld={linker}", *pie.split(), compiler=compiler))
    )


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=lld -Wl,--no-rosegment",
        "-fuse-ld=mold -Wl,--no-rosegment",
        "-fuse-ld=lld -Wl,--no-rosegment -no-pie",
        "-fuse-ld=mold -Wl,--no-rosegment -no-pie",
        "-fuse-ld=gold -Wl,--rosegment",
        "-fuse-ld=bfd -Wl,-z,noseparate-code",
        "-static",
        "-static-pie",
        "-O0",
        "-fno-asynchronous-unwind-tables",  # .debug_frame alone
        "-fno-asynchronous-unwind-tables -gz",
        "-fno-asynchronous-unwind-tables -g0 -O0 -fno-omit-frame-pointer",  # frame pointers alone
    ],
)
def test_other_builds(lab, flags):
    need_compiler(*flags.split())
    assert_shares(lab.profile(lab.build("shares", *flags.split())))


def test_without_any_unwind_information_nothing_is_invented(lab):
    stacks = lab.profile(lab.build("shares", "-fno-asynchronous-unwind-tables", "-g0"))
    assert stacks.share(r"^shares;\[incomplete\];spin", among="spin") == 100


@pytest.mark.parametrize(
    "case, path",
    [
        ("vdso", r"main;vdso;(cpu_ms;)?\w*clock_gettime"),
        ("signals", "main;signals;.*raise;.*;outer_handler;.*raise;.*;inner_handler;spin"),
        ("alarm", "main;interrupted;at_entry;[^;]+;alarm_handler;spin"),
        ("ends_in_call", "main;ends_in_call;spin_and_exit;spin"),
        ("realigned", "main;realigned;spin"),
        ("assembly 1", "main;assembly;framed_loop"),
        ("assembly 2", "main;assembly;escaped_loop"),
        ("deep 10", "main;deep;(recurse;){11}spin"),
        ("forks", "main;forks;spin_and_exit;spin"),
    ],
)
def test_hard_stacks_are_whole(lab, program, case, path):
    stacks = lab.profile(program, *case.split())
    assert stacks.share(f"^stacks;_start;.*;{path}") > 85
    assert stacks.share("incomplete") < 3


def test_the_vdso_has_names(lab, program):
    lab.profile(program, "vdso")
    rows = [row for row in lab.json("-l")["rows"] if row["image"] == "[vdso]"]
    assert rows and all(row["symbol"] != "[vdso]" for row in rows)


@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
def test_plt_stubs_have_names_and_callers(lab, linker):
    need(f"ld.{linker}")
    program = lab.build("stubs", "-fno-builtin", f"-fuse-ld={linker}")
    lab.run("operf", "-e", "page-faults:1:0:0:1", program)
    assert lab.stacks().weight("^stubs;_start;.*;main;call_stub;labs@plt$") == 100


@needs_kernel
def test_kernel_frames_follow_vfork(lab, program):
    lab.run("operf", "-e", "context-switches:1", program, "vforks", 100)
    stacks = lab.stacks()
    assert stacks.share(";main;vforks;_*vfork;.*;kernel_clone", among="kernel_clone") > 95


@pytest.mark.parametrize(
    "case, reached, cause, culprit",
    [
        ("assembly 0", "bare_loop$", "no unwind information", "bare_loop"),
        ("deep 1000", "(recurse;){100,}spin", "deeper than the copy", "recurse"),
        ("assembly 3", "stuck_loop$", "no valid caller", "stuck_loop"),
        ("deep 100000", "(recurse;){100,}spin", "deeper than the copy", "recurse"),
        ("huge", "huge;spin", "larger than any copy", "huge"),
        ("signals 1", ".*;outer_handler;.*;inner_handler;spin", "another stack", ""),
    ],
)
def test_cut_stacks_say_why(lab, program, case, reached, cause, culprit):
    stacks = lab.profile("prlimit", "--stack=33554432:", program, *case.split())
    assert stacks.share(rf"^stacks;\[incomplete\];{reached}", among="^stacks") > 60
    worst = lab.summary()["incomplete_causes"][0]
    assert cause in worst["cause"] and culprit in worst["symbol"]


def test_frame_pointers_reach_past_a_huge_frame(lab):
    stacks = lab.profile(
        lab.build("stacks", "-fno-omit-frame-pointer", "-fno-shrink-wrap", "-O0"), "huge"
    )
    assert stacks.share(";main;huge;spin") > 85


def test_deep_frame_pointers_give_no_false_root(lab):
    stacks = lab.profile(lab.build("stacks", "-fno-omit-frame-pointer"), "deep", 1000)
    root = r"(\[incomplete\]|_start;.*;main;deep)"  # the second if perf_event_max_stack allows
    assert stacks.share(f"^stacks;{root};(recurse;){{100,}}spin", among=";spin") == 100


def test_exceptions_invent_no_callers(lab):
    stacks = lab.profile("-F", 4000, lab.build("throws.cc", compiler="g++"))
    assert stacks.share(";main;") > 85
    assert not stacks.weight(r"\[incomplete\];.+;main(;|$)")


def test_frameless_generated_code_shows_a_gap(lab):
    program = lab.build("jit", "-DFRAMELESS", "-O0", "-fno-omit-frame-pointer")
    os.unlink(lab.run("operf", *RATE, program).stdout.strip())
    assert (
        lab.stacks().share(r"(\[missing frames\]|\[incomplete\]);first loop", among="first loop")
        == 100
    )


def test_fibers_end_at_their_entry(lab, program):
    stacks = lab.profile(program, "fibers")
    assert stacks.share(r"^stacks;(?!\[incomplete)[^;]+;in_fiber", among="in_fiber") > 97
    assert not stacks.weight("huge")


def test_libraries_are_those_of_each_samples_time(lab):
    one = lab.build("plugin", "-shared", "-fPIC", "-DNAME=one", "-DFRAME=200", name="one.so")
    two = lab.build("plugin", "-shared", "-fPIC", "-DNAME=two", "-DFRAME=900", name="two.so")
    stacks = lab.profile(lab.build("loader"), "alternate", one, two)
    assert stacks.share(";one", among=r";run \[") == pytest.approx(50, abs=6)
    assert stacks.share(r";main;alternate;use;run \[(one|two).so\];\1", among=";(one|two)") == 100
