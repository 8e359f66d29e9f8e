"""The program of one or more calls, in a form that can take in another."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from ..frontend.specialise import Specialisation, TensorArgument
from ..frontend.translator import Hints
from ..ir import expr as ir
from ..ir import nodes
from ..ir.expr import Expr, Pool
from ..ir.nodes import Body, Buffer, Failure, Program
from ..ir.rewriter import Rewriter, like, substituted
from ..ir.types import F64, Kind
from ..passes.dead_code import has_effect, sliced
from .calls import Call, Given, Slot, Source, Stride, Word
from .fusion.maps import ASSUMED


def real_word(value: float) -> Word:
    return Word(struct.unpack("q", struct.pack("d", value))[0])


class Finished(NamedTuple):
    specialisation: Specialisation
    inputs: list[Slot]
    outputs: list[Slot]
    scalars: list[Source]


@dataclass(eq=False)
class Piece:
    """Until it is finished, its buffers' roles and its failures' numbers mean nothing."""

    pool: Pool
    calls: list[Call]
    lane: Expr
    body: Body = field(default_factory=list)  # without the Result
    buffers: dict[Slot, Buffer] = field(default_factory=dict)
    shapes: dict[Slot, list[Expr]] = field(default_factory=dict)  # of the slots that it makes
    parameters: dict[Source, Expr] = field(default_factory=dict)
    computed: frozenset[Source] = frozenset()  # the sizes among those that it now works out itself
    obstacle: str = ""  # to any fusion
    recomputed: float = 0  # instructions for each element

    @property
    def inputs(self) -> list[Slot]:
        return [slot for slot in self.buffers if slot not in self.shapes]

    @property
    def outputs(self) -> list[Slot]:
        return list(self.shapes)

    @property
    def leaves(self) -> dict[Source, Expr]:
        return {s: leaf for s, leaf in self.parameters.items() if s not in self.computed}

    @property
    def is_strict(self) -> bool:
        return self._first.strict

    @property
    def _first(self) -> Program:
        assert self.calls[0].traced
        return self.calls[0].traced.program

    @staticmethod
    def of(call: Call) -> Piece:
        assert call.traced
        program, pool = call.traced.program, Pool()
        with pool.active():
            piece = Piece(pool, [call], like(program.lane), obstacle=_obstacle(call))
            values = {program.lane: piece.lane}
            for source, leaf in zip(call.scalars, program.scalars, strict=True):
                values[leaf] = piece._parameter(source, leaf)
            slots = dict(zip(program.arguments, call.inputs, strict=True))
            for buffer, slot in slots.items():
                for axis, stride in enumerate(buffer.strides if slot.fixed else ()):
                    if not stride.is_const:
                        values[stride] = piece._parameter(Stride(slot, axis), stride)
            numbers = {buffer: piece._number(slot) for buffer, slot in slots.items()}
            slots = {buffer: slot for buffer, slot in slots.items() if not numbers[buffer]}
            slots.update(zip((buffer for buffer, _ in program.outputs), call.outputs, strict=True))

            @cache
            def blamed(failure: Failure) -> Failure:
                return replace(failure, exception=lambda v: call.blamed(failure.exception(v)))

            rewriter = Rewriter(
                values, piece._adopter(slots), blamed, lambda s: numbers.get(s.buffer)
            )
            piece.body = rewriter.body(program.body[:-1])
            shapes = zip(call.outputs, call.traced.shapes or (), strict=True)
            piece.shapes = {slot: rewriter.exprs(shape) for slot, shape in shapes}
        return piece

    def _parameter(self, source: Source, leaf: Expr) -> Expr:
        if source not in self.parameters:
            self.parameters[source] = like(leaf)
        return self.parameters[source]

    def _number(self, slot: Slot) -> list[Expr] | None:
        """The one element of a tensor that needs no memory."""
        type, word = slot.element, F64 if slot.element.kind >= Kind.FLOAT else slot.element
        sources: Sequence[Source]
        if slot.is_scalar:
            sources = [Given(slot, part) for part in range(type.components)]
        elif slot.constant is None or slot.type.shape:
            return None
        elif word is F64:  # as parameters, so that other values reuse the code
            value = complex(slot.constant.numpy())
            sources = [real_word(value.real), real_word(value.imag)][: type.components]
        else:
            return [ir.const(slot.constant.numpy().item(), type)]
        return [ir.cast(self._parameter(s, ir.leaf(word)), type.component) for s in sources]

    def _adopter(self, slots: dict[Buffer, Slot]) -> Callable[[Buffer], Buffer]:
        """Gives this piece's buffer for each of another program's."""

        @cache
        def adopted(old: Buffer) -> Buffer:
            is_array = old.role in ("local", "shared")
            new = replace(old, shape=Rewriter({}).exprs(old.shape) if is_array else [], strides=[])
            return self.buffers.setdefault(slots[old], new) if old in slots else new

        for buffer in slots:
            adopted(buffer)
        return adopted

    def joined(self, other: Piece, comes_first: bool) -> tuple[Piece, Body, Body]:
        """A new piece with the tensors of both, and a copy of each one's body, in their order."""
        calls = other.calls + self.calls if comes_first else self.calls + other.calls
        new = replace(self, calls=calls, buffers={**self.buffers}, parameters={**self.parameters})
        new.recomputed += other.recomputed
        rewriter = Rewriter(
            {leaf: new._parameter(source, leaf) for source, leaf in other.leaves.items()},
            new._adopter({buffer: slot for slot, buffer in other.buffers.items()}),
        )
        bodies = [rewriter.body(other.body), self.body][:: 1 if comes_first else -1]
        shapes = self.shapes | {slot: rewriter.exprs(shape) for slot, shape in other.shapes.items()}
        computed = new._computed_sizes(shapes)
        new.computed |= {source for source, leaf in new.leaves.items() if leaf in computed}
        new.shapes = {slot: ir.substitute(shape, computed) for slot, shape in shapes.items()}
        sizes = ir.substitute(list(new.parameters.values()), computed)
        new.parameters = dict(zip(new.parameters, sizes, strict=True))
        first, second = (substituted(body, computed) for body in bodies)
        return new, first, second

    def _computed_sizes(self, shapes: dict[Slot, list[Expr]]) -> dict[Expr, Expr]:
        """The sizes that one side takes as parameters, and the other computes."""
        found, leaves = dict[Expr, Expr](), self.leaves
        for slot, shape in shapes.items():
            for name, given in zip(slot.type.shape, shape, strict=True):
                leaf = leaves.get(name)
                (size,) = ir.substitute([given], found)
                if leaf and leaf not in found and not size.depends & leaf.depends:
                    found = {old: ir.substitute([e], {leaf: size})[0] for old, e in found.items()}
                    found[leaf] = size
        return found

    def forget(self, slot: Slot) -> None:
        """Drops a tensor that nothing reads."""
        buffer = self.buffers.pop(slot)
        del self.shapes[slot]
        self.body = _without(self.body, lambda s: getattr(s, "buffer", None) is buffer)

    def finished(self, is_needed: Callable[[Slot], bool]) -> Finished:
        """A new program, whose text is the same wherever in a graph these calls stand."""
        outputs, inputs, first = list(filter(is_needed, self.shapes)), self.inputs, self._first
        kept = {self.buffers[slot] for slot in outputs}
        reading = nodes.Load | nodes.Atomic
        kept |= {s.buffer for s in nodes.walk(self.body) if isinstance(s, reading)}
        unread = {self.buffers[slot] for slot in self.shapes} - kept
        with self.pool.active():
            body = _without(
                self.body,
                lambda s: (
                    getattr(s, "buffer", None) in unread or getattr(s, "failure", 0) is ASSUMED
                ),
            )
        pool, names = Pool(), list(dict.fromkeys(call.operator.name for call in self.calls))
        name = "+".join(names[:4]) + "+..." * (len(names) > 4)
        with pool.active():
            program = Program(name, first.location, pool, like(self.lane))
            program.strict = first.strict
            program.ranges = [r for c in self.calls if c.traced for r in c.traced.program.ranges]
            leaves = self.leaves
            values = {self.lane: program.lane} | {leaf: like(leaf) for leaf in leaves.values()}
            scalars: list[Source] = [source for source in leaves if not isinstance(source, Stride)]
            program.scalars = [values[leaves[source]] for source in scalars]
            for slot in inputs:
                strides = (leaves.get(Stride(slot, k)) for k in range(len(slot.type.shape)))
                program.layout += [ir.const(0)] * len(slot.type.shape)  # sizes come as scalars
                program.layout += [values[leaf] if leaf else ir.const(0) for leaf in strides]
            rewriter = Rewriter(values, self._numberer(outputs), _failures_of(program))
            program.arguments = [rewriter.buffer(self.buffers[slot]) for slot in inputs]
            program.outputs = [
                (rewriter.buffer(self.buffers[slot]), len(slot.type.shape)) for slot in outputs
            ]
            program.body = rewriter.body(body)
            pool.location = first.location
            sizes = rewriter.exprs([size for slot in outputs for size in self.shapes[slot]])
            program.body = sliced([*program.body, nodes.Result(sizes)], has_effect)
        tensors = [TensorArgument(s.element, (0,) * len(s.type.shape), (), s.fixed) for s in inputs]
        return Finished(
            Specialisation(program, [], Hints(), "tuple", tensors), inputs, outputs, scalars
        )

    def _numberer(self, outputs: list[Slot]) -> Callable[[Buffer], Buffer]:
        written = {slot for call in self.calls for slot in call.written}
        roles: dict[Buffer, Any] = {
            buffer: "mutable" if slot in written else "input"
            for slot, buffer in self.buffers.items()
        }
        roles |= {self.buffers[s]: "output" if s in outputs else "workspace" for s in self.shapes}
        made: dict[Buffer, Buffer] = {}

        def numbered(old: Buffer) -> Buffer:
            if old not in made:
                shape, role = Rewriter({}).exprs(old.shape), roles.get(old, old.role)
                made[old] = replace(old, number=len(made) + 1, role=role, shape=shape)
            return made[old]

        return numbered


def _failures_of(program: Program) -> Callable[[Failure], Failure]:
    @cache
    def numbered(failure: Failure) -> Failure:
        program.failures.append(replace(failure, number=len(program.failures)))
        return program.failures[-1]

    return numbered


def _without(body: Body, is_dropped: Callable[[nodes.Statement], bool]) -> Body:
    """A copy. No statement that is dropped has results."""
    body = substituted(body, {})
    for holder in [body, *(inner for s in nodes.walk(body) for inner in s.bodies)]:
        holder[:] = [statement for statement in holder if not is_dropped(statement)]
    return body


def _obstacle(call: Call) -> str:
    assert call.traced
    program, name = call.traced.program, call.operator.name
    if call.written:
        return f"{name} updates a tensor in place"
    if call.is_declared:
        return f"the out_types of {name} are checked at run time"
    if program.lane.hi:
        return f"{name} uses om.simd"
    if (
        ir.dependencies(size for shape in call.traced.shapes or () for size in shape)
        & ~program.parameters
    ):
        return f"{name} computes its sizes in a loop or a branch"
    return ""
