"""ocount. Page faults are the event whose count the test programs control."""

import csv
import os
import re
import signal
import subprocess

import machines
import pytest
from lab import HAS_PMU, PARANOID, ROOT, needs_no_pmu

FAULTS = ["-e", "page-faults"]
needs_cpus = pytest.mark.skipif(not ROOT and PARANOID > 0, reason="may not count whole CPUs")


def rows(text):
    return [row for row in csv.reader(text.splitlines()) if row and row != ["done"]]


def is_about(count, planted):
    """Starting a process takes a few more."""
    return planted <= int(count) < planted + 800


def count_command(lab, *options, prefix=()):
    done = lab.run(*prefix, "ocount", "-f", "counts", *options, "./counted", input="")
    return (lab.path / "counts").read_text(), done.stderr


def preloading(library, *settings):
    return ["env", f"LD_PRELOAD=./{library}", "ASAN_OPTIONS=verify_asan_link_order=0", *settings]


class TestKnownFaults:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.build("counted")
        shared_lab.build("multiplex", "-shared", "-fPIC", "-U_FORTIFY_SOURCE")
        return shared_lab

    def attached(self, lab, *options):
        """Returns the output, and the ids that stand for {pid} and {tid} in the options."""
        target = lab.start("./counted", stdin=subprocess.PIPE)
        pid, tid = str(target.pid), target.stdout.readline().strip()
        ocount = lab.start("ocount", *FAULTS, *[o.format(pid=pid, tid=tid) for o in options])
        while f"'kill -SIGINT {ocount.pid}' to stop" not in (line := ocount.stderr.readline()):
            assert line
        target.stdin.write("\n")
        target.stdin.flush()
        assert target.stdout.readline() == "done\n"
        ocount.send_signal(signal.SIGINT)
        output = ocount.communicate(timeout=30)[0]
        assert ocount.returncode == 0 and target.poll() is None
        return output, pid, tid

    def test_a_command_with_its_threads_and_children(self, lab):
        text, _ = count_command(lab, "-e", "page-faults,minor-faults")
        lines = text.split("\n")
        assert lines[0] == "" and re.fullmatch(
            r"Events were actively counted for (\d+ nano|\d+\.\d )seconds\.", lines[1]
        )
        assert lines[2:4] == [
            f"Event counts (actual) for {lab.path}/counted:",
            "\tEvent                Count                    % time counted",
        ]
        found = re.fullmatch(r"\tpage-faults {10}(7,\d\d\d) {20}100\.00", lines[4])
        assert is_about(found[1].replace(",", ""), 7000)

    def test_brief_rows_show_what_was_typed(self, lab):
        text, _ = count_command(lab, "-b", "-e", "faults:0:0:1,software/config=2,config1=0/u")
        first, second = rows(text)
        assert [first[0], second[0]] == ["faults:0x0:0:1", "software/config=2,config1=0/u"]
        assert is_about(first[1], 7000) and first[1:] == second[1:] and first[2] == "100.00"

    def test_processes(self, lab):
        text, _, _ = self.attached(lab, "-b", "-p", "{pid},{pid}")
        assert is_about(rows(text)[0][1], 7000)
        text, pid, tid = self.attached(lab, "-t", "-p", "{pid}")
        assert "for the specified process(es):\n\tEvent               Task ID   Count" in text
        counts = dict(re.findall(r"page-faults +(\d+) +([\d,]+)", text))
        assert is_about(counts.pop(pid).replace(",", ""), 5000)
        assert is_about(counts.pop(tid).replace(",", ""), 2000) and not counts

    def test_threads_alone(self, lab):
        text, pid, tid = self.attached(lab, "-bt", "-r", "{pid},{tid}")
        counts = {row[0]: row[2] for row in rows(text)}
        assert is_about(counts[pid], 1000) and is_about(counts[tid], 2000)

    @needs_cpus
    def test_cpus(self, lab):
        text, _, _ = self.attached(lab, "-sbc")
        assert {int(row[0]) for row in rows(text)} >= os.sched_getaffinity(0)
        assert sum(int(row[2]) for row in rows(text)) >= 7000
        cpu = min(os.sched_getaffinity(0))
        done = lab.run("ocount", "-C", cpu, "-c", "-i", "100:1", "-e", "cpu-clock")
        assert re.search(rf"CPU\(s\):\n.* CPU  .*\n\tcpu-clock +{cpu} .*\n$", done.stdout)
        assert "idle time too" in done.stderr
        assert "CPU 9999 is not on line" in lab.fails("ocount", "-C", "9999")

    def test_intervals_add_up(self, lab):
        script = "./counted; sleep 0.3; ./counted"
        lab.run("ocount", "-b", "-i", "60", "-f", "counts", *FAULTS, "sh", "-c", script, input="")
        found = rows((lab.path / "counts").read_text())
        assert all(re.fullmatch(r"timestamp,\d+\.\d", ",".join(row)) for row in found[::2])
        assert 14000 <= sum(int(row[1]) for row in found[1::2]) < 16000

    def test_the_last_interval_ends_the_count_and_not_the_command(self, lab):
        command = ["sh", "-c", "exec >&-; read line; exit 5"]
        ocount = lab.start("ocount", "-i", "100:2", *FAULTS, *command, stdin=subprocess.PIPE)
        text = ocount.stdout.read()
        assert "waiting for sh" in ocount.communicate("\n", timeout=30)[1]
        assert ocount.returncode == 5
        assert len(re.findall(r"\nCurrent time \(seconds since epoch\): \d+\.\d\n", text)) == 2
        assert "actively" not in text and text.count("page-faults") == 2

    def test_shared_counters_are_scaled_and_said_to_be(self, lab):
        def with_share(percent, *options):
            prefix = preloading("multiplex", f"RUNNING={percent}")
            return count_command(lab, *FAULTS, *options, prefix=prefix)

        assert re.search(r"\(scaled\).*\n.*\n\tpage-faults +7,\d{3} +25\.00", with_share(25)[0])
        text, messages = with_share(50, "-b")
        assert is_about(rows(text)[0][1], 7000) and "estimates" in messages
        assert re.search(r"page-faults +- +Event not counted", with_share(0)[0])
        assert rows(with_share(0, "-b")[0]) == [["page-faults", "", "0.00"]]

    def test_a_refusal_runs_nothing_and_loses_nothing(self, lab):
        (lab.path / "old").write_text("results")
        lab.fails("ocount", "-f", "old", "-e", "nonsense", "touch", "ran")
        assert "run absent" in lab.fails("ocount", "-f", "old", "absent")
        assert "write no/file" in lab.fails("ocount", "-f", "no/file", "touch", "ran")
        assert (lab.path / "old").read_text() == "results" and not (lab.path / "ran").exists()
        assert "No space left" in lab.fails("ocount", "-f", "/dev/full", "true")

    def test_a_command_that_fails_or_is_interrupted(self, lab):
        done = lab.run("ocount", *FAULTS, "sh", "-c", "exit 3", status=3)
        assert "exited with status 3" in done.stderr and "page-faults" in done.stdout
        ocount = lab.start("ocount", *FAULTS, "./counted", stdin=subprocess.PIPE)
        ocount.stdout.readline()
        ocount.send_signal(signal.SIGINT)
        assert ocount.wait(30) == -signal.SIGINT and "page-faults" in ocount.stdout.read()

    @needs_no_pmu
    def test_without_a_pmu(self, lab):
        text, messages = count_command(lab, "-b")
        assert [row[0] for row in rows(text)][:2] == ["task-clock", "page-faults"]
        assert "no hardware counters" in messages
        for name in ("CPU_CLK_UNHALTED", "instructions"):
            message = lab.fails("ocount", "-e", name, "true")
            assert "no PMU" in message and "task-clock" in message

    @pytest.mark.skipif(not HAS_PMU, reason="needs hardware counters")
    def test_with_a_pmu(self, lab):
        ((name, count, _),) = rows(count_command(lab, "-b")[0])
        assert name == "CPU_CLK_UNHALTED" and int(count) > 7000

    @pytest.mark.parametrize(
        "options, words",
        [
            ("", "name a command"),
            ("-s true", "choose one"),
            ("-c true", "needs --system-wide"),
            ("-s -t", "needs --process-list"),
            ("-p x", "wants a number"),
            ("-p 2147483647", "no process"),
            ("-C 3-1", "0,2,4-7"),
            ("-i 0 true", "wants a number"),
            ("-i 100:0 true", "the N of"),
            ("-e page-faults:100000 true", "no count field"),
            ("-e cs:0:0:1 true", "only in the kernel"),
        ],
    )
    def test_bad_options(self, lab, options, words):
        assert words in lab.fails("ocount", *options.split())


@pytest.mark.skipif(PARANOID != 2, reason="is about kernel.perf_event_paranoid=2")
def test_an_ordinary_user(lab):
    lab.build("counted")
    lab.become_ordinary_user()
    text, messages = count_command(lab, "-b", *FAULTS)
    assert is_about(rows(text)[0][1], 7000) and "user mode only" in messages
    # Leaving out the kernel would give these a wrong count.
    for options in ("-e cs true", "-e faults:0:1:1 true", "-s"):
        assert "perf_event_paranoid" in lab.fails("ocount", *options.split())
    assert "context-switches" not in count_command(lab)[0]


def test_ibs_cannot_be_counted(lab):
    machines.install(lab, "zen4")
    assert "record it with operf" in lab.fails("ocount", "-e", "IBS_OP_ALL", "true")


@needs_cpus
def test_a_pmu_that_cpus_share_is_counted_once(lab):
    machines.install(lab, "guest")
    pmu = lab.path / "sys/bus/event_source/devices/package"
    pmu.mkdir(parents=True)
    (pmu / "type").write_text("1\n")  # the software PMU's
    (pmu / "cpumask").write_text("0\n")
    event = ["-e", "package/config=0/"]
    assert "--system-wide" in lab.fails("ocount", *event, "true")
    found = rows(lab.run("ocount", "-sbc", "-i", "100:1", *event).stdout)[1:]
    assert [row[0] for row in found if row[2]] == ["0"]
