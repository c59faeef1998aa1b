"""oplens-check, as it is installed: with stripped programs, and away from the build tree."""

import re
import shutil
import socket

import pytest
from lab import BUILD, PARANOID, ROOT, needs_no_pmu

pytestmark = pytest.mark.skipif(not ROOT and PARANOID > 2, reason="may not profile")


@pytest.fixture(name="lab", scope="class")
def installed(shared_lab):
    for folder, names in (
        ("bin", "oplens-check operf opreport ocount"),
        ("lib/oplens", "oplens-known-answers oplens-witness"),
    ):
        (shared_lab.path / folder).mkdir(parents=True)
        for name in names.split():
            shutil.copy(BUILD / name, shared_lab.path / folder)
    shared_lab.run("strip", "lib/oplens/oplens-known-answers")
    (shared_lab.path / "tmp").mkdir()
    shared_lab.env.update(PATH="/usr/bin:/bin", TMPDIR=str(shared_lab.path / "tmp"))
    return shared_lab


class TestInstalled:
    def test_a_known_answer(self, lab):
        text = lab.run("bin/oplens-check", "callers").stdout
        assert re.match(rf"oplens \S+, Linux \S+, perf_event_paranoid {PARANOID}\n.*family", text)
        assert re.search(r"^ok +callers: .* expected 70 to 80, measured 7\d\.\d$", text, re.M)
        assert "\nAs an ordinary user:\n" in text and ("\nAs root" in text) == ROOT
        assert not list((lab.path / "tmp").iterdir())

    @needs_no_pmu
    def test_it_says_what_it_could_not_check(self, lab):
        text = lab.run("bin/oplens-check", "multiplexing", "memory").stdout
        assert "skip  multiplexing: there is no PMU" in text and "\n0 passed, 0 failed" in text

    def test_an_unknown_check(self, lab):
        assert "redundancy" in lab.run("bin/oplens-check", "call", status=2).stderr


class TestBroken:
    def test_it_fails_and_names_nothing_private(self, lab):
        answers = lab.path / "lib/oplens/oplens-known-answers"
        answers.write_text('#!/bin/sh\necho "cannot read $PWD/file" >&2\n')
        text = lab.run("bin/oplens-check", "callers", status=1).stdout
        assert re.search(r"^FAIL +callers: .* measured nothing\n +cannot read ", text, re.M)
        assert "\n0 passed" in text and "oplens test" not in text and "test-" not in text
        assert socket.gethostname() not in text.split()
