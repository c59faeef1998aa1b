"""No figure adds the weights of two events. All the recordings here are synthetic."""

import json
import re

import pytest
import synthetic
from pytest import approx
from synthetic import HITM, L1, L3, LOAD, RAM, STORE, TLB_HIT, TLB_MISS, Event
from test_data import by_timer

LOADS, STORES = Event("cpu/mem-loads,ldlat=30/P", 0x1CD), Event("cpu/mem-stores/P", 0x2CD)

# The function, the variable, cycles, the data source and the period. The loads of `table` are a
# quarter of the slow ones, and wait 80% of the cycles. Stores are a thousand times as many.
SLOW_LOADS = [("look_up", "table", 480, LOAD | RAM | TLB_MISS, 100)] + 3 * [
    ("look_up", "index_of", 40, LOAD | L3 | TLB_HIT, 100)
]
ALL_STORES = [("append", "table", 20, STORE | L1 | TLB_MISS, 40000)] + 9 * [
    ("append", "journal", 10, STORE | L1 | TLB_HIT, 40000)
]


def import_events(lab, *sampled, image="named_data"):
    """Each argument is an event and its accesses, which two threads make in turn."""
    program = lab.path / image
    if not program.exists():
        lab.build("named_data", "-no-pie", "-fno-toplevel-reorder", "-Wl,--build-id", name=image)
    at = {
        name: int(address, 16)
        for address, name in re.findall(r"(\w+) [TB] (\w+)", lab.run("nm", program).stdout)
    }
    samples = []
    for turn, tid in enumerate([1, 2] * 5, 1):
        for position, (_, accesses) in enumerate(sampled):
            for function, variable, *rest in accesses:
                address = at[variable] + 64 + 8 * tid
                sample = synthetic.memory_sample(at[function], tid, 10**5 * turn, address, *rest)
                samples.append(synthetic.of_event(position, sample) if sampled[1:] else sample)
    synthetic.write(
        lab.path / "p.data",
        samples,
        program=str(program),
        build_id=re.search(r"Build ID: (\w+)", lab.run("readelf", "-n", program).stdout)[1],
        events=[event for event, _ in sampled],
    )
    lab.run("opimport", "p.data")


def figures(report, key, *fields):
    return [(row[key], *(row[field] for field in fields)) for row in report["rows"]]


def data_shares(lab, *arguments):
    report = lab.json("--data", *arguments)
    return figures(report, "name", "percent", "load_percent", "store_percent")


BY_LATENCY = [("table", 80, 25, 10), ("index_of", 20, 75, 0), ("journal", 0, 0, 90)]


class TestLoadsAndStores:
    @pytest.fixture(scope="class", params=["named", "nameless"])
    def lab(self, shared_lab, request):
        """Without names, only the samples say what each event is of."""
        loads, stores = (
            event._replace(name="") if request.param == "nameless" else event
            for event in (LOADS, STORES)
        )
        import_events(shared_lab, (stores, ALL_STORES), (loads, SLOW_LOADS))
        return shared_lab

    def test_data_is_ranked_by_the_cycles_that_loads_waited(self, lab):
        assert data_shares(lab) == data_shares(lab, "-t", 50) == BY_LATENCY
        table = lab.json("--data")["rows"][0]
        assert [table[name] for name in ("mean", "store_mean", "tlb_miss_percent")] == [
            480,
            20,
            100,
        ]
        assert [
            (c["context"][-1], c["percent"], c["store_percent"]) for c in table["contexts"]
        ] == [
            ("look_up", 80, 0),
            ("append", 0, 10),
        ]
        text = lab.report("--data")
        assert "Shares of the cycles that loads waited, from 40 loads and 100 stores" in text
        assert re.search(
            r"80.0%  static +table.*\n +25.0%  of loads, 10.0% of stores; mean 480 cycles  \(RAM 100%\)\n"
            r" +80.0%  read at .* in look_up.*\n +10.0%  of stores, written at .* in append",
            text,
        )

    def test_a_selection_of_stores_alone_is_ranked_by_them(self, lab):
        assert data_shares(lab, "level:l1") == [("journal", 90, 0, 90), ("table", 10, 0, 10)]
        assert "Shares of the stores" in lab.report("--data", "level:l1")

    def test_latency_and_the_tlb_are_of_loads(self, lab):
        report = lab.json("--memory")
        assert figures(report, "level", "percent", "store_percent", "latency_percent", "p50") == [
            ("RAM", 25, 0, 80, 480),
            ("L3", 75, 0, 20, 40),
            ("L1", 0, 100, 0, None),
        ]
        names = "mean p90 tlb_miss_percent store_mean store_tlb_miss_percent".split()
        assert [report["total"][name] for name in names] == [150, 480, 25, 11, 10]
        text = lab.report("--memory")
        assert "Stores took a mean of 11.0 cycles" in text
        assert re.search(r"TLB, of loads.* 25.0% missed.\nTLB, of stores.* 10.0% missed", text)

    def test_contended_lines_have_both_shares(self, lab):
        rows = lab.json("--sharing", "-t", 20)["rows"]
        assert [(r["load_percent"], r["store_percent"], r["latency"]) for r in rows] == [
            (25, 10, 4800),
            (0, 90, 0),
        ]
        assert "by 2 threads: 25.0% of loads, 10.0% of stores" in lab.report("--sharing")

    @pytest.mark.parametrize(
        "metric, function, weight",
        [
            ("memory-latency", "look_up", 6000 * 100),
            ("memory-accesses", "look_up", 40 * 100),
            ("store-latency", "append", 1100 * 40000),
        ],
    )
    def test_a_metric_is_of_one_event_in_any_view(self, lab, metric, function, weight):
        event = f"event:{metric}"
        assert lab.stacks(event) == {f"synthetic;[incomplete];{function}": weight}
        assert figures(lab.json("-l", event), "symbol", "weight") == [(function, weight)]
        assert re.search(rf"^summary: {weight}$", lab.report("--format=callgrind", event), re.M)
        source = lab.run("opannotate", "-s", event).stdout
        assert re.findall(r"(\w+) total:", source) == [function]

    def test_what_memory_accesses_leaves_out_is_said(self, lab):
        assert "Stores were sampled apart" in lab.report("--tree", "event:memory-accesses")
        assert "apart" not in lab.report("--tree")

    def test_exports_by_data_agree_with_the_view(self, lab):
        stacks = lab.stacks("--data")
        assert [stacks.share(f"object:{name}") for name in ("table", "index_of")] == [80, 20]
        assert "apart" not in lab.run("opreport", "--data", "--format=folded").stderr
        page = lab.report("--format=html")
        data = json.loads(re.search('id="block-data">(.*?)</script>', page, re.S)[1])
        assert figures(data, "name", "percent", "load_percent", "store_percent") == BY_LATENCY

    def test_an_archive_keeps_both_events(self, lab, tmp_path):
        lab.run("oparchive", "-o", tmp_path / "kept")
        assert data_shares(lab, f"archive:{tmp_path}/kept") == BY_LATENCY


def test_one_event_can_be_selected(lab):
    import_events(lab, (LOADS, SLOW_LOADS), (STORES, ALL_STORES))
    assert data_shares(lab, "event:*stores*") == [("journal", 90, 0, 90), ("table", 10, 0, 10)]
    assert lab.json("--memory", "event:*stores*")["total"]["mean"] == 11
    assert "of the stores for which" in lab.report("--memory", "event:*stores*")
    assert data_shares(lab, "event:*loads*") == [("index_of", 75, 75, 0), ("table", 25, 25, 0)]
    assert lab.json("--memory", "event:cpu/mem-*")["total"] == lab.json("--memory")["total"]
    assert lab.stacks("event:memory-latency,*stores*").weight("append") == ALL_STORES[0][4] * 100


def test_a_second_event_of_loads_is_left_out(lab):
    every_load = Event("mem_inst_retired.all_loads:pp", 0x81D0)
    fast = [("look_up", "journal", 0, LOAD, 10**6)]
    import_events(lab, (every_load, fast), (LOADS, SLOW_LOADS), (STORES, ALL_STORES))
    assert data_shares(lab) == BY_LATENCY
    assert lab.json("--memory")["total"]["loads"] == 40
    assert f"Those from {every_load.name} cannot be added" in lab.report("--memory")
    assert data_shares(lab, f"event:{every_load.name}") == [("journal", 100, 100, 0)]
    assert "cannot be added" not in lab.report("--memory", f"event:{every_load.name}")


def test_the_kinds_of_core_of_a_hybrid_cpu_add_up(lab):
    import_events(
        lab,
        (Event("cpu_core/mem-loads,ldlat=30/", 0x1CD), SLOW_LOADS[:1]),
        (Event("cpu_atom/mem-loads,ldlat=30/P", 0x5D0), SLOW_LOADS[1:]),
        (Event("cpu_core/mem-stores/P", 0x2CD), ALL_STORES[:1]),
        (Event("cpu_atom/mem-stores/P", 0x6D0), ALL_STORES[1:]),
    )
    assert data_shares(lab) == BY_LATENCY and not lab.json("--data")["notes"]


@pytest.mark.parametrize("named", [True, False])
def test_the_stores_of_e_cores_are_stores_whatever_the_kernel_says(lab, named):
    loads = Event("cpu_atom/mem-loads,ldlat=30/P" * named, 0x5D0)
    stores = Event("cpu_atom/mem-stores/P" * named, 0x6D0)
    called_loads = [(*access[:3], access[3] ^ STORE | LOAD, access[4]) for access in ALL_STORES]
    import_events(lab, (loads, SLOW_LOADS), (stores, called_loads))
    assert data_shares(lab) == BY_LATENCY
    assert [line["kind"] for line in lab.json("--sharing")["rows"]] == ["false", "false"]
    import_events(lab, (stores, called_loads))
    assert data_shares(lab) == [("journal", 90, 0, 90), ("table", 10, 0, 10)]


def test_a_session_that_holds_stores_as_loads_is_read_by_its_events_names(lab):
    called_loads = [(*access[:3], access[3] ^ STORE | LOAD, access[4]) for access in ALL_STORES]
    import_events(lab, (LOADS, SLOW_LOADS), (Event("mem-stores", 1), called_loads))
    assert data_shares(lab) == BY_LATENCY


@by_timer
def test_the_timers_accesses_are_not_added_to_the_hardwares(lab):
    import_events(lab, (LOADS, SLOW_LOADS), (STORES, ALL_STORES))
    lab.run("operf", "--append", "--memory", "sort", "-o", "/dev/null", input="b\na\n" * 300000)
    assert data_shares(lab) == BY_LATENCY
    assert "Those from cpu-clock cannot be added" in lab.report("--memory")
    timed = lab.json("--memory", "event:cpu-clock")
    assert timed["source"] == "timer" and "look_up" not in str(timed["rows"])


def test_one_event_of_loads_and_stores(lab):
    """As with IBS. Its accesses add up, but only the cycles of loads count."""
    stores = [(*access[:4], 100) for access in ALL_STORES]
    import_events(
        lab, (Event("ibs_op//", 0, synthetic.IBS_OP_TYPE, precise=0), SLOW_LOADS + stores)
    )
    assert data_shares(lab) == BY_LATENCY
    rows = lab.json("--data", "event:memory-accesses")["rows"]
    assert {row["name"]: row["percent"] * 14 / 100 for row in rows} == approx(
        {"journal": 9, "index_of": 3, "table": 2}, abs=1e-3
    )


def test_where_no_load_waited_data_is_ranked_by_accesses(lab):
    hits = [("look_up", "table", 0, LOAD | L1, 300), ("append", "journal", 0, STORE | L1, 100)]
    import_events(lab, (Event("ibs_op//", 0, synthetic.IBS_OP_TYPE, precise=0), hits))
    assert data_shares(lab) == [("table", 75, 100, 0), ("journal", 25, 0, 100)]
    assert "Shares of the memory accesses" in lab.report("--data")
    assert lab.stacks("--data").share("object:table") == 75


def test_only_loads_count_as_hitm(lab):
    import_events(
        lab,
        (LOADS, [("look_up", "table", 90, LOAD | L3 | HITM, 100)]),
        (STORES, 3 * [("append", "table", 90, STORE | L3 | HITM, 40000)]),
    )
    (line,) = lab.json("--sharing")["rows"]
    assert line["hitm"] == lab.json("--memory")["total"]["hitm"] == 10


def test_the_agents_own_accesses_are_left_out(lab):
    contended = [("look_up", "table", 90, LOAD | L3 | HITM, 100)]
    import_events(lab, (LOADS, contended), image="oplens-agent.so")
    assert lab.summary()["samples"] == 10
    for view in ("--memory", "--sharing"):
        assert "no memory accesses" in lab.fails("opreport", view)


@by_timer
def test_whoever_recorded_with_memory_is_not_told_to(lab):
    lab.run("operf", "--memory", "-F", 1, "true")
    for view in ("--memory", "--data", "--sharing"):
        assert "no sample fell on one" in lab.fails("opreport", view)
    lab.run("operf", "true")
    assert "record with 'operf --memory'" in lab.fails("opreport", "--data")
