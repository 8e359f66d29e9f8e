"""The passes that a CPU runs, in order."""

from __future__ import annotations

from functools import partial

from ...ir.types import Type
from ...passes import FIRST_PASSES, FLATTEN, HOISTING_PASSES, LAST_PASSES, Pass
from ...passes.accumulation.leftovers import lower_leftovers
from ...passes.accumulation.reductions import adopt_atomics, make_reductions
from ...passes.accumulation.widening import widen_accumulations
from ...passes.collapse import collapse_axes
from ...passes.digits import split_digits
from ...passes.fma import fuse_multiply_add
from ...passes.forwarding import forward_stores
from ...passes.invariants import hoist_invariants
from ...passes.nests import merge_nests, order_axes
from ...passes.ranges import free_ranges
from ...passes.split import split_reductions
from ...passes.tile import tile_loops
from ...passes.windows import unroll_windows
from .accumulation.choice import share_accumulations
from .products.choice import make_products
from .sweeps import sweep_rows
from .target import Target


def _rounds(type: Type) -> bool:
    return type.is_float and type.bits == 16


def passes_for(target: Target) -> list[Pass]:
    return [
        *FIRST_PASSES,
        Pass("atomics", adopt_atomics),
        Pass("reductions", partial(make_reductions, keeps_mixed_loops=True)),
        Pass("widening", partial(widen_accumulations, is_too_narrow=_rounds)),
        Pass("sharing", partial(share_accumulations, tuning=target.tuning.accumulation)),
        Pass("reductions", partial(make_reductions, keeps_mixed_loops=False)),
        Pass("leftovers", lower_leftovers),
        Pass("products", partial(make_products, target=target)),
        Pass("ranges", partial(free_ranges, frees_inner_loops=True)),
        Pass("digits", split_digits),
        Pass("windows", unroll_windows),
        *HOISTING_PASSES,
        Pass("invariants", hoist_invariants),
        Pass("forwarding", forward_stores),
        Pass("merge_nests", merge_nests),
        Pass("order_axes", order_axes),
        Pass("tile", partial(tile_loops, tuning=target.tuning)),
        FLATTEN,
        Pass("collapse", collapse_axes),
        Pass("fma", fuse_multiply_add),
        # Few pieces are left to merge, which one thread does sooner than several.
        Pass("split", partial(split_reductions, tuning=target.tuning, merges_in_order=True)),
        Pass("sweep", partial(sweep_rows, target=target)),
        *LAST_PASSES,
    ]
