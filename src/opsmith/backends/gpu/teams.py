"""The threads of a block working on one iteration of an outer foreach.

All of them run that iteration's own statements alike, though only one stores. They share the
iterations of the loops inside it, and combine their reductions.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ...ir import builder, nodes
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Buffer, Statement
from ...ir.rewriter import duplicated
from ...ir.types import BOOL
from ...passes.nests import jumps
from ..reducers import Reducer, State
from . import c_text, loops
from .loops import Chunks, Share, Total
from .statements import Kernel
from .target import WARP, Gpu

_ENOUGH_THREADS = 1 << 14  # to fill a GPU without sharing
_SCRATCH_BYTES = 8 << 10  # of shared memory, for `combine`

Touches = set[tuple[Buffer, bool]]  # each buffer, and whether it is written


def _own_statements(body: Body) -> list[Statement]:
    """Those outside any foreach."""
    inner = {s for loop in nodes.outermost_foreaches(body) for s in nodes.walk(loop.bodies[0])}
    return [statement for statement in nodes.walk(body) if statement not in inner]


class Team:
    """How a foreach would run with a block for each iteration. `pays` says when it should."""

    def __init__(self, loop: nodes.Foreach, target: Gpu, host_leaves: int) -> None:
        self.loop, self.target = loop, target
        inner = list(filter(self._is_long, nodes.outermost_foreaches(loop.bodies[0])))
        own = _own_statements(loop.bodies[0])
        self.arrays = {s.buffer for s in own if isinstance(s, nodes.Allocate)}
        across = sum(jumps(each.bodies[0], loop.params[-1]) for each in inner)
        along = sum(jumps(each.bodies[0], each.params[-1]) for each in inner)
        self.count = math.prod((n.max(0) for n in loop.args), start=ir.const(1))
        longest = chunks = ir.const(0)
        for each in inner:
            is_known = not ir.dependencies(each.args) & ~host_leaves
            length = math.prod(
                n.max(0) if is_known else ir.const(min(n.hi, 512)) for n in each.args
            )
            longest = longest.max(length)
            chunks = chunks.max(Chunks(each, target).count if is_known else length // 2)
        shared_bytes = sum(array.local_bytes + 16 for array in self.arrays) + _SCRATCH_BYTES
        is_possible = (
            target.cooperates
            and shared_bytes <= target.limits.shared_bytes
            and not any(isinstance(statement, nodes.Atomic) for statement in own)
        )
        suits = ir.const(along < across, BOOL) | (self.count < _ENOUGH_THREADS) & (along == across)
        self.pays = suits & (longest >= target.tuning.shortest_shared_loop) & is_possible
        self.threads = ir.const(WARP)  # enough that each has two chunks or so
        for power in range(WARP.bit_length(), target.block_size.bit_length()):
            self.threads = ir.select(chunks > 1 << power, 1 << power, self.threads)

    def _is_long(self, loop: nodes.Foreach) -> bool:
        most_iterations = math.prod(max(extent.hi, 0) for extent in loop.args)
        return most_iterations >= self.target.tuning.shortest_shared_loop

    def body(self) -> tuple[Body, set[Statement]]:
        """An iteration, with barriers, and the loops in it that the threads share."""
        body = duplicated(self.loop.bodies[0])
        for parent in [
            body,
            *(b for s in _own_statements(body) for b in s.bodies if not nodes.is_foreach(s)),
        ]:
            parent[:] = [new for old in parent for new in with_zeroing_loop(old)]
        shared: set[Statement] = {
            loop
            for loop in nodes.outermost_foreaches(body)
            if self._is_long(loop) or any(is_write for _, is_write in _touches([loop]))
        }
        # The block's arrays serve its next iteration too.
        _add_barriers(body, {touch for touch in _touches(body) if touch[0] in self.arrays}, shared)
        return body, shared


def with_zeroing_loop(statement: Statement) -> Body:
    if not (isinstance(statement, nodes.Allocate) and statement.zeroed):
        return [statement]
    buffer, ir.pool().location = statement.buffer, statement.location
    zeros = [ir.const(0, buffer.type.component)] * buffer.type.components
    length = ir.const(buffer.local_bytes // buffer.type.size)
    loop = builder.foreach([length], lambda at: [nodes.Store([at, *zeros], buffer=buffer)])
    return [replace(statement, zeroed=False), loop]


def _touches(body: Body) -> Touches:
    accesses = (s for s in nodes.walk(body) if isinstance(s, nodes.Access))
    return {(s.buffer, not isinstance(s, nodes.Load)) for s in accesses if s.buffer.role != "input"}


def _add_barriers(body: Body, pending: Touches, shared: set[Statement]) -> None:
    """`pending` is what some thread may still be doing."""
    result: Body = []
    for statement in body:
        touches = _touches([statement])
        if statement.bodies and not isinstance(statement, nodes.Foreach):
            for inner in statement.bodies:
                again = touches if isinstance(statement, nodes.Loop) else set()
                _add_barriers(inner, pending | again, shared)
        elif any(a is b and (x or y) for a, x in touches for b, y in pending):
            result.append(nodes.Barrier(location=statement.location))
            pending = set()
        is_combined = statement in shared and statement.results
        pending = set() if is_combined else pending | touches
        result.append(statement)
    body[:] = result


def foreach(k: Kernel, loop: nodes.Foreach) -> None:
    """One inside a kernel, which the block shares or else each thread runs whole."""
    chunks, is_shared = Chunks(loop, k.target), loop in k.distributed
    share = Share(ir.const(0), chunks.count, ir.const(1))
    was_redundant, k.is_redundant = k.is_redundant, False
    if is_shared:
        share = Share(k.count("THREAD(x)"), chunks.count, k.count("THREADS"))
    k.note("is shared among the threads of a block" if is_shared else "runs within one thread")
    if loop.reduction:
        reducer = loops.reducer_of(k, loop)
        total = Total(k, reducer.empty())
        with k.until_vote([loop]):
            loops.reduce(k, chunks, share, reducer, total)
        state = condensed(reducer, total.now())
        if is_shared:
            k.vote()
            state = combine(k, reducer, state)
        k.assign(list(map(k.value, loop.results)), state[reducer.finds_position :])
    else:
        loops.run(k, chunks, share)
    k.is_redundant = was_redundant


def condensed(reducer: Reducer, total: State) -> State:
    """What threads exchange: the result so far, after its term if it is a position."""
    return total if reducer.finds_position else reducer.finish(total)


def combine(k: Kernel, reducer: Reducer, state: State) -> State:
    """Gives every thread the same combination of all their states: of warps', then of those."""
    total, leads = Total(k, state), f"THREAD(x) % {WARP} == 0"

    def put(array: str, length: int, position: str) -> None:
        k.at_top(f"SHARED u64 {array}[2][{length}];")
        for field, (name, type) in enumerate(zip(total.names, total.types, strict=True)):
            k.line(f"{array}[{field}][{position}] = {c_text.to_word(name, type)};")

    def get(array: str, position: str) -> list[Expr]:
        words = (f"{array}[{field}][{position}]" for field in range(len(state)))
        return list(map(k.unpacked, words, total.types))

    if k.target.dialect == "cuda":
        with k.braces(f"UNROLL for (int distance = {WARP // 2}; distance; distance /= 2)"):
            others = [
                k.fresh(k.constant(f"SHUFFLE_DOWN(+{name}, distance)", type), type)
                for name, type in zip(total.names, total.types, strict=True)
            ]
            total.update(reducer.across, others)
        k.line("BARRIER();")
    else:
        put("of_threads", k.target.block_size, "THREAD(x)")
        k.line("BARRIER();")
        with k.braces(f"if ({leads}) for (int other = 1; other < {WARP}; ++other)"):
            total.update(reducer.across, get("of_threads", "THREAD(x) + other"))
    with k.braces(f"if ({leads})"):
        put("of_warps", k.target.block_size // WARP, f"THREAD(x) / {WARP}")
    k.line("BARRIER();")
    k.assign(total.names, get("of_warps", "0"))
    with k.braces(f"SELDOM for (int other = 1; other < THREADS / {WARP}; ++other)"):
        total.update(reducer.across, get("of_warps", "other"))
    return total.now()
