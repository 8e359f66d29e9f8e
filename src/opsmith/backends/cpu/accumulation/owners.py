"""Has each task run the whole loop, and make only the updates that fall in its share of the tensor.

Each element then gets its updates in the loop's own order, however many tasks there are.

    foreach i, d:                       foreach owner < n:
        y[x[i], d] += v         ->          foreach i, d, on one core:
                                                if x[i] % n == owner: y[x[i], d] += v
"""

from __future__ import annotations

import math
from dataclasses import replace

from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.cost import cost
from ....ir.expr import Expr
from ....ir.nodes import Accumulate, Body, Buffer, Statement
from ..cuts import power_of_two

_CHEAP = 60  # instructions, which every owner repeats to find the index
# A share's elements lie in runs of two to this power, so that owners share few cache lines.
_RUN = 6

Sites = dict[Buffer, list[Accumulate]]


def can_share_out(loop: nodes.Foreach, colliding: Sites) -> bool:
    """The loop must do nothing else, and find each index cheaply."""
    sites = [site for own in colliding.values() for site in own]
    private = walks.allocated([loop])
    writes = [s for s in walks.find([loop], nodes.Store, nodes.Atomic) if s.buffer not in private]
    shapes = {(site.buffer, site.element.shape) for site in sites}
    if len(writes) > len(sites) or len(shapes) > len(colliding) or not all(s.rank for s in sites):
        return False
    indices = [index for site in sites for index in site.element.indices]
    loops = filter(walks.is_loop, walks.walk(loop.bodies[0]))
    from_loops = ir.dependencies(indices) & ir.dependencies(x for s in loops for x in s.results)
    return not from_loops and not private and cost(ir.operations(indices)) <= _CHEAP * len(sites)


def with_owners(loop: nodes.Foreach, colliding: Sites, apart: list[Expr]) -> Body:
    """It uses the loop up. Iterations that differ along the axes `apart` never meet."""
    outer = [axis for axis in walks.axes(loop) if axis[0] in apart]
    inner = [axis for axis in walks.axes(loop) if axis not in outer]
    resources, owners = builder.resources(), ir.const(1)
    names = ", ".join(buffer.name for buffer in colliding)
    remark = f"otherwise accumulates {names} in order"
    if can_share_out(loop, colliding):
        tasks = math.prod((n.max(1).min(1 << 10) for _, n in outer[:2]), start=ir.const(1))
        owners = power_of_two(builder.pieces(resources.results[0], tasks).max(1))
        remark = f"otherwise gives each thread its own share of {names}"
    owner = builder.index_below(owners)
    if not owners.equals(1):
        changing = walks.bound_in(loop) & ~ir.dependencies(apart)
        _guard(loop.bodies[0], colliding, changing, owner, owners)
    own = replace(loop, params=[x for x, _ in inner], args=[n for _, n in inner], workers="core")
    params, extents = [*apart, owner], [*(n for _, n in outer), owners]
    nest = nodes.Foreach(extents, [], params, [[own]], workers="cores", is_alternative=True)
    nest.remarks = (remark,)
    return [resources, nest]


def _guard(body: Body, colliding: Sites, changing: int, owner: Expr, owners: Expr) -> None:
    tests: dict[Statement, Expr] = {}
    for sites in colliding.values():
        columns = list(zip(*(site.element.indices for site in sites), strict=True))
        axis = next((k for k, x in enumerate(columns) if ir.dependencies(x) & changing), 0)
        for site, index in zip(sites, columns[axis], strict=True):
            run = index >> _RUN if axis == len(columns) - 1 else index
            tests[site] = (run & (owners - 1)).eq(owner)
    if len(set(tests.values())) > 1:
        walks.rewrite(body, lambda s: builder.when(tests[s], [s]) if s in tests else [s])
        return
    _guard_early(body, set(tests), next(iter(tests.values())))


def _guard_early(body: Body, sites: set[Statement], test: Expr) -> None:
    """All that follows the index is the owner's alone, with its loads and checks."""
    needed = [k + 1 for k, s in enumerate(body) if walks.bound_in(s) & test.depends]
    first = min(k for k, s in enumerate(body) if not sites.isdisjoint(walks.walk([s])))
    if (start := max(needed, default=0)) <= first and not isinstance(body[-1], nodes.Yield):
        body[start:] = builder.when(test, body[start:])
    else:
        walks.rewrite(body, lambda s: builder.when(test, [s]) if s in sites else [s])
