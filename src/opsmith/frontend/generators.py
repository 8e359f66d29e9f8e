"""Generator expressions: the terms of a reduction, or sequences built at compile time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..language import reductions
from ..language.errors import Lesson, Mistake, NeedsConstant
from ..language.loops import Range, Space, as_range
from ..language.number import Number, result_of, truth, type_of
from ..language.reductions import Reduction
from ..language.tensor import View
from ..language.vector import Vector
from .iterators import OneShot, each_item, items, taken
from .joins import Values
from .lists.changes import new_list
from .loops import name_counters, rolled_or_unrolled
from .source import Site, site
from .translator import Frame, Translator, handles, leaves_of

Comprehension = ast.GeneratorExp | ast.ListComp

_SHORT = 8  # A list of up to this many items is worth a specialisation.


class Generator:
    """A comprehension's items. As in Python, only its first iterable is evaluated at once."""

    def __init__(self, t: Translator, node: Comprehension) -> None:
        self.t, self.node, self.frame, self.path = t, node, t.frame, t.path
        self.first = t.evaluate(node.generators[0].iter)

    def scope(self) -> Frame:
        outer = self.frame
        return replace(outer, local_names=frozenset(), parent=outer, values={}, shared=frozenset())

    def iterable(self, depth: int) -> Any:
        return taken(self.t.evaluate(self.node.generators[depth].iter) if depth else self.first)

    def __iter__(self) -> Iterator[Any]:
        return self._items(self.scope(), self.path, 0)

    def _items(self, scope: Frame, path: Site, depth: int) -> Iterator[Any]:
        """Other code runs between the items, so the scope is entered anew for each."""
        t = self.t
        if depth == len(self.node.generators):
            with t.at(scope, path):
                item = t.evaluate(self.node.elt)
            yield item
            return
        clause = self.node.generators[depth]
        t.hints.unrolled.add((*path, site(clause.iter)))
        with t.at(scope, path):
            iterable = self.iterable(depth)
        for position, item in enumerate(_of_known_length(iterable)):
            with t.at(scope, (*path, position)):
                t.assign(clause.target, item)
                kept = all(Number([t.condition(test)]).known("this filter") for test in clause.ifs)
            if kept:
                yield from self._items(scope, (*path, position), depth + 1)


def _of_known_length(iterable: Any) -> Iterator[Any]:
    try:
        yield from each_item(iterable)
    except NeedsConstant as need:
        if isinstance(iterable, Range | View):
            need.cause = "the length of this sequence must be known at compile time"
            need.remedy = (
                "To combine its items, give a generator straight to om.sum, om.max and so on, "
                "with no other generator, list or loop between them."
            )
        raise


@handles(ast.ListComp)
def _list(t: Translator, node: ast.ListComp) -> Any:
    """Under NumPy's rules, one that is long or that filters by data is built by a loop."""
    generator, origin = Generator(t, node), ("comprehension", t.pool.location)
    if not t.tracer.follows_numpy:
        return new_list(t.tracer, items(generator))
    generator.first = taken(generator.first)
    steps = as_range(generator.first)
    is_short = (
        steps is None
        or steps.extent.is_const
        or t.tracer.is_at_most(steps.extent, ir.const(_SHORT))
    )
    if origin in t.tracer.lessons or not is_short:
        return _appended(t, node, generator)
    try:
        return new_list(t.tracer, items(generator))
    except NeedsConstant:
        raise Lesson({origin: "a loop"}) from None


def _appended(t: Translator, node: ast.ListComp, generator: Generator) -> Any:
    scope = generator.scope()
    scope.source = replace(scope.source, node=_as_function(node))
    scope.values = {"<items>": generator.first, "<list>": (made := new_list(t.tracer, []))}
    with t.inside(scope, None):
        t.execute(scope.source.node.body)  # type: ignore[arg-type]
    return made


@lru_cache(maxsize=256)
def _as_function(node: ast.ListComp) -> ast.FunctionDef:
    """Its loops, written out."""
    method = ast.Attribute(ast.Name("<list>", ast.Load()), "append", ast.Load())
    body: ast.stmt = ast.Expr(ast.Call(method, [node.elt], []))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        is_first = clause is node.generators[0]
        source = ast.Name("<items>", ast.Load()) if is_first else clause.iter
        body = ast.copy_location(ast.For(clause.target, source, [body], []), clause.iter)
    function: Any = ast.parse("def _(): pass").body[0]
    function.body = [body]
    return ast.fix_missing_locations(function)  # type: ignore[no-any-return]


@handles(ast.GeneratorExp)
def _generator(t: Translator, node: ast.GeneratorExp) -> OneShot:
    return OneShot(t.tracer, Generator(t, node))


def reduce_generator(reduction: Reduction, generator: Generator) -> Any:
    t, node = generator.t, generator.node
    simple = len(node.generators) == 1 and not node.generators[0].ifs
    if reduction.finds_position and not simple:
        raise Mistake(
            f"{reduction!r} takes a generator with one `for` and no `if`",
            "To skip a term, give it a value that cannot win, such as om.inf. For several "
            "axes, om.foreach(shape) gives the row-major position.",
        )
    if reduction.needs_terms and not simple:
        spent = t.tracer.spent
        with t.at(generator.scope(), generator.path):
            found = _Terms(generator, reductions.any, lambda: True).combine(0)
        reduction.require_terms(truth(found))
        t.tracer.spent = spent
    with t.at(generator.scope(), generator.path):
        result = _Terms(generator, reduction, lambda: t.evaluate(node.elt), simple).combine(0)
    return reduction.fold([]) if result is None else result


class _Terms:
    """Combines a generator's terms, a clause at a time. None stands for no terms at all."""

    def __init__(
        self,
        generator: Generator,
        reduction: Reduction,
        term: Callable[[], Any],
        checks_length: bool = False,
    ) -> None:
        self.generator, self.reduction, self.term = generator, reduction, term
        self.t, self.clauses = generator.t, generator.node.generators
        self.checks_length = checks_length
        self.location = self.t.pool.location

    def combine(self, depth: int) -> Any:
        if depth == len(self.clauses):
            return self.reduction.as_term(self.term())
        node, iterable = self.clauses[depth].iter, self.generator.iterable(depth)
        return rolled_or_unrolled(
            self.t,
            node,
            iterable,
            lambda counts_with: self._loop(depth, iterable, counts_with),
            lambda values: self._unrolled(depth, values),
        )

    def _item(self, depth: int, item: Any, is_first: Expr) -> Any:
        t, clause, inner = self.t, self.clauses[depth], None
        t.assign(clause.target, item)
        tests = [lambda test=test: t.condition(test) for test in clause.ifs]

        def kept() -> Values:
            nonlocal inner
            inner = self.combine(depth + 1)
            if depth + 1 == len(self.clauses):
                inner = self.reduction.in_turn(inner, None if depth or tests else is_first)
            return {"": inner}

        def skipped() -> Values:
            return {"": None if inner is None else self.reduction.identity(inner)}

        holds = t.tracer.short_circuit(tests, stop_at=False) if tests else truth(True)
        return t.tracer.branch(holds, kept, skipped)[""]

    def _unrolled(self, depth: int, values: Iterable[Any]) -> Any:
        terms = []
        for position, item in enumerate(values):
            with self.t.inside(self.t.frame, position):
                terms.append(self._item(depth, item, truth(position == 0)))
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
            name_counters(self.clauses[depth].target, indices)
            term = self._item(depth, space.at(indices), ir.all_of(k.eq(0) for k in indices))
            self.t.pool.location = self.location
            if any(isinstance(number, Vector) for number in leaves_of(term)):
                raise NeedsConstant("the range of a reduction of vectors", ir.dependencies(indices))
            if isinstance(term, View):
                raise NeedsConstant("the range of a sum of arrays", ir.dependencies(indices))
            if term is not None:
                tracer.emit(nodes.Yield([x for number in leaves_of(term) for x in number.parts]))

        loop = tracer.foreach(extents, run)
        loop.ordered = steps is not None and bool(walks.find([loop], nodes.Store, nodes.Atomic))
        return None if term is None else self._result(loop, term)

    def _result(self, loop: nodes.Foreach, term: Any) -> Any:
        """Gives the loop a reduction for each number in the term."""
        if isinstance(term, tuple):
            return tuple(self._result(loop, item) for item in term)
        result_type = self.reduction.result_type(type_of(term))
        type = result_type.type
        bounds = (0, type.highest - 1) if self.reduction.finds_position else None
        results = [ir.leaf(type.component, bounds=bounds) for _ in range(type.components)]
        loop.combiners += (nodes.Combiner(self.reduction.name, type.components),)
        loop.results += results
        return result_of(results, result_type, term)
