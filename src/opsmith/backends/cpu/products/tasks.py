"""The loops of a product: how it is shared among tasks, and what each packs and multiplies."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ....ir import builder
from ....ir import expr as ir
from ....ir.builder import bounded, pieces, repeat, when
from ....ir.expr import Expr
from ....ir.nodes import Body
from ....ir.types import I32
from ....passes.contraction.constants import panel_axis
from ....passes.contraction.ends import Ends, Partials
from ....passes.contraction.flat import Axes
from ....passes.contraction.recognition import Contraction
from ..cuts import Cut, Span
from ..target import Target
from . import blocks
from .blocks import Limits, Sizes
from .edges import Edges
from .packing import Panels, Stretch, Strip
from .strips import States
from .tiles import Ahead, Tile, TileOfWords, tile_shape
from .words import words_for

_FEW_ROWS = 2  # of the tile for a strip that is not full
_MORE_TASKS_IF_UNEVEN = 8
_MANY_PANELS = 8  # With this many, a strip is reused so much that prefetching it does not pay.


class Product:
    def __init__(self, contraction: Contraction, target: Target, can_split: bool) -> None:
        self.contraction, self.axes = contraction, Axes.of(contraction)
        self.tuning = tuning = target.tuning.products
        self.words = words_for(contraction, target)
        self.shape = shape = tile_shape(contraction, self.words, target)
        axes, changing = self.axes, contraction.changing
        self.edges = Edges(contraction.guards, axes.rows, axes.columns, changing)
        # A stretch may be skipped only if its checks would be too.
        checks = filter(contraction.left.can_check, contraction.left.steps)
        first, *others = [u.guards for u in contraction.exact_updates] + [c.guards for c in checks]
        shared = [guard for guard in first if all(guard in own for own in others)]
        self.edges_of_depth = Edges(shared, axes.rows, axes.depth, changing)
        self.sizes = Sizes(*(flat.size for flat in self.axes))
        self.pieces = blocks.pieces_of_sum(self.sizes, tuning) if can_split else ir.const(1)
        self.partials = None if self.pieces.equals(1) else Partials(contraction, self.pieces)

        # These size each task's arrays.
        self.longest_stretch = tuning.stretch * (self.words.group if self.words else 1)
        self.most_steps = -(-tuning.stretch // shape.lanes) * shape.lanes
        operands = [I32] if self.words else [operand.type for operand in contraction.right.operands]
        self.step_bytes = sum(type.size for type in operands)
        columns = tuning.panel_bytes // (self.step_bytes * self.most_steps)
        self.most_columns = max(columns // shape.columns, 1) * shape.columns
        states = tuning.state_bytes // sum(update.state.type.size for update in contraction.updates)
        self.most_states = max(states, shape.rows * self.most_columns)

    def loops(self) -> Body:
        resources, tuning = builder.resources(), self.tuning
        threads, cache_bytes = resources.results
        if self.edges.guards or self.edges_of_depth.guards:
            threads = ir.select(threads > 1, threads * _MORE_TASKS_IF_UNEVEN, 1)
        depth = pieces(self.sizes.depth, self.pieces)
        steps = pieces(depth, self.longest_stretch // tuning.stretch).min(self.most_steps).max(1)
        columns = cache_bytes // tuning.share_of_cache // (self.step_bytes * steps)
        limits = Limits(
            columns.max(self.shape.columns).min(self.most_columns),
            ir.select(depth > self.longest_stretch, self.most_states, 1 << 60),
            self.shape.columns if panel_axis(self.contraction.right) else self.shape.lanes,
        )
        sizes = self.sizes._replace(batch=self.sizes.batch * self.pieces, depth=depth)
        down, across = blocks.cut_result(sizes, self.shape, limits, threads, tuning)

        def task(piece: Expr, left: Expr, top: Expr, number: Expr) -> Body:
            ir.pool().location = self.contraction.reductions[0].location
            columns, depth = (
                across.part(left, self.most_columns),
                Cut(self.sizes.depth, 1, self.pieces),
            )
            return _Task(self, number, piece, down.part(top), columns, depth.part(piece)).body()

        # With the batch last, a thread cuts its block once for many small products.
        extents = [self.pieces, across.parts, down.parts, self.sizes.batch]
        tasks = replace(builder.foreach(extents, task), workers="cores", is_alternative=True)
        return [resources, tasks]


class _Task:
    """One block of the result, over one piece of the depth."""

    def __init__(
        self, product: Product, number: Expr, piece: Expr, rows: Span, columns: Span, depth: Span
    ) -> None:
        self.product, self.shape, self.contraction = product, product.shape, product.contraction
        self.number, self.piece, self.batch = number, piece, product.axes.batch.at(number)
        self.rows, self.columns, self.depth = rows, columns, depth
        types = [update.state.type for update in self.contraction.updates]
        self.states = builder.Scratch("running results", types, product.most_states)
        self.stretches = Cut(depth.length, 1, pieces(depth.length, product.longest_stretch))
        self.pitch = pieces(columns.length, self.shape.lanes) * self.shape.lanes

    def body(self) -> Body:
        product, arrays = self.product, self.states.allocate()

        def stretch(number: Expr) -> Body:
            start, length = self.stretches.part(number, product.longest_stretch)
            where = self.batch, product.axes.depth, self.depth.start + start, length
            part = Stretch(*where, product.words, product.most_steps)
            strip = Strip(self.contraction.left, part, self.shape)
            panels = Panels(self.contraction.right, part, self.shape, product.most_columns)
            arrays.extend(strip.allocations + panels.allocations)
            strips = pieces(self.rows.length, self.shape.rows)
            packing = when(
                product.edges.leave_some(self.rows, self.columns), panels.pack(*self.columns)
            )
            return [*packing, repeat(strips, partial(self._strip, strip, panels, number))]

        loop = repeat(self.stretches.parts, stretch)
        return [*arrays, loop]

    def _strip(self, strip: Strip, panels: Panels, stretch: Expr, number: Expr) -> Body:
        product, above = self.product, number * self.shape.rows
        rows = Span(self.rows.start + above, bounded(self.rows.length - above, self.shape.rows))
        # With one stretch, every strip can use the same states, which then stay in the L1 cache.
        origin = ir.select(self.stretches.parts > 1, above * self.pitch, 0)
        ends = Ends(self.contraction, product.axes.depth)
        states = States(
            ends, product.axes, self.batch, rows, self.columns, self.states, origin, self.pitch
        )
        finish = states.finish()
        if product.partials:
            aside = states.put_aside(product.partials, self.number, self.piece)
            finish = when(product.pieces > 1, aside, finish)
        work = strip.pack(*rows) + self._tiles(strip, panels, states, stretch.eq(0))
        has_terms = product.edges_of_depth.leave_some(
            rows, Span(strip.stretch.start, strip.stretch.length)
        )
        return [
            *when(stretch.eq(0), states.start(self.shape.rows)),
            *when(stretch.eq(0) | has_terms, work),
            *when(stretch.eq(self.stretches.parts - 1), states.repair(self.depth) + finish),
        ]

    def _tiles(self, strip: Strip, panels: Panels, states: States, is_first: Expr) -> Body:
        """Whole panels come first, and then single vectors."""
        shape, rows, zero, words = self.shape, states.rows, ir.const(0), self.product.words

        def tile(panel: Expr, skipped: Expr) -> Tile:
            edges = rows.length, self.columns.length - panel * shape.columns - skipped
            parts = (
                self.contraction,
                partial(strip.read, rows.start),
                lambda column, k: panels.read(self.columns.start, panel, skipped + column, k),
                self.states,
                lambda row, column: states.slot(row, panel * shape.columns + skipped + column),
                strip.stretch.steps,
                is_first,
                edges if self.product.tuning.skips_padding else None,
            )
            return TileOfWords(*parts, words, strip.sums.load) if words else Tile(*parts)

        def ahead(is_chosen: Expr) -> Ahead | None:
            """The next strip may share this one's cache sets, so at most one tile prefetches it."""
            prefetch = partial(strip.prefetch, rows.start + shape.rows, shape.rows)
            return None if strip.is_packed else Ahead(is_chosen & (whole < _MANY_PANELS), prefetch)

        def whole_panel(panel: Expr) -> Body:
            body = (own := tile(panel, zero)).run(zero, shape, ahead(panel.eq(whole - 1)))
            if shape.rows > _FEW_ROWS and shape.rows % _FEW_ROWS == 0:
                few, count = shape._replace(rows=_FEW_ROWS), pieces(rows.length, _FEW_ROWS)
                short = repeat(count, lambda number: own.run(number * _FEW_ROWS, few))
                body = when(rows.length > shape.rows - _FEW_ROWS, body, [short])
            columns = Span(
                self.columns.start + panel * shape.columns,
                builder.piece(self.columns.length, shape.columns, panel),
            )
            return when(self.product.edges.leave_some(rows, columns), body)

        def vector(number: Expr) -> Body:
            own, is_first_of_all = tile(whole, number * shape.lanes), whole.eq(0) & number.eq(0)
            return own.run(zero, shape._replace(vectors=1), ahead(is_first_of_all))

        whole, rest = self.pitch // shape.columns, self.pitch % shape.columns // shape.lanes
        body: Body = [repeat(whole, whole_panel)]
        if shape.vectors > 1:
            body += when(self.product.edges.leave_some(rows, self.columns), [repeat(rest, vector)])
        return body
