"""Computes once a costly factor that several products share, as that of an activation.

foreach i, j:                               foreach i, j:
    d = g[i, j] * cos(y[i, j])                  t[i, j] = g[i, j] * cos(y[i, j])
    foreach k:                      ->      foreach i, j, k:
        dx[i, k] += d * w[k, j]                 dx[i, k] += t[i, j] * w[k, j]
        dw[k, j] += d * x[i, k]                 dw[k, j] += t[i, j] * x[i, k]
"""

from __future__ import annotations

from ..analysis.accesses import sites
from ..analysis.precedence import Precedence
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.nodes import Body
from ..ir.rewriter import duplicated, substituted
from .function import allocation, load
from .terms import Term

_COSTLY = 14  # instructions, as in an exponential


def stored_factors(loop: nodes.Foreach) -> Body:
    """Makes the loop read those factors from arrays, and gives the code that fills them."""
    terms = [Term(site) for site in sites([loop]) if isinstance(site.access, nodes.Accumulate)]
    products = [t for t in terms if t.is_product and all(map(walks.is_foreach, t.site.enclosing))]
    users: dict[Expr, list[Term]] = {}
    for term in products:
        for factor in _costly_factors(loop, term):
            users.setdefault(factor, []).append(term)
    precedence, (body,) = Precedence([loop], trusts_foreach=True), loop.bodies
    element = Element(tuple(loop.params), tuple(extent.max(0) for extent in loop.args))
    filling, reads = Body(), dict[Expr, nodes.Load]()
    for factor, own in users.items():
        if len(own) > 1 and own[0].can_move(loop, precedence):
            array = allocation("factor", factor.type, "local", element.shape)
            steps = [statement for statement in own[0].statements if statement in body]
            steps.append(nodes.Store.at(array.buffer, element, [factor]))
            fill = nodes.Foreach(loop.args, [], loop.params, [steps], loop.location)
            fill.remarks = ("stores a factor that several products share",)
            filling += [array, *duplicated([fill])]
            reads[factor] = load(array.buffer, element)
    if reads:
        values = {factor: read.results[0] for factor, read in reads.items()}
        body[:] = [*reads.values(), *substituted(body, values)]
    return filling


def _costly_factors(loop: nodes.Foreach, term: Term) -> list[Expr]:
    """The largest parts of the term that change only with the outer loop."""
    inner = walks.bound_in_body(term.site.enclosing[1:2])
    steps = ir.operations(term.site.access.values, skip=lambda x: not x.depends & inner)
    operands = dict.fromkeys(x for step in steps for x in step.args if not x.depends & inner)
    changing = walks.bound_in(loop)
    return [
        x
        for x in operands
        if x.type.is_float
        and cost(ir.operations([x], lambda y: not y.depends & changing)) >= _COSTLY
    ]
