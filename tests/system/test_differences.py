"""Differential profiles, and archives."""

import re
import shutil

import pytest
from lab import ROOT, SOURCE, needs_tracer

BOTH = ["{", "session:previous", "}", "{", "}"]
RECORD = ["operf", "-e", "cpu-clock:u", "-F", 4000]


def by_symbol(report):
    return {row["symbol"]: row for row in report["rows"]}


class TestTwoBuilds:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        shared_lab.run(*RECORD, shared_lab.build("versions", name="old"))
        shared_lab.run(*RECORD, shared_lab.build("versions", "-DNEW", name="new"))
        return shared_lab

    def test_symbols_in_oprofiles_layout(self, lab):
        text = lab.report("-l", *BOTH)
        assert re.search(r"^samples  %        diff %    ", text, re.M)
        assert re.search(r"^\d+ +3\d\.\d{4}  \+\+\+ .*added$", text, re.M)
        assert re.search(r"^\d+ +---      ---  .*dropped$", text, re.M)
        change = re.search(r"^\d+ +\S+ +(\S+) .*improved$", text, re.M)[1]
        assert float(change) == pytest.approx(-66.7, abs=8)
        assert re.search(r"steady \(within noise\)$", text, re.M)
        ours = re.findall(r"(steady|added|improved|dropped)", text)
        assert ours[:2] == ["steady", "added"] and len(ours) == 4

    def test_each_side_has_its_own_figures(self, lab):
        rows = by_symbol(lab.json("-l", *BOTH))
        for side, session in ("before", "previous"), ("after", "current"):
            for name, own in by_symbol(lab.json("-l", f"session:{session}")).items():
                if name in ("steady", "added", "improved", "dropped"):
                    assert rows[name][f"{side}_weight"] == own["weight"]
        assert rows["added"]["before_samples"] == rows["dropped"]["after_samples"] == 0

    def test_the_threshold_is_of_the_change(self, lab):
        text = lab.report("-l", "-t", 30, *BOTH)
        assert "improved" in text and "added" in text and "steady" not in text

    @pytest.mark.parametrize("view", ["--tree", "--tree=callers"])
    def test_trees(self, lab, view):
        rows = lab.json(view, *BOTH)["rows"]
        rows = {row["symbol"]: row for row in rows if view == "--tree" or len(row["context"]) == 1}
        assert rows["improved"]["before_percent"] == pytest.approx(37.5, abs=5)
        assert rows["improved"]["after_percent"] == pytest.approx(12.5, abs=5)
        for kind in "share_within_noise", "amount_within_noise":
            assert not rows["improved"][kind] and rows["steady"][kind]
        text = lab.report(view, "-t", 0, *BOTH)
        assert re.search(r" -2\d\.\d +0\.[234]\dx .*improved$", text, re.M)
        assert re.search(r"~ +[01]\.\d\dx~ .*steady$", text, re.M)
        assert re.search(r" new .*added$", text, re.M) and re.search(r"gone .*dropped$", text, re.M)

    def test_folded_stacks_have_both_weights(self, lab):
        lines = [line.rsplit(" ", 2) for line in lab.report("--format=folded", *BOTH).splitlines()]
        assert sum(int(line[1]) for line in lines) == lab.stacks("session:previous").weight()
        assert sum(int(line[2]) for line in lines) == lab.stacks().weight()
        assert [int(n) > 0 for s, *both in lines if s.endswith(";added") for n in both] == [0, 1]

    def test_a_profile_does_not_differ_from_itself(self, lab):
        rows = lab.json("-l", "{", "session:current", "}", "{}")["rows"]
        assert all(
            r["share_within_noise"] and r["before_weight"] == r["after_weight"] for r in rows
        )

    def test_options_may_stand_in_braces(self, lab):
        shutil.copytree(lab.path / "oprofile_data/samples/previous", lab.path / "x/samples/current")
        assert lab.json("-l", "{", "--session-dir=x", "}", "{}") == lab.json("-l", *BOTH)
        rows = by_symbol(lab.json("-l", *"{ -i added } { -i steady }".split()))
        assert rows["added"]["after_weight"] == rows["steady"]["before_weight"] == 0
        assert lab.json("-l", "session:current", *BOTH) == lab.json("-l", *BOTH)

    @pytest.mark.parametrize(
        "words, message",
        [
            ("-l { session:previous }", "a brace is missing"),
            ("-l {session:previous} {}", "spaces around each brace"),
            ("-l { { } }", "out of place"),
            ("-l { } { } { }", "out of place"),
            ("{ session:previous } { }", "shown by -l"),
            ("-c { session:previous } { }", "shown by -l"),
            ("-d { session:previous } { }", "shown by -l"),
            ("-X { session:previous } { }", "shown by -l"),
            ("-l { session:none } { }", "in the first profile"),
        ],
    )
    def test_mistakes(self, lab, words, message):
        assert message in lab.fails("opreport", *words.split())


def test_a_speed_up_that_moves_no_share_is_no_noise(lab):
    for ms in 160, 40:
        lab.run(*RECORD, lab.build("shares"), ms)
    assert re.search(r"spin \(share within noise; amount 0\.[23]\dx\)", lab.report("-l", *BOTH))
    assert re.search(r"~ +0\.[23]\dx .*\ba$", lab.report("--tree", *BOTH), re.M)


def test_waits_are_what_is_compared(lab):
    lab.become_ordinary_user()
    for seconds in 0.2, 0.02:
        lab.run("operf", "--off-cpu", "sleep", seconds)
    report = lab.json("--tree", *BOTH)
    assert report["event"] == "off-cpu"
    assert report["rows"][0]["before_weight"] > 0 < report["rows"][0]["after_weight"]


class TestMeasured:
    """One wait or one allocation is no sample of one: its change is not noise."""

    def test_a_longer_wait(self, lab):
        for seconds in 0.02, 0.4:
            lab.run("operf", "--off-cpu", "sleep", seconds)
        report = lab.json("--tree", *BOTH)
        row = report["rows"][0]
        assert row["after_weight"] >= 0.4e9 and not row["amount_within_noise"]
        assert [total["sampled"] for total in report["before_totals"]] == [False]
        text = lab.report("--tree", *BOTH)
        assert "~" not in text and re.search(r"^after: +off-cpu: [\d.]+ s, measured$", text, re.M)
        assert re.search(r"\(amount [\d.]+x\)$", lab.report("-l", "event:off-cpu", *BOTH), re.M)

    def test_a_larger_allocation(self, lab):
        (lab.path / "block.c").write_text(
            "#include <stdlib.h>\nvoid *volatile kept;\n"
            "int main(int argc, char **argv) { kept = malloc(atol(argv[1]) << 20); }\n"
        )
        lab.run("gcc", "-g", "block.c", "-o", "block")
        for size in 16, 160:
            lab.run("operf", "--memory", "./block", size)
        row = by_symbol(lab.json("--tree", "event:allocated-bytes", *BOTH))["main"]
        assert (row["before_weight"], row["after_weight"]) == (16 << 20, 160 << 20)
        assert not row["amount_within_noise"]
        assert "main (amount 10.00x)" in lab.report("-l", "event:allocated-bytes", *BOTH)

    @pytest.mark.parametrize(
        "session, event, sampled",
        [
            ("off-cpu", "cpu-clock", True),
            ("off-cpu", "off-cpu-sleep", False),
            ("exact", "redundant-bytes", False),
            ("exact", "memory-accesses", False),
            ("watched", "redundant-bytes", True),
            ("trace", "instructions", False),
            ("synthetic-ibs", "IBS_OP_LOAD", True),
        ],
    )
    def test_sessions_of_format_1(self, lab, session, event, sampled):
        words = f"session:{SOURCE}/tests/sessions/1/{session}", f"event:{event}", "{}", "{}"
        report = lab.json("-l", *words)
        assert report["totals"][0]["sampled"] == sampled
        assert {row["amount_within_noise"] for row in report["rows"]} == {sampled}


def test_a_cycle_of_latency_is_no_sample(lab):
    """40 loads against 60 is within chance, though 1400 samples against 2070 would not be."""
    session = f"session:{SOURCE}/tests/sessions/1/synthetic-pebs"
    report = lab.json("-l", session, "event:memory-latency", "{", "level:l1", "}", "{}")
    (row,) = report["rows"]
    assert row["after_samples"] - row["before_samples"] == 670 and row["amount_within_noise"]


def test_different_events_are_not_compared(lab):
    lab.run("operf", "-e", "page-faults:1", "sh", "-c", ":")
    lab.run(*RECORD, lab.build("shares"), 20)
    assert "different events (page-faults and cpu-clock:u)" in lab.fails("opreport", "-l", *BOTH)


@needs_tracer
def test_exact_counts_have_no_noise(lab):
    for argument in "a", "aa":
        lab.run("operf", "--exact", "/bin/echo", argument)
    assert "within noise" not in lab.report("-l", *BOTH)


class TestArchive:
    @pytest.fixture(scope="class")
    def lab(self, shared_lab):
        lab = shared_lab
        lab.build("shares", name="wanted")
        lab.run("objcopy", "--only-keep-debug", "wanted", "wanted.debug")
        lab.run("objcopy", "--strip-all", "--add-gnu-debuglink=wanted.debug", "wanted")
        lab.build("versions", name="secret")
        lab.run(*RECORD, "sh", "-c", "./wanted 40; ./secret")
        return lab

    def test_reports_are_the_same(self, lab):
        lab.run("oparchive", "-o", "all, of it")
        lab.run("oparchive", "-o", "all, of it")
        for view in "--summary", "-d", "--tree", "-c":
            there, here = lab.json(view, "archive:all, of it"), lab.json(view)
            assert sorted(map(str, there.pop("rows", []))) == sorted(map(str, here.pop("rows", [])))
            assert there == here

    def test_binaries_and_debug_files_are_copied(self, lab):
        lab.run("oparchive", "-o", "copies")
        copies = lab.path / "copies" / lab.path.relative_to("/")
        assert (copies / "wanted").read_bytes() == (lab.path / "wanted").read_bytes()
        assert (copies / ".debug/wanted.debug").exists()
        assert list((lab.path / "copies").rglob("libc.so.6"))
        assert not list((lab.path / "copies").rglob("*.c"))

    def test_nothing_is_kept_of_what_is_not_selected(self, lab):
        lab.run("oparchive", "-o", "some", "--with-source")
        assert list((lab.path / "some").rglob("secret"))
        lab.run("oparchive", "-o", "some", "--with-source", "process:wanted")
        assert lab.stacks("archive:some") == lab.stacks("process:wanted")
        assert [path.name for path in (lab.path / "some").rglob("[sv]*.c")].count("shares.c") == 1
        assert not list((lab.path / "some").rglob("secret"))
        assert not list((lab.path / "some").rglob("versions.c"))
        tables = r"(\d+) functions"
        count = re.search(tables, lab.run("opreport", "-V", "all", "archive:some").stderr)[1]
        assert int(count) < int(re.search(tables, lab.run("opreport", "-V", "all").stderr)[1])

    def test_listing_copies_nothing(self, lab):
        before = set(lab.path.rglob("*"))
        listed = lab.run("oparchive", "-l", "-x").stdout.splitlines()
        assert str(lab.path / "wanted") in listed and not any("libc" in path for path in listed)
        assert any(path.endswith(".oplens") for path in listed)
        assert set(lab.path.rglob("*")) == before

    def test_mistakes(self, lab):
        assert "with -o" in lab.fails("oparchive")
        assert "would overwrite" in lab.fails("oparchive", "-o", "/tmp/..")
        assert "oparchive -o" in lab.fails("opreport", "archive:nowhere")
        lab.run("operf", "-d", "root/var/lib/oprofile", "true")
        assert "no archive's" in lab.fails("oparchive", "-o", "root")


def test_notes_about_other_programs_stay_behind(lab):
    lab.build("shares", "-static", name="secret")
    lab.run("operf", "--memory", "sh", "-c", f"'{lab.build('shares')}' 20; ./secret 20")
    assert "secret" in lab.report("--summary")
    lab.run("oparchive", "-o", "a", "process:shares")
    assert "secret" not in lab.report("--summary", "archive:a")


def test_a_changed_binary_is_not_archived(lab):
    lab.run(*RECORD, lab.build("shares"), 20)
    lab.build("shares", "-O1")
    assert "shares is left out" in lab.run("oparchive", "-o", "a").stderr
    assert not list((lab.path / "a").rglob("shares"))
    assert lab.stacks("archive:a").weight(";main;a;b;spin")


@pytest.mark.skipif(not ROOT, reason="needs root")
def test_a_private_session_has_a_private_archive(lab):
    lab.run("operf", lab.build("shares"), 20)
    lab.run("oparchive", "-o", "a")
    assert [part.stat().st_mode & 0o77 for part in (lab.path / "a").rglob("*.oplens")] == [0]
