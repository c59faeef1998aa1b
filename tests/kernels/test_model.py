"""The model itself, judged by perf alone, so that a fault of its own is not blamed on oplens."""

import pytest
from modelled import MODEL, PROGRAMS, true_count, watch


def test_the_driver_knows_the_cpu(lab):
    greeting = {
        "zen2": "AMD IBS detected (0x000003ff)",
        "zen4": "AMD IBS detected (0x00000bff)",
        "zen5": "AMD IBS detected (0x00081bff)",
        "skylake": "PEBS fmt3+, Skylake events",
        "sapphire": "Sapphire Rapids events",
        "hybrid": "cpu_atom PMU driver",
    }
    assert greeting[MODEL] in lab.run("dmesg").stdout


def test_perf_counts_what_is_true(lab):
    event = "cpu_core/event=0xc0/u" if MODEL == "hybrid" else "instructions:u"
    program = watch(PROGRAMS / "levels")
    counted = lab.run("taskset", "1", "perf", "stat", "-x,", "-e", event, program, "50").stderr
    assert int(counted.split(",")[0]) == pytest.approx(true_count("instructions", kernel=False))
    # Against the loads in the source. Ticks go on while the other CPU has its turn.
    assert 0.7 < true_count("loads", kernel=False) / (2 * 50 * 80 * 1024) < 2
    assert true_count("cycles") == 2 * true_count("instructions")
