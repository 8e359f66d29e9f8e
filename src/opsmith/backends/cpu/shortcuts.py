"""Shortcuts: branches that the lanes take together or not at all."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes
from ...ir.conditions import conjuncts
from ...ir.expr import Expr
from .emitter import Emitter, handles
from .memory import last_lane


@handles(nodes.Shortcut)
def _shortcut(e: Emitter, shortcut: nodes.Shortcut) -> None:
    f, entered, (short, long) = e.f, e.mask, shortcut.bodies
    varies = e.values.varies(*shortcut.args)
    if varies and e.row and e.lanes and entered and e.values.parts < e.lanes.parts:
        e.run(long)  # The last few lanes of a row are not worth more code.
        return
    done = f.label("past")
    with f.scope():
        with f.when(_in_all_lanes(e, shortcut.args[0])):
            e.mask = None if varies else entered
            e.run(short)
            f.jump(done)
        with f.scope(is_rare=not varies):
            e.mask = entered
            e.run(long)
        f.fall_into(done)
    e.mask = entered


def _in_all_lanes(e: Emitter, condition: Expr) -> str:
    """If the condition differs between lanes, they must also all be on."""
    if not e.values.varies(condition):
        return e.values.scalar(condition)
    scalars, vectors = [], []
    for part in sorted(conjuncts(condition), key=lambda part: part.depends.bit_length()):
        if not e.values.varies(part):
            scalars.append(part)
        elif e.row and _is_monotonic(e, part):
            scalars += [part, last_lane(e, part)]
        else:
            vectors.append(part)
    test = e.values.scalar(ir.all_of(scalars))
    if vectors or e.mask:
        lanes = e.values.all(e.live_and(e.values.vector(ir.all_of(vectors))))
        return e.f.let(f"and i1 {test}, {lanes}")
    return test


def _is_monotonic(e: Emitter, comparison: Expr) -> bool:
    """A shortcut's condition also bounds its own operands, so none wraps between two lanes."""
    assert e.lanes is not None
    strides = map(e.lanes.stride, comparison.args) if comparison.op == "le" else [None]
    return all(stride and not stride.bends for stride in strides)
