"""The call of an operator whose gradient rule takes the place of its derivative."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer
from .function import Copier, Function, make_local


class Input(nodes.Prefetch):
    """Names a tensor of the call. Nothing writes it again, and `args` are its shape."""


class Output(nodes.Prefetch):
    """The same for a result."""


@dataclass(eq=False, kw_only=True)
class Ruled(nodes.Call):
    """`args` are the values of the rule's `parameters`, which are its sizes and scalars.

    The rule takes a gradient for each output, the inputs and the outputs. It gives a gradient for
    each input.
    """

    rule: Function
    parameters: list[Expr]
    is_exact: bool = False  # The rule gives what differentiating the body would.

    @property
    def inputs(self) -> list[Input]:
        return [statement for statement in self.bodies[0] if isinstance(statement, Input)]

    @property
    def outputs(self) -> list[Output]:
        return [statement for statement in self.bodies[0] if isinstance(statement, Output)]

    @property
    def scalars(self) -> list[Expr]:
        """The floats that the body takes from outside. The rule gives them no gradient."""
        inner, roots = walks.bound_in(self), walks.arguments(self.bodies[0])
        steps = ir.operations(roots, skip=lambda x: not x.depends & inner)
        values = dict.fromkeys([*roots, *(x for step in steps for x in step.args)])
        return [x for x in values if x.type.is_float and not (x.is_const or x.depends & inner)]

    def applied(self, values: list[Expr], tensors: list[Buffer]) -> tuple[Body, list[Buffer]]:
        """A copy of the rule, and the tensors that it gives."""
        copier = Copier(
            dict(zip(self.parameters, values, strict=True)),
            dict(zip(self.rule.inputs, tensors, strict=True)),
        )
        body = make_local(copier.body(self.rule.program.body))
        return body, list(map(copier.buffer, self.rule.outputs))


def without_rules(body: Body, chosen: Callable[[Ruled], bool] = lambda _: True) -> None:
    def inlined(call: nodes.Statement) -> Body:
        if not (isinstance(call, Ruled) and chosen(call)):
            return [call]
        return [own for own in call.bodies[0] if not isinstance(own, Input | Output)]

    walks.rewrite(body, inlined)
