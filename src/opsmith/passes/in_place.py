"""Finds the inputs that may share their memory with a written tensor of the same layout."""

from __future__ import annotations

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Program


def in_place_pairs(program: Program, shares_inner_loops: bool) -> list[tuple[int, int]]:
    """Pairs of positions, among the arguments and then the outputs: an input, a written tensor.

    Each element of the input is read only by the iteration that writes it, and before it does.
    Run this once calls are inlined, while loops still have the tensors' axes. If the target
    `shares_inner_loops` among threads, several of them may be running one iteration.
    """
    buffers = program.arguments + [buffer for buffer, _ in program.outputs]
    given = [buffer.shape for buffer in program.arguments] + (program.result_shapes or [])
    # These have the shape that the caller sees.
    unreshaped = [(k, buffers[k]) for k, shape in enumerate(given) if buffers[k].shape == shape]
    accesses = walks.find(program.body, nodes.Access)
    pairs = []
    with program.pool.active():
        for loop in _loops_run_once(program.body):
            inside = set(walks.walk([loop]))
            if shares_inner_loops and walks.outermost_foreaches(loop.bodies[0]):
                continue
            elsewhere = {access.buffer for access in accesses if access not in inside}
            here = {access.buffer for access in accesses} - elsewhere
            own = [(position, buffer) for position, buffer in unreshaped if buffer in here]
            pairs += [
                (read, written)
                for written, target in own
                if target.role != "input"
                for read, source in own
                if source.role == "input" and _is_safe(loop, source, target)
            ]
    return pairs


def _loops_run_once(body: Body) -> list[nodes.Foreach]:
    found = list(filter(walks.is_foreach, body))
    branches = [statement for statement in body if isinstance(statement, nodes.If | nodes.Block)]
    return found + [loop for s in branches for inner in s.bodies for loop in _loops_run_once(inner)]


def _is_safe(loop: nodes.Foreach, source: Buffer, target: Buffer) -> bool:
    if not len(source.shape) == len(target.shape) == len(loop.params):
        return False
    written = False
    for statement in loop.bodies[0]:
        accesses = walks.find([statement], nodes.Access)
        written |= walks.has_loops([statement]) and any(a.buffer is target for a in accesses)
        for access in accesses:
            if access.buffer in (source, target) and not _is_at(access, loop.params, target.shape):
                return False
            if access.buffer is source and written:
                return False
            written |= access.buffer is target and not isinstance(access, nodes.Load)
    return True


def _is_at(access: nodes.Access, indices: list[Expr], shape: list[Expr]) -> bool:
    """Whether those are its indices, once broadcasting to its own `shape` is ignored."""
    given, sizes = access.element
    return list(sizes) == access.buffer.shape and all(
        index in (wanted, wanted * ir.select(old.eq(new), 1, 0))
        for index, wanted, old, new in zip(given, indices, sizes, shape, strict=True)
    )
