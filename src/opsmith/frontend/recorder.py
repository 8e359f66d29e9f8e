"""The part of the tracer that records control flow and checks, and merges values at joins."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, NoReturn

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.builder import index_below
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.location import Location
from ..ir.nodes import Body, Buffer, Program
from ..ir.types import I64, MAX_SIZE
from ..language.errors import Mistake, NeedsConstant, Retry, located
from ..language.machine import INDEX_MESSAGE, Machine, Processor
from ..language.number import Number, truth
from ..language.tensor import View, size_expr
from . import failures
from .assumptions import Assumptions
from .definition import Definition
from .joins import Merging, Values, after_moves, merge_all, number_types, outline, with_types

# A branch whose arms only compute, at no more than this cost, becomes selects.
_SELECT_COST = 24
MAX_STEPS = 20_000  # statements and expressions evaluated, over all inlining and unrolling
_MAX_STEPS_WITH_TRIALS = 5 * MAX_STEPS
_SPARE_TRIALS = 8  # of a loop's body, beyond one for each value that it carries


class Unreachable(Exception):
    """The path being traced has ended, in a jump or an error."""


@dataclass
class Junction:
    """The end of a block, and the paths that have reached it."""

    block: nodes.Block
    exits: list[nodes.Exit] = field(default_factory=list)
    paths: list[Values] = field(default_factory=list)
    spent: frozenset[object] = frozenset()  # the iterators that any of them has used


class Conditions(NamedTuple):
    """What decides whether a point is reached."""

    constructs: list[str]
    exits: dict[nodes.Block, int]  # so far, from each block around it


class Recorder(Machine[View]):
    def __init__(self, program: Program, processor: Processor) -> None:
        self.program, self.processor = program, processor
        self.body = program.body
        self.checked = True
        self.unchecked = set[str]()  # These operators were traced without bounds checks.
        self.static_checks: Body = []
        self.assumptions = Assumptions(program, self.static)
        self.spent: frozenset[object] = frozenset()  # the iterators that some path here has used
        self.open_junctions: list[Junction] = []
        self._steps = self._steps_with_trials = 0
        self._within: list[str] = []  # the constructs around what is being traced
        self._local_bytes = 0
        self._open_ranges: dict[int, tuple[Location, Body]] = {}
        self._known: dict[Any, Any] = {}  # loads and checks that every path here has made
        self._stores = Counter[Buffer]()

    def emit(self, statement: nodes.Statement) -> None:
        self.body.append(statement)
        if isinstance(statement, nodes.Store | nodes.Atomic):
            self._stores[statement.buffer] += 1

    def count_step(self) -> None:
        self._steps += 1
        self._steps_with_trials += 1
        if self._steps > MAX_STEPS:
            raise Mistake(
                f"this operator is too large: unrolled and inlined, it passes {MAX_STEPS} nodes",
                "Loop over a range in place of a long tuple, or split the operator.",
            )
        if self._steps_with_trials > _MAX_STEPS_WITH_TRIALS:
            raise Mistake(
                "this operator is too large: finding the types that its loops carry takes too long",
                "Give those numbers their types from the start, as in total = om.float32(0).",
            )

    @contextmanager
    def nested(self, construct: str, is_apart: bool = False) -> Iterator[Body]:
        """Collect statements, until they or their path end. Those `is_apart` go elsewhere."""
        saved, known = (self.body, self._known, self._within), {} if is_apart else dict(self._known)
        self.body, self._known, self._within = [], known, [*self._within, construct]
        try:
            with suppress(Unreachable):
                yield self.body
            self._check_ranges_are_closed()
        finally:
            self.body, self._known, self._within = saved

    @contextmanager
    def by_rules_of(self, definition: Definition) -> Iterator[None]:
        saved = self.checked, self.follows_numpy, self.infers_constants
        self.checked, self.follows_numpy = definition.checked, definition.follows_numpy
        if not definition.checked:
            self.unchecked.add(definition.name)
        self.infers_constants = definition.infers
        self.program.strict |= definition.strict
        try:
            yield
        finally:
            self.checked, self.follows_numpy, self.infers_constants = saved

    @property
    def loop_depth(self) -> int:
        return sum(construct in ("loop", "foreach", "kernel") for construct in self._within)

    @property
    def constructs(self) -> list[str]:
        """The loops and branches around what is being traced."""
        return [construct for construct in self._within if construct != "block"]

    def conditions(self) -> Conditions:
        return Conditions(
            self.constructs, {own.block: len(own.exits) for own in self.open_junctions}
        )

    def is_certain_since(self, earlier: Conditions | None) -> bool:
        """Whether every path that was there gets here, and once only."""
        now = self.conditions()
        if earlier is None or earlier.constructs != now.constructs:
            return False
        return all(earlier.exits.get(block, 0) == count for block, count in now.exits.items())

    def note_within(self, iterated: object) -> None:
        """The rest of this loop's body has an item of that."""
        self._known["within", id(iterated)] = []

    def is_within(self, iterated: object) -> bool:
        return ("within", id(iterated)) in self._known

    @contextmanager
    def attempt(self, failure: type[Mistake] = NeedsConstant) -> Iterator[None]:
        """Undoes what was emitted if it fails so, or must be traced again."""
        length, known, local_bytes = len(self.body), dict(self._known), self._local_bytes
        ranges, spent, steps = dict(self._open_ranges), self.spent, self._steps
        try:
            yield
        except (failure, Retry):
            del self.body[length:]
            self._known, self._local_bytes, self._open_ranges = known, local_bytes, ranges
            self.spent, self._steps = spent, steps
            raise

    # Control flow

    @contextmanager
    def calling(self, name: str, operator: object) -> Iterator[None]:
        """Makes a `Call` of what is emitted meanwhile."""
        start, call = len(self.body), nodes.Call(name=name, operator=operator)
        yield
        if body := self.body[start:]:
            call.bodies, self.body[start:] = [body], [call]

    def leave(self, junction: Junction, values: Values) -> NoReturn:
        junction.exits.append(nodes.Exit(target=junction.block))
        junction.paths.append(dict(values))
        junction.spent |= self.spent
        self.emit(junction.exits[-1])
        raise Unreachable

    def block(self, run: Callable[[Junction], Values]) -> Values:
        """Trace `run`, which may `leave` early, and merge the values of all ways out."""
        junction, first_leaf = Junction(nodes.Block()), self.program.pool.leaves
        with self.nested("block") as body:
            self.open_junctions.append(junction)
            try:
                self.leave(junction, run(junction))
            finally:
                self.open_junctions.pop()
        self.spent = junction.spent
        if junction.exits == body[-1:]:
            self.body += body[:-1]
            return junction.paths[0]
        return self._close(junction, body, first_leaf)

    def _close(self, junction: Junction, body: Body, first_leaf: int) -> Values:
        junction.block.bodies = [body]
        self.emit(junction.block)
        # A discarded trial of a loop may have left exits that are no longer in the program.
        present = set(walks.walk(body))
        ways = [
            way for way in zip(junction.exits, junction.paths, strict=True) if way[0] in present
        ]
        if not ways:
            raise Unreachable

        @cache
        def column(exprs: tuple[Expr, ...], _: Merging) -> Expr:
            if len(set(exprs)) == 1 and exprs[0].depends < 1 << first_leaf:
                return exprs[0]
            for (exit, _path), expr in zip(ways, exprs, strict=True):
                exit.args.append(expr)
            bounds = min(e.lo for e in exprs), max(e.hi for e in exprs)
            junction.block.results.append(ir.leaf(exprs[0].type, bounds=bounds))
            return junction.block.results[-1]

        return merge_all([path for _, path in ways], column)

    def branch(
        self, holds: Expr, then: Callable[[], Values], other: Callable[[], Values]
    ) -> Values:
        """Trace the arms that can run, and merge what they give."""
        if holds.is_const:
            return then() if holds.value else other()
        pool = self.program.pool
        junction, first_leaf, first_expr = Junction(nodes.Block()), pool.leaves, pool.created
        statement, spent = nodes.If([holds]), self.spent
        for arm, condition in (then, holds), (other, ~holds):
            self.spent = spent
            with self.nested("branch") as body, self.assumptions.within([], [condition]):
                self.leave(junction, arm())
            statement.bodies.append(body)
        self.spent = junction.spent
        if len(junction.exits) == 1:
            self._after_ended_arm(statement, junction.exits[0])
            return junction.paths[0]
        if statement.bodies == [[exit] for exit in junction.exits]:
            selects: list[Expr] = []

            def column(exprs: tuple[Expr, ...], _: Merging) -> Expr:
                selects.append(ir.select(holds, *exprs))
                return selects[-1]

            merged = merge_all(junction.paths, column)
            if cost(ir.operations(selects, lambda e: e.serial <= first_expr)) <= _SELECT_COST:
                return merged
        return self._close(junction, [statement], first_leaf)

    def short_circuit(self, tests: Sequence[Callable[..., Expr]], stop_at: bool) -> Expr:
        """`or`, which stops at True, or `and`, of conditions that are traced only if reached."""
        first = tests[0]()
        if len(tests) == 1:
            return first
        rest = self.branch(
            ~first if stop_at else first,
            lambda: {"": Number([self.short_circuit(tests[1:], stop_at)])},
            lambda: {"": stop_at},
        )
        # Naming the first test again lets bounds proofs see it.
        return first | truth(rest[""]) if stop_at else first & truth(rest[""])

    def _after_ended_arm(self, statement: nodes.If, survivor: nodes.Exit) -> None:
        """One arm jumps or raises, so the other simply carries on after it."""
        (holds,), (ended, rest) = statement.args, statement.bodies
        if ended[-1] is survivor:
            holds, ended, rest = ~holds, rest, ended
        if len(ended) == 1 and walks.always_fails(ended[0]):
            ended[0].args[0] = ~holds
            self.emit(ended[0])
        else:
            self.emit(nodes.If([holds], bodies=[ended, []], location=statement.location))
        self.body += rest[:-1]

    def loop(
        self,
        start: Values,
        count: Expr | None,
        run: Callable[[Expr, Values], Values],
        known_types: Values,
    ) -> Values:
        """Trace `run(counter, values)`, which gives the next values, until their types settle.

        It gives the values after `count` iterations. Without a count, only an exit ends the loop.
        `known_types` has the types that settled when this loop was last traced on such values, and
        is given them otherwise. Without it, each loop of a nest would double the trials.
        """
        location, local_bytes, steps = self.program.pool.location, self._local_bytes, self._steps
        expected = {name: with_types(start[name], known_types.get(name)) for name in start}
        header, carried, columns = self._carry(start, expected)
        if count is not None and count.hi <= 0:
            return {name: with_types(start[name], number_types(header[name])) for name in start}
        spent, trials = self.spent, 0
        while (trials := trials + 1) <= _SPARE_TRIALS + len(carried):
            self._local_bytes, self._steps = local_bytes, steps
            counter = ir.leaf(I64, "k", (0, I64.highest - 1 if count is None else count.hi))
            following, axes = None, [] if count is None else [(counter, count)]
            with self.nested("loop") as body, self.assumptions.within(axes, []):
                following = run(counter, header)
            self.spent |= spent
            last, results, columns = self._carry(
                start, expected if following is None else following
            )
            if following is not None:
                if outline(list(last.values()), results) != outline(list(header.values()), carried):
                    expected = after_moves(header, following)
                    header, carried, columns = self._carry(start, expected)
                    continue
                body.append(nodes.Yield([value for _, value in columns], location=location))
                known_types.update({name: number_types(value) for name, value in header.items()})
            firsts, params = [first for first, _ in columns], [counter, *carried]
            if count is None:
                self.emit(nodes.Loop(firsts, [], params, [body], location))
                raise Unreachable
            self.emit(nodes.For([*firsts, count], results, params, [body], location))
            return last
        raise Mistake(
            "the types in this loop never settle",
            "A tensor that it allocates cannot pass to the next iteration: make two before the "
            "loop, and swap them. If it carries only numbers, cast them.",
        )

    def _carry(
        self, start: Values, then: Values
    ) -> tuple[Values, list[Expr], list[tuple[Expr, ...]]]:
        leaves: list[Expr] = []
        columns: list[tuple[Expr, ...]] = []
        sizes: dict[tuple[Expr, ...], Expr] = {}  # Those that always agree share a leaf.

        def column(exprs: tuple[Expr, ...], merging: Merging) -> Expr:
            if exprs[0] is exprs[1] and merging != "always":
                return exprs[0]
            if merging == "size" and exprs in sizes:
                return sizes[exprs]
            columns.append(exprs)
            if merging == "size":
                most = MAX_SIZE if max(size.hi for size in exprs) <= MAX_SIZE else I64.highest
                sizes[exprs] = ir.leaf(I64, bounds=(0, most))
            leaves.append(sizes[exprs] if merging == "size" else ir.leaf(exprs[0].type))
            return leaves[-1]

        paths = [start, {name: then[name] for name in start}]
        return merge_all(paths, column, carried=True), leaves, columns

    def foreach(self, extents: list[Expr], run: Callable[[list[Expr]], None]) -> nodes.Foreach:
        indices = list(map(index_below, extents))
        statement = nodes.Foreach(extents, params=indices)
        with self.nested("foreach") as body, self.assumptions.within(walks.axes(statement), []):
            run(indices)
        statement.bodies = [body]
        self.emit(statement)
        return statement

    # Ranges for the simulator

    def start_range(self, id: int) -> None:
        if id in self._open_ranges:
            raise Mistake(f"range {id} is already open", "Stop it first, or use another id.")
        self._open_ranges[id] = self.program.pool.location, self.body

    def stop_range(self, id: int) -> None:
        (start, body), stop = self._open_ranges.pop(id, (None, None)), self.program.pool.location
        if start is None or body is not self.body:
            raise Mistake(
                f"range {id} was not started in this block",
                f"Put om.trace_start({id}) before it, in the same function, loop and branch.",
            )
        self.program.ranges.append(nodes.Range(id, stop.file, start.line, stop.line))

    def _check_ranges_are_closed(self) -> None:
        for id, (start, body) in self._open_ranges.items():
            if body is self.body:
                remedy = f"Put om.trace_stop({id}) after it, in the same function, loop and branch."
                raise Mistake(f"range {id} is left open", remedy).at(start)

    # Checks

    def _failure(
        self, exprs: list[Expr], exception: Callable[[list[Any]], BaseException], explicit: bool
    ) -> nodes.Failure:
        known, location = self.program.failures, self.program.pool.location
        types = [expr.type for expr in exprs]
        known.append(nodes.Failure(len(known), location, types, exception, explicit))
        return known[-1]

    def fail_unless(self, holds: Expr, exception: failures.Deferred, explicit: bool) -> None:
        if holds.equals(True) or holds in self._known:
            return
        if not explicit:  # its message may need data, and then plan would not make the check
            self._known[holds] = []
        exprs, rebuild = failures.split(exception)
        self.emit(nodes.Check([holds, *exprs], failure=self._failure(exprs, rebuild, explicit)))
        if holds.equals(False):
            raise Unreachable

    def check(self, holds: Expr, error: type[Exception], message: str, *details: Any) -> None:
        location = self.program.pool.location

        def exception(*known: Any) -> Exception:
            return located(error, message.format(*known), location)

        self.fail_unless(holds, failures.Deferred(exception, details), explicit=False)

    def check_index(self, index: Expr, view: View, axis: int) -> None:
        size, location, name = size_expr(view.shape[axis]), self.program.pool.location, view.name
        if not self.checked or (index, size) in self._known:
            return
        self._known[index, size] = []

        def exception(values: list[Any]) -> Exception:
            message = INDEX_MESSAGE.format(values[0], axis, name, tuple(values[2:]))
            return located(IndexError, message, location)

        args = [index, size, *map(size_expr, view.shape)]
        self.emit(nodes.Bounds(args, failure=self._failure(args, exception, explicit=False)))

    def note_rounding(self, result: Expr, text: str) -> None:
        self.program.roundings[self.program.pool.location, result] = text

    def static(self, value: Expr) -> Any:
        if value.depends & ~self.program.parameters:
            raise Mistake(
                "om.static takes what follows from sizes and scalar parameters alone",
                "It cannot depend on tensor data, or on a value that a loop computes.",
            )
        (known,) = ir.substitute([value], self.program.samples)
        failure = nodes.Failure(nodes.RESPECIALISE, self.program.pool.location, [], RuntimeError)
        holds = value.eq(known) if known.value == known.value else value.ne(value)
        self.static_checks.append(nodes.Check([holds], failure=failure))
        return known.value
