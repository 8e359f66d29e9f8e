"""A foreach on a device that is a CPU, where a thread is one iteration of the driver's own loop.

Each takes a long run of the last axis, in plain loops that the driver's compiler can vectorise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...passes.nests import jumps
from ...passes.split import Around
from . import loops
from .loops import Chunks, Share
from .statements import Kernel

_LENGTH = 256


def _columns(loop: nodes.Foreach) -> Around | None:
    """Its reduction, if the terms of adjacent results are adjacent."""
    if not (around := Around.of(loop, same_length_along=loop.params[-1:])):
        return None
    (body,), inner = around.reduction.bodies, around.reduction.params[-1]
    return around if jumps(body, loop.params[-1]) < jumps(body, inner) else None


def chunks_of(k: Kernel, loop: nodes.Foreach) -> Chunks | None:
    """None if runs do not suit the loop."""
    suits = k.target.is_cpu and (Chunks(loop, k.target).wide or _columns(loop))
    return Chunks(loop, k.target, _LENGTH) if suits else None


def run(k: Kernel, chunks: Chunks, share: Share) -> None:
    loop, (first, stop, step), chunk = chunks.loop, map(k.value, share), k.name("chunk")
    with k.braces(f"for (i64 {chunk} = {first}; {chunk} < {stop}; {chunk} += {step})"):
        (*outer, start), _ = chunks.start_of(k.count(chunk))
        for index, value in zip(loop.params[:-1], outer, strict=True):
            k.bind(index, k.value(value))
        length = k.value((chunks.extents[-1] - start).min(chunks.lanes))

        @contextmanager
        def each_lane() -> Iterator[None]:
            with k.braces(f"for (i64 lane = 0; lane < {length}; ++lane)"):
                k.bind(loop.params[-1], k.value(start + k.fresh("lane", bounds=(0, _LENGTH - 1))))
                yield

        if around := _columns(loop):
            k.note("reduces a run of columns at a time")
            _sweep(k, around, each_lane)
        else:
            with each_lane():
                k.body(loop.bodies[0])


def _sweep(
    k: Kernel, around: Around, each_lane: Callable[[], AbstractContextManager[None]]
) -> None:
    before, reduction, after = around
    reducer, count = loops.reducer_of(k, reduction), reduction.args[0]
    states, totals = _Lanes(k, reducer.start()), _Lanes(k, reducer.empty())
    steps = min(reducer.block or _LENGTH, _LENGTH)
    with each_lane():
        totals.set(reducer.empty())
    block, term = k.name("block"), k.name("term")
    with k.braces(f"for (i64 {block} = 0; {block} < {k.value(count)}; {block} += {steps})"):
        origin = k.count(block)
        end = k.value(count.min(origin + steps))
        with each_lane():
            states.set(reducer.start())
        with k.braces(f"for (i64 {term} = {block}; {term} < {end}; ++{term})"), each_lane():
            k.bind(reduction.params[0], term)
            tick = reduction.params[0] - origin
            k.on_yield.append(lambda terms: states.set(reducer.step(states.get(), terms, tick)))
            k.body(before + reduction.bodies[0])
            k.on_yield.pop()
        with each_lane():
            state = reducer.in_lane(states.get(), ir.const(0))
            totals.set(reducer.merge(totals.get(), reducer.widen(state, origin)))
    with each_lane():
        for result, value in zip(reduction.results, reducer.finish(totals.get()), strict=True):
            k.bind(result, k.value(value))
        k.body(before + after)


class _Lanes:
    """A reducer's state for each lane of a run."""

    def __init__(self, k: Kernel, like: list[Expr]) -> None:
        self.k, self.types = k, [part.type for part in like]
        self.names = [f"{k.variable(type, _LENGTH)}[lane]" for type in self.types]

    def get(self) -> list[Expr]:
        return list(map(self.k.fresh, self.names, self.types))

    def set(self, state: list[Expr]) -> None:
        self.k.assign(self.names, state)
