"""Branches with results, which are all the control flow that is reversed, but for counted loops.

One is an `If` that always ends, or a `Block` of just an `If` whose arms end by leaving the block.
"""

from __future__ import annotations

from typing import NamedTuple

from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.nodes import Body, Statement
from ..ir.rewriter import Rewriter
from ..ir.types import BOOL


class Arm(NamedTuple):
    body: Body
    values: list[Expr]


def arms_of(statement: Statement) -> tuple[Expr, list[Arm]]:
    if isinstance(statement, nodes.If):
        return statement.args[0], [Arm(body, []) for body in statement.bodies]
    ((choice,),) = statement.bodies
    return choice.args[0], [Arm(body[:-1], body[-1].args) for body in choice.bodies]


def branch(condition: Expr, first: Arm, second: Arm) -> Arm:
    """A value needs no result if it is the same in both arms, or a choice of two conditions."""
    if condition.is_const:
        return first if condition.value else second
    inside = walks.bound_in_body(first.body + second.body)
    results: dict[tuple[Expr, Expr], Expr] = {}

    def joined(a: Expr, b: Expr) -> Expr:
        is_simple = a is b or a.type is BOOL or not (a.args or b.args)
        if is_simple and not (a.depends | b.depends) & inside:
            return ir.select(condition, a, b)
        if (a, b) not in results:
            results[a, b] = ir.leaf(a.type, bounds=(min(a.lo, b.lo), max(a.hi, b.hi)))
        return results[a, b]

    values = list(map(joined, first.values, second.values))
    choice = nodes.If([condition], bodies=[list(first.body), list(second.body)])
    if not results:
        return Arm([choice] * any(choice.bodies), values)
    block = nodes.Block(results=list(results.values()), bodies=[[choice]])
    for side, body in enumerate(choice.bodies):
        body.append(nodes.Exit([pair[side] for pair in results], target=block))
    return Arm([block], values)


class _Flow(NamedTuple):
    """Statements without exits, and what has become of those that they had."""

    body: Body
    goes_on: Expr | None  # None says that every path has failed.
    left: dict[nodes.Block, list[Expr]]  # whether each block was left, and then its results


class Structurer(Rewriter):
    """Replaces exits with branches. No exit may leave a loop, unless both are `opaque`."""

    def __init__(self, opaque: set[Statement]) -> None:
        super().__init__({}, binds_new_leaves=False)
        self.opaque = opaque

    def structured(self, body: Body) -> Body:
        return self._flow(body).body

    def _flow(self, body: Body) -> _Flow:
        done, no, yes = Body(), ir.const(False, BOOL), ir.const(True, BOOL)
        for position, statement in enumerate(body):
            ir.pool().location, rest = statement.location, body[position + 1 :]
            if isinstance(statement, nodes.Exit):
                return _Flow(done, no, {statement.target: [yes, *self.exprs(statement.args)]})
            if statement in self.opaque or not statement.bodies:
                done += self.statement(statement)
                if walks.always_fails(statement):
                    return _Flow(done, None, {})
                continue
            if isinstance(statement, nodes.If):
                flow, rest = self._if(statement, rest)
            elif isinstance(statement, nodes.Block):
                flow = self._block(statement)
            else:
                flow = _Flow([self._loop(statement)], yes, {})
            done += flow.body
            if flow.goes_on is None or flow.goes_on.equals(False) or (flow.left and not rest):
                return flow._replace(body=done)
            if flow.left:
                after = _joined(flow.goes_on, self._flow(rest), _Flow([], no, flow.left))
                return after._replace(body=done + after.body)
            if not rest:
                break
        return _Flow(done, yes, {})

    def _if(self, statement: nodes.If, rest: Body) -> tuple[_Flow, Body]:
        """If one arm always leaves, the other takes in the rest."""
        arms, ends = list(statement.bodies), list(map(walks.falls_through, statement.bodies))
        if walks.escapes(statement) and ends[0] != ends[1]:
            arms[ends[1]], rest = arms[ends[1]] + rest, []
        (condition,) = self.exprs(statement.args)
        flows = list(map(self._flow, arms))
        ir.pool().location = statement.location
        return _joined(condition, *flows), rest

    def _block(self, block: nodes.Block) -> _Flow:
        flow = self._flow(block.bodies[0])
        if block not in flow.left:
            self.assign(block.results, list(map(_any_value, block.results)))
            return flow
        is_left, *results = flow.left.pop(block)
        self.assign(block.results, results)
        assert flow.goes_on is not None
        return flow._replace(goes_on=flow.goes_on | is_left | (not flow.left))

    def _loop(self, loop: Statement) -> Statement:
        """Its body is a block that is left with what it yields."""
        (body,), end = loop.bodies, nodes.Block()
        is_yield = bool(body) and isinstance(body[-1], nodes.Yield)
        values = body[-1].args if is_yield else getattr(loop, "carried", [])
        flow = self._flow([*body[: -1 if is_yield else None], nodes.Exit(values, target=end)])
        yielded = flow.left[end][1:] if flow.left else list(map(_any_value, values))
        loop.args, loop.bodies = self.exprs(loop.args), [flow.body]
        if is_yield or isinstance(loop, nodes.For):
            flow.body.append(nodes.Yield(yielded, location=loop.location))
        return loop


def _any_value(like: Expr) -> Expr:
    return ir.const(min(max(0, like.lo), like.hi), like.type)


def _joined(condition: Expr, first: _Flow, second: _Flow) -> _Flow:
    """What a path that has failed would give does not matter."""
    left = second.left | first.left
    if first.goes_on is None and second.goes_on is None:
        return _Flow(branch(condition, Arm(first.body, []), Arm(second.body, [])).body, None, {})

    def values(flow: _Flow, other: _Flow) -> list[Expr]:
        if flow.goes_on is None:
            return list(map(_any_value, values(other, flow)))
        found = [flow.goes_on]
        for block, (_, *model) in left.items():
            found += flow.left.get(block) or [ir.const(False, BOOL), *map(_any_value, model)]
        return found

    arms = Arm(first.body, values(first, second)), Arm(second.body, values(second, first))
    body, (goes_on, *rest) = branch(condition, *arms)
    following = iter(rest)
    return _Flow(body, goes_on, {b: [next(following) for _ in own] for b, own in left.items()})
