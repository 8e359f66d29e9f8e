"""Replaces each access's indices with one offset into its buffer.

load x[i, j] of (m, n)      ->      load x[i * n + j]
"""

from __future__ import annotations

from ..ir import nodes, walks
from ..ir.nodes import Program


def flatten_accesses(program: Program) -> None:
    for access in walks.find(program.body, nodes.Access):
        access.args, access.rank = [access.offset, *access.values], None
