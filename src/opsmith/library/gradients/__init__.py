"""The library's gradient rules.

A rule uses only operators and arithmetic, so that it serves every framework. The operators that
exist for them have rules too, which is what gives second derivatives.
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
