"""Data objects, by the timer and the agent, on programs whose answers are known."""

import csv
import io
import os
import sys
from pathlib import Path

import pytest
from lab import SOURCE, Lab, need, needs_root, wait_until
from pytest import approx
from quick import RATE, quick  # noqa: F401

HAS_HARDWARE = any(
    Path("/sys/bus/event_source/devices").glob("ibs_op"),
) or any(Path("/sys/bus/event_source/devices").glob("cpu*/events/mem-loads"))
by_timer = pytest.mark.skipif(HAS_HARDWARE, reason="--memory takes IBS or PEBS here, not the timer")
ALLOCATORS = ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"]


def word_of(row):
    return row["object"][-1] if row["kind"] == "heap" else row["name"]


def shares(lab, *selection):
    found = {}
    for row in lab.json("--data", *selection)["rows"]:
        word = row["kind"] if row["kind"].startswith("un") else word_of(row)
        found[word] = found.get(word, 0) + row["percent"]
    return found


def assert_near(found, **expected):
    assert {name: found.get(name, 0) for name in expected} == approx(expected, abs=5), found


def record(lab, case, *flags, **options):
    lab.become_ordinary_user()
    return lab.run("operf", "--memory", *RATE, lab.build("data", *flags, **options), case)


def assert_arrays(lab):
    found = shares(lab, "-i", "gather", "object:heap,static")
    assert_near(found, load_prices=50, load_rates=30, table=20)
    assert shares(lab, "-i", "gather").get("unresolved", 0) < 15


def allocations(lab, function):
    """The number, the bytes and the live bytes of each site in a function."""
    rows = lab.json("--data", "event:allocated-bytes", f"object:{function}")["rows"]
    return sorted((row["allocations"], row["bytes"], row["live_bytes"]) for row in rows)


def linking(allocator):
    if allocator and not list(Path("/usr").glob(f"lib*/**/{allocator}")):
        pytest.skip(f"{allocator} is not installed")
    return ["-Wl,--no-as-needed", f"-l:{allocator}"] if allocator else []


@by_timer
@pytest.mark.parametrize("compiler, flag", [("gcc", "-O0"), ("clang", "-O2")])
def test_arrays_get_the_time_spent_on_them(lab, compiler, flag):
    record(lab, "arrays", flag, compiler=compiler)
    assert_arrays(lab)


@by_timer
def test_every_view_works_by_data(lab):
    record(lab, "arrays")
    assert_arrays(lab)
    text = lab.report("--data")
    assert "by the timer" in text and "latency" not in text
    assert "allocated at load_prices (data.c:" in text and "called from arrays < main" in text
    assert "64 MiB in 1 allocation" in text and " in gather < arrays < main" in text
    assert lab.stacks("object:load_rates").share(";main;arrays;gather$") > 90
    folded = lab.stacks("--data", "-i", "gather")
    assert folded.share("^data object:table;.*;gather") == approx(20, abs=5)
    assert "object:load_prices" in lab.report("--tree", "--separate=object")
    rows = list(csv.DictReader(io.StringIO(lab.report("--data", "--format=csv"))))
    assert rows[0]["object"].endswith("main;arrays;load_prices") and "latency" not in rows[0]
    assert "\nobject:table\n" in lab.report("-l", "--separate=object", "event:memory-accesses")
    assert "0 samples" not in lab.report("--data", "event:live-bytes")
    assert "TLB" not in lab.report("--memory")
    assert lab.stacks("event:live-bytes").weight("load_prices|load_rates") == 64 << 20
    assert lab.stacks("event:allocated-bytes").weight("load_prices|load_rates") == 128 << 20
    assert "no sample" in lab.fails("opreport", "--data", "object:nothing").lower()


@by_timer
def test_page_faults_are_a_metric_of_their_own(lab):
    lab.run("operf", "--memory", "-e", "page-faults:3:0:0:1", lab.build("data"), "fields")
    (row,) = lab.json("--data", "event:page-faults", "object:orders")["rows"]
    assert "fields" in row["contexts"][0]["context"] and row["loads"] + row["stores"] == 0
    accesses = lab.json("--data")
    assert all(r["loads"] + r["stores"] >= r["samples"] for r in accesses["rows"])


@by_timer
def test_each_kind_of_memory_is_named(lab):
    record(lab, "kinds")
    named = {"grow": 20, "aligned": 20, "map_region": 20, f"{lab.path}/mapped file": 20}
    assert_near(shares(lab, "-i", "gather"), unknown=20, **named)


@by_timer
def test_stack_data_goes_to_the_frame_that_owns_it(lab):
    record(lab, "stacks")
    found = {name.split(",")[0]: share for name, share in shares(lab).items()}
    assert_near(found, **{"frame of small_frame": 60, "frame of own_stack": 40})


@by_timer
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_an_address_belongs_to_the_block_of_its_moment(lab, allocator):
    done = record(lab, "reuse", *linking(allocator))
    assert allocator or int(done.stdout) > 0
    assert_near(shares(lab, "-i", "gather"), load_prices=25, load_rates=75)


@by_timer
def test_fork_inherits_blocks_and_exec_forgets_them(lab):
    record(lab, "family")
    assert_near(shares(lab, "-i", "gather"), load_prices=50, load_rates=25, map_region=25)


@by_timer
def test_list_walks_are_resolved(lab):
    record(lab, "lists")
    assert_near(shares(lab, "-i", "walk"), new_link=75, new_entry=25)
    assert "inferred" in lab.report("--data", "-i", "walk")


@by_timer
def test_hash_table_is_resolved(lab):
    record(lab, "hash")
    found = shares(lab, "-i", "look_up")
    assert found["new_entry"] + found["hash_table"] > 85
    assert min(found["new_entry"], found["hash_table"]) > 5


@by_timer
def test_fields_of_variables(lab):
    record(lab, "fields")
    row = lab.json("--data")["rows"][0]
    assert (row["name"], row["bytes"]) == ("orders", 64 << 20)
    assert row["fields"][0]["field"] == "orders[].quote.price" and row["fields"][0]["percent"] > 85


@by_timer
def test_contended_lines_are_found_and_named(lab):
    record(lab, "shared")
    (line,) = lab.json("--sharing", "object:stats")["rows"]
    assert line["kind"] == "false" and line["hitm"] is None
    assert {access["object"] for access in line["accesses"]} == {"stats.hits", "stats.misses"}
    lab.run("operf", "--memory", *RATE, lab.path / "data", "padded")
    assert not lab.json("--sharing", "object:stats")["rows"]


@by_timer
def test_static_program_gets_all_but_its_heap(lab):
    record(lab, "arrays", "-static")
    assert_near(shares(lab, "-i", "gather"), unknown=80, table=20)
    assert "data: its heap is not known" in lab.report("--data")


@by_timer
@needs_root
@pytest.mark.parametrize("user", [[], ["--as-user=nobody"]])
def test_root_sees_the_heap_of_any_user(lab, user):
    lab.use_copy_of_build()
    script = 'exec "$0" arrays'
    done = lab.run("operf", "--memory", *user, *RATE, "sh", "-c", script, lab.build("data"))
    assert "ld.so" not in done.stderr
    assert_arrays(lab)


@needs_root
def test_the_other_users_process_has_nothing_of_ours_but_the_memory(lab):
    script = "p=${OPLENS_AGENT#*:}; p=${p%/fd/*}; cat $p/environ; readlink $p/fd/*; echo $p >holder"
    lab.use_copy_of_build()
    held = lab.run("operf", "--memory", "--as-user=nobody", "sh", "-c", script).stdout
    kinds = sorted(line.split(":")[0] for line in held.splitlines())
    assert kinds == ["/memfd", f"{lab.path}/bin", "anon_inode", "socket"]  # one is its signalfd
    holder = Path((lab.path / "holder").read_text().strip())
    wait_until(lambda: not (holder / "fd/0").exists())


@needs_root
def test_a_user_who_may_not_read_the_agent_runs_without_it(lab):
    lab.use_copy_of_build()
    (lab.path / "bin").chmod(0o700)
    done = lab.run("operf", "--memory", "--as-user=nobody", "sh", "-c", "echo $LD_PRELOAD")
    assert done.stdout == "\n" and "nobody cannot load" in done.stderr
    assert "nobody cannot load" in lab.fails("operf", "--redundancy", "--as-user=nobody", "true")


@by_timer
def test_running_process_gets_all_but_its_heap(lab):
    target = lab.start("sh", "-c", 'read go; exec "$0" arrays', lab.build("data"), stdin=-1)
    operf = lab.start("operf", "--memory", *RATE, "--pid", target.pid)
    assert "Heap blocks count as unknown" in operf.stderr.readline()
    wait_until(lambda: "started" in operf.stderr.readline())
    target.communicate("\n")
    operf.send_signal(2)
    assert operf.wait() == 0
    assert_near(shares(lab, "-i", "gather"), unknown=80, table=20)


@pytest.fixture(scope="module")
def allocates(tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("built")).build("allocates.cc", compiler="g++")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_every_form_of_allocation_is_counted_once(lab, allocates, allocator):
    program = allocates
    if allocator:
        program = lab.build("allocates.cc", *linking(allocator), compiler="g++")
    done = lab.run("operf", "--memory", program, "forms")
    assert done.stdout == "refused\ndone\n"
    assert allocations(lab, "with_new") == [
        (1000, 8000, 0),
        (1000, 92000, 92000),
        (1000, 256000, 0),
    ]
    assert allocations(lab, "with_vector") == [(1, 4000, 0), (1000, 4000000, 0)]
    assert allocations(lab, "with_growth") == [(2, 800, 700)]
    assert max(size for _, size, _ in allocations(lab, "forms")) == 8000


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_allocation_contexts_are_exact(lab, flag):
    lab.run("operf", "--memory", lab.build("allocates.cc", flag, compiler="g++"), "paths")
    sites = lab.stacks("event:allocated-bytes", "-i", "descend").items()
    # The program makes the size of each block from the turns that led to it.
    assert len(sites) == 64
    for stack, size in sites:
        turns = [name for name in stack.split(";") if name in ("left", "right")]
        assert size == 3000 * int("1" + "".join("01"[turn == "right"] for turn in turns), 2)


@pytest.mark.parametrize(
    "case, count",
    [("lock", 1000), ("coroutine", 1000), ("crowd", 225000), ("clearenv", 99000), ("vfork", 1000)],
)
def test_awkward_moments_lose_no_allocation(lab, allocates, case, count):
    done = lab.run("operf", "--memory", allocates, case)
    assert done.stdout == "done\n"
    sites = allocations(lab, "churn")
    assert (sum(site[0] for site in sites), sum(site[2] for site in sites)) == (count, 0)


def test_plugin_of_a_c_program_keeps_its_own_operators(lab):
    (lab.path / "own.cc").write_text(
        "#include <cstdio>\n#include <cstdlib>\n"
        'void *operator new(size_t size) { puts("own"); return malloc(size); }\n'
        "int *volatile number = new int;\n"
    )
    (lab.path / "host.c").write_text(
        '#include <dlfcn.h>\nint main(void) { return !dlopen("./own", RTLD_NOW); }\n'
    )
    lab.build(lab.path / "own.cc", "-shared", "-fPIC", compiler="g++")
    assert lab.run("operf", "--memory", lab.build(lab.path / "host.c")).stdout == "own\n"


@pytest.mark.parametrize("mode", ["--memory", "--redundancy"])
def test_an_allocator_that_uses_the_loader(lab, mode):
    library = lab.build("locking_malloc", "-shared", "-fPIC", "-DLIBRARY", name="locking.so")
    done = lab.run("operf", mode, lab.build("locking_malloc", library))
    assert done.stdout == "done\n"
    if mode == "--memory":
        sites = lab.stacks("event:allocated-bytes")
        assert sites.weight(";look_up$") == 3 * 2000 * 100


def test_limit_on_file_size_is_respected(lab, allocates):
    lab.run("prlimit", "--fsize=50000000", "operf", "--memory", allocates, "churn", 1000)
    assert allocations(lab, "churn")[0][0] == 1000
    assert "ulimit -f" in lab.fails("prlimit", "--fsize=1000000", "operf", "--memory", allocates)


def test_program_outlives_operf(lab, allocates):
    done = lab.run("operf", "--memory", allocates, "orphan", status=-9)
    assert done.stdout == "done\n"


def test_sanitized_program_still_runs(lab):
    program = lab.build("allocates.cc", "-fsanitize=address", compiler="g++")
    assert lab.run("operf", "--memory", program, "churn", 1000).stdout == "done\n"


def test_memory_follows_live_blocks(lab, allocates):
    measure = lab.build("measure")
    peaks = []
    for count in (1_000_000, 5_000_000):
        lab.run(measure, "cost", "operf", "--memory", allocates, "churn", count)
        peaks.append(int((lab.path / "cost").read_text().split()[2]))
        assert allocations(lab, "churn")[0][0] == count
    assert peaks[1] < peaks[0] + 50_000  # KiB; a record of each would take more


@pytest.mark.parametrize(
    "command",
    [
        ["sqlite3", ":memory:", "select sum(length(hex(value))) from generate_series(1, 200000)"],
        [sys.executable, "-c", "print(sum(len(str(list(range(n)))) for n in range(2000)))"],
        ["g++", "-O1", "-S", "-o-", SOURCE / "tests/programs/throws.cc"],
        ["sh", "-c", "seq 300000 | xz -T4 --block-size=100000 | cksum; ls /proc/self/fd"],
    ],
    ids=lambda command: os.path.basename(command[0]),
)
def test_real_programs_give_the_same_output(lab, command):
    need(command[0])
    assert lab.run("operf", "--memory", *command).stdout == lab.run(*command).stdout
    assert lab.stacks("event:allocated-bytes").share(r"\[incomplete\]") < 5
