"""What an accumulation adds, in a form that can be moved to another loop."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from ..analysis.accesses import Site
from ..analysis.facts import Facts
from ..analysis.precedence import Precedence
from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.conditions import conjuncts
from ..ir.expr import Expr
from ..ir.nodes import Body, Statement
from ..ir.polynomial import exact
from ..ir.rewriter import Rewriter
from .branches import Arm, branch
from .function import is_write, zeros
from .inversion import Axes, Inverse

_UNROLLED = 8  # iterations of a sum that is a counted loop, which a later pass can unroll


class Term:
    """An accumulation, with the loops around it and the steps that give its value."""

    def __init__(self, site: Site) -> None:
        self.site, self.axes = site, Axes()
        self.steps: list[Statement | Expr] = []  # An expression is a condition that must hold.
        needed = ir.dependencies(site.access.args)
        for place in reversed(site.path[1:]):
            assert place.parent is not None
            for earlier in reversed(place.body[: place.body.index(place.statement)]):
                is_check = isinstance(earlier, nodes.Check | nodes.Bounds)
                if is_check or ir.dependencies(earlier.results) & needed:
                    self.steps.insert(0, earlier)
                    needed |= walks.free_in(earlier)
            around = place.parent.statement
            self.axes[:0] = walks.axes(around)
            if isinstance(around, nodes.If):
                holds = around.args[0] if place.body is around.bodies[0] else ~around.args[0]
                self.steps.insert(0, holds)
                needed |= holds.depends
        self.statements = [step for step in self.steps if isinstance(step, Statement)]
        self.loads = walks.find(self.statements, nodes.Load)

    def can_move(self, loop: Statement, precedence: Precedence) -> bool:
        """It must be in a box of iterations, and read nothing that the loop has changed by then."""
        around, changing = self.site.enclosing, walks.bound_in(loop)
        if any(isinstance(s, nodes.Sequential) for s in around) or walks.has_loops(self.statements):
            return False
        sizes = [*(extent for _, extent in self.axes), *self.site.element.shape]
        private, writes = walks.allocated([loop]), walks.find([loop], nodes.Store, nodes.Atomic)
        if ir.dependencies(sizes) & changing or any(map(is_write, walks.walk(self.statements))):
            return False
        return not any(
            x.buffer in private
            or precedence.may_precede_any([w for w in writes if w.buffer is x.buffer], [x])
            for x in self.loads
        )

    @property
    def is_product(self) -> bool:
        """Whether two axes of the element each leave some load unchanged, and a third is summed."""
        used = ir.dependencies(self.site.element.indices)
        kept = [x for x, _ in self.axes if x.depends & used]
        summed = ir.dependencies(x for x, _ in self.axes) & ~used
        reaches = [ir.dependencies(x.element.indices) for x in self.loads]
        missed = {x for x in kept for reach in reaches if reach & summed and not reach & x.depends}
        return len(missed) > 1

    def gathered(self, inverse: Inverse, facts: Facts) -> Arm:
        """The sum of what it adds to one element."""
        copier, summed = Rewriter(dict(inverse.values)), list(inverse.summed.values())
        facts = Facts(facts)
        for counter, extent in summed:
            facts.add(exact(extent) - exact(counter) - 1)
        term = self._guarded([*inverse.guards, *self.steps], copier, facts)
        if not summed:
            return term
        counters, extents = map(list, zip(*summed, strict=True))
        if all(extent.hi <= _UNROLLED for extent in extents):
            return _folded(summed, term, [ir.const(0, x.type) for x in term.values])
        results, inner = (
            [ir.leaf(x.type) for x in term.values],
            [*term.body, nodes.Yield(term.values)],
        )
        combiners = (nodes.Combiner("sum", len(results)),)
        return Arm(
            [nodes.Foreach(extents, results, counters, [inner], combiners=combiners)], results
        )

    def _guarded(self, steps: list[Statement | Expr], copier: Rewriter, facts: Facts) -> Arm:
        body = Body()
        for position, step in enumerate(steps):
            if isinstance(step, Statement):
                body += copier.statement(step)
                continue
            together: list[Any] = [*takewhile(lambda x: isinstance(x, Expr), steps[position:])]
            holds = ir.all_of(copier.exprs(together))
            if doubtful := [x for x in conjuncts(holds) if not facts.imply(x)]:
                facts.assume(holds)
                inner = self._guarded(steps[position + 1 :], copier, facts)
                own = branch(
                    ir.all_of(doubtful), inner, Arm([], zeros(self.site.access.buffer.type))
                )
                return Arm(body + own.body, own.values)
        return Arm(body, copier.exprs(self.site.access.values))


def _folded(axes: Axes, term: Arm, totals: list[Expr]) -> Arm:
    if not axes:
        return Arm(term.body, [a + b for a, b in zip(totals, term.values, strict=True)])
    (counter, extent), rest = axes[0], axes[1:]

    def step(k: Expr, carried: list[Expr]) -> Arm:
        body, following = _folded(rest, term, carried)
        copier = Rewriter({counter: k})
        return Arm(copier.body(body), copier.exprs(following))

    loop = builder.fold(extent, totals, step)
    return Arm([loop], loop.results)
