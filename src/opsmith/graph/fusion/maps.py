"""Programs that compute each element of their result apart, so that it can be done anywhere."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ...ir import expr as ir
from ...ir import nodes
from ...ir.affine import slopes
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.location import NOWHERE
from ...ir.nodes import Body, Buffer, Statement
from ...ir.polynomial import polynomial
from ...ir.rewriter import Rewriter
from ...ir.types import F32, F64, integer
from ...passes.dead_code import sliced
from ...passes.prove import remove_proved_in
from .sites import Axis, Site, all_sites, sites_of, unravel, visits

# Of a bounds check that has been made elsewhere. It stays while fusing, for what it tells.
ASSUMED = nodes.Failure(0, NOWHERE, [], AssertionError)


def is_check(statement: Statement) -> bool:
    return isinstance(statement, nodes.Check | nodes.Bounds) and statement.failure is not ASSUMED


def as_stored(value: Expr) -> Expr:
    """Hides a product from the addition that takes it, so that it is rounded as if stored."""
    if value.type not in (F32, F64) or value.op in ("leaf", "const", "bitcast"):
        return value
    ir.pool().location = value.location
    bits = ir.build("bitcast", integer(value.type.bits), (value,))
    return ir.build("bitcast", value.type, (bits,))


@dataclass
class Map:
    before: Body
    loop: nodes.Foreach
    buffer: Buffer
    store: Site
    axes: list[Axis]
    element: Body  # what one iteration does

    @staticmethod
    def of(body: Body, buffer: Buffer, shape: list[Expr]) -> Map | None:
        stores, loop = sites_of(body, buffer), body[-1]
        if not stores or not nodes.is_foreach(loop):
            return None
        nest, element = [loop], list(loop.bodies[0])
        while element and nodes.is_foreach(inner := element[-1]):
            nest.append(inner)
            element[-1:] = inner.bodies[0]
        simple = nodes.Load | nodes.Store | nodes.Check | nodes.Bounds | nodes.If | nodes.Block
        inside = list(nodes.walk(element))
        if (
            any(each.reduction for each in nest)
            or not all(isinstance(s, simple | nodes.Exit) for s in inside)
            or [s for s in inside if isinstance(s, nodes.Store)] != [s.access for s in stores]
            or any((s.loops, s.offset) != (tuple(nest), stores[0].offset) for s in stores)
            or visits(stores, shape) != {1}
        ):
            return None
        return Map(body[:-1], loop, buffer, stores[0], stores[0].radix(shape) or [], element)

    @cached_property
    def loads(self) -> list[Site]:
        return [site for site in all_sites([self.loop]) if isinstance(site.access, nodes.Load)]

    @cached_property
    def cost(self) -> int:
        """Of an element, beyond that of loading it."""
        computing = (s for s in nodes.walk(self.element) if isinstance(s, nodes.Store | nodes.If))
        roots = [arg for s in computing for arg in s.args[isinstance(s, nodes.Store) :]]
        changing = nodes.bound_in(self.loop)
        work = cost(ir.operations(roots, skip=lambda expr: not expr.depends & changing))
        return work + max(len(self.loads) - 1, 0)

    @property
    def transposes(self) -> bool:
        """Whether it jumps through an input as it walks its result."""
        index = [axis.position for axis in self.axes[-1:]]
        steps = [slopes(s.access.offset, index, ir.dependencies(index), []) for s in self.loads]
        return any(step and max(-step[0].lo, step[0].hi) > 4 for step in steps)

    def checks(self) -> Body:
        """A loop that makes every element's checks and nothing else. Most often none are left."""
        body = sliced([self.loop], is_check)
        remove_proved_in(body)
        return sliced(body, is_check)

    def indices_at(self, site: Site) -> dict[Expr, Expr] | None:
        """Those of the iteration that writes the element at the site's offset."""
        own = [index for loop in self.store.loops for index in loop.params]
        found = dict.fromkeys(own, ir.const(0))
        if self.axes and self._is_flat:
            return found | {self.axes[-1].position: site.access.offset}
        indices = unravel(site, [axis.extent for axis in self.axes])
        if indices is None:
            return None
        return found | dict(zip((axis.position for axis in self.axes), indices, strict=True))

    @cached_property
    def _is_flat(self) -> bool:
        """Whether it uses its indices only to reach other tensors as it does its result."""
        indices = ir.dependencies(index for loop in self.store.loops for index in loop.params)
        for statement in nodes.walk(self.element):
            args = [] if isinstance(statement, nodes.Check | nodes.Bounds) else statement.args
            if isinstance(statement, nodes.Access) and args[0].depends & indices:
                shift, args = (polynomial(args[0]) - self.store.offset).expr(), args[1:]
                if shift.depends & nodes.bound_in(self.loop):
                    return False
            if ir.dependencies(args) & indices:
                return False
        return True

    def computed(
        self, indices: dict[Expr, Expr], known: dict[Buffer, list[Expr]]
    ) -> tuple[Body, list[Expr]]:
        """An element, without its checks. `known` has the values of some loads."""
        own, is_flat = ir.dependencies(indices), self._is_flat
        values = [ir.leaf(part.type) for part in self.store.access.args[1:]]
        block = nodes.Block(results=values, location=self.store.access.location)
        rewriter = Rewriter(dict(indices), loaded=lambda load: known.get(load.buffer))
        if is_flat:  # the last index then runs past its extent, so nothing may rely on its bounds
            for site in self.loads:
                if site.access.offset.depends & own:
                    (rewriter.values[site.access.offset],) = Rewriter(dict(indices)).exprs(
                        [site.offset.expr()]
                    )

        def finished(body: Body) -> Body:
            kept: Body = []
            for statement in body:
                statement.bodies = list(map(finished, statement.bodies))
                at = statement.location
                if isinstance(statement, nodes.Store):
                    return [*kept, nodes.Exit(statement.args[1:], target=block, location=at)]
                if isinstance(statement, nodes.Bounds) and not is_flat:
                    kept.append(replace(statement, args=statement.args[:2], failure=ASSUMED))
                elif nodes.always_fails(statement):  # no lane gets here
                    zeros = [ir.const(0, value.type) for value in values]
                    return [*kept, nodes.Exit(zeros, target=block, location=at)]
                elif not isinstance(statement, nodes.Check | nodes.Bounds):
                    kept.append(statement)
            return kept

        body = finished(rewriter.body(self.element))
        first = next(k for k, s in enumerate(body) if nodes.escapes(s))
        if isinstance(body[first], nodes.Exit):
            return body[:first], list(map(as_stored, body[first].args))
        block.bodies = [body[first:]]
        return [*body[:first], block], values
