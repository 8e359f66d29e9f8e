"""Replaces each call of another operator with its body.

call relu:
    foreach i < n: ...      ->      foreach i < n: ...
"""

from __future__ import annotations

from ..ir import nodes, walks
from ..ir.nodes import Program


def inline_calls(program: Program) -> None:
    walks.rewrite(program.body, lambda s: s.bodies[0] if isinstance(s, nodes.Call) else [s])
