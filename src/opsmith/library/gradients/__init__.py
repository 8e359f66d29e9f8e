"""The library's gradient rules, for the operators whose derived gradients are slower.

A rule uses only operators and arithmetic, so that it serves every framework.
"""

from . import (  # noqa: F401
    attention,
    distances,
    elementwise,
    movement,
    normalisation,
    products,
    reductions,
    windows,
)
