"""The scalar types of the IR."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    """Families of types, in the order in which values may be stored without a cast."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    name: str
    kind: Kind
    bits: int
    signed: bool = True
    precision: int = 0  # bits of a float's significand, the hidden one included

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return next(name for name, value in globals().items() if value is self)

    @property
    def is_int(self) -> bool:
        return self.kind is Kind.INT

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def highest(self) -> int:
        return 1 if self.kind is Kind.BOOL else (1 << (self.bits - self.signed)) - 1

    @property
    def max_exponent(self) -> int:
        return (1 << (self.bits - self.precision - 1)) - 1

    @property
    def component(self) -> Type:
        """Expressions are never complex: a complex number is two values of this type."""
        if self.kind is not Kind.COMPLEX:
            return self
        return F32 if self.bits == 64 else F64

    @property
    def components(self) -> int:
        return 2 if self.kind is Kind.COMPLEX else 1

    @property
    def computed_as(self) -> Type:
        if self.bits >= 32 or self.kind is Kind.BOOL:
            return self
        return I32 if self.is_int else F32


BOOL = Type("bool", Kind.BOOL, 8, signed=False)
I8, I16, I32, I64 = (Type(f"int{bits}", Kind.INT, bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"uint{bits}", Kind.INT, bits, False) for bits in (8, 16, 32, 64))
F16 = Type("float16", Kind.FLOAT, 16, precision=11)
BF16 = Type("bfloat16", Kind.FLOAT, 16, precision=8)
F32 = Type("float32", Kind.FLOAT, 32, precision=24)
F64 = Type("float64", Kind.FLOAT, 64, precision=53)
C64 = Type("complex64", Kind.COMPLEX, 64)
C128 = Type("complex128", Kind.COMPLEX, 128)

# In the order of `opsmith_dtype` in the C interface.
TYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128)

# The runtime refuses longer axes, so small sums of sizes cannot overflow.
MAX_SIZE = 1 << 48
MAX_RANK = 16


def integer(bits: int, signed: bool = True) -> Type:
    return next(t for t in TYPES if t.is_int and t.bits == bits and t.signed == signed)
