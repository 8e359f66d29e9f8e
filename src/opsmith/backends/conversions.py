"""Casts that take more than one instruction."""

from __future__ import annotations

from ..ir import expr as ir
from ..ir.expr import Expr, cast, opaque, select
from ..ir.types import BF16, BOOL, F16, F32, F64, I32, I64, U16, U32, Type
from .abilities import Abilities

# Adding this to a whole number below 2**51 leaves the number in the low bits of the sum.
_SHIFTER = ir.const(1.5 * 2**52, F64).value
_SHIFTER_BITS = 0x4338 << 48


def bitcast(value: Expr, type: Type) -> Expr:
    return ir.build("bitcast", type, (value,))


def is_small(value: Expr) -> bool:
    return value.lo > -(2**51) and value.hi < 2**51


def whole_to_integer(whole: Expr) -> Expr:
    return bitcast(whole + _SHIFTER, I64) - _SHIFTER_BITS


def expand_cast(x: Expr, to: Type, target: Abilities) -> Expr | None:
    """None if the cast is a primitive."""
    source = x.type
    if source is BOOL:
        return select(x, ir.const(1, to), 0)
    if source in (F16, BF16):
        return cast(cast(x, F32), to) if to is not F32 else _widen(x, target)
    if to in (F16, BF16):
        return _narrow(x, to, target) if source is F32 else cast(_round_to_odd(cast(x, F64)), to)
    if source.is_float and to.is_int:
        return _saturate(x, to, target)
    if source is I64 and to.is_float and not target.converts_int64:
        if is_small(x):
            return cast(bitcast(x + _SHIFTER_BITS, F64) - _SHIFTER, to)
        if to is F64:
            return cast(x >> 32, F64) * 2.0**32 + cast(x & 0xFFFFFFFF, F64)
    return None


def _saturate(x: Expr, to: Type, target: Abilities) -> Expr:
    if to is I64 and not target.converts_int64:
        # Its vectors convert only to int32. That nearly always suffices, as for an index.
        usual = cast(select(x.ne(x), 0, opaque("truncate", I32, x)), I64)
        return opaque("saturate", I64, abs(x) >= 2.0**31, usual, x)
    if to.bits < 32:
        return cast(cast(x, I32).max(to.lowest).min(to.highest), to)
    inside = select(x > float(to.lowest), opaque("truncate", to, x), to.lowest)
    return select(x.ne(x), 0, select(x >= float(to.highest + 1), to.highest, inside))


def _round_to_odd(x: Expr) -> Expr:
    """A float32 that rounds to a narrower type as `x` itself would."""
    nearest = cast(x, F32)
    back = cast(nearest, F64)
    bits = bitcast(nearest, U32) - cast(abs(back) > abs(x), U32)
    return bitcast(bits | cast(back.ne(x), U32), F32)


def _widen(x: Expr, target: Abilities) -> Expr | None:
    if x.type is F16 and target.converts_float16:
        return None
    bits = cast(bitcast(x, U16), U32)
    if x.type is BF16:
        return bitcast(bits << 16, F32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, ir.const(224 << 23, U32), 112 << 23)
    subnormal = bitcast(cast(cast(size, I32), F32) * 2.0**-24, U32)
    return bitcast(select(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16, F32)


def _narrow(x: Expr, to: Type, target: Abilities) -> Expr | None:
    if target.converts_float16 if to is F16 else target.converts_to_bfloat16:
        return None
    bits = bitcast(x, U32)
    if to is BF16:
        result = select(x.ne(x), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    else:
        size = bits & 0x7FFFFFFF
        normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
        subnormal = bitcast(abs(x) + 0.5, U32) - (126 << 23)
        result = select(abs(x) < 2.0**-14, subnormal, select(abs(x) < 65536, normal, 0x7C00))
        result = select(x.ne(x), 0x7E00, result) | (bits >> 16 & 0x8000)
    return bitcast(cast(result, U16), to)
