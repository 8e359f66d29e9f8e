"""Makes one launch serve a batch, with the items as an outer foreach.

check n > 0                         check n > 0; allocate y (b, n)
allocate y (n)              ->      foreach k < b:
foreach i: store y[i], x[i]             foreach i: store y[k, i], x[k, i]
"""

from __future__ import annotations

from ..ir import builder, nodes, walks
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer
from ..language.errors import Mistake
from .canonical import hoist_allocations
from .function import Copier, Function, allocation, copying, make_local


def batched(function: Function, inputs: list[Buffer], count: Expr) -> Body:
    """Those inputs, and all the outputs, get a first axis."""
    program, item = function.program, builder.index_below(count)
    hoist_allocations(program.body)
    before, inside = Body(), Body()
    for statement in program.body:
        is_planned = not walks.free_in(statement) & ~program.parameters
        if isinstance(statement, nodes.Allocate) and statement.buffer in function.outputs:
            if not is_planned:
                cause = "a batch needs the size of each result beforehand"
                raise Mistake(cause, "Call it for each item.").at(statement.location)
            statement.args = [count, *statement.args]
            before.append(statement)
        else:
            (before if isinstance(statement, nodes.Check) and is_planned else inside).append(
                statement
            )
    if launches := walks.find(inside, nodes.Launch):
        cause = "a batch cannot be one launch if it has a kernel"
        raise Mistake(cause, "Call it for each item.").at(launches[0].location)
    for buffer in dict.fromkeys(own.buffer for own in walks.find(inside, nodes.Bulk)):
        if buffer in function.outputs:  # A sort takes a whole tensor, so an item needs its own.
            twin = allocation(buffer.name, buffer.type, "local", buffer.shape)
            steps = Copier({}, {buffer: twin.buffer}).body(inside)
            inside = [twin, *steps, *copying(twin.buffer, buffer)]
    for access in walks.find(inside, nodes.Access):
        if access.buffer in (*inputs, *function.outputs):
            indices, shape = access.element
            access.args, access.rank = (
                [item, *indices, count, *shape, *access.values],
                len(shape) + 1,
            )
    for buffer in *inputs, *function.outputs:
        buffer.shape = [count, *buffer.shape]
    ir.pool().location, item.value = program.location, "item"
    return [*before, nodes.Foreach([count], [], [item], [make_local(inside)])]
