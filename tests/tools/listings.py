"""Parses what other tools print when they have read an export."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Sample:
    weights: list[int]
    locations: list[int]
    labels: dict[str, str] = field(default_factory=dict)


class Pprof:
    """From `pprof -raw`."""

    def __init__(self, text: str) -> None:
        header, samples, locations, mappings = re.split(
            r"^(?:Samples:|Locations|Mappings)\n", text, flags=re.M
        )
        self.header = dict(line.split(": ", 1) for line in header.splitlines())
        types, *lines = samples.splitlines()
        self.types = types.replace("[dflt]", "").split()
        self.samples: list[Sample] = []
        for line in lines:
            if found := re.fullmatch(r"([\d ]+): ([\d ]*)", line):
                weights, ids = ([int(n) for n in part.split()] for part in found.groups())
                self.samples.append(Sample(weights, ids))
            else:
                self.samples[-1].labels.update(re.findall(r"(\w+):\[(.*?)\](?= \w+:\[| *$)", line))
        # Each location's functions, innermost first, with their files and lines.
        self.locations: dict[int, list[tuple[str, str]]] = {}
        place = r"(?: *(\d+): 0x\w+ M=\d+ | {13})(.*?) (/.*|\S*):(\d+)(?::\d+)? s=\d+(?:\(.*\))?"
        for line in locations.splitlines():
            found = re.fullmatch(place, line)
            assert found, line
            if found[1]:
                places = self.locations[int(found[1])] = []
            places.append((found[2], f"{found[3]}:{found[4]}"))
        self.mappings = mappings.splitlines()

    def folded(self, position: int = 0) -> Counter[str]:
        stacks: Counter[str] = Counter()
        for sample in self.samples:
            names = [name for at in sample.locations for name, _ in self.locations[at]]
            names.append(sample.labels.get("process", ""))
            stacks[fold(names[::-1])] += sample.weights[position]
        return +stacks


def fold(names: list[str]) -> str:
    return ";".join(name.replace(";", ":") for name in names)


def callgrind_costs(text: str) -> tuple[int, Counter[str]]:
    """From `callgrind_annotate --show-percs=no --auto=no`: the total, and each function's cost."""
    costs: Counter[str] = Counter()
    rows = [(int(n.replace(",", "")), s) for n, s in re.findall(r"^ *([\d,]+) +(.*)", text, re.M)]
    assert rows[0][1] == "PROGRAM TOTALS"
    for cost, place in rows[1:]:
        name = re.sub(r" \[(/.*|\[.*\]|\?\?\?|anon.*)\]$", "", place.split(":", 1)[1])
        costs[fold([name])] += cost
    return rows[0][0], +costs


def drawn_boxes(text: str) -> list[tuple[list[str], int | None]]:
    """From `dot -Tjson`: the lines of text in each box, and the position of its parent."""
    graph = json.loads(text)
    parents = {edge["head"]: edge["tail"] for edge in graph.get("edges", [])}
    return [
        ([step["text"] for step in box["_ldraw_"] if step["op"] == "T"], parents.get(position))
        for position, box in enumerate(graph["objects"])
    ]


def gprof_flat(text: str) -> dict[str, float]:
    """From `gprof -bp`: each function's own count."""
    rows = re.findall(r"^ *[\d.]+ +[\d.]+ +([\d.]+) .* (\S+)$", text, re.M)
    return {name: float(own) for own, name in rows}


def gprof_inclusive(text: str) -> dict[str, float]:
    """From `gprof -bq`."""
    rows = re.findall(r"^\[\d+\] +[\d.]+ +([\d.]+) +([\d.]+) .* (\S+) \[\d+\]$", text, re.M)
    return {name: float(own) + float(callees) for own, callees, name in rows}
