"""Takes the numbers that a direct call takes, where PyTorch's dispatcher has other rules."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

from ...extensions import words
from ...graph.calls import mapped
from ...ir.types import BOOL, C128, F64, I64, Type
from ...language.dtypes import find_dtype
from ...runtime.arguments import Arguments
from ...runtime.operator import Operator
from ..arguments import Values, bound, takes_tensors
from ..sites import scalar_type
from . import scalars

_SYMBOLS = {torch.SymBool: True, torch.SymInt: 1, torch.SymFloat: 1.0}  # with a number of its kind


def _is_of_rank_0(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.ndim


class Binder:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._parameters = operator, operator._declared
        self._checker = Arguments(operator.name, runs=True)
        self._scalars = [k for k, own in enumerate(self._parameters) if scalar_type(own)]
        self._others = [
            k
            for k, own in enumerate(self._parameters)
            if not takes_tensors(own) and own.kind != "const"
        ]

    def bound(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Values:
        """A tensor of rank 0 becomes its number, unless a tracer or a transform follows it."""
        values = bound(self._operator, args, keywords)
        for k in self._others:
            parameter, value = self._parameters[k], values[k]
            if k in self._scalars and _is_of_rank_0(value) and scalars.is_followed(value):
                scalars.refuse_gradient(self._operator, parameter.name, value)
            elif parameter.kind == "foreign":
                values[k] = self._foreign(parameter.name, parameter.letters, value)
            elif value is not None or not parameter.optional:
                values[k] = self._number(
                    parameter.name, [parameter.type], value, parameter.description
                )
        return values

    def unread(self, values: Values) -> tuple[int, ...]:
        """The positions of the scalars that `bound` has left as tensors."""
        return tuple(k for k in self._scalars if isinstance(values[k], torch.Tensor))

    def const(self, parameter: Any, value: Any) -> Any:
        return self._checker.const(parameter, mapped(value, partial(self._item, parameter.name)))

    def _item(self, name: str, value: Any) -> Any:
        return scalars.number_in(self._operator, name, value) if _is_of_rank_0(value) else value

    def _number(self, name: str, types: list[Type], value: Any, wanted: str) -> Any:
        label, value = f"`{name}`", self._item(name, value)
        for own in types:
            number = self._checker.number(label, own, _SYMBOLS.get(type(value), value))
            if number is not None:
                return value if type(value) in _SYMBOLS else number
        raise self._checker.mismatch(label, wanted, value)

    def _foreign(self, name: str, letters: str, value: Any) -> Any:
        letter = letters.lstrip("?")
        if value is None and letters[0] == "?":
            return None
        if letter == "S" or letter in words.NUMBERS:
            types = [BOOL, I64, F64, C128] if letter == "S" else [words.NUMBERS[letter]]
            return self._number(name, types, value, words.describe(letters))
        is_many = isinstance(value, list | tuple | range) or (
            isinstance(value, np.ndarray) and value.ndim
        )
        if letter[0] == "[" and is_many:
            return [self._foreign(f"{name}[{k}]", letter[1:], v) for k, v in enumerate(value)]
        if letter == "D" and (dtype := find_dtype(value)):
            return dtype
        if letter == "s" and isinstance(value, str):
            return value
        raise self._checker.mismatch(f"`{name}`", words.describe(letters), value)
