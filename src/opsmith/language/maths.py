"""The maths functions. Each takes and returns kernel numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..ir import expr as ir
from ..ir.types import BOOL, F32, F64, I32, I64, U32, U64, Kind, Type, integer
from . import arithmetic, complexes
from .arithmetic import real_only, unified, unified_floats
from .dtypes import element_type, loaded
from .errors import Mistake
from .number import (
    Number,
    NumberType,
    as_number,
    common_type,
    convert,
    floating,
    is_literal,
    parts_as,
    result_of,
    truth,
    type_of,
)

Unary = Callable[[Any], Any]


def _named(name: str, doc: str, function: Unary) -> Unary:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(op: str, doc: str) -> Unary:
    def function(x: Any) -> Any:
        (a,) = unified_floats(x)
        if a.type.kind is Kind.COMPLEX and op in ("exp", "log", "sqrt"):
            return Number(getattr(complexes, op)(a.parts), a.weak)
        return Number([ir.apply(op, real_only(f"om.{op}", a))], a.weak)

    return _named(op, doc, function)


exp = _unary("exp", "e to the power x.")
exp2 = _unary("exp2", "2 to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near zero.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log1p = _unary("log1p", "log(1 + x), accurate near zero.")
sqrt = _unary("sqrt", "The square root.")
sin = _unary("sin", "The sine of x radians.")
cos = _unary("cos", "The cosine of x radians.")
tan = _unary("tan", "The tangent of x radians.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
erfc = _unary("erfc", "1 - erf(x), accurate for large x.")
log10 = _unary("log10", "The logarithm to base 10.")
cbrt = _unary("cbrt", "The cube root.")
asin = _unary("asin", "The inverse sine, from -pi/2 to pi/2.")
acos = _unary("acos", "The inverse cosine, from 0 to pi.")
atan = _unary("atan", "The inverse tangent, from -pi/2 to pi/2.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
gamma = _unary("gamma", "The gamma function; NaN at a negative integer.")
lgamma = _unary("lgamma", "The logarithm of the gamma function's magnitude.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")


def _rounding(op: str, doc: str) -> Unary:
    def function(x: Any) -> Any:
        (a,) = unified(x)
        return a if a.type.is_int else Number([ir.apply(op, real_only(f"om.{op}", a))], a.weak)

    return _named(op, doc, function)


floor = _rounding("floor", "Round down, keeping the type.")
ceil = _rounding("ceil", "Round up, keeping the type.")
trunc = _rounding("trunc", "Round towards zero, keeping the type.")
round = _rounding("round", "Round to the nearest whole number, ties to even, keeping the type.")


def _real_function(op: str, *values: Any) -> Number:
    operands = unified_floats(*values)
    return Number([ir.apply(op, *(real_only(op, a) for a in operands))], operands[0].weak)


def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return 1 / sqrt(x)


def pow(x: Any, y: Any) -> Any:
    """x to the power y, in floating point."""
    return arithmetic.power(unified_floats(x, y)[0], y)


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), from -pi to pi."""
    return _real_function("atan2", y, x)


def hypot(x: Any, y: Any) -> Any:
    """sqrt(x * x + y * y), without overflow or underflow on the way."""
    return _real_function("hypot", x, y)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return _real_function("fma", a, b, c)


def copysign(x: Any, y: Any) -> Any:
    return _real_function("copysign", x, y)


def fmod(x: Any, y: Any) -> Any:
    return _real_function("fmod", x, y)


def _saturated(value: Any, type: Type) -> Any:
    """A weak limit such as sys.maxsize must not wrap into the other operand's range."""
    if not (isinstance(value, Number) and value.type is I64 and type.is_int):
        return value
    return Number([value.expr.max(type.lowest).min(min(type.highest, I64.highest))], value.weak)


def _extreme(op: str, x: Any, y: Any) -> Any:
    type = common_type(x, y)
    if type.type is F32 and all(type_of(v).weak or type_of(v).type.is_int for v in (x, y)):
        type = NumberType(F64, True)  # float32 would round both the integer and the Python float
    a, b = (convert(_saturated(side, type.type), type) for side in (x, y))
    if type.type.kind is Kind.BOOL:
        op = "and" if op == "min" else "or"
    result = result_of([ir.apply(op, real_only("order", a), b.expr)], type, x, y)
    return result.known() if is_literal(x) and is_literal(y) else result


def minimum(x: Any, y: Any) -> Any:
    """The smaller of two numbers; NaN if either is."""
    return _extreme("min", x, y)


def maximum(x: Any, y: Any) -> Any:
    """The larger of two numbers; NaN if either is."""
    return _extreme("max", x, y)


def where(condition: Any, x: Any, y: Any) -> Any:
    """x where the condition holds, else y. Both are evaluated."""
    type = common_type(x, y)
    holds = truth(as_number(condition))
    pairs = zip(convert(x, type).parts, convert(y, type).parts, strict=True)
    parts = [ir.select(holds, a, b) for a, b in pairs]
    return Number(parts, type.weak and type.type is not BOOL)


def isnan(x: Any) -> Any:
    """Whether x, or either part of a complex x, is NaN."""
    return Number(arithmetic.not_equal(x, x).parts)


def _float_parts(x: Any) -> list[ir.Expr]:
    return parts_as(x, floating(common_type(x, 0)).type)


def isinf(x: Any) -> Any:
    """Whether x, or either part of a complex x, is infinite."""
    return Number([~ir.all_of(abs(part).ne(math.inf) for part in _float_parts(x))])


def isfinite(x: Any) -> Any:
    """Whether x is neither infinite nor NaN."""
    return Number([ir.all_of(abs(part) < math.inf for part in _float_parts(x))])


def ceildiv(a: Any, b: Any) -> Any:
    """a / b rounded up, for integers of either sign."""
    if common_type(a, b).type.kind > Kind.INT:
        raise Mistake("om.ceildiv takes integers", "For floats, use om.ceil(a / b).")
    return a // b + (a % b != 0)


def bitcast(x: Any, dtype: Any) -> Any:
    """The bits of x, read as a dtype of the same size.

    If the dtype is narrower than an integer x, the result is made from the low bits of x.
    """
    value, to = as_number(x), element_type(dtype)
    bits = value.expr
    if value.type.is_int and to.bits >= 8 and (value.weak or to.bits < 32) and to.bits <= 64:
        bits = ir.cast(bits, integer(to.bits))
    if bits.type.bits != to.bits or not {value.type.kind, to.kind} <= {Kind.INT, Kind.FLOAT}:
        raise Mistake(
            f"the bits of {type_of(x)} cannot be read as {to}",
            "om.bitcast goes between integers and floats of the same size; cast first.",
        )
    if bits.type is to or (bits.type.is_int and to.is_int):
        return loaded([ir.cast(bits, to)])
    return loaded([ir.build("bitcast", to, (bits,))])


def _philox(function: str, seed: Any, counter: Any) -> list[ir.Expr]:
    """The four words of Philox4x32-10."""
    words = []
    for value in (seed, counter):
        if type_of(value).type.kind is not Kind.INT:
            raise Mistake(f"om.{function} takes integers", "Convert the argument with int().")
        wide = parts_as(value % 2**64 if is_literal(value) else value, U64)[0]
        words += [ir.cast(wide, U32), ir.cast(wide >> 32, U32)]
    key0, key1, c0, c1 = words
    c2 = c3 = ir.const(0, U32)
    for _ in range(10):
        first, second = ir.cast(c0, U64) * 0xD2511F53, ir.cast(c2, U64) * 0xCD9E8D57
        c0, c2 = ir.cast(second >> 32, U32) ^ c1 ^ key0, ir.cast(first >> 32, U32) ^ c3 ^ key1
        c1, c3 = ir.cast(second, U32), ir.cast(first, U32)
        key0, key1 = key0 + 0x9E3779B9, key1 + 0xBB67AE85
    return [c0, c1, c2, c3]


def random_bits(seed: Any, counter: Any) -> Any:
    """32 random bits, as a uint32: the first word of Philox4x32-10. Both inputs are 64-bit."""
    return Number(_philox("random_bits", seed, counter)[:1])


def _fractions(function: str, seed: Any, counter: Any, dtype: Any) -> list[Number]:
    """Two independent ones from 0 up to 1, each with as many random bits as the dtype holds."""
    type, words = element_type(dtype), _philox(function, seed, counter)
    if type not in (F32, F64):
        raise Mistake(f"om.{function} gives float32 or float64, not {type}", "Cast its result.")

    def part(word: ir.Expr, bits: int, place: int) -> ir.Expr:
        return ir.cast(ir.cast(word >> (32 - bits), I32), type) * 2.0**-place

    if type is F32:
        return [Number([part(word, 24, 24)]) for word in words[::2]]
    return [Number([part(a, 27, 27) + part(b, 26, 53)]) for a, b in (words[:2], words[2:])]


def random_uniform(seed: Any, counter: Any, dtype: Any = "float32") -> Any:
    """A random number that is at least 0 and below 1. Each counter gives an independent one."""
    return _fractions("random_uniform", seed, counter, dtype)[0]


def random_normal(seed: Any, counter: Any, dtype: Any = "float32") -> Any:
    """A random number from the standard normal distribution, by the method of Box and Muller."""
    radial, angular = _fractions("random_normal", seed, counter, dtype)
    return sqrt(-2 * log(1 - radial)) * cos(math.tau * angular)
