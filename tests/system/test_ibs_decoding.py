"""libibs against perf's decoding, and against register values from real machines."""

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


def expected_fetch(f):
    """The derived events, from the fields under perf's names."""
    attempted = f["Comp"] or f["IcMiss"] or f["PhyAddrValid"] or f["L1TlbMiss"] or f["L2TlbMiss"]
    return {
        "ALL": 1,
        "KILLED": not attempted,
        "ATTEMPTED": attempted,
        "COMPLETED": f["Comp"],
        "ABORTED": attempted and not f["Comp"],
        "ITLB_HITS": f["PhyAddrValid"] and not f["L1TlbMiss"],
        "L1_ITLB_MISSES_L2_ITLB_HITS": f["L1TlbMiss"] and not f["L2TlbMiss"],
        "L1_ITLB_MISSES_L2_ITLB_MISSES": f["L1TlbMiss"] and f["L2TlbMiss"],
        "ICACHE_MISSES": f["IcMiss"],
        "ICACHE_HITS": f["knows_icache"] and f["Comp"] and not f["IcMiss"],
        f"{str(f['L1TlbPgSz'])[:-1]}_PAGE": f["PhyAddrValid"],
        "LATENCY": f["Lat"],
        "L2_MISSES": f["Comp"] and f["L2Miss"],
        "L3_MISSES": f["FetchL3Miss"],
        "OP_CACHE_MISSES": f["FetchOcMiss"],
        "ITLB_REFILL_LAT": f["Comp"] and f["IbsItlbRefillLat"],
    }


def expected_source(f, cpu, latency):
    source, zen4 = f["DataSrc"], cpu == "zen4"
    remote = f["RmtNode"] or source == (5 if zen4 else 4)
    side = "REMOTE" if remote else "LOCAL"
    stateful = source in (1, 2, 5) if zen4 else source == 2 and cpu != "zen3"
    events = {
        f"{side}_ONLY": 1,
        f"{side}_CACHE_LAT": latency,
        f"{side}_DRAM": source == 3,
        f"{side}_OTHER": source == 7,
        f"{side}_CACHE": source in (2, 5 if zen4 else 4),
        "LOCAL_L3": zen4 and source == 1 and not remote,
        "CACHE_MODIFIED": stateful and not f["CacheHitSt"],
        "CACHE_OWNED": stateful and f["CacheHitSt"],
        **{
            name: zen4 and source == n
            for name, n in [
                ("NEAR_CCX", 2),
                ("FAR_CCX", 5),
                ("LONG_LATENCY_MEMORY", 6),
                ("CXL", 8),
                ("PEER_AGENT", 12),
            ]
        },
    }
    return {
        "L3_MISS": zen4 and source != 1,
        **{f"NB_{name}": value for name, value in events.items()},
    }


def expected_access(f, cpu):
    miss = f["DcMiss"] and not f["DcUcMemAcc"]
    waited = f["LdOp"] and miss and not f["SwPf"]
    l1 = f["DcLinAddrValid"] and not f["DcL1TlbMiss"]
    l2 = f["DcLinAddrValid"] and f["DcL1TlbMiss"] and not f["DcL2TlbMiss"]
    events = {
        "ALL_LOAD_STORE": 1,
        "LOAD": f["LdOp"],
        "STORE": f["StOp"],
        "L1_DTLB_HITS": l1,
        "L1_DTLB_MISS_L2_DTLB_HIT": l2,
        "L1_L2_DTLB_MISS": f["DcLinAddrValid"] and f["DcL1TlbMiss"] and f["DcL2TlbMiss"],
        "DATA_CACHE_MISS": miss,
        "DATA_HITS": not f["DcMiss"] and not f["DcUcMemAcc"],
        "MISALIGNED_DATA_ACC": f["DcMisAcc"],
        "DCUC_MEM_ACC": f["DcUcMemAcc"],
        "DCWC_MEM_ACC": f["DcWcMemAcc"],
        "LOCKED": f["DcLockedOp"],
        "MAB_HIT": f["DcMissNoMabAlloc"],
        "L1_DTLB_" + ("2M" if f["DcL1TlbHit2M"] else "1G" if f["DcL1TlbHit1G"] else "4K"): l1,
        "L2_DTLB_" + ("2M" if f["DcL2TlbHit2M"] else "1G" if f["DcL2TlbHit1G"] else "4K"): l2,
        "DC_LOAD_LAT": waited and f["DcMissLat"],
        "DC_LOAD_MISS": waited,
        "L2_MISS": miss and f["L2Miss"],
        "DTLB_REFILL_LAT": f["TlbRefillLat"],
        "SW_PREFETCH": f["SwPf"],
        f"WIDTH_{f['OpMemWidth']}": f["OpMemWidth"] > 0,
    }
    if f["LdOp"] and miss and f["L2Miss"] and f["DataSrc"]:
        events.update(expected_source(f, cpu, waited and f["DcMissLat"]))
    return events


def expected_op(f, cpu):
    events = {
        "ALL": 1,
        "TAG_TO_RETIRE": f["TagToRetCtr"],
        "COMP_TO_RET": f["CompToRetCtr"],
        "BRANCH_RETIRED": f["BrnRet"],
        "MISPREDICTED_BRANCH": f["OpBrnMisp"],
        "TAKEN_BRANCH": f["OpBrnTaken"],
        "RETURNS": f["OpReturn"],
        "MISPREDICTED_BRANCH_TAKEN": f["OpBrnMisp"] and f["OpBrnTaken"],
        "MISPREDICTED_RETURNS": f["OpBrnMisp"] and f["OpReturn"],
        "MICROCODE": f["Microcode"],
        "FUSED_BRANCH": f["BrnRet"] and f["BrnFuse"],
    }
    return {**events, **(expected_access(f, cpu) if f["LdOp"] or f["StOp"] else {})}


def compare(lab, cpu, samples):
    """Each sample is its registers, by perf's names, to their value and printed fields."""
    lines, wanted, totals = [], [], collections.Counter()
    for sample in samples:
        kind = "fetch" if "ibs_fetch_ctl" in sample else "op"
        names = FETCH_REGISTERS if kind == "fetch" else OP_REGISTERS
        lines.append(
            " ".join([kind, CPUS[cpu], *(f"{sample.get(name, (0,))[0]:x}" for name in names)])
        )
        f = collections.defaultdict(int, knows_icache=cpu != "zen3")
        for _, text in sample.values():
            f.update(parse_fields(text))
        events = expected_fetch(f) if kind == "fetch" else expected_op(f, cpu)
        events = {
            f"IBS_{kind.upper()}_{name}": int(value) for name, value in events.items() if value
        }
        linear, physical, target = (sample.get(name, (0,))[0] for name in OP_REGISTERS[5:])
        wanted.append(
            None
            if f["RipInvalid"]
            else {"events": events, "linear": linear, "physical": physical, "target": target}
        )
        totals.update({} if f["RipInvalid"] else events)
    decoded = lab.run(
        BUILD / "tests/tools/ibs_decode", input="\n".join(lines) + "\n"
    ).stdout.splitlines()
    assert len(decoded) == len(wanted) > 0
    for line, ours, theirs in zip(lines, decoded, wanted):
        assert json.loads(ours) == theirs, line
    return totals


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
