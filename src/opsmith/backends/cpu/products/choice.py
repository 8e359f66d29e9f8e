"""The pass: finds the nests that are contractions, and says at which sizes they become products."""

from __future__ import annotations

from ....analysis.facts import Facts
from ....ir import builder, nodes, walks
from ....ir import expr as ir
from ....ir.expr import Expr
from ....ir.nodes import Program
from ....ir.rewriter import substituted
from ....passes.contraction.constants import panel_axis
from ....passes.contraction.flat import Axes, Flat, is_adjacent_along_depth
from ....passes.contraction.placement import Placement
from ....passes.contraction.recognition import Contraction, count_of
from ....passes.contraction.spellings import contractions, respell
from ....tuning import Products
from ..target import Target
from .tasks import Product


def make_products(program: Program, target: Target) -> None:
    respell(program, target.tuning.products)
    obstacles, replaced = {}, set()
    for place, found in contractions(program.body, Facts(), program.strict):
        if isinstance(found, Contraction):
            _replace(program, place, found, target)
            replaced.add(place.statement.location)
        else:
            obstacles[place.statement.location] = f"foreach is no contraction, as {found}"
    # A nest that has been respelled also remains as it was, for other sizes.
    program.notes += [(at, note) for at, note in obstacles.items() if at not in replaced]


def _replace(
    program: Program, place: walks.Place, contraction: Contraction, target: Target
) -> None:
    loop = place.statement
    assert isinstance(loop, nodes.Foreach)
    ir.pool().location = loop.location
    tuning = target.tuning.products
    placement = Placement.of(program, place, contraction, _suits(contraction, tuning), tuning)
    if placement.suits.equals(False):
        reason = "its fixed sizes are too small or too thin"
        if contraction.requirement.equals(False):
            reason = "a check needs both operands, or its range is a narrow band"
        program.notes.append((loop.location, f"foreach is no contraction, as {reason}"))
        return
    product = Product(contraction, target, placement.can_split)
    placement.add(product.loops(), product.partials, product.pieces)
    program.notes.append((loop.location, _description(contraction, product)))
    if _is_of_dots(contraction):
        _put_the_shorter_inside(loop, product.axes)


def _is_of_dots(contraction: Contraction) -> bool:
    """Whether the plain loop reads both sides in whole vectors along the depth."""
    depth, sides = Flat(contraction.depth), (contraction.left, contraction.right)
    is_unordered = all(update.combiner for update in contraction.updates)
    return is_unordered and all(is_adjacent_along_depth(side, depth) for side in sides)


def _put_the_shorter_inside(loop: nodes.Foreach, axes: Axes) -> None:
    """The plain loop then reads the long side only once, and finds the short one in the cache."""
    pair = [*axes.rows.counters[-1:], *axes.columns.counters[-1:]]
    if set(pair) != set(loop.params[-2:]):
        return
    (first, second), (outer, inner) = loop.params[-2:], loop.args[-2:]
    swaps = outer < inner
    extents = [outer.max(inner), outer.min(inner)]
    long, short = map(builder.index_below, extents)
    indices = {first: ir.select(swaps, short, long), second: ir.select(swaps, long, short)}
    loop.bodies = [substituted(loop.bodies[0], indices)]
    loop.params, loop.args = [*loop.params[:-2], long, short], [*loop.args[:-2], *extents]


def _suits(contraction: Contraction, tuning: Products) -> Expr:
    """Small products and those with a vector are faster as the plain loop."""
    rows, columns = count_of(contraction.left.axes), count_of(contraction.right.axes)
    depth, results = count_of(contraction.depth), rows * columns
    suits = (results * depth >= tuning.fewest_terms) & (
        Flat(contraction.depth).size.hi >= tuning.least_depth
    )
    suits &= results * count_of(contraction.batch) * depth < 2.0**60
    if panel_axis(contraction.right):  # The plain loop would gather from those.
        return (results > 0) & (results * count_of(contraction.batch) * depth < 2.0**60)
    if _is_of_dots(contraction):
        suits &= (rows.min(columns) > tuning.most_lines_of_dots) | (depth < tuning.shortest_dot)
    if all(update.combiner for update in contraction.updates):
        return suits & (rows >= tuning.fewest_rows) & (columns >= tuning.fewest_columns)
    return suits & (results >= tuning.fewest_columns)


def _description(contraction: Contraction, product: Product) -> str:
    tile = f"{product.shape.rows} x {product.shape.columns}"
    if words := product.words:
        tile += f", with {words.group} terms in each lane"
    return f"{contraction.description}, in register tiles of {tile}"
