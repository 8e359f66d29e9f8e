"""Links an ELF object into a flat image, which the runtime can map and run without LLVM."""

from __future__ import annotations

import struct
from typing import NamedTuple

_ALLOCATED, _NO_BITS, _SYMBOLS, _RELOCATIONS = 2, 8, 2, 4
_AARCH64 = 183
_STUB_BYTES = 16  # a jump through the address that follows it


class Image(NamedTuple):
    """Position-independent code. The loader writes each import's address at its offset."""

    code: bytes
    exports: dict[str, int]
    imports: dict[str, int]


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(elf: bytes) -> Image:
    (machine,), (table,), (count,) = (
        struct.unpack_from(f, elf, at) for f, at in (("<H", 18), ("<Q", 40), ("<H", 60))
    )
    sections = [
        _Section(*struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * k)) for k in range(count)
    ]

    def contents(section: _Section) -> bytes:
        return (
            bytes(section.size)
            if section.kind == _NO_BITS
            else elf[section.offset : section.offset + section.size]
        )

    code, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _ALLOCATED:
            code += bytes(-len(code) % max(section.alignment, 64))
            starts[number] = len(code)
            code += contents(section)

    symbols = next(section for section in sections if section.kind == _SYMBOLS)
    names = contents(sections[symbols.link])
    addresses, exports, imports = [], {}, {}
    for start, info, _, section_number, value, _ in struct.iter_unpack(
        "<IBBHQQ", contents(symbols)
    ):
        name = names[start : names.index(0, start)].decode(errors="replace")
        address = starts.get(section_number, 0) + value
        if name and not section_number:
            code += bytes(-len(code) % _STUB_BYTES)
            address, imports[name] = len(code), len(code) + 8
            # ldr x16, .+8; br x16, or jmp [rip + 2]
            code += bytes.fromhex(
                "5000005800021fd6" if machine == _AARCH64 else "ff2502000000cccc"
            ) + bytes(8)
        elif info >> 4:
            exports[name] = address
        addresses.append(address)

    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", contents(section)):
                place = starts[section.info] + offset
                (word,) = struct.unpack_from("<I", code, place)
                word |= _relocated(kind, addresses[symbol] + addend, place) & 0xFFFFFFFF
                struct.pack_into("<I", code, place, word)
    return Image(bytes(code), exports, imports)


def _relocated(kind: int, target: int, place: int) -> int:
    """The bits that a relocation adds to its instruction. Images start on a page."""
    match kind:
        case 2 | 4 | 261:  # x86-64 PC32 and PLT32; AArch64 PREL32
            return target - place
        case 282 | 283:  # JUMP26, CALL26
            return (target - place) >> 2 & 0x3FFFFFF
        case 275:  # ADR_PREL_PG_HI21
            pages = (target >> 12) - (place >> 12)
            return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
        case 277 | 278 | 284 | 285 | 286 | 299:  # ADD and LDST*_ABS_LO12_NC
            return (target & 0xFFF) >> {284: 1, 285: 2, 286: 3, 299: 4}.get(kind, 0) << 10
    raise NotImplementedError(f"ELF relocation of type {kind}")
