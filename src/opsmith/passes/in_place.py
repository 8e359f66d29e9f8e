"""Finds the inputs that may share their memory with a written tensor of the same layout."""

from __future__ import annotations

from itertools import islice

from ..ir import expr as ir
from ..ir import nodes
from ..ir.affine import slopes
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Program


def in_place_pairs(program: Program, shares_inner_loops: bool) -> list[tuple[int, int]]:
    """Pairs of positions, among the arguments and then the outputs: an input, a written tensor.

    Each element of the input is read only by the iteration that writes it, and before it does.
    Run this before the passes, while loops still have the tensors' axes. If the target
    `shares_inner_loops` among threads, several of them may be running one iteration.
    """
    buffers = program.arguments + [buffer for buffer, _ in program.outputs]
    sizes = iter(
        [n for s in nodes.walk(program.body) if isinstance(s, nodes.Result) for n in s.args]
    )
    shapes = [buffer.shape for buffer in program.arguments]  # as the caller sees them
    shapes += [list(islice(sizes, rank)) for _, rank in program.outputs]
    accesses = [s for s in nodes.walk(program.body) if isinstance(s, nodes.Access)]
    pairs = []
    with program.pool.active():
        for loop in _loops_run_once(program.body):
            inside = set(nodes.walk([loop]))
            if shares_inner_loops and nodes.outermost_foreaches(loop.bodies[0]):
                continue
            elsewhere = {access.buffer for access in accesses if access not in inside}
            here = {access.buffer for access in accesses} - elsewhere
            own = [(k, b) for k, b in enumerate(buffers) if b in here and shapes[k] == b.shape]
            pairs += [
                (read, written)
                for written, target in own
                if target.role != "input"
                for read, source in own
                if source.role == "input" and _is_safe(loop, source, target)
            ]
    return pairs


def _loops_run_once(body: Body) -> list[nodes.Foreach]:
    found = list(filter(nodes.is_foreach, body))
    branches = [statement for statement in body if isinstance(statement, nodes.If | nodes.Block)]
    return found + [loop for s in branches for inner in s.bodies for loop in _loops_run_once(inner)]


def _is_safe(loop: nodes.Foreach, source: Buffer, target: Buffer) -> bool:
    if not len(source.shape) == len(target.shape) == len(loop.params):
        return False
    # With equal shapes, broadcasting the source to the target's shape changes nothing.
    sizes = zip(source.shape, target.shape, source.strides, strict=True)
    broadcast = [ir.select(old.eq(new), stride, 0) for old, new, stride in sizes]
    written = False
    for statement in loop.bodies[0]:
        accesses = [s for s in nodes.walk([statement]) if isinstance(s, nodes.Access)]
        repeats = any(map(nodes.is_loop, nodes.walk([statement])))
        written |= repeats and any(access.buffer is target for access in accesses)
        for access in accesses:
            if access.buffer is target:
                written |= not isinstance(access, nodes.Load)
                if _strides(access, loop) != target.strides:
                    return False
            elif access.buffer is source:
                if written or _strides(access, loop) not in (source.strides, broadcast):
                    return False
    return True


def _strides(access: nodes.Access, loop: nodes.Foreach) -> list[Expr] | None:
    (base,) = ir.substitute([access.offset], dict.fromkeys(loop.params, ir.const(0)))
    return slopes(access.offset, loop.params, nodes.bound_in(loop)) if base.equals(0) else None
