"""Loops that compute each element of a tensor apart, so that it can be done anywhere."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ...analysis.accesses import Site, sites, sites_of
from ...analysis.coverage import Axis, covering_axes, visits
from ...analysis.facts import Facts
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.indices import divisions
from ...ir.nodes import Body, Buffer, Statement
from ...ir.polynomial import slopes
from ...ir.rewriter import Rewriter
from ...ir.types import F32, F64, integer
from ..dead_code import sliced
from ..prove import remove_proved_in

ROUND_TRIP = 16  # In simple instructions, what it costs to store an element and load it again.
WITHOUT_VECTORS = 4  # How many times slower an element then is, at the least.
MOST_COPIES = 9  # of one loop's code in another

_STRAIGHT_LINE = nodes.Load | nodes.Store | nodes.Check | nodes.Bounds | nodes.If | nodes.Block


class Unfusable(Exception):
    """Its argument says why."""


class NotElementwise(Unfusable):
    """The side that would move is no map, which says less than any other reason."""

    def __str__(self) -> str:
        return "neither its writer nor its reader is elementwise"


def as_stored(value: Expr) -> Expr:
    """Hides a product from the addition that takes it, so that it is rounded as if stored."""
    if value.type not in (F32, F64) or value.op in ("leaf", "const", "bitcast"):
        return value
    ir.pool().location = value.location
    bits = ir.build("bitcast", integer(value.type.bits), (value,))
    return ir.build("bitcast", value.type, (bits,))


def _is_check(statement: Statement) -> bool:
    return isinstance(statement, nodes.Check | nodes.Bounds)


@dataclass
class Map:
    """A body that ends in a nest of foreaches, whose iterations each store one element."""

    before: Body
    loop: nodes.Foreach
    store: Site  # the first, if there is one on each of several paths
    axes: list[Axis]
    iteration: Body

    @staticmethod
    def of(body: Body) -> Map | None:
        if not body or not walks.is_foreach(loop := body[-1]):
            return None
        nest, iteration = [loop], list(loop.bodies[0])
        while iteration and walks.is_foreach(inner := iteration[-1]):
            nest.append(inner)
            iteration[-1:] = inner.bodies[0]
        written = walks.find(iteration, nodes.Store)
        if not written or any(each.combiners for each in nest):
            return None
        stores = sites_of(body, written[0].buffer)
        if (
            not all(isinstance(s, _STRAIGHT_LINE | nodes.Exit) for s in walks.walk(iteration))
            or written != [site.access for site in stores]
            or any((s.loops, s.position) != (tuple(nest), stores[0].position) for s in stores)
            or visits(stores) != {1}
        ):
            return None
        return Map(body[:-1], loop, stores[0], covering_axes(stores[0]) or [], iteration)

    @property
    def result(self) -> Buffer:
        return self.store.access.buffer

    @cached_property
    def loads(self) -> list[Site]:
        return [site for site in sites([self.loop]) if isinstance(site.access, nodes.Load)]

    @cached_property
    def cost(self) -> int:
        """Of an element, beyond that of loading it."""
        roots = [x for store in walks.find(self.iteration, nodes.Store) for x in store.values]
        roots += [branch.args[0] for branch in walks.find(self.iteration, nodes.If)]
        changing = walks.bound_in(self.loop)
        work = cost(ir.operations(roots, skip=lambda expr: not expr.depends & changing))
        return work + max(len(self.loads) - 1, 0)

    @property
    def transposes(self) -> bool:
        """Whether it jumps through an input as it walks its result."""
        last = [axis.counter for axis in self.axes[-1:]]
        steps = [slopes(site.access.offset, last, ir.dependencies(last), []) for site in self.loads]
        return any(step and max(-step[0].lo, step[0].hi) > 4 for step in steps)

    def checks(self) -> Body:
        """A loop that makes every element's checks and nothing else. Most often none are left."""
        body = sliced([self.loop], _is_check)
        remove_proved_in(body)
        return sliced(body, _is_check)

    def element_at(self, site: Site, known: dict[Buffer, list[Expr]]) -> tuple[Body, list[Expr]]:
        """Computes the site's element without checks. `known` has the values of some loads."""
        counters = {index: ir.const(0) for loop in self.store.loops for index in loop.params}
        shape, facts = [axis.extent for axis in self.axes], Facts().on_reaching(site)
        indices = site.element.reshaped(shape, facts.show_in_range).indices
        counters.update(zip((axis.counter for axis in self.axes), indices, strict=True))
        copy = Rewriter(counters, loaded=lambda load: known.get(load.buffer)).body(self.iteration)
        body, values = self._as_value(copy)
        # Another shape takes divisions, but those cancel where only row-major tensors are read.
        if added := divisions(indices) - divisions([site.access.offset]):
            if added & divisions(values + walks.flattened_arguments(body)):
                raise Unfusable("its two sides divide it into different axes")
        return body, values

    def _as_value(self, iteration: Body) -> tuple[Body, list[Expr]]:
        """Drops the checks, and gives what would be stored."""
        results = [ir.leaf(part.type) for part in self.store.access.values]
        block = nodes.Block(results=results, location=self.store.access.location)

        def up_to_the_store(body: Body) -> Body:
            kept: Body = []
            for statement in body:
                statement.bodies = list(map(up_to_the_store, statement.bodies))
                if isinstance(statement, nodes.Store):
                    values = statement.values
                elif walks.always_fails(statement):  # No lane gets here.
                    values = [ir.const(0, result.type) for result in results]
                else:
                    kept += [] if _is_check(statement) else [statement]
                    continue
                return [*kept, nodes.Exit(values, target=block, location=statement.location)]
            return kept

        body = up_to_the_store(iteration)
        first_exit = next(k for k, statement in enumerate(body) if walks.escapes(statement))
        if isinstance(body[first_exit], nodes.Exit):
            return body[:first_exit], list(map(as_stored, body[first_exit].args))
        block.bodies = [body[first_exit:]]
        return [*body[:first_exit], block], results
