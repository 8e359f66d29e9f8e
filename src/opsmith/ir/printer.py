"""Programs as text. The text holds all that machine code depends on, so it keys the cache."""

from __future__ import annotations

from collections.abc import Iterable

from . import nodes
from .expr import Expr, operations
from .location import Location
from .nodes import Body, Buffer, Program, Statement


def format_program(program: Program) -> str:
    printer = _Printer()
    layout, scalars = printer.declared(program.layout), printer.declared(program.scalars)
    printer.lines += [
        f"{'strict ' * program.strict}operator {program.name}  # {program.location}",
        f"layout {layout}",
        f"scalars {scalars}",
        *[f"vectors {printer.name(program.lane)} below {program.lane.hi + 1}"]
        * bool(program.lane.hi),
        *(f"argument {_declared(buffer)}" for buffer in program.arguments),
        *(f"output {_declared(buffer)} rank {rank}" for buffer, rank in program.outputs),
    ]
    printer.body(program.body, 0, set())
    return "\n".join(printer.lines) + "\n"


def _declared(buffer: Buffer) -> str:
    return f"@{buffer.name}.{buffer.number}: {buffer.role} {buffer.type}"


def _position(location: Location) -> str:
    return " from ".join(f"{at}:{at.column + 1}" for at in (location, *location.callers()))


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.numbers: dict[object, int] = {}

    def number(self, item: object) -> int:
        return self.numbers.setdefault(item, len(self.numbers))

    def name(self, expr: Expr) -> str:
        return repr(expr) if expr.is_const else f"%{expr.value or ''}{self.number(expr)}"

    def names(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.name, exprs))

    def declared(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(repr(e) if e.is_const else f"{self.name(e)}: {e.type}" for e in exprs)

    def body(self, body: Body, depth: int, shown: set[Expr]) -> None:
        indent = "  " * depth
        shown = set(shown)
        for statement in body:
            for expr in operations(statement.args, skip=shown.__contains__):
                shown.add(expr)
                text = f"{self.declared([expr])} = {expr.op} {self.names(expr.args)}"
                self.lines.append(f"{indent}{text}  # {_position(expr.location)}")
            self.lines.append(
                f"{indent}{self.header(statement)}  # {_position(statement.location)}"
            )
            for position, inner in enumerate(statement.bodies):
                if position and inner:
                    self.lines.append(f"{indent}else")
                self.body(inner, depth + 1, shown)

    def header(self, statement: Statement) -> str:
        words = [type(statement).__name__.lower()]
        match statement:
            case nodes.Atomic():
                words += [statement.op, _declared(statement.buffer)]
            case nodes.Access():
                words.append(f"@{statement.buffer.name}.{statement.buffer.number}")
            case nodes.Across():
                words.append(statement.op)
            case nodes.Allocate():
                words.append(_declared(statement.buffer))
            case nodes.Check() | nodes.Bounds():
                words.append(f"!{statement.failure.number}" + "!" * statement.failure.explicit)
            case nodes.Block():
                words.append(f"^{self.number(statement)}")
            case nodes.Exit():
                words.append(f"^{self.number(statement.target)}")
            case nodes.Foreach():
                words += ["ordered" * statement.ordered, statement.reduction or ""]
        if statement.params:
            words.append(f"({self.declared(statement.params)})")
        text = " ".join(filter(None, [*words, self.names(statement.args)]))
        return f"{self.declared(statement.results)} = {text}" if statement.results else text
