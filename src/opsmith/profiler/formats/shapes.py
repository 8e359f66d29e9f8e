"""Checks a stored file's format number and shape. In a shape, a list stands for its items, a tuple
for a list of just so many, and ... for any name."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

from .text import read_json

NUMBER = int | float


def _first(faults: Iterator[str | None]) -> str | None:
    return next(filter(None, faults), None)


def _fault(value: Any, shape: Any, where: str) -> str | None:
    if isinstance(shape, dict):
        if not isinstance(value, dict):
            return f"{where} is not an object"
        wanted = dict.fromkeys(value, shape[...]) if ... in shape else shape
        if missing := wanted.keys() - value.keys():
            return f"{where} lacks {min(missing)}"
        return _first(_fault(value[k], inner, f"{where}.{k}") for k, inner in wanted.items())
    if isinstance(shape, list | tuple):
        if not isinstance(value, list) or (isinstance(shape, tuple) and len(value) != len(shape)):
            length = f" of {len(shape)}" if isinstance(shape, tuple) else ""
            return f"{where} is not a list{length}"
        items = zip(value, cycle(shape))
        return _first(_fault(item, inner, f"an item of {where}") for item, inner in items)
    is_huge = isinstance(value, int | float) and abs(value) > 1e30
    return None if isinstance(value, shape) and not is_huge else f"{where} has the wrong type"


def check_shape(path: Path, value: Any, shape: Any, what: str) -> None:
    if fault := _fault(value, shape, f"the {what}"):
        raise ValueError(f"{path} is damaged: {fault}")


def read_versioned(path: Path, newest: int, what: str) -> dict[str, Any]:
    value = read_json(path)
    version = value.get("format") if isinstance(value, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is not a {what}: it has no format number")
    if version > newest:
        raise ValueError(f"{path} has format {version}, which needs a newer Opsmith")
    return dict(value)
