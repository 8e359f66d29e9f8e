"""Accumulation across the iterations of a foreach, into a tensor's elements or into a name."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..analysis.updates import Update, colliding_axes, is_unordered, updates
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.indices import Element
from ..ir.location import Location
from ..ir.nodes import Body, Buffer, Statement
from ..ir.types import BOOL, Kind
from ..language import maths
from ..language.errors import Mistake
from ..language.number import Number, convert, is_number, type_of
from .expressions import operate
from .joins import Unavailable, with_types
from .source import assigned_names
from .translator import Hints, Translator

_OPERATIONS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul", ast.BitOr: "or", ast.BitAnd: "and"}
_EXTREMES: dict[Any, str] = {min: "min", max: "max", maths.minimum: "min", maths.maximum: "max"}
_CELL = Element((), ())


def mark_accumulations(body: Body, hints: Hints) -> None:
    """Makes an `Accumulate` of each update of an element that other iterations may update too."""
    found = [update for update in updates(body) if any(map(is_unordered, update.store.loops))]
    within: dict[tuple[Statement, Buffer], list[Update]] = defaultdict(list)
    for update in found:
        for loop in filter(is_unordered, update.store.loops):
            within[loop, update.load.buffer].append(update)
    chosen = {u.load for (loop, _), own in within.items() if _accumulates(loop, own) for u in own}
    for load, site, op, terms in (update for update in found if update.load in chosen):
        store = site.access
        site.replace_with(
            [nodes.Accumulate.at(store.buffer, site.element, terms, op=op, location=store.location)]
        )
        walks.replace_statement(body, load, [])
        for at in load.location, store.location:
            hints.accumulations[at.file, at.line, at.column] = op


def _accumulates(loop: Statement, own: list[Update]) -> bool:
    """A loop that also reads the tensor, at indices that merely defy proof, has no collisions."""
    stores = [update.store.access for update in own]
    if not (axes := colliding_axes(loop, stores)):
        return False
    used = ir.dependencies(x for update in own for x in update.store.element.indices)
    computed = ir.dependencies(x for s in walks.walk([loop]) for x in s.results)
    touches = [a for a in walks.find([loop], nodes.Access) if a.buffer is stores[0].buffer]
    return len(touches) == 2 * len(own) or bool(used & computed or ir.dependencies(axes) & ~used)


@dataclass(frozen=True, eq=False)
class Accumulator(Unavailable):
    """What a name holds while a foreach accumulates into it."""

    start: Any
    cell: Buffer
    # Each statement gets its term once all are known, as they decide the type together.
    terms: dict[Statement, tuple[ast.operator | None, Any]] = field(default_factory=dict)
    reads: list[Location] = field(default_factory=list)

    def read(self) -> Any:
        """That is no mistake if the updates all lie in branches that are not compiled."""
        self.reads.append(ir.pool().location)
        return self.start


def _as_update(node: ast.AST) -> tuple[str, ast.operator | ast.expr, ast.expr] | None:
    """The name, the operator or the function, and the term of `s += v` or `s = f(s, v)`."""
    how: ast.operator | ast.expr
    match node:
        case ast.AugAssign(ast.Name(name), op, term) if type(op) in _OPERATIONS:
            return name, op, term
        case ast.Assign([ast.Name(name)], ast.BinOp(a, how, b)) if type(how) in _OPERATIONS:
            pairs = [(a, b)] if isinstance(how, ast.Sub) else [(a, b), (b, a)]
        case ast.Assign([ast.Name(name)], ast.Call(how, [a, b], [])) if _names_an_extreme(how):
            pairs = [(a, b), (b, a)]
        case _:
            return None
    terms = (term for own, term in pairs if isinstance(own, ast.Name) and own.id == name)
    return next(((name, how, term) for term in terms), None)


def _names_an_extreme(function: ast.AST) -> bool:
    return ast.unparse(function).endswith(("min", "max", "minimum", "maximum"))


def start_accumulators(t: Translator, loop: ast.For, shared: set[str]) -> dict[str, Accumulator]:
    """For the numbers from outside the loop that it updates."""
    found = (_as_update(node) for node in ast.walk(loop))
    accumulators, shared = {}, shared & set(assigned_names([loop]))
    for name in dict.fromkeys(update[0] for update in found if update):
        if name in shared and is_number(start := t.frame.values[name]):
            unreadable = Mistake(
                f"`{name}` has no value here, as the foreach on line {loop.lineno} accumulates it",
                "Read it after the loop. If each iteration needs the value so far, use range.",
            )
            cell = t.tracer.buffer(name, type_of(start).type, "local", ())
            accumulators[name] = Accumulator(unreadable, start, cell)
    return accumulators


def accumulate(t: Translator, node: ast.stmt) -> bool:
    """Translates the statement if it updates an accumulator."""
    name, how, term = _as_update(node) or ("", None, node)
    if how is None or not isinstance(accumulator := t.frame.values.get(name), Accumulator):
        return False
    operator = how if isinstance(how, ast.operator) else None
    op = _OPERATIONS[type(operator)] if operator else _extreme(t.evaluate(how))
    if op is None:
        return False
    value = t.evaluate(term)
    type_of(value)  # It must be a number.
    t.tracer.emit(statement := nodes.Accumulate(buffer=accumulator.cell, rank=0, op=op))
    accumulator.terms[statement] = operator, value
    return True


def _extreme(function: Any) -> str | None:
    return next((op for known, op in _EXTREMES.items() if known is function), None)


def finish_accumulator(t: Translator, loop: nodes.Foreach, accumulator: Accumulator) -> Any:
    """Its value after the loop, which has just been emitted."""
    cell, total = accumulator.cell, accumulator.start
    own = [s for s in walks.find([loop], nodes.Accumulate) if s.buffer is cell]
    if not own:
        return total
    if accumulator.reads:
        raise accumulator.mistake.at(accumulator.reads[0])
    outer = t.pool.location
    for statement in own:
        (operator, term), t.pool.location = accumulator.terms[statement], statement.location
        total = operate(operator, total, term) if operator else maths.maximum(total, term)
        if statement.op != own[0].op or (
            type_of(total).type.kind is Kind.COMPLEX and statement.op != "add"
        ):
            raise Mistake(
                f"the iterations of a foreach cannot combine `{cell.name}` in this way",
                "Use one operation throughout, and only + or - on complex numbers.",
            )
    type = type_of(total)
    cell.type = type.type
    for statement in own:
        (operator, term), t.pool.location = accumulator.terms[statement], statement.location
        term = _as_term(term, total, statement.op)
        statement.args = list((-term if isinstance(operator, ast.Sub) else term).parts)
        if cell.type is BOOL:
            statement.op = {"max": "or", "min": "and"}.get(statement.op, statement.op)
    t.pool.location = outer
    start = _as_term(accumulator.start, total, own[0].op)
    results = [ir.leaf(part.type) for part in start.parts]
    position = t.tracer.body.index(loop)
    t.tracer.body[position : position + 1] = [
        nodes.Allocate(buffer=cell, zeroed=False),
        nodes.Store.at(cell, _CELL, start.parts),
        loop,
        nodes.Load.at(cell, _CELL, results=results),
    ]
    return with_types(Number(results, type.weak), type)


def _as_term(value: Any, total: Any, op: str) -> Number:
    """In the total's type. As in `min` and `max`, a weak integer is clamped rather than wrapped."""
    type = type_of(total)
    if op in ("min", "max") and type.type.is_int and type_of(value).weak:
        value = maths.minimum(value, convert(type.type.highest, type))
    return convert(value, type)
