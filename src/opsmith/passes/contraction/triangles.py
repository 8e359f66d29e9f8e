"""Has an inner loop count from 0, if it starts at an outer index and always ends at the same place.

foreach i < n:                      foreach i < n:
    foreach j < n - i:      ->          foreach j < n:
        f(i, i + j)                         if i <= j: f(i, j)
"""

from __future__ import annotations

from ...ir import builder, nodes, walks
from ...ir import expr as ir
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.rewriter import substituted
from .depths import range_of
from .rectangles import is_parallel


def _range(loop: Statement, changing: int) -> tuple[Expr, Expr] | None:
    """Its start and stop, if it is such a loop."""
    if len(axes := walks.axes(loop)) != 1 or loop.results or not loop.args[0].depends & changing:
        return None
    start, stop = range_of(*axes[0], walks.arguments(loop.bodies[0]))
    return None if stop.depends & changing or start.lo < 0 else (start, stop)


def has_triangles(nest: Statement) -> bool:
    changing = walks.bound_in(nest)
    return any(_range(loop, changing) for loop in walks.walk([nest]))


def square_triangles(body: Body) -> None:
    changing = ir.dependencies(x for s in walks.walk(body) for x in s.params + s.results)
    for loop in reversed(walks.find(body, nodes.Foreach)):
        if is_parallel(loop) and (found := _range(loop, changing)):
            (start, stop), (counter,), ir.pool().location = found, loop.params, loop.location
            index = builder.index_below(stop)
            index.value, changing = counter.value, changing | index.depends
            inside = substituted(loop.bodies[0], {counter: index - start, start + counter: index})
            loop.args, loop.params, loop.bodies = (
                [stop],
                [index],
                [builder.when(start <= index, inside)],
            )
