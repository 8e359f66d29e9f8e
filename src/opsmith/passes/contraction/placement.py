"""Where a back end's tiled form of a contraction goes, and when it runs instead of the nest."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir import builder, nodes, walks
from ...ir.expr import Expr
from ...ir.nodes import Body, Program
from ...tuning import Products
from .ends import Partials
from .recognition import Contraction, count_of


@dataclass
class Placement:
    program: Program
    place: walks.Place
    suits: Expr  # The tiled form runs where this holds.
    can_split: bool  # It may cut the depth into pieces, each with partial results.

    @staticmethod
    def of(
        program: Program, place: walks.Place, found: Contraction, suits: Expr, tuning: Products
    ) -> Placement:
        suits = found.requirement & suits
        is_unordered = all(update.combiner for update in found.updates)
        # Plan sizes the workspace for partial results, so it must know whether the form will run.
        can_split = is_unordered and not suits.depends & ~program.parameters and _is_planned(place)
        if is_unordered and not can_split:
            suits &= count_of(found.depth) <= tuning.longest_piece
        return Placement(program, place, suits, can_split)

    def add(self, form: Body, partials: Partials | None, pieces: Expr) -> None:
        """Puts the form beside the nest, which remains for all other sizes."""
        place, top, loop = self.place, self.program.body, self.place.statement
        assert isinstance(loop, nodes.Foreach)
        before = Body()
        if partials:
            before = partials.allocate(self.suits)
            form = form + builder.when(pieces > 1, [partials.merge()])
        loop.is_alternative = True
        position = place.body.index(loop)
        place.body[position : position + 1] = builder.when(self.suits, form, [loop])
        first = position if place.parent is None else top.index(place.path[0].statement)
        top[first:first] = before


def _is_planned(place: walks.Place) -> bool:
    """Whether one workspace, made at the top level, can serve every run of the nest."""
    earlier = place.path[0].body[: place.path[0].body.index(place.path[0].statement)]
    return not any(map(walks.is_foreach, place.enclosing)) and not any(map(walks.escapes, earlier))
