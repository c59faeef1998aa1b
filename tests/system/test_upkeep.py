"""Sessions that are removed, replaced, unlockable or out of room while they are being written."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import synthetic
from lab import SOURCE, needs_root, needs_tracer, wait_until
from test_bad_input import recording, stream
from test_daemon import control, pid_of, spun_ms, work
from test_malformed import descendants
from test_ranks import as_srun, ranks_of

RECORD = ["operf", "-e", "cpu-clock:u"]
CURRENT = "oprofile_data/samples/current"
PART = f"{CURRENT}/*.oplens"


@pytest.fixture
def lab(lab):
    lab.build("shares")
    (lab.path / "tmp").mkdir()
    lab.env["TMPDIR"] = str(lab.path / "tmp")
    return lab


@pytest.fixture
def daemon(lab):
    """A lab in which the daemon is set up, and records only `shares`."""
    lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
    control(lab, "--session-dir=oprofile_data", "--image=shares")
    yield lab
    lab.run("opcontrol", "--deinit", status=None)


@pytest.fixture
def small_disk(lab):
    """Moves the lab's commands to a mount namespace, where oprofile_data is 1 MiB."""
    (lab.path / "oprofile_data").mkdir()
    script = "mount -t tmpfs -o size=1m none oprofile_data && echo mounted && exec cat"
    holder = lab.start("unshare", "-m", "sh", "-c", script, stdin=subprocess.PIPE)
    if not holder.stdout.readline():
        pytest.skip("no file system can be mounted in a namespace here")
    lab.prefix = ["nsenter", "-m", "-t", holder.pid, f"--wdns={lab.path}"]
    return Path(f"/proc/{holder.pid}/cwd/oprofile_data")


FILL = "cp /dev/zero oprofile_data/filler 2>/dev/null"


def with_faults(lab, faults):
    """A prefix for a command."""
    if not (lab.path / "faulty.so").exists():
        lab.build(SOURCE / "tests/tools/faulty_files.c", "-shared", "-fPIC", name="faulty.so")
    asan = "ASAN_OPTIONS=verify_asan_link_order=0"
    return ["env", "LD_PRELOAD=./faulty.so", asan, f"FAULTS={faults}"]


def spin_ms(lab, *arguments):
    """What has its names, and so was stored whole."""
    return lab.stacks(*arguments).weight(";main;(a;b|c);spin") / 1e6


def complaints(lab, *arguments):
    return re.findall("abruptly|damaged", str(lab.summary(*arguments)["notes"]))


def start_waiting(lab, *prefix):
    """An operf that has written samples, and whose command spins again once it reads a line."""
    script = "./shares 100; echo; read line; ./shares 100"
    operf = lab.start(*prefix, *RECORD, "sh", "-c", script, stdin=subprocess.PIPE)
    operf.stdout.readline()
    return operf


def finish(operf):
    said = operf.communicate("\n", timeout=60)[1]
    assert operf.returncode == 0, said
    return said


@pytest.mark.parametrize(
    "deed",
    [
        "rm -r oprofile_data",
        "rm -r oprofile_data/samples",
        f"rm {PART}",
        "mv oprofile_data elsewhere",
        f"mv {CURRENT} oprofile_data/samples/saved",
        f"cp -a {CURRENT} copy; rm -r {CURRENT}; mv copy {CURRENT}",
        f"p=$(echo {PART}); echo junk >junk; mv junk $p",
    ],
)
def test_a_session_that_is_taken_away_is_put_back_whole(lab, deed):
    said = lab.run(*RECORD, "sh", "-ec", f"./shares 100; {deed}; ./shares 100").stderr
    assert "this recording was put back" in said
    assert spin_ms(lab) == pytest.approx(200, rel=0.25) and not complaints(lab)


def test_it_is_back_while_the_command_runs(lab):
    operf = start_waiting(lab)
    shutil.rmtree(lab.path / "oprofile_data")
    wait_until(lambda: lab.samples_so_far() > 50)
    assert "another profiler" in lab.fails("operf", "true")
    finish(operf)


def test_a_command_that_begins_by_cleaning_up_succeeds(lab):
    for _ in range(10):
        lab.run(*RECORD, "rm", "-rf", "oprofile_data")
        assert len(list(lab.path.glob(PART))) == 1


def test_a_working_directory_that_is_made_again_or_renamed(lab):
    for deed, place in ('rm -r ../in; mkdir "$PWD"', "in"), ("mv ../in ../out", "out"):
        (lab.path / "in").mkdir(exist_ok=True)
        lab.run(*RECORD, "sh", "-ec", f"../shares 100; {deed}", cwd=lab.path / "in")
        assert spin_ms(lab, f"--session-dir={place}/oprofile_data") > 70
    assert not (lab.path / "in").exists()


@pytest.mark.parametrize("deed", [f"touch {PART}", f"mv {PART} {CURRENT}/other.oplens"])
def test_what_takes_nothing_away_changes_nothing(lab, deed):
    said = lab.run(*RECORD, "sh", "-ec", f"./shares 100; {deed}; ./shares 100").stderr
    assert "session" not in said and spin_ms(lab) == pytest.approx(200, rel=0.25)


@pytest.mark.parametrize(
    "deed", ["truncate -s 0 $p", "cp shares $p", "dd if=shares of=$p bs=99 count=1 conv=notrunc"]
)
def test_a_part_that_is_overwritten_is_begun_again(lab, deed):
    script = f"./shares 100; p=$(echo {PART}); {deed}; ./shares 200"
    assert "cut or overwritten" in lab.run(*RECORD, "sh", "-ec", script).stderr
    assert spin_ms(lab) > 150 and not complaints(lab)
    assert "cut or overwritten" in str(lab.summary()["notes"])


def test_another_run_in_its_place_is_left_alone(lab):
    operf = start_waiting(lab)
    operf.send_signal(signal.SIGSTOP)
    shutil.rmtree(lab.path / "oprofile_data")
    lab.run(*RECORD, "./shares", 20)
    other = lab.stacks()
    operf.send_signal(signal.SIGCONT)
    name = re.search(r"samples/(recovered-[-\d]+)", finish(operf))[1]
    assert lab.stacks() == other
    assert spin_ms(lab, f"session:{name}") == pytest.approx(200, rel=0.25)


def rescued(said):
    return "--session-dir=" + re.search(r"Nothing is lost: .* in --session-dir=(.*)", said)[1]


def test_a_session_that_cannot_be_made_again_is_kept_elsewhere(lab):
    script = "./shares 100; rm -r oprofile_data; touch oprofile_data; ./shares 100"
    said = lab.run(*RECORD, "sh", "-c", script, status=2).stderr
    assert "cannot be made again" in said and "Profiling done" not in said
    assert spin_ms(lab, rescued(said)) == pytest.approx(200, rel=0.25)


@needs_tracer
def test_exact_mode_outlasts_a_removal(lab):
    bare = lab.build("bare", "-nostdlib", "-static", "-fno-stack-protector")
    lab.run("operf", "--exact", "sh", "-c", f"{shlex.quote(str(bare))}; true")
    alone = lab.stacks("process:bare")
    script = f"{shlex.quote(str(bare))}; rm -r oprofile_data; true"
    assert "put back" in lab.run("operf", "--exact", "sh", "-c", script).stderr
    assert lab.stacks("process:bare") == alone and not complaints(lab)


@pytest.mark.parametrize("mishap", ["removal", "interrupt"])
def test_an_import_from_a_pipe_outlasts(lab, mishap):
    samples = synthetic.record(9, bytes(8)) * 20_000
    child = lab.start("opimport", "-", stdin=subprocess.PIPE)
    child.stdin.buffer.write(stream(1, samples)), child.stdin.flush()
    wait_until(lambda: list(lab.path.glob("oprofile_data/samples/.new/*")))
    if mishap == "removal":
        shutil.rmtree(lab.path / "oprofile_data")
    else:
        child.send_signal(signal.SIGINT)
    child.stdin.buffer.write(samples)
    said = child.communicate(timeout=60)[1]
    assert child.returncode == 0 and ("put back" in said) == (mishap == "removal"), said
    assert lab.summary()["samples"] == 40_000


def test_ranks_find_each_other_again(lab):
    ranks = [start_waiting(lab, *as_srun(rank, 2)) for rank in (0, 1)]
    shutil.rmtree(lab.path / "oprofile_data")
    for rank in ranks:
        finish(rank)
    assert ranks_of(lab, "current") == [0, 1] and not complaints(lab)
    assert spin_ms(lab) == pytest.approx(400, rel=0.25)


@pytest.mark.parametrize("faults", ["none", "locks", "setlk"])
def test_a_second_writer_is_refused_without_a_lock(lab, faults):
    prefix = with_faults(lab, faults)
    operf = start_waiting(lab, *prefix)
    if faults != "setlk":
        (lab.path / "oprofile_data/samples/.lock").unlink()
    assert "another profiler" in lab.fails(*prefix, "operf", "true")
    assert "another profiler" in lab.fails(*prefix, "opimport", recording(lab.path / "a.data", 9))
    assert "put back" not in finish(operf)
    assert spin_ms(lab) == pytest.approx(200, rel=0.25)


def test_a_killed_writer_blocks_nobody_where_locks_fail(lab):
    prefix = with_faults(lab, "locks")
    operf = start_waiting(lab, *prefix)
    assert "abruptly" not in lab.run(*prefix, "opreport", "--summary").stdout
    operf.kill(), operf.wait(), operf.stdin.close()
    assert "abruptly" in lab.run(*prefix, "opreport", "--summary").stdout
    lab.run(*prefix, "operf", "true")


def test_a_write_that_fails_only_at_close_is_repeated(lab):
    script = "./shares 50; touch failing; ./shares 50; sleep 0.4; rm failing"
    lab.run(*with_faults(lab, "close"), *RECORD, "sh", "-c", script)
    summary = lab.summary()
    assert not complaints(lab) and summary["paused_ms"]
    assert spin_ms(lab) + summary["lost"] == pytest.approx(100, rel=0.3)


def test_a_limit_on_the_size_of_files_only_makes_more_parts(lab):
    script = "./shares 60000 & read line; kill $!"
    command = "prlimit", "--fsize=20480", *RECORD, "-F", 10000, "sh", "-c", script
    operf = lab.start(*command, stdin=subprocess.PIPE)
    wait_until(lambda: len(list(lab.path.glob(PART))) > 1)
    finish(operf)
    assert not lab.summary()["paused_ms"] and not complaints(lab)
    assert lab.stacks("process:shares").share(";main;a;b;spin") > 90


def kill_broker(pid):
    for child in descendants(pid):
        if Path(f"/proc/{child}/comm").read_text() == "oplens-broker\n":
            return os.kill(child, signal.SIGKILL)
    pytest.fail("there is no broker")


@needs_root
class TestKilledBroker:
    def test_operf_stores_what_it_has_and_leaves_the_command(self, lab):
        script = "./shares 100; echo spun; read line; echo whole"
        operf = lab.start(*RECORD, "sh", "-c", script, stdin=subprocess.PIPE)
        assert operf.stdout.readline() == "spun\n"
        wait_until(lab.samples_so_far)
        kill_broker(operf.pid)
        assert any("oplens-broker" in line and "All that" in line for line in operf.stderr)
        assert operf.communicate("\n", timeout=30)[0] == "whole\n" and operf.returncode == 2
        assert spin_ms(lab) == pytest.approx(100, rel=0.3) and not complaints(lab)

    @needs_tracer
    def test_exact_mode_counts_nothing_twice(self, lab):
        operf = lab.start("operf", "--exact", "head", "-n1", stdin=subprocess.PIPE)
        wait_until(lab.samples_so_far)  # a checkpoint
        before = lab.stacks().weight("")
        kill_broker(operf.pid)
        assert "oplens-broker" in operf.communicate("\n", timeout=30)[1] and operf.returncode == 2
        assert before < lab.stacks().weight("") < 1.5 * before

    def test_the_daemon_stores_what_it_has_and_ends(self, daemon):
        control(daemon, "--start")
        work(daemon, 100)
        kill_broker(pid_of(daemon))
        log = daemon.path / "oprofile_data/samples/oprofiled.log"
        wait_until(lambda: "oplens-broker" in log.read_text())
        assert spin_ms(daemon) == pytest.approx(100, rel=0.3) and not complaints(daemon)
        wait_until(lambda: "not running" in control(daemon, "--status"))


@needs_root
class TestFullDisk:
    def test_a_short_run_fits_in_its_reserve(self, lab, small_disk):
        lab.run(*RECORD, "sh", "-c", f"{FILL}; ./shares 200")
        assert spin_ms(lab) == pytest.approx(200, rel=0.25) and not complaints(lab)
        assert shutil.disk_usage(small_disk).free > 100 << 10  # the rest is given back

    @pytest.mark.parametrize("freed", [False, True])
    def test_a_longer_one_pauses_and_counts_the_gap(self, lab, small_disk, freed):
        lab.run("fallocate", "-l", "970K", "oprofile_data/ballast")
        script = f"{FILL}; ./shares 60000 & read line; kill $!"
        operf = lab.start(*RECORD, "-F", 30000, "sh", "-c", script, stdin=subprocess.PIPE)
        wait_until(lambda: lab.samples_so_far() and lab.summary()["paused_ms"])
        before = 0
        while before != (before := lab.samples_so_far()):  # it goes on if names took less room
            time.sleep(1.2)
        if freed:
            (small_disk / "ballast").unlink()
            wait_until(lambda: lab.samples_so_far() > before)
        said = operf.communicate("\n", timeout=60)[1]
        assert operf.returncode == (0 if freed else 2) and "samples were left out" in said
        summary = lab.summary()
        assert summary["lost"] and summary["paused_ms"] >= 200 and not complaints(lab)
        assert summary["samples"] == summary["events"][0]["samples"] >= before
        assert "Recording was paused for" in lab.run("opreport").stderr
        assert lab.stacks("process:shares").share(";main;a;b;spin") > 90

    def test_what_cannot_be_reserved_for_is_kept_elsewhere(self, lab, small_disk):
        command = *RECORD, "-F", 20000, "sh", "-c", f"{FILL}; ./shares 300"
        where = rescued(lab.run(*with_faults(lab, "reserve"), *command, status=2).stderr)
        assert spin_ms(lab, where) > 0 and not complaints(lab, where)

    @pytest.mark.parametrize("prefix", [[], as_srun(0, 2)], ids=["alone", "rank"])
    def test_a_start_without_room_costs_no_session(self, lab, small_disk, prefix):
        lab.run(*RECORD, "./shares", 10), lab.run(*RECORD, "./shares", 20)
        before = lab.stacks(), lab.stacks("session:previous")
        lab.run("sh", "-c", FILL, status=1)
        assert "No space left" in lab.fails(*prefix, "operf", "true")
        assert (lab.stacks(), lab.stacks("session:previous")) == before

    def test_the_daemon_keeps_names_and_saves(self, daemon, small_disk):
        control(daemon, "--start")
        daemon.run("sh", "-c", f"./shares 100; {FILL}", status=1)
        assert "Paused because the disk" in control(daemon, "--status")
        time.sleep(0.2)
        assert "paused" in daemon.run("opcontrol", "--dump").stderr
        control(daemon, "--save=full")
        control(daemon, "--shutdown")
        assert spin_ms(daemon, "session:full") == pytest.approx(100, rel=0.3)
        assert daemon.summary("session:full")["paused_ms"] >= 200
        assert not complaints(daemon, "session:full")


def deleted_files(pid):
    links = [os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
    return [link for link in links if "oprofile_data" in link and link.endswith("(deleted)")]


@needs_root
class TestDaemon:
    def test_it_carries_on_and_frees_what_was_deleted(self, daemon):
        control(daemon, "--start")
        work(daemon, 200)
        for deed in "rm -r oprofile_data", f"rm {PART}", f"truncate -s 0 {PART}", f"mv {CURRENT} x":
            daemon.run("sh", "-ec", f"{deed}; ./shares 60")
            assert "session" in daemon.run("opcontrol", "--dump").stderr
            assert spin_ms(daemon) == pytest.approx(60, rel=0.4) and not complaints(daemon)
            assert not deleted_files(pid_of(daemon))
            assert re.match("(?s)Daemon running.*\nNote: ", control(daemon, "--status"))
        assert spin_ms(daemon, "session:./x") > 30 and not complaints(daemon, "session:./x")
        assert (daemon.path / "oprofile_data/lock").read_text() == f"{pid_of(daemon)}\n"
        assert "removed" in (daemon.path / "oprofile_data/samples/oprofiled.log").read_text()

    def test_it_says_when_it_cannot_carry_on(self, daemon):
        control(daemon, "--start")
        work(daemon, 20)
        daemon.run("sh", "-ec", "mv oprofile_data moved; touch oprofile_data")
        assert re.match("(?s)Daemon paused.*cannot be made again", control(daemon, "--status"))
        for action in "--dump", "--save=name":
            daemon.fails("opcontrol", action)
        (daemon.path / "oprofile_data").unlink()
        assert "Daemon running" in control(daemon, "--status")
        work(daemon, 60)
        assert spun_ms(daemon) > 30

    def test_one_whose_socket_is_gone_is_still_known(self, daemon):
        control(daemon, "--start")
        pid = pid_of(daemon)
        (daemon.path / "setup/control").unlink()
        try:
            assert control(daemon, "--status") == f"Daemon unreachable: pid {pid}\n"
            assert f"'kill {pid}'" in daemon.fails("opcontrol", "--shutdown")
        finally:
            os.kill(pid, signal.SIGTERM)
        wait_until(lambda: "not running" in control(daemon, "--status"))

    @pytest.mark.parametrize("faults", ["locks", "setlk"])
    def test_its_open_part_is_not_compacted_where_locks_fail(self, daemon, faults):
        control(daemon, "--compact-after=2s")
        child = daemon.start(*with_faults(daemon, faults), "oprofiled")
        wait_until(lambda: "Daemon running" in control(daemon, "--status"))
        for _ in range(4):
            work(daemon, 200)
        assert "Note" not in control(daemon, "--status")
        child.terminate()
        assert child.wait(30) == 0 and "killed" not in str(daemon.summary()["notes"])
        assert spin_ms(daemon) == pytest.approx(800, rel=0.25)

    def test_it_collects_and_answers_while_names_are_awaited(self, daemon):
        """The server of debug files is this test's, and answers only when the test says so."""
        daemon.run("cp", "shares", "bare"), daemon.run("strip", "bare")
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(30)
            daemon.env["DEBUGINFOD_URLS"] = f"http://127.0.0.1:{server.getsockname()[1]}"
            daemon.env["DEBUGINFOD_CACHE_PATH"] = str(daemon.path / "cache")
            control(daemon, "--image=bare", "--pprof-every=1h", "--start")
            daemon.run("./bare", 100)
            dump = daemon.start("opcontrol", "--dump")
            with server.accept()[0]:
                os.kill(pid_of(daemon), signal.SIGHUP)
                save = daemon.start("opcontrol", "--save=first")
                wait_until((daemon.path / "oprofile_data/samples/first").exists)
                daemon.run("./bare", 100)
                wait_until(lambda: daemon.samples_so_far() > 50)
                assert "Daemon running" in control(daemon, "--status")
                assert dump.poll() is None and save.poll() is None
                server.close()
        assert dump.wait(30) == save.wait(30) == 0
        assert not complaints(daemon, "session:first")
        assert list(daemon.path.glob("oprofile_data/pprof/*.pb.gz"))
