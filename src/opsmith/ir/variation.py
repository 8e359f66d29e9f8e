"""Which values vary with some source, through other values and through control flow.

With a loop's index as the source, this tells per-lane values from uniform ones. With tensor
data as the source, it tells what the plan stage cannot know.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from . import nodes
from .expr import Expr, dependencies
from .nodes import Body, Statement


class Variation:
    def __init__(self, body: Body, leaves: int, is_source: Callable[[Statement], bool]) -> None:
        self.leaves = leaves
        self.divergent: set[Statement] = set()  # Lanes take different ways through these.
        self.leaky: set[Statement] = set()  # Some lanes may exit from these while others go on.
        self._is_source = is_source
        before = None
        while before != (before := (self.leaves, len(self.divergent), len(self.leaky))):
            self._visit(body, [])

    def varies(self, *exprs: Expr) -> bool:
        return bool(dependencies(exprs) & self.leaves)

    def runs_apart(self, statement: Statement) -> bool:
        """Whether each lane must run the statement alone, rather than just pass its values on."""
        if isinstance(statement, nodes.Exit | nodes.Yield | nodes.Sequential | nodes.Across):
            return statement in self.divergent
        return self.varies(*statement.args) or statement in self.divergent

    def _flow(self, sources: Iterable[Expr], targets: Iterable[Expr]) -> None:
        for source, target in zip(sources, targets, strict=True):
            if self.varies(source):
                self.leaves |= target.depends

    def _visit(self, body: Body, enclosing: list[Statement]) -> None:
        for statement in body:
            varies = self.varies(*statement.args)
            match statement:
                case nodes.If() if varies and not isinstance(statement, nodes.Shortcut):
                    self.divergent.add(statement)
                case nodes.Exit():
                    self._exit(statement, enclosing)
                case nodes.Sequential():
                    self._loop(statement)
                case nodes.Yield() if enclosing and isinstance(enclosing[-1], nodes.Sequential):
                    self._flow(statement.args, enclosing[-1].carried)
                case nodes.Yield() if varies and enclosing:
                    self.leaves |= dependencies(enclosing[-1].results)
                case nodes.Across() if not self._is_source(statement):
                    pass  # its result is the same in every lane
                case _ if varies or self._is_source(statement):
                    self.leaves |= dependencies(statement.results)
            for inner in statement.bodies:
                self._visit(inner, [*enclosing, statement])

    def _loop(self, loop: nodes.Sequential) -> None:
        self._flow(loop.start, loop.carried)
        if isinstance(loop, nodes.For):
            self._flow(loop.carried, loop.results)
            if self.varies(loop.count):
                self.divergent.add(loop)
                self.leaves |= dependencies(loop.results)

    def _exit(self, exit: nodes.Exit, enclosing: list[Statement]) -> None:
        partial = False
        for statement in reversed(enclosing[enclosing.index(exit.target) + 1 :]):
            partial |= statement in self.divergent
            if partial:
                self.leaky.add(statement)
        self._flow(exit.args, exit.target.results)
        if partial:
            self.divergent.add(exit.target)
            self.leaves |= dependencies(exit.target.results)


def with_data(body: Body, lane: Expr) -> Variation:
    """What the plan stage cannot know."""
    sources = nodes.Access | nodes.Across | nodes.Resources
    return Variation(body, lane.depends, lambda statement: isinstance(statement, sources))
