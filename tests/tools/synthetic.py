"""Writes synthetic perf.data files, for tests and benchmarks alone."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

IP, TID, TIME, ADDR, CPU, PERIOD, RAW = 1, 2, 4, 8, 1 << 7, 1 << 8, 1 << 10
WEIGHT, DATA_SRC, IDENTIFIER = 1 << 14, 1 << 15, 1 << 16
PID, BASE = 4242, 0x400000
LOAD, STORE = 2, 4
L1, L3, RAM = 0x0A << 5, 0x42 << 5, 0x82 << 5
HITM = 0x10 << 19
TLB_HIT, TLB_MISS = 0x1A << 26, 0x14 << 26
CORE_TYPE, IBS_OP_TYPE, IBS_FETCH_TYPE = 4, 11, 10
MEMORY_FIELDS = IP | TID | TIME | ADDR | CPU | PERIOD | WEIGHT | DATA_SRC
IBS_FIELDS = IP | TID | TIME | CPU | PERIOD | RAW


class Event(NamedTuple):
    name: str  # empty if the file does not say
    config: int
    type: int = CORE_TYPE
    fields: int = MEMORY_FIELDS
    precise: int = 2


def record(kind: int, body: bytes, misc: int = 2) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def padded(text: str, size: int = 8) -> bytes:
    return text.encode() + bytes(size - len(text.encode()) % size)


def string(text: str) -> bytes:
    return struct.pack("<I", len(padded(text, 64))) + padded(text, 64)


def memory_sample(
    ip: int, tid: int, time: int, address: int, latency: int, source: int, period: int = 1000
) -> bytes:
    return struct.pack(
        "<IHHQIIQQQQQQ", 9, 2, 72, ip, PID, tid, time, address, 0, period, latency, source
    )


def ibs_sample(
    ip: int, time: int, registers: tuple[int, ...], caps: int = 0xBFF, pid: int = PID
) -> bytes:
    """Of an op with eight registers, or of a fetch with four."""
    size = 8 * len(registers)
    head = struct.pack(
        "<IHHQIIQQQII", 9, 2, 56 + size, ip, pid, pid, time, 0, 100000, 4 + size, caps
    )
    return head + struct.pack(f"<{len(registers)}Q", *registers)


def of_event(position: int, sample: bytes) -> bytes:
    """Says which of several events a sample is of."""
    return record(9, struct.pack("<Q", position + 1) + sample[8:])


def write(
    path: Path,
    samples: Iterable[bytes],
    ibs: bool = False,
    program: str = "/synthetic/program",
    build_id: str = "",
    events: Sequence[Event] = (),
    cpu: str = "",
) -> None:
    """One process, with `program` mapped from its start at BASE.

    If there are several events, each sample comes from of_event.
    """
    events = events or [
        Event("", 0, IBS_OP_TYPE, IBS_FIELDS, 0) if ibs else Event("", 0x1CD, precise=0)
    ]
    several = len(events) > 1
    attrs = [
        struct.pack(
            "<IIQQQ8xQ",
            event.type,
            128,
            event.config,
            100000,
            event.fields | IDENTIFIER * several,
            1 << 18 | event.precise << 15,
        ).ljust(128, b"\0")
        for event in events
    ]
    ids = [struct.pack("<Q", position + 1) * several for position in range(len(events))]
    trailer = struct.pack("<IIQQ", PID, PID, 1, 0) + ids[0]
    pmus = {CORE_TYPE: "cpu", IBS_OP_TYPE: "ibs_op", IBS_FETCH_TYPE: "ibs_fetch"}
    features = {
        6: string("x86_64"),
        9: string(cpu or ("AuthenticAMD,25,17,1" if ibs else "GenuineIntel,6,85,4")),
        16: struct.pack("<I", len(pmus))
        + b"".join(struct.pack("<I", number) + string(name) for number, name in pmus.items()),
    }
    if build_id:
        features[2] = record(
            0, struct.pack("<i24s", -1, bytes.fromhex(build_id)) + padded(program, 64)
        )
    if events[0].name:
        features[12] = struct.pack("<II", len(events), 128) + b"".join(
            attr + struct.pack("<I", several) + string(event.name) + own
            for event, attr, own in zip(events, attrs, ids)
        )
    ids_start = 104 + 144 * len(events)
    start = ids_start + len(b"".join(ids))
    with open(path, "wb") as file:
        file.seek(start)
        file.write(record(3, struct.pack("<II", PID, PID) + padded("synthetic") + trailer))
        file.write(
            record(1, struct.pack("<IIQQQ", PID, PID, BASE, 1 << 26, 0) + padded(program) + trailer)
        )
        for number, sample in enumerate(samples):
            file.write(sample if number % 2000 else record(68, b"") + sample)
        end = file.tell()
        at = end + 16 * len(features)
        for _, body in sorted(features.items()):
            file.write(struct.pack("<QQ", at, len(body)))
            at += len(body)
        file.write(b"".join(body for _, body in sorted(features.items())))
        file.seek(0)
        sections = 104, ids_start - 104, start, end - start, 0, 0
        file.write(struct.pack("<8s8Q", b"PERFILE2", 104, 144, *sections))
        file.write(sum(1 << bit for bit in features).to_bytes(32, "little"))
        for position, attr in enumerate(attrs):
            file.write(attr + struct.pack("<QQ", (ids_start + 8 * position) * several, 8 * several))
        file.write(b"".join(ids))
