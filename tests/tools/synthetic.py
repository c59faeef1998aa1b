"""Writes synthetic perf.data files, for tests and benchmarks alone."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from pathlib import Path

IP, TID, TIME, ADDR, CPU, PERIOD, RAW = 1, 2, 4, 8, 1 << 7, 1 << 8, 1 << 10
WEIGHT, DATA_SRC = 1 << 14, 1 << 15
PID, BASE = 4242, 0x400000
LOAD, STORE = 2, 4
L1, L3, RAM = 0x0A << 5, 0x42 << 5, 0x82 << 5
HITM = 0x10 << 19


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


def ibs_sample(ip: int, time: int, registers: tuple[int, ...], caps: int = 0xBFF) -> bytes:
    return struct.pack(
        "<IHHQIIQQQII8Q", 9, 2, 120, ip, PID, PID, time, 0, 100000, 68, caps, *registers
    )


def write(
    path: Path,
    samples: Iterable[bytes],
    ibs: bool = False,
    program: str = "/synthetic/program",
    build_id: str = "",
) -> None:
    """One process, with `program` mapped from its start at BASE, and one event."""
    fields = IP | TID | TIME | CPU | PERIOD | (RAW if ibs else ADDR | WEIGHT | DATA_SRC)
    attr = struct.pack(
        "<IIQQQ8xQ", 11 if ibs else 4, 128, 0 if ibs else 0x1CD, 100000, fields, 1 << 18
    ).ljust(128, b"\0")
    trailer = struct.pack("<IIQQ", PID, PID, 1, 0)
    features = {
        6: string("x86_64"),
        9: string("AuthenticAMD,25,17,1" if ibs else "GenuineIntel,6,85,4"),
        16: struct.pack("<II", 1, 11 if ibs else 4) + string("ibs_op" if ibs else "cpu"),
    }
    if build_id:
        features[2] = record(
            0, struct.pack("<i24s", -1, bytes.fromhex(build_id)) + padded(program, 64)
        )
    start = 104 + 144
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
        file.write(struct.pack("<8s8Q", b"PERFILE2", 104, 144, 104, 144, start, end - start, 0, 0))
        file.write(sum(1 << bit for bit in features).to_bytes(32, "little") + attr + bytes(16))
