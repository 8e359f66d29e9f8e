"""Gives the interior of a loop a body without the guards, clamps and checks that only borders need.

    foreach j < n:                          foreach j < n:
        if j > 0: a = load x[j - 1]   ->        shortcut 1 <= j < n - 1:
        b = load x[min(j + 1, n - 1)]               a = load x[j - 1]; b = load x[j + 1]
                                                else: as before

A vector takes the shortcut if all its lanes can. Rows that are inside on the other axes get one
more body, with only the last axis's guards. Which way a guard goes in the interior is a guess, made
with usual sizes. A wrong one costs only speed.
"""

from __future__ import annotations

from itertools import cycle

from ..analysis.extremes import Box, all_needed
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.cost import cost
from ..ir.expr import COMPARISONS, Expr
from ..ir.nodes import Body, Program
from ..ir.rewriter import Specialiser, duplicated
from ..ir.types import BOOL, I64, integer

_MOST_STATEMENTS = 160
_DEAREST_EXACT = 8  # The cost of a division. Dearer functions fold more exactly than they run.
_LARGE, _SMALL = 1000, 3  # the guesses at an axis that a foreach walks, and at a window's
_TENTHS = (3, 3), (3, 7), (7, 3), (7, 7)  # where the samples lie, along alternate axes


def peel_borders(program: Program) -> None:
    for place in list(walks.places(program.body)):
        loop, around = place.statement, place.path
        if not walks.is_foreach(loop) or loop.combiners or loop.ordered:
            continue
        inside = list(walks.walk(loop.bodies[0]))
        has_inner_map = any(walks.is_foreach(s) and not s.combiners for s in inside)
        is_scheduled = any(walks.is_scheduled(step.statement) for step in around)
        if len(inside) <= _MOST_STATEMENTS and not (has_inner_map or is_scheduled):
            ir.pool().location = loop.location
            if not walks.find(inside, nodes.Atomic, nodes.Allocate):
                _peel(loop, [axis for step in around for axis in walks.axes(step.statement)])


def _peel(loop: nodes.Foreach, axes: list[tuple[Expr, Expr]]) -> None:
    (body,), last = loop.bodies, loop.params[-1].depends
    changing = walks.bound_in(loop) & ~ir.dependencies(loop.params)
    counters = [axis for s in walks.walk(body) for axis in walks.axes(s)]
    interior = _Interior(
        Box(counters, changing), ir.dependencies(loop.params), _samples(body, axes)
    )
    interior.settle([x for s in walks.find(body, nodes.If, nodes.Access) for x in s.args])
    if not interior.values:
        return
    of_rows = {x: value for x, value in interior.values.items() if not x.depends & last}
    levels = (
        [interior.values] if len(of_rows) == len(interior.values) else [of_rows, interior.values]
    )
    new = body
    for values in levels:
        if (arm := _rounding_alike(body, values)) is None:
            return
        needs = [interior.needs[x] for x in values] + _take_checks(loop, arm, values)
        if needs and not (holds := all_needed(needs)).equals(False):
            new = [nodes.Shortcut([holds], bodies=[duplicated(arm), new])]
    if new is not body:
        loop.bodies = [new]
        loop.remarks += ("runs its interior without the guards and clamps of its borders",)


def _rounding_alike(body: Body, values: dict[Expr, Expr]) -> Body | None:
    """The body with those values, unless that would give other bits."""
    specialiser = Specialiser(dict(values), binds_new_leaves=False)
    arm = specialiser.body(body)
    for old, new in specialiser.values.items():
        is_approximate = old.op == "muladd" or cost([old]) > _DEAREST_EXACT
        if new.is_const and old.type.is_float and is_approximate:
            return None
    products = {
        result
        for loop in walks.find(body, nodes.Foreach)
        for result, term in zip(loop.results, loop.terms, strict=True)
        if term.op == "mul"
    }
    for loop in filter(lambda loop: loop.combiners, walks.find(arm, nodes.Foreach)):
        pairs = zip(loop.results, loop.terms, strict=True)
        loop.bodies[0][-1].args = [x if result in products else _rounded(x) for result, x in pairs]
    return arm


def _rounded(term: Expr) -> Expr:
    """A sum would fuse with a product that no guard hides any more, but not through bit casts."""
    if not (term.op == "mul" and term.type.is_float):
        return term
    return ir.build("bitcast", term.type, (ir.build("bitcast", integer(term.type.bits), (term,)),))


def _take_checks(loop: nodes.Foreach, arm: Body, guards: dict[Expr, Expr]) -> list[Expr]:
    """Removes those that a condition can stand for, and gives the conditions."""
    free = [axis for axis in walks.axes(loop) if not axis[0].depends & ir.dependencies(guards)]
    changing = walks.bound_in(loop) & ~ir.dependencies(loop.params)
    changing |= ir.dependencies(index for index, _ in free)
    needs = []
    for place in list(walks.places(arm)):
        if isinstance(place.statement, nodes.Bounds):
            box = Box(free + Box.around(place, changing).axes, changing)
            if (passes := box.passes(place.statement)) and not passes.equals(False):
                place.body.remove(place.statement)
                needs.append(passes)
    return needs


class _Interior:
    """What each guard and clamp becomes there, and the condition that it `needs` for that."""

    def __init__(self, box: Box, indices: int, samples: list[dict[Expr, Expr]]) -> None:
        self.box, self.indices, self.samples = box, indices, samples
        self.values: dict[Expr, Expr] = {}
        self.needs: dict[Expr, Expr] = {}

    def settle(self, roots: list[Expr]) -> None:
        done: dict[Expr, Expr] = {}
        for expr in ir.operations(roots, skip=lambda expr: not expr.depends & self.indices):
            args = [done.get(arg, arg) for arg in expr.args]
            if args[0].type is I64 and (found := self._settled(expr.op, args[0], args[-1])):
                self.values[expr], self.needs[expr] = found
            done[expr] = self.values.get(expr) or ir.rebuilt(expr, args)

    def _settled(self, op: str, a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
        if op == "mod":
            lower, upper = self._usually(ir.const(0), a, 0), self._usually(a, b, 1)
            return (a, lower & upper) if lower and upper else None
        if op not in (*COMPARISONS, "min", "max"):
            return None
        if below := self._usually(a, b, int(op in ("lt", "eq", "ne"))):
            return {"min": a, "max": b}.get(op) or ir.const(op != "eq", BOOL), below
        if above := self._usually(b, a, int(op in ("le", "eq", "ne"))):
            return {"min": b, "max": a}.get(op) or ir.const(op == "ne", BOOL), above
        return None

    def _usually(self, low: Expr, high: Expr, gap: int) -> Expr | None:
        holds = self.box.always(low, high, gap)
        if holds and all(ir.substitute([holds], each)[0].equals(True) for each in self.samples):
            return holds
        return None


def _samples(body: Body, axes: list[tuple[Expr, Expr]]) -> list[dict[Expr, Expr]]:
    """Values for the leaves at a few points well inside the axes."""
    roots = [*walks.arguments(body), *(extent for _, extent in axes)]
    operands = [*roots, *(arg for expr in ir.operations(roots) for arg in expr.args)]
    leaves = [x for x in operands if x.op == "leaf"]
    usual = {x: ir.const(_SMALL if x.type is I64 and x.lo == 0 else 1, x.type) for x in leaves}
    indices = ir.dependencies(index for index, _ in axes)
    for access in walks.find(body, nodes.Access):
        for index, size in zip(*access.element, strict=True):
            if index.depends & indices and size in usual:
                usual[size] = ir.const(_LARGE)
    samples = []
    for tenths in _TENTHS:
        sample = dict(usual)
        for (index, extent), tenth in zip(axes, cycle(tenths)):
            if ir.substitute([extent], sample)[0].hi <= _SMALL:
                own = (x for x in leaves if x.depends & extent.depends & ~indices)
                sample |= {x: ir.const(_LARGE, x.type) for x in own}
            sample[index] = ir.substitute([extent], sample)[0] * tenth // 10
        samples.append(sample)
    return samples
