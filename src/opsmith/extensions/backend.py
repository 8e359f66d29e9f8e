"""The `backend=` of C++ modules and bound operators."""

from __future__ import annotations

from functools import cache
from typing import Any

from .. import _native
from ..runtime import acl


def device_kind(backend: Any, owner: str, known: tuple[str, ...]) -> str:
    if backend is None:
        return "cpu"
    if not isinstance(backend, str) or backend.lower() not in map(str.lower, known):
        raise ValueError(f"{owner}: backend must be one of {', '.join(known)}, got {backend!r}")
    return backend.lower()


@cache
def open_backend(kind: str) -> acl.Acl:
    found = acl.host() if kind == "cpu" else acl.cann()
    if set_provider := found.address("opsmith_acl_set_provider"):
        _native.provide_operators(set_provider, _serve)
    return found


def _serve(*request: Any) -> Any:
    from .served import serve

    return serve(*request)
