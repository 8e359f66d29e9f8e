"""Splits a lowered program into its two stages: what needs no tensor data goes to plan.

check n > 0                         plan:   check n > 0; allocate y (n); result n
allocate y (n)              ->      launch: foreach i < n: store y[i], 1
foreach i < n: store y[i], 1
result n
"""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.nodes import Body, Buffer, Program, Statement
from ..ir.variation import with_data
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
        self.data = with_data(program.body, program.lane)
        self.known: set[Statement] = set()  # These run, or do not, whatever the tensors hold.
        self.planned: set[Statement] = set()  # These leave the launch.

    def stages(self) -> Stages:
        program = self.program
        self.find_known(program.body, in_loop=False)
        for statement in walks.walk(program.body):
            if _belongs_in_plan(statement) and statement not in self.planned:
                raise self.misplaced().at(statement.location)
        # A loop that computes a size keeps its checks: one of them may be what ends it.
        counters = {loop.counter for loop in walks.find(self.plan(self.planned), nodes.Loop)}
        loops = [loop for loop in walks.find(program.body, nodes.Loop) if loop.counter in counters]
        plan = self.plan(self.planned.union(walks.find(loops, nodes.Check)))
        launch = sliced(program.body, lambda s: has_effect(s) and s not in self.planned)
        read = ir.dependencies(walks.arguments(plan))
        scalars = [k for k, scalar in enumerate(program.scalars) if scalar.depends & read]
        allocated = (allocation.buffer for allocation in walks.find(plan, nodes.Allocate))
        return Stages(plan, launch, [b for b in allocated if b.role == "workspace"], scalars)

    def plan(self, wanted: set[Statement]) -> Body:
        return sliced(self.program.body, wanted.__contains__, self.known.__contains__)

    def find_known(self, body: Body, in_loop: bool) -> None:
        for statement in body:
            is_leaky, is_loop = statement in self.data.leaky, walks.is_loop(statement)
            if is_leaky and is_loop:
                break
            passes_values = isinstance(statement, nodes.Exit | nodes.Yield | nodes.Loop)
            if passes_values or not self.data.varies(*statement.args):
                self.known.add(statement)
                is_check = isinstance(statement, nodes.Check | nodes.Bounds)
                if _belongs_in_plan(statement) or (is_check and not in_loop):
                    self.planned.add(statement)
                for inner in statement.bodies:
                    self.find_known(inner, in_loop or is_loop)
            if is_leaky:
                break

    def misplaced(self) -> Mistake:
        return Mistake(
            "whether this tensor is allocated depends on tensor data",
            "Allocate it before the branch or the early return that reads the data.",
        )


def _belongs_in_plan(statement: Statement) -> bool:
    if isinstance(statement, nodes.Allocate):
        return statement.buffer.role not in ("local", "shared") and not statement.buffer.is_late
    return isinstance(statement, nodes.Result)
