"""Scans: each element combined with all those before it along an axis.

Few long lines are cut into pieces, by their length alone. Each piece is totalled, the totals are
scanned in order, and then each piece's own scan is combined with the total before it. A piece's
last result is therefore exactly that total for the next, so sums of weights never go down.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.types import Type
from .. import views
from ..errors import Mistake
from ..machine import follows_numpy, machine
from ..number import Number, describe, is_number, type_of, weak
from ..tensor import View, size_expr
from .broadcasting import common_shape, stretched
from .core import Index, as_array, as_typed, axis_in, cast, element, store, uninitialised

State = list[Number]
Combine = Callable[[State, State], State]

# A piece is an odd number of cache lines long, so that neighbouring pieces use different sets.
PIECE = 16 * 65
FEWEST_PIECES, MOST_LINES = 16, 16


@dataclass(frozen=True)
class _Scan:
    """The lines are along the last axis. `types` are those of the running values."""

    combine: Combine
    sources: list[View]
    results: list[View]
    types: list[Type]

    def read(self, arrays: list[View], index: Index) -> State:
        return self._typed([element(array, index) for array in arrays])

    def _typed(self, values: Sequence[Any]) -> State:
        return list(map(cast, values, self.types))

    def write(self, arrays: list[View], index: Index, state: State) -> None:
        for array, value in zip(arrays, state, strict=True):
            store(array, index, value)

    def joined(self, before: State, state: State, has_before: Expr) -> State:
        """The function is never given a state that is not there, as it might raise."""

        def both() -> list[Expr]:
            return _parts(self._typed(self.combine(before, state)))

        return self._state(machine().either(has_before, both, lambda: _parts(state)))

    def _state(self, parts: Sequence[Expr]) -> State:
        rest = iter(parts)
        return self._typed([Number([next(rest) for _ in range(t.components)]) for t in self.types])

    def run(
        self, count: Expr, term: Callable[[Expr], State], emit: Callable[[Expr, State], None]
    ) -> State:
        """Combines the terms in order, and gives each total so far to `emit`."""

        def step(k: Expr, parts: list[Expr]) -> list[Expr]:
            total = self.joined(self._state(parts), term(k), k > 0)
            emit(k, total)
            return _parts(total)

        zeros = _parts(self._typed([False] * len(self.types)))
        return self._state(machine().fold(count, zeros, step))

    def stretch(self, line: Index, start: Expr, count: Expr, before: State | None) -> None:
        def emit(k: Expr, own: State) -> None:
            total = own if before is None else self._typed(self.combine(before, own))
            self.write(self.results, [*line, start + k], total)

        self.run(count, lambda k: self.read(self.sources, [*line, start + k]), emit)

    def in_pieces(self, pieces: Expr) -> None:
        """What follows the last whole piece is one more."""
        *lines, length = self.sources[0].shape
        # Each entry is first its piece's total, and then the total of all up to there.
        totals = [uninitialised((*lines, weak(pieces)), type) for type in self.types]

        def total(index: Index) -> None:
            *line, piece = index

            def term(k: Expr) -> State:
                return self.read(self.sources, [*line, piece * PIECE + k])

            self.write(totals, index, self.run(ir.const(PIECE), term, lambda *_: None))

        def prefixes_and_ends(line: Index) -> None:
            last = self.run(
                pieces,
                lambda piece: self.read(totals, [*line, piece]),
                lambda piece, own: self.write(totals, [*line, piece], own),
            )
            self.stretch(line, ir.const(0), ir.const(PIECE), None)
            self.stretch(line, pieces * PIECE, size_expr(length) - pieces * PIECE, last)

        def following(index: Index) -> None:
            *line, piece = index
            self.stretch(line, (piece + 1) * PIECE, ir.const(PIECE), self.read(totals, index))

        machine().each((*lines, weak(pieces)), total)
        _each_line(lines, prefixes_and_ends)
        machine().each((*lines, weak(pieces - 1)), following)


def _parts(state: State) -> list[Expr]:
    return [part for number in state for part in number.parts]


def _each_line(lines: Sequence[Any], body: Callable[[Index], None]) -> None:
    machine().each(tuple(lines), body) if lines else body([])


def scanned(
    combine: Combine,
    sources: list[View],
    types: list[Type],
    axis: int,
    is_associative: bool = True,
    reverse: bool = False,
    running: list[Type] | None = None,
) -> list[View]:
    """The sources have one shape. The results have `types`, and by default the totals too."""

    def lines_of(array: View) -> View:
        moved: View = views.moveaxis(array, axis, -1)
        return moved[..., ::-1] if reverse else moved

    results = [uninitialised(sources[0].shape, type, sources) for type in types]
    scan = _Scan(combine, [*map(lines_of, sources)], [*map(lines_of, results)], running or types)
    *lines, length = map(size_expr, scan.sources[0].shape)
    is_cut = (length >= FEWEST_PIECES * PIECE) & (math.prod(lines, start=ir.const(1)) < MOST_LINES)

    def whole() -> list[Expr]:
        _each_line(list(map(weak, lines)), lambda i: scan.stretch(i, ir.const(0), length, None))
        return []

    def cut() -> list[Expr]:
        scan.in_pieces(length // PIECE)
        return []

    known = is_associative and machine().decide(is_cut)
    machine().either(is_cut if known is None else ir.const(known, is_cut.type), cut, whole)
    return results


def running_sum(line: View) -> View:
    return scanned(lambda a, b: [a[0] + b[0]], [line], [line.type], 0)[0]


def scan(combine: Any, x: Any, axis: Any = 0, reverse: Any = False) -> Any:
    """The running totals of x along an axis, by an associative `combine(earlier, later)`.

    If x is a tuple of tensors, `combine` takes two tuples of their elements and gives a third.
    """
    machine()  # It works only in an operator.
    is_many = isinstance(x, tuple)
    arrays = list(map(as_array, x if is_many else [x]))
    if not callable(combine) or not arrays:
        raise Mistake("om.scan takes a function and then a tensor", "Write om.scan(max, x).")
    shape, types = common_shape([a.shape for a in arrays]), [a.type for a in arrays]
    running = [type.computed_as if type.is_float or not follows_numpy() else type for type in types]

    def packed(state: State) -> Any:
        numbers = list(map(as_typed, state)) if not follows_numpy() else state
        return getattr(type(x), "_make", tuple)(numbers) if is_many else numbers[0]

    def on_states(a: State, b: State) -> State:
        given = combine(packed(a), packed(b))
        values = list(given) if is_many and isinstance(given, tuple | list) else [given]
        values = [x[()] if isinstance(x, View) and not x.ndim else x for x in values]
        if len(values) != len(types) or not all(map(is_number, values)):
            wanted = f"a tuple of {len(types)} numbers" if is_many else "a number"
            raise Mistake(f"om.scan's function gives {describe(given)}", f"Return {wanted}.")
        for value, type in zip(values, types, strict=True):
            if type_of(value).type.kind > type.kind:
                cause = f"om.scan's function gives {describe(value)} for a tensor of {type}"
                raise Mistake(cause, "Cast the tensor first, with .astype.")
        return values

    sources = [stretched(array, shape) for array in arrays]
    own = axis_in(axis, len(shape))
    results = scanned(on_states, sources, types, own, reverse=bool(reverse), running=running)
    return getattr(type(x), "_make", tuple)(results) if is_many else results[0]
