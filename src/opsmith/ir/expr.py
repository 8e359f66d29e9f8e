"""Expressions: pure, total, interned and free of any position in the program.

An expression is a constant, a leaf (a parameter, a loop index, a statement's result) or an
operation. Building one folds and simplifies it, and equal expressions are the same object,
so common subexpressions and dead ones need no pass. A back end positions them as it emits.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from .evaluate import evaluate, fit
from .intervals import interval
from .location import NOWHERE, Location
from .types import BOOL, I64, Type

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})


class Pool:
    """The expressions of one program, and the source position that new ones get."""

    def __init__(self) -> None:
        self.interned: dict[tuple[Any, ...], Expr] = {}
        self.leaves = 0
        self.created = 0
        self.location = NOWHERE
        self.memos: dict[object, dict[Expr, Any]] = defaultdict(dict)  # for each analysis

    @contextmanager
    def active(self) -> Iterator[None]:
        previous, _thread.pool = _thread.pool, self
        try:
            yield
        finally:
            _thread.pool = previous


class _ThreadState(threading.local):
    pool: Pool | None = None  # None in the interpreter, where all expressions are constants


_thread = _ThreadState()


def pool() -> Pool:
    assert _thread.pool is not None, "no program is being built"
    return _thread.pool


def _operator(op: str, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    if swapped:
        return lambda self, other: apply(op, other, self)
    return lambda self, other: apply(op, self, other)


class Expr:
    """`lo` and `hi` bound an integer's value; `depends` has a bit for each leaf that it reads."""

    __slots__ = ("args", "depends", "hi", "lo", "location", "op", "serial", "type", "value")

    def __init__(self, op: str, type: Type, args: tuple[Expr, ...] = (), value: Any = None):
        self.op, self.type, self.args, self.value = op, type, args, value
        self.depends = self.serial = self.lo = self.hi = 0
        self.location: Location = NOWHERE
        if (owner := _thread.pool) is not None:
            owner.created += 1
            self.serial, self.location = owner.created, owner.location

    def __repr__(self) -> str:
        return f"{self.value!r}:{self.type}" if self.is_const else f"<{self.op} {self.serial}>"

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    def equals(self, value: float) -> bool:
        """Whether this is known to be the constant `value`."""
        return self.op == "const" and self.value == value

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    eq, ne = _operator("eq"), _operator("ne")
    min, max = _operator("min"), _operator("max")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)


Operand = Expr | int | float


def const(value: Any, type: Type = I64) -> Expr:
    value = fit(value, type)
    owner = _thread.pool
    key = (type, repr(value))  # the text tells 0.0 from -0.0, and makes NaN equal itself
    if owner is not None and key in owner.interned:
        return owner.interned[key]
    made = Expr("const", type, value=value)
    if not type.is_float:
        made.lo = made.hi = value
    if owner is not None:
        owner.interned[key] = made
    return made


def leaf(type: Type, name: str = "", bounds: tuple[int, int] | None = None) -> Expr:
    made = Expr("leaf", type, value=name)
    made.depends = 1 << pool().leaves
    pool().leaves += 1
    if not type.is_float:
        made.lo, made.hi = bounds or (type.lowest, type.highest)
    return made


def apply(op: str, *operands: Operand) -> Expr:
    """An operation on operands of one type; Python numbers take that type."""
    type = next(operand.type for operand in operands if isinstance(operand, Expr))
    args = tuple(arg if isinstance(arg, Expr) else const(arg, type) for arg in operands)
    return build(op, BOOL if op in COMPARISONS else type, args)


def select(condition: Expr, a: Operand, b: Operand) -> Expr:
    type = next((arm.type for arm in (a, b) if isinstance(arm, Expr)), I64)
    arms = (arm if isinstance(arm, Expr) else const(arm, type) for arm in (a, b))
    return build("select", type, (condition, *arms))


def cast(value: Expr, type: Type) -> Expr:
    if value.type is type:
        return value
    return value.ne(0) if type is BOOL else build("cast", type, (value,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: a & b, conditions, const(True, BOOL))


def build(op: str, type: Type, args: tuple[Expr, ...]) -> Expr:
    if all(arg.op == "const" for arg in args):
        return const(evaluate(op, type, args[-1].type, [arg.value for arg in args]), type)
    if op in _COMMUTATIVE:
        args = tuple(sorted(args, key=lambda arg: (arg.is_const, arg.serial)))
    key = (op, type, args)
    interned = pool().interned
    if key not in interned:
        interned[key] = _simplified(op, type, args) or _new(op, type, args)
    return interned[key]


def opaque(op: str, type: Type, *args: Expr) -> Expr:
    """An operation that only one back end knows, so nothing folds it."""
    return pool().interned.setdefault((op, type, args), _new(op, type, args))


def _new(op: str, type: Type, args: tuple[Expr, ...]) -> Expr:
    made = Expr(op, type, args)
    made.depends = dependencies(args)
    if not type.is_float:
        made.lo, made.hi = interval(made)
        if made.lo == made.hi:
            return const(made.lo, type)
    return made


def _simplified(op: str, type: Type, args: tuple[Expr, ...]) -> Expr | None:
    a, b = args[0], args[-1]
    if op == "select":
        return _simplified_select(*args)
    if op == "cast" and a.op == "cast":
        source = a.args[0]
        if source.type is type and type.kind is a.type.kind and type.bits <= a.type.bits:
            return source
    if op == "not" and a.op == "not":
        return a.args[0]
    if a.type.is_float:
        if op == "add" and a is b:
            return a * 2
        return a if op in ("mul", "div") and b.equals(1) else None
    return _simplified_integer(op, a, b) if len(args) == 2 else None


def _are_opposite(a: Expr, b: Expr) -> bool:
    return any(x.op == "not" and x.args[0] is y for x, y in ((a, b), (b, a)))


def _simplified_select(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.is_const or a is b:
        return a if condition.equals(True) else b
    for side, arm in enumerate((a, b)):
        if arm.op == "select" and (
            arm.args[0] is condition or _are_opposite(arm.args[0], condition)
        ):
            taken = arm.args[1 + (side ^ (arm.args[0] is not condition))]
            return select(condition, *((a, taken) if side else (taken, b)))
    if a.type.is_int and condition.op == "eq" and set(condition.args) == {a, b}:
        return b
    if condition in (a, b):
        return condition | b if a is condition else condition & a
    if a.type is BOOL and a.is_const:
        return condition | b if a.value else ~condition & b
    if a.type is BOOL and b.is_const:
        return ~condition | a if b.value else condition & a
    return None


def _simplified_integer(op: str, a: Expr, b: Expr) -> Expr | None:
    if a is b and op in COMPARISONS:
        return const(op in ("le", "eq"), BOOL)
    if a is b and op in ("sub", "and", "or"):
        return const(0, a.type) if op == "sub" else a
    if op in ("min", "max") and (a is b or a.hi <= b.lo or b.hi <= a.lo):
        return a if (a.hi <= b.lo) == (op == "min") else b
    if op in ("and", "or") and a.type is BOOL and _are_opposite(a, b):
        return const(op == "or", BOOL)
    if op in ("and", "or") and b.op == op and a in b.args:
        return b
    if not b.is_const:
        return None
    if a.type is BOOL and op in ("and", "or"):
        return a if b.value == (op == "and") else b
    if op in ("add", "or", "xor", "shl", "shr") and b.value == 0:
        return a
    if op in ("mul", "floordiv") and b.value == 1:
        return a
    if op == "sub":
        return a + -b
    if op == "add" and a.op == "add" and a.args[1].is_const:
        return a.args[0] + (a.args[1] + b)
    if op in ("floordiv", "mod") and b.value > 0 and b.value.bit_count() == 1:
        return a & (b - 1) if op == "mod" else a >> (b.lo.bit_length() - 1)
    return None


def dependencies(exprs: Iterable[Expr]) -> int:
    bits = 0
    for expr in exprs:
        bits |= expr.depends
    return bits


def operations(roots: Iterable[Expr], skip: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """The operations under `roots`, each after its operands. Chains may be too deep to recurse."""
    seen: set[Expr] = set()
    pending = list(roots)
    while pending:
        expr = pending.pop()
        if expr.args and expr not in seen and not skip(expr):
            seen.add(expr)
            pending += expr.args
    return sorted(seen, key=lambda expr: expr.serial)


def substitute(roots: Sequence[Expr], values: dict[Expr, Expr]) -> list[Expr]:
    """Rebuild `roots` with some leaves replaced."""
    replaced, location = dependencies(values), pool().location
    done = dict(values)
    for expr in operations(roots, skip=lambda expr: not expr.depends & replaced):
        done[expr] = rebuilt(expr, (done.get(arg, arg) for arg in expr.args))
    pool().location = location
    return [done.get(root, root) for root in roots]


def rebuilt(expr: Expr, args: Iterable[Expr]) -> Expr:
    """`expr` with other operands. What is built next belongs to the same source line."""
    pool().location, args = expr.location, tuple(args)
    return expr if args == expr.args else build(expr.op, expr.type, args)
