"""What valid IR is. After the frontend, a failure here is a fault in the compiler."""

from __future__ import annotations

from . import nodes
from .expr import COMPARISONS, Expr, dependencies, operations
from .nodes import Body, Program, Statement
from .types import BOOL, I64, Type


class InvalidProgram(Exception):
    pass


class OutOfScope(InvalidProgram):
    """Its argument is the location of the use."""


def verify(program: Program, body: Body) -> None:
    bound = program.parameters | program.lane.depends
    for statement in nodes.walk(body):
        for leaf in statement.params + statement.results:
            if leaf.depends & bound:
                raise InvalidProgram(f"{statement.location}: {leaf} is bound twice")
            bound |= leaf.depends
    _body(body, program.parameters | program.lane.depends, [], None)
    for expr in operations(nodes.arguments(body)):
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


def _body(body: Body, visible: int, blocks: list[Statement], yields: list[Type] | None) -> None:
    for statement in body:
        problem = _problem(statement, blocks, yields if statement is body[-1] else None)
        if dependencies(statement.args) & ~visible:
            raise OutOfScope(statement.location)
        if problem:
            raise InvalidProgram(f"{statement.location}: {type(statement).__name__} {problem}")
        inside = visible | dependencies(statement.params)
        for inner in statement.bodies:
            if isinstance(statement, nodes.Foreach):
                _body(inner, inside, [], _types(inner[-1].args) if statement.reduction else None)
            elif isinstance(statement, nodes.Loop):
                _body(inner, inside, blocks, _types(statement.args))
            else:
                _body(inner, inside, [*blocks, statement], None)
        visible |= dependencies(statement.results)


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
            expected = _types(statement.params[1:])
        case nodes.Load():
            expected = [I64]
        case nodes.Access():
            if statement.buffer.role == "input":
                return "writes an input"
            element = statement.buffer.type
            expected = [I64] + [element.component] * element.components
        case nodes.If() | nodes.Check():
            expected = [BOOL, *given[1:]]
        case nodes.Foreach() | nodes.Allocate() | nodes.Bounds() | nodes.Result():
            expected = [I64] * len(given)
    return "" if given == expected else f"takes {expected}, not {given}"
