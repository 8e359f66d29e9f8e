"""Finds the stores that combine an element with a term, as `t[k] += v` does."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Statement
from .accesses import Site, sites
from .dependences import Dependences

_OPERATIONS = {"sub": "add"} | {op: op for op in ("add", "mul", "min", "max", "or", "and")}


class Update(NamedTuple):
    """Nothing else uses the load, and the tensor is not written between it and the store."""

    load: nodes.Load
    store: Site
    op: str
    terms: list[
        list[Expr]
    ]  # in order, each by its parts, in the type in which the elements compute


def updates(body: Body) -> Iterator[Update]:
    loads: dict[Buffer, list[Site]] = {}  # since the last write
    for site in sites(body):
        access = site.access
        if isinstance(access, nodes.Load):
            loads.setdefault(access.buffer, []).append(site)
            continue
        for load in loads.pop(access.buffer, []):
            if isinstance(access, nodes.Store) and (found := _update(load, site, body)):
                yield found


def _update(load: Site, store: Site, body: Body) -> Update | None:
    old, read = load.access.results, ir.dependencies(load.access.results)
    if load.element != store.element or load.loops != store.loops:
        return None
    parts = [_split(*pair, read) for pair in zip(store.access.values, old, strict=True)]
    ops = {part and part[0] for part in parts}
    if None in ops or (len(parts) > 1 and ops != {"add"}):
        return None
    if any(ir.dependencies(s.args) & read for s in walks.walk(body) if s is not store.access):
        return None
    assert isinstance(load.access, nodes.Load)
    op, columns = str(ops.pop()), [part[1] for part in parts if part]
    if len(columns) == 1 and old[0].type.is_float:  # Each step rounds, and may overflow.
        return Update(load.access, store, op, [[term] for term in columns[0]])
    return Update(load.access, store, op, [[reduce(partial(ir.apply, op), x) for x in columns]])


def _split(new: Expr, old: Expr, read: int) -> tuple[str, list[Expr]] | None:
    """The operation and its terms, if `new` is one kind of operation on `old` and other values."""
    type, ops, terms = old.type, set(), []
    while new is not old:
        inner = [arg for arg in new.args if arg.depends & read]
        if len(inner) != 1 or inner[0].type.kind is not type.kind or inner[0].type.bits < type.bits:
            return None
        if new.op != "cast":
            if new.op not in _OPERATIONS or (new.op == "sub" and inner[0] is new.args[1]):
                return None
            term = new.args[new.args[0] is inner[0]]
            if new.op in ("min", "max") and type.is_int:
                if not new.type.lowest <= type.lowest <= type.highest <= new.type.highest:
                    return None
                term = term.max(type.lowest).min(type.highest)
            term = ir.cast(term, type.computed_as)
            ops.add(_OPERATIONS[new.op])
            terms.append(-term if new.op == "sub" else term)
        new = inner[0]
    if not terms:  # Adding a constant 0 has been folded away.
        return ("add", [ir.const(0, type.computed_as)]) if type.is_int else None
    return (ops.pop(), terms[::-1]) if len(ops) == 1 else None


def is_unordered(loop: Statement) -> bool:
    return walks.is_foreach(loop) and not loop.ordered


def colliding_axes(loop: Statement, accesses: list[nodes.Access]) -> list[Expr]:
    """The indices of the loop that may differ between iterations in which those accesses meet."""
    if accesses[0].buffer in walks.allocated([loop]):
        return []
    elements = [access.element for access in accesses]
    columns = zip(*(element.indices for element in elements), strict=False)
    is_alike = len({element.shape for element in elements}) == 1
    shared = {column[0] for column in columns if is_alike and len(set(column)) == 1}
    if shared >= set(loop.params):
        return []
    dependences, colliding = Dependences(loop), set[Expr]()
    for pair in combinations_with_replacement(accesses, 2):
        distance = dependences.distance(*pair) or ()
        colliding |= {x for x, along in zip(loop.params, distance, strict=False) if along != 0}
        if colliding | shared >= set(loop.params):
            break
    return [x for x in loop.params if x in colliding]
