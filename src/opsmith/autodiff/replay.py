"""Copies a body for one level: it fills that level's tapes, and reads those of the levels above."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..analysis.coverage import Axis
from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body, Buffer, Statement
from ..language.memory import can_allocate
from ..passes.contraction.rectangles import greatest
from .function import Combination, Copier, allocation, each_element, load, moved
from .rehearsal import Measure, measured
from .rules import Ruled
from .slabs import Slab
from .tapes import Tape, Tapes

_LONGEST_GUESS = 1024  # A greater constant bound may be far from the size, which is then measured.
_IMPOSSIBLE = 1 << 56  # elements, for which there is never room


class Stored(NamedTuple):
    """A tape's memory."""

    buffer: Buffer
    shape: tuple[Expr, ...]


def _axes(tape: Tape) -> list[tuple[Expr, Expr]]:
    """Each counter, with a bound on it. The last is likely to be the one that has the lanes."""
    axes: list[tuple[Expr, Expr]] = []
    last = 0
    for loop in tape.loops:
        axes += walks.axes(loop) or [(counter, counter + 1) for counter in loop.params[:1]]
        last = len(axes) if isinstance(loop, nodes.Foreach) else last
    if last and not (tape.slab and tape.slab.sizes):
        axes.append(axes.pop(last - 1))
    return axes


def _extents(tape: Tape) -> list[Expr]:
    return [extent for _, extent in _axes(tape)] + (tape.slab.sizes if tape.slab else [])


class Replay(Copier):
    def __init__(self, tapes: Tapes, level: int, outer: Replay | None = None) -> None:
        """It has the tensors and the tapes of `outer`, but none of its values."""
        super().__init__({}, outer.own if outer else None)
        self.tapes, self.level = tapes, level
        self.leaves: dict[Expr, Expr] = {}
        self.stored: dict[Tape, Stored] = dict(outer.stored) if outer else {}
        self.made: dict[Buffer, Tape] = outer.made if outer else {}  # by all levels
        self._starting, self._filled = (defaultdict[Statement, list[Tape]](list) for _ in range(2))
        for tape in tapes.all:
            if tape.level == level:
                self._starting[tape.start].append(tape)
                if tape.slab:
                    self._filled[tape.place.statement].append(tape)

    def inside(self, statement: Statement, level: int) -> Replay:
        """One for a body of the statement."""
        inner, bound = type(self)(self.tapes, level, self), walks.bound_in(statement)
        known = {leaf: value for leaf, value in self.leaves.items() if not leaf.depends & bound}
        inner.assign(list(known), list(known.values()))
        return inner

    def assign(self, leaves: list[Expr], values: list[Expr]) -> list[Expr]:
        self.leaves.update(zip(leaves, values, strict=True))
        return super().assign(leaves, values)

    def statement(self, old: Statement) -> Body:
        tapes, ir.pool().location = self.tapes, old.location
        if isinstance(old, nodes.Allocate | nodes.Access) and not isinstance(old, nodes.Load):
            if tapes.levels[old.buffer] < self.level:
                return []
        if isinstance(old, Ruled) and self.level == 1 and tapes.levels[old.outputs[0].buffer] == 0:
            return []
        done = self._allocated(old)
        for tape in self._filled.get(old, ()):
            done += self._snapshot(tape)
        own = tapes.of_load.get(old)
        if own and own.level < self.level:
            assert isinstance(old, nodes.Load)
            within = own.slab.moving(old.element.indices) if own.slab else ()
            return done + self.read([own], old.results, self.exprs(within))
        done += (copy := self._copy(old))
        ir.pool().location = old.location
        if own and own.level == self.level and not own.slab:
            done += self._write(own, self.exprs(old.results))
        for tape, value in zip(tapes.of_carried.get(old, ()), old.params[1:], strict=False):
            if tape.level == self.level:
                copy[0].bodies[0][:0] = self._write(tape, self.exprs([value]))
        for tape, value in zip(tapes.of_results.get(old, ()), old.results, strict=False):
            if tape.level == self.level:
                done += self._write(tape, self.exprs([value]))
            elif tape.level < self.level:
                done += self.read([tape], [value])
        return done

    def _copy(self, old: Statement) -> Body:
        if not isinstance(old, Combination):
            return super().statement(old)
        *loads, end = old.bodies[0]
        copy = self.body(loads)
        self.assign(old.results, self.exprs(end.args))
        return copy

    def read(self, tapes: list[Tape], leaves: list[Expr], within: list[Expr] | None = None) -> Body:
        """From now on, the leaves have the tapes' values for this iteration."""
        loads = [load(self.stored[x].buffer, self._element(x, within or [])) for x in tapes]
        values = [result for own in loads for result in own.results]
        for value, leaf in zip(values, leaves, strict=True):
            value.lo, value.hi = leaf.lo, leaf.hi
        self.assign(leaves, values)
        return list(loads)

    def _element(self, tape: Tape, within: list[Expr]) -> Element:
        counters = self.exprs([counter for counter, _ in _axes(tape)])
        return Element((*counters, *within), self.stored[tape].shape)

    def _write(self, tape: Tape, values: list[Expr]) -> Body:
        return [nodes.Store.at(self.stored[tape].buffer, self._element(tape, []), values)]

    def _snapshot(self, tape: Tape) -> Body:
        assert tape.slab is not None
        fixed = tuple(k and self.exprs([k])[0] for k in tape.slab.fixed)
        slab = Slab(self.buffer(tape.slab.buffer), tuple(self.exprs(tape.slab.shape)), fixed)

        def copy(at: Element) -> Body:
            place = self._element(tape, list(at.indices))
            return moved(slab.buffer, slab.element(at.indices), self.stored[tape].buffer, place)

        (exists,) = self.exprs([tape.slab.exists])
        return builder.when(exists, each_element(self.exprs(tape.slab.sizes), copy))

    def _allocated(self, start: Statement) -> Body:
        """A size that no formula bounds is measured in a rehearsal."""
        if not (tapes := self._starting.get(start)):
            return []
        done, changing = Body(), walks.bound_in(start)
        measures: dict[tuple[Tape, int], Measure] = {}
        for tape in tapes:
            around = [Axis(*axis) for loop in tape.loops for axis in walks.axes(loop)]
            sizes = []
            for axis, extent in enumerate(_extents(tape)):
                if (bound := _bound(extent, around, changing)) is None:
                    bound = measures.setdefault((tape, axis), Measure()).result
                sizes.append(self.exprs([bound])[0].max(0))
            shape = tuple(sizes)
            if sizes and not (fits := can_allocate(sizes, tape.type)).equals(True):
                sizes = [
                    ir.select(fits, n, _IMPOSSIBLE if k == 0 else 1) for k, n in enumerate(sizes)
                ]
            done.append(own := allocation(tape.name, tape.type, "local", sizes))
            self.stored[tape], self.made[own.buffer] = Stored(own.buffer, shape), tape
        if measures:
            trial = _Trial(self.tapes, self.level, self)
            trial.assign(list(self.leaves), list(self.leaves.values()))
            trial.measures = measures
            done[:0] = measured(trial.statement(start), list(measures.values()))
        ir.pool().location = start.location
        return done


def _bound(extent: Expr, around: list[Axis], changing: int) -> Expr | None:
    """One that holds for all iterations of the loops, whose own extents may vary too."""
    found: Expr | None = extent
    for axis in reversed(around):
        others = changing & ~ir.dependencies(x.counter for x in around)
        if found is None or found.depends & others:
            return None
        if found.depends & axis.counter.depends:
            found = greatest(found, [axis], axis.counter.depends)
    if found is None or found.depends & changing:
        return None
    is_only_a_limit = found is not extent and found.is_const and found.value > _LONGEST_GUESS
    return None if is_only_a_limit else found


class _Trial(Replay):
    """In place of filling a tape, it notes the sizes that that needs."""

    measures: dict[tuple[Tape, int], Measure]

    def _allocated(self, start: Statement) -> Body:
        return []

    def _snapshot(self, tape: Tape) -> Body:
        return self._write(tape, [])

    def _write(self, tape: Tape, values: list[Expr]) -> Body:
        extents = enumerate(self.exprs(_extents(tape)))
        return [self.measures[tape, k].note(n) for k, n in extents if (tape, k) in self.measures]
