"""The framing of visualize_data.bin."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any

from .text import decoded, parsed_json, read_bytes

_HEADER = struct.Struct("<QBBBB")
_MARK, _PATH_BYTES = 0x5A, 4096
_MOST_BLOCKS = 10_000


class Kind(IntEnum):
    SOURCE = 1
    TRACE = 2
    LINES = 3
    INSTRUCTIONS = 4
    BASIC = 5
    LOAD_CHART = 6
    LOAD_TABLE = 7
    MEMORY_CHART = 8
    MEMORY_TABLE = 9
    OCCUPANCY = 12
    ROOFLINE = 13
    CACHE = 14


Block = tuple[Kind, Any]  # a source is its path and its text; the others are JSON


def write_blocks(path: Path, blocks: Iterable[Block]) -> None:
    with path.open("wb") as file:
        for kind, value in blocks:
            name, text = value if kind is Kind.SOURCE else (None, json.dumps(value))
            payload = text.encode(errors="replace")
            padding, version = -len(payload) % 4, 0 if kind is Kind.INSTRUCTIONS else _MARK
            file.write(_HEADER.pack(len(payload) + padding, kind, padding, version, _MARK))
            if name is not None:
                file.write(
                    name.encode(errors="replace")[: _PATH_BYTES - 1].ljust(_PATH_BYTES, b"\0")
                )
            file.write(payload + bytes(padding))


def read_blocks(path: Path) -> Iterator[Block]:
    """Those of other kinds are passed over."""
    data, start, known = read_bytes(path), 0, set(Kind)
    if not data:
        raise ValueError(f"{path} is empty")
    for _ in range(_MOST_BLOCKS):
        label = f"{path}: the block at byte {start}"
        if start + _HEADER.size > len(data):
            raise ValueError(f"{label} is cut short")
        length, kind, padding, *_ = _HEADER.unpack_from(data, start)
        first = start + _HEADER.size + (_PATH_BYTES if kind == Kind.SOURCE else 0)
        if padding > min(length, 3) or length >> 40:
            raise ValueError(f"{label} has no valid header")
        if first + length > len(data):
            raise ValueError(f"{label} is cut short: it needs {length} bytes")
        text = decoded(data[first : first + length - padding]) if kind in known else ""
        if kind == Kind.SOURCE:
            yield (
                Kind.SOURCE,
                (decoded(data[first - _PATH_BYTES : first].partition(b"\0")[0]), text),
            )
        elif kind in known:
            yield Kind(kind), parsed_json(text.rstrip("\0"), label)
        if (start := first + length) == len(data):
            return
    raise ValueError(f"{path} has more than {_MOST_BLOCKS} blocks")
