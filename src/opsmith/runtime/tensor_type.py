"""`om.TensorType`: a tensor without its data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..language.dtypes import DType, find_dtype


def _combined(sign: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(size, str | int) for size in operands):
            return NotImplemented
        sizes = (f"({n})" if " " in str(n) else n for n in operands[:: -1 if swapped else 1])
        return SymbolicSize(f" {sign} ".join(map(str, sizes)))

    return method


class SymbolicSize(str):
    """A size's name. Arithmetic on it, as in a rule for a result's type, gives another name."""

    __add__, __radd__ = _combined("+"), _combined("+", swapped=True)
    __sub__, __rsub__ = _combined("-"), _combined("-", swapped=True)
    __mul__, __rmul__ = _combined("*"), _combined("*", swapped=True)
    __floordiv__, __rfloordiv__ = _combined("//"), _combined("//", swapped=True)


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
                SymbolicSize(n)
                if isinstance(n, str) and n.isprintable() and n
                else operator.index(n)  # type: ignore[arg-type]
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
