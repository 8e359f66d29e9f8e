"""Sums up the tables of docs/performance.md in one, so that the two always agree."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from benchmarks.page import GEOMETRIC_MEAN, MEDIAN, format_ratio, format_table, read_table


class Headline(NamedTuple):
    work: str
    peer: str
    section: str  # the anchor of its detail
    tables: tuple[str, ...]
    column: str = "Ratio"

    def ratios(self, page: str) -> list[float]:
        """Our time over the peer's, for every case."""
        rows = (row for name in self.tables for row in read_table(page, name))
        cases = (row for row in rows if row.get("Work") not in (GEOMETRIC_MEAN, MEDIAN))
        return [float(row[self.column]) for row in cases]


_PRODUCTS = "products-from-plain-loops"
HEADLINES = [
    Headline("Unchanged NumPy code", "NumPy", "numpy-code", ("npbench",), "Over NumPy"),
    Headline(
        "Unchanged NumPy code", "the best of five tools", "numpy-code", ("npbench",), "Over that"
    ),
    Headline("Sorts and selections", "NumPy", "sorts-scans-and-selections", ("ordering",)),
    Headline("Plain loops", "plain Numba", "plain-loops", ("plain",)),
    Headline("Plain loops", "hand-tuned Numba or Halide", "plain-loops", ("tuned",)),
    Headline("Scientific loops", "an expert's Numba or SciPy", "everyday-loops", ("science",)),
    Headline("ML operators", "eager PyTorch", "everyday-loops", ("learning",)),
    Headline(
        "ML operators, hand gradients", "torch.compile", "everyday-loops", ("learning-compiled",)
    ),
    Headline("Ready-made operators", "eager PyTorch", "the-library", ("in-cache", "in-memory")),
    Headline("Matrix products", "OpenBLAS, MKL or oneDNN", _PRODUCTS, ("shapes",)),
    Headline("Convolutions", "PyTorch", _PRODUCTS, ("layers",)),
    Headline("A whole ResNet-18", "ONNX Runtime", _PRODUCTS, ("resnet",)),
    Headline("Derived gradients", "hand-written gradients", "derived-gradients", ("derived",)),
    Headline("Derived gradients", "PyTorch", "derived-gradients", ("derived-pytorch",)),
]


def headline_table(page: str) -> str:
    rows = []
    for headline in HEADLINES:
        ratios = headline.ratios(page)
        summaries = statistics.geometric_mean, statistics.median, min, max
        mean, *others = (format_ratio(summary(ratios)) for summary in summaries)
        losses = f"{sum(ratio > 1 for ratio in ratios)} of {len(ratios)}"
        work = f"[{headline.work}](#{headline.section})"
        rows.append([work, headline.peer, f"**{mean}**", *others, losses])
    return format_table("Work | Against | Mean ratio | Median | Best | Worst | Cases lost", rows)
