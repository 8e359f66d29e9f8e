"""Where a program touches a buffer, and whether it reaches every element there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...ir import nodes
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement
from ...ir.polynomial import Polynomial, constant, polynomial, product
from ...passes.hoist import runs_in_full
from ...passes.inequalities import Facts


class Axis(NamedTuple):
    position: Expr
    extent: Expr


@dataclass(eq=False)
class Site:
    access: nodes.Access
    path: tuple[Statement, ...]  # the statements around it, from the outermost
    bodies: tuple[Body, ...]  # the one that holds each of those, and then it

    @cached_property
    def offset(self) -> Polynomial:
        return polynomial(self.access.offset)

    @property
    def loops(self) -> tuple[Statement, ...]:
        return tuple(filter(nodes.is_loop, self.path))

    def radix(self, shape: Sequence[Expr]) -> list[Axis] | None:
        """Its loops' axes, outermost in memory first, if they name each element exactly once."""
        remaining: list[Axis] = []
        for loop in self.loops:
            if nodes.is_foreach(loop):
                remaining += map(Axis, loop.params, loop.args)
            elif isinstance(loop, nodes.Loop) and loop.count and runs_in_full(loop):
                remaining.append(Axis(loop.params[0], loop.count))
            else:
                return None
        sizes = list(map(polynomial, shape))
        extents = (polynomial(axis.extent) for axis in remaining)
        if not all(extent.is_natural or extent in sizes for extent in extents):
            return None  # two negative extents would have the right product, and no iterations
        remaining = [axis for axis in remaining if not axis.extent.equals(1)]
        ordered: list[Axis] = []
        stride, rest = constant(1), self.offset
        while remaining:
            axis = next((a for a in remaining if self.offset.slope(a.position) == stride), None)
            if axis is None:
                return None
            ordered.insert(0, remaining.pop(remaining.index(axis)))
            rest -= stride * polynomial(axis.position)
            stride *= polynomial(axis.extent)
        return ordered if not rest.terms and stride == product(shape) else None

    @property
    def is_serial(self) -> bool:
        """Whether it walks memory in a loop that runs in order, and so without vectors."""
        in_order = (loop for loop in self.loops if is_ordered(loop))
        return any(self.offset.slope(i) == constant(1) for s in in_order for i in s.params)

    def facts(self) -> Facts:
        facts = Facts()
        for depth, statement in enumerate([*self.path, self.access]):
            body = self.bodies[depth]
            for earlier in body[: body.index(statement)]:
                facts.go_past(earlier)
            if statement is not self.access:
                facts = facts.inside(statement, self.bodies[depth + 1])
        return facts

    def replace_with(self, statements: Body) -> None:
        position = self.bodies[-1].index(self.access)
        self.bodies[-1][position : position + 1] = statements


def is_ordered(loop: Statement) -> bool:
    return not isinstance(loop, nodes.Foreach) or loop.ordered


def all_sites(
    body: Body, path: tuple[Statement, ...] = (), bodies: tuple[Body, ...] = ()
) -> Iterator[Site]:
    for statement in body:
        if isinstance(statement, nodes.Access):
            yield Site(statement, path, (*bodies, body))
        for inner in statement.bodies:
            yield from all_sites(inner, (*path, statement), (*bodies, body))


def sites_of(body: Body, buffer: Buffer) -> list[Site]:
    return [site for site in all_sites(body) if site.access.buffer is buffer]


def visits(sites: list[Site], shape: Sequence[Expr]) -> set[int]:
    """How often, from 0 to 2 for "more", sites with one offset in one loop may touch an element."""
    axes = sites[0].radix(shape)
    if axes is None:
        return {0}
    counter = _Counter({s for site in sites for s in (*site.path, site.access)}, axes)
    return counter.through(sites[0].bodies[0], {0})[None]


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
            case nodes.Foreach() if statement in self.marked:
                return self.through(bodies[0], counts)
            case nodes.Loop() if statement in self.marked:
                counts = self.through(bodies[0][1:], counts)[None]
        ways = {exit.target: counts for exit in nodes.escapes(statement)}
        return ways | {None: counts if nodes.falls_through([statement]) else set()}

    def _needs_no_elements(self, condition: Expr) -> bool:
        is_extent = condition.op == "eq" and condition.args[0] in (a.extent for a in self.axes)
        return is_extent and condition.args[1].equals(0)


def final_stores(body: Body, buffer: Buffer, shape: Sequence[Expr]) -> list[Site] | None:
    """Stores of which one is the last to write each element, if every element is written."""
    sites = sites_of(body, buffer)
    stores = [site for site in sites if isinstance(site.access, nodes.Store)]
    groups: dict[object, list[Site]] = defaultdict(list)
    for site in stores:
        groups[site.loops, site.offset].append(site)
    cover = next((g for g in reversed(groups.values()) if 0 not in visits(g, shape)), None)
    if cover is None or any(isinstance(site.access, nodes.Atomic) for site in sites):
        return None
    first = stores.index(cover[0])
    repeating = set(filter(is_ordered, cover[0].loops))
    if any(repeating & set(site.loops) for site in stores[:first]):
        return None
    accumulates = stores[first:] != cover and len(sites) > len(stores)
    return None if accumulates else stores[first:]


def unravel(site: Site, extents: Sequence[Expr]) -> list[Expr] | None:
    """The indices that have the site's offset in row-major order, if it takes no division."""
    indices: list[Expr] = []
    rest, facts = site.offset, site.facts()
    for extent in reversed(extents[1:]):
        size = polynomial(extent)
        quotient, remainder = divmod(rest, size)
        for borrowed in map(constant, (0, -1, 1)):
            index = (remainder + borrowed * size).expr()
            if facts.show_in_range(index, extent):
                break
        else:
            return None
        indices.insert(0, index)
        rest = quotient - borrowed
    return [rest.expr(), *indices][: len(extents)]
