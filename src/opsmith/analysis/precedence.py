"""Whether one access may touch an element before another does, anywhere in a body."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import nodes, walks
from ..ir.nodes import Access, Body, Statement
from .accesses import sites
from .dependences import Dependences, may_meet

_MOST_PAIRS = 64  # for one question, so that no program makes compiling slow


class Precedence:
    """If it `trusts_foreach`, it takes the iterations of a foreach to touch different elements."""

    def __init__(self, body: Body, trusts_foreach: bool) -> None:
        self._sites = {site.access: site for site in sites(body)}
        self._order = {access: position for position, access in enumerate(self._sites)}
        self._trusts_foreach = trusts_foreach
        self._loops: dict[Statement, tuple[Dependences, set[nodes.Buffer]]] = {}

    def may_precede_any(self, firsts: Sequence[Access], seconds: Sequence[Access]) -> bool:
        pairs = [(a, b) for a in firsts for b in seconds if self._may_run_before(a, b)]
        return len(pairs) > _MOST_PAIRS or any(self._may_precede(*pair) for pair in pairs)

    def may_collide(self, accesses: Sequence[Access]) -> bool:
        """Whether they may touch one element in different iterations of a loop."""
        return any(self._in_other_iterations(a, b) for a in accesses for b in accesses)

    def _shared_loops(self, first: Access, second: Access) -> list[Statement]:
        loops = [loop for loop in self._sites[first].loops if loop in self._sites[second].loops]
        trusted = (x for x in loops if isinstance(x, nodes.Foreach) and not x.ordered)
        skipped = set(trusted if self._trusts_foreach else ())
        return [loop for loop in loops if loop not in skipped]

    def _may_run_before(self, first: Access, second: Access) -> bool:
        return self._order[first] < self._order[second] or bool(self._shared_loops(first, second))

    def _may_precede(self, first: Access, second: Access) -> bool:
        if self._in_other_iterations(first, second):
            return True
        here, there = self._sites[first], self._sites[second]
        steps = zip(here.path, there.path, strict=False)
        are_in_other_arms = any(
            a.body is not b.body
            and a.parent
            and b.parent
            and a.parent.statement is b.parent.statement
            for a, b in steps
        )
        is_earlier = self._order[first] < self._order[second]
        return is_earlier and not are_in_other_arms and may_meet(here, there)

    def _in_other_iterations(self, first: Access, second: Access) -> bool:
        for loop in self._shared_loops(first, second):
            if loop not in self._loops:
                self._loops[loop] = Dependences(loop), walks.allocated([loop])
            dependences, private = self._loops[loop]
            if first.buffer in private:
                continue
            if isinstance(loop, nodes.Loop):
                return True
            meet = dependences.may_follow if isinstance(loop, nodes.For) else dependences.is_carried
            if meet(first, second):
                return True
        return False
