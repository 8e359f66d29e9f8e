"""Fuses multiplications into additions, unless the program is strict.

Doing it here, not in the code generator, means that every copy of a loop's body rounds alike:
an element's value never depends on which lane, tail or thread computed it.

    a * b + c       ->      muladd(a, b, c)
"""

from __future__ import annotations

from collections import Counter

from ..ir import expr as ir
from ..ir import walks
from ..ir.expr import Expr
from ..ir.nodes import Program


def fuse_multiply_add(program: Program) -> None:
    if program.strict:
        return
    roots = walks.arguments(program.body)
    operations = ir.operations(roots)
    uses = Counter([*roots, *(arg for expr in operations for arg in expr.args)])
    done: dict[Expr, Expr] = {}
    for expr in operations:
        args = [done.get(arg, arg) for arg in expr.args]
        done[expr] = ir.rebuilt(expr, args)
        sides = [side for side, arg in enumerate(args) if arg.op == "mul"]
        if expr.op in ("add", "sub") and expr.type.is_float and sides and args[0] is not args[1]:
            side = min(sides, key=lambda side: uses[expr.args[side]])
            (a, b), other = args[side].args, args[1 - side]
            if expr.op == "sub":
                b, other = (-b, other) if side else (b, -other)
            done[expr] = ir.apply("muladd", a, b, other)
    walks.replace_arguments(program.body, done)
