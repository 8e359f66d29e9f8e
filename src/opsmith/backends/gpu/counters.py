"""Makes a GPU program count how often its statements run, in one more tensor."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.nodes import Body, Buffer, Program
from ...ir.types import U64
from ..workload import Work, itemise


def add_counters(program: Program, launch: Body) -> list[list[Work]]:
    """Gives the work that each counter's one count stands for."""
    work = itemise(launch)
    counted: list[list[Work]] = []

    def visit(body: Body) -> None:
        shares = False  # whether this statement runs as often as the last that was counted
        for statement in list(body):
            if own := [item for item in work[statement] if any(item.amounts.values())]:
                if not shares:
                    arguments, old = [ir.const(len(counted)), ir.const(1, U64)], [ir.leaf(U64)]
                    add = nodes.Atomic(arguments, old, buffer=counters, op="add")
                    body.insert(body.index(statement), add)
                    counted.append([])
                counted[-1] += own
            shares = (shares or bool(own)) and not walks.escapes(statement)
            for inner in statement.bodies:
                visit(inner)

    with program.pool.active():
        counters = Buffer(-ir.leaf(U64).serial, "counts", U64, "mutable", [])
        program.arguments.append(counters)
        visit(launch)
    return counted
