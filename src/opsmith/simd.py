"""Explicit vectors, for micro-kernels. Most operators are as fast with `om.foreach` alone."""

from .language.simd import (
    all,
    any,
    first,
    iota,
    load,
    max,
    min,
    registers,
    splat,
    store,
    sum,
    width,
)

__all__ = [
    "all",
    "any",
    "first",
    "iota",
    "load",
    "max",
    "min",
    "registers",
    "splat",
    "store",
    "sum",
    "width",
]
