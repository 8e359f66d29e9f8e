"""Describes a part of a loop's step by the rows that it writes, so that it can run on a few."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ....analysis.accesses import Site, sites
from ....analysis.extremes import Box, all_needed
from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Body, Buffer
from ....ir.polynomial import polynomial
from ....ir.rewriter import substituted

FAR = 1 << 50  # beyond every row


def written_rows(loop: nodes.For) -> set[Buffer] | None:
    """The tensors that the loop writes, if each is always cut into the same rows."""
    (body,) = loop.bodies
    if loop.carried or walks.escapes(loop) or not (body and isinstance(body[-1], nodes.Yield)):
        return None
    if walks.find(body, nodes.Atomic, nodes.Launch, nodes.Resources):
        return None
    foreaches = walks.outermost_foreaches(body)
    if not foreaches or walks.allocated(body) != walks.allocated(foreaches):
        return None
    written = {store.buffer for store in walks.find(body, nodes.Store)} - walks.allocated(body)
    for buffer in written:
        own = (access for access in walks.find(body, nodes.Access) if access.buffer is buffer)
        if len(heights := {access.element.shape[:1] for access in own}) > 1 or () in heights:
            return None
        if buffer.strides and not buffer.strides[-1].equals(1):
            return None
    return written


def touching(statements: Body, written: set[Buffer]) -> list[Site]:
    return [site for site in sites(statements) if site.access.buffer in written]


@dataclass
class Stage:
    """Statements that write one row, or a foreach that writes a row at each step of an axis."""

    statements: Body
    row: Expr
    axis: int | None = None

    @staticmethod
    def of(statements: Body, written: set[Buffer]) -> Stage | None:
        """Its row is that of its first store."""
        stores = [s.access for s in touching(statements, written) if s.access.values]
        if not stores:
            return None
        row, loop = stores[0].element.indices[0], statements[0]
        inside = walks.bound_in(nodes.Block(bodies=[statements]))
        if not row.depends & inside:
            return Stage(statements, row)
        if len(statements) > 1 or not walks.is_foreach(loop) or loop.combiners or loop.ordered:
            return None
        for axis, index in enumerate(loop.params):
            rest = polynomial(row) - polynomial(index)
            if not ir.dependencies(rest.atoms) & inside:
                return Stage(statements, rest.expr() + index, axis)
        return None

    @property
    def first_row(self) -> Expr:
        if self.axis is None:
            return self.row
        return (polynomial(self.row) - polynomial(self.statements[0].params[self.axis])).expr()

    @property
    def end(self) -> Expr:
        """The row after the last that its axis reaches."""
        assert self.axis is not None
        return polynomial(self.first_row + self.statements[0].args[self.axis]).expr()

    def is_near(self, loop: nodes.For) -> Expr | None:
        """A condition under which all the rows that it stands for are within `FAR` of row 0."""
        axes = walks.axes(loop)
        if self.axis is not None:
            axes.append(walks.axes(self.statements[0])[self.axis])
        box = Box(axes, walks.bound_in(loop))
        lower, upper = box.always(ir.const(-FAR), self.row), box.always(self.row, ir.const(FAR), 1)
        return lower and upper and lower & upper

    def within(self, low: Expr, high: Expr) -> Body:
        """Its iterations for the rows from `low` up to `high`. They bind the original's leaves."""
        if self.axis is None:
            return builder.when((low <= self.row) & (self.row < high), self.statements)
        (loop,), axis = self.statements, self.axis
        skipped = builder.bounded(low - self.first_row, min(loop.args[axis].hi, 2 * FAR))
        count = (high - self.first_row).min(loop.args[axis]) - skipped
        index = builder.index_below(count)
        return [
            replace(
                loop,
                args=[*loop.args[:axis], count, *loop.args[axis + 1 :]],
                params=[*loop.params[:axis], index, *loop.params[axis + 1 :]],
                bodies=[substituted(loop.bodies[0], {loop.params[axis]: skipped + index})],
            )
        ]


def take_checks(loop: nodes.For) -> Expr | None:
    """Replaces the loop's checks, which must not fail out of turn, with a condition."""
    bounds, others = list[Expr](), list[Expr]()
    for place in list(walks.places([loop])):
        if isinstance(check := place.statement, nodes.Check | nodes.Bounds):
            if (passes := Box.around(place, walks.bound_in(loop)).passes(check)) is None:
                return None
            (bounds if isinstance(check, nodes.Bounds) else others).append(passes)
            place.body.remove(check)
    return all_needed(bounds) & ir.all_of(others)


def outer_steps(body: Body) -> list[nodes.For]:
    """The counted loops that no foreach is around."""
    found: list[nodes.For] = []
    for statement in body:
        if not isinstance(statement, nodes.Foreach):
            found += [loop for inner in statement.bodies for loop in outer_steps(inner)]
        if isinstance(statement, nodes.For):
            found.append(statement)
    return found
