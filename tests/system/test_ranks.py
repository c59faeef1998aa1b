"""Parallel jobs: every rank writes its part of one session."""

import os
import re
import shutil
import socket
import subprocess

import pytest
from lab import need, needs_root, needs_tracer, wait_until

RECORD = ["operf", "-e", "cpu-clock:u", "-F", 2000]


def mpirun(lab, ranks, *command, **options):
    need("mpirun")
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    env = {**lab.env, "OMPI_MCA_plm_rsh_agent": "false"}
    return lab.run("mpirun", *flags, "-n", ranks, *command, env=env, **options)


def as_srun(rank, ranks, step=0):
    """A prefix that gives a command the variables that Slurm would."""
    numbers = {"PROCID": rank, "STEP_NUM_TASKS": ranks, "JOB_ID": 7, "STEP_ID": step}
    return ["env", *(f"SLURM_{name}={value}" for name, value in numbers.items())]


def ranks_of(lab, session):
    parts = (lab.path / "oprofile_data/samples" / session).glob("*.oplens")
    return sorted(int(part.name.split("-")[1]) for part in parts)


class TestOpenMpi:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        program = shared_lab.build("ranks")
        mpirun(shared_lab, 2, *RECORD, program)
        shared_lab.said = mpirun(shared_lab, 4, *RECORD, program).stderr
        return shared_lab

    def test_one_session_and_the_last_is_kept(self, lab):
        assert ranks_of(lab, "current") == [0, 1, 2, 3] and ranks_of(lab, "previous") == [0, 1]
        assert lab.said.count("Profiler started") == lab.said.count("Profiling done") == 1
        assert lab.summary()["notes"] == []

    def test_selection(self, lab):
        for rank in range(4):
            ms = lab.stacks(f"rank:{rank}").weight(";work") / 1e6
            assert ms == pytest.approx(40 * (rank + 1), rel=0.25)
        parts = lab.stacks("rank:0,3").weight() + lab.stacks("rank:1-2").weight()
        assert parts == lab.stacks().weight() == lab.stacks(f"host:{socket.gethostname()}").weight()
        assert "no sample" in lab.fails("opreport", "host:no-such-host")
        assert "samples:rank:3" in lab.json("-l", "--separate=rank")["rows"][0]

    def test_imbalance(self, lab):
        report = lab.json("--imbalance")
        each = [lab.json("-l", "-i", "work", f"rank:{r}")["rows"][0]["weight"] for r in range(4)]
        first = report["rows"][0]
        assert (report["groups"], first["symbol"], first["max_in"]) == (4, "work", "rank:3")
        assert (first["min"], first["max"]) == (min(each), max(each))
        assert first["mean"] == pytest.approx(sum(each) / 4)
        assert report["mean"] == pytest.approx(lab.stacks().weight() / 4)
        assert "rank:3       work" in lab.report("--imbalance")

    def test_imbalance_with_callees(self, lab):
        rows = {row["symbol"]: row for row in lab.json("--imbalance=total", "rank:1-3")["rows"]}
        assert rows["main"]["min"] == lab.stacks("rank:1").weight(";main")

    def test_an_archive_of_some_ranks_knows_no_others(self, lab):
        lab.run("oparchive", "-o", "a", "rank:1,3")
        there, here = lab.json("--imbalance", "archive:a"), lab.json("--imbalance", "rank:1,3")
        assert (there["groups"], there["min"]) == (2, here["min"]) and "Only 2" in there["notes"][0]

    def test_a_command_that_cannot_start_costs_no_session(self, lab):
        assert mpirun(lab, 2, "operf", "./absent", status=None).returncode
        assert ranks_of(lab, "current") == [0, 1, 2, 3] and ranks_of(lab, "previous") == [0, 1]


def test_many_ranks_that_start_together(lab):
    lab.run(*RECORD, lab.build("shares"), 20)
    mpirun(lab, 32, *RECORD, "true")
    assert ranks_of(lab, "current") == list(range(32))
    assert lab.stacks("session:previous").weight("spin")


def test_ranks_that_come_late_or_never(lab):
    program = lab.build("ranks")
    lab.run(*as_srun(2, 3), *RECORD, program)
    assert "Only 1 of the job's 3 ranks" in lab.summary()["notes"][0]
    lab.run(*as_srun(0, 2, step=1), *RECORD, program)
    lab.run(*as_srun(0, 3), *RECORD, program)
    assert ranks_of(lab, "current") == [0] and ranks_of(lab, "previous") == [0, 2]


def test_a_launcher_that_does_not_tell_jobs_apart(lab):
    for rank in 0, 1, 1, 0:
        lab.run("env", f"PMI_RANK={rank}", "PMI_SIZE=2", *RECORD, "true")
    assert ranks_of(lab, "current") == ranks_of(lab, "previous") == [0, 1]


def test_a_batch_script_is_no_rank(lab):
    lab.run("env", "SLURM_PROCID=0", "SLURM_NTASKS=4", *RECORD, lab.build("shares"), 20)
    assert "mpirun operf" in lab.fails("opreport", "--imbalance")
    assert "nothing to compare" in lab.fails("opreport", "--imbalance", "--separate=thread")


def test_a_running_job_is_never_deleted(lab):
    command = "sh", "-c", "echo; read line; exec ./ranks"
    lab.build("ranks")
    rank = lab.start(*as_srun(0, 2), *RECORD, *command, stdin=subprocess.PIPE)
    rank.stdout.readline()
    wait_until((lab.path / "oprofile_data/samples/current").exists)
    for _ in range(2):
        wait_until(lambda: lab.run(*RECORD, "true", status=None).returncode == 0)
    rank.communicate("\n")
    (kept,) = (lab.path / "oprofile_data/samples").glob("job-*")
    assert lab.stacks(f"session:{kept.name}").weight(";work")


def test_a_rank_that_is_a_whole_command_late(lab):
    for rank, program in (0, "true"), (0, "echo"), (1, "true"), (1, "echo"):
        lab.run(*as_srun(rank, 2), *RECORD, program)
    for session, program in ("previous", "true"), ("current", "echo"):
        assert re.findall(r"Command: +(\w+)", lab.report("--summary", f"session:{session}")) == [
            program
        ]


def test_a_rank_without_samples_is_the_least(lab):
    lab.run(*as_srun(0, 2), "operf", "-F", 1, "true")
    lab.run(*as_srun(1, 2), *RECORD, lab.build("ranks"))
    report = lab.json("--imbalance")
    assert (report["groups"], report["min"], report["mean"]) == (2, 0, report["max"] / 2)


@needs_root
def test_hosts_with_one_build_at_two_paths(lab):
    os.mkdir(lab.path / "other")
    shutil.copy(lab.build("ranks"), lab.path / "other/copy")
    for rank, program in enumerate(["./ranks", "other/copy"]):
        script = f'echo node{rank}.example >/proc/sys/kernel/hostname; exec "$@"'
        lab.run("unshare", "--uts", "sh", "-c", script, "sh", *as_srun(rank, 2), *RECORD, program)
    assert [row["symbol"] for row in lab.json("-l")["rows"]].count("work") == 1
    assert lab.stacks("host:node1") == lab.stacks("rank:1") == lab.stacks("host:*1.example")
    assert lab.json("--imbalance", "--separate=host")["max_in"] == "host:node1.example"


def test_more_parts_than_descriptors(lab):
    lab.run(*as_srun(0, 2), *RECORD, lab.build("ranks"))
    once = lab.stacks().weight()
    part = next((lab.path / "oprofile_data/samples/current").glob("*.oplens"))
    for copy in range(99):
        shutil.copy(part, part.with_name(f"rank-0-{copy}.oplens"))
    lab.prefix = ["prlimit", "--nofile=40"]
    assert lab.stacks().weight() == 100 * once


@needs_tracer
def test_exact_mode(lab):
    for rank in 1, 0:
        lab.run(*as_srun(rank, 2), "operf", "--exact", "true")
    assert lab.stacks("rank:0").weight() == pytest.approx(lab.stacks("rank:1").weight(), rel=0.01)
