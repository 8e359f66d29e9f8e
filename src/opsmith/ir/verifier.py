"""What valid IR is. After the frontend, a failure here is a fault in the compiler."""

from __future__ import annotations

from . import nodes, walks
from .expr import COMPARISONS, Expr, dependencies, operations
from .nodes import Body, Program, Statement
from .types import BOOL, I64, Type


class InvalidProgram(Exception):
    pass


class OutOfScope(InvalidProgram):
    """Its argument is the location of the use."""


def verify(program: Program, body: Body, visible: int = 0) -> None:
    """It may use the `visible` leaves of code around it."""
    bound = visible = visible | program.parameters | program.lane.depends
    for statement in walks.walk(body):
        for leaf in statement.params + statement.results:
            if leaf.depends & bound:
                raise InvalidProgram(f"{statement.location}: {leaf} is bound twice")
            bound |= leaf.depends
    _body(body, visible, [], None)
    for expr in operations(walks.arguments(body)):
        if not _well_typed(expr):
            raise InvalidProgram(f"{expr.location}: {expr.op} of {_types(expr.args)}")


def verify_after(pass_name: str, program: Program) -> None:
    try:
        verify(program, program.body)
    except InvalidProgram as error:
        error.add_note(f"The pass `{pass_name}` left the program so.")
        raise


def _types(exprs: list[Expr] | tuple[Expr, ...]) -> list[Type]:
    return [expr.type for expr in exprs]


def _well_typed(expr: Expr) -> bool:
    types = _types(expr.args)
    if expr.op in ("cast", "bitcast"):
        return expr.op == "cast" or types[0].bits == expr.type.bits
    if expr.op == "select":
        return types == [BOOL, expr.type, expr.type]
    return len(set(types)) == 1 and expr.type is (BOOL if expr.op in COMPARISONS else types[0])


def _body(body: Body, visible: int, blocks: list[Statement], yields: list[Type] | None) -> int:
    """Gives the leaves that are in scope at its end."""
    for statement in body:
        problem = _problem(statement, blocks, yields if statement is body[-1] else None)
        if dependencies(statement.args) & ~visible:
            raise OutOfScope(statement.location)
        if problem:
            raise InvalidProgram(f"{statement.location}: {type(statement).__name__} {problem}")
        inside = visible | dependencies(statement.params)
        for inner in statement.bodies:
            if isinstance(statement, nodes.Foreach):
                _body(inner, inside, [], _types(statement.terms) or None)
            elif isinstance(statement, nodes.Sequential):
                _body(inner, inside, blocks, _types(statement.carried))
            elif isinstance(statement, nodes.Call):
                visible = _body(inner, inside, [], None)
            else:
                _body(inner, inside, [*blocks, statement], None)
        visible |= dependencies(statement.results)
    return visible


def _problem(statement: Statement, blocks: list[Statement], yields: list[Type] | None) -> str:
    expected = given = _types(statement.args)
    match statement:
        case nodes.Exit():
            if statement.target not in blocks:
                return "leaves a block that it is not in, or a foreach"
            expected = _types(statement.target.results)
        case nodes.Yield():
            if yields is None:
                return "is not at the end of a loop"
            expected = yields
        case nodes.Loop():
            expected = _types(statement.carried)
        case nodes.For():
            if _types(statement.results) != _types(statement.carried):
                return "has results that differ from its carried values"
            if statement.counter.hi < statement.count.lo:
                return "has a counter that cannot reach its count"
            expected = [*_types(statement.carried), I64]
        case nodes.Bulk():
            expected = [I64] * len(given)
        case nodes.Access():
            buffer, rank = statement.buffer, statement.rank
            if buffer.strides and rank not in (None, len(buffer.strides)):
                return "reshapes a buffer that is not row-major"
            expected = [I64] * (1 if rank is None else 2 * rank)
            if not isinstance(statement, nodes.Load):
                if buffer.role == "input":
                    return "writes an input"
                part = buffer.type.component
                part = part.computed_as if isinstance(statement, nodes.Accumulate) else part
                expected += [part] * buffer.type.components
        case nodes.Foreach() if statement.combiners:
            parts = sum(combiner.parts for combiner in statement.combiners)
            if not parts == len(statement.terms) == len(statement.results):
                return "does not have a term and a result for each part of its reductions"
            expected = [I64] * len(given)
        case nodes.If() | nodes.Check():
            expected = [BOOL, *given[1:]]
        case nodes.Foreach() | nodes.Allocate() | nodes.Bounds() | nodes.Result():
            expected = [I64] * len(given)
    return "" if given == expected else f"takes {expected}, not {given}"
