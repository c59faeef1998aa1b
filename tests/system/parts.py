"""Reads and writes the chunks of a session's parts, as doc/session-format.md has them."""

import ctypes
import struct

TABLES, NAMES, ENTRIES, END = 1, 2, 3, 4
HEADER = struct.Struct("<IIIIQQQ")

zstd, xxhash = ctypes.CDLL("libzstd.so.1"), ctypes.CDLL("libxxhash.so.0")
xxhash.XXH3_64bits.restype = ctypes.c_uint64


def checksum(data):
    return xxhash.XXH3_64bits(data, ctypes.c_size_t(len(data)))


def through_zstd(function, room, data, *level):
    out = ctypes.create_string_buffer(room)
    size = function(out, ctypes.c_size_t(room), data, ctypes.c_size_t(len(data)), *level)
    assert size >= 0
    return out[:size]


def read(path):
    """The kind and contents of each chunk."""
    data = path.read_bytes()[12:]
    while data:
        kind, packed_size, size, *_ = HEADER.unpack_from(data)
        packed, data = data[HEADER.size :][:packed_size], data[HEADER.size + packed_size :]
        yield kind, through_zstd(zstd.ZSTD_decompress, size, packed)


def compress(data):
    return through_zstd(zstd.ZSTD_compress, 2 * len(data) + 64, data, 1)


def rows(table, *columns):
    """A section. Columns that are stored as differences are given as they are stored."""
    count = len(columns[0])
    section = bytes([table, count & 127 | 128, count >> 7 & 127 | 128, count >> 14, len(columns)])
    return section + b"".join(b"\1" + bytes(column) for column in columns)


def chunk(kind, contents=b"", size=None):
    """`size` is what its header claims."""
    packed = compress(contents) if contents else b""
    fields = [kind, len(packed), size or len(contents), 0, checksum(packed), 0, 1 << 62]
    fields[3] = checksum(HEADER.pack(*fields)) & 0xFFFFFFFF
    return HEADER.pack(*fields) + packed


def write(directory, *chunks):
    """Makes a synthetic part the current session."""
    path = directory / "oprofile_data/samples/current/synthetic.oplens"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"oplens\r\n\1\0\0\0" + b"".join(chunks) + chunk(END))
