"""The program of one or more calls, in a form that can be joined with another.

A program names its tensors and parameters by position. A piece names them by the graph's slots and
symbolic sizes, so that two pieces can tell which of them they share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from ..frontend.results import Form
from ..frontend.specialise import Specialisation, TensorArgument
from ..frontend.translator import Hints
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr, Pool
from ..ir.nodes import Body, Buffer, Failure, Program
from ..ir.rewriter import Rewriter, like
from ..ir.types import F64, Kind
from ..passes.dead_code import remove_dead_code
from .calls import Call, Given, Slot, Source, Stride, real_word

_MOST_NAMES = 4  # of operators, in the name of a piece's program


class Finished(NamedTuple):
    specialisation: Specialisation
    inputs: list[Slot]
    outputs: list[Slot]
    scalars: list[Source]


@dataclass(eq=False)
class Piece:
    pool: Pool
    calls: list[Call]
    lane: Expr
    body: Body = field(default_factory=list)  # without the Result
    buffers: dict[Slot, Buffer] = field(default_factory=dict)
    shapes: dict[Slot, list[Expr]] = field(default_factory=dict)  # of the slots that it makes
    parameters: dict[Source, Expr] = field(default_factory=dict)  # the leaf of each
    sizes: dict[Source, Expr] = field(default_factory=dict)  # symbols that it computes from those
    recomputed: float = 0  # instructions for each element

    @property
    def inputs(self) -> list[Slot]:
        return [slot for slot in self.buffers if slot not in self.shapes]

    @property
    def outputs(self) -> list[Slot]:
        return list(self.shapes)

    @property
    def is_strict(self) -> bool:
        return self.calls[0].program.strict

    @staticmethod
    def of(call: Call) -> Piece:
        program = call.program
        with (pool := Pool()).active():
            piece = Piece(pool, [call], like(program.lane))
            values = {program.lane: piece.lane}
            for source, leaf in _sources(call):
                values[leaf] = piece._parameter(source, leaf)
            arguments = dict(zip(program.arguments, call.inputs, strict=True))
            numbers = {buffer: piece._number(slot) for buffer, slot in arguments.items()}

            @cache
            def blamed(failure: Failure) -> Failure:
                return replace(failure, exception=lambda v: call.blamed(failure.exception(v)))

            copier = Rewriter(values, {}, blamed, loaded=lambda load: numbers.get(load.buffer))
            for buffer, slot in arguments.items():
                if not numbers[buffer]:
                    own = piece._adopt(slot, buffer, copier)
                    own.role = "mutable" if slot in call.written else "input"
            piece.body = copier.body(program.body[:-1])
            results = zip(call.outputs, program.outputs, program.result_shapes or (), strict=True)
            for slot, (buffer, _), shape in results:
                piece._adopt(slot, buffer, copier)
                piece.shapes[slot] = copier.exprs(shape)
        return piece

    def _parameter(self, source: Source, leaf: Expr) -> Expr:
        if source not in self.parameters:
            self.parameters[source] = like(leaf)
        return self.parameters[source]

    def _adopt(self, slot: Slot, foreign: Buffer, copier: Rewriter) -> Buffer:
        """Has the copier put this piece's one buffer for the slot in place of another program's."""
        assert copier.buffers is not None
        copier.buffers[foreign] = self.buffers.setdefault(slot, copier.buffer(foreign))
        return self.buffers[slot]

    def _number(self, slot: Slot) -> list[Expr] | None:
        """The one element of a tensor that needs no memory."""
        type, word = slot.element, F64 if slot.element.kind >= Kind.FLOAT else slot.element
        sources: Sequence[Source]
        if slot.is_scalar:
            sources = [Given(slot, part) for part in range(type.components)]
        elif slot.constant is None or slot.type.shape:
            return None
        elif word is F64:  # These become parameters, so that other values reuse the code.
            value = complex(slot.constant.numpy())
            sources = [real_word(value.real), real_word(value.imag)][: type.components]
        else:
            return [ir.const(slot.constant.numpy().item(), type)]
        return [ir.cast(self._parameter(s, ir.leaf(word)), type.component) for s in sources]

    @staticmethod
    def joined(first: Piece, second: Piece) -> tuple[Piece, Body, Body]:
        """A piece with the tensors of both but no body, and a copy of each one's body for it."""
        with (pool := Pool()).active():
            piece = Piece(pool, first.calls + second.calls, like(first.lane))
            piece.recomputed = first.recomputed + second.recomputed
            for part in first, second:
                for source, leaf in part.parameters.items():
                    piece._parameter(source, leaf)
            for part in first, second:
                for name, size in part._known_sizes():
                    piece._compute(name, *piece._copier(part).exprs([size]))
            return piece, piece._take(first), piece._take(second)

    def _known_sizes(self) -> list[tuple[Source, Expr]]:
        shapes = (zip(slot.type.shape, shape, strict=True) for slot, shape in self.shapes.items())
        made = [(name, size) for axes in shapes for name, size in axes if isinstance(name, str)]
        return [*self.sizes.items(), *made]

    def _compute(self, name: Source, size: Expr) -> None:
        """Stops taking a symbolic size as a parameter, so that both parts see the same formula."""
        leaf = self.parameters.get(name)
        if leaf and not size.depends & leaf.depends:
            del self.parameters[name]
            formulas = ir.substitute(list(self.sizes.values()), {leaf: size})
            self.sizes = dict(zip(self.sizes, formulas, strict=True)) | {name: size}

    def _copier(self, part: Piece) -> Rewriter:
        known = self.parameters | self.sizes
        return Rewriter({leaf: known[source] for source, leaf in part.parameters.items()}, {})

    def _take(self, part: Piece) -> Body:
        copier = self._copier(part)
        for slot in part.inputs:
            self._adopt(slot, part.buffers[slot], copier)
        body = copier.body(part.body)
        for slot, shape in part.shapes.items():
            self._adopt(slot, part.buffers[slot], copier)
            self.shapes[slot] = copier.exprs(shape)
        return body

    def forget(self, slot: Slot) -> None:
        """Drops a tensor that nothing reads."""
        del self.shapes[slot]
        _drop_buffers(self.body, {self.buffers.pop(slot)})

    def finished(self, is_needed: Callable[[Slot], bool]) -> Finished:
        """A new program, whose text is the same wherever in a graph these calls stand."""
        inputs, outputs = self.inputs, list(filter(is_needed, self.shapes))
        scalars: list[Source] = [s for s in self.parameters if not isinstance(s, Stride)]
        location = self.calls[0].program.location
        with (pool := Pool()).active():
            program = Program(self._name, location, pool, like(self.lane), strict=self.is_strict)
            program.ranges = [each for call in self.calls for each in call.program.ranges]
            leaves = {leaf: like(leaf) for leaf in self.parameters.values()}
            copier = Rewriter({self.lane: program.lane} | leaves, {}, _failures_of(program))
            program.scalars = [leaves[self.parameters[source]] for source in scalars]
            program.layout = copier.exprs([word for slot in inputs for word in self._layout(slot)])
            program.body = copier.body(self.body)
            own = {slot: copier.buffer(buffer) for slot, buffer in self.buffers.items()}
            program.arguments = [own[slot] for slot in inputs]
            program.outputs = [(own[slot], len(slot.type.shape)) for slot in outputs]
            for slot in self.shapes:
                unused: nodes.Role = "local" if own[slot].is_late else "workspace"
                own[slot].role = "output" if slot in outputs else unused
                own[slot].is_late &= slot in outputs
            read = {access.buffer for access in walks.find(program.body, nodes.Load, nodes.Atomic)}
            _drop_buffers(program.body, {own[s] for s in self.shapes if s not in outputs} - read)
            sizes = copier.exprs([size for slot in outputs for size in self.shapes[slot]])
            program.body.append(nodes.Result(sizes, location=location))
            remove_dead_code(program)
        _renumber_buffers(program)
        tensors = [TensorArgument(s.element, (0,) * len(s.type.shape), (), s.fixed) for s in inputs]
        specialisation = Specialisation(
            program, [], Hints(), Form(("tensor",) * len(outputs)), tensors
        )
        return Finished(specialisation, inputs, outputs, scalars)

    @property
    def _name(self) -> str:
        names = list(dict.fromkeys(call.operator.name for call in self.calls))
        return "+".join(names if len(names) <= _MOST_NAMES else [*names[:_MOST_NAMES], "..."])

    def _layout(self, slot: Slot) -> list[Expr]:
        """An input's words of `Program.layout`. Its sizes are unused, as they come as scalars."""
        unused, axes = ir.const(0), range(len(slot.type.shape))
        strides = [self.parameters.get(Stride(slot, axis), unused) for axis in axes]
        return [unused] * len(axes) + strides


def _sources(call: Call) -> list[tuple[Source, Expr]]:
    """Where each parameter of the call's program comes from."""
    found = list(zip(call.scalars, call.program.scalars, strict=True))
    for buffer, slot in zip(call.program.arguments, call.inputs, strict=True):
        strides = enumerate(buffer.strides or ())
        found += [(Stride(slot, axis), leaf) for axis, leaf in strides if not leaf.is_const]
    return found


def _drop_buffers(body: Body, unread: set[Buffer]) -> None:
    walks.rewrite(
        body,
        lambda s: [] if isinstance(s, nodes.Allocate | nodes.Store) and s.buffer in unread else [s],
    )


def _renumber_buffers(program: Program) -> None:
    buffers = program.arguments + [buffer for buffer, _ in program.outputs]
    buffers += [allocation.buffer for allocation in walks.find(program.body, nodes.Allocate)]
    for number, buffer in enumerate(dict.fromkeys(buffers), 1):
        buffer.number = number


def _failures_of(program: Program) -> Callable[[Failure], Failure]:
    @cache
    def numbered(failure: Failure) -> Failure:
        program.failures.append(replace(failure, number=len(program.failures)))
        return program.failures[-1]

    return numbered
