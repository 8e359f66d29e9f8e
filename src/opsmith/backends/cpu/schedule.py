"""The passes that a CPU runs, in order."""

from __future__ import annotations

from functools import partial

from ...passes import FIRST_PASSES, FLATTEN, HOISTING_PASSES, LAST_PASSES, Pass
from ...passes.collapse import collapse_axes
from ...passes.digits import split_digits
from ...passes.fma import fuse_multiply_add
from ...passes.nests import merge_nests, order_axes
from ...passes.split import split_reductions
from ...passes.tile import tile_loops
from ...passes.windows import unroll_windows
from .products.choice import make_products
from .sweeps import sweep_rows
from .target import Target


def passes_for(target: Target) -> list[Pass]:
    return [
        *FIRST_PASSES,
        Pass("products", partial(make_products, target=target)),
        Pass("digits", split_digits),
        Pass("windows", unroll_windows),
        *HOISTING_PASSES,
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
