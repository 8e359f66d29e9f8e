"""What one execution of each statement does, in terms that a person can count from the source.

An expression belongs to the first statement that needs it, outside every loop that it can leave.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ..ir import expr as ir
from ..ir import nodes
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.location import Location
from ..ir.nodes import Body, Statement
from ..ir.types import BOOL, F64, I64
from ..ir.variation import Variation

_FREE = frozenset({"cast", "truncate", "bitcast", "select", "neg"})


class Work(NamedTuple):
    location: Location
    values: list[Expr]  # if any of them is an explicit vector, it is done once for each lane
    amounts: dict[str, int]


class _Place(NamedTuple):
    body: int
    statement: Statement


Path = tuple[_Place, ...]


def itemise(body: Body) -> dict[Statement, list[Work]]:
    work: dict[Statement, list[Work]] = {statement: [] for statement in nodes.walk(body)}
    data = Variation(body, 0, lambda s: isinstance(s, nodes.Access))
    for expr, statement in _owners(body):
        is_index = expr.type in (I64, BOOL) and not data.varies(expr)
        amounts = {"cost": 0 if is_index else cost([expr])}
        if expr.op not in _FREE and not is_index:
            amounts |= _operations(expr, 2 if expr.op in ("muladd", "fma") else 1)
        work[statement].append(Work(expr.location, [expr], amounts))
    for statement, own in work.items():
        if isinstance(statement, nodes.Access):
            own.append(Work(statement.location, statement.args, _traffic(statement)))
        elif isinstance(statement, nodes.Across):
            own.append(Work(statement.location, statement.args, _operations(statement.args[0], 1)))
        elif isinstance(statement, nodes.Foreach) and statement.reduction:
            last = statement.bodies[0][-1]
            for term in last.args[:1] if statement.reduction.startswith("arg") else last.args:
                amounts = {"cost": 1, **_operations(term, 1)}
                work[last].append(Work(statement.location, [term], amounts))
    return work


def _operations(value: Expr, count: int) -> dict[str, int]:
    if value.type.is_float:
        return {"operations": count, "float64_operations": count * (value.type is F64)}
    return {"integer_operations": count} if value.type.is_int else {}


def _traffic(access: nodes.Access) -> dict[str, int]:
    buffer = access.buffer
    prefix = "local_" if buffer.role in ("local", "shared") else ""
    amounts = {
        "cost": 1,
        f"{prefix}bytes_read": buffer.type.size * (not isinstance(access, nodes.Store)),
        f"{prefix}bytes_written": buffer.type.size * (not isinstance(access, nodes.Load)),
    }
    return amounts | (_operations(access.args[1], 1) if isinstance(access, nodes.Atomic) else {})


def _owners(body: Body) -> Iterator[tuple[Expr, Statement]]:
    paths: dict[Expr, list[Path]] = {}
    order = {statement: k for k, statement in enumerate(nodes.walk(body))}
    bound = cache(nodes.bound_in)

    def merged(expr: Expr, path: Path, other: Path) -> Path | None:
        for depth, (ours, theirs) in enumerate(zip(path, other, strict=False)):
            if ours != theirs:
                # Copies of a loop share their variables, and each computes its own values.
                holder = ours if ours.body == theirs.body else path[depth - 1]
                if expr.depends & bound(holder.statement):
                    return None
                first = min(ours, theirs, key=lambda place: order[place.statement])
                return path[:depth] + (first,) * (ours.body == theirs.body)
        return min(path, other, key=len)

    def use(expr: Expr, path: Path) -> None:
        known = paths.setdefault(expr, [])
        for k, other in enumerate(known):
            if both := merged(expr, path, other):
                known[k] = both
                return
        known.append(path)

    def visit(body: Body, outer: Path) -> None:
        for statement in body:
            path = (*outer, _Place(id(body), statement))
            reports = isinstance(statement, nodes.Check | nodes.Bounds)
            for arg in statement.args[:1] if reports else statement.args:
                use(arg, path)
            for inner in statement.bodies:
                visit(inner, path)

    visit(body, ())
    for expr in reversed(ir.operations(list(paths))):
        owning: dict[Path, None] = {}
        for path in paths[expr]:
            loops = ((k, s) for k, (_, s) in enumerate(path) if nodes.is_loop(s))
            left = (k for k, loop in loops if not expr.depends & bound(loop))
            owning[path[: next(left, len(path)) + 1]] = None
        for path in owning:
            yield expr, path[-1].statement
            for arg in expr.args:
                use(arg, path)
