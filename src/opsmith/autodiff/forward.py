"""Forward mode: each value and tensor that varies gets a tangent beside it."""

from __future__ import annotations

from dataclasses import replace

from ..ir import builder, nodes
from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer, Statement
from ..ir.rewriter import duplicated, like
from ..language.errors import Mistake
from .activity import Activity, reductions_of
from .canonical import for_either_mode
from .function import Function, allocation, copying, zeroing
from .partials import partials, scaled, unless_ignored
from .rules import Ruled, without_rules
from .sweep import is_tie


def with_tangents(function: Function, given: dict[Buffer, Buffer]) -> list[Buffer]:
    """Extends the function, from the tangents of some inputs. Gives those of its outputs."""
    without_rules(function.program.body, lambda call: call.is_exact)
    for_either_mode(function, list(given))
    program, results = function.program, []
    tangents = _Tangents(Activity(program.body, given, function.outputs), dict(given))
    program.body = tangents.body(program.body, None)
    ir.pool().location = program.location
    for output in function.outputs:
        if (shadow := tangents.shadows.get(output)) is None or shadow.type is not output.type:
            own = allocation(f"d_{output.name}", output.type, "local", output.shape)
            program.body += [own, *(copying(shadow, own.buffer) if shadow else zeroing(own.buffer))]
            shadow = own.buffer
        results.append(shadow)
    return results


class _Tangents:
    def __init__(self, activity: Activity, shadows: dict[Buffer, Buffer]) -> None:
        self.activity, self.shadows = activity, shadows
        self.known: dict[Expr, Expr] = {}
        self.receivers: dict[Statement, list[Expr]] = {}  # of each block and loop, as they were

    def of(self, root: Expr) -> Expr:
        location = ir.pool().location
        for expr in ir.operations([root], lambda x: x in self.known or x not in self.activity):
            total, type = None, expr.type.computed_as
            for operand, factor, guard, may_blow_up in partials(expr):
                if operand in self.activity:
                    change = ir.cast(self.known[operand], type)
                    if may_blow_up:  # A flat function stays flat, even at an infinite operand.
                        change = unless_ignored(change, factor)
                    term = scaled(change, factor, may_blow_up)
                    term = ir.select(guard, term, 0)
                    total = term if total is None else total + term
            assert total is not None
            self.known[expr] = total
        ir.pool().location = location
        return self.known[root] if root in self.activity else ir.const(0, root.type.computed_as)

    def _bound(self, leaves: list[Expr]) -> list[Expr]:
        own = {leaf: ir.leaf(leaf.type.computed_as) for leaf in leaves if leaf in self.activity}
        self.known |= own
        return list(own.values())

    def _passed(self, values: list[Expr], receivers: list[Expr]) -> list[Expr]:
        pairs = zip(values, receivers, strict=False)
        return [self.of(value) for value, receiver in pairs if receiver in self.activity]

    def body(self, body: Body, parent: Statement | None) -> Body:
        return [new for old in body for new in self._statement(old, parent)]

    def _statement(self, s: Statement, parent: Statement | None) -> Body:
        ir.pool().location = s.location
        match s:
            case Ruled() if any(result.buffer in self.activity for result in s.outputs):
                cause = f"{s.name} has a gradient rule, which serves only reverse mode"
                raise Mistake(cause, "Use om.vjp, or remove the rule.").at(s.location)
            case nodes.Allocate() | nodes.Access():
                return [s, *self._on_shadow(s)] if s.buffer in self.activity else [s]
            case nodes.Foreach():
                return self._foreach(s)
            case nodes.Block():
                self.receivers[s], s.results = s.results, s.results + self._bound(s.results)
            case nodes.Exit():
                s.args = s.args + self._passed(s.args, self.receivers[s.target])
            case nodes.Sequential():
                self._carry(s)
            case nodes.Yield() if isinstance(parent, nodes.Sequential):
                s.args = s.args + self._passed(s.args, self.receivers[parent])
        s.bodies = [self.body(inner, s) for inner in s.bodies]
        return [s]

    def _carry(self, loop: nodes.Sequential) -> None:
        self.receivers[loop] = carried = loop.carried
        loop.args[len(carried) : len(carried)] = self._passed(loop.start, carried)
        loop.params = loop.params + self._bound(carried)
        for value, result in list(zip(carried, loop.results, strict=False)):
            if value in self.activity:
                self.known[result] = like(self.known[value])
                loop.results = [*loop.results, self.known[result]]

    def _on_shadow(self, s: nodes.Allocate | nodes.Access) -> Body:
        if isinstance(s, nodes.Allocate):
            was = s.buffer
            own = builder.new_buffer(f"d_{was.name}", was.type.computed_as, "local", s.args)
            self.shadows[was], own.grows = own, was.grows
            return [replace(s, buffer=own, zeroed=s.zeroed and was.role == "local")]
        shadow = self.shadows[s.buffer]
        if isinstance(s, nodes.Grow):
            return [replace(s, buffer=shadow)]
        parts = [ir.leaf(shadow.type.component) for _ in range(shadow.type.components)]
        if isinstance(s, nodes.Load):
            for result, part in zip(s.results, parts, strict=True):
                self.known[result] = ir.cast(part, result.type.computed_as)
            return [replace(s, buffer=shadow, results=parts)]
        place = s.args[: -len(parts)]
        return [replace(s, buffer=shadow, args=[*place, *map(self.of, s.values)])]

    def _foreach(self, loop: nodes.Foreach) -> Body:
        """An extreme's tangent is the mean of those of the terms that equal it."""
        loop.bodies, after = [self.body(loop.bodies[0], loop)], Body()
        for name, terms, results in list(reductions_of(loop)):
            if name == "sum":
                loop.bodies[0][-1].args = loop.terms + self._passed(terms, results)
                loop.results = loop.results + (own := self._bound(results))
                loop.combiners += (nodes.Combiner("sum"),) * len(own)
            elif self.activity.among(results):
                tie, change = is_tie(terms[0], results[0]), self.of(terms[0])
                sums = [ir.select(tie, x, 0) for x in (change, ir.const(1, change.type))]
                body = [*loop.bodies[0][:-1], nodes.Yield(sums)]
                ties = replace(loop, results=list(map(like, sums)), bodies=[body])
                after += duplicated([replace(ties, combiners=(nodes.Combiner("sum"),) * 2)])
                self.known[results[0]] = after[-1].results[0] / after[-1].results[1]
        return [loop, *after]
