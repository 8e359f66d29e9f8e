"""The passes that a GPU runs, in order."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...ir.nodes import Program
from ...passes import FIRST_PASSES, FLATTEN, LAST_PASSES, Pass, run_all
from ...passes.collapse import collapse_axes
from ...passes.fma import fuse_multiply_add
from ...passes.nests import merge_nests, order_axes
from ...passes.scalarise import scalarise_vectors
from ...passes.split import split_reductions
from ...passes.stages import Stages
from ...passes.tile import tile_loops
from .serial import serialise, zero_host_arrays
from .target import Gpu
from .teams import form_teams


def passes_for(target: Gpu) -> list[Pass]:
    return [
        *FIRST_PASSES,
        Pass("scalarise", scalarise_vectors),
        Pass("merge_nests", merge_nests),
        Pass("order_axes", order_axes),
        Pass("tile", partial(tile_loops, tuning=target.tuning)),
        FLATTEN,
        Pass("collapse", collapse_axes),
        Pass("fma", fuse_multiply_add),
        Pass("split", partial(split_reductions, tuning=target.tuning, merges_in_order=False)),
        *LAST_PASSES,
    ]


def launch_passes(target: Gpu) -> list[Pass]:
    """These share the launch stage among the host, blocks and threads."""
    return [
        Pass("serialise", partial(serialise, only_ordered=True)),
        *LAST_PASSES,
        Pass("zero", partial(zero_host_arrays, target=target)),
        Pass("teams", partial(form_teams, target=target)),
    ]


def mapped(program: Program, stages: Stages, target: Gpu) -> Stages:
    plan, launch = replace(program, body=stages.plan), replace(program, body=stages.launch)
    run_all(plan, [Pass("serialise", partial(serialise, only_ordered=False)), *LAST_PASSES])
    run_all(launch, launch_passes(target))
    return replace(stages, plan=plan.body, launch=launch.body)
