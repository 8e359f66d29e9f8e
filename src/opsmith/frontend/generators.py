"""Generator expressions: the terms of a reduction, or sequences built at compile time."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..ir import expr as ir
from ..ir import nodes
from ..ir.expr import Expr
from ..language import reductions
from ..language.errors import Mistake, NeedsConstant
from ..language.loops import MAX_UNROLL, Space, as_range, too_long
from ..language.number import Number, truth, type_of
from ..language.reductions import Reduction
from ..language.vector import Vector
from .joins import Values
from .loops import rolled_or_unrolled
from .source import site
from .translator import Frame, Translator, handles, items

Comprehension = ast.GeneratorExp | ast.ListComp


def _scope(t: Translator) -> Frame:
    outer = t.frame
    return replace(outer, local_names=frozenset(), parent=outer, values={}, shared=frozenset())


@handles(ast.GeneratorExp, ast.ListComp)
def _expand(t: Translator, node: Comprehension) -> Any:
    values: list[Any] = []

    def visit(depth: int) -> None:
        if depth == len(node.generators):
            values.append(t.evaluate(node.elt))
            if len(values) > MAX_UNROLL:
                raise too_long()
            return
        clause = node.generators[depth]
        t.hints.unrolled.add((*t.path, site(clause.iter)))
        iterable = t.evaluate(clause.iter)
        try:
            found = items(iterable)
        except NeedsConstant as need:
            need.cause = "the length of this sequence must be known at compile time"
            need.remedy = (
                "To combine its items, give a generator straight to om.sum, om.max and so on."
            )
            raise
        for position, item in enumerate(found):
            with t.inside(t.frame, position):
                t.assign(clause.target, item)
                if all(Number([t.condition(test)]).known("this filter") for test in clause.ifs):
                    visit(depth + 1)

    with t.inside(_scope(t)):
        visit(0)
    return values if isinstance(node, ast.ListComp) else tuple(values)


def reduce_generator(t: Translator, reduction: Reduction, node: ast.GeneratorExp) -> Any:
    simple = len(node.generators) == 1 and not node.generators[0].ifs
    if reduction.finds_position and not simple:
        raise Mistake(
            f"{reduction!r} takes a generator with one `for` and no `if`",
            "To skip a term, give it a value that cannot win, such as om.inf. For several "
            "axes, om.foreach(shape) gives the row-major position.",
        )
    with t.inside(_scope(t)):
        if reduction.needs_terms and not simple:
            found = _Terms(t, reductions.any, node, lambda: True).combine(0)
            reduction.require_terms(truth(found))
    with t.inside(_scope(t)):
        result = _Terms(t, reduction, node, lambda: t.evaluate(node.elt), simple).combine(0)
    return reduction.fold([]) if result is None else result


class _Terms:
    """Combines a generator's terms, a clause at a time. None stands for no terms at all."""

    def __init__(
        self,
        t: Translator,
        reduction: Reduction,
        node: ast.GeneratorExp,
        term: Callable[[], Any],
        checks_length: bool = False,
    ) -> None:
        self.t, self.reduction, self.clauses, self.term = t, reduction, node.generators, term
        self.checks_length = checks_length
        self.location = t.pool.location

    def combine(self, depth: int) -> Any:
        if depth == len(self.clauses):
            return self.reduction.as_term(self.term())
        node = self.clauses[depth].iter
        iterable = self.t.evaluate(node)
        return rolled_or_unrolled(
            self.t,
            node,
            iterable,
            lambda counts_with: self._loop(depth, iterable, counts_with),
            lambda values: self._unrolled(depth, values),
        )

    def _item(self, depth: int, item: Any) -> Any:
        t, clause, inner = self.t, self.clauses[depth], None
        t.assign(clause.target, item)
        tests = [lambda test=test: t.condition(test) for test in clause.ifs]

        def kept() -> Values:
            nonlocal inner
            inner = self.combine(depth + 1)
            return {"": inner}

        def skipped() -> Values:
            return {"": None if inner is None else self.reduction.identity(type_of(inner))}

        holds = t.tracer.short_circuit(tests, stop_at=False) if tests else truth(True)
        return t.tracer.branch(holds, kept, skipped)[""]

    def _unrolled(self, depth: int, values: list[Any]) -> Any:
        terms = []
        for position, item in enumerate(values):
            with self.t.inside(self.t.frame, position):
                terms.append(self._item(depth, item))
        self.t.pool.location = self.location
        terms = [term for term in terms if term is not None]
        return self.reduction.fold(terms) if terms else None

    def _loop(self, depth: int, iterable: Any, counts_with: Callable[[Expr], None]) -> Any:
        steps, tracer = as_range(iterable), self.t.tracer
        space = iterable if steps is None else Space((steps,), gives_tuples=False)
        extents = [axis.extent for axis in space.axes]
        self.t.pool.location = self.location
        if self.checks_length:
            self.reduction.require_terms(ir.all_of(extent > 0 for extent in extents))
        term = None

        def run(indices: list[Expr]) -> None:
            nonlocal term
            for index in indices:
                counts_with(index)
            term = self._item(depth, space.at(indices))
            self.t.pool.location = self.location
            if isinstance(term, Vector):
                raise NeedsConstant("the range of a reduction of vectors", ir.dependencies(indices))
            if term is not None:
                tracer.emit(nodes.Yield(list(term.parts)))

        loop = tracer.foreach(extents, run)
        inside = nodes.walk([loop])
        loop.ordered = steps is not None and any(
            isinstance(s, nodes.Store | nodes.Atomic) for s in inside
        )
        if term is None:
            return None
        type, weak = self.reduction.result_type(type_of(term))
        bounds = (0, type.highest - 1) if self.reduction.finds_position else None
        loop.reduction = self.reduction.name
        loop.results = [ir.leaf(type.component, bounds=bounds) for _ in range(type.components)]
        return Number(loop.results, weak)
