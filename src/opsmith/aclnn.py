"""aclnn operators without C++, and the cache of their executors."""

from __future__ import annotations

import operator
from typing import NamedTuple

from . import _native
from .extensions.binding import bind

__all__ = ["CacheInfo", "bind", "cache_info", "set_cache_size"]

_MOST_ENTRIES = 10_000_000


class CacheInfo(NamedTuple):
    """Launches that skipped stage one and that ran it; executors kept, and the most that may be."""

    hits: int
    misses: int
    size: int
    capacity: int


def cache_info() -> CacheInfo:
    """The state of the process's cache of aclnn executors."""
    return CacheInfo(*_native.aclnn_cache_info())


def set_cache_size(entries: int) -> None:
    """Keep at most this many executors. 0 empties the cache and turns it off."""
    if not 0 <= operator.index(entries) <= _MOST_ENTRIES:
        raise ValueError(f"the cache's size must be from 0 to {_MOST_ENTRIES}, got {entries}")
    _native.resize_aclnn_cache(operator.index(entries))
