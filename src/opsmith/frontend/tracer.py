"""The machine that records what a kernel does as IR statements. It knows no Python syntax."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NoReturn, TypeVar

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.builder import index_below
from ..ir.cost import cost
from ..ir.expr import Expr
from ..ir.indices import Element
from ..ir.location import Location
from ..ir.nodes import Body, Buffer, Program
from ..ir.types import BOOL, I64, MAX_SIZE, Type
from ..language.arrays.core import copied
from ..language.dtypes import loaded
from ..language.errors import Lesson, Mistake, NeedsConstant, Retry, located
from ..language.machine import INDEX_MESSAGE, AtomicOp, Machine, Place, Processor
from ..language.memory import MAX_LOCAL_BYTES, require_room
from ..language.number import Number, truth, weak
from ..language.tensor import Size, View, size_expr
from . import failures
from .assumptions import Assumptions
from .definition import Definition
from .joins import Merging, Values, after_moves, merge_all, number_types, outline, with_types
from .layouts import lay_out_like

# A branch whose arms only compute, at no more than this cost, becomes selects.
_SELECT_COST = 24
MAX_STEPS = 20_000  # statements and expressions evaluated, over all inlining and unrolling
_MAX_STEPS_WITH_TRIALS = 5 * MAX_STEPS
_SPARE_TRIALS = 8  # of a loop's body, beyond one for each value that it carries
UNNAMED = "result"
T = TypeVar("T")


class Unreachable(Exception):
    """The path being traced has ended, in a jump or an error."""


@dataclass
class Junction:
    """The end of a block, and the paths that have reached it."""

    block: nodes.Block
    exits: list[nodes.Exit] = field(default_factory=list)
    paths: list[Values] = field(default_factory=list)
    spent: frozenset[object] = frozenset()  # the iterators that any of them has used


@dataclass
class Temporary:
    """An array that array code has made."""

    fill: nodes.Foreach | None = None  # Its last statement stores the element at its indices.
    imitates: str = ""  # what it stands for, if NumPy would have given a view
    is_snapshot: bool = False  # Python would keep the array itself, and see later stores to it.
    moves: set[nodes.Statement] = field(default_factory=set)  # the loops that rebind a home


def whole_view(buffer: Buffer, shape: tuple[Size, ...]) -> View:
    view = View.of(buffer, buffer.number, buffer.type, shape, writable=buffer.role != "input")
    return replace(view, name=buffer.name)


class Tracer(Machine[View]):
    def __init__(self, program: Program, processor: Processor, lessons: dict[Any, Any]) -> None:
        self.program, self.processor, self.lessons = program, processor, lessons
        self.doubts: dict[nodes.Failure, Lesson] = {}  # the checks that must be proved
        self.open_junctions: list[Junction] = []
        self.body = program.body
        self.checked = True
        self.allocations: list[Buffer] = []
        self.strides_of_allocation: dict[int, list[Expr]] = {}  # those that `out=` replaces
        self.keeps_layouts = False  # whether order="K" has any effect
        self.static_checks: Body = []
        self.spent: frozenset[object] = frozenset()  # the iterators that some path here has used
        self._steps = self._steps_with_trials = 0
        self._within: list[str] = []  # the constructs around what is being traced
        self._shared_bytes = 0
        self.buffer_count = 0
        self.assumptions = Assumptions(program, self.static)
        self.temporaries: dict[Buffer, Temporary] = {}
        self.origins: dict[Any, tuple[Any, ...]] = {}  # what each home first held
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

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo what was emitted if a value turns out to be needed at compile time."""
        length, known, local_bytes = len(self.body), dict(self._known), self._local_bytes
        ranges, spent, steps = dict(self._open_ranges), self.spent, self._steps
        try:
            yield
        except (NeedsConstant, Retry):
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

    def each(self, shape: tuple[Size, ...], body: Callable[[list[Expr]], None]) -> None:
        self.foreach([size_expr(size) for size in shape], body)

    def exists(self, shape: tuple[Size, ...], test: Callable[[list[Expr]], Expr]) -> Expr:
        return self.reduce("any", shape, BOOL, lambda index: [test(index)])[0]

    # Arrays

    def reduce(
        self,
        name: str,
        shape: tuple[Size, ...],
        type: Type,
        term: Callable[[list[Expr]], list[Expr]],
    ) -> list[Expr]:
        extents = [size_expr(size) for size in shape or (1,)]
        loop = self.foreach(
            extents, lambda index: self.emit(nodes.Yield(term(index[: len(shape)])))
        )
        if not walks.falls_through(loop.bodies[0]):  # Every term fails.
            return [ir.const(0, type.component)] * type.components
        loop.combiners = (nodes.Combiner(name, type.components),)
        loop.results = [ir.leaf(type.component) for _ in range(type.components)]
        if loop.finds_position:
            loop.results = [ir.leaf(I64, bounds=(0, I64.highest - 1))]
        return list(loop.results)

    def fold(
        self, count: Expr, start: list[Expr], step: Callable[[Expr, list[Expr]], list[Expr]]
    ) -> list[Expr]:
        def run(counter: Expr, values: Values) -> Values:
            return {"": [Number([x]) for x in step(counter, [x.expr for x in values[""]])]}

        return [x.expr for x in self.loop({"": [Number([x]) for x in start]}, count, run, {})[""]]

    def either(
        self, holds: Expr, then: Callable[[], list[Expr]], otherwise: Callable[[], list[Expr]]
    ) -> list[Expr]:
        def arm(run: Callable[[], list[Expr]]) -> Callable[[], Values]:
            return lambda: {"": [Number([value]) for value in run()]}

        return [number.expr for number in self.branch(holds, arm(then), arm(otherwise))[""]]

    def temporary(self, shape: tuple[Size, ...], type: Type, like: Sequence[View]) -> View:
        buffer = self.buffer(UNNAMED, type, "local" if self.loop_depth else "workspace", shape)
        self.temporaries[buffer] = Temporary()
        if not self.loop_depth:
            self._note_allocation(buffer, like)
        self.emit(nodes.Allocate(list(buffer.shape), buffer=buffer))
        return whole_view(buffer, shape)

    def fill(self, array: View, store: Callable[[list[Expr]], None]) -> None:
        loop = self.foreach([size_expr(size) for size in array.shape], store)
        if walks.falls_through(loop.bodies[0]):
            self.temporaries[array.memories[0]].fill = loop

    def growing(self, type: Type) -> Buffer:
        """A temporary that has no elements until `grow` gives it some."""
        buffer = self.buffer(UNNAMED, type, "local", (0,))
        buffer.grows, self.temporaries[buffer] = True, Temporary()
        self.emit(nodes.Allocate(list(buffer.shape), buffer=buffer, zeroed=False))
        return buffer

    def grow(self, buffer: Buffer, shape: tuple[Size, ...], kept: Size = 0) -> View:
        require_room(shape, buffer.type)
        shape = tuple(weak(size_expr(size).max(0).min(MAX_SIZE)) for size in shape)
        self.emit(nodes.Grow.on(buffer, "grow", [size_expr(math.prod(shape)), size_expr(kept)]))
        return whole_view(buffer, shape)

    def snapshot(self, view: View) -> View:
        """A copy that stands for a reference to the array, as a list would hold."""
        copy = copied(view)
        self.temporaries[copy.memories[0]].is_snapshot = True
        return copy

    def add_to(self, view: View, index: Sequence[Expr], value: Expr) -> None:
        self.store(view, index, [self.load(view, index)[0] + value])

    def sort(self, keys: View, op: str, low: Expr, high: Expr) -> bool:
        if self.processor.limits:
            return False
        sizes = map(size_expr, (math.prod(keys.shape[:-1]), keys.shape[-1]))
        self.emit(nodes.Sort.on(keys.memories[0], op, [*sizes, low, high]))
        return True

    def remembered(self, array: View, make: Callable[[], T]) -> T:
        """A later store in a loop comes before the next iteration, so loops share nothing."""
        key = array.geometry, self.loop_depth, *(self._stores[m] for m in array.memories)
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]  # type: ignore[no-any-return]

    def origin_of_selection(self) -> Hashable | None:
        origin = "selection", self.program.pool.location
        return None if origin in self.lessons else origin

    def expect(self, holds: Expr, otherwise: Lesson) -> None:
        if not holds.equals(True):
            self.doubts[failure := self._failure([], RuntimeError, explicit=False)] = otherwise
            self.emit(nodes.Check([holds], failure=failure))

    def note_imitation(self, copy: View, what: str) -> None:
        self.temporaries[copy.memories[0]].imitates = what

    def decide(self, condition: Expr) -> bool | None:
        return self.assumptions.decide(condition)

    def decide_equal(self, a: Expr, b: Expr) -> bool | None:
        return self.assumptions.decide_equal(a, b)

    def is_at_most(self, low: Expr, high: Expr) -> bool:
        if self.follows_numpy:
            return self.assumptions.is_at_most(low, high)
        return super().is_at_most(low, high)

    # Kernels

    def launch(self, grid: list[Expr], block: list[Expr], thread: Callable[[], None]) -> None:
        if {"foreach", "kernel"} & set(self._within):
            raise Mistake(
                "a kernel cannot be launched from a foreach, a reduction or another kernel",
                "Launch it at the operator's top level, or in a range loop there.",
            )
        indices = list(map(index_below, grid + block))
        statement = nodes.Launch(grid + block, params=indices)
        self.place, self._shared_bytes = Place(grid, block, indices[:3], indices[3:]), 0
        try:
            with self.nested("kernel") as body:
                thread()
        finally:
            self.place = None
        statement.bodies = [body]
        self.emit(statement)

    def barrier(self) -> None:
        if "foreach" in self._within:
            raise Mistake("a barrier cannot be in a foreach or a reduction", "Use a range loop.")
        self.emit(nodes.Barrier())

    def share(self, shape: tuple[int, ...], type: Type) -> View:
        if set(self._within[self._within.index("kernel") + 1 :]) - {"block"}:
            raise Mistake(
                "om.shared cannot be in a loop, or under a branch that is taken at run time",
                "Make it at the start of the kernel.",
            )
        buffer = self.buffer(UNNAMED, type, "shared", shape)
        self._shared_bytes = -(-self._shared_bytes // 16) * 16 + buffer.local_bytes  # as aligned
        if (limits := self.processor.limits) and self._shared_bytes > limits.shared_bytes:
            raise Mistake(
                f"this kernel's om.shared arrays take {self._shared_bytes} bytes, and this "
                f"device's limit is {limits.shared_bytes}",
                "Make them smaller.",
            )
        self.emit(nodes.Allocate(list(buffer.shape), buffer=buffer, zeroed=False))
        return whole_view(buffer, shape)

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

    # Explicit vectors

    def lane_numbers(self, lanes: int) -> list[Expr]:
        lane = self.program.lane
        if lane.hi + 1 != lanes and lane.hi:
            raise Mistake(
                f"this vector has {lanes} lanes, and an earlier one {lane.hi + 1}",
                "All vectors in one operator have the same number of lanes.",
            )
        lane.hi = lanes - 1  # nothing has used the leaf before its first vector
        return [lane]

    def masked(self, on: Expr, type: Type, run: Callable[[], list[Expr]]) -> list[Expr]:
        zeros = loaded([ir.const(0, type.component)] * type.components)

        def ran() -> Values:
            return {"": Number(run() or zeros.parts)}

        return list(self.branch(on, ran, lambda: {"": zeros})[""].parts)

    def across_lanes(self, op: str, values: list[Expr]) -> Expr:
        result = ir.leaf(values[0].type)
        self.emit(nodes.Across(values, [result], op=op))
        return result

    # Memory

    def buffer(self, name: str, type: Type, role: nodes.Role, shape: tuple[Size, ...]) -> Buffer:
        self.buffer_count += 1
        sizes = [size_expr(size) for size in shape]
        return Buffer(self.buffer_count, name, type, role, sizes)

    def allocate(
        self, shape: tuple[Size, ...], type: Type, local: bool, like: View | None = None
    ) -> View:
        role: nodes.Role = "local" if local or self.loop_depth else "workspace"
        buffer = self.buffer(UNNAMED, type, role, shape)
        if local:
            self._local_bytes += buffer.local_bytes
            if self._local_bytes > 2 * MAX_LOCAL_BYTES:
                raise Mistake(
                    f"this operator's om.local arrays pass {2 * MAX_LOCAL_BYTES} bytes in all",
                    "Make them smaller, or use om.zeros.",
                )
        elif not self.loop_depth:
            self._note_allocation(buffer, [] if like is None else [like])
        is_zeroed = local or not self.loop_depth
        self.emit(nodes.Allocate(list(buffer.shape), buffer=buffer, zeroed=is_zeroed))
        return whole_view(buffer, shape)

    def _note_allocation(self, buffer: Buffer, like: Sequence[View]) -> None:
        buffer.strides = self.strides_of_allocation.get(len(self.allocations))
        self.allocations.append(buffer)
        is_planned = not ir.dependencies(buffer.shape) & ~self.program.parameters
        if like and self.keeps_layouts and is_planned:
            lay_out_like(buffer, like, self.static)

    def _access(
        self, view: View, index: Sequence[Expr], run: Callable[[Buffer, Element], list[Expr]]
    ) -> list[Expr]:
        """Runs `run` on whichever memory the view shows."""
        buffer, *others = view.memories

        def on_first() -> list[Expr]:
            indices, shape = view.element(index)
            if buffer.strides:  # Such a buffer keeps its axes, but a join may have added more.
                indices, shape = indices[-len(buffer.shape) :], tuple(buffer.shape)
            return run(buffer, Element(indices, shape))

        def on_others() -> list[Expr]:
            return self._access(replace(view, memories=tuple(others)), index, run)

        if not others:
            return on_first()
        joined = self.branch(
            view.which.eq(buffer.number),
            lambda: {"": [Number([part]) for part in on_first()]},
            lambda: {"": [Number([part]) for part in on_others()]},
        )
        return [number.expr for number in joined[""]]

    def load(self, view: View, index: Sequence[Expr]) -> list[Expr]:
        def run(buffer: Buffer, element: Element) -> list[Expr]:
            if (buffer, element) in self._known:
                return list(self._known[buffer, element])
            parts = [ir.leaf(buffer.type.component) for _ in range(buffer.type.components)]
            self.emit(nodes.Load.at(buffer, element, results=list(parts)))
            if buffer.role == "input":
                self._known[buffer, element] = list(parts)
            return parts

        return self._access(view, index, run)

    def store(self, view: View, index: Sequence[Expr], parts: list[Expr]) -> None:
        def run(buffer: Buffer, element: Element) -> list[Expr]:
            self.emit(nodes.Store.at(buffer, element, parts))
            return []

        self._access(view, index, run)

    def atomic(self, op: AtomicOp, view: View, index: Sequence[Expr], value: Expr) -> Expr:
        def run(buffer: Buffer, element: Element) -> list[Expr]:
            old = ir.leaf(buffer.type)
            self.emit(nodes.Atomic.at(buffer, element, [value], results=[old], op=op))
            return [old]

        return self._access(view, index, run)[0]
