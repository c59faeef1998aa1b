"""A plugin for pytest in the guests with Debian's kernels: which tests run there, and how."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

assert "OPLENS_GUEST" in os.environ, "this is for the guests of `make check-kernels`"
# Debian's level, 3, would skip every test of an ordinary user. lab reads it when it is imported.
Path("/proc/sys/kernel/perf_event_paranoid").write_text("2")

from lab import BUILD, PROGRAMS, Lab  # noqa: E402

# A test or two of each thing that we ask of the kernel, as patterns for the beginnings of their names.
# Left out is what is the same on any kernel, such as reports, parsers, toolchains and exact mode; and
# what rests on which instruction a sample falls at, since QEMU interrupts only between blocks.
CHOSEN = {
    "test_count.py": "a_command_with processes threads_alone cpus intervals an_ordinary_user",
    "test_daemon.py": "an_old_script processes_of_every_kind other_users a_full_disk",
    "test_data.py": "page_faults awkward_moments.*vfork program_outlives limit_on_file",
    "test_events.py": "the_clock several_events tracepoints",
    "test_off_cpu.py": "waits_have an_ordinary_user threads_that_never the_whole_system",
    "test_privilege.py": """a_source_is_read.*65534 a_path_in_a_container a_session_directory
        operf.(--pid|cat|--memory) what_a_command.*opreport root_that_cannot_change a_broker_that
        the_signal_at the_command_keeps root_in_a_container""",
    "test_recording.py": """the_command_inherits signals_end killing_operf brief_processes
        a_parent_of an_ordinary_user small_rings losses seccomp attaching sudo_gives""",
    "test_symbols.py": """libraries_without.*True another_mount jit_maps.False kernel_names
        a_program_on_overlayfs""",
    "test_transparency.py": """each_signal.*operf] a_signal_to_the_parent
        dispositions.*operf] we_stop.*operf] none_of_the.*operf] job_control.*operf] ctrl_c""",
    "test_unnoticed.py": """the_agent_steps.*(by_prctl|tsync|namespaces|locked-).*redundancy
        the_agent_stays.*disarmed.*memory full_queue.*1000.*redundancy
        program_goes_on.*killed.*memory""",
    "test_unwinding.py": """hard_stacks_are_whole.(vdso|signals|alarm|forks) kernel_frames
        cut_stacks.*deep.1000- libraries_are""",
    "test_watching.py": """share_and_pair.*-25- program_does_not.*(masks|blocking|children)
        taken_watchpoints stores_that""",
}
# It is off line but in the tests of hotplug. Emulated CPUs take turns on one clock, and so with two,
# a program misses the timer's ticks while it waits for its turn.
SECOND_CPU = Path("/sys/devices/system/cpu/cpu1/online")
ONLY_HERE = ["with_hotplug.py", "under_systemd.py", "on_debian.py"]


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def pytest_ignore_collect(collection_path):
    return collection_path.name not in [*CHOSEN, *ONLY_HERE]


@pytest.hookimpl(tryfirst=True)  # before -k leaves some out
def pytest_collection_modifyitems(config, items):
    """A file or a test that is named on the command line runs, chosen or not."""
    if config.args_source == config.ArgsSource.ARGS:
        return
    chosen = []
    for file, words in CHOSEN.items():
        for pattern in [f"test_{word}" for word in words.split()]:
            found = [i for i in items if i.path.name == file and re.match(pattern, i.name)]
            assert found, f"{file} has no {pattern}"
            chosen += found
    items[:] = [item for item in items if item in chosen or item.path.name in ONLY_HERE]


def build_once(lab, source, *flags, name=None, compiler="gcc", build=Lab.build):
    """Compiling takes seconds here, so what is built from tests/programs alone is kept on the host."""
    has_other_files = any("/" in str(word) or "split" in str(word) for word in (source, *flags))
    if has_other_files:
        return build(lab, source, *flags, name=name, compiler=compiler)
    files = [*PROGRAMS.glob(f"{Path(source).stem}.*"), *PROGRAMS.glob("*.h")]
    recipe = repr(([(file, file.read_bytes()) for file in sorted(files)], compiler, source, flags))
    kept = Path(os.environ["OPLENS_PROGRAM_CACHE"], hashlib.sha256(recipe.encode()).hexdigest())
    if not kept.exists():
        built = build(lab, source, *flags, name=name, compiler=compiler)
        # The other guest may be doing the same.
        shutil.copy(built, f"{kept}.{lab.path.name}")
        os.rename(f"{kept}.{lab.path.name}", kept)
    path = lab.path / (name or Path(source).stem)
    path.unlink(missing_ok=True)
    return Path(shutil.copy(kept, path))


@pytest.fixture(scope="session", autouse=True)
def shortcuts(tmp_path_factory):
    Lab.build = build_once
    run("mount", "-t", "tmpfs", "tmpfs", BUILD / "cache")
    # To open a file of the host's takes most of a command's start, so the usual ones are copied.
    files = [*BUILD.glob("o*"), *map(shutil.which, ["sh", "env", "setpriv"]), "/etc/ld.so.cache"]
    files += re.findall(r"(/\S+) \(0x", run("ldd", BUILD / "operf", BUILD / "opreport"))
    copies = tmp_path_factory.mktemp("copies")
    for file in {Path(file).resolve() for file in files if Path(file).is_file()}:
        run("/busybox", "mount", "--bind", shutil.copy(file, copies), file)
