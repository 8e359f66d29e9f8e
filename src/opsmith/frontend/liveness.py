"""Which variables may still be read, around each loop of a function."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from .source import FunctionNode, assigned_names

Names = frozenset[str]


class Live(NamedTuple):
    around: Names  # at a loop's head or after it, or for a function that may be called there
    after: Names


class _Jumps(NamedTuple):
    out: Names = frozenset()
    again: Names = frozenset()


def _read(*nodes: ast.AST | None) -> Names:
    parts = (part for node in nodes if node for part in ast.walk(node))
    return frozenset(x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load))


@lru_cache(maxsize=256)
def live_names(function: FunctionNode) -> dict[ast.AST, Live]:
    found: dict[ast.AST, Live] = {}
    late = ast.FunctionDef | ast.Lambda | ast.GeneratorExp  # They may read a name at any time.
    always = _read(*(x for x in ast.walk(function) if isinstance(x, late) and x is not function))

    def before(statements: list[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for node in reversed(statements):
            if isinstance(node, ast.For | ast.While):
                live = before_loop(node, live, jumps)
            elif isinstance(node, ast.If):
                arms = before(node.body, live, jumps) | before(node.orelse, live, jumps)
                live = arms | _read(node.test)
            elif isinstance(node, ast.With):
                live = before(node.body, live, jumps)
            elif isinstance(node, ast.Break | ast.Continue):
                live = jumps.out if isinstance(node, ast.Break) else jumps.again
            elif isinstance(node, ast.Assign):
                live = (live - set(assigned_names([node]))) | _read(node)
            else:
                live |= _read(node) | set(assigned_names([node]))
        return live

    def before_loop(node: ast.For | ast.While, after: Names, jumps: _Jumps) -> Names:
        test = node.test if isinstance(node, ast.While) else None
        own = set() if isinstance(node, ast.While) else set(assigned_names([node.target]))
        head = before(node.orelse, after, jumps) | _read(test)
        while (more := before(node.body, head, _Jumps(after, head)) - own) - head:
            head |= more
        found[node] = Live(head | after | always, after)
        return head | _read(getattr(node, "iter", None))

    if isinstance(function, ast.FunctionDef):
        before(function.body, frozenset(), _Jumps())
    return found
