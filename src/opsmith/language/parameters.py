"""`om.Const`, the annotation of compile-time parameters."""

from __future__ import annotations

from typing import Annotated, TypeAlias, TypeVar

COMPILE_TIME = "compile time"

_T = TypeVar("_T")
Const: TypeAlias = Annotated[_T, COMPILE_TIME]
