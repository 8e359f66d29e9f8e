"""`om.TensorType`: a tensor without its data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..language.dtypes import DType, find_dtype


class Formula(NamedTuple):
    """The arithmetic that gave a symbolic size."""

    function: Callable[[Any, Any], Any]
    left: int | SymbolicSize
    right: int | SymbolicSize


def _both_ways(sign: str, function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def combine(left: Any, right: Any) -> Any:
        if not (isinstance(left, str | int) and isinstance(right, str | int)):
            return NotImplemented
        sizes = [symbolic(n) if isinstance(n, str) else n for n in (left, right)]
        texts = [f"({n})" if " " in str(n) else str(n) for n in sizes]
        return SymbolicSize(f" {sign} ".join(texts), Formula(function, *sizes))

    return combine, lambda right, left: combine(left, right)


class SymbolicSize(str):
    """A size's name. Arithmetic on it, as in a rule for a result's type, gives another name."""

    formula: Formula | None = None  # Older pickles hold only the name.

    def __new__(cls, name: str, formula: Formula | None = None) -> Self:
        size = super().__new__(cls, name)
        size.formula = formula
        return size

    __add__, __radd__ = _both_ways("+", operator.add)
    __sub__, __rsub__ = _both_ways("-", operator.sub)
    __mul__, __rmul__ = _both_ways("*", operator.mul)
    __floordiv__, __rfloordiv__ = _both_ways("//", operator.floordiv)


def symbolic(name: str) -> SymbolicSize:
    return name if isinstance(name, SymbolicSize) else SymbolicSize(name)


def is_computed(size: object) -> bool:
    """Two prefixes are reserved for the sizes that operators compute: `(2*batch)` and `?0`."""
    return isinstance(size, str) and size.startswith(("(", "?"))


@dataclass(frozen=True, init=False, repr=False)
class TensorType:
    """A dtype and a shape. In a graph, a size that is a string is symbolic."""

    __module__ = "opsmith"

    dtype: DType
    shape: tuple[Any, ...]

    def __init__(self, dtype: Any, shape: Iterable[int | str]) -> None:
        found = find_dtype(dtype)
        if found is None:
            raise TypeError(f"TensorType: expected a dtype such as om.float32, got {dtype!r}")
        try:
            if isinstance(shape, str):
                raise TypeError
            sizes = tuple(
                symbolic(n) if isinstance(n, str) and n.isprintable() and n else operator.index(n)  # type: ignore[arg-type]
                for n in shape
            )
        except TypeError:
            expected = 'a sequence of sizes, or of names such as "batch"'
            raise TypeError(f"TensorType: expected {expected}, got {shape!r}") from None
        if any(isinstance(size, int) and size < 0 for size in sizes):
            raise ValueError(f"TensorType: shape {sizes} has a negative size")
        object.__setattr__(self, "dtype", found)
        object.__setattr__(self, "shape", sizes)

    def __repr__(self) -> str:
        return f"om.TensorType({self.dtype!r}, {self.shape})"
