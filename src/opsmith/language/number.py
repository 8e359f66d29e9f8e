"""Numbers in kernels, and the rules of their types: weakness, promotion and casts.

A Python number is known at compile time. A `Number` holds expressions; in the interpreter these
are all constants, so folding them is the interpreter's arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import expr as ir
from ..ir.evaluate import numpy_dtype
from ..ir.expr import Expr
from ..ir.types import BF16, BOOL, C64, C128, F32, F64, I64, TYPES, U64, Kind, Type
from .errors import Mistake, NeedsConstant
from .exact import holds_exactly
from .machine import inferring_machine, note_rounding
from .placeholders import noted, posing_as

_BY_NAME = {type.name: type for type in TYPES}
WEAK_TYPES = {Kind.BOOL: BOOL, Kind.INT: I64, Kind.FLOAT: F64, Kind.COMPLEX: C128}
_LITERALS = {bool: BOOL, int: I64, float: F64, complex: C128}

# The modules `arithmetic` and `dtypes` are written in terms of Number, and fill these in for it.
OPERATIONS: dict[str, Callable[..., Number]] = {}
NUMBER_DTYPES: dict[Type, Any] = {}


class NumberType(NamedTuple):
    type: Type
    weak: bool

    def __str__(self) -> str:
        if self.weak:
            return ("bool", "int", "float", "complex")[self.type.kind]
        return self.type.name


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return NotImplemented
        return OPERATIONS[name](*(operands[::-1] if swapped else operands))

    return method


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, swapped=True)


def class_in_python(number: Number) -> type:
    if number.is_python:
        return (bool, int, float, complex)[number.type.kind]
    return numpy_dtype(stored_type(number)).type


class Number:
    """Every bool promotes as a weak one, but only some are Python's: the rest are NumPy's.

    One that stands for a NumPy scalar of under 32 bits is widened, and has that type as `narrow`.
    """

    __slots__ = ("is_python", "narrow", "parts", "type", "weak")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us
    __class__ = posing_as(class_in_python)

    def __init__(self, parts: Sequence[Expr], weak: bool = False) -> None:
        self.parts = tuple(parts)
        self.type = self.parts[0].type
        if len(self.parts) == 2:
            self.type = C64 if self.type is F32 else C128
        self.weak, self.is_python = weak or self.type is BOOL, weak
        self.narrow: Type | None = None

    @property
    def expr(self) -> Expr:
        return self.parts[0]

    @property
    def real(self) -> Number:
        return Number(self.parts[:1], self.is_python)

    @property
    def imag(self) -> Number:
        return Number(self.parts[1:] or [ir.const(0, self.type)], self.weak)

    def conjugate(self) -> Number:
        return Number([self.expr, *(-part for part in self.parts[1:])], self.weak)

    @property
    def dtype(self) -> Any:
        return NUMBER_DTYPES[self.narrow or self.type]

    def known(self, what: str = "this value") -> Any:
        """The value as a Python number."""
        if depends := ir.dependencies(self.parts):
            inferring = inferring_machine()
            if not inferring or depends & ~ir.dependencies(inferring.parameters):
                raise noted(NeedsConstant(what, depends))
            values = list(map(inferring.static, self.parts))
        else:
            values = [part.value for part in self.parts]
        return complex(*values) if values[1:] else values[0]

    def __bool__(self) -> bool:
        return bool(self.known())

    def __int__(self) -> int:
        return int(self.known())

    def __float__(self) -> float:
        return float(self.known())

    def __complex__(self) -> complex:
        return complex(self.known())

    def __index__(self) -> int:
        if self.type.kind > Kind.INT:
            raise TypeError(f"a {type_of(self)} is not an integer")
        return int(self.known())

    def __repr__(self) -> str:
        if not all(part.is_const for part in self.parts):
            return f"<run-time {type_of(self)}>"
        return str(numpy_dtype(self.type).type(self.known()))

    def __format__(self, spec: str) -> str:
        return format(self.known(), spec) if spec else repr(self)

    def __hash__(self) -> int:
        return hash(self.known())

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("shift_left")
    __rshift__, __rrshift__ = _both_ways("shift_right")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")


def is_literal(value: Any) -> bool:
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def is_number(value: Any) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.name in _BY_NAME
    return isinstance(value, Number | int | float | complex)


def are_python(*values: Any) -> bool:
    """Whether plain Python would hold each as a number of its own, rather than of NumPy's."""
    return all(v.is_python if isinstance(v, Number) else is_literal(v) for v in values)


def boolean(holds: Expr, is_python: bool) -> Number:
    return Number([holds], weak=is_python)


def result_of(parts: Sequence[Expr], type: NumberType, *operands: Any) -> Number:
    """A number that combines its operands. A bool is NumPy's if any of them is."""
    return Number(parts, are_python(*operands) if type.type is BOOL else type.weak)


def describe(value: Any) -> str:
    """A value's kind, with its article, for messages."""
    if value is None:
        return "None"
    name = (
        str(type_of(value)) if is_number(value) else getattr(value, "_noun", type(value).__name__)
    )
    return f"{'an' if name[0] in 'aeio' else 'a'} {name}"


def type_of(value: Any) -> NumberType:
    if isinstance(value, Number):
        return NumberType(value.type, value.weak)
    if not is_number(value):
        remedy = "Use an element of a tensor, a scalar parameter or a literal."
        if hasattr(value, "shape"):
            remedy = "Give it an index for each of its axes, in a loop over om.foreach(x.shape)."
        elif hasattr(value, "lanes"):
            remedy = "Write it with om.simd.store, or combine its lanes with om.simd.sum."
        raise Mistake(f"expected a number, but this is {describe(value)}", remedy)
    if isinstance(value, np.generic):
        type = _BY_NAME[value.dtype.name].computed_as
        return NumberType(type, type is BOOL)
    return NumberType(next(t for kind, t in _LITERALS.items() if isinstance(value, kind)), True)


def floating(given: NumberType) -> NumberType:
    """The type in which `/` and the maths functions compute."""
    if given.type.kind >= Kind.FLOAT:
        return given
    return NumberType(F64 if given.weak or given.type.bits == 64 else F32, given.weak)


def promote(a: NumberType, b: NumberType) -> NumberType:
    if a == b:
        return a
    kind = max(a.type.kind, b.type.kind)
    if a.weak and b.weak:
        return NumberType(WEAK_TYPES[kind], True)
    typed = [side.type for side in (a, b) if not side.weak]
    if kind is Kind.INT:
        return NumberType(_common_integer(typed[0], typed[-1]), False)
    reals = [type.component for type in typed if not type.is_int] or typed
    if any(type.bits == 64 for type in reals):
        return NumberType(F64 if kind is Kind.FLOAT else C128, False)
    return NumberType(F32 if kind is Kind.FLOAT else C64, False)


def _common_integer(a: Type, b: Type) -> Type:
    if a.signed == b.signed:
        return a if a.bits >= b.bits else b
    if U64 in (a, b):
        raise Mistake(
            f"no integer type holds both {a} and {b}",
            "Cast one of them, with om.int64(...) or om.uint64(...).",
        )
    return I64


def common_type(*values: Any) -> NumberType:
    result = type_of(values[0])
    for value in values[1:]:
        result = promote(result, type_of(value))
    return result


def convert(value: Any, to: NumberType) -> Number:
    """An implicit conversion."""
    if isinstance(value, Number) and value.type is to.type and value.weak == to.weak:
        return value
    return result_of(implicit_parts(value, to.type), to, value)


def implicit_parts(value: Any, type: Type) -> list[Expr]:
    """`parts_as` where the author wrote no cast, so that `explain` tells of any rounding."""
    parts = parts_as(value, type)
    if type.component is F32 and _may_round(value, parts):
        source = describe(value) if isinstance(value, Number) else f"the number {value}"
        if isinstance(value, Number) and value.weak:
            source = f"a Python {type_of(value)}"
        note_rounding(parts[0], f"rounds {source} to float32")
    return parts


def _may_round(value: Any, parts: list[Expr]) -> bool:
    source = type_of(value)
    if not (source.type.is_int or source.weak):
        return False
    if isinstance(value, Number) and not all(part.is_const for part in value.parts):
        is_whole = source.type.kind <= Kind.INT
        return not (is_whole and holds_exactly(F32, value.expr))
    known = value.known() if isinstance(value, Number) else np.asarray(value).item()
    return bool(known == known and Number(parts).known() != known)


def as_number(value: Any) -> Number:
    if isinstance(value, np.generic) and is_number(value):
        return Number(parts_as(value.item(), type_of(value).type))
    return convert(value, type_of(value))


def stored_type(value: Any) -> Type:
    """The type of the array that NumPy would make of a number."""
    if isinstance(value, np.generic) and is_number(value):
        return _BY_NAME[value.dtype.name]
    return getattr(value, "narrow", None) or type_of(value).type


def stored_as(value: Any, type: Type) -> Number:
    """A number as NumPy's scalar of any type."""
    number = Number([ir.cast(part, part.type.computed_as) for part in parts_as(value, type)])
    number.narrow = None if number.type is type else type
    return number


def parts_as(value: Any, type: Type) -> list[Expr]:
    """The components of `value`, cast to `type`, which may be a storage type."""
    source = type_of(value).type
    if type is BOOL:
        return [truth(value)]
    if isinstance(value, Number) and value.type is type:
        return list(value.parts)
    if source.kind is Kind.COMPLEX and type.kind is not Kind.COMPLEX:
        raise Mistake(f"a complex number cannot become {type}", "Take .real, .imag or abs().")
    if is_literal(value):
        parts = [_literal(part, type.component) for part in (value.real, value.imag)]
    else:
        parts = [_cast(part, type.component) for part in as_number(value).parts]
    if len(parts) < type.components:
        parts.append(ir.const(0, type.component))
    return parts[: type.components]


def _cast(value: Expr, type: Type) -> Expr:
    if type.is_float and type.bits == 16 and not value.type.is_float:
        value = ir.cast(value, F64 if type is BF16 else F32)  # exact, so it is rounded only once
    return ir.cast(value, type)


def _literal(value: float, type: Type) -> Expr:
    if type.is_int and isinstance(value, float):
        return ir.cast(ir.const(value, F64), type)
    made = ir.const(value, type)
    if type.is_int and made.value != value:
        remedy = f"Use a wider type, or a value from {type.lowest} to {type.highest}."
    elif type.is_float and math.isinf(made.value) and abs(value) != math.inf:
        remedy = "Use a wider type, or om.inf if you mean infinity."
    else:
        return made
    shown = value if abs(value) < 1e300 or isinstance(value, float) else "given"
    raise Mistake(f"the number {shown} does not fit in {type}", remedy)


def truth(value: Any) -> Expr:
    if not isinstance(value, Number):
        return ir.const(bool(value), BOOL)
    return ir.cast(value.parts[0], BOOL) | ir.cast(value.parts[-1], BOOL)


def weak(expr: Expr) -> Number:
    return Number([expr], weak=True)


def integer_expr(value: Any, what: str) -> Expr:
    """An index, a size or an extent, as int64."""
    if not is_number(value) or type_of(value).type.kind is not Kind.INT:
        raise Mistake(
            f"{what} must be an integer, but this is {describe(value)}",
            "Convert it with int(), or divide with // in place of /."
            if is_number(value)
            else "Give an integer, such as x.shape[0].",
        )
    if type_of(value).type is U64:  # huge values must stay out of range, not turn negative
        return ir.cast(as_number(value).expr.min(I64.highest), I64)
    return parts_as(value, I64)[0]


def known_integer(value: Any, what: str) -> int:
    return int(weak(integer_expr(value, what)).known(what))
