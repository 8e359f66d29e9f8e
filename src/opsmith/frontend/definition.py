"""An operator as its author declared it: the function, its options and its parameters."""

from __future__ import annotations

import ast
import inspect
import typing
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from ..ir.expr import Expr
from ..ir.location import Location
from ..ir.types import BOOL, C128, F64, I64, Type
from ..language.dtypes import DType, element_type, find_dtype, loaded
from ..language.errors import Mistake
from ..language.number import Number, NumberType
from ..language.parameters import COMPILE_TIME
from ..language.tensor import MutableTensor, Tensor
from .annotations import annotation_later, annotations_now, signature_of
from .source import Source, source_file, source_of

Function = TypeVar("Function", bound=Callable[..., Any])

RESERVED = ("out", "device", "stream")
NO_DEFAULT = inspect.Parameter.empty

_WEAK = {bool: BOOL, int: I64, float: F64, complex: C128}
_ANNOTATIONS = (
    "Annotate it as om.Tensor, om.MutableTensor, list[om.Tensor], int, float, bool, "
    "a dtype such as om.float32, or om.Const[...]."
)


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    keyword_only: bool
    kind: Literal["tensor", "tensors", "scalar", "const"]
    optional: bool = False
    mutable: bool = False
    type: Type = I64  # of a scalar
    weak: bool = False
    expected: Any = None  # the T of Const[T]

    @property
    def description(self) -> str:
        """What the parameter takes, for messages."""
        tensor = "writable tensor" if self.mutable else "tensor"
        scalar = str(NumberType(self.type, self.weak))
        const = self.expected.__name__ if isinstance(self.expected, type) else self.expected
        return {
            "tensor": f"a {tensor} (a NumPy array or a DLPack tensor)",
            "tensors": f"a list of {tensor}s",
            "scalar": f"{'an' if scalar[0] == 'i' else 'a'} {scalar}",
            "const": f"a compile-time {const}",
        }[self.kind] + " or None" * self.optional

    def number(self, parts: list[Expr]) -> Number:
        """A scalar argument as the kernel sees it."""
        return Number(loaded(parts).parts, self.weak)


class Definition:
    """Mistakes in the declaration are raised, as CompileError, when it is first used."""

    padding: tuple[int, Any] | None = None  # the size of each late axis, and what fills it
    derivation: Callable[..., Any] | None = None  # what a derived operator does, for its function
    owner: Callable[[], Any] = staticmethod(lambda: None)  # a weak reference to its operator
    learns = False  # whether its caller traces it again when it writes an argument or captures one

    def __init__(
        self,
        function: FunctionType,
        name: str,
        strict: bool,
        checked: bool,
        reserved: tuple[str, ...] = RESERVED,
        annotations: dict[str, Any] | None = None,
        follows_numpy: bool = False,
    ) -> None:
        self.reserved, self.follows_numpy = reserved, follows_numpy
        self.function, self.name, self.strict, self.checked = function, name, strict, checked
        self.signature = self.written_signature = signature_of(function)  # An instance's differ.
        source_file(function)  # before the file can change
        self.annotations = annotations_now(function) if annotations is None else annotations
        # On Python 3.11, `cached_property` holds a lock that a forked child may find taken.
        self._source: Source | None = None
        self._parameters: list[Parameter] | None = None

    @property
    def infers(self) -> bool:
        """Whether it takes the kinds of some parameters from each call. A kernel never does."""
        declared = self.written_signature.parameters.values()
        lacks_some = any(parameter.annotation is parameter.empty for parameter in declared)
        return self.follows_numpy or (lacks_some and bool(self.reserved))

    @property
    def inferred(self) -> set[str]:
        """Under om.jit, as in Python, only the language's own annotations change a call."""
        return {
            p.name
            for p in self.parameters
            if self.annotations[p.name] is NO_DEFAULT
            or _is_numpy_array(self.annotations[p.name])
            or (self.follows_numpy and not _is_ours(self.annotations[p.name]))
        }

    @property
    def rule(self) -> Callable[..., Any] | None:
        return getattr(self.owner(), "_gradient_rule", None)

    def assembled(self, values: list[Any]) -> tuple[dict[str, Any], dict[Any, Any]]:
        """The function's arguments and the arrays that it captures, from the parameters' values."""
        return dict(zip(self.signature.parameters, values, strict=True)), {}

    def may_become_mutable(self) -> set[str]:
        return set()

    @property
    def source(self) -> Source:
        try:
            self._source = self._source or source_of(self.function)
        except Mistake as mistake:
            code = self.function.__code__
            raise mistake.at(Location(code.co_filename, code.co_firstlineno)) from None
        return self._source

    @property
    def parameters(self) -> list[Parameter]:
        if self._parameters is None:
            self._parameters = list(map(self._parameter, self.signature.parameters.values()))
        return self._parameters

    def _parameter(self, declared: inspect.Parameter) -> Parameter:
        name = declared.name
        try:
            _check_declaration(declared, self.reserved, self.infers)
            if name not in self.annotations:
                self.annotations[name] = annotation_later(self.function, name)
            annotation = self.annotations[name]
            if self.infers and not _is_ours(annotation):
                annotation = _guessed(annotation, declared.default, self.follows_numpy)
            return _parameter(declared, annotation)
        except Mistake as mistake:
            nodes = (n for n in ast.walk(self.source.node.args) if isinstance(n, ast.arg))
            node = next(n for n in nodes if n.arg == name)
            raise mistake.at(self.source.locate(node, self.name, None)) from None


def definition_of(value: Any) -> Definition | None:
    found = getattr(value, "_definition", None)
    # A bound method passes its function's attributes on, but it takes one argument fewer.
    return found if isinstance(found, Definition) and not inspect.ismethod(value) else None


def _check_declaration(
    declared: inspect.Parameter, reserved: tuple[str, ...], infers: bool
) -> None:
    name = declared.name
    if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
        raise Mistake("operators cannot take *args or **kwargs", "Take a list[om.Tensor].")
    if infers:
        return
    if name in reserved:
        raise Mistake(
            f"`{name}` is a reserved keyword of every operator",
            "Rename the parameter. A tensor that the operator returns already accepts out=.",
        )
    if declared.annotation is declared.empty:
        raise Mistake(f"the parameter `{name}` has no annotation", _ANNOTATIONS)


def _is_ours(annotation: Any) -> bool:
    if annotation in (Tensor, MutableTensor) or isinstance(annotation, DType):
        return True
    return annotation is COMPILE_TIME or any(map(_is_ours, get_args(annotation)))


def _is_numpy_array(annotation: Any) -> bool:
    return annotation is np.ndarray or getattr(get_origin(annotation), "__name__", "") in (
        "ndarray",
        "NDArray",
    )


def _guessed(annotation: Any, default: Any, is_lenient: bool) -> Any:
    """What a framework or an export takes a parameter for, as neither can ask each call."""
    options = _alternatives(annotation)
    if all(option in (*_WEAK, NoneType) for option in options) and len(options) <= 1 + (
        NoneType in options
    ):
        return annotation
    if any(map(_is_numpy_array, options)):
        return Tensor | None if NoneType in options else Tensor
    if annotation is not NO_DEFAULT and not is_lenient:
        return annotation
    if default is NO_DEFAULT or default is None:
        return Tensor | None if default is None else Tensor
    return type(default) if type(default) in (int, float) else Annotated[Any, COMPILE_TIME]


def inferred_parameter(kind: type) -> Parameter:
    """A nameless one, for `Tensor`, for a class of numbers, or else for a constant."""
    common = "", None, False
    if kind is Tensor:
        return Parameter(*common, "tensor")
    if kind in _WEAK:
        return Parameter(*common, "scalar", type=_WEAK[kind], weak=True)
    if issubclass(kind, np.generic) and (dtype := find_dtype(kind)):
        return Parameter(*common, "scalar", type=element_type(dtype))
    return Parameter(*common, "const", optional=True, expected=Any)


def _parameter(declared: inspect.Parameter, annotation: Any) -> Parameter:
    name = declared.name
    common = name, declared.default, declared.kind is declared.KEYWORD_ONLY
    options = _alternatives(annotation)
    optional = NoneType in options
    if len(options) == 1 + optional:
        only = next((option for option in options if option is not NoneType), None)
        if get_origin(only) is Annotated and COMPILE_TIME in get_args(only):
            return Parameter(*common, "const", optional, expected=get_args(only)[0])
        only = Tensor if _is_numpy_array(only) else only
        if only is Tensor or only is MutableTensor:
            return Parameter(*common, "tensor", optional, only is MutableTensor)
        if get_origin(only) is list and get_args(only) in ((Tensor,), (MutableTensor,)):
            return Parameter(*common, "tensors", optional, MutableTensor in get_args(only))
        if isinstance(only, DType):
            return Parameter(*common, "scalar", optional, type=element_type(only))
        if isinstance(only, type) and only in _WEAK:
            return Parameter(*common, "scalar", optional, type=_WEAK[only], weak=True)
    raise Mistake(f"the parameter `{name}` cannot be annotated as {annotation!r}", _ANNOTATIONS)


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (typing.Union, UnionType)
    return get_args(annotation) if is_union else (annotation,)


def const_value(value: Any, expected: Any) -> Any:
    """`value` as a `Const[expected]` parameter receives it. Raises TypeError if it is not one."""
    if isinstance(value, np.generic):
        value = value.item()
    for option in _alternatives(expected):
        kind, items = get_origin(option) or option, get_args(option)
        if kind is tuple and isinstance(value, tuple | list):
            if not items or items[-1] is Ellipsis:
                items = (items or (Any,))[:1] * len(value)
            if len(items) == len(value):
                converted = list(map(const_value, value, items))
                return getattr(type(value), "_make", tuple)(converted)
        elif kind is DType or kind is np.dtype or (kind is type and isinstance(value, DType)):
            if found := find_dtype(value):
                return found
        elif kind in (abc.Callable, callable, FunctionType):
            if callable(value):
                return value
        elif kind is Literal:
            if value in items:
                return value
        elif kind is float and isinstance(value, int):
            return float(value)
        elif kind is Any or kind is object or not isinstance(kind, type):
            return const_value(value, tuple) if isinstance(value, tuple | list) else value
        elif isinstance(value, kind):
            return value
    raise TypeError


def runs_while_compiling(function: Function) -> Function:
    """Marks a function of operators and constants. Compiled code uses what it gives."""
    function.__dict__["_runs_while_compiling"] = True
    return function


def only_outside(remedy: str) -> Callable[[Function], Function]:
    """Marks a function that compiled code cannot call."""

    def mark(function: Function) -> Function:
        function.__dict__["_instead"] = remedy
        return function

    return mark
