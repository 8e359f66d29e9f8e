"""Solves an element's indices for the counters of the loops around its access."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir import builder
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.polynomial import polynomial, slopes
from ..ir.rewriter import like

Axes = list[tuple[Expr, Expr]]  # counters and their extents

_LONGEST_STRIDE = 1 << 10


@dataclass
class Inverse:
    """The iterations that reach one element: those of `summed` in which the guards hold."""

    values: dict[Expr, Expr] = field(default_factory=dict)  # of the old counters and indices
    summed: dict[Expr, tuple[Expr, Expr]] = field(default_factory=dict)  # for each old counter
    guards: list[Expr] = field(default_factory=list)


@dataclass
class Inversion:
    """Each iteration of `kept` in which `is_inside` holds names another element, by `indices`."""

    inverses: list[Inverse]
    kept: Axes = field(default_factory=list)
    phases: Axes = field(default_factory=list)  # These go around it, as its extents vary with them.
    indices: tuple[Expr, ...] = ()
    is_inside: Expr = field(default_factory=lambda: ir.all_of([]))
    requirement: Expr = field(default_factory=lambda: ir.all_of([]))
    is_shifted: bool = False
    known: list[Expr] = field(default_factory=list)  # conditions that hold, but are hard to prove

    def axis(self, extent: Expr) -> Expr:
        self.kept.append((builder.index_below(extent), extent))
        return self.kept[-1][0]


def inverted(accesses: list[tuple[Element, Axes]], changing: int) -> Inversion | None:
    """The accesses have one shape. None unless each index is linear in counters of its own."""
    made = Inversion([Inverse() for _ in accesses])
    free = [dict(axes) for _, axes in accesses]  # the counters that no index has yet used
    for axis, size in enumerate(accesses[0][0].shape):
        indices = [element.indices[axis] for element, _ in accesses]
        steps = [_steps(index, own, changing) for index, own in zip(indices, free, strict=True)]
        if None in steps:
            return None
        found = [own for own in steps if own is not None]
        if not any(found):
            made.indices += (indices[0],)
            made.is_inside &= (indices[0] >= 0) & (indices[0] < size)
        elif all(own and abs(next(iter(own.values()))).equals(1) for own in found):
            _solve(made, size, indices, found, free)
        elif len(accesses) > 1 or not _solve_strided(made, size, indices[0], found[0], free[0]):
            return None
    for inverse, (_, axes), rest in zip(made.inverses, accesses, free, strict=True):
        inverse.summed |= {counter: (like(counter), extent) for counter, extent in rest.items()}
        inverse.values |= {counter: inverse.summed[counter][0] for counter in rest}
        inverse.summed = {x: inverse.summed[x] for x, _ in axes if x in inverse.summed}
    return made if made.kept else None


def _steps(index: Expr, free: dict[Expr, Expr], changing: int) -> dict[Expr, Expr] | None:
    """How the index grows with each counter that it has, from the outermost."""
    found = slopes(index, list(free), changing)
    pairs = zip(free, found or (), strict=False)
    return None if found is None else {x: step for x, step in pairs if not step.equals(0)}


def _start(index: Expr, steps: dict[Expr, Expr]) -> Expr:
    return ir.substitute([index], dict.fromkeys(steps, ir.const(0)))[0]


def _solve(
    made: Inversion,
    size: Expr,
    indices: list[Expr],
    found: list[dict[Expr, Expr]],
    free: list[dict[Expr, Expr]],
) -> None:
    """The outermost counter follows from the index and the others."""
    is_plain = all(index in rest for index, rest in zip(indices, free, strict=True))
    extents = {rest[index] for index, rest in zip(indices, free, strict=True) if is_plain}
    own = made.axis(size.min(*extents) if len(extents) == 1 else size)
    own.value = next(iter(found[0])).value
    made.indices += (own,)
    made.is_shifted |= not is_plain
    for inverse, index, steps, rest in zip(made.inverses, indices, found, free, strict=True):
        (solved, sign), *others = steps.items()
        gap = own - _start(index, steps)
        for counter, step in others:
            inverse.values[counter] = like(counter)
            inverse.summed[counter] = inverse.values[counter], rest.pop(counter)
            gap -= inverse.values[counter] * step
        value = inverse.values[solved] = polynomial(gap * sign).expr()
        inverse.values[index] = own
        inverse.guards.append((value >= 0) & (value < rest.pop(solved)))


def _solve_strided(
    made: Inversion, size: Expr, index: Expr, steps: dict[Expr, Expr], free: dict[Expr, Expr]
) -> bool:
    """The index is `stride * i + r`. An element then meets only every stride-th r."""
    if len(steps) != 2 or not list(steps.values())[1].equals(1):
        return False
    (outer, given), (tap, _) = steps.items()
    stride = given.max(1).min(_LONGEST_STRIDE)
    made.requirement &= given.eq(stride)
    made.phases.append((phase := builder.index_below(stride), stride))
    own = (step := made.axis(builder.pieces(size, stride))) * stride + phase
    made.indices, made.is_shifted = (*made.indices, own), True
    made.is_inside &= own < size
    made.known.append(own >= 0)
    (inverse,), gap = made.inverses, phase - _start(index, steps)
    reach = builder.pieces(free[tap] - gap % stride, stride)
    inverse.summed[tap] = (back := builder.index_below(reach)), reach
    i, r = step + gap // stride - back, back * stride + gap % stride
    inverse.values |= {outer: i, tap: r, index: own}
    inverse.guards.append((i >= 0) & (i < free.pop(outer)) & (r >= 0) & (r < free.pop(tap)))
    return True
