"""An operator's parameters in PyTorch's schemas, and its arguments on their way through."""

from __future__ import annotations

import ast
import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import torch

from ...extensions import words
from ...frontend.definition import NO_DEFAULT
from ...graph.tracing import identity
from ...ir.types import U64
from ...language.dtypes import DType, find_dtype
from ...runtime.operator import Operator
from ..arguments import Values, takes_tensors
from ..sites import scalar_type
from .binding import Binder

_SCALARS = "bool", "SymInt", "float", "Scalar"
_CONSTS = {bool: "bool", int: "int", float: "float", str: "str", DType: "ScalarType"}
_LETTERS = {"T": "Tensor", "S": "Scalar", "s": "str", "D": "ScalarType"}
_TEXT = ""  # stands for a type that no schema has; its values travel as text

_remembered: dict[str, Any] = {}  # those that no text spells, such as functions


def remember(value: Any) -> bool:
    _remembered[f"@{id(value)}"] = value
    return True


def _foreign_type(letters: str) -> str:
    if letters[0] in "?[":
        inner = _foreign_type(letters[1:])
        is_nested = letters[0] == "[" and not re.fullmatch(r"Tensor\??|SymInt|float|bool", inner)
        if is_nested or not inner:
            return _TEXT
        return inner.rstrip("?") + "?" if letters[0] == "?" else inner + "[]"
    return _LETTERS.get(letters) or _SCALARS[words.NUMBERS[letters].kind]


def _type(operator: Operator, parameter: Any) -> str:
    if parameter.kind == "const":
        return _CONSTS.get(parameter.expected, _TEXT)
    if parameter.kind == "foreign":
        if not (found := _foreign_type(parameter.letters)) and takes_tensors(parameter):
            raise TypeError(
                f"{operator.name}: PyTorch has no lists of lists, as `{parameter.name}` is"
            )
        return found
    tensors = {"tensor": "Tensor", "tensors": "Tensor[]"}
    name: str = tensors.get(parameter.kind) or _SCALARS[parameter.type.kind]
    return f"{name}?" if parameter.optional else name


def _ours(value: Any) -> Any:
    if type(value) in (tuple, list, torch.Size):
        return (list if type(value) is list else tuple)(map(_ours, value))
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return (int if isinstance(value, torch.SymInt) else float)(value)
    if isinstance(value, torch.dtype):
        return find_dtype(value) or value
    return _remembered.get(value, value) if type(value) is str else value


def _spelled(value: Any) -> str:
    with suppress(ValueError, SyntaxError):
        if identity(ast.literal_eval(repr(value))) == identity(value):
            return repr(value)
    if isinstance(value, DType):
        return value.name
    known = (own for own in _remembered.values() if identity(own) == identity(value))
    remember(value := next(known, value))
    return f"@{id(value)}"


def _read(text: str) -> Any:
    if not text.startswith("@"):
        return find_dtype(text) or ast.literal_eval(text)
    if text not in _remembered:
        raise ValueError("an argument of an operator was an object of another process")
    return _remembered[text]


class Schema:
    """The scalar parameters at the positions `read` take tensors of rank 0."""

    def __init__(self, operator: Operator, read: tuple[int, ...]) -> None:
        self._operator, self._parameters, self.read = operator, operator._declared, read
        self.binder = Binder(operator)
        self._types = [
            "Tensor" if k in read else _type(operator, parameter)
            for k, parameter in enumerate(self._parameters)
        ]
        self._defaults: Values = []  # of the last parameters, where a schema can spell them
        for parameter, type in zip(self._parameters[::-1], self._types[::-1], strict=True):
            if parameter.default is NO_DEFAULT or (type == "Tensor" and read):
                break
            value = self._packed(parameter, type, parameter.default)
            # The dispatcher would take -0.0 for a default of 0, and drop it.
            if self._literal(value) is None or (
                type.startswith(("float", "Scalar")) and value == 0
            ):
                break
            self._defaults.insert(0, value)
        self._is_plain = [
            type == "Tensor"
            or (bool(type) and "ScalarType" not in type and scalar_type(parameter) is not U64)
            for parameter, type in zip(self._parameters, self._types, strict=True)
        ]

    @staticmethod
    def _literal(value: Any) -> str | None:
        if isinstance(value, str):
            return json.dumps(value) if value.isascii() and value.isprintable() else None
        is_number = type(value) in (bool, int, float) and math.isfinite(value)
        return repr(value) if value is None or is_number else None

    def text(self, written: Collection[int], returns: str) -> str:
        """`written` has the positions of parameters."""
        first, parts = len(self._types) - len(self._defaults), []
        for k, (parameter, type) in enumerate(zip(self._parameters, self._types, strict=True)):
            type = (type or "str").replace("Tensor", f"Tensor(a{k}!)" if k in written else "Tensor")  # noqa: PLW2901
            name = parameter.name if parameter.name.isascii() else f"argument_{k}"
            default = f"={self._literal(self._defaults[k - first])}" if k >= first else ""
            parts.append(f"{type} {name}{default}")
        return f"({', '.join([*parts, '*', 'SymInt[]? _gives=None'])}) -> {returns}"

    def _packed(self, parameter: Any, type: str, value: Any) -> Any:
        if parameter.kind == "const":
            value = self.binder.const(parameter, _ours(value))
        if not type:
            return _spelled(_ours(value))
        if "ScalarType" in type and (dtype := find_dtype(value)):
            return getattr(torch, dtype.name)
        is_high = scalar_type(parameter) is U64 and isinstance(value, int) and value >> 63 == 1
        return value - (1 << 64) if is_high else value

    def packed(self, values: Values) -> Values:
        return list(map(self._packed, self._parameters, self._types, values))

    def filled(self, args: tuple[Any, ...]) -> Values:
        """The dispatcher leaves out the last arguments if they are the defaults."""
        return [*args, *self._defaults[len(self._defaults) - len(self._types) + len(args) :]]

    def unpacked(self, args: Values) -> Values:
        def one(type: str, value: Any) -> Any:
            if not type:
                return _read(value)
            return value % (1 << 64) if "SymInt" in type and value is not None else _ours(value)

        triples = zip(self._is_plain, self._types, args, strict=True)
        return [value if is_plain else one(type, value) for is_plain, type, value in triples]
