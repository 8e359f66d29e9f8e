"""Positions in users' source."""

from __future__ import annotations

from typing import NamedTuple


class Location(NamedTuple):
    file: str
    line: int
    column: int = 0
    width: int = 1
    function: str = ""
    text: str = ""  # the whole source line
    caller: Location | None = None  # the call through which this line was inlined

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def callers(self) -> list[Location]:
        return [] if self.caller is None else [self.caller, *self.caller.callers()]


NOWHERE = Location("<opsmith>", 0)
