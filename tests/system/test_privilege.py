"""Root's rights are lent to no program, and other users' bytes are not parsed with them."""

import os
import re
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from lab import (
    BUILD,
    NOBODY,
    PROGRAMS,
    SOURCE,
    assert_shares,
    need,
    needs_root,
    needs_tracer,
    wait_until,
)

pytestmark = needs_root
SECRET = "not-for-the-user"
SUDO = {"SUDO_UID": "65534", "SUDO_GID": "65534"}
DAEMON = 1  # a second ordinary user, whom every system has
READERS = [
    ("opreport", "-l"),
    ("opannotate", "-s"),
    ("oparchive", "-l"),
    ("opgprof", "-o", "/dev/stdout"),
]


@pytest.fixture
def lab(lab):
    """It has a directory `closed`, with a text file, that is for root alone."""
    (lab.path / "closed").mkdir(0o700)
    (lab.path / "closed/secret.c").write_text(f"/* {SECRET} */\n" * 9)
    return lab


def user_directory(lab, name="home", user=65534):
    path = lab.path / name
    path.mkdir()
    os.chown(path, user, user)
    return path


def user_link(path, destination, user=65534):
    path.symlink_to(destination)
    os.lchown(path, user, user)


def naming(lab, source, *flags, owner=65534):
    """A program whose hot lines are said to be in that file."""
    (lab.path / "naming.c").write_text(
        f'#include "spin.h"\n#line 1 "{source}"\nint main(void)\n{{\nSPIN(150);\n}}\n'
    )
    program = lab.build(lab.path / "naming.c", f"-I{PROGRAMS}", *flags)
    os.chown(program, owner, owner)
    return program


def system_wide(lab, *command, **options):
    operf = lab.start("operf", "--system-wide", "-F", 499)
    operf.stdout.readline()
    lab.run(*command, **options)
    operf.send_signal(signal.SIGINT)
    assert operf.wait() == 0, operf.stderr.read()


def everything_shown(lab, *selection):
    """The annotated source, and the archive with sources."""
    shown = lab.run("opannotate", "-s", *selection, status=None).stdout
    lab.run("oparchive", "--with-source", "-o", "archive", *selection)
    files = [path for path in (lab.path / "archive").rglob("*") if path.is_file()]
    return shown + "".join(path.read_text("latin1") for path in files)


def modes(path):
    return {stat.S_IMODE(each.stat().st_mode) for each in [path, *path.rglob("*")]}


def status_of(task):
    return dict(re.findall(r"^(\w+):[ \t]*(.*)$", (task / "status").read_text(), re.M))


def family(pid):
    """A process and all its descendants."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            found += family(int(child))
    return found


def assert_confined(pid):
    """Every thread of oplens is, but the broker and the witnesses, which read no file."""
    names = set()
    for task in (task for each in family(pid) for task in Path(f"/proc/{each}/task").iterdir()):
        status = status_of(task)
        names.add(status["Name"])
        if status["Name"] in ("oplens-broker", "oplens-witness") or status["Name"][:2] != "op":
            continue
        assert not {"0", "65534"} & set(status["Uid"].split() + status["Gid"].split()), status
        assert (status["Groups"], status["Seccomp"], status["NoNewPrivs"]) == ("", "2", "1")
        assert int(status["CapPrm"], 16) == int(status["CapEff"], 16) == 0
    assert "oplens-broker" in names


class TestReading:
    @pytest.mark.parametrize("owner", [0, 65534])
    def test_a_source_is_read_with_the_rights_of_the_program(self, lab, owner):
        """The program outlasts the first write, so that its user is known."""
        program = naming(lab, lab.path / "closed/secret.c", owner=owner)
        system_wide(lab, *NOBODY, "sh", "-c", f"exec '{program}'" if owner else f"'{program}'")
        assert lab.stacks(f"image:{program}").share("main") > 50
        assert SECRET not in everything_shown(lab, f"image:{program}")
        assert "may not read it" in lab.run("opannotate", "-s", program, status=None).stderr

    def test_a_source_that_the_program_could_read_is_shown(self, lab):
        source = user_directory(lab) / "own.c"
        shutil.copy(lab.path / "closed/secret.c", source)
        os.chown(source, 65534, 65534), source.chmod(0o600)
        program = naming(lab, source)
        system_wide(lab, *NOBODY, program)
        assert everything_shown(lab, f"image:{program}").count(SECRET) == 18

    def test_roots_own_sources_and_split_dwarf_are_read(self, lab):
        program = naming(lab, lab.path / "closed/secret.c", owner=0)
        lab.run("operf", program)
        assert everything_shown(lab).count(SECRET) == 18
        program = lab.build("inlined", "-gsplit-dwarf", name="closed/inlined")
        assert lab.profile(program).share(";outer;middle;inner") > 90

    def test_a_link_that_is_put_there_after_the_recording(self, lab):
        source = user_directory(lab) / "later.c"
        program = naming(lab, source)
        lab.run("operf", "--as-user=nobody", program)
        user_link(source, lab.path / "closed/secret.c")
        assert SECRET not in everything_shown(lab)

    def test_a_session_is_read_with_the_rights_of_its_owner(self, lab):
        lab.run("operf", naming(lab, lab.path / "closed/secret.c", owner=0))
        for part in (lab.path / "oprofile_data").rglob("*.oplens"):
            os.chown(part, 65534, 65534)
        assert SECRET not in everything_shown(lab)

    def test_another_user_cannot_name_a_file_of_the_one_who_ran_sudo(self, lab):
        os.chown(lab.path / "closed", 65534, 65534)
        program = naming(lab, lab.path / "closed/secret.c", owner=DAEMON)
        lab.env.update(SUDO)
        lab.run("operf", "--as-user=daemon", program)
        assert SECRET not in everything_shown(lab)
        lab.become_ordinary_user()
        assert "could not read it" in lab.run("opannotate", "-s", status=None).stderr

    def test_a_path_in_a_container_is_not_opened_on_the_host(self, lab):
        program = naming(lab, lab.path / "closed/secret.c", "-static", owner=0)
        (lab.path / "container").mkdir()
        shutil.move(program, lab.path / "container")
        lab.run("operf", "chroot", "container", "/naming")
        assert lab.stacks().share("main") > 50
        assert SECRET not in everything_shown(lab)

    def test_a_container_that_root_names_is_searched(self, lab):
        """Its user cannot reach it from the host."""
        root = lab.path / "closed/container"
        root.mkdir()
        shutil.copy(lab.path / "closed/secret.c", root / "inside.c")
        shutil.move(naming(lab, "/inside.c", "-static"), root)
        lab.run("operf", "chroot", "--userspec=65534:65534", root, "/naming")
        assert lab.run("opannotate", "-s", f"--root={root}").stdout.count(SECRET) == 9

    def test_a_directory_that_root_names_gives_no_other_text(self, lab):
        lab.run("operf", "--as-user=nobody", naming(lab, "secret.c"))
        done = lab.run("opannotate", "-s", "--search-dirs=closed", "--root=/", status=None)
        assert "secret.c is not shown" in done.stderr and SECRET not in done.stdout

    def test_a_private_archive_has_another_users_sources(self, lab):
        source = shutil.copy(lab.path / "closed/secret.c", lab.path)
        lab.run("operf", "--as-user=nobody", naming(lab, source))
        lab.run("oparchive", "--with-source", "-o", "archive")
        os.remove(source)
        assert lab.run("opannotate", "-s", "archive:archive").stdout.count(SECRET) == 9

    def test_roots_archive_of_a_users_session_gains_no_rights(self, lab):
        program = naming(lab, lab.path / "closed/secret.c")
        lab.become_ordinary_user()
        lab.run("operf", program)
        lab.prefix = []
        lab.run("oparchive", "-o", "first")
        lab.run("oparchive", "-o", "second", "archive:first")
        for name in "first", "second":
            done = lab.run("opannotate", "-s", f"archive:{name}", status=None)
            assert "may not read it" in done.stderr and SECRET not in done.stdout

    def test_a_link_in_a_users_archive_does_not_lead_out(self, lab):
        program = lab.build("shares", name="closed/shares")
        lab.run("operf", program, 40)
        lab.run("oparchive", "-o", "theirs")
        lab.run("chown", "-R", "65534", "theirs")
        copy = lab.path / "theirs" / program.relative_to("/")
        copy.unlink(), user_link(copy, program)
        assert "shares is left out" in lab.run("oparchive", "-l", "archive:theirs").stderr

    @pytest.mark.parametrize("owner, is_read", [(0, False), (65534, True)])
    def test_root_that_cannot_take_a_users_rights_reads_what_is_theirs(self, lab, owner, is_read):
        need("setpriv")
        source = shutil.copy(lab.path / "closed/secret.c", lab.path)
        os.chown(source, owner, owner), os.chmod(source, 0o600)
        lab.prefix = ["setpriv", "--bounding-set=-setuid"]
        lab.run("operf", naming(lab, source))
        assert (SECRET in lab.run("opannotate", "-s", status=None).stdout) == is_read

    @pytest.mark.parametrize("place, is_read", [("closed", False), ("open", True)])
    def test_a_debug_link(self, lab, place, is_read):
        (lab.path / place).mkdir(exist_ok=True)
        program, debug = lab.build("shares"), lab.path / place / "shares.debug"
        lab.run("objcopy", "--only-keep-debug", program, debug)
        lab.run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
        user_link(user_directory(lab) / debug.name, debug)
        os.chown(program := shutil.move(program, lab.path / "home"), 65534, 65534)
        assert bool(lab.profile("--as-user=nobody", program).weight("spin")) == is_read

    @pytest.mark.parametrize("place, is_read", [("closed", False), ("open", True)])
    def test_split_dwarf(self, lab, place, is_read):
        (lab.path / place).mkdir(exist_ok=True)
        program = lab.build(lab.build("inlined", "-c", "-gsplit-dwarf", name=f"{place}/unit.o"))
        os.chown(program, 65534, 65534)
        system_wide(lab, *NOBODY, program)
        assert bool(lab.stacks(f"image:{program}").weight(";middle;inner")) == is_read

    def test_split_dwarf_that_is_a_fifo(self, lab):
        program = lab.build("inlined", "-gsplit-dwarf")
        unit = next(lab.path.glob("*.dwo"))
        unit.unlink(), os.mkfifo(unit)
        assert lab.profile("--as-user=nobody", program).share(";main;outer") > 90


class TestWriting:
    @pytest.fixture(params=["sudo", "root"])
    def home(self, request, lab):
        lab.env.update(SUDO if request.param == "sudo" else {})
        return user_directory(lab)

    @pytest.mark.parametrize("command", [("operf", "true"), ("operf", "--exact", "true")])
    def test_a_session_directory_that_is_a_link(self, lab, home, command):
        for name in "current", "previous":
            (lab.path / "closed/samples" / name).mkdir(parents=True)
            (lab.path / "closed/samples" / name / "kept").touch()
        before = set((lab.path / "closed").rglob("*"))
        user_link(home / "oprofile_data", lab.path / "closed")
        if "--exact" in command and not (BUILD / "oplens-tracer").exists():
            pytest.skip("oplens was built without Valgrind")
        assert "Permission denied" in lab.fails(*command, cwd=home)
        assert set((lab.path / "closed").rglob("*")) == before

    def test_a_link_to_where_the_user_may_write(self, lab, home):
        user_link(home / "oprofile_data", user_directory(lab, "scratch"))
        lab.run("operf", lab.build("shares"), cwd=home)
        assert_shares(lab.stacks("--session-dir=scratch"))

    @pytest.mark.parametrize(
        "command",
        [
            "opreport --format=html -o {}/secret.c",
            "opreport --format=hpcrun -o {}",
            "opannotate -s -o {}",
            "oparchive -o {}",
            "opgprof -o {}/secret.c",
            "ocount -e task-clock -f {}/secret.c true",
            "opreport -o file",
            "opreport -o hard",
        ],
    )
    def test_an_output_that_is_a_link(self, lab, home, command):
        lab.run("operf", lab.build("shares"), 40, cwd=home)
        user_link(home / "out", lab.path / "closed")
        user_link(home / "file", lab.path / "closed/secret.c")
        os.link(lab.path / "closed/secret.c", home / "hard")
        message = lab.fails(*command.format("out").split(), cwd=home)
        assert re.search("Permission denied|not permitted", message)
        assert os.listdir(lab.path / "closed") == ["secret.c"]
        assert (lab.path / "closed/secret.c").read_text().count(SECRET) == 9

    def test_the_daemons_directory_that_is_a_link(self, lab, home):
        lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
        (lab.path / "closed/samples/current").mkdir(parents=True)
        (lab.path / "closed/samples/current/kept").touch()
        user_link(home / "data", lab.path / "closed")
        lab.run("opcontrol", f"--session-dir={home}/data")
        try:
            assert "Permission denied" in lab.fails("opcontrol", "--reset")
            assert "Permission denied" in lab.fails("opcontrol", "--start")
        finally:
            lab.run("opcontrol", "--deinit", status=None)
        assert (lab.path / "closed/samples/current/kept").exists()

    def test_sudo_may_name_a_place_that_is_roots(self, lab):
        lab.env.update(SUDO)
        lab.run("operf", "-d", "closed/new/data", lab.build("shares"))
        assert {path.stat().st_uid for path in (lab.path / "closed/new").rglob("*")} == {65534}
        assert_shares(lab.stacks("--session-dir=closed/new/data"))

    def test_what_sudo_makes_in_a_public_directory_is_the_users(self, lab):
        lab.run("operf", lab.build("shares"), 40)
        lab.env.update(SUDO)
        lab.path.chmod(0o1777)
        for _ in range(2):
            lab.run("opreport", "-o", "report")
            lab.run("oparchive", "-o", "archive")
        made = [lab.path / "report", lab.path / "archive", *(lab.path / "archive").rglob("*")]
        assert {path.stat().st_uid for path in made} == {65534}

    def test_descriptors_may_be_named_as_outputs(self, lab):
        lab.run("operf", lab.build("shares"), 40)
        expected = lab.report("-l")
        assert lab.report("-l", "-o", "/dev/stdout") == expected
        assert lab.run("bash", "-c", "opreport -l -o >(cat); wait $!").stdout == expected


class TestPrivacy:
    @pytest.mark.parametrize(
        "command",
        [
            "opreport --format=html -o out",
            "opreport --format=pprof -o out",
            "opreport --format=hpcrun -o out",
            "opreport -l { session:previous } { } -o out",
            "opannotate -s -o out",
            "oparchive --with-source -o out",
            "opgprof -o out",
        ],
    )
    def test_an_export_is_as_private_as_its_session(self, lab, command):
        program, out = lab.build("shares"), lab.path / "out"
        for _ in range(2):
            lab.run("operf", "-e", "cpu-clock:u", program, 40)
        lab.run(*command.split(), umask=0o022)
        assert all(mode & 0o044 == 0o044 for mode in modes(out))
        if out.is_dir():  # a file is left, since one that is there must become private too
            shutil.rmtree(out)
        session = "previous" if "previous" in command else "current"
        next((lab.path / "oprofile_data/samples" / session).glob("*.oplens")).chmod(0o600)
        lab.run(*command.split(), umask=0o022)
        assert not any(mode & 0o077 for mode in modes(out))

    def test_a_private_export_does_not_go_into_another_users_file(self, lab):
        lab.run("operf", lab.build("shares"), 40)
        planted = lab.path / "out"
        planted.touch(0o600), os.chown(planted, 65534, 65534)
        assert "not permitted" in lab.fails("opreport", "-o", planted)
        assert not planted.read_text()

    @pytest.mark.parametrize("how", ["-ecpu-clock:u", pytest.param("--exact", marks=needs_tracer)])
    def test_a_session_of_another_users_process_is_private(self, lab, how):
        lab.run("operf", how, "--as-user=nobody", lab.build("shares"), 40)
        assert modes(next((lab.path / "oprofile_data").rglob("*.oplens"))) == {0o600}


class TestConfinement:
    @pytest.mark.parametrize(
        "arguments", ["--system-wide", "--pid=PID", "cat", "--memory cat", "--exact cat"]
    )
    def test_operf(self, lab, arguments):
        if "--exact" in arguments and not (BUILD / "oplens-tracer").exists():
            pytest.skip("oplens was built without Valgrind")
        arguments = arguments.replace("PID", str(lab.start("sleep", 60).pid))
        operf = lab.start("operf", *arguments.split(), stdin=subprocess.PIPE)
        while "Profiler started" not in (line := operf.stderr.readline()):
            assert line
        if "cat" in arguments:  # until it runs, it is a copy of operf
            print("hello", file=operf.stdin, flush=True)
            operf.stdout.readline()
        assert_confined(operf.pid)
        members = family(operf.pid)
        operf.send_signal(signal.SIGINT)
        operf.wait()
        wait_until(lambda: not any(Path(f"/proc/{pid}/fd/0").exists() for pid in members))

    def test_the_daemon(self, lab):
        lab.env["OPLENS_SETUP_DIR"] = str(lab.path / "setup")
        lab.run("opcontrol", "--session-dir=oprofile_data", "--start")
        try:
            lab.run(lab.build("shares"), 40), lab.run("opcontrol", "--dump")
            assert_confined(
                int(re.search(r"pid (\d+)", lab.run("opcontrol", "--status").stdout)[1])
            )
        finally:
            lab.run("opcontrol", "--deinit")

    @pytest.mark.parametrize("command", [*READERS, ("opimport", "perf.data")], ids=lambda c: c[0])
    def test_what_a_command_that_is_taken_over_can_do(self, lab, command):
        """The stand-in for an exploit runs as the command reads its input."""
        lab.run("operf", lab.build("shares"), 40)
        (lab.path / "perf.data").write_bytes(b"PERFILE2" * 32)
        lab.build(SOURCE / "tests/tools/taken_over.c", "-shared", "-fPIC", name="taken_over.so")
        bystander = lab.start("sleep", 60)
        done = lab.run(
            "env",
            "LD_PRELOAD=./taken_over.so",
            "ASAN_OPTIONS=verify_asan_link_order=0",
            f"BYSTANDER={bystander.pid}",
            *command,
            status=None,
            errors="replace",
        )
        assert "tried 16, and managed:\n" in done.stderr
        assert bystander.poll() is None
        assert os.listdir(lab.path / "closed") == ["secret.c"]

    def test_root_that_cannot_change_its_groups_still_changes_its_user(self, lab):
        need("setpriv")
        lab.prefix = ["setpriv", "--bounding-set=-setgid"]
        shown = lab.run("operf", "sh", "-c", "grep ^Uid: /proc/$PPID/status").stdout
        assert shown.split()[1:] == ["65533"] * 4

    def test_a_broker_that_waits_for_a_fifo_ends_with_its_command(self, lab):
        os.mkfifo(lab.path / "fifo")
        opimport = lab.start("opimport", "fifo")
        wait_until(lambda: len(family(opimport.pid)) == 2)
        waiting_in = Path(f"/proc/{family(opimport.pid)[1]}/wchan")
        wait_until(lambda: re.search("partner|fifo|pipe", waiting_in.read_text()))
        opimport.kill()
        opimport.communicate(timeout=20)  # the broker holds its output open too

    def test_the_signal_at_a_parents_death_is_kept(self, lab):
        script = "setpriv --pdeathsig TERM operf sh -c 'echo $$; exec sleep 60' & read line"
        parent = lab.start("sh", "-c", script, stdin=subprocess.PIPE)
        command = Path("/proc") / parent.stdout.readline().strip()
        parent.stdin.close()
        wait_until(lambda: not (command / "exe").exists())

    def test_the_command_keeps_roots_rights(self, lab):
        show = "grep", "-E", "^(Uid|Gid|Groups|Cap...|Seccomp|NoNewPrivs):", "/proc/self/status"
        assert lab.run("operf", *show).stdout == lab.run(*show).stdout

    def test_root_in_a_container_with_few_capabilities(self, lab):
        """As Docker leaves them, with PERFMON added."""
        need("setpriv")
        kept = "chown dac_override fowner kill setgid setuid setpcap perfmon"
        lab.prefix = ["setpriv", "--bounding-set=-all,+" + ",+".join(kept.split())]
        lab.run("operf", "--memory", lab.build("shares"))
        assert_shares(lab.stacks("event:cpu-clock"))
        assert "agent" not in str(lab.summary()["notes"])
