"""The pass: finds the nests that are contractions, and says at which sizes they become kernels."""

from __future__ import annotations

from ....analysis.facts import Facts
from ....ir import expr as ir
from ....ir import nodes, walks
from ....ir.expr import Expr
from ....ir.nodes import Program
from ....passes.contraction.placement import Placement
from ....passes.contraction.recognition import Contraction, count_of
from ....passes.contraction.spellings import contractions, respell
from ..target import Gpu
from .ordinary import OrdinaryTiles
from .tensor_cores import TensorCoreTiles, narrow_operands
from .tiles import Tiles


def make_products(program: Program, target: Gpu) -> None:
    if target.block_size < OrdinaryTiles.threads:
        return
    respell(program, None)
    for place, found in contractions(program.body, Facts(), program.strict):
        loop = place.statement
        if any(isinstance(outer, nodes.Foreach) for outer in place.enclosing):
            continue
        if not isinstance(found, Contraction):
            program.notes.append((loop.location, f"foreach is no contraction, as {found}"))
        elif not walks.allocated([loop]):
            ir.pool().location = loop.location
            _replace(program, place, found, target)


def _replace(program: Program, place: walks.Place, contraction: Contraction, target: Gpu) -> None:
    tuning = target.tuning.products
    placement = Placement.of(program, place, contraction, _suits(contraction, target), tuning)
    narrow = target.processor.has_tensor_cores and narrow_operands(contraction)
    tiles: Tiles
    if narrow:
        tiles = TensorCoreTiles(contraction, target, placement.can_split, narrow)
    else:
        tiles = OrdinaryTiles(contraction, target, placement.can_split)
    placement.suits &= tiles.blocks <= target.limits.grid[0]
    if placement.suits.equals(False):
        return
    placement.add([tiles.launch()], tiles.partials, tiles.pieces)
    how = "on tensor cores" if narrow else "in shared memory"
    tile = f"in tiles of {tiles.width} x {tiles.width} {how}"
    tile += "" if placement.suits.equals(True) else ", if it is large enough"
    program.notes.append((place.statement.location, f"{contraction.description}, {tile}"))


def _suits(contraction: Contraction, target: Gpu) -> Expr:
    """Small and thin products would leave most of a tile empty."""
    tuning, depth = target.tuning.products, count_of(contraction.depth)
    rows, columns = count_of(contraction.left.axes), count_of(contraction.right.axes)
    terms = rows * columns * depth
    is_large = (rows >= tuning.fewest_rows) & (columns >= tuning.fewest_columns)
    is_large &= (depth >= tuning.least_depth) & (terms >= tuning.fewest_terms)
    return is_large & (terms * count_of(contraction.batch) < 2.0**60)
