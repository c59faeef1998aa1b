"""opcontrol and oprofiled. Each test has a daemon of its own, and looks only at its own programs."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from lab import BUILD, NOBODY, assert_shares, needs_root, wait_until
from quick import PACE

pytestmark = needs_root
BRIEF = f"-DPACE={PACE}"


def pid_of(lab):
    found = re.match(r"Daemon \w+: pid (\d+)", control(lab, "--status"))
    return found and int(found[1])


def control(lab, *arguments):
    return lab.run("opcontrol", *arguments).stdout


def ended(pid):
    try:
        return (
            set(os.listdir(f"/proc/{pid}/task")) == {str(pid)}
            and ") Z" in Path(f"/proc/{pid}/stat").read_text()
        )
    except OSError:
        return True


@pytest.fixture
def lab(lab):
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    lab.build("shares")
    control(lab, "--session-dir=oprofile_data")
    yield lab
    lab.prefix = []
    lab.run("opcontrol", "--deinit", status=None)


def own(lab, *names):
    """Selects by path, since other tests run programs of the same names."""
    return "image:" + ",".join(f"{lab.path}/{name}" for name in names)


def work(lab, ms=240):
    lab.run("./shares", ms)
    control(lab, "--dump")


def spun_ms(lab, *arguments):
    done = lab.run("opreport", "--format=folded", own(lab, "shares"), *arguments, status=None)
    return sum(int(line.split()[-1]) for line in done.stdout.splitlines()) / 1e6


def test_an_old_script(lab):
    for arguments in (
        "--init",
        "--no-vmlinux",
        "--reset",
        "--setup --separate=kernel --callgraph 16 --buffer-size=4096",
    ):
        assert control(lab, *arguments.split()) == ""
    assert re.fullmatch(
        r"Using default event: \S+:0:1:1\nUsing log file .*/samples/oprofiled.log\n"
        r"Daemon started.\nProfiler running.\n",
        control(lab, "--start"),
    )
    pid = int((lab.path / "oprofile_data/lock").read_text())
    assert (
        control(lab, "--status")
        == f"Daemon running: pid {pid}\nSession-dir: {lab.path}/oprofile_data\nSeparate options: library kernel\n"
        "vmlinux file: none\nImage filter: none\nCall-graph depth: 16\nBuffer size: 4096\n"
    )
    work(lab)
    assert_shares(lab.stacks(own(lab, "shares")))
    assert control(lab, "--stop") == "Stopping profiling.\n" and "Daemon paused" in control(
        lab, "--status"
    )
    before = lab.summary()["samples"]
    work(lab, 40)
    assert lab.summary()["samples"] == before
    assert control(lab, "-s") == "Profiler running.\n"
    lab.run("./shares")
    assert control(lab, "-h") == "Stopping profiling.\nKilling daemon.\n"
    assert (
        spun_ms(lab) == pytest.approx(480, rel=0.3)
        and not (lab.path / "oprofile_data/lock").exists()
    )
    assert lab.run("opcontrol", "--stop").stderr == "Daemon not running\n"
    lab.fails("opcontrol", "--dump")
    assert "abruptly" not in str(lab.summary()["notes"])


@pytest.mark.parametrize("running", [True, False])
def test_save_and_reset(lab, running):
    control(lab, "--save=nothing")
    for action in ("--save=first", "--reset"):
        control(lab, "--start")
        lab.run("./shares")
        if not running:
            control(lab, "--shutdown")
        assert control(lab, action) == ("Signalling daemon... done\n" if running else "")
        assert spun_ms(lab) == 0
    assert_shares(lab.stacks("session:first", own(lab, "shares")))
    assert "exists" in lab.fails("opcontrol", "--save=first") and "slash" in lab.fails(
        "opcontrol", "--save=../x"
    )
    assert not (lab.path / "oprofile_data/samples/nothing").exists()


def test_settings_persist_and_keep_comments(lab):
    rc = lab.path / "setup/daemonrc"
    rc.write_text(
        "# mine\r\n"
        + rc.read_text().replace("\n", "\r\n")
        + f"IMAGE_FILTER=`touch {lab.path}/run`\r\n"
    )
    control(
        lab,
        "--event=cpu-clock:2000000",
        "-e",
        "faults:100:0:0",
        "--separate=thread,cpu",
        "--keep=7d",
    )
    assert (
        "Event 0: cpu-clock:2000000:0:1:1\nEvent 1: faults:100:0:0:1\nSeparate options: thread cpu\n"
        in control(lab, "--status")
    )
    assert rc.read_text().startswith("# mine\n") and not (lab.path / "run").exists()
    saved = rc.read_text()
    for wrong in (
        "--event=nonsense",
        "--keep=7",
        "--setup",
        "--start --stop",
        "--separate=x",
        "--vmlinux=/absent",
        "--verbose",
        "--dump -c 2",
    ):
        lab.fails("opcontrol", *wrong.split())
    assert rc.read_text() == saved
    control(lab, "--event=default", "--separate=none", "--image", "shares", "--start")
    lab.run(lab.build("inlined", BRIEF))
    work(lab, 40)
    assert lab.stacks().share("^shares") == 100
    rc.write_text("KEPE=1d\n")
    assert "line 1" in lab.fails("opcontrol", "--start")
    control(lab, "--shutdown")


def test_foreground_and_signals(lab):
    daemon = lab.start("oprofiled")
    wait_until(lambda: "running: pid" in control(lab, "--status"))
    assert "running already" in lab.fails("oprofiled") and "another profiler" in lab.fails(
        "operf", "true"
    )
    for number, state in (
        (signal.SIGUSR2, "paused"),
        (signal.SIGUSR1, "running"),
        (signal.SIGHUP, "running"),
    ):
        daemon.send_signal(number)
        wait_until(lambda: f"Daemon {state}: pid {daemon.pid}" in control(lab, "--status"))
    lab.run("./shares")
    daemon.terminate()
    assert daemon.wait(30) == 0
    assert_shares(lab.stacks(own(lab, "shares")))


def test_selection_by_time(lab):
    lab.build("inlined", BRIEF)
    control(lab, "--start")
    lab.run("./shares")
    middle = time.time()
    lab.run("./inlined")
    control(lab, "--dump")
    mine = own(lab, "shares", "inlined")
    assert (
        lab.stacks(mine, f"--to=@{middle}").share("^shares")
        == lab.stacks(mine, f"--from=@{middle}").share("^inlined")
        == 100
    )
    assert lab.stacks(mine, "--since", "10m") == lab.stacks(mine)
    assert "none at those times" in lab.fails("opreport", "--to", "1h")


def test_selection_by_cgroup(lab):
    mounts = [line.split() for line in open("/proc/mounts")]
    tops = [m[1] for m in mounts if "perf_event" in m[3]] + [
        m[1] for m in mounts if m[2] == "cgroup2"
    ]
    if not tops or not os.access(tops[0], os.W_OK):
        pytest.skip("no control group can be made here")
    group = Path(tops[0]) / f"oplens-test-{os.getpid()}"
    lab.build("inlined", BRIEF)
    control(lab, "--start")
    (group / "inner").mkdir(parents=True)
    try:
        lab.run("sh", "-c", f"./inlined; echo $$ > {group}/inner/cgroup.procs; ./shares")
    finally:
        (group / "inner").rmdir(), group.rmdir()
    control(lab, "--dump")
    for name in (f"/{group.name}", f"{group.name}/inner", "oplens-test-*"):
        assert lab.stacks(f"cgroup:{name}").share("^shares") > 95


def test_processes_of_every_kind(lab):
    shutil.copy(lab.build("crowd"), lab.path / "earlier")
    earlier = lab.start("./earlier")
    earlier.stdout.readline()
    lab.build("inlined", BRIEF, name="new").replace(lab.path / "earlier")
    lab.build("inlined", BRIEF, name="app")
    control(lab, "--start")
    lab.run("sh", "-c", "for i in $(seq 40); do ./shares 5; done")
    earlier.send_signal(signal.SIGSTOP)
    lab.run(
        "unshare",
        "-mpf",
        "sh",
        "-c",
        "mount --bind shares app && for i in $(seq 40); do ./app 5; done; sleep 0.5",
    )
    control(lab, "--dump")
    assert lab.stacks(f"tgid:{earlier.pid}").share("clone3?;.*;(steady|brief)") > 90
    for name in ("shares", "app"):
        stacks = lab.stacks(own(lab, name))
        # The semicolon leaves out the kernel's _raw_spin_lock.
        assert stacks.share(";_start;.*;main;(a;b|c);spin", among=r";spin\b") > 97
        assert stacks.weight(r";spin\b") > 120e6


def test_cpus_that_come_on_line(lab):
    """By a sysfs fixture: no CPU is really switched."""
    if not os.sched_getaffinity(0) >= {0, 1}:
        pytest.skip("needs two CPUs")
    cpus = lab.path / "sys/devices/system/cpu"
    cpus.mkdir(parents=True)
    (cpus / "online").write_text("0\n")
    lab.env["SYSFS_PATH"] = str(lab.path / "sys")
    control(lab, "--start")

    def spin_on_second():
        before = spun_ms(lab)
        lab.run("taskset", "-c", 1, "./shares", 200)
        control(lab, "--dump")
        return spun_ms(lab) - before

    assert spin_on_second() < 20  # it may begin on the first
    seen = lab.run("opreport", "--format=folded", own(lab, "shares"), status=None).stdout
    assert ";spin" not in seen
    (cpus / "online").write_text("0-1\n")
    wait_until(lambda: spin_on_second() > 150)
    assert "came on line went unsampled" in lab.run("opreport").stderr
    (cpus / "cpu1/topology").mkdir(parents=True)  # off and on again, unseen
    time.sleep(1.5)
    assert spin_on_second() == pytest.approx(200, rel=0.3)


def test_other_users_may_only_dump(lab):
    control(lab, "--start")
    work(lab, 20)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:  # holds nobody up
        silent.connect(str(lab.path / "setup/control"))
        ask = "import socket,sys; s=socket.socket(1,5); s.connect('setup/control'); "
        ask += "s.send(sys.argv[1].encode()); print(s.recv(99))"
        for request in ("stop", "reset", "shutdown", "save x", "status"):
            assert "only root" in lab.run(*NOBODY, "/usr/bin/python3", "-c", ask, request).stdout
    lab.become_ordinary_user()
    control(lab, "--dump")
    assert "only root" in lab.fails("opcontrol", "--stop") and "owner alone" in lab.fails(
        "opreport"
    )


def test_fifos_and_malformed_files_cost_only_names(lab):
    control(lab, "--start")
    linked = lab.build("inlined", BRIEF)
    (lab.path / "x.debug").touch()
    lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=x.debug", linked)
    (lab.path / "x.debug").unlink(), os.mkfifo(lab.path / "x.debug")
    lab.run(linked)
    split = lab.build("inlined", BRIEF, "-gsplit-dwarf", name="split")
    dwo = next(lab.path.glob("*.dwo"))
    dwo.unlink(), os.mkfifo(dwo)
    lab.run(split)
    fifo_map = "mount -t tmpfs none /tmp; exec 3<./jit; mkfifo /tmp/perf-1.map; "
    fifo_map += "exec 4<>/tmp/perf-1.map; exec /proc/self/fd/3"
    lab.build("jit", BRIEF)
    lab.run("unshare", "-mpf", "--mount-proc", "sh", "-c", fifo_map)
    rng, original = random.Random(1), lab.build("shares", name="sound").read_bytes()
    for turn in range(12):  # the loaded part stays sound; headers, symbols and DWARF do not
        data = bytearray(original)
        for _ in range(60):
            data[rng.randrange(original.index(b"GCC: ("), len(data))] = rng.randrange(256)
        broken = lab.path / f"broken{turn}"
        broken.write_bytes(data), broken.chmod(0o755)
        lab.run(broken, 15)
    library = lab.build("plugin", "-shared", "-fPIC", name="plugin.so")
    victim = lab.start(lab.build("loader"), "alternate", library, library)
    time.sleep(0.2)
    os.truncate(library, 100)
    victim.wait()
    work(lab)
    assert_shares(lab.stacks(own(lab, "shares")))


def test_kills(lab):
    """OPLENS_KILLS asks for more of them."""
    rng, dumped, kills = random.Random(2), 0, int(os.environ.get("OPLENS_KILLS", 45))
    lab.start("./shares", 600000)
    control(lab, "--image=shares", "--compact-after=2s")
    for turn in range(kills):
        control(lab, "--start")
        pid = int((lab.path / "oprofile_data/lock").read_text())
        if turn % 5 == 0:
            time.sleep(0.02)
            control(lab, "--dump")
            dumped = lab.summary()["samples"]
        dump = lab.start("opcontrol", "--dump") if turn % 3 == 0 else None
        time.sleep(rng.random() ** 2 * 0.1)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: ended(pid))
        if dump:
            dump.communicate()
        summary = lab.summary()
        assert summary["samples"] >= dumped and "damaged" not in str(summary["notes"])
    assert dumped > 4 * kills


def test_the_budget_pauses_and_deletes_nothing(lab):
    lab.start("./shares", 60000)
    control(lab, "--disk-budget=6K", "--start")
    wait_until(lambda: "Daemon paused" in control(lab, "--status"))
    assert "Paused because the session has used up its disk budget of 6K" in control(
        lab, "--status"
    )
    assert "disk budget" in lab.fails("opcontrol", "--start") and spun_ms(lab) > 0
    control(lab, "--save=full")
    wait_until(lambda: spun_ms(lab) > 0)


def test_a_full_disk_pauses_and_resumes(lab):
    (lab.path / "oprofile_data").mkdir()
    if lab.run(
        "mount", "-t", "tmpfs", "-o", "size=2m", "none", "oprofile_data", status=None
    ).returncode:
        pytest.skip("no small file system can be mounted here")
    try:
        control(lab, "--start")
        work(lab)
        lab.run("cp", "/dev/zero", "oprofile_data/filler", status=1)
        spinner = lab.start("./shares", 60000)
        wait_until(lambda: "Paused because" in control(lab, "--status"))
        spinner.kill()
        assert spun_ms(lab) > 200
        (lab.path / "oprofile_data/filler").unlink()
        wait_until(lambda: "Daemon running" in control(lab, "--status"))
        before = spun_ms(lab)
        work(lab)
        assert spun_ms(lab) > before + 150 and "damaged" not in str(lab.summary()["notes"])
    finally:
        control(lab, "--deinit")
        subprocess.run(["umount", "-l", lab.path / "oprofile_data"], check=True)


def test_compaction_keeps_totals_and_retention_deletes(lab):
    lab.run(BUILD / "tests/tools/generate", "oprofile_data", 3000, 40, BUILD / "operf")
    parts = sorted(lab.path.glob("oprofile_data/samples/current/*"))
    sizes = [part.stat().st_size for part in parts]
    before = [lab.report(view, "event:synthetic") for view in ("--format=folded", "-dg")]
    control(lab, "--compact-after=15m", "--start-daemon")
    wait_until(lambda: parts[2].stat().st_size < sizes[2] * 0.8)
    assert [lab.report(view, "event:synthetic") for view in ("--format=folded", "-dg")] == before
    assert [part.stat().st_size for part in parts[3:]] == sizes[3:]
    control(lab, "--shutdown"), control(lab, "--keep=25m", "--start-daemon")
    wait_until(lambda: not parts[1].exists())
    assert [part.exists() for part in parts] == [False, False, True, True, True]


def test_off_cpu_time(lab):
    control(lab, "--off-cpu", "--start")
    lab.run(lab.build("waits"))
    control(lab, "--dump")
    assert lab.stacks("event:off-cpu", own(lab, "waits")).weight(";work;nap;usleep") >= 300e6
