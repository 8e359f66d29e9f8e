"""What the frontend keeps for the passes, and what is left of it for a back end."""

import numpy as np

import opsmith as om
from opsmith.compiler import driver
from opsmith.ir import nodes, walks


@om.op
def running_sums(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape[0]):
        total = x.dtype(0)
        for j in range(x.shape[1]):
            total += x[i, j]
            out[i, j] = total
    return out


@om.op
def down_the_columns(x: om.Tensor):
    return running_sums(om.moveaxis(x, 0, 1))


def traced(operator, *arguments):
    return operator._specialise(operator._arguments(arguments, {}, runs=False)).program


def test_a_trace_keeps_calls_counted_loops_and_indices():
    program = traced(down_the_columns, np.ones((3, 4))[:, ::2])
    (x,), (call,) = program.arguments, walks.find(program.body, nodes.Call)
    assert call.operator is running_sums._definition
    (outer,), (inner,) = (walks.find([call], kind) for kind in (nodes.Foreach, nodes.For))
    assert [inner.count, *outer.args] == x.shape and len(inner.carried) == 1
    (load,), (store,) = (walks.find([inner], kind) for kind in (nodes.Load, nodes.Store))
    assert load.buffer is x and load.element == ((inner.counter, *outer.params), tuple(x.shape))
    assert store.element.indices == (*outer.params, inner.counter)


def test_the_passes_leave_only_offsets_and_plain_loops():
    program = traced(down_the_columns, np.ones((3, 4)))
    driver.transform(program, driver.passes_for(driver.host_target()))
    assert not walks.find(program.body, nodes.Call, nodes.For)
    assert walks.find(program.body, nodes.Loop)
    assert {access.rank for access in walks.find(program.body, nodes.Access)} == {None}
