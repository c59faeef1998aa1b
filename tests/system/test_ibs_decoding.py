"""
libibs against perf's decoding of the same registers, for the events that are one field each; and
against worked cases, for those that combine fields or depend on the CPU.
"""

import collections
import csv
import json
import re
import sys

import pytest
from lab import BUILD, SOURCE, need, outside_data

CPUS = {"zen2": "3ff 17 31", "zen3": "3ff 19 1", "zen4": "bff 19 11"}
OP_REGISTERS = "ibs_op_ctl IbsOpRip ibs_op_data ibs_op_data2 ibs_op_data3 IbsDCLinAd IbsDCPhysAd IbsBrTarget".split()
FETCH_REGISTERS = "ibs_fetch_ctl IbsFetchLinAd IbsFetchPhysAd ic_ibs_ext_ctl".split()


def parse_fields(text):
    text = re.sub(r"=[^=]*?(?= RmtNode|$)| bytes|(?<=CntCtl \d)=\w+", "", text)
    words = text.split()
    return {
        name: int(value) if value.isdigit() else value
        for name, value in zip(words[::2], words[1::2])
    }


def decode(lab, cpu, samples):
    """Each sample is its registers' values, by perf's names. One that is refused gives None."""
    lines = []
    for sample in samples:
        kind = "fetch" if "ibs_fetch_ctl" in sample else "op"
        names = FETCH_REGISTERS if kind == "fetch" else OP_REGISTERS
        lines.append(" ".join([kind, CPUS[cpu], *(f"{sample.get(name, 0):x}" for name in names)]))
    done = lab.run(BUILD / "tests/tools/ibs_decode", input="\n".join(lines) + "\n")
    decoded = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(decoded) == len(samples) > 0
    return decoded


# Events, and the fields that perf prints for them.
SAME_AS_PERF = {
    "FETCH_COMPLETED": "Comp",
    "FETCH_ICACHE_MISSES": "IcMiss",
    "FETCH_LATENCY": "Lat",
    "FETCH_L3_MISSES": "FetchL3Miss",
    "FETCH_OP_CACHE_MISSES": "FetchOcMiss",
    "OP_TAG_TO_RETIRE": "TagToRetCtr",
    "OP_COMP_TO_RET": "CompToRetCtr",
    "OP_BRANCH_RETIRED": "BrnRet",
    "OP_MISPREDICTED_BRANCH": "OpBrnMisp",
    "OP_TAKEN_BRANCH": "OpBrnTaken",
    "OP_RETURNS": "OpReturn",
    "OP_MICROCODE": "Microcode",
    "OP_LOAD": "LdOp",
    "OP_STORE": "StOp",
    "OP_MISALIGNED_DATA_ACC": "DcMisAcc",
    "OP_DCUC_MEM_ACC": "DcUcMemAcc",
    "OP_DCWC_MEM_ACC": "DcWcMemAcc",
    "OP_LOCKED": "DcLockedOp",
    "OP_MAB_HIT": "DcMissNoMabAlloc",
    "OP_DTLB_REFILL_LAT": "TlbRefillLat",
    "OP_SW_PREFETCH": "SwPf",
}


def compare(lab, cpu, samples):
    """Each sample is its registers, by perf's names, to their value and printed fields."""
    values = [{name: value for name, (value, _) in sample.items()} for sample in samples]
    totals = collections.Counter()
    for sample, registers, ours in zip(samples, values, decode(lab, cpu, values)):
        theirs = collections.defaultdict(int)
        for _, text in sample.values():
            theirs.update(parse_fields(text))
        assert (ours is None) == theirs["RipInvalid"], sample
        if ours is None:
            continue
        events = collections.Counter(ours["events"])
        for event, field in SAME_AS_PERF.items():
            assert events[f"IBS_{event}"] == theirs[field], (event, sample)
        assert not theirs["OpMemWidth"] or events[f"IBS_OP_WIDTH_{theirs['OpMemWidth']}"]
        assert not theirs["PhyAddrValid"] or events[f"IBS_FETCH_{theirs['L1TlbPgSz'][:-1]}_PAGE"]
        # perf prints an address only if it is valid.
        addresses = [registers.get(name, 0) for name in OP_REGISTERS[5:]]
        assert [ours["linear"], ours["physical"], ours["target"]] == addresses, sample
        totals.update(events)
    return totals


# Where AMD's manuals put the fields: the register, and the lowest bit.
FIELDS = {
    name: (register, int(bit))
    for register, text in {
        "ibs_fetch_ctl": """Comp 50 IcMiss 51 PhyAddrValid 52 L1TlbPgSz 53 L1TlbMiss 55 L2TlbMiss 56
            FetchL2Miss 58""",
        "ic_ibs_ext_ctl": "ItlbRefillLat 0",
        "ibs_op_data": "OpReturn 34 OpBrnTaken 35 OpBrnMisp 36 BrnRet 37 BrnFuse 39",
        "ibs_op_data2": "DataSrc 0 RmtNode 4 CacheHitSt 5 DataSrcHi 6",
        "ibs_op_data3": """LdOp 0 StOp 1 DcL1TlbMiss 2 DcL2TlbMiss 3 DcL1TlbHit2M 4 DcL1TlbHit1G 5
            DcL2TlbHit2M 6 DcMiss 7 DcUcMemAcc 14 DcMissNoMabAlloc 16 DcLinAddrValid 17
            DcL2TlbHit1G 19 L2Miss 20 SwPf 21 DcMissLat 32""",
    }.items()
    for name, bit in re.findall(r"(\w+) (\d+)", text)
}


def amounts(text):
    """Of words like `Name` and `Name=7`."""
    return {name: int(value or 1) for name, value in re.findall(r"(\w+)=?(\d*)", text)}


def assert_worked(lab, cpu, kind, fields, events):
    """The sample that has just these fields counts in just these events."""
    sample = collections.Counter(
        {"ibs_fetch_ctl": 0, "IbsFetchLinAd": 1} if kind == "FETCH" else {}
    )
    for name, value in amounts(fields).items():
        register, bit = FIELDS[name]
        sample[register] += value << bit
    expected = {f"IBS_{kind}_{name}": value for name, value in amounts(f"ALL {events}").items()}
    assert decode(lab, cpu, [sample])[0]["events"] == expected


FETCHED, COMPLETED = "Comp PhyAddrValid", "ATTEMPTED COMPLETED"


@pytest.mark.parametrize(
    "cpu, fields, events",
    [
        ("zen4", "", "KILLED"),
        ("zen4", "IcMiss", "ATTEMPTED ABORTED ICACHE_MISSES"),
        ("zen4", "PhyAddrValid", "ATTEMPTED ABORTED ITLB_HITS 4K_PAGE"),
        ("zen4", "L1TlbMiss", "ATTEMPTED ABORTED L1_ITLB_MISSES_L2_ITLB_HITS"),
        ("zen4", "L1TlbMiss L2TlbMiss", "ATTEMPTED ABORTED L1_ITLB_MISSES_L2_ITLB_MISSES"),
        ("zen4", f"{FETCHED} L1TlbPgSz=1", f"{COMPLETED} ITLB_HITS ICACHE_HITS 2M_PAGE"),
        (
            "zen4",
            f"{FETCHED} L1TlbMiss IcMiss FetchL2Miss ItlbRefillLat=9",
            f"{COMPLETED} L1_ITLB_MISSES_L2_ITLB_HITS ICACHE_MISSES L2_MISSES 4K_PAGE"
            " ITLB_REFILL_LAT=9",
        ),
        # These two fields are valid only for a fetch that completed.
        ("zen4", "IcMiss FetchL2Miss ItlbRefillLat=9", "ATTEMPTED ABORTED ICACHE_MISSES"),
        # Errata 1238 and 1347: IcMiss is unreliable, and page sizes have other numbers.
        ("zen3", f"{FETCHED} IcMiss L1TlbPgSz=1", f"{COMPLETED} ITLB_HITS 16K_PAGE"),
        ("zen3", f"{FETCHED} L1TlbPgSz=3", f"{COMPLETED} ITLB_HITS 1G_PAGE"),
    ],
)
def test_worked_fetches(lab, cpu, fields, events):
    assert_worked(lab, cpu, "FETCH", fields, events)


@pytest.mark.parametrize(
    "fields, events",
    [
        ("BrnRet OpBrnTaken BrnFuse", "BRANCH_RETIRED TAKEN_BRANCH FUSED_BRANCH"),
        ("BrnRet OpBrnMisp", "BRANCH_RETIRED MISPREDICTED_BRANCH"),
        ("BrnRet OpBrnTaken OpReturn", "BRANCH_RETIRED TAKEN_BRANCH RETURNS"),
        (
            "BrnRet OpBrnTaken OpReturn OpBrnMisp",
            "BRANCH_RETIRED TAKEN_BRANCH RETURNS MISPREDICTED_BRANCH MISPREDICTED_BRANCH_TAKEN"
            " MISPREDICTED_RETURNS",
        ),
        ("BrnFuse DcMiss DcLinAddrValid DataSrc=3", ""),  # junk: it is no branch, load or store
    ],
)
def test_worked_branches(lab, fields, events):
    assert_worked(lab, "zen4", "OP", fields, events)


@pytest.mark.parametrize(
    "fields, events",
    [
        ("", "L1_DTLB_HITS L1_DTLB_4K"),
        ("DcL1TlbHit2M", "L1_DTLB_HITS L1_DTLB_2M"),
        ("DcL1TlbHit1G", "L1_DTLB_HITS L1_DTLB_1G"),
        ("DcL1TlbMiss", "L1_DTLB_MISS_L2_DTLB_HIT L2_DTLB_4K"),
        ("DcL1TlbMiss DcL2TlbHit2M", "L1_DTLB_MISS_L2_DTLB_HIT L2_DTLB_2M"),
        ("DcL1TlbMiss DcL2TlbHit1G", "L1_DTLB_MISS_L2_DTLB_HIT L2_DTLB_1G"),
        ("DcL1TlbMiss DcL2TlbMiss", "L1_L2_DTLB_MISS"),
    ],
)
def test_worked_translations(lab, fields, events):
    hit = "ALL_LOAD_STORE LOAD DATA_HITS"
    assert_worked(lab, "zen4", "OP", f"LdOp DcLinAddrValid {fields}", f"{hit} {events}")
    assert_worked(lab, "zen4", "OP", f"LdOp {fields}", hit)


MISSED, FAR = "LdOp DcMiss DcMissLat=90", "LdOp DcMiss DcMissLat=90 L2Miss"
WAITED = "LOAD DATA_CACHE_MISS DC_LOAD_MISS DC_LOAD_LAT=90"
LOCAL = f"{WAITED} L2_MISS NB_LOCAL_ONLY NB_LOCAL_CACHE_LAT=90"
REMOTE = f"{WAITED} L2_MISS NB_REMOTE_ONLY NB_REMOTE_CACHE_LAT=90"


@pytest.mark.parametrize(
    "cpu, fields, events",
    [
        ("zen4", "LdOp DcMissLat=90 L2Miss DataSrc=3", "LOAD DATA_HITS"),
        ("zen4", f"{FAR} DataSrc=3 DcUcMemAcc", "LOAD DCUC_MEM_ACC"),
        ("zen4", "StOp DcMiss DcMissLat=90 L2Miss DataSrc=3", "STORE DATA_CACHE_MISS L2_MISS"),
        ("zen4", f"{MISSED} SwPf", "LOAD DATA_CACHE_MISS SW_PREFETCH"),
        ("zen4", f"{MISSED} DataSrc=3", WAITED),  # L2 had it
        ("zen4", FAR, f"{WAITED} L2_MISS"),
        ("zen4", f"{FAR} DataSrc=1", f"{LOCAL} NB_LOCAL_L3 NB_CACHE_MODIFIED"),
        (
            "zen4",
            f"{FAR} DataSrc=2 CacheHitSt",
            f"{LOCAL} L3_MISS NB_LOCAL_CACHE NB_NEAR_CCX NB_CACHE_OWNED",
        ),
        ("zen4", f"{FAR} DataSrc=3 CacheHitSt", f"{LOCAL} L3_MISS NB_LOCAL_DRAM"),
        ("zen4", f"{FAR} DataSrc=3 RmtNode", f"{REMOTE} L3_MISS NB_REMOTE_DRAM"),
        (
            "zen4",
            f"{FAR} DataSrc=5",
            f"{REMOTE} L3_MISS NB_REMOTE_CACHE NB_FAR_CCX NB_CACHE_MODIFIED",
        ),
        ("zen4", f"{FAR} DataSrc=6", f"{LOCAL} L3_MISS NB_LONG_LATENCY_MEMORY"),
        ("zen4", f"{FAR} DataSrc=7", f"{LOCAL} L3_MISS NB_LOCAL_OTHER"),
        ("zen4", f"{FAR} DataSrc=7 RmtNode", f"{REMOTE} L3_MISS NB_REMOTE_OTHER"),
        ("zen4", f"{FAR} DataSrcHi", f"{LOCAL} L3_MISS NB_CXL"),
        ("zen4", f"{FAR} DataSrcHi DataSrc=4", f"{LOCAL} L3_MISS NB_PEER_AGENT"),
        # Before Zen 4 the sources have other numbers, and L3 is not told from other caches.
        ("zen2", f"{FAR} DataSrc=2", f"{LOCAL} NB_LOCAL_CACHE NB_CACHE_MODIFIED"),
        ("zen2", f"{FAR} DataSrc=3 DataSrcHi", f"{LOCAL} NB_LOCAL_DRAM"),
        ("zen2", f"{FAR} DataSrc=4", f"{REMOTE} NB_REMOTE_CACHE"),
        ("zen3", f"{FAR} DataSrc=2 CacheHitSt", f"{LOCAL} NB_LOCAL_CACHE"),
        # Erratum 1293: L2Miss and the source are wrong for a load that joined another's miss.
        ("zen3", f"{FAR} DataSrc=3 DcMissNoMabAlloc", f"{WAITED} MAB_HIT"),
    ],
)
def test_worked_misses(lab, cpu, fields, events):
    assert_worked(lab, cpu, "OP", fields, f"ALL_LOAD_STORE {events}")


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("seed", range(1, 6))
def test_synthetic_files_decode_as_in_perf(lab, cpu, seed):
    need("perf")
    lab.run(
        sys.executable,
        outside_data("scripts/make_ibs_perf_data.py"),
        "--cpu",
        cpu,
        "--seed",
        seed,
        "--samples",
        2000,
        "-o",
        "ibs.data",
    )
    samples = [{}]
    for line in lab.run(
        "perf", "report", "-D", "-i", "ibs.data", errors="replace"
    ).stdout.splitlines():
        if found := re.match(r"(ibs_\w+|ic_ibs_ext_ctl|Ibs\w+):\s+([0-9a-f]{16})(.*)", line):
            samples[-1][found[1]] = int(found[2], 16), found[3]
        elif "PERF_RECORD_SAMPLE" in line:
            samples.append({})
    totals = compare(lab, cpu, samples[:-1])

    lab.run("opimport", "ibs.data")
    summary = lab.summary()
    events = {event["name"]: event["samples"] for event in summary["events"]}
    assert {name: count for name, count in events.items() if count} == totals
    assert (
        summary["samples"]
        == 2000
        == events["IBS_FETCH_ALL"] + events["IBS_OP_ALL"] + summary["invalid_address"]
    )
    assert events["IBS_FETCH_ALL"] == events["IBS_FETCH_KILLED"] + events["IBS_FETCH_ATTEMPTED"]
    assert (
        events["IBS_FETCH_ATTEMPTED"] == events["IBS_FETCH_COMPLETED"] + events["IBS_FETCH_ABORTED"]
    )
    assert (
        events["IBS_OP_ALL_LOAD_STORE"]
        == events["IBS_OP_DATA_HITS"]
        + events["IBS_OP_DATA_CACHE_MISS"]
        + events["IBS_OP_DCUC_MEM_ACC"]
    )
    assert events["IBS_OP_RESYNC"] is None and (events["IBS_FETCH_ICACHE_MISSES"] is None) == (
        cpu == "zen3"
    )
    rows = lab.json("--memory")["rows"]
    assert [sum(row[field] for row in rows) for field in ("loads", "stores", "latency")] == [
        events["IBS_OP_LOAD"],
        events["IBS_OP_STORE"],
        events["IBS_OP_DC_LOAD_LAT"],
    ]
    ratios = {row["name"]: row["value"] for row in lab.json("--ibs")["rows"]}
    assert ratios["mean_miss_latency"] == pytest.approx(
        events["IBS_OP_DC_LOAD_LAT"] / events["IBS_OP_DC_LOAD_MISS"], abs=1e-3
    )
    assert (
        lab.json("-l", "event:IBS_OP_TAG_TO_RETIRE")["rows"][0]["samples"]
        == events["IBS_OP_TAG_TO_RETIRE"]
    )


def test_published_registers_decode_as_published(lab):
    samples = collections.defaultdict(dict)
    with open(outside_data("recordings/ibs-register-dumps.tsv")) as file:
        for row in csv.DictReader(file, delimiter="\t"):
            samples[row["sample"]][row["register"]] = int(row["hex"], 16), row["decoded_as_printed"]
    compare(lab, "zen2", [samples["kim-fetch"], samples["kim-op"]])
    compare(lab, "zen4", [samples["ravi-fetch"], samples["ravi-op"], samples["manpage-op"]])


def test_oprofiles_names_have_their_numbers(lab):
    text = outside_data("reference/oprofile-interface.md").read_text()
    theirs = set(re.findall(r"^\| (0xf\w{3}) \| IBS_(\w+) \|", text, re.M))
    ours = {
        (number, name)
        for name, number in re.findall(
            r"^IBS_EVENT\((\w+), (\w+),", (SOURCE / "events/ibs.def").read_text(), re.M
        )
    }
    assert len(theirs) == 60 and theirs <= ours and len({number for number, _ in ours}) == len(ours)
