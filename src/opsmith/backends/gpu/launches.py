"""The kinds of kernel, and the grid and the block that each is launched with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from ...ir import builder, nodes
from ...ir import expr as ir
from ...ir.affine import slopes
from ...ir.expr import Expr
from ...ir.location import Location
from ...ir.nodes import Body
from ...ir.types import U64
from ...language.errors import Mistake
from ..reducers import Reducer, State
from . import c_text, loops, runs, teams
from .host import Host
from .loops import Chunks, Share, Total
from .statements import Kernel, find_collective

_KERNEL_LOCAL_BYTES = 4096  # the limit on an om.kernel's local arrays, which are always private
_LARGE_LOCALS_BYTES = 64 << 20  # for all threads, where they are kept in a workspace instead
_FEW_CHUNKS = 1 << 16  # with fewer, smaller blocks reach more of the device


def _kernel(host: Host, location: Location) -> Kernel:
    ir.pool().location = location
    return Kernel(host.unit, host.leaves, location, teams.foreach)


def _launch(host: Host, k: Kernel, grid: Sequence[Expr], block: Sequence[Expr]) -> None:
    threads = min(math.prod(size.hi for size in block), k.target.limits.threads)
    k.finish(threads, repeats=host.is_in_loop, meets=bool(k.collective))
    sizes = [*[*grid, *[ir.const(1)] * 2][:3], *[*block, *[ir.const(1)] * 2][:3]]
    registers = list(map(host.value, [*sizes, *k.words]))
    # Its numbers: the kernel's, how many buffers it has, the registers and then those buffers'.
    step = host.step("launch", len(host.unit.kernels) - 1, len(k.buffers), *registers)
    host.launches.append((step, list(k.buffers)))


def _locals(body: Body) -> set[nodes.Buffer]:
    found = (s.buffer for s in nodes.walk(body) if isinstance(s, nodes.Allocate))
    return {buffer for buffer in found if buffer.role == "local"}


def _most_threads(k: Kernel, body: Body, wanted: int) -> int:
    """Local arrays that are too large to be private get a place in a workspace for each thread."""
    arrays = _locals(body) - k.shared
    size = sum(array.local_bytes for array in arrays)
    if size <= k.target.tuning.private_bytes:
        return wanted
    threads = min(wanted, max(_LARGE_LOCALS_BYTES // size, k.target.block_size))
    for array in sorted(arrays, key=lambda buffer: buffer.number):
        length = array.local_bytes // array.type.size * threads
        k.homes[array] = k.unit.workspace(array.name, array.type, length)
    k.note(f"keeps its local arrays in device memory, so at most {threads} threads run")
    return threads


def _keep(k: Kernel, results: Sequence[Expr], values: Sequence[Expr]) -> None:
    for result, value in zip(results, values, strict=True):
        word = c_text.to_word(k.value(value), value.type)
        k.line(f"{k.pointer(k.unit.state)}[{k.unit.cell(result)}] = {word};")


def serial(host: Host, body: Body) -> None:
    k = _kernel(host, body[0].location)
    k.note("runs on one thread of the device")
    _most_threads(k, body, 1)
    k.body(body)
    results = [result for statement in body for result in statement.results]
    _keep(k, results, results)
    _launch(host, k, [ir.const(1)], [ir.const(1)])


def manual(host: Host, launch: nodes.Launch) -> None:
    k, (body,) = _kernel(host, launch.location), launch.bodies
    if (size := sum(array.local_bytes for array in _locals(body))) > _KERNEL_LOCAL_BYTES:
        raise Mistake(
            f"this kernel's om.local arrays take {size} bytes; the limit is {_KERNEL_LOCAL_BYTES}",
            "Use om.shared, or pass it a tensor from om.empty.",
        ).at(launch.location)
    k.note("launches a kernel")
    places = [f"{kind}({axis})" for kind in ("BLOCK", "THREAD") for axis in "xyz"]
    for index, text in zip(launch.params, places, strict=True):
        k.bind(index, text)
    k.collective = find_collective(body, lambda s: isinstance(s, nodes.Barrier))
    k.body(body)
    _launch(host, k, launch.args[:3], launch.args[3:])


def parallel(host: Host, loop: nodes.Foreach) -> None:
    ir.pool().location = loop.location
    for extent in loop.args:
        host.value(extent)  # which fetches those that come from data
    notes = host.unit.notes
    notes += [(loop.location, loop.remark)] * bool(loop.remark)
    if loop.reduction:
        _in_two_steps(host, loop)
        return
    team, told = teams.Team(loop, host.unit.target, host.leaves), len(notes)

    def by_threads() -> None:
        before = len(notes)
        _by_threads(host, loop)
        if not team.pays.is_const:  # then this is the form for short loops
            del notes[before:]

    host.branch(team.pays, partial(_by_blocks, host, team), by_threads)
    if loop.is_alternative:
        del notes[told:]


def _note_strides(k: Kernel, loop: nodes.Foreach) -> None:
    """Adjacent threads have adjacent indices on the loop's last axis."""
    index = loop.params[-1]
    for access in nodes.walk(loop.bodies[0]):
        if isinstance(access, nodes.Access) and access.buffer.role not in ("local", "shared"):
            step = slopes(access.offset, [index], index.depends, bends=[])
            if step is None or step[0].lo < -1 or step[0].hi > 1:
                k.unit.note(access.location, f"reaches {access.buffer.name} uncoalesced")


def _by_threads(host: Host, loop: nodes.Foreach) -> None:
    k = _kernel(host, loop.location)
    in_runs, size = runs.chunks_of(k, loop), k.target.block_size
    chunks = in_runs or Chunks(loop, k.target)
    k.note("gives its iterations to threads")
    _note_strides(k, loop)
    most = _most_threads(k, loop.bodies[0], k.target.tuning.most_blocks * size)
    small = min(size, 4 if k.target.is_cpu else 64)
    threads = ir.select(chunks.count.min(most) < _FEW_CHUNKS, small, size)
    thread = k.count(k.constant("BLOCK(x) * THREADS + THREAD(x)"))
    share = Share(thread, chunks.count, k.count("(BLOCKS * THREADS)"))
    (runs.run if in_runs else loops.run)(k, chunks, share)
    _launch(
        host, k, [builder.pieces(chunks.count, threads).min(ir.const(most) // threads)], [threads]
    )


def _by_blocks(host: Host, team: teams.Team) -> None:
    loop, k = team.loop, _kernel(host, team.loop.location)
    otherwise = "" if team.pays.is_const else ", or to threads where the sizes suit that"
    k.note(f"gives its iterations to blocks{otherwise}")
    body, k.distributed = team.body()
    k.shared, k.is_redundant = set(team.arrays), True
    k.collective = find_collective(
        body, lambda s: isinstance(s, nodes.Barrier) or (s in k.distributed and bool(s.results))
    )
    for inner in k.distributed:
        assert isinstance(inner, nodes.Foreach)
        _note_strides(k, inner)
    size = k.target.block_size
    blocks = team.count.min(_most_threads(k, body, k.target.tuning.most_blocks * size) // size)
    with k.braces(f"for (i64 row = BLOCK(x); row < {k.value(team.count)}; row += BLOCKS)"):
        for index, value in zip(
            loop.params, builder.unravelled(k.count("row"), loop.args), strict=True
        ):
            k.bind(index, k.value(value))
        k.body(body)
        k.vote()
    _launch(host, k, [blocks], [team.threads])


def _in_two_steps(host: Host, loop: nodes.Foreach) -> None:
    """Each block reduces a part, and then one block their results. Sizes alone decide the parts."""
    k = _kernel(host, loop.location)
    k.note("reduces in two steps, over the whole device")
    target, chunks, reducer = k.target, Chunks(loop, k.target), loops.reducer_of(k, loop)
    size = target.block_size if target.cooperates else 1
    most = _most_threads(k, loop.bodies[0], target.tuning.most_partial_results * size) // size
    blocks = builder.pieces(chunks.count, 4 * target.block_size).min(most).max(1)
    partials = host.unit.workspace("partial results", U64, 2 * most)
    thread = k.count(k.constant("BLOCK(x) * THREADS + THREAD(x)"))
    share = Share(thread, chunks.count, k.count("(BLOCKS * THREADS)"))
    if not target.cooperates:
        length = builder.pieces(chunks.count, blocks)
        share = Share(thread * length, chunks.count.min((thread + 1) * length), ir.const(1))
    k.collective = {loop} if target.cooperates else set()
    total = Total(k, reducer.empty())
    with k.until_vote([loop]):
        loops.reduce(k, chunks, share, reducer, total)
    k.vote()
    state = _of_block(k, reducer, total)
    with k.braces("if (!THREAD(x))"):
        for field, part in enumerate(state):
            word = c_text.to_word(k.value(part), part.type)
            k.line(f"{k.pointer(partials)}[2 * BLOCK(x) + {field}] = {word};")
    _launch(host, k, [blocks], [ir.const(size)])

    k = _kernel(host, loop.location)
    total = Total(k, reducer.empty())
    with k.braces(f"for (i64 part = THREAD(x); part < {k.value(blocks)}; part += THREADS)"):
        words = (f"{k.pointer(partials)}[2 * part + {field}]" for field in range(len(state)))
        found = [k.unpacked(word, x.type) for word, x in zip(words, state, strict=True)]
        total.update(reducer.merge, reducer.widen(found, ir.const(0)))
    state = _of_block(k, reducer, total)
    with k.braces("if (!THREAD(x))"):
        _keep(k, loop.results, state[reducer.finds_position :])
    _launch(host, k, [ir.const(1)], [ir.const(size)])


def _of_block(k: Kernel, reducer: Reducer, total: Total) -> State:
    state = teams.condensed(reducer, total.now())
    return teams.combine(k, reducer, state) if k.target.cooperates else state
