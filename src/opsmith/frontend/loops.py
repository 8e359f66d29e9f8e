"""`for` and `while`: parallel, in order or unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import BOOL
from ..language.errors import Mistake, NeedsConstant
from ..language.loops import ListOfRows, Range, Space, as_range
from ..language.number import truth, weak
from ..language.tensor import View
from .accumulation import Accumulator, finish_accumulator, start_accumulators
from .homes import Homes, Needs, NewNeeds, memories_in
from .iterators import each_item, taken
from .joins import Unavailable, Values, kind_of
from .liveness import live_names
from .recorder import Junction
from .source import assigned_names, site
from .translator import Jumps, Translator, handles

T = TypeVar("T")
Steps = Range | ListOfRows | None  # The body may change a list, so its length is read each time.

# A constant range this short is unrolled when its index picks from a tuple.
_SHORT_RANGE = 64


def rolled_or_unrolled(
    t: Translator,
    node: ast.expr,
    iterable: Any,
    rolled: Callable[[Callable[[Expr], None]], T],
    unrolled: Callable[[Iterable[Any]], T],
) -> T:
    """A range stays a loop, unless it is constant and its body needs the index at compile time.

    `rolled` reports its counter to the function that it is given.
    """
    key, outer, counters = (*t.path, site(node)), t.unrollable, 0
    t.hints.unrolled.discard(key)

    def counts_with(counter: Expr) -> None:
        nonlocal counters
        counters |= counter.depends
        if isinstance(iterable, range) and not iterable[_SHORT_RANGE:]:
            t.unrollable |= counter.depends

    if (isinstance(iterable, Space) or as_range(iterable) is not None) and not _is_empty(iterable):
        frame, values = t.frame, dict(t.frame.values)
        try:
            with t.tracer.attempt():
                return rolled(counts_with)
        except NeedsConstant as need:
            oldest_counter = counters & -counters  # No leaf before it can follow from it.
            if not isinstance(iterable, range) or need.depends < oldest_counter:
                raise
            frame.values = values
        finally:
            t.unrollable = outer
    t.hints.unrolled.add(key)
    t.point_at(node)
    return unrolled(each_item(iterable))


def _is_empty(iterable: Any) -> bool:
    return isinstance(iterable, range) and not iterable


@handles(ast.For)
def _for(t: Translator, node: ast.For) -> None:
    iterable = taken(t.evaluate(node.iter))
    if isinstance(iterable, Space):
        _foreach(t, node, iterable)
        return
    frame, outer = t.frame, t.frame.iterated
    if isinstance(iterable, ListOfRows):
        frame.values[holder := f"<the list of line {node.lineno}>"] = iterable
        frame.values = _in_order(t, node, iterable, lambda _: None)
        del frame.values[holder]
        return
    if type(iterable) not in (range, Range):
        frame.iterated |= memories_in([value for _, value in t.variables_read(node.iter, frame)])
    try:
        frame.values = rolled_or_unrolled(
            t,
            node.iter,
            iterable,
            lambda counts_with: _in_order(t, node, as_range(iterable), counts_with),
            lambda values: _unrolled(t, node, values),
        )
    finally:
        frame.iterated = outer


@handles(ast.While)
def _while(t: Translator, node: ast.While) -> None:
    t.frame.values = _in_order(t, node, None, lambda _: None)


def _iteration(
    t: Translator,
    body: list[ast.stmt],
    out: Junction | None,
    settled: Callable[[Values], Values] = dict,
) -> Values:
    frame, outer = t.frame, t.frame.jumps

    def run(following: Junction) -> Values:
        frame.jumps = Jumps(out, following, settled)
        try:
            return settled(t.execute(body))
        finally:
            frame.jumps = outer

    return t.tracer.block(run)


def name_counters(target: ast.expr, counters: list[Expr]) -> None:
    """Gives them the names of the loop's variables, for the IR's text and for `op.explain`."""
    variables = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
    extra, names = len(counters) - len(variables), list[str]()
    for variable in variables:
        name = ast.unparse(variable).lstrip("*")
        is_several = isinstance(variable, ast.Starred) or variable is target
        names += [f"{name}[{k}]" for k in range(extra + 1)] if extra and is_several else [name]
    for counter, name in zip(counters, names, strict=False):
        counter.value = name


def _bind_index(t: Translator, target: ast.expr, index: Any) -> None:
    """A loop's own variable may reuse the name of one outside the enclosing foreach."""
    shared = t.frame.shared
    t.frame.shared = shared - set(assigned_names([target]))
    t.assign(target, index)
    t.frame.shared = shared


def _in_order(
    t: Translator,
    node: ast.For | ast.While,
    steps: Steps,
    counts_with: Callable[[Expr], None],
) -> Values:
    before, needs = t.frame.values, t.loop_needs.setdefault((*t.path, node), Needs())
    if t.tracer.follows_numpy:
        results = live_names(t.frame.source.node)[node].after & set(assigned_names([node]))
        needs.peels |= any(isinstance(before.get(name), Unavailable | None) for name in results)

    def rest(remaining: Steps) -> Values:
        homes = Homes(t, node, needs)
        t.frame.values = homes.start
        return _repeated(t, node, remaining, counts_with, homes)

    def peeled(out: Junction) -> Values:
        """The first iteration stands apart, so that the others start from the types it gives."""
        t.frame.values = dict(before)
        if isinstance(node, ast.For) and isinstance(steps, Range):
            _bind_index(t, node.target, steps.at(ir.const(0)))
        t.frame.values = _iteration(t, node.body, out)
        return rest(steps.without_first() if isinstance(steps, Range) else None)

    while True:
        try:
            with t.tracer.attempt():
                return (
                    t.tracer.block(peeled) if needs.peels and _runs(t, node, steps) else rest(steps)
                )
        except NewNeeds as need:
            if need.args[0] is not needs:
                raise
            t.frame.values = before


def _runs(t: Translator, node: ast.For | ast.While, steps: Steps) -> bool:
    """Whether the loop certainly has a first iteration."""
    if isinstance(node, ast.For):
        return isinstance(steps, Range) and t.tracer.is_at_most(ir.const(1), steps.extent)
    holds = ir.const(False, BOOL)
    if assigned_names([node.test]):
        return False
    with t.tracer.nested("trial") as effects:
        holds = t.condition(node.test)
    return not effects and bool(t.tracer.decide(holds))


def _repeated(
    t: Translator,
    node: ast.For | ast.While,
    steps: Steps,
    counts_with: Callable[[Expr], None],
    homes: Homes,
) -> Values:
    frame, before = t.frame, t.frame.values
    names = assigned_names([node])
    start = {name: before[name] for name in names if name in before}

    def run(out: Junction) -> Values:
        def finish() -> Values:
            frame.values = dict(frame.values)
            t.tracer.leave(out, t.execute(node.orelse))

        def iteration(counter: Expr, carried: Values) -> Values:
            counts_with(counter)
            entered = frame.values = before | t.joined(node, carried, "head")
            t.point_at(node)
            if isinstance(node, ast.While):
                t.tracer.branch(t.condition(node.test), dict, finish)
                frame.values = entered
            elif isinstance(steps, ListOfRows):
                t.tracer.branch(truth(weak(counter) < steps.length), dict, finish)
                frame.values = entered
                _bind_index(t, node.target, steps[weak(counter)])
            else:
                assert steps is not None
                name_counters(node.target, [counter])
                _bind_index(t, node.target, steps.at(counter))
            return _iteration(t, node.body, out, homes.settled)

        given = repr([(name, kind_of(value)) for name, value in t.variables_read(node, frame)])
        known_types = t.loop_types.setdefault((*t.path, node, given), {})
        count = steps.extent if isinstance(steps, Range) else None
        last = t.tracer.loop(start, count, iteration, known_types)
        frame.values = before | t.joined(node, last, "head")
        return t.execute(node.orelse)

    after = t.tracer.block(run)
    for name in names:
        cause = f"`{name}` is assigned only inside a loop, which might not run"
        after.setdefault(name, Unavailable(Mistake(cause, "Give it a value before the loop.")))
    return t.joined(node, after)


def _unrolled(t: Translator, node: ast.For, values: Iterable[Any]) -> Values:
    def run(out: Junction) -> Values:
        for position, value in enumerate(values):
            with t.inside(t.frame, position):
                _bind_index(t, node.target, value)
                t.frame.values = t.joined(node, _iteration(t, node.body, out), "tail")
        return t.execute(node.orelse)

    return t.joined(node, t.tracer.block(run))


def _foreach(t: Translator, node: ast.For, space: Space) -> None:
    if node.orelse:
        raise Mistake("a foreach cannot have an else", "Put those statements after the loop.")
    frame = t.frame
    saved = frame.values, frame.shared, frame.returns
    readable = {name for name, value in frame.values.items() if not isinstance(value, Unavailable)}
    accumulated = {name for name, value in frame.values.items() if isinstance(value, Accumulator)}
    shared = (readable | accumulated) - set(assigned_names([node.target]))
    accumulators = start_accumulators(t, node, shared & readable)

    def run(indices: list[Expr]) -> None:
        frame.values, frame.returns = frame.values | accumulators, None
        frame.shared = frozenset(shared)
        name_counters(node.target, indices)
        t.assign(node.target, space.at(indices))
        _iteration(t, node.body, None)

    try:
        loop = t.tracer.foreach([axis.extent for axis in space.axes], run)
    finally:
        frame.values, frame.shared, frame.returns = saved
    arrays = {name for name in shared if isinstance(frame.values[name], View)}  # `+=` keeps them
    for name in set(assigned_names([node])) - (accumulated & shared) - arrays:
        frame.values[name] = Unavailable(
            Mistake(
                f"`{name}` is private to the iterations of the foreach on line {node.lineno}",
                "Store it in a tensor, or combine the iterations with a reduction like om.sum.",
            )
        )
    totals = {name: finish_accumulator(t, loop, own) for name, own in accumulators.items()}
    frame.values |= t.joined(node, totals)


@handles(ast.Break, ast.Continue)
def _jump(t: Translator, node: ast.Break | ast.Continue) -> None:
    jumps = t.frame.jumps
    assert jumps is not None, "Python itself refuses a jump outside a loop"
    target = jumps.out if isinstance(node, ast.Break) else jumps.next
    if target is None:
        raise Mistake(
            "cannot break out of a foreach, whose iterations run in any order",
            "Use `continue` to end one iteration, or loop over a range.",
        )
    values = t.frame.values
    t.tracer.leave(target, jumps.settled(values) if target is jumps.next else values)
