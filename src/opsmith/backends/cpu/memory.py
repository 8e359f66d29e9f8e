"""Loads and stores. A lane that is off touches no tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...ir import expr as ir
from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import BOOL, I64
from .emitter import Emitter, handles
from .lanes import Stride
from .llvm_text import constants, mangled, stored_type, vector_of
from .values import Parts, Register, Value

_BUSY_COST, _PREFETCH_AHEAD = 14, 2048

Way = Callable[[], list[Value]]  # emits an access; gives what was loaded, by component


def all_lanes(e: Emitter) -> int:
    return e.values.parts * e.values.many.lanes


def last_lane(e: Emitter, expr: Expr) -> Expr:
    """An expression whose scalar form is the value of `expr` in the last lane."""
    assert e.lanes is not None
    return ir.substitute([expr], {e.lanes.index: e.lanes.index + (all_lanes(e) - 1)})[0]


def straight(e: Emitter, stride: Stride) -> Expr:
    """Whether no clamp or remainder bends the index within these lanes."""
    ends = [(bend, last_lane(e, bend)) for bend in stride.bends]
    return ir.all_of((first < last) & (last - first).eq(all_lanes(e) - 1) for first, last in ends)


@handles(nodes.Load, nodes.Store)
def _load_or_store(e: Emitter, statement: nodes.Access) -> None:
    for result, value in zip(statement.results, Access(e, statement).emit(), strict=True):
        e.values.bind(result, value)


class Access:
    def __init__(self, e: Emitter, statement: nodes.Access) -> None:
        self.e, self.f, self.values, self.many = e, e.f, e.values, e.values.many
        self.buffer, self.stored = statement.buffer, statement.args[1:]
        self.type, self.components = self.buffer.type.component, self.buffer.type.components
        self.element = stored_type(self.type)
        self.vector = vector_of(self.element, self.many.lanes)
        self.is_private = e.lanes is not None and self.buffer in e.lanes.private
        self.offset = self.first = statement.offset
        self.stride = e.lanes.stride(self.offset) if e.lanes else None
        if self.is_private:  # the lanes' copies of each element are side by side
            assert e.lanes is not None and e.first_lane is not None
            self.stride = None if self.values.varies(self.offset) else Stride(ir.const(1), [])
            self.first = self.offset * all_lanes(e)
            self.offset = self.first + (e.lanes.index - e.first_lane)
        self.data: list[Parts] = []
        self.is_in_row = e.row is not None and statement in e.row.bodies[0]
        self.hint = ""

    def pointer(self, offset: Expr) -> str:
        position = self.values.scalar(offset * self.components)
        return self.f.element(self.element, self.e.pointers[self.buffer], position)

    def emit(self) -> list[Value]:
        values = self.values
        if not values.varies(self.offset, *self.stored):
            return self.scalar(self.pointer(self.offset))
        self.data = [[self.to_memory(part) for part in values.vector(x)] for x in self.stored]
        ways = [(test, way) for test, way in self.ways() if test != "false"]
        ways = ways[: [test for test, _ in ways].index("true") + 1]
        if len(ways) == 1:
            return ways[0][1]()
        results = [
            Register(values, self.type, True) for _ in range(self.components * (not self.stored))
        ]
        done = self.f.label("accessed")
        with self.f.scope(is_rare=True):
            for test, way in ways:
                with self.f.when(test, is_rare=True):
                    for register, value in zip(results, way(), strict=True):
                        register.set(value)
                    self.f.jump(done)
            self.f.fall_into(done)
        return [register.get() for register in results]

    def ways(self) -> Iterator[tuple[str, Way]]:
        """The ways to make the access, fastest first, each with the test that allows it."""
        e, stride, scalar = self.e, self.stride, self.values.scalar
        verb = f"{'writes' if self.stored else 'reads'} {self.buffer.name}"
        slow = "scatter" if self.stored else "gather"
        shuffles = stride and stride.is_short and not self.stored and self.components == 1
        if stride and shuffles:
            e.note(f"{verb} with whole vectors and shuffles, as its stride is {stride.step.value}")
        elif stride and stride.step.equals(0):
            e.note(f"{verb} at one element in all lanes")
        elif stride is None or not stride.may_be_contiguous:
            why = "its index is not linear" if stride is None else "its stride is not 1"
            e.note(f"{verb} with a {slow}, as {why} in the lanes' axis")
        elif stride.bends or stride.step.lo < 0 < stride.step.hi:
            e.note(f"{verb} contiguously, but with a {slow} where the index is clamped or wraps")
        else:
            e.note(f"{verb} contiguously" + ", backwards" * (stride.step.lo < 0))
        if stride is not None:
            pointer, holds = self.pointer(self.first), straight(e, stride)
            if stride.may_be_contiguous and not stride.step.equals(0):
                direction = 1 if stride.step.hi > 0 else -1
                test = scalar(holds & stride.step.eq(direction))
                self.prefetch(pointer, direction)
                yield from self.contiguous_ways(test, pointer, direction)
                if not self.stored:
                    yield scalar(holds & stride.step.eq(0)), lambda: self.broadcast(pointer)
            elif e.mask is None and shuffles:
                yield "true", lambda: self.shuffled(pointer, stride.step.value)
            elif e.mask is None and not stride.bends:
                step = scalar(stride.step * self.components)
                yield "true", lambda: self.strided(pointer, step)
        yield "true", self.scattered

    def contiguous_ways(self, test: str, pointer: str, direction: int) -> Iterator[tuple[str, Way]]:
        mask, target = self.e.mask, self.e.target
        can_mask = self.type.bits >= target.narrowest_masked_access
        if mask is None and direction > 0 and (streams := self.may_stream(pointer)):
            yield self.f.let(f"and i1 {test}, {streams}"), lambda: self.streamed(pointer)
        if mask is None or self.is_private:
            yield test, lambda: self.contiguous(pointer, direction, None)
            return
        if not can_mask or (self.stored and not target.mask_registers):  # where masking is slow
            all_on = self.f.let(f"and i1 {test}, {self.values.all(mask)}")
            yield all_on, lambda: self.contiguous(pointer, direction, None)
        if can_mask:
            yield test, lambda: self.contiguous(pointer, direction, mask)

    def prefetch(self, pointer: str, direction: int) -> None:
        """The hardware's prefetcher stops at each page, and idles while a loop only computes."""
        e, size = self.e, all_lanes(self.e) * self.buffer.type.size
        if self.buffer.role != "input" or e.mask or not (e.row and self.is_in_row):
            return
        ahead = _PREFETCH_AHEAD * direction
        is_busy = e.unit.layout.flat_cost(e.row.bodies[0]) >= _BUSY_COST
        if is_busy and e.around and self.offset.depends & (outer := e.around[-1]).depends:
            e.note(f"prefetches the next row of {self.buffer.name}")
            pointer, ahead = self.pointer(ir.substitute([self.offset], {outer: outer + 1})[0]), 0
        elif not (is_busy or e.row.reduction in ("argmin", "argmax")):
            return  # a light loop already has enough loads in flight
        for line in range(ahead, ahead + size, 64):
            address, for_reading = self.f.element("i8", pointer, line), ("i32", "0")
            self.f.call(
                "void",
                "llvm.prefetch.p0",
                ("ptr", address),
                for_reading,
                ("i32", "2"),
                ("i32", "1"),
            )

    def may_stream(self, pointer: str) -> str | None:
        e, let, is_large = self.e, self.f.let, self.e.unit.streams.get(self.buffer)
        if not (is_large and e.row and self.is_in_row and self.type.size * self.many.lanes >= 16):
            return None
        tuning = e.target.tuning
        is_worth_it = is_large & (e.row.args[-1] >= tuning.shortest_stream)
        if is_worth_it.equals(False):
            return None
        e.note(
            f"writes {self.buffer.name} past the cache, from {tuning.streamed_bytes >> 20} MiB up"
        )
        low_bits = let(f"and i64 {let(f'ptrtoint ptr {pointer} to i64')}, 15")
        return let(f"and i1 {self.values.scalar(is_worth_it)}, {let(f'icmp eq i64 {low_bits}, 0')}")

    def streamed(self, pointer: str) -> list[Value]:
        """No fence is needed: a worker ends its share with a locked instruction, which is one."""
        self.hint = f"align 16, !nontemporal {self.f.module.metadata('!{i32 1}')}"
        self.contiguous(pointer, 1, None)
        self.hint = ""
        return []

    def shuffled(self, pointer: str, step: int) -> list[Value]:
        """Load whole vectors that span just the lanes' elements, and pick from them."""
        many, lanes = self.many, self.many.lanes
        starts = [min(k * lanes, (lanes - 1) * step + 1 - lanes) for k in range(step)]
        parts = []
        for part in range(self.values.parts):
            result = "poison"
            for start in starts:
                at = self.f.element(self.element, pointer, part * lanes * step + start)
                places = [lane * step - start for lane in range(lanes)]
                pattern = [lanes + p if 0 <= p < lanes else k for k, p in enumerate(places)]
                result = many.shuffle(
                    self.vector, result, pattern, self.move(self.vector, at, None, None)
                )
            parts.append(result)
        return self.loaded([parts])

    def to_memory(self, part: str) -> str:
        if self.type is not BOOL:
            return part
        return self.f.let(
            f"zext {self.many.predicate_type} {self.many.predicate(part)} to {self.vector}"
        )

    def from_memory(self, part: str) -> str:
        if self.type is not BOOL:
            return part
        return self.many.mask(self.f.let(f"icmp ne {self.vector} {part}, zeroinitializer"))

    def loaded(self, components: list[Parts]) -> list[Value]:
        return [] if self.stored else [list(map(self.from_memory, parts)) for parts in components]

    def scalar(self, pointer: str) -> list[Value]:
        f, element = self.f, self.element
        pointers = [f.element(element, pointer, k) for k in range(self.components)]
        for expr, to in zip(self.stored, pointers, strict=False):
            value = self.values.scalar(expr)
            value = f.let(f"zext i1 {value} to i8") if self.type is BOOL else value
            f.do(f"store {element} {value}, ptr {to}, align {self.type.size}")
        if self.stored:
            return []
        loaded = [f.let(f"load {element}, ptr {p}, align {self.type.size}") for p in pointers]
        return [f.let(f"icmp ne i8 {value}, 0") if self.type is BOOL else value for value in loaded]

    def broadcast(self, pointer: str) -> list[Value]:
        return [
            [self.many.splat(str(v), self.type)] * self.values.parts for v in self.scalar(pointer)
        ]

    def contiguous(self, pointer: str, direction: int, mask: Parts | None) -> list[Value]:
        f, many, lanes, n = self.f, self.many, self.many.lanes, self.components
        order = list(range(lanes))[::direction]  # the lane of each element in memory
        is_shuffled, whole = n > 1 or direction < 0, vector_of(self.element, lanes * n)
        results: list[Parts] = [[] for _ in range(n)]
        for part in range(self.values.parts):
            at = f.element(self.element, pointer, (part * lanes * direction - order[0]) * n)
            predicate = mask and many.predicate(mask[part])
            if predicate and is_shuffled:
                predicate = many.shuffle(
                    many.predicate_type, predicate, [k for k in order for _ in range(n)]
                )
            if not self.stored:
                value = self.move(whole, at, None, predicate)
                for c, parts in enumerate(results):
                    parts.append(
                        many.shuffle(whole, value, [k * n + c for k in order])
                        if is_shuffled
                        else value
                    )
                continue
            value = self.data[0][part]
            if is_shuffled:
                pattern = [k + c * lanes for k in order for c in range(n)]
                value = many.shuffle(self.vector, value, pattern, self.data[-1][part])
            self.move(whole, at, self.keeping_other_lanes(value, at, part), predicate)
        return self.loaded(results)

    def keeping_other_lanes(self, value: str, pointer: str, part: int) -> str:
        """A private array is safe to read and write whole, which is faster than masking."""
        if not (self.is_private and self.e.mask):
            return value
        lanes, n, many = self.many.lanes, self.components, self.many
        pattern, whole = [k // n for k in range(lanes * n)], vector_of(self.element, lanes * n)
        on = many.shuffle(many.predicate_type, many.predicate(self.e.mask[part]), pattern)
        old = self.move(whole, pointer, None, None)
        return self.f.let(
            f"select {vector_of('i1', lanes * n)} {on}, {whole} {value}, {whole} {old}"
        )

    def move(self, type: str, pointer: str, value: str | None, predicate: object) -> str:
        """Load a vector, or store `value`."""
        f, align = self.f, f"align {self.type.size}"
        if predicate:
            address = f"ptr {align}", pointer
            mask = vector_of("i1", self.many.lanes * self.components), str(predicate)
            if value is None:
                return f.call(
                    type,
                    f"llvm.masked.load.{mangled(type)}.p0",
                    address,
                    mask,
                    (type, "zeroinitializer"),
                )
            return f.call(
                "void", f"llvm.masked.store.{mangled(type)}.p0", (type, value), address, mask
            )
        if value is None:
            return f.let(f"load {type}, ptr {pointer}, {align}")
        f.do(f"store {type} {value}, ptr {pointer}, {self.hint or align}")
        return ""

    def strided(self, pointer: str, step: str) -> list[Value]:
        """Scalar moves at a fixed distance beat the gather instructions."""
        f, element = self.f, self.element
        results = [["poison"] * self.values.parts for _ in range(self.components)]
        for position in range(all_lanes(self.e)):
            part, lane = divmod(position, self.many.lanes)
            for c, parts in enumerate(results):
                at = f.element(element, pointer, c) if c else pointer
                if self.stored:
                    self.move(
                        element,
                        at,
                        f.let(f"extractelement {self.vector} {self.data[c][part]}, i32 {lane}"),
                        None,
                    )
                else:
                    value = self.move(element, at, None, None)
                    parts[part] = f.let(
                        f"insertelement {self.vector} {parts[part]}, {element} {value}, i32 {lane}"
                    )
            pointer = f.element(element, pointer, step)
        return self.loaded(results)

    def scattered(self) -> list[Value]:
        """Without masked gathers, lanes that are off aim at a spare slot, so nothing branches."""
        f, many, mask = self.f, self.many, self.e.mask
        pointers, suffix = vector_of("ptr", many.lanes), f"{mangled(self.vector)}.v{many.lanes}p0"
        results: list[Parts] = [[] for _ in range(self.components)]
        for part, offsets in enumerate(self.values.vector(self.offset * self.components)):
            base = self.e.pointers[self.buffer]
            at = f.let(f"getelementptr {self.element}, ptr {base}, {many.type(I64)} {offsets}")
            on = many.predicate_type, "splat (i1 true)"
            if mask and self.e.target.mask_registers and self.type.bits >= 32:
                on = many.predicate_type, mask[part]
            elif mask:
                spare = f.slot("[2 x i64]")
                f.do(f"store [2 x i64] zeroinitializer, ptr {spare}")
                spares = f.let(f"getelementptr i8, ptr {spare}, {constants([0] * many.lanes)}")
                at = many.select(mask[part], pointers, at, spares)
            for c, parts in enumerate(results):
                shifted = (
                    f.let(f"getelementptr {self.element}, {pointers} {at}, i64 {c}") if c else at
                )
                address = f"{pointers} align {self.type.size}", shifted
                if self.stored:
                    f.call(
                        "void",
                        f"llvm.masked.scatter.{suffix}",
                        (self.vector, self.data[c][part]),
                        address,
                        on,
                    )
                else:
                    zero = self.vector, "zeroinitializer"
                    parts.append(
                        f.call(self.vector, f"llvm.masked.gather.{suffix}", address, on, zero)
                    )
        return self.loaded(results)
