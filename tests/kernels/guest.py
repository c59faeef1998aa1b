"""Boots a kernel under QEMU's emulation, with the host's programs, and runs one command in it."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parents[1]
BUILD = Path(os.environ.get("OPLENS_BUILD", SOURCE / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "oplens/kernels"

VERSIONS = ["6.1", "6.12"]
# What CPUID says of each model; model/cpus.c has the rest.
MODELS = {
    "zen2": "vendor=AuthenticAMD,family=23,model=49,stepping=0",
    "zen4": "vendor=AuthenticAMD,family=25,model=17,stepping=1",
    "zen5": "vendor=AuthenticAMD,family=26,model=2,stepping=1",
    "skylake": "vendor=GenuineIntel,family=6,model=85,stepping=4",
    "sapphire": "vendor=GenuineIntel,family=6,model=143,stepping=8",
    "hybrid": "vendor=GenuineIntel,family=6,model=151,stepping=2",
}
# Bare metal, less the features that QEMU emulates slowly.
CPU = "max,-hypervisor,-la57,-erms,-fsrm"
KERNEL_COMPLAINT = re.compile(r"WARNING: CPU|BUG:|Oops:|Kernel panic|unchecked MSR access")


@dataclass
class Guest:
    name: str
    image: Path
    cpu: str
    parameters: str
    # Time passes by instructions, one a nanosecond, and so the host's load cannot change a result.
    icount: str = "shift=0,sleep=off"
    tests: Path = HERE
    pytest_options: str = "-p conftest"
    modules: Path | None = None  # a folder of them, to load in the order of their names
    program_cache: Path | None = None  # the one folder of the host's that it may write
    has_systemd: bool = False


def modelled(version: str, model: str) -> Guest:
    image = subprocess.check_output([HERE / "build-kernel", version, CACHE], text=True).strip()
    return Guest(
        f"{version}/{model}",
        Path(image),
        f"{CPU},{MODELS[model]}",
        f"pmu_model={model} tsc=reliable",
    )


def write_initramfs(guest: Guest, folder: Path, shares: list[Path], command: str) -> Path:
    root = folder / "root"
    root.mkdir(mode=0o755)
    shutil.copy("/bin/busybox", root)
    shutil.copy(HERE / "init", root)
    if guest.modules:
        shutil.copytree(guest.modules, root / "modules")
    if guest.has_systemd:
        shutil.copy(HERE / "start-systemd", root)
    (root / "shares").write_text("".join(f"share{i} {path}\n" for i, path in enumerate(shares)))
    environment = {
        "PATH": f"{BUILD}:/usr/bin:/usr/sbin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "OPLENS_BUILD": str(BUILD),
        "PYTHONPATH": f"{SOURCE}/tests/tools:{SOURCE}/tests/system",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OPLENS_GUEST": guest.name,
        "OPLENS_PROGRAM_CACHE": str(guest.program_cache or ""),
    }
    exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in environment.items())
    (root / "job").write_text(f"{exports}cd /tmp\n{command}\n")
    subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initramfs", shell=True, cwd=root)
    return folder / "initramfs"


def run(guest: Guest, command: str, seconds: float, show: Callable[[str], object]) -> bool:
    """Runs a shell command as root. True if it succeeds in time, and the kernel has no complaint."""
    shares = [Path("/usr"), Path("/etc"), SOURCE]
    shares += [] if SOURCE in BUILD.parents else [BUILD]
    shares += [guest.program_cache] if guest.program_cache else []
    with tempfile.TemporaryDirectory(prefix="oplens-guest-") as folder:
        qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", guest.cpu, "-smp", "2", "-m", "2G"]
        qemu += ["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]
        qemu += ["-icount", guest.icount]
        qemu += ["-kernel", str(guest.image)]
        qemu += ["-initrd", str(write_initramfs(guest, Path(folder), shares, command))]
        qemu += ["-append", f"console=ttyS0 quiet panic=-1 {guest.parameters}"]
        for i, path in enumerate(shares):
            where = str(path).replace(",", ",,")
            options = "security_model=none,multidevs=remap"
            options += "" if path == guest.program_cache else ",readonly=on"
            qemu += ["-virtfs", f"local,mount_tag=share{i},path={where},{options}"]
        with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
            deadline = threading.Timer(seconds, machine.kill)
            deadline.start()
            try:
                return follow_console(machine, show)
            finally:
                deadline.cancel()
                machine.kill()


def follow_console(machine: "subprocess.Popen[bytes]", show: Callable[[str], object]) -> bool:
    assert machine.stdout
    complained = False
    for raw in machine.stdout:
        line = raw.decode(errors="replace").rstrip("\r\n")
        if ended := re.search(r"job ended with status (\d+)$", line):
            return ended[1] == "0" and not complained
        complained |= bool(KERNEL_COMPLAINT.search(line))
        show(line)
    show("The guest ended before its job did, or ran out of time.")
    return False
