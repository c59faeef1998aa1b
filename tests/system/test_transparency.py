"""operf and ocount stand in for their command: its signals, its job control and its pipes."""

import ctypes
import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGHUP, SIGINT, SIGRTMIN, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1

import pytest
from lab import need, needs_tracer, wait_until

COUNT = "ocount -f counts -e page-faults"
EXACT = pytest.param("operf --exact", marks=needs_tracer)
all_tools = pytest.mark.parametrize("tool", ["operf", COUNT, EXACT])
MARK = signal.SIGRTMAX - 1


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def sigqueue(pid, number, value):
    assert ctypes.CDLL(None).sigqueue(pid, int(number), ctypes.c_long(value)) == 0


class Reader:
    """What comes from a pipe or a terminal."""

    def __init__(self, fd):
        self.fd, self.text = fd, ""

    def more(self, seconds=30):
        assert select.select([self.fd], [], [], seconds)[0], f"nothing follows {self.text!r}"
        data = os.read(self.fd, 65536)
        self.text += data.decode()
        return data

    def until(self, pattern):
        """Consumes and returns the text up to the end of a match."""
        while not (match := re.search(pattern, self.text)):
            assert self.more(), f"{pattern} is not in {self.text!r}"
        taken, self.text = self.text[: match.end()], self.text[match.end() :]
        return taken

    def rest(self):
        while self.more():
            pass
        return self.text


class Puppet:
    def __init__(self, lab, tool, *defaults, **options):
        options = {"stdin": subprocess.PIPE, "process_group": 0, **options}
        self.tool = lab.start(*tool.split(), "./puppet", *map(int, defaults), **options)
        self.out = Reader(self.tool.stdout.fileno())
        self.errors = self.tool.stderr and Reader(self.tool.stderr.fileno())
        self.pid = int(self.out.until(r"ready \d+\n").split()[-1])

    def send(self, verb, number=0):
        print(verb, int(number), file=self.tool.stdin, flush=True)

    def do(self, verb, number=0):
        self.send(verb, number)
        self.out.text = self.out.until(f"did {verb}\n") + self.out.text
        self.out.text = self.out.text.replace(f"did {verb}\n", "")

    def got(self, least=0):
        """The signals since the last call, with their values. A last one shows that all are in."""
        while self.out.text.count("got") < least:
            assert self.out.more(), f"the program ended after {self.out.text!r}"
        self.tool.send_signal(MARK)
        text = self.out.until(f"got {MARK} 0\n")
        self.do("nothing")
        text, self.out.text = text + self.out.text, ""
        found = [(int(n), int(v)) for n, v in re.findall(r"got (\d+) (\d+)", text)]
        return [pair for pair in found if pair[0] != MARK]

    def end(self):
        self.send("exit", 7)
        assert self.tool.wait(30) == 7


@pytest.fixture(name="lab")
def lab_with_puppet(lab):
    lab.build("puppet")
    yield lab
    for child in lab.children:
        if child.stdin:
            with suppress(BrokenPipeError):
                child.stdin.close()


@all_tools
def test_each_signal_arrives_once(lab, tool):
    puppet = Puppet(lab, tool)
    pid = puppet.tool.pid
    # SIGCONT and the stop signals discard each other.
    numbers = set(signal.valid_signals()) - {signal.SIGKILL, SIGSTOP, SIGCONT}
    numbers -= {MARK, signal.SIGRTMAX}
    if "--exact" in tool:  # Valgrind may keep these until the puppet's read returns
        numbers -= {signal.SIGILL, signal.SIGTRAP, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV}
    for send in (os.kill, os.killpg):
        for number in numbers:
            send(pid, number)
        assert sorted(puppet.got(len(numbers))) == [(number, 0) for number in sorted(numbers)]
        send(pid, SIGCONT)
        assert puppet.got() == [(SIGCONT, 0)]

    for value in range(1, 21):
        sigqueue(pid, SIGRTMIN, value)
        os.killpg(pid, SIGRTMIN)
    values = [value for _, value in puppet.got()]
    assert [value for value in values if value] == list(range(1, 21)) and len(values) == 40

    os.kill(pid, SIGTERM), os.killpg(pid, SIGTERM)  # as timeout does
    assert puppet.got() == [(SIGTERM, 0)]
    for processes in ([pid, *children(pid)], [*children(pid), pid]):  # as systemd does
        for process in processes:
            os.kill(process, SIGTERM)
        assert puppet.got() == [(SIGTERM, 0)]
    puppet.do("group", SIGHUP)
    assert puppet.got() == [(SIGHUP, 0)]
    puppet.end()


@needs_tracer
def test_the_signals_of_faults_can_be_sent_to_a_busy_program(lab):
    puppet = Puppet(lab, "operf --exact")
    puppet.send("work", 500)
    for number in (signal.SIGSYS, signal.SIGSEGV, signal.SIGTRAP) * 3:
        time.sleep(0.02)  # so that it has left the last system call
        os.kill(puppet.pid, number)
        puppet.out.until(f"got {number:d} 0\n")
    puppet.end()


def test_pkill_by_either_name(lab):
    need("pkill")
    puppet = Puppet(lab, "operf")
    for words in (["operf"], ["-f", "^operf"], ["-f", "puppet$"], ["puppet"]):
        lab.run("pkill", "-USR1", "-g", puppet.tool.pid, *words)
        assert puppet.got() == [(SIGUSR1, 0)], words
    assert children(puppet.pid) == [] and puppet.pid in children(puppet.tool.pid)


def test_a_program_that_makes_itself_the_group_leader(lab):
    puppet = Puppet(lab, "operf")
    puppet.do("setpgid")
    os.killpg(puppet.tool.pid, SIGINT)
    assert puppet.got() == [(SIGINT, 0)]
    for process in (puppet.tool.pid, *children(puppet.tool.pid)):
        os.kill(process, SIGTERM)
    assert puppet.got() == [(SIGTERM, 0)]
    puppet.end()


def test_a_signal_to_the_parent_goes_to_ours(lab):
    script = "trap 'echo told' USR1; operf sh -c 'kill -USR1 $PPID'; echo $?"
    assert lab.run("sh", "-c", script).stdout == "told\n0\n"


@all_tools
def test_dispositions_and_the_mask_are_inherited(lab, tool):
    program = lab.build("inherited")
    odd = ["env", "--ignore-signal=HUP,CHLD,PIPE,XFSZ,INT", "--block-signal=USR1,TERM"]
    for start in (odd, ["sh", "-c", 'exec "$@" <&- 2>&-', "-"]):
        alone = lab.run(*start, program, status=3).stdout
        assert lab.run(*start, *tool.split(), program, status=3).stdout == alone
    assert "ocount" in tool or not lab.summary()["notes"]


def test_our_own_signals_stay_ours(lab):
    reader, writer = os.pipe()
    os.close(reader)
    puppet = Puppet(lab, "prlimit --fsize=1800 operf", stderr=writer)
    os.close(writer)
    puppet.do("work", 300)
    assert puppet.got() == []


def test_a_failed_recording_is_told_at_once_and_changes_nothing(lab):
    puppet = Puppet(lab, "prlimit --fsize=1800 operf")

    def has_told():
        puppet.do("work", 50)
        if select.select([puppet.errors.fd], [], [], 0)[0]:
            assert puppet.errors.more(), puppet.errors.text
        return "runs on" in puppet.errors.text

    wait_until(has_told)
    os.kill(puppet.tool.pid, SIGTERM), os.killpg(puppet.tool.pid, SIGINT)
    assert sorted(puppet.got()) == [(SIGINT, 0), (SIGTERM, 0)]
    puppet.send("exit")
    assert puppet.tool.wait(30) == 2 and "File too large" in puppet.errors.text


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_before_the_exec(lab, send):
    os.mkfifo(lab.path / "counts")  # ocount waits for its reader, between the fork and the exec
    ocount = lab.start(*COUNT.split(), "sleep", 60, process_group=0)
    status = Path(f"/proc/{ocount.pid}/status")
    wait_until(lambda: len(children(ocount.pid)) >= 3 and "Blk:\tff" in status.read_text())
    send(ocount.pid, SIGINT)
    with open(os.open(lab.path / "counts", os.O_RDONLY | os.O_NONBLOCK)):
        assert ocount.wait(30) == -SIGINT


@all_tools
def test_we_stop_and_go_on_with_the_program(lab, tool):
    puppet = Puppet(lab, tool, SIGTSTP, SIGCONT)
    pid = puppet.tool.pid
    for number, target in ((SIGTSTP, pid), (SIGSTOP, -pid), (SIGSTOP, puppet.pid)):
        puppet.send("raise", number)
        wait_until(lambda: state(pid) == "T")
        assert os.WSTOPSIG(os.waitpid(pid, os.WUNTRACED)[1]) == number
        os.kill(target, SIGCONT)
        puppet.out.until("did raise\n")
        assert puppet.got() == []
    os.killpg(pid, SIGSTOP)
    wait_until(lambda: state(pid) == state(puppet.pid) == "T")
    os.kill(pid, SIGCONT)
    assert puppet.got() == []
    puppet.send("raise", SIGSTOP)
    wait_until(lambda: state(pid) == "T")
    os.kill(puppet.pid, signal.SIGKILL)
    assert puppet.tool.wait(30) == 128 + signal.SIGKILL


def test_an_earlier_sigcont_does_not_hide_the_next(lab):
    puppet = Puppet(lab, COUNT, SIGCONT)
    pid = puppet.tool.pid
    for child in children(pid):
        os.kill(child, SIGCONT)
    assert puppet.got() == []
    os.killpg(pid, SIGSTOP)
    wait_until(lambda: state(pid) == state(puppet.pid) == "T")
    os.kill(pid, SIGCONT)
    puppet.end()


@needs_tracer
def test_children_of_a_stopped_program_are_still_served(lab):
    script = "(echo work 200 | ./puppet; kill -CONT $$) & kill -STOP $$; echo woken"
    done = lab.run("operf", "--exact", "sh", "-c", script, start_new_session=True)
    assert done.stdout.endswith("did work\nwoken\n")


def test_a_slow_shutdown_is_waited_for_and_can_be_left(lab):
    """Side by side, as the notice takes two seconds."""
    tools = ["operf -d plain", "operf -d agent --memory", COUNT]
    tools += [] if needs_tracer.args[0] else ["operf -d exact --exact"]
    reloaded, *puppets = [Puppet(lab, tool) for tool in ("operf -d reload", *tools)]
    reloaded.tool.send_signal(SIGHUP)
    for puppet in puppets:
        puppet.do("work", 30)
        puppet.tool.send_signal(SIGTERM)
    for puppet in puppets:
        notice = puppet.errors.until(r"waiting for ./puppet .* leave it running: .*\n")
        lab.run(*notice.rpartition(": ")[2].split())
        assert puppet.tool.wait(30) == 0
        puppet.do("work", 30)
        assert puppet.out.text == f"got {SIGTERM} 0\n"
        puppet.send("exit")
        assert f"runs on as process {puppet.pid}" in puppet.errors.rest()
    for name in re.findall(r"-d (\w+)", str(tools)):
        assert lab.stacks("--session-dir", name).weight(";main;.*work") > 0
        assert "abruptly" not in str(lab.summary("--session-dir", name)["notes"])
    assert "page-faults" in (lab.path / "counts").read_text()
    reloaded.do("work", 100)
    reloaded.end()
    assert "waiting" not in reloaded.errors.rest()
    assert lab.stacks("--session-dir=reload").weight("work") > 50e6
    assert "is no operf" in lab.fails("operf", "--detach", os.getpid())


@all_tools
def test_none_of_the_programs_pipes_is_held(lab, tool):
    reader, writer = os.pipe()
    with open(lab.path / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fds = [writer, lock.fileno()]
        puppet = Puppet(lab, tool, pass_fds=fds, stderr=subprocess.STDOUT)
    os.close(writer)
    for fd in fds:
        puppet.do("close", fd)
    assert Reader(reader).rest() == ""
    os.close(reader)
    with open(lab.path / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    puppet.tool.stdin.write("close 1\nclose 2\nclose 0\nsleep 60\n")
    puppet.tool.stdin.flush()
    puppet.out.rest()
    with pytest.raises(BrokenPipeError):
        os.write(puppet.tool.stdin.fileno(), b"\n")
    puppet.tool.send_signal(SIGUSR1)
    assert puppet.tool.wait(30) == 0


def test_the_journal_is_kept_for_our_messages(lab):
    script = 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) operf sh -c "exec sleep 0.5 2>&-"'
    assert "Profiling done" in lab.run("sh", "-c", script).stderr


def test_closing_words_reach_a_shared_pipe(lab):
    done = lab.run("sh", "-c", "operf sh -c 'exec >&-; sleep 0.4; exec ls /absent' 2>&1 | cat")
    assert done.stdout.endswith("status: 2\n\nProfiling done.\n")


class Terminal(Reader):
    def __init__(self, lab, *command):
        ours, theirs = pty.openpty()
        super().__init__(ours)
        lab.env.update(TERM="xterm", PS1="$?> ", HISTFILE="")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.leader = lab.start("setsid", "--ctty", *command, **streams)
        os.close(theirs)

    def type(self, keys, answer=None):
        os.write(self.fd, keys.encode())
        return self.until(answer) if answer else None


@pytest.fixture(name="shell")
def interactive_shell(lab):
    shell = Terminal(lab, "bash", "--norc", "-i")
    shell.until("0> ")
    yield shell
    os.close(shell.fd)


@all_tools
def test_job_control_under_a_shell(shell, tool):
    stops = f"{SIGTSTP:d} {SIGCONT:d} {signal.SIGTTIN:d} {signal.SIGTTOU:d}"
    shell.type(f"set -b; {tool} ./puppet {stops}\n", r"ready \d+")
    shell.type("\x03", "got 2 0")
    shell.type("\x1a", r"Stopped[\s\S]*148> ")
    shell.type("bg\n", "Stopped")  # for it reads the terminal
    shell.type("fg\n", "puppet")
    shell.type(f"raise {SIGTSTP:d}\n", r"Stopped[\s\S]*148> ")
    shell.type("fg\n", "did raise")
    assert "got" not in shell.type("exit 7\n", "7> ")


def test_ctrl_c_ends_a_loop(lab, shell):
    loop = "for i in 1 2; do operf ./puppet 2 3; echo next$i; done"
    for line in (loop, f"bash -c '{loop}'"):
        shell.type(line + "\n", r"ready \d+")
        assert "next1" not in shell.type("\x03", r"Profiling done[\s\S]*130> ")
    shell.type("ulimit -c hard; operf sh -c 'ulimit -c 0; exec ./puppet 3'\n", r"ready \d+")
    assert "core dumped" not in shell.type("\x1c", "131> ")


def test_programs_that_take_the_terminal(shell):
    shell.type("operf env PS1='in''ner ' bash --norc -i\n", "inner ")
    wait_until(lambda: state(os.tcgetpgrp(shell.fd)) == "S")  # or readline may miss the key
    shell.type("\x03", "inner ")
    shell.type("suspend\n", r"Stopped[\s\S]*147> ")
    shell.type("fg\n", "inner ")
    shell.type("exit 5\n", r"Profiling done[\s\S]*5> ")
    # timeout calls setpgid, which changes nothing where it leads the job.
    shell.type(
        f"operf timeout 60 ./puppet {SIGTSTP:d} {SIGCONT:d} {signal.SIGTTIN:d}\n", r"ready \d+"
    )
    shell.type("nothing 0\n", "did nothing")
    shell.type("\x1a", r"Stopped[\s\S]*148> ")
    shell.type("fg\n", "puppet")
    shell.type("exit 6\n", r"Profiling done[\s\S]*6> ")


def test_our_messages_stop_no_background_job(shell):
    shell.type("stty tostop; operf true & wait $!\n", r"Profiling done[\s\S]*\D0> ")


def test_prompts_are_left_in_peace_and_hear_a_hang_up(lab):
    script = "trap 'echo hup >>heard; exit' HUP; trap 'echo again' INT; echo ready; while :; do read line; done"
    terminals = [
        Terminal(lab, "operf", "-d", "line", "sh", "-c", script),
        Terminal(lab, "operf", "-d", "raw", "sh", "-c", "stty -icanon; " + script),
    ]
    for terminal in terminals:
        terminal.until("ready")
        terminal.type("\x03", "again")
    time.sleep(2.6)
    for terminal in terminals:
        assert terminal.type("mark\n", "mark").strip() == "mark"
        # As the leader of the session, operf cannot leave without hanging up.
        lab.run("operf", "--detach", terminal.leader.pid)
        terminal.until("staying until sh ends")
        assert not (lab.path / "heard").exists()
    for terminal in terminals:
        os.close(terminal.fd)
        assert terminal.leader.wait(30) is not None
    assert (lab.path / "heard").read_text() == "hup\nhup\n"
