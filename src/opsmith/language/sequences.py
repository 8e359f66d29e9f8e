"""Lists and tuples, whatever `__new__` and `__len__` a named tuple has given itself."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def count_of(items: tuple[Any, ...] | list[Any]) -> int:
    return tuple.__len__(items) if isinstance(items, tuple) else len(items)


def of_class(kind: type, items: Iterable[Any]) -> Any:
    return tuple.__new__(kind, items) if hasattr(kind, "_fields") else kind(items)
