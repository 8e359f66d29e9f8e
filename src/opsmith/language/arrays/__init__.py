"""Arithmetic on whole arrays, and NumPy's functions, written in terms of the machine.

Each operation fills a temporary with one foreach. The frontend then removes most temporaries.
"""

from . import (  # noqa: F401 - importing them registers their functions
    counting,
    creation,
    differences,
    elementwise,
    grids,
    indexing,
    joining,
    methods,
    products,
    quantiles,
    rearranging,
    sets,
    statistics,
    windows,
)
