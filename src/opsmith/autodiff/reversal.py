"""Reverse mode: a run that fills the tapes, and the sweep that gives the gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer
from ..ir.types import Kind
from .activity import Activity
from .canonical import for_reverse_mode
from .checkpoints import add_checkpoints
from .first_touch import drop_fills, narrowed
from .function import Function, loaded
from .gathers import extract_gathers
from .liveness import needed_for
from .replay import Replay
from .rules import Input, Output
from .sweep import Shadows, Sweep
from .tapes import Tape, Tapes

# Given an output's position and its shape, this gives a tensor of its adjoints, and what checks it.
Cotangent = Callable[[int, list[Expr]], tuple[Buffer, Body] | None]


class Backward(NamedTuple):
    body: Body
    gradients: list[Buffer]


class Reversal:
    """It uses the function up."""

    def __init__(self, function: Function, wanted: list[Buffer]) -> None:
        self.function, self.wanted = function, wanted
        for_reverse_mode(function, wanted)
        self.segments: set[nodes.Statement] = set()
        self._plan(None)
        self.segments = add_checkpoints(function.program.body, self.tapes, self.used_tapes)
        if self.segments:
            self._plan(self.tapes)

    def _plan(self, uncut: Tapes | None) -> None:
        """What is kept must serve the adjoints of all the outputs together."""
        program, outputs = self.function.program, self.function.outputs
        self.tapes = Tapes(
            program, Activity(program.body, self.wanted, outputs), self.segments, uncut
        )
        self._run = Replay(self.tapes, 0)
        self.forward = self._run.body(program.body)
        self.outputs = list(map(self._run.buffer, outputs))

        def any_cotangent(k: int, shape: list[Expr]) -> tuple[Buffer, Body]:
            return Buffer(0, "cotangent", outputs[k].type, "input", shape), []

        self.sweep, gradients = self._sweep(any_cotangent)[0]
        # A pullback that must repeat the run also reads what the run does.
        self.read = read_by(self.run_for(gradients, self.sweep))

    def _sweep(self, cotangent: Cotangent) -> tuple[Backward, Shadows]:
        function, replay = self.function, Replay(self.tapes, 1, self._run)
        body, given = replay.body(function.program.body), {}
        ir.pool().location = function.program.location
        for k, output in enumerate(function.outputs):
            if output.type.kind >= Kind.FLOAT and (
                found := cotangent(k, replay.exprs(output.shape))
            ):
                given[output] = found[0]
                body += found[1]
        activity = Activity(function.program.body, self.wanted, given)
        shadows, read = Shadows(activity), read_by(function.program.body, activity)
        for output, own in given.items():
            if output in read or not self.tapes.overwriting.isdisjoint(self.tapes.writes[output]):
                body += shadows.make(output, own.shape, own)
            else:
                shadows.of[output] = own
                shadows.given.add(own)
        for buffer in self.wanted:
            body += shadows.make(buffer, buffer.shape)
        sweep = Sweep(shadows, replay)
        sweep.reverse(function.program.body)
        gradients = [shadows.of[buffer] for buffer in self.wanted]
        return Backward(needed_for(body + sweep.done, gradients), gradients), shadows

    def backward(self, cotangent: Cotangent) -> Backward:
        (body, gradients), shadows = self._sweep(cotangent)
        extract_gathers(body)
        body = needed_for(body, gradients)
        drop_fills(body, shadows.filled)
        ir.pool().location = self.function.program.location
        pairs = zip(gradients, self.wanted, strict=True)
        return Backward(body, [narrowed(body, own, primal.type) for own, primal in pairs])

    def run_for(self, tensors: list[Buffer], sweep: Body | None = None) -> Body:
        """As much of the run, and of a sweep after it, as gives those or has the user's checks."""
        checks = (s for s in walks.find(self.forward, nodes.Check) if s.failure.explicit)
        return needed_for(self.forward + (sweep or []), tensors, checks)

    def left_for(self, backward: Body) -> list[Buffer]:
        """The tensors of the run that a sweep reads."""
        read = read_by(backward)
        return [
            own.buffer for own in walks.find(self.forward, nodes.Allocate) if own.buffer in read
        ]

    @property
    def kept(self) -> list[Buffer] | None:
        """What a later call must be given to make any sweep. None if plan could not allocate it."""
        kept, parameters = self.left_for(self.sweep), self.function.program.parameters
        in_run = walks.bound_in_body(self.forward)
        is_apart = not ir.dependencies(walks.arguments(self.sweep)) & in_run
        sizes = ir.dependencies(size for buffer in kept for size in buffer.shape)
        return kept if is_apart and not sizes & ~parameters else None

    @property
    def used_tapes(self) -> list[Tape]:
        return list(dict.fromkeys(tape for own, tape in self._run.made.items() if own in self.read))

    def tape_of(self, buffer: Buffer) -> Tape | None:
        return self._run.made.get(buffer)


def read_by(body: Body, activity: Activity | None = None) -> set[Buffer]:
    """With an activity, only the loads that have adjoints count."""
    loads = [x for x in walks.find(body, nodes.Load) if not activity or activity.among(x.results)]
    return loaded(loads) | {own.buffer for own in walks.find(body, Input, Output)}
