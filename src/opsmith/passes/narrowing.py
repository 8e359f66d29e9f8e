"""Computes on 8- and 16-bit integers in their own width, where that gives the same bits.

The language computes them in 32 bits. But the low bits of a sum or a product depend only on the low
bits of its operands, and other operations can be narrow if intervals show that their operands fit.

    uint8((int32(a) + int32(b)) >> 1)       ->      uint8((uint16(a) + uint16(b)) >> 1)
"""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import COMPARISONS, Expr
from ..ir.nodes import Body, Program, Statement
from ..ir.rewriter import specialised
from ..ir.types import BOOL, Type, integer
from .windows import unrolled

_MODULAR = "add", "sub", "mul", "neg", "and", "or", "xor", "not"
_ORDERED = "min", "max", "abs", *COMPARISONS
_BY_A_CONSTANT = "shr", "floordiv", "mod"


def narrow_integers(program: Program) -> None:
    for place in list(walks.places(program.body)):
        loop = place.statement
        if not walks.is_foreach(loop) or loop.combiners or loop.workers or loop.ordered:
            continue
        accesses = walks.find([loop], nodes.Access)
        if not accesses or not all(_is_narrow(access) for access in accesses):
            continue
        ir.pool().location, body = loop.location, specialised(loop.bodies[0], {})
        walks.rewrite(body, _unrolled_if_inner)
        body = specialised(body, {})
        arm = walks.usual_arm(body)
        if not walks.has_loops(arm) and any(_narrowed(arm, loop, bits) for bits in (8, 16)):
            loop.bodies = [body]
            loop.remarks += ("computes in narrow integers, as their intervals allow",)


def _is_narrow(access: nodes.Access) -> bool:
    type = access.buffer.type
    return type.bits <= 16 and not type.is_float and not isinstance(access, nodes.Atomic)


def _unrolled_if_inner(statement: Statement) -> Body:
    is_window = isinstance(statement, nodes.For) or (
        walks.is_foreach(statement) and statement.results
    )
    return unrolled(statement) if is_window else [statement]


def _narrowed(body: Body, loop: nodes.Foreach, bits: int) -> bool:
    """Changes the body, if all that it stores and tests can be computed in so many bits."""
    loaded = ir.dependencies(x for s in walks.walk(body) for x in s.results)
    roots = [x for s in walks.walk(body) for x in walks.data_operands(s)]
    if any(x.type.bits > bits for x in roots):
        return False
    narrow = _Narrower(bits, loaded | loop.params[-1].depends)
    for expr in ir.operations(roots, skip=lambda expr: not expr.depends & narrow.varying):
        narrow.add(expr)
    found = list(map(narrow.of, roots))
    if not all(found):
        return False
    new = {old: ir.cast(x, old.type) for old, x in zip(roots, found, strict=True) if x}
    walks.replace_arguments(body, new)
    return any(old is not x for old, x in new.items())


class _Narrower:
    """Finds, for each integer, an unsigned one of some width that has the same low bits."""

    def __init__(self, bits: int, varying: int) -> None:
        self.unsigned, self.signed = integer(bits, signed=False), integer(bits)
        self.varying, self._found = varying, dict[Expr, Expr | None]()

    def of(self, expr: Expr) -> Expr | None:
        if expr in self._found or expr.type.is_float:
            return self._found.get(expr)
        if expr.depends & self.varying and expr.type.bits > self.unsigned.bits:
            return None
        return expr if expr.type is BOOL else ir.cast(expr, self.unsigned)

    def add(self, expr: Expr) -> None:
        """Its operands must have been added."""
        self._found[expr] = None if expr.type.is_float else self._operation(expr)

    def _operation(self, expr: Expr) -> Expr | None:
        op, operands, last = expr.op, self._operands(expr), expr.args[-1]
        args = [narrow for arg in operands if (narrow := self.of(arg))]
        if len(args) < len(operands):
            return None
        if op == "cast":
            fits = expr.type.bits >= self.unsigned.bits
            return ir.cast(ir.cast(args[0], self.unsigned if fits else expr.type), self.unsigned)
        if op in _MODULAR or op == "select":
            return self._wrapped(ir.build(op, args[-1].type, tuple(args)), expr.type)
        is_shift = op in ("shl", "shr")
        if is_shift and not (last.is_const and 0 <= last.value < self.unsigned.bits):
            return None
        if op == "shl":
            return self._wrapped(args[0] << args[1], expr.type)
        if op in _ORDERED or (op in _BY_A_CONSTANT and last.is_const and last.value > 0):
            if type := self._holding([*operands, expr]):
                result = ir.apply(op, *(ir.cast(arg, type) for arg in args))
                return result if op in COMPARISONS else ir.cast(result, self.unsigned)
        return None

    def _operands(self, expr: Expr) -> list[Expr]:
        """What a value is compared with need only reach just past that value's interval."""
        a, b = expr.args[0], expr.args[-1]
        if expr.op not in COMPARISONS or not a.type.is_int:
            return list(expr.args)

        def clamped(bound: Expr, value: Expr) -> Expr:
            if bound.depends & self.varying:
                return bound
            lowest, highest = max(value.lo - 1, a.type.lowest), min(value.hi + 1, a.type.highest)
            return bound.max(lowest).min(highest)

        return [clamped(a, b), clamped(b, a)]

    def _wrapped(self, value: Expr, type: Type) -> Expr:
        """An operation that the program does in a still narrower type wraps as it did."""
        if type is BOOL or type.bits >= self.unsigned.bits:
            return value
        return ir.cast(ir.cast(value, type), self.unsigned)

    def _holding(self, values: list[Expr]) -> Type | None:
        types = self.unsigned, self.signed
        return next(
            (t for t in types if all(t.lowest <= x.lo and x.hi <= t.highest for x in values)), None
        )
