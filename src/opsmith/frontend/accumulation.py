"""Accumulation across the iterations of a foreach, into a tensor's elements or into a name."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..analysis.updates import Update, colliding_axes, is_unordered, updates
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.indices import Element
from ..ir.location import Location
from ..ir.nodes import Buffer, Program, Statement
from ..ir.types import BOOL, Kind
from ..ir.variation import Variation
from ..language import maths
from ..language.errors import Mistake
from ..language.number import Number, convert, is_number, type_of
from .expressions import operate
from .joins import Unavailable, number_types, with_types
from .source import assigned_names
from .translator import Hints, Translator

_OPERATIONS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul", ast.BitOr: "or", ast.BitAnd: "and"}
_EXTREMES: dict[Any, str] = {min: "min", max: "max", maths.minimum: "min", maths.maximum: "max"}
_CELL = Element((), ())


def mark_accumulations(program: Program, hints: Hints) -> None:
    """Makes an `Accumulate` of each update of an element that other iterations may update too."""
    body, within = program.body, defaultdict[tuple[Statement, Buffer], list[Update]](list)
    found = [update for update in updates(body) if any(map(is_unordered, update.store.loops))]
    if found and program.lane.hi:  # An explicit vector is loaded and stored as it is written.
        vectors = Variation(body, program.lane.depends, lambda _: False)
        found = [update for update in found if not vectors.varies(*update.store.access.args)]
    for update in found:
        for loop in filter(is_unordered, update.store.loops):
            within[loop, update.load.buffer].append(update)
    chosen = {
        update.load
        for (loop, _), own in within.items()
        if colliding_axes(loop, [each.store.access for each in own])
        for update in own
    }
    for load, site, op, terms in (update for update in found if update.load in chosen):
        at, element = site.access.location, site.element
        site.replace_with(
            [nodes.Accumulate.at(load.buffer, element, x, op=op, location=at) for x in terms]
        )
        walks.replace_statement(body, load, [])
        for each in load.location, at:
            hints.accumulations[each.file, each.line, each.column] = op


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


class Written(NamedTuple):
    """A statement such as `s += v`, `s = s + v` or `t[k] = max(v, t[k])`."""

    target: ast.expr
    own: ast.expr  # where the target is read
    how: ast.operator | ast.expr  # an operator or a function
    term: ast.expr


def as_update(node: ast.AST) -> Written | None:
    how: ast.operator | ast.expr
    match node:
        case ast.AugAssign(target, op, term) if type(op) in _OPERATIONS:
            return Written(target, target, op, term)
        case ast.Assign([target], ast.BinOp(a, how, b)) if type(how) in _OPERATIONS:
            pairs = [(a, b)] if isinstance(how, ast.Sub) else [(a, b), (b, a)]
        case ast.Assign([target], ast.Call(how, [a, b], [])) if _names_an_extreme(how):
            pairs = [(a, b), (b, a)]
        case _:
            return None
    same = (pair for pair in pairs if type(pair[0]) is type(target))
    found = (Written(target, own, how, term) for own, term in same)
    return next((x for x in found if ast.unparse(x.own) == ast.unparse(target)), None)


def _names_an_extreme(function: ast.AST) -> bool:
    return ast.unparse(function).endswith(("min", "max", "minimum", "maximum"))


def start_accumulators(t: Translator, loop: ast.For, shared: set[str]) -> dict[str, Accumulator]:
    """For the numbers from outside the loop that it updates."""
    targets = (update.target for update in filter(None, map(as_update, ast.walk(loop))))
    accumulators, shared = {}, shared & set(assigned_names([loop]))
    for name in dict.fromkeys(target.id for target in targets if isinstance(target, ast.Name)):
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
    update = as_update(node)
    name = update.target.id if update and isinstance(update.target, ast.Name) else ""
    if not (update and isinstance(accumulator := t.frame.values.get(name), Accumulator)):
        return False
    _, _, how, term = update
    operator = how if isinstance(how, ast.operator) else None
    op = _OPERATIONS[type(operator)] if operator else extreme_of(t.evaluate(how))
    if op is None:
        return False
    value = t.evaluate(term)
    type_of(value)  # It must be a number.
    t.tracer.emit(statement := nodes.Accumulate(buffer=accumulator.cell, rank=0, op=op))
    accumulator.terms[statement] = operator, value
    return True


def extreme_of(function: Any) -> str | None:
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
    return with_types(Number(results, type.weak), number_types(total) or type)


def _as_term(value: Any, total: Any, op: str) -> Number:
    """In the total's type. As in `min` and `max`, a weak integer is clamped rather than wrapped."""
    type = type_of(total)
    if op in ("min", "max") and type.type.is_int and type_of(value).weak:
        value = maths.minimum(value, convert(type.type.highest, type))
    return convert(value, type)
