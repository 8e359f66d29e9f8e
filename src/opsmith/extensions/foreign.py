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
from ..frontend.definition import NO_DEFAULT, RESERVED
from ..frontend.statements import marked_explicit
from ..ir.types import BOOL, C128, F64, I64
from ..language.dtypes import find_dtype
from ..runtime.arguments import Arguments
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
        self._device_kind = device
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
        for p in reversed(self._parameters):
            kind = inspect.Parameter.KEYWORD_ONLY if p.keyword_only else _EITHER_WAY
            # C++ allows a default before a required parameter; a Python signature does not.
            is_hidden = any(s.default is NO_DEFAULT and s.kind is _EITHER_WAY for s in shown)
            shown.append(
                inspect.Parameter(p.name, kind, default=NO_DEFAULT if is_hidden else p.default)
            )
        return inspect.Signature(shown[::-1])

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool) -> Arguments:
        return _ForeignArguments(self, args, keywords, runs)

    def _dispatch(self, arguments: Arguments, mode: _native.Mode) -> Any:
        access: list[int] = []
        operands = arguments.operands
        result = self._run(
            arguments.values, arguments.native_outs, CPU.native, operands.stream, None, mode, access
        )
        if mode is RUN or operands.writes_copies:
            operands.learn(access)
        return result


_EITHER_WAY = inspect.Parameter.POSITIONAL_OR_KEYWORD


class _ForeignArguments(Arguments):
    def __init__(
        self, op: ForeignOperator, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool
    ) -> None:
        super().__init__(op.name, runs)
        parameters, rest = op._parameters, dict(keywords)

        def refusal(problem: str) -> TypeError:
            return TypeError(f"{op.name}({', '.join(p.name for p in parameters)}): {problem}")

        if len(args) > sum(not p.keyword_only for p in parameters):
            raise refusal("too many positional arguments")
        for position, p in enumerate(parameters):
            if position < len(args) and p.name in rest:
                raise refusal(f"multiple values for argument {p.name!r}")
            value = args[position] if position < len(args) else rest.pop(p.name, p.default)
            if value is NO_DEFAULT:
                raise refusal(f"missing a required argument: {p.name!r}")
            self.held.append(self._value(p.name, p.letters, value))
        if unknown := [name for name in rest if name not in RESERVED]:
            raise refusal(f"got an unexpected keyword argument {unknown[0]!r}")
        self.finish(rest, op._device_kind, needs_arrays=False)

    def _value(self, name: str, letters: str, value: Any) -> Any:
        label, letter = f"`{name}`", letters.lstrip("?")
        found: Any = None
        if value is None and letters[0] == "?":
            return None
        if letter == "T":
            return self.operands.add(label, value, written=False)
        if letter[0] == "[":
            is_numbers = isinstance(value, np.ndarray) and value.ndim and "T" not in letter
            if isinstance(value, list | tuple | range) or is_numbers:
                return [self._value(f"{name}[{k}]", letter[1:], v) for k, v in enumerate(value)]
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
