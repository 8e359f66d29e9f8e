"""Makes a foreach of each counted loop whose iterations are independent, and says why of the rest.

for i < n:                      foreach i < n:
    store y[i], load x[i]   ->      store y[i], load x[i]
"""

from __future__ import annotations

from ..analysis.dependences import Dependences
from ..ir import nodes, walks
from ..ir.nodes import Body, Program, Statement

_MOST_ACCESSES = 32  # Every pair of them is tested.
_SHORTEST = 8  # Fewer iterations are not worth lanes of their own.


def free_ranges(program: Program, frees_inner_loops: bool) -> None:
    """Without `frees_inner_loops`, one within a foreach stays unless it is all that that does.

    So does an outer one that allocates arrays of run-time size, which need a GPU's host.
    """
    _visit(program, program.body, None, False, frees_inner_loops)


def free_ranges_in(program: Program, loop: nodes.Foreach) -> None:
    """For one that is about to get other forms, which `free_ranges` will leave alone."""
    _visit(program, loop.bodies[0], loop, True, True)


def _visit(
    program: Program, body: Body, around: Statement | None, is_inner: bool, frees_inner_loops: bool
) -> None:
    for position, loop in enumerate(body):
        if isinstance(loop, nodes.Launch) or getattr(loop, "is_alternative", False):
            continue
        is_all = isinstance(around, nodes.Foreach) and len(body) == 1
        is_wanted = not is_inner or is_all or frees_inner_loops
        if not frees_inner_loops and not is_inner:
            is_wanted = all(array.has_fixed_size for array in walks.allocated([loop]))
        if isinstance(loop, nodes.For) and is_wanted:
            body[position] = _freed(program, loop, is_inner)
        is_within = is_inner or isinstance(body[position], nodes.Foreach)
        for inner in body[position].bodies:
            _visit(program, inner, body[position], is_within, frees_inner_loops)


def _freed(program: Program, loop: nodes.For, is_inner: bool) -> Statement:
    if loop.count.hi < _SHORTEST and (is_inner or not walks.has_loops(loop.bodies[0])):
        return loop
    if (reason := obstacle(loop)) is None:
        free = as_foreach(loop)
        free.remarks = ("replaces this loop, as its iterations are independent",)
        return free
    if not (is_inner and loop.carried):  # Such a loop is usual, and holds no lanes back.
        program.notes.append((loop.location, f"the loop runs in order, as {reason}"))
    return loop


def obstacle(loop: nodes.For) -> str | None:
    """What keeps it in order."""
    if loop.carried:
        return "each iteration passes a value to the next"
    (body,) = loop.bodies
    if not (body and isinstance(body[-1], nodes.Yield) and walks.runs_in_full(loop)):
        return "it may end early"
    if walks.find(body, nodes.Atomic, nodes.Launch, nodes.Barrier):
        return "it has atomic updates, accumulations or launches"
    accesses = walks.find(body, nodes.Access)
    stores = [access for access in accesses if isinstance(access, nodes.Store)]
    written = [access for access in accesses if access.buffer in {s.buffer for s in stores}]
    if len(written) > _MOST_ACCESSES:
        return f"it touches what it writes in over {_MOST_ACCESSES} places"
    dependences = Dependences(loop)
    # A load makes a better explanation than a second store.
    for other in sorted(written, key=lambda access: access in stores):
        for store in stores:
            if dependences.is_carried(store, other):
                return _chain(store, other, dependences)
    return None


def _chain(store: nodes.Store, other: nodes.Access, dependences: Dependences) -> str:
    (distance,) = dependences.distance(store, other) or (None,)
    verb = "reads" if isinstance(other, nodes.Load) else "writes"
    meeting = f"may {verb[:-1]} in another iteration"
    if distance:
        count = f"{abs(distance)} iteration{'s' * (abs(distance) > 1)}"
        meeting = f"{verb} {count} {'later' if distance > 0 else 'earlier'}"
    first, second = store.location.line, other.location.line
    return f"line {first} writes an element of {store.buffer.name} that line {second} {meeting}"


def as_foreach(loop: Statement) -> nodes.Foreach:
    return nodes.Foreach(loop.args, [], loop.params, [loop.bodies[0][:-1]], loop.location)
