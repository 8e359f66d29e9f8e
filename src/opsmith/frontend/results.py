"""What a function returns, apart from the tensors: how they nest, and which are numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..language.loops import ListOfRows
from ..language.number import are_python, is_number
from .joins import same_sequence


def flattened(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for item in result:
            yield from flattened(item)
    elif result is not None:
        yield result


def each_replaced(result: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(result, tuple | list):
        return same_sequence(result, [each_replaced(item, function) for item in result])
    return None if result is None else function(result)


def items_of(value: Any) -> list[Any]:
    """Unlike `flattened`, it keeps each None."""
    is_many = isinstance(value, tuple | list)
    return [leaf for item in value for leaf in items_of(item)] if is_many else [value]


def rebuilt(model: Any, items: Iterator[Any]) -> Any:
    """The model, with these in the places of its own items."""
    if isinstance(model, tuple | list):
        return same_sequence(model, [rebuilt(item, items) for item in model])
    return next(items)


def _kind(leaf: Any) -> str:
    if isinstance(leaf, ListOfRows):
        return "python list" if leaf.holds_python else "list"
    return "tensor" if not is_number(leaf) else "python" if are_python(leaf) else "numpy"


@dataclass(frozen=True)
class Form:
    """The result, with the name of its kind in each output's place."""

    kinds: Any = None

    @staticmethod
    def of(result: Any, follows_numpy: bool) -> Form:
        kinds = each_replaced(result, _kind)
        return Form(
            tuple(kinds) if isinstance(kinds, list | tuple) and not follows_numpy else kinds
        )

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.kinds, tuple | list)

    @property
    def is_plain(self) -> bool:
        """Whether the outputs, or a tuple of them, are the result as they stand."""
        items = self.kinds if type(self.kinds) is tuple else [self.kinds]
        return self.kinds is None or all(isinstance(x, str) and x == "tensor" for x in items)

    def restored(self, outputs: Sequence[Any]) -> Any:
        """On NumPy's arrays, a result that is a number becomes one. Other tensors keep rank 0."""
        following = iter(outputs)

        def output(kind: str) -> Any:
            array = next(following)
            if kind == "tensor" or not isinstance(array, np.ndarray):
                return array
            if kind.endswith("list"):
                return list(array) if kind == "list" else array.tolist()
            return array.item() if kind == "python" else array[()]

        return each_replaced(self.kinds, output)


@dataclass(frozen=True)
class Outputs:
    """Tensors that are still to be given their form."""

    form: Form
    tensors: Sequence[Any]
