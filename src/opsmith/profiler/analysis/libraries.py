"""The instructions and source lines of sampled libraries, from GNU binutils."""

from __future__ import annotations

import bisect
import os
import re
import subprocess
from functools import lru_cache
from typing import NamedTuple

from ...runtime.installed import INCLUDE

_LONGEST_FUNCTION = 1 << 18
_NOT_THE_USERS = ("/usr/include/", "/usr/lib/", "/usr/local/cuda", f"{INCLUDE}/", "??")


class Symbol(NamedTuple):
    address: int
    size: int
    name: str


class Decoded(NamedTuple):
    address: int
    text: str
    frames: list[tuple[str, int, str]]  # the user's files, lines and functions, innermost first


def _output(*command: str, input: str = "") -> list[str]:
    try:
        done = subprocess.run(command, input=input.encode(), capture_output=True, check=False)
    except OSError:
        return []
    return [os.fsdecode(line) for line in done.stdout.splitlines()]


@lru_cache(maxsize=64)
def _symbols(path: str) -> list[Symbol]:
    listing = "nm", "--defined-only", "--print-size", "--demangle"
    lines = _output(*listing, path) or _output(*listing, "--dynamic", path)
    found = (re.fullmatch(r"([0-9a-f]+) ([0-9a-f]+) [tTwWi] ([^@]*).*", line) for line in lines)
    return sorted(Symbol(int(m[1], 16), int(m[2], 16), m[3]) for m in found if m)


def symbol_at(path: str, address: int) -> Symbol | None:
    symbols = _symbols(path)
    position = bisect.bisect_right(symbols, address, key=lambda symbol: symbol.address) - 1
    is_inside = position >= 0 and address < symbols[position].address + symbols[position].size
    return symbols[position] if is_inside else None


@lru_cache(maxsize=256)
def decode(path: str, symbol: Symbol) -> list[Decoded]:
    """Nothing, if none of the function comes from a user's source."""
    if symbol.size > _LONGEST_FUNCTION:
        return []
    span = f"--start-address={symbol.address}", f"--stop-address={symbol.address + symbol.size}"
    lines = _output("objdump", "--disassemble", "--no-show-raw-insn", *span, path)
    found = filter(None, (re.fullmatch(r" *([0-9a-f]+):\t(.*?)(\s+# .*)?", line) for line in lines))
    decoded = {
        int(m[1], 16): Decoded(int(m[1], 16), " ".join(m[2].partition("<")[0].split()), [])
        for m in found
    }
    asked = "\n".join(map(hex, decoded))
    frames, function = [], None
    for line in _output("addr2line", "-aifC", "-e", path, input=asked):
        if re.fullmatch("0x[0-9a-f]+", line):
            frames = decoded[int(line, 16)].frames
        elif function is None:
            function = line
        else:
            place = re.match(r"(.*):(\d+)", line)
            if place and not os.path.normpath(place[1]).startswith(_NOT_THE_USERS):
                frames.append((place[1], int(place[2]), function))
            function = None
    return list(decoded.values()) if any(item.frames for item in decoded.values()) else []
