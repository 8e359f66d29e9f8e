"""Removes the checks that follow from loop extents, branches and earlier checks."""

from __future__ import annotations

from ..ir import nodes
from ..ir.nodes import Body, Program
from .inequalities import Facts, difference, form


def remove_proved_checks(program: Program) -> None:
    remove_proved_in(program.body)


def remove_proved_in(body: Body) -> None:
    _prove(body, Facts(), in_loop=False)


def _prove(body: Body, facts: Facts, in_loop: bool) -> None:
    kept = []
    for statement in body:
        args = statement.args
        match statement:
            case nodes.Bounds():
                claims = form(args[0]), difference(args[1], args[0]).plus(-1)
                unproved = [claim for claim in claims if not facts.show(claim)]
                if not unproved:
                    continue
                for claim in unproved:
                    facts.add(claim)
            case nodes.Check():
                # Outside loops a check costs nothing, and plan may need what only launch knows.
                if in_loop and facts.imply(args[0]):
                    continue
                facts.assume(args[0])
            case nodes.If():
                _branch(statement, facts, in_loop)
            case _ if statement.bodies:
                inside = Facts(facts)
                if isinstance(statement, nodes.Foreach):
                    for index, extent in zip(statement.params, args, strict=True):
                        inside.add(difference(extent, index).plus(-1))
                _prove(
                    statement.bodies[0], inside, in_loop or not isinstance(statement, nodes.Block)
                )
        kept.append(statement)
    body[:] = kept


def _branch(statement: nodes.If, facts: Facts, in_loop: bool) -> None:
    ended = []
    for arm, value in zip(statement.bodies, (True, False), strict=True):
        if not nodes.falls_through(arm):
            ended.append(value)
        inside = Facts(facts)
        inside.assume(statement.args[0], value)
        _prove(arm, inside, in_loop)
    if ended:
        facts.assume(statement.args[0], not ended[0])
