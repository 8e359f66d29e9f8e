"""Computes the elements of a map where they are loaded.

    foreach i < n: store t[i], exp(x[i])
    s = foreach sum k < n: yield t[k]           ->      s = foreach sum k < n: yield exp(x[k])

If the tensor is needed later, or is dear to compute again, its first load also stores it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...analysis.accesses import Site, sites_of
from ...analysis.coverage import covering_axes, visits
from ...analysis.dependences import Dependences
from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body
from ...ir.rewriter import substituted
from .maps import MOST_COPIES, ROUND_TRIP, WITHOUT_VECTORS, Map, Unfusable

_TYPICAL_SIZE = 1024  # of a dimension that is known only at run time
_COUNTLESS = 1e6


class Merged(NamedTuple):
    body: Body
    recomputed: float  # the instructions for each element that are spent on computing one again
    stores: bool  # whether the map's tensor is still written


def into_reader(
    source: Map, reader: Body, is_last_use: bool, recomputed: float, sizes: list[Expr]
) -> Merged:
    """`recomputed` is what earlier merges have spent. `sizes` are the parameters that are sizes."""
    if source.transposes and not Map.of(reader):
        raise Unfusable("its reader would then jump through memory")
    loads = sites_of(reader, source.result)
    extra = source.cost * max(_repeats(loads, sizes) - 1, 0)
    stores = not is_last_use or recomputed + extra > ROUND_TRIP or len(loads) > MOST_COPIES
    if stores:
        if not _first_load_serves(loads):
            raise Unfusable("it would be computed repeatedly" if is_last_use else "it is shared")
        loads, extra = loads[:1], 0
    known: dict[Expr, Expr] = {}
    for site in loads:
        statements, values = source.element_at(site, {})
        if stores:
            location = source.loop.location
            statements.append(
                nodes.Store.at(source.result, site.element, values, location=location)
            )
        site.replace_with(statements)
        known.update(zip(site.access.results, ir.substitute(values, known), strict=True))
    body = source.before + source.checks() + substituted(reader, known)
    return Merged(body, recomputed + extra, stores)


def _repeats(loads: list[Site], sizes: list[Expr]) -> float:
    """About how many times each element is loaded. A load without vectors counts for several."""
    typical = dict.fromkeys(sizes, ir.const(_TYPICAL_SIZE))

    def estimate(extent: Expr | None) -> float:
        (found,) = ir.substitute([extent], typical) if extent else [None]
        return max(found.value, 1) if found and found.is_const else math.inf

    def share(site: Site) -> float:
        if covering_axes(site) is not None:
            return 1
        trips = math.prod(estimate(extent) for loop in site.loops for extent in walks.extents(loop))
        return trips / math.prod(map(estimate, site.element.shape))

    total = sum(share(site) * (WITHOUT_VECTORS if site.is_serial else 1) for site in loads)
    return total if total < _COUNTLESS else _COUNTLESS  # This also replaces NaN.


def _first_load_serves(loads: list[Site]) -> bool:
    """Whether the later loads find what the first would have stored, in their own iteration."""
    if len(loads) < 2 or loads[0].is_serial or visits(loads[:1]) != {1}:
        return False
    first, *later = loads
    for loop in first.loops:
        if sharing := [site.access for site in later if loop in site.loops]:
            dependences = Dependences(loop)
            if any(dependences.is_carried(first.access, access) for access in sharing):
                return False
    return True
