"""opreport's layouts, options and specifications."""

import csv
import io
import re
import subprocess

import pytest
from lab import BUILD, SOURCE

PERCENT = r"(100\.000|[ \d]\d\.\d{4}|\d\.\de-\d\d|      0)"


@pytest.fixture
def two(lab):
    """A session of two programs, one of which spends its time in a library."""
    lab.build("shares"), lab.build("loader"), lab.build(
        "plugin", "-shared", "-fPIC", name="plugin.so"
    )
    lab.profile("sh", "-c", "./shares 200 & ./loader alternate ./plugin.so ./plugin.so; wait")
    return lab


def symbols(lab, *arguments):
    return [row["symbol"] for row in lab.json("-l", *arguments)["rows"]]


def test_image_summary(two):
    done = two.run("opreport")
    assert done.stderr == f"Using {two.path}/oprofile_data/samples/ for samples directory.\n"
    titles = "cpu-clock:u:10...|\n", "  samples|      %|\n", "-" * 18 + "\n"
    assert re.search(
        re.escape("".join(titles))
        + rf" +\d+ {PERCENT} loader\n"
        + re.escape("".join("\t" + t for t in titles))
        + rf"\t +\d+ {PERCENT} plugin.so\n",
        done.stdout,
    )
    outer = re.findall(rf"^ +(\d+) {PERCENT} ", done.stdout, re.M)
    assert sum(int(count) for count, _ in outer) == two.summary()["samples"]
    assert sum(float(share) for _, share in outer) == pytest.approx(100, abs=0.01)
    assert re.fullmatch(rf"( +\d+ {PERCENT} \S+\n)+", two.report("-n", "--merge=lib"))
    assert "shares" not in two.report("-t", "50")


def test_symbol_table(two):
    lines = two.report("-lawg").splitlines()
    assert (
        lines[2]
        == "vma      samples  cum. samples  %        cum. %     linenr info                 "
        "image name               app name                 symbol name"
    )
    assert re.fullmatch(
        rf"[0-9a-f]{{8}} [\d ]{{9}}[\d ]{{14}}{PERCENT}  {PERCENT}    plugin.c:\d+ +plugin.so {{16}}loader {{19}}work",
        lines[3],
    )
    assert lines[-1].split()[4] == "100.000"
    assert two.report("-l", "-x", "shares").splitlines()[2] == "samples  %        symbol name"
    assert f"{two.path}/plugin.so" in two.report("-lf")


def test_details_add_up(two):
    lines = two.report("-dgn", "-i", "work").splitlines()
    assert all(
        re.fullmatch(rf"  [0-9a-f]{{8}} [\d ]{{9}}{PERCENT}  (plugin.c|spin.h):\d+", line)
        for line in lines[1:]
    )
    assert sum(int(line.split()[1]) for line in lines[1:]) == int(lines[0].split()[1])
    assert lines[1:] == sorted(lines[1:]) and lines[0].split()[2] == "100.000"


def test_call_graph(two):
    blocks = two.report("-c", "-x", "shares").split("-" * 79 + "\n")
    rows = [
        re.fullmatch(rf"(  )?(\d+) +{PERCENT} +(?:\S+ +)?(\w+(?: \[self\])?)", line)
        for line in blocks[1].splitlines()
    ]
    assert [(bool(row[1]), row[4]) for row in rows] == [
        (True, "c"),
        (True, "b"),
        (False, "spin"),
        (True, "spin [self]"),
    ]
    assert int(rows[0][2]) + int(rows[1][2]) == int(rows[2][2]) and blocks[-1] == ""
    assert any(re.search(r"^0 +0 .* main$", block, re.M) for block in blocks)


def test_sorting_and_symbol_filters(two):
    assert symbols(two)[:2] == ["work", "spin"] and symbols(two, "-r")[-1] == "work"
    assert symbols(two, "-s", "symbol") == sorted(symbols(two))
    assert symbols(two, "-t", "10") == symbols(two, "-i", "spin, work") == ["work", "spin"]
    assert "work" not in symbols(two, "-e", "work")
    assert (
        two.stacks("-i", "b").share(";main;a;b") == 100
        and two.report("-c", "-n", "-i", "b").count("[self]") == 1
    )


def test_specifications(two):
    for spec in (
        ["shares"],
        ["./shares"],
        ["*/sha*"],
        ["image:shares"],
        ["image-exclude:loader"],
        ["process:shar*"],
        ["lib-image-exclude:*.so*"],
    ):
        assert symbols(two, *spec)[0] == "spin" and "work" not in symbols(two, *spec)
    assert symbols(two, "lib-image:plugin.so")[0] == symbols(two, "plugin.so")[0] == "work"
    assert "no sample files found" in two.fails("opreport", "image:plugin.so")
    assert "no sample files found" in two.fails("opreport", "session:absent")
    assert "numbers or ranges" in two.fails("opreport", "tid:x")
    processes = {
        re.match(r"\S+ tgid:(\d+)", stack)[1] for stack in two.stacks("--separate=process")
    }
    assert (
        sum(two.stacks(f"tgid:{pid}").weight() for pid in processes)
        == two.stacks("cpu:0-9999").weight()
        == two.stacks().weight()
    )


def test_columns_for_threads_and_cpus(lab):
    threads = lab.build("threads")
    lab.run("operf", "-t", "-c", threads, 3, 40000)
    assert "--merge=cpu" in lab.fails("opreport")
    assert lab.report("-l", "-m", "cpu").count("Processes with a thread ID of") in (3, 4)
    assert lab.report("-m", "cpu,tid").count("Processes with a thread group ID of") == 1
    assert "Samples on CPU" in lab.report("-m", "tgid")
    assert lab.report("-l", "-m", "all").count("samples  %") == 1


def test_trees_count_recursion_once(lab):
    lab.profile(lab.build("stacks"), "deep", 50)
    total = lab.summary()["samples"]
    for view in ("--tree", "--tree=callers"):
        rows = lab.json(view)["rows"]
        found = [
            row
            for row in rows
            if row["symbol"] == "recurse" and (view == "--tree" or row["context"] == ["recurse"])
        ]
        assert len(found) == 1 and 0.9 * total < found[0]["samples"] <= total
        assert "recurse (recursive)" in lab.report(view)
    assert ["deep", "recurse", "spin"] in [row["context"] for row in rows]
    assert sum(row["self_samples"] for row in lab.json("--tree")["rows"]) == total
    arcs = {
        (row["caller_symbol"], row["callee_symbol"]): row["samples"]
        for row in lab.json("-c")["rows"]
    }
    assert arcs["recurse", "recurse"] == arcs["deep", "recurse"]


def test_a_wide_tree_fits_a_screen(lab):
    functions = range(3000)
    source = 'static inline __attribute__((always_inline)) void step(int n) { while (n--) __asm__ volatile(""); }\n'
    source += "".join(
        f"__attribute__((noipa)) void f{i}(void) {{ step({300000 + i}); }}\n" for i in functions
    )
    (lab.path / "wide.c").write_text(
        source + "int main(void) {" + "".join(f"f{i}();" for i in functions) + "}"
    )
    stacks = lab.profile(lab.build(lab.path / "wide.c", "-O1"))
    assert stacks.share(r";main;f\d+;step$") > 90
    assert (
        len(lab.report("--tree").splitlines())
        <= 50
        < len(lab.report("--tree", "-t", "0").splitlines())
    )


@pytest.mark.parametrize("view", [[], ["-l"], ["-d"], ["-c"], ["--tree"], ["--tree=callers"]])
def test_csv_and_json_agree(two, view):
    rows = two.json(*view)["rows"]
    table = list(csv.DictReader(io.StringIO(two.report("--format=csv", *view))))
    assert [list(row) for row in table] == [list(row) for row in rows]
    assert [int(row["weight"]) for row in table] == [row["weight"] for row in rows]
    weights = [row["self_weight" if view == ["--tree=callers"] else "weight"] for row in rows]
    assert weights == sorted(weights, reverse=True)


def test_output_and_its_failures(two):
    two.report("-l", "-o", "out")
    assert (two.path / "out").read_text() == two.report("-l")
    assert "No space left" in two.fails("opreport", "-l", "-o", "/dev/full")
    for arguments in (
        "-cd",
        "-w",
        "-g",
        "-a",
        "-s vma",
        "-l -%",
        "-m lib -x",
        "-t 101",
        "--tree -l",
        "--format=pdf",
    ):
        assert "error" in two.fails("opreport", *arguments.split())


def test_empty_and_foreign_sessions(lab):
    lab.run("operf", "-F", 1, "true")
    assert "No sample found" in lab.fails("opreport")
    assert lab.summary()["samples"] == 0
    (lab.path / "old/samples/current/{root}").mkdir(parents=True)
    assert "OProfile's own" in lab.fails("opreport", "--session-dir=old")


@pytest.mark.parametrize(
    "command", sorted(page.stem for page in (SOURCE / "doc/man").glob("*.h2m"))
)
def test_version_and_manual_page(lab, command):
    assert re.fullmatch(
        rf"{command}: oplens [\d.]+ \(oprofile 1.4 interface\)\n",
        lab.run(command, "--version").stdout,
    )
    options = re.findall(
        r"^ +(?:-., )?(--[\w-]+)", subprocess.getoutput(f"'{BUILD}/{command}' --help"), re.M
    )
    page = next(BUILD.glob(f"doc/man/{command}.[18]")).read_text().replace("\\-", "-")
    assert options and all(option in page for option in options)


def stored(name):
    return f"session:{SOURCE}/tests/sessions/1/{name}"


@pytest.mark.parametrize(
    "session, view",
    [("sampled", view) for view in ("-l", "-c", "--tree", "--tree=callers", "--summary")]
    + [("exact", view) for view in ("--memory", "--data", "--sharing", "--redundancy", "--reuse")]
    + [("off-cpu", "--schedule"), ("synthetic-ibs", "--ibs"), ("job", "--imbalance")],
)
def test_json_says_what_was_selected(lab, session, view):
    assert lab.json(stored(session), view)["selection"] == []
    report = lab.json(stored(session), view, "process:*", "-e", "none", "--to=2099-01-02 03:04:05")
    assert report["selection"][:2] == ["process:*", "-e none"]
    assert report["selection"][2].startswith("--to=2099-01-02 03:04:05")


def test_a_difference_says_what_each_side_selected(lab):
    report = lab.json("-l", stored("job"), "rank:0", "{}", "{", "rank:1", "}")
    assert (report["before_selection"], report["selection"]) == (["rank:0"], ["rank:1"])


@pytest.mark.parametrize(
    "session, view, words",
    [
        ("synthetic-pebs", "--memory", "20 found the line modified"),
        ("synthetic-pebs", "--sharing", "HITM counts"),
        ("memory", "--data", "Shares of the time"),
        ("watched", "--redundancy", "are redundant, from 78 observations."),
        ("exact", "--reuse", "in 1000 instructions"),
        ("off-cpu", "--schedule", "Waiting is for a CPU"),
    ],
)
def test_json_has_the_remarks_of_the_text(lab, session, view, words):
    remarks = lab.json(stored(session), view)["remarks"]
    lines = lab.report(stored(session), view).splitlines()
    assert any(words in remark for remark in remarks)
    assert all(remark in lines for remark in remarks if "in frame slots" not in remark)


def test_arcs_are_those_of_the_selected_symbol(lab):
    rows = lab.json(stored("sampled"), "-c", "-i", "b")["rows"]
    assert rows and all("b" in (row["caller_symbol"], row["callee_symbol"]) for row in rows)


def test_sampled_bytes_are_not_given_as_amounts(lab):
    assert re.search(r"loaded-bytes, \d+ bytes", lab.report(stored("exact"), "--summary"))
    assert re.search("loaded-bytes$", lab.report(stored("watched"), "--summary"), re.M)
