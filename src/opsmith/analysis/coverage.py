"""Whether some accesses reach every element of their buffer, and how often."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Statement
from ..ir.polynomial import constant, polynomial, product
from .accesses import Site, is_ordered, sites_of


class Axis(NamedTuple):
    counter: Expr
    extent: Expr


def covering_axes(site: Site) -> list[Axis] | None:
    """Its loops' axes, outermost in memory first, if they name each element exactly once."""
    if not all(map(_runs_every_iteration, site.loops)):
        return None
    axes = [Axis(*axis) for loop in site.loops for axis in walks.axes(loop)]
    sizes = list(map(polynomial, site.element.shape))
    extents = (polynomial(axis.extent) for axis in axes)
    if not all(extent.is_natural or extent in sizes for extent in extents):
        return None  # Two negative extents would have the right product, and no iterations.
    remaining = [axis for axis in axes if not axis.extent.equals(1)]
    ordered: list[Axis] = []
    stride, rest = constant(1), site.position
    while remaining:
        axis = next((a for a in remaining if site.position.slope(a.counter) == stride), None)
        if axis is None:
            return None
        remaining.remove(axis)
        ordered.insert(0, axis)
        rest -= stride * polynomial(axis.counter)
        stride *= polynomial(axis.extent)
    return ordered if not rest.terms and stride == product(site.element.shape) else None


def _runs_every_iteration(loop: Statement) -> bool:
    return walks.runs_in_full(loop) if isinstance(loop, nodes.For) else walks.is_foreach(loop)


def visits(sites: list[Site]) -> set[int]:
    """How often sites with one position, in one loop, may touch an element. 2 stands for more."""
    axes = covering_axes(sites[0])
    if axes is None:
        return {0}
    counter = _Counter({place.statement for site in sites for place in site.path}, axes)
    return counter.through(sites[0].path[0].body, {0})[None]


_Counts = dict[Statement | None, set[int]]  # for each block that is left, and None for the end


class _Counter(NamedTuple):
    marked: set[Statement]
    axes: list[Axis]

    def through(self, body: Body, counts: set[int]) -> _Counts:
        ways: _Counts = defaultdict(set)
        for statement in body:
            after = self._past(statement, counts)
            counts = after.pop(None, set())
            for way, found in after.items():
                ways[way] |= found
        ways[None] = counts
        return ways

    def _past(self, statement: Statement, counts: set[int]) -> _Counts:
        bodies = statement.bodies
        match statement:
            case nodes.Access() if statement in self.marked:
                return {None: {min(count + 1, 2) for count in counts}}
            case nodes.Exit():
                return {statement.target: counts}
            case nodes.If():
                arms = bodies[1:] if self._needs_no_elements(statement.args[0]) else bodies
                found = [self.through(arm, counts) for arm in arms]
                return {way: set().union(*(f[way] for f in found)) for way in set().union(*found)}
            case nodes.Block():
                ways = self.through(bodies[0], counts)
                ways[None] |= ways.pop(statement, set())
                return ways
            case nodes.Foreach() | nodes.For() if statement in self.marked:
                return self.through(bodies[0], counts)
        ways = {exit.target: counts for exit in walks.escapes(statement)}
        return ways | {None: counts if walks.falls_through([statement]) else set()}

    def _needs_no_elements(self, condition: Expr) -> bool:
        is_extent = condition.op == "eq" and condition.args[0] in (a.extent for a in self.axes)
        return is_extent and condition.args[1].equals(0)


def final_stores(body: Body, buffer: Buffer) -> list[Site] | None:
    """Stores of which one is the last to write each element, if every element is written."""
    sites = sites_of(body, buffer)
    stores = [site for site in sites if isinstance(site.access, nodes.Store)]
    groups: dict[object, list[Site]] = defaultdict(list)
    for site in stores:
        groups[site.loops, site.position].append(site)
    cover = next((group for group in reversed(groups.values()) if 0 not in visits(group)), None)
    if cover is None or any(isinstance(site.access, nodes.Atomic) for site in sites):
        return None
    first = stores.index(cover[0])
    repeating = set(filter(is_ordered, cover[0].loops))
    if any(repeating & set(site.loops) for site in stores[:first]):
        return None
    accumulates = stores[first:] != cover and len(sites) > len(stores)
    return None if accumulates else stores[first:]
