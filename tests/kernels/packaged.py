"""Debian's own kernels, with no model of a PMU, booted into systemd."""

import fcntl
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from guest import BUILD, CACHE, SOURCE, Guest

METAPACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
# In the order of loading. A kernel has some of them built in, or merged into another.
MODULES = """virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci
    netfs fscache 9pnet 9pnet_virtio 9p overlay""".split()


def image_package(version: str) -> str:
    """The package with that series' newest kernel."""
    metapackage = METAPACKAGES[version]
    depends = subprocess.run(["apt-cache", "depends", metapackage], stdout=subprocess.PIPE).stdout
    found = re.search(rf"linux-image-{re.escape(version)}\.\S+", depends.decode())
    if not found:
        sys.exit(
            f"apt has no Linux {version} as {metapackage}; it needs Debian 12's package lists."
        )
    return found[0]


def unpack(package: Path, folder: Path) -> None:
    """Takes the image and MODULES out of a package, and numbers the modules."""
    (folder / "modules").mkdir(parents=True)
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as dpkg:
        with tarfile.open(fileobj=dpkg.stdout, mode="r|") as archive:
            for member in archive:
                name = Path(member.name).name
                module, _, suffix = name.partition(".")
                if name.startswith("vmlinuz-"):
                    target = folder / "vmlinuz"
                elif module in MODULES and suffix in ("ko", "ko.xz"):
                    target = folder / f"modules/{MODULES.index(module):02}-{module}.ko"
                else:
                    continue
                file = archive.extractfile(member)
                assert file, f"{member.name} is no regular file"
                target.write_bytes((lzma.open(file) if suffix == "ko.xz" else file).read())


def fetch(version: str) -> Path:
    """The cache's folder for that kernel. Nothing is installed."""
    folder = CACHE / image_package(version)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "packaged.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                subprocess.run(
                    ["apt-get", "-qq", "-oAPT::Sandbox::User=root", "download", folder.name],
                    cwd=work,
                    check=True,
                )
                unpack(next(Path(work).glob("*.deb")), Path(work, "kernel"))
                Path(work, "kernel").rename(folder)
    return folder


def stage_installation() -> None:
    """`make install` into BUILD/staged, which the tests of the unit lay over the guest's files."""
    shutil.rmtree(BUILD / "staged", ignore_errors=True)
    install = ["make", "-s", "-C", str(BUILD), "install", f"DESTDIR={BUILD}/staged"]
    subprocess.run(install, stdout=subprocess.DEVNULL, check=True)


def debian(version: str) -> Guest:
    folder, programs = fetch(version), CACHE / "programs"
    programs.mkdir(exist_ok=True)
    (BUILD / "cache").mkdir(exist_ok=True)  # for the guest to mount its own on
    stage_installation()
    return Guest(
        f"{version}/debian",
        folder / "vmlinuz",
        cpu="max,-la57,-erms,-fsrm",
        # tests/system/emulated.py says why the second CPU stays off line.
        parameters="maxcpus=1 mitigations=off init_on_alloc=0",
        # These tests spin for set times, and wait with time limits while files come from the host.
        icount="shift=1,sleep=on",
        tests=SOURCE / "tests/system",
        pytest_options="-p emulated -o 'python_files=*.py'",
        modules=folder / "modules",
        program_cache=programs,
        has_systemd=True,
    )
