"""Reads HPCToolkit's measurement files, version 04.00, and checks their structure on the way."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

END_OF_BLOCKS = 0x656E6421
IS_DOUBLE = 2


class Section:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, layout: str) -> tuple[Any, ...]:
        fields = struct.unpack_from(">" + layout, self.data, self.at)
        self.at += struct.calcsize(">" + layout)
        return fields

    def number(self, layout: str) -> int:
        return int(self.take(layout)[0])

    def text(self) -> str:
        return str(self.take(f"{self.number('I')}s")[0].decode(errors="surrogateescape"))

    def each(self, layout: str) -> range:
        return range(self.number(layout))


@dataclass
class Metric:
    name: str
    description: str
    flags: bytes
    period: int


@dataclass
class Module:
    path: str
    flags: int


# A module's path and an address; or None and a placeholder's eight characters.
Frame = tuple[str | None, int | bytes]


class Measurement:
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        *bounds, footer, magic = struct.unpack(">13Q8s", data[-112:])
        assert magic == b"HPCRUNsm" and footer == len(data) - 112
        assert bounds == sorted(bounds) and all(start % 1024 == 0 for start in bounds[::2])
        sections = [Section(data[start:end]) for start, end in zip(bounds[::2], bounds[1::2])]
        header, modules, tree, metrics, kinds, values = sections

        assert header.take("24s") == (b"HPCRUN-profile____04.00b",)
        self.header = {header.text(): header.text() for _ in header.each("I")}
        self.modules = {
            modules.number("H"): Module(modules.text(), modules.number("Q"))
            for _ in modules.each("I")
        }
        self.nodes = dict(self.read_nodes(tree))
        self.metrics = [self.read_metric(metrics) for _ in metrics.each("I")]
        self.kinds = {kinds.number("H"): kinds.text() for _ in kinds.each("H")}
        self.identity = [values.take("HQQ") for _ in values.each("H")]
        self.values = list(self.read_values(values))
        assert all(section.at == len(section.data) for section in sections)

    def read_nodes(self, tree: Section) -> Iterator[tuple[int, tuple[int, Frame]]]:
        seen = {0}
        for _ in tree.each("Q"):
            node, parent, module, address, _ = tree.take("IIHQB")
            assert parent in seen and node not in seen and node < 1 << 31
            seen.add(node)
            if module:
                yield node, (parent, (self.modules[module].path, address))
            else:
                yield node, (parent, (None, address.to_bytes(8, "big")))

    @staticmethod
    def read_metric(metrics: Section) -> Metric:
        metric = Metric(metrics.text(), metrics.text(), *metrics.take("16sQ"))
        metrics.text(), metrics.text(), metrics.take("HHdQ")
        return metric

    def read_values(self, section: Section) -> Iterator[tuple[int, str, float]]:
        count, block_count = section.take("QI")
        values = [section.take("8sH") for _ in range(count)]
        blocks = [section.take("IQ") for _ in range(block_count + 1)]
        assert blocks[-1] == (END_OF_BLOCKS, count) and blocks[0][1] == 0
        for (node, first), (_, end) in zip(blocks, blocks[1:]):
            assert node in self.nodes and first < end
            for raw, index in values[first:end]:
                metric = self.metrics[index]
                (value,) = struct.unpack(">d" if metric.flags[2] == IS_DOUBLE else ">Q", raw)
                yield node, metric.name, value * metric.period

    def path(self, node: int) -> list[Frame]:
        """From the root to the node."""
        frames = []
        while node:
            node, frame = self.nodes[node]
            frames.append(frame)
        return frames[::-1]

    def total(self, metric: str) -> float:
        return sum(value for _, name, value in self.values if name == metric)
