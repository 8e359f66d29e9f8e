"""Chooses the temporaries whose elements are computed where they are read."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ...analysis.accesses import Site
from ...analysis.dependences import Dependences
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.nodes import Buffer, Statement
from ...language.errors import Mistake
from ..tracer import Temporary
from .inlining import Fills, Inliner
from .uses import Uses, common_depth, indices_in, scopes

_TRIVIAL = 3  # In simple instructions, what may be computed again any number of times.
_ROUND_TRIP = 24  # what storing an element and loading it again are worth
_LARGEST = 2000  # Past this cost, one loop would compile slowly.


class _Evaluation(NamedTuple):
    """One place where an element would be computed, once its readers have been inlined."""

    scope: Hashable
    indices: tuple[Expr, ...]
    loops: tuple[Statement, ...]  # those that repeat it

    @property
    def repeats_elements(self) -> bool:
        counters = [x for loop in self.loops for x in _counters(loop)]
        moving = [x for x in self.indices if x.depends & ir.dependencies(counters)]
        unused = ir.dependencies(counters) & ~ir.dependencies(self.indices)
        return bool(unused) or len(counters) > len(moving)


def _counters(loop: Statement) -> list[Expr]:
    if isinstance(loop, nodes.Loop):
        return [loop.counter]
    return [counter for counter, extent in walks.axes(loop) if not extent.equals(1)]


def removable(uses: Uses, temporaries: dict[Buffer, Temporary], same: dict[Expr, Expr]) -> Fills:
    fills = {
        buffer: own.fill
        for buffer, own in temporaries.items()
        if own.fill in uses.start and own.fill and _is_only_read(uses, buffer, own.fill)
    }
    return _without_hazards(uses, _worth_inlining(uses, fills), same)


def _is_only_read(uses: Uses, buffer: Buffer, fill: nodes.Foreach) -> bool:
    allocation = uses.allocations[buffer]
    depth = len(scopes(allocation)) - 1
    return (buffer.role != "output" and len(uses.stores[buffer]) == 1) and all(
        common_depth(allocation, load) >= depth and indices_in(fill, load.element) is not None
        for load in uses.loads[buffer]
    )


def _own_cost(fill: nodes.Foreach) -> int:
    data = (x for statement in walks.walk(fill.bodies[0]) for x in walks.data_operands(statement))
    changing = walks.bound_in(fill)
    return cost(ir.operations(data, skip=lambda expr: not expr.depends & changing))


def _costs(fills: Fills) -> dict[Buffer, int]:
    """Of one element of each, with those of the operands that may be inlined in it."""
    costs: dict[Buffer, int] = {}
    for buffer, fill in fills.items():
        inside, total = list(walks.walk(fill.bodies[0])), _own_cost(fill)
        for source, element in {(s.buffer, s.element) for s in inside if isinstance(s, nodes.Load)}:
            is_apart = source not in fills or walks.has_loops(fills[source].bodies[0])
            is_apart |= _Evaluation(None, element.indices, (fill,)).repeats_elements
            total += 1 if is_apart or costs[source] > _LARGEST else costs[source]
        costs[buffer] = total
    return costs


def _worth_inlining(uses: Uses, fills: Fills) -> Fills:
    """It goes backwards, so that it knows where each reader will end up."""
    costs, inlined = _costs(fills), dict[Statement, list[_Evaluation]]()
    for buffer, fill in reversed(fills.items()):
        found = {
            evaluation[:2]: evaluation
            for load in uses.loads[buffer]
            for evaluation in _evaluations(uses, load, fill, inlined)
        }
        if _pays(fill, costs[buffer], list(found.values())):
            inlined[fill] = list(found.values())
    return {buffer: fill for buffer, fill in fills.items() if fill in inlined}


def _evaluations(
    uses: Uses, load: Site, fill: nodes.Foreach, inlined: dict[Statement, list[_Evaluation]]
) -> list[_Evaluation]:
    indices = indices_in(fill, load.element) or []
    loops = uses.loops_between(load.access.buffer, load)
    reader = next((loop for loop in loops if loop in inlined), None)
    if reader is None:
        return [_Evaluation(id(load.body), tuple(indices), tuple(loops))]
    before, after = loops[: loops.index(reader)], loops[loops.index(reader) + 1 :]
    return [
        _Evaluation(
            scope if load.body is reader.bodies[0] else (scope, at, id(load.body)),
            tuple(ir.substitute(indices, dict(zip(reader.params, at, strict=True)))),
            (*before, *around, *after),
        )
        for scope, at, around in inlined[reader]
    ]


def _pays(fill: nodes.Foreach, own_cost: int, evaluations: list[_Evaluation]) -> bool:
    repeats = any(evaluation.repeats_elements for evaluation in evaluations)
    loops = [loop for evaluation in evaluations for loop in evaluation.loops]
    if walks.has_loops(fill.bodies[0]):  # A reduction runs best in a nest of its own shape.
        are_maps = all(isinstance(loop, nodes.Foreach) and not loop.combiners for loop in loops)
        return len(evaluations) <= 1 and are_maps and not repeats
    innermost = (evaluation.loops[-1] for evaluation in evaluations if evaluation.loops)
    if repeats or any(isinstance(loop, nodes.Sequential) for loop in innermost):
        return own_cost <= _TRIVIAL
    again = (own_cost - 1) * (len(evaluations) - 1)
    return not evaluations or (again <= _ROUND_TRIP and own_cost <= _LARGEST)


def _without_hazards(uses: Uses, fills: Fills, same: dict[Expr, Expr]) -> Fills:
    """Drops those whose operands may have changed by the time that they are read."""
    safe: Fills = {}
    reads: dict[Buffer, set[Buffer]] = {}
    for buffer, fill in fills.items():
        operands = {load.buffer for load in walks.find([fill], nodes.Load)}
        sources = set[Buffer]().union(*(reads.get(operand, {operand}) for operand in operands))
        safe[buffer], reads[buffer] = fill, sources
        if not all(_is_fresh(uses, load, safe, sources, same) for load in uses.loads[buffer]):
            del safe[buffer], reads[buffer]
    return safe


def _is_fresh(
    uses: Uses, load: Site, fills: Fills, sources: set[Buffer], same: dict[Expr, Expr]
) -> bool:
    """A store does no harm if it follows the load in one foreach, and meets no other iteration."""
    stores = uses.stores_before(load, fills[load.access.buffer], sources)
    if not stores or not _all_follow(uses, load, stores):
        return not stores
    (loop,) = Inliner(dict(same), fills).body([stores[0].loops[-1]])
    dependences, written = Dependences(loop), {store.access.buffer for store in stores}
    accesses = [access for access in walks.find([loop], nodes.Access) if access.buffer in written]
    pairs = ((a, b) for a in accesses for b in accesses if isinstance(a, nodes.Load))
    return not any(dependences.is_carried(a, b) for a, b in pairs if not isinstance(b, nodes.Load))


def _all_follow(uses: Uses, load: Site, stores: list[Site]) -> bool:
    loop = next(iter(uses.loops_between(load.access.buffer, load)), None)
    return isinstance(loop, nodes.Foreach) and all(
        store.loops[-1:] == (loop,) and uses.start[store.access] > uses.start[load.access]
        for store in stores
    )


def refuse_stale_imitations(uses: Uses, temporaries: dict[Buffer, Temporary]) -> None:
    """A copy may stand for a view only while nothing writes what it was copied from."""
    for buffer, own in temporaries.items():
        if own.imitates and own.fill and own.fill in uses.start:
            sources = {load.buffer for load in walks.find([own.fill], nodes.Load)}
            for load in uses.loads[buffer]:
                stores = uses.stores_before(load, own.fill, sources)
                if stores and not _all_follow(uses, load, stores):
                    raise Mistake(
                        f"this reads {own.imitates}, whose source has been written since. In "
                        "NumPy that may be a view, and here it is a copy",
                        "Take it again after the store, or call .copy() on it.",
                    ).at(load.access.location)


def refuse_stale_snapshots(uses: Uses, temporaries: dict[Buffer, Temporary]) -> None:
    """A list holds copies, so nothing may write an array once it has been appended."""
    fills = (own.fill for own in temporaries.values() if own.is_snapshot and own.fill in uses.start)
    for fill in filter(None, fills):
        for load in walks.find([fill], nodes.Load):
            site = next(site for site in uses.loads[load.buffer] if site.access is load)
            for buffer in _with_homes({load.buffer}, temporaries):
                made = uses.allocations[buffer].loops if buffer in uses.allocations else ()
                first = next((loop for loop in site.loops if loop not in made), fill)
                moves = temporaries.get(buffer, Temporary()).moves
                for store in (site.access for site in uses.stores[buffer]):
                    is_move = isinstance(store, nodes.Grow) or store in moves
                    if uses.start[store] > uses.start[first] and not is_move:
                        raise Mistake(
                            "this writes an array that a list may already hold",
                            f"On line {fill.location.line}, append a .copy() of it.",
                        ).at(store.location)


def _with_homes(buffers: set[Buffer], temporaries: dict[Buffer, Temporary]) -> set[Buffer]:
    """Those, and the homes that may come to stand for one of them."""
    more = {home for home, own in temporaries.items() if own.takes & buffers} - buffers
    return _with_homes(buffers | more, temporaries) if more else buffers
