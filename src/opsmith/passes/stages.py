"""Splits a program into its two stages: what needs no tensor data goes to plan."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..ir import expr as ir
from ..ir import nodes
from ..ir.nodes import Body, Buffer, Program, Statement
from ..ir.variation import Variation
from ..language.errors import Mistake
from .dead_code import has_effect, sliced


@dataclass
class Stages:
    plan: Body
    launch: Body
    workspaces: list[Buffer]
    planned_scalars: list[int]  # the positions of those that plan reads


def split_stages(program: Program) -> Stages:
    with program.pool.active():
        return _Splitter(program).stages()


class _Splitter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.data = Variation(
            program.body, program.lane.depends, lambda s: isinstance(s, nodes.Access | nodes.Across)
        )
        self.planned: set[Statement] = set()  # these leave the launch
        self.copies: dict[Statement, Statement] = {}
        self.workspaces: list[Buffer] = []

    def stages(self) -> Stages:
        program = self.program
        known = self.known_part(program.body, in_loop=False)
        for statement in nodes.walk(program.body):
            if _belongs_in_plan(statement) and statement not in self.planned:
                raise self.misplaced(statement).at(statement.location)
        plan = sliced(known, self.planned.__contains__)
        # A loop that computes a size keeps its checks: one of them may be what ends it.
        counters = {s.params[0] for s in nodes.walk(plan) if isinstance(s, nodes.Loop)}
        loops = [s for s in nodes.walk(known) if s.params and s.params[0] in counters]
        wanted = self.planned | {s for s in nodes.walk(loops) if isinstance(s, nodes.Check)}
        plan = sliced(known, wanted.__contains__)
        launch = sliced(program.body, lambda s: has_effect(s) and s not in self.planned)
        read = ir.dependencies(nodes.arguments(plan))
        scalars = [k for k, scalar in enumerate(program.scalars) if scalar.depends & read]
        return Stages(plan, launch, self.workspaces, scalars)

    def known_part(self, body: Body, in_loop: bool) -> Body:
        """The statements that run, or do not, whatever the tensors hold."""
        part: Body = []
        for statement in body:
            leaky = statement in self.data.leaky
            is_loop = nodes.is_loop(statement)
            passes_values = isinstance(statement, nodes.Exit | nodes.Yield | nodes.Loop)
            if leaky and is_loop:
                break
            if passes_values or not self.data.varies(*statement.args):
                part.append(self.keep(statement, in_loop, in_loop or is_loop))
            if leaky:
                break
        return part

    def keep(self, statement: Statement, in_loop: bool, body_in_loop: bool) -> Statement:
        if isinstance(statement, nodes.Exit):
            target = self.copies[statement.target]
            assert isinstance(target, nodes.Block)
            return replace(statement, target=target)
        if statement.bodies:
            copy = self.copies[statement] = replace(statement)
            copy.bodies = [self.known_part(inner, body_in_loop) for inner in statement.bodies]
            return copy
        if _belongs_in_plan(statement) or (
            isinstance(statement, nodes.Check | nodes.Bounds) and not in_loop
        ):
            self.planned.add(statement)
            if isinstance(statement, nodes.Allocate) and statement.buffer.role == "workspace":
                self.workspaces.append(statement.buffer)
        return statement

    def misplaced(self, statement: Statement) -> Mistake:
        if self.data.varies(*statement.args):
            return Mistake(
                "this tensor's size depends on tensor data, which is not known in time",
                "Use shapes and scalar parameters alone. For a result whose size depends on "
                "data, return a buffer of the largest size and a count.",
            )
        return Mistake(
            "whether this tensor is allocated depends on tensor data",
            "Allocate it before the branch or the early return that reads the data.",
        )


def _belongs_in_plan(statement: Statement) -> bool:
    if isinstance(statement, nodes.Allocate):
        return statement.buffer.role not in ("local", "shared")
    return isinstance(statement, nodes.Result)
