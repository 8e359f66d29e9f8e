"""Awkward variations on a set of example tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from ..ir.types import Kind
from ..language.dtypes import element_type
from ..runtime.interop import Array

Trial = tuple[str, list[Array]]

_SIZES = (3, 1, 0, 17, 67, 1031)  # around the vector widths, and enough to use threads
_MOST_ELEMENTS = 1 << 20


def _spaced(array: Array) -> Array:
    return np.repeat(array, 2, -1)[..., ::2]


def _padded(array: Array) -> Array:
    return np.concatenate([array[..., :1], array], -1)[..., 1:]


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "column-major": lambda array: array.copy("F"),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "spaced-out": _spaced,
    "padded": _padded,
}


def laid_out(array: Array, layout: str | None) -> Array:
    """A copy with the same values."""
    return LAYOUTS[layout](array) if layout and array.ndim and array.size else array.copy()


def other_shapes(tensors: list[Array], random: np.random.Generator) -> Iterator[Trial]:
    """Sizes that were equal stay equal, and sizes of 1 stay 1. Values come from the examples."""
    sizes = sorted({size for tensor in tensors for size in tensor.shape if size > 1})
    changes = [{size: 2 + k for k, size in enumerate(sizes)}]
    changes += [{size: new} for new in _SIZES for size in sizes if size != new]
    for change in changes if sizes and all(tensor.size for tensor in tensors) else []:
        shapes = [tuple(change.get(size, size) for size in tensor.shape) for tensor in tensors]
        if max(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            yield (
                "other shapes",
                [
                    t if t.shape == shape else np.asarray(random.choice(t.reshape(-1), shape))
                    for t, shape in zip(tensors, shapes, strict=True)
                ],
            )


def other_values(tensors: list[Array], random: np.random.Generator) -> Iterator[Trial]:
    """Only floats change, since integers are often indices."""

    def sprinkled(*values: float) -> Callable[[Array], Array]:
        def change(tensor: Array) -> Array:
            changed = tensor.copy()
            changed.flat[random.integers(tensor.size, size=1 + tensor.size // 20)] = values
            return changed

        return change

    changes: dict[str, Callable[[Array], Array]] = {
        "values of the other sign": np.negative,
        "tied values": lambda tensor: random.choice(tensor.flat[:2], tensor.shape),
        "large values": lambda tensor: tensor * 100,
        "some zeros": sprinkled(0.0),
        "some infinities": sprinkled(math.inf, -math.inf),
        "some NaNs": sprinkled(math.nan),
    }
    is_float = [t.size > 0 and element_type(t.dtype).kind >= Kind.FLOAT for t in tensors]
    for title, change in changes.items() if any(is_float) else ():
        with np.errstate(all="ignore"):
            pairs = zip(tensors, is_float, strict=True)
            changed = [np.asarray(change(t), t.dtype) if varies else t for t, varies in pairs]
        yield title, changed
