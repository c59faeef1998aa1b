"""operf with IBS and PEBS, on fixtures and the stand-in. All hardware fields here are synthetic."""

import json
import os
import re

import machines
import pytest
from lab import SOURCE, assert_shares, need, needs_root

NEW = "per-task swfilt weight-struct"
WEIGHT, WEIGHT_STRUCT = 1 << 14, 1 << 24


def operf(lab, machine, traits, *arguments, status=0):
    """Returns operf's messages and the distinct attrs that it opened."""
    machines.install(lab, machine, swfilt="swfilt" in traits)
    lab.build(SOURCE / "tests/tools/stand_in.c", "-shared", "-fPIC", name="stand-in.so")
    log = lab.path / "attrs"
    log.write_text("")
    settings = [
        f"STAND_IN={traits}",
        f"STAND_IN_LOG={log}",
        "LD_PRELOAD=./stand-in.so",
        "ASAN_OPTIONS=verify_asan_link_order=0",
    ]
    done = lab.run("env", *settings, "operf", *arguments, status=status)
    return done.stderr, [json.loads(line) for line in dict.fromkeys(log.read_text().splitlines())]


def counts(lab):
    return {event["name"]: event["samples"] for event in lab.summary()["events"]}


@pytest.mark.parametrize(
    "machine, ours, perfs",
    [
        ("zen2", "IBS_OP_ALL:100000", "ibs_op/cnt_ctl=1,period=100000/"),
        ("zen2", "IBS_OP_LOAD:100008:0", "ibs_op/period=100000/"),
        ("zen2", "IBS_FETCH_ALL:65536", "ibs_fetch/rand_en=1,period=65536/"),
        ("zen4", "ibs_fetch/l3missonly=1/:65536", "ibs_fetch/l3missonly=1,period=65536/"),
        ("zen4", "IBS_OP_ALL:65536:1:0:1", "ibs_op/cnt_ctl=1,swfilt=1,period=65536/u"),
        ("zen4", "cpu/event=0x1c0,umask=3/:65536", "cpu/event=0x1c0,umask=3,period=65536/"),
        (
            "zen5",
            "ibs_op/cnt_ctl,l3missonly,ldlat=256/u:65536",
            "ibs_op/cnt_ctl=1,l3missonly=1,ldlat=256,swfilt=1,period=65536/u",
        ),
        (
            "skylake",
            "cpu/mem-loads,ldlat=30/:5003",
            "cpu/event=0xcd,umask=1,ldlat=30,period=5003/pp",
        ),
        ("skylake", "mem-stores:5003", "cpu/mem-stores,period=5003/pp"),
        ("sapphire", "mem-stores:5003", "cpu/mem-stores,period=5003/pp"),
        (
            "sapphire",
            "mem-loads:5003",
            "cpu/mem-loads-aux,period=5003/pp",
        ),  # the leader comes first
        ("alder", "cpu_atom/mem-loads/:5003", "cpu_atom/mem-loads,period=5003/pp"),
        ("alder", "cpu_core/mem-stores/:5003", "cpu_core/mem-stores,period=5003/pp"),
    ],
)
def test_attrs_encode_as_perfs_do(lab, machine, ours, perfs):
    need("perf")
    _, attrs = operf(lab, machine, NEW, "-e", ours, "true")
    text = lab.run(
        "perf", "record", "-vv", "-N", "-o", "out", "-e", perfs, "true", status=None
    ).stderr
    blocks = [block.split("---")[0] for block in text.split("perf_event_attr:")[1:]]
    block = next(block for block in blocks if "sample_period" in block)
    for field, label in [
        ("type", " type"),
        ("config", " config"),
        ("config1", "config1 }"),
        ("config2", "config2 }"),
        ("period", "sample_freq }"),
        ("precise_ip", "precise_ip"),
    ]:
        found = re.search(rf"{label} +(\w+)", block)
        assert attrs[0][field] == (int(found[1], 0) if found else 0), field


@pytest.mark.parametrize(
    "traits, filtered, per_task",
    [
        (NEW + " paranoid-2", True, True),
        (NEW, False, True),
        ("per-task", False, True),
        pytest.param("", False, False, marks=needs_root),
    ],
)
def test_ibs_through_each_fallback(lab, traits, filtered, per_task):
    lab.start(lab.build("crowd")).stdout.readline()  # must not be seen
    _, (attr,) = operf(
        lab,
        "zen4",
        traits,
        "-e",
        "IBS_OP_DATA_CACHE_MISS,IBS_OP_TAKEN_BRANCH",
        lab.build("shares"),
        400,
    )
    assert (attr["config2"], attr["inherit"]) == (filtered, per_task)
    events = counts(lab)
    assert events["IBS_OP_DC_LOAD_LAT"] == 200 * events["IBS_OP_NB_LOCAL_DRAM"] > 0
    assert events["IBS_OP_ALL"] == events["IBS_OP_DATA_CACHE_MISS"] + events["IBS_OP_TAKEN_BRANCH"]
    assert len(re.findall("^Counted IBS", lab.report(), re.M)) == 2
    assert_shares(lab.stacks("event:IBS_OP_ALL"))
    assert lab.stacks("event:IBS_OP_ALL").share("^shares") == 100


def test_modes_are_kept_apart_without_swfilt(lab):
    operf(
        lab,
        "zen2",
        "per-task",
        "-e",
        "IBS_OP_ALL:100000:1:0:1",
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "count=300000",
    )
    assert "kallsyms" not in lab.report()


@pytest.mark.parametrize(
    "machine, traits, arguments, words",
    [
        ("zen4", "per-task paranoid-2", "-e IBS_OP_ALL", "perf_event_paranoid"),
        ("zen4", "paranoid-1", "-e IBS_OP_ALL", "only open for a whole CPU"),
        ("zen4", NEW, "-e IBS_OP_RESYNC", "cannot report it"),
        ("zen3", NEW, "-e IBS_FETCH_ICACHE_MISSES", "cannot report it"),
        ("zen2", NEW, "-e ibs_op/l3missonly=1/", "no term"),
        ("zen5", NEW, "-e ibs_op/ldlat=100/", "128 to 2048"),
        ("zen4", NEW, "--latency=200", "Zen 5"),
        ("zen4", NEW, "-e IBS_OP_ALL:1000", "at least 50000"),
        ("zen4", NEW, "-e IBS_OP_ALL:100000,IBS_OP_LOAD:200000", "one count"),
        ("zen4", NEW, "-e IBS_FETCH_ALL:100000:1", "no unit mask"),
        ("guest", NEW, "-e IBS_OP_ALL", "virtual machine"),
        ("guest", NEW, "--latency=200", "mem-loads"),
        ("skylake", NEW, "-e IBS_OP_ALL", "this CPU does not have it"),
    ],
)
def test_refusals(lab, machine, traits, arguments, words):
    assert words in operf(lab, machine, traits, *arguments.split(), "true", status=1)[0]


@pytest.mark.parametrize(
    "machine, traits, configs",
    [
        ("zen2", NEW, {1 << 19}),
        ("zen5", NEW + " paranoid-2", {1 << 19}),
        ("skylake", NEW, {0x1CD, 0x82D0}),
        ("skylake", "paranoid-2", {0x1CD, 0x82D0}),
        ("sapphire", NEW + " aux", {0x8203, 0x1CD, 0x2CD}),
        ("alder", NEW + " aux", {0x8203, 0x1CD, 0x2CD, 0x5D0, 0x6D0}),
    ],
)
def test_memory_on_each_machine(lab, machine, traits, configs):
    if machine == "alder" and os.cpu_count() < 2:
        pytest.skip("needs two CPUs")
    _, attrs = operf(lab, machine, traits, "--memory", lab.build("shares"))
    assert {attr["config"] for attr in attrs} == configs
    if not machine.startswith("zen"):
        weight = WEIGHT_STRUCT if "weight-struct" in traits else WEIGHT
        assert all(
            a["sample_type"] & (WEIGHT | WEIGHT_STRUCT) == weight and a["precise_ip"] == 2
            for a in attrs
        )
        assert {a["config1"] for a in attrs if a["config"] in (0x1CD, 0x5D0)} == {30}
    ram = lab.json("--memory")["rows"][0]
    assert (ram["level"], ram["stores"], ram["latency"], ram["p99"]) == (
        "RAM",
        0,
        200 * ram["loads"],
        200,
    )
    assert lab.json("--memory=context")["rows"][0]["context"][-4:] == ["main", "a", "b", "spin"]
    assert lab.json("--memory=line")["rows"][0]["file"].endswith("shares.c")
    assert_shares(lab.stacks("--memory", "level:ram"))


def test_cycles_open_on_each_kind_of_core(lab):
    if os.cpu_count() < 2:
        pytest.skip("needs two CPUs")
    lab.build("shares")
    _, attrs = operf(lab, "alder", NEW, "sh", "-c", "taskset -c 0 ./shares; taskset -c 1 ./shares")
    assert {attr["config"] for attr in attrs} == {4 << 32, machines.ATOM << 32}
    assert "Counted cycles" in lab.report() and "cpu_core is cpu:0" in lab.report("--summary")
    assert lab.stacks("cpu:0").weight() == pytest.approx(lab.stacks("cpu:1").weight(), rel=0.2)


@pytest.mark.parametrize("machine", ["zen4", "skylake"])
def test_skid_is_unwound_from_the_interrupt_and_shown(lab, machine):
    program = lab.build("stacks", "-no-pie")
    lab.env["STAND_IN_SKID"] = re.search(r"(\w+) t huge", lab.run("nm", program).stdout)[1]
    operf(
        lab,
        machine,
        NEW,
        "-e",
        "IBS_OP_ALL:u" if machine == "zen4" else "mem-loads:u",
        program,
        "deep",
        3,
    )
    stacks, summary = lab.stacks(), lab.summary()
    assert stacks.share(
        r"^stacks;_start;.*;main;deep;(recurse;){4}spin;\[skid\];huge$"
    ) == pytest.approx(25, abs=3)
    assert stacks.weight("huge") == stacks.weight("skid")
    assert summary["skidded"] == pytest.approx(summary["samples"] / 4, abs=2)


def test_filtered_samples_give_no_ratios(lab):
    operf(lab, "zen4", NEW, "-e", "ibs_op/l3missonly=1/", lab.build("shares"))
    overview = lab.json("--ibs")
    assert "passed its filter" in str(overview["notes"]) and not any(
        row["available"] for row in overview["rows"]
    )
    assert "unavailable" in lab.fails("opreport", "event:IBS_OP_RESYNC,IBS_OP_ALL")


def test_high_rates_cut_stacks_and_keep_registers(lab):
    message, (attr,) = operf(lab, "zen4", NEW, "-e", "IBS_OP_ALL:100000", "true")
    assert "shrunk" in message and attr["sample_type"] & 1 << 10 and attr["stack"] < 60000


def test_hidden_physical_addresses_are_not_zeros(lab):
    operf(
        lab,
        "zen5",
        NEW + " paranoid-2 hide-physical",
        "-e",
        "IBS_OP_ALL,IBS_FETCH_ALL",
        lab.build("shares"),
    )
    events = counts(lab)
    assert events["IBS_OP_L1_DTLB_HITS"] is events["IBS_FETCH_4K_PAGE"] is None
    assert events["IBS_OP_LOAD"] > 0 and events["IBS_FETCH_COMPLETED"] > 0
    assert "unavailable" in lab.fails("opreport", "event:IBS_FETCH_KILLED")


def test_logs_by_unit_mask(lab):
    program = lab.build("shares")
    operf(lab, "zen4", NEW, "-e", "IBS_OP_ALL:1000000:0x07:0:1", program)
    events, samples = counts(lab), lab.path / "oprofile_data/samples"
    memory = (samples / "ibs_memaccess.log").read_text().splitlines()[5:]
    branches = (samples / "ibs_bta.log").read_text().splitlines()[4:]
    assert (len(memory), len(branches)) == (events["IBS_OP_LOAD"], events["IBS_OP_TAKEN_BRANCH"])
    origin = rf"{program},{program},\d\d+,\d{{8}},\d{{8}},0x[0-9a-f]{{16}},"
    assert re.fullmatch(
        origin + "0x0000002a:00000040,0x00007f12:00001040,LD,00000200", memory[len(memory) // 2]
    )
    assert re.fullmatch(origin + "0x00007f3400005000", branches[len(branches) // 2])


def test_ophelp_knows_ibs(lab):
    operf(lab, "zen4", NEW, "true")
    ophelp = [
        "env",
        f"STAND_IN={NEW}",
        "LD_PRELOAD=./stand-in.so",
        "ASAN_OPTIONS=verify_asan_link_order=0",
        "ophelp",
    ]
    listing = lab.run(*ophelp).stdout
    assert "IBS_OP_NB_CXL: (ext: ibs_op)" in listing and "IBS_OP_RESYNC" not in listing
    assert (
        lab.run(
            *ophelp, "-e", "IBS_FETCH_ALL:50000", "IBS_OP_ALL:50000", "IBS_OP_LOAD:50000"
        ).stdout
        == "ibs_fetch ibs_op ibs_op \n"
    )
    assert lab.run(*ophelp, "IBS_OP_NB_REMOTE_CACHE_LAT").stdout == f"{0xf24c}\n"
