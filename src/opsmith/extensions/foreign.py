"""Operators whose two stages are native code that we did not generate."""

from __future__ import annotations

import inspect
import keyword
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import _native
from ..frontend.definition import NO_DEFAULT
from ..frontend.statements import marked_explicit
from ..ir.types import BOOL, C128, F64, I64
from ..language.dtypes import find_dtype
from ..runtime.arguments import Arguments
from ..runtime.declaration import declare
from ..runtime.devices import CPU
from ..runtime.operator import RUN, Operator
from ..runtime.variant import Variant
from . import words


@dataclass(frozen=True)
class ForeignParameter:
    name: str
    letters: str  # its type, as in module.h
    default: Any = NO_DEFAULT
    keyword_only: bool = False

    # The native dispatcher reads these from every parameter.
    kind: ClassVar[str] = "foreign"
    optional: ClassVar[bool] = False
    mutable: ClassVar[bool] = False


def python_names(names: Iterable[str], owner: str) -> list[str]:
    """A name for each parameter that a Python call can spell."""
    found = [
        f"{name}_" if keyword.iskeyword(name) else name or f"arg{position}"
        for position, name in enumerate(names)
    ]
    for position, name in enumerate(found):
        if not name.isidentifier() or name in found[:position]:
            problem = "twice" if name.isidentifier() else "as a name, which Python cannot spell"
            raise ValueError(f"{owner}: its parameters have {name!r} {problem}")
    return [sys.intern(name) for name in found]


class ForeignVariant(Variant):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def explained(self, error: BaseException) -> BaseException:
        error.args = (f"{self.name}: {error}",)
        return marked_explicit(error)


class ForeignOperator(Operator):
    def __init__(
        self,
        variant: ForeignVariant,
        parameters: list[ForeignParameter],
        device: str,
        doc: str,
        home: str,
    ) -> None:
        super().__init__()
        self._list(home)
        self._rule: Callable[..., Any] | None = None  # for its results' types, even symbolic ones
        self.__name__ = self.__qualname__ = variant.name
        self.__doc__ = doc or None
        # The native side borrows these two.
        self._parameters, self._variants = parameters, [variant]
        self._device_kind, self._declaration = device, declare(variant.name, parameters)
        self._declare(parameters, [0] * len(parameters), NO_DEFAULT, self._variants, device)

    @property
    def name(self) -> str:
        return self._variants[0].name

    @property
    def _declared(self) -> list[ForeignParameter]:
        return self._parameters

    @property
    def __signature__(self) -> inspect.Signature:
        shown: list[inspect.Parameter] = []
        for p in reversed([*self._declaration.signature.parameters.values()]):
            # C++ allows a default before a required parameter; a Python signature does not.
            is_hidden = any(s.default is s.empty and s.kind is not s.KEYWORD_ONLY for s in shown)
            shown.append(p.replace(default=p.empty) if is_hidden else p)
        return inspect.Signature(shown[::-1])

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool) -> Arguments:
        arguments = _ForeignArguments(self.name, runs)
        reserved = arguments.bind(self._declaration, args, keywords)
        arguments.finish(reserved, self._device_kind, needs_arrays=False)
        return arguments

    def _dispatch(self, arguments: Arguments, mode: _native.Mode) -> Any:
        access: list[int] = []
        operands = arguments.operands
        result = self._run(
            arguments.values, arguments.native_outs, CPU.native, operands.stream, None, mode, access
        )
        if mode is RUN or operands.writes_copies:
            operands.learn(access)
        return result


class _ForeignArguments(Arguments):
    def _value(self, parameter: ForeignParameter, value: Any) -> Any:
        return self._converted(parameter.name, parameter.letters, value)

    def _converted(self, name: str, letters: str, value: Any) -> Any:
        label, letter = f"`{name}`", letters.lstrip("?")
        found: Any = None
        if value is None and letters[0] == "?":
            return None
        if letter == "T":
            return self.operands.add(label, value, written=False)
        if letter[0] == "[":
            is_numbers = isinstance(value, np.ndarray) and value.ndim and "T" not in letter
            if isinstance(value, list | tuple | range) or is_numbers:
                return [self._converted(f"{name}[{k}]", letter[1:], v) for k, v in enumerate(value)]
        elif letter == "s" and isinstance(value, str):
            found = self._text(label, value)
        elif letter == "D":
            found = find_dtype(value) or find_dtype(str(value).removeprefix("torch."))
        elif letter == "S":
            numbers = (self.number(label, type, value) for type in (BOOL, I64, F64, C128))
            found = next((number for number in numbers if number is not None), None)
        elif letter in words.NUMBERS:
            found = self.number(label, words.NUMBERS[letter], value)
        if found is None:
            raise self.mismatch(label, words.describe(letters), value)
        return found

    def _text(self, label: str, value: str) -> str:
        try:
            return value.encode().decode()
        except UnicodeError as error:
            raise self.operands.error(ValueError, label, f"is not valid text: {error}") from None
