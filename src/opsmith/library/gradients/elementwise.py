"""Gradients of sums and differences, which pass a tensor on without a copy."""

from __future__ import annotations

from ..elementwise import add, subtract
from .fitting import fitted, rule_of

rule_of(add)(lambda grad, a, b: (fitted(grad, a), fitted(grad, b)))
rule_of(subtract)(lambda grad, a, b: (fitted(grad, a), fitted(-grad, b)))
