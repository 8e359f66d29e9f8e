"""The instructions for each way of moving one access's elements between memory and registers.

A value has a component for each part of a complex number, and each component has one vector for
each of the loop's parts. Each method gives the components that it loads, or nothing if it stores.
"""

from __future__ import annotations

from ...ir import nodes
from ...ir.expr import Expr
from ...ir.types import BOOL, I64
from .emitter import Emitter
from .llvm_text import constants, mangled, stored_type, vector_of
from .values import Parts, Value


class Moves:
    def __init__(self, e: Emitter, statement: nodes.Access) -> None:
        self.e, self.f, self.values, self.many = e, e.f, e.values, e.values.many
        self.buffer, self.stored = statement.buffer, statement.values
        self.type, self.components = self.buffer.type.component, self.buffer.type.components
        self.is_private = e.lanes is not None and self.buffer in e.lanes.private
        # These are the LLVM types of one component in memory, and of a vector of those.
        self.element = stored_type(self.type)
        self.vector = vector_of(self.element, self.many.lanes)
        self.aligned = f"align {self.type.size}"
        self._data: list[Parts] = []

    def pointer(self, offset: Expr) -> str:
        position = self.values.scalar(offset * self.components)
        return self.f.element(self.element, self.e.pointers[self.buffer], position)

    def compute_stored_vectors(self) -> None:
        """Call this before any way that moves vectors, and outside the tests that choose one."""
        self._data = [list(map(self._to_memory, self.values.vector(x))) for x in self.stored]

    def scalar(self, pointer: str) -> list[Value]:
        f, is_bool = self.f, self.type is BOOL
        pointers = [f.element(self.element, pointer, k) for k in range(self.components)]
        if not self.stored:
            loaded = [self.load(self.element, at) for at in pointers]
            return [f.let(f"icmp ne i8 {value}, 0") if is_bool else value for value in loaded]
        for expr, at in zip(self.stored, pointers, strict=True):
            value = self.values.scalar(expr)
            self._store(self.element, at, f.let(f"zext i1 {value} to i8") if is_bool else value)
        return []

    def broadcast(self, pointer: str) -> list[Value]:
        vectors = (self.many.splat(str(value), self.type) for value in self.scalar(pointer))
        return [[vector] * self.values.parts for vector in vectors]

    def contiguous(
        self, pointer: str, direction: int, mask: Parts | None = None, hint: str = ""
    ) -> list[Value]:
        """Moves whole vectors. Shuffles reverse them, and interleave or part complex numbers."""
        many, lanes, count = self.many, self.many.lanes, self.components
        order = list(range(lanes))[::direction]  # the lane of each element in memory
        whole = vector_of(self.element, lanes * count)
        is_shuffled = count > 1 or direction < 0
        results: list[Parts] = [[] for _ in range(count)]
        for part in range(self.values.parts):
            lowest = (part * lanes * direction - order[0]) * count
            at = self.f.element(self.element, pointer, lowest)
            on = many.predicate(mask[part]) if mask else None
            if on and is_shuffled:
                on = many.shuffle(many.predicate_type, on, [k for k in order for _ in range(count)])
            if self.stored:
                value = self._data[0][part]
                if is_shuffled:
                    pattern = [k + c * lanes for k in order for c in range(count)]
                    value = many.shuffle(self.vector, value, pattern, self._data[-1][part])
                self._store(whole, at, self._keeping_other_lanes(value, at, part), on, hint)
                continue
            value = self.load(whole, at, on)
            for component, parts in enumerate(results):
                pattern = [k * count + component for k in order]
                parts.append(many.shuffle(whole, value, pattern) if is_shuffled else value)
        return self._loaded(results)

    def streamed(self, pointer: str) -> list[Value]:
        """No fence is needed: a worker ends its share with a locked instruction, which is one."""
        hint = f"align 16, !nontemporal {self.f.module.metadata('!{i32 1}')}"
        return self.contiguous(pointer, 1, hint=hint)

    def shuffled(self, pointer: str, step: int, mask: Parts | None) -> list[Value]:
        """Moves whole vectors that span just the lanes' elements. A store masks those between."""
        lanes = self.many.lanes
        if self.stored:
            self._store_spread(pointer, step, mask or self.e.live())
            return []
        starts = [min(k * lanes, (lanes - 1) * step + 1 - lanes) for k in range(step)]
        parts = []
        for part in range(self.values.parts):
            picked = "poison"
            for start in starts:
                at = self.f.element(self.element, pointer, part * lanes * step + start)
                places = [lane * step - start for lane in range(lanes)]
                pattern = [lanes + p if 0 <= p < lanes else k for k, p in enumerate(places)]
                on = self._spread(mask[part], places) if mask else None
                loaded = self.load(self.vector, at, on)
                picked = self.many.shuffle(self.vector, picked, pattern, loaded)
            parts.append(picked)
        return self._loaded([parts])

    def _store_spread(self, pointer: str, step: int, mask: Parts) -> None:
        lanes = self.many.lanes
        for part, data in enumerate(self._data[0]):
            for start in range(0, step * lanes, lanes):
                at = self.f.element(self.element, pointer, part * lanes * step + start)
                spread = self.many.shuffle(
                    self.vector, data, [(start + k) // step for k in range(lanes)]
                )
                on = self._spread(mask[part], [lane * step - start for lane in range(lanes)])
                self._store(self.vector, at, spread, on)

    def interleaved(self, pointer: str, others: list[Moves]) -> None:
        """Stores this access's elements and the others', which follow each of them in memory."""
        many, lanes, count = self.many, self.many.lanes, 1 + len(others)
        order = [lane + k * lanes for lane in range(lanes) for k in range(count)]
        for part in range(self.values.parts):
            vectors = [*(each._data[0][part] for each in (self, *others)), "poison", "poison"]
            low, high = (
                many.shuffle(self.vector, vectors[k], range(2 * lanes), vectors[k + 1])
                for k in (0, 2)
            )
            value, on = many.shuffle(vector_of(self.element, 2 * lanes), low, order, high), None
            if mask := self.e.mask:
                on = many.shuffle(
                    many.predicate_type, many.predicate(mask[part]), [k % lanes for k in order]
                )
            at = self.f.element(self.element, pointer, part * lanes * count)
            self._store(vector_of(self.element, lanes * count), at, value, on)

    def _spread(self, mask: str, places: list[int]) -> str:
        """A predicate for a vector in memory, where each lane's element is at one of the places."""
        many = self.many
        pattern = [places.index(k) if k in places else many.lanes for k in range(many.lanes)]
        return many.shuffle(many.predicate_type, many.predicate(mask), pattern, "zeroinitializer")

    def strided(self, pointer: str, step: str) -> list[Value]:
        """Scalar moves at a fixed distance beat the gather instructions."""
        f, element, vector = self.f, self.element, self.vector
        # LLVM would otherwise keep a multiple of the step for each lane, and spill them.
        pointer = f.let(f"freeze ptr {pointer}")
        results = [["poison"] * self.values.parts for _ in range(self.components)]
        for position in range(self.values.parts * self.many.lanes):
            part, lane = divmod(position, self.many.lanes)
            for component, parts in enumerate(results):
                at = f.element(element, pointer, component) if component else pointer
                if self.stored:
                    data = self._data[component][part]
                    self._store(element, at, f.let(f"extractelement {vector} {data}, i32 {lane}"))
                else:
                    value = f"{element} {self.load(element, at)}"
                    parts[part] = f.let(
                        f"insertelement {vector} {parts[part]}, {value}, i32 {lane}"
                    )
            pointer = f.element(element, pointer, step)
        return self._loaded(results)

    def scattered(self, offset: Expr) -> list[Value]:
        f, lanes = self.f, self.many.lanes
        pointers, suffix = vector_of("ptr", lanes), f"{mangled(self.vector)}.v{lanes}p0"
        results: list[Parts] = [[] for _ in range(self.components)]
        for part, offsets in enumerate(self.values.vector(offset * self.components)):
            at, on = self._addresses(offsets, part)
            for component, parts in enumerate(results):
                if component:
                    at = f.let(f"getelementptr {self.element}, {pointers} {at}, i64 1")
                operands = (f"{pointers} {self.aligned}", at), (self.many.predicate_type, on)
                if self.stored:
                    data = self.vector, self._data[component][part]
                    f.call("void", f"llvm.masked.scatter.{suffix}", data, *operands)
                else:
                    name, zeros = f"llvm.masked.gather.{suffix}", (self.vector, "zeroinitializer")
                    parts.append(f.call(self.vector, name, *operands, zeros))
        return self._loaded(results)

    def _addresses(self, offsets: str, part: int) -> tuple[str, str]:
        """A vector of pointers, and its predicate.

        Without masked gathers, lanes that are off aim at a spare slot, so that nothing branches.
        """
        f, many, mask, base = self.f, self.many, self.e.mask, self.e.pointers[self.buffer]
        at = f.let(f"getelementptr {self.element}, ptr {base}, {many.type(I64)} {offsets}")
        if mask and self.e.target.mask_registers and self.type.bits >= 32:
            return at, mask[part]
        if mask:
            spare = f.slot("[2 x i64]")
            f.do(f"store [2 x i64] zeroinitializer, ptr {spare}")
            spares = f.let(f"getelementptr i8, ptr {spare}, {constants([0] * many.lanes)}")
            at = many.select(mask[part], vector_of("ptr", many.lanes), at, spares)
        return at, "splat (i1 true)"

    def _keeping_other_lanes(self, value: str, pointer: str, part: int) -> str:
        """A private array is safe to read and write whole, which is faster than masking."""
        if not (self.is_private and self.e.mask):
            return value
        many, length = self.many, self.many.lanes * self.components
        pattern = [k // self.components for k in range(length)]
        on = many.shuffle(many.predicate_type, many.predicate(self.e.mask[part]), pattern)
        whole = vector_of(self.element, length)
        old = self.load(whole, pointer)
        return self.f.let(f"select {vector_of('i1', length)} {on}, {whole} {value}, {whole} {old}")

    def load(self, type: str, pointer: str, on: str | None = None) -> str:
        if on is None:
            return self.f.let(f"load {type}, ptr {pointer}, {self.aligned}")
        name = f"llvm.masked.load.{mangled(type)}.p0"
        return self.f.call(type, name, *self._masked(type, pointer, on), (type, "zeroinitializer"))

    def _store(self, type: str, at: str, value: str, on: str | None = None, hint: str = "") -> None:
        if on is None:
            self.f.do(f"store {type} {value}, ptr {at}, {hint or self.aligned}")
        else:
            name = f"llvm.masked.store.{mangled(type)}.p0"
            self.f.call("void", name, (type, value), *self._masked(type, at, on))

    def _masked(self, type: str, pointer: str, on: str) -> list[tuple[str, str]]:
        predicate = f"{type.partition(' x ')[0]} x i1>"
        return [(f"ptr {self.aligned}", pointer), (predicate, on)]

    def _to_memory(self, part: str) -> str:
        if self.type is not BOOL:
            return part
        predicate = self.many.predicate(part)
        return self.f.let(f"zext {self.many.predicate_type} {predicate} to {self.vector}")

    def _from_memory(self, part: str) -> str:
        if self.type is not BOOL:
            return part
        return self.many.mask(self.f.let(f"icmp ne {self.vector} {part}, zeroinitializer"))

    def _loaded(self, components: list[Parts]) -> list[Value]:
        return [] if self.stored else [list(map(self._from_memory, parts)) for parts in components]
