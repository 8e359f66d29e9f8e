"""LLVM's assembly, read into instructions and blocks, and written again with labels or counters."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from .target import Target

_FILE = re.compile(r'\.file\s+(\d+)((?:\s+"(?:[^"\\]|\\.)*")+)')
_BLOCK = re.compile(r"(?:(\.LBB\d+_\d+)|(?:#|//) %bb\.\d+):\s*(?:(?:#|//) %(\S+))?")
_FUNCTION = re.compile(r"\.type\s+(\S+),[@%]function")
_JUMP = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z)\s.*?(\.LBB\d+_\d+)?$")
_CALLER = re.compile(r"@\[ (.*?:\d+):\d+ (?=@\[|\])")
_ENDS = re.compile(r"(retq?|jmpq?|b|br|ud2|brk)\b")


class Instruction(NamedTuple):
    text: str
    block: int
    file: str
    line: int
    is_spill: bool  # it moves a value that found no register
    callers: tuple[str, ...]  # each `path:line` through which it was inlined


@dataclass
class Block:
    """Instructions that all run equally often."""

    function: str
    name: str  # of the LLVM block that it starts, if any
    length: int = 0
    target: int | None = None  # where its last instruction may jump
    falls_through: bool = True


@dataclass
class Listing:
    instructions: list[Instruction] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    _lines: list[str | int] = field(default_factory=list)  # directives, and instructions' numbers

    def successors(self, number: int) -> list[int]:
        block, following = self.blocks[number], self.blocks[number + 1 : number + 2]
        falls = block.falls_through and any(b.function == block.function for b in following)
        return [number + 1] * falls + ([] if block.target is None else [block.target])

    def labelled(self) -> str:
        """Assembly with a symbol `at.N` on each instruction."""
        return self._with(lambda k: f".globl at.{k}\nat.{k}:")

    def counting(self, counters: int, spare: int) -> str:
        """x86 assembly that counts each block's runs, and leaves the flags and the stack alone."""

        def count(k: int) -> str:
            block = self.instructions[k].block
            if k and self.instructions[k - 1].block == block:
                return ""
            cell = counters + 8 * block
            return (
                f"movabsq %rax, {spare}\nmovabsq {cell}, %rax\nleaq 1(%rax), %rax\n"
                f"movabsq %rax, {cell}\nmovabsq {spare}, %rax"
            )

        return self._with(count)

    def _with(self, prefix: Callable[[int], str]) -> str:
        return "\n".join(
            line if isinstance(line, str) else f"{prefix(line)}\n{self.instructions[line].text}"
            for line in self._lines
        )


def read_listing(assembly: str, target: Target) -> Listing:
    listing, files = Listing(), {}
    labels: dict[str, int] = {}
    jumps: dict[int, str] = {}
    function, file, line, has_jumped = "", "", 0, False
    callers: tuple[str, ...] = ()
    blocks, marker = listing.blocks, "#" if target.is_x86 else "//"
    for text in map(str.strip, re.split(r"\.section\s+\.debug_", assembly)[0].split("\n")):
        if found := _FILE.match(text):
            parts = re.findall(r'"((?:[^"\\]|\\.)*)"', found[2])[:2]
            files[found[1]] = os.path.join(*map(_unescaped, parts))
            continue
        if found := _BLOCK.match(text):
            labels[found[1]] = len(blocks)
            blocks.append(Block(function, found[2] or ""))
            has_jumped = False
        code, _, comment = (part.strip() for part in text.partition(marker))
        if code.startswith(".loc"):
            _, number, row, *_ = code.split()
            if int(row):
                file, line, callers = files[number], int(row), tuple(_CALLER.findall(comment))
        elif found := _FUNCTION.match(code):
            function = found[1]
            listing._lines.append(code)
        elif code.startswith(".") or code.endswith(":"):
            listing._lines += [text] * (not code.startswith((".cfi", ".file")))
        elif code:
            if has_jumped:
                blocks.append(Block(function, ""))
            code = re.sub(r"\s+", " ", code)
            is_spill = comment.endswith(("Spill", "Reload"))
            listing._lines.append(len(listing.instructions))
            listing.instructions.append(
                Instruction(code, len(blocks) - 1, file, line, is_spill, callers)
            )
            blocks[-1].length += 1
            blocks[-1].falls_through = not _ENDS.match(code)
            has_jumped = bool(found := _JUMP.match(code))
            if found and found[2]:
                jumps[len(blocks) - 1] = found[2]
    for block, label in jumps.items():
        blocks[block].target = labels[label]
    return listing


def _unescaped(text: str) -> str:
    return os.fsdecode(codecs.escape_decode(text.encode())[0])
