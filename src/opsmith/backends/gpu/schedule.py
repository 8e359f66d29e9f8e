"""The passes that a GPU runs, in order."""

from __future__ import annotations

from functools import partial

from ...passes import CHECK_PASSES, Pass
from ...passes.collapse import collapse_axes
from ...passes.fma import fuse_multiply_add
from ...passes.nests import merge_nests, order_axes
from ...passes.scalarise import scalarise_vectors
from ...passes.split import split_reductions
from ...passes.tile import tile_loops
from .target import Gpu


def passes_for(target: Gpu) -> list[Pass]:
    return [
        *CHECK_PASSES,
        Pass("scalarise", scalarise_vectors),
        Pass("merge_nests", merge_nests),
        Pass("order_axes", order_axes),
        Pass("tile", partial(tile_loops, tuning=target.tuning)),
        Pass("collapse", collapse_axes),
        Pass("fma", fuse_multiply_add),
        Pass("split", partial(split_reductions, tuning=target.tuning, merges_in_order=False)),
    ]
