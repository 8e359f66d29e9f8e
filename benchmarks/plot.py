"""Draws the README's plot from the tables of docs/performance.md, so the two always agree."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import pyplot, rc_context

from benchmarks.page import GEOMETRIC_MEAN, MEDIAN, read_table

_PLOTTED_IN_FULL = {
    "tuned": "hand-tuned Numba or Halide, the faster",
    "products": "OpenBLAS, PyTorch or ONNX Runtime, the fastest",
    "plain": "plain parallel Numba",
}
_SUMMARISED = "in-cache", "in-memory"
TABLES = {*_PLOTTED_IN_FULL, *_SUMMARISED}
_FASTER, _SLOWER = "#3572a5", "#d9730d"


class Bar(NamedTuple):
    label: str
    gain: float  # This is the peer's time over ours.
    caveat: str = ""

    @property
    def text(self) -> str:
        factor = max(self.gain, 1 / self.gain)
        text = f"{factor:.{2 if factor < 3 else 1}f}x"
        if self.gain < 1:
            text += " slower"
        return f"{text} ({self.caveat})" if self.caveat else text


def _caveat(rows: list[dict[str, str]]) -> str:
    """Repeats what the table has flagged about the peer."""
    if any("page faults" in row["Peer"] for row in rows):
        return "peer takes page faults"
    if any("**under" in row.get("Peer's share", "") for row in rows):
        return "peer under 60% of peak"
    return ""


def _bar(label: str, row: dict[str, str], covered: list[dict[str, str]]) -> Bar:
    return Bar(label, 1 / float(row["Ratio"]), _caveat(covered))


def _summary(name: str, rows: list[dict[str, str]]) -> list[Bar]:
    """A mean alone would hide the losses, so the worst row is drawn too."""
    if not rows:
        return []
    by_work, size = {row["Work"]: row for row in rows}, name.replace("-", " ")
    worst = max(rows, key=lambda row: float(row["Ratio"]))
    return [
        _bar(f"{size}, geometric mean", by_work[GEOMETRIC_MEAN], rows),
        _bar(f"{size}, median", by_work[MEDIAN], rows),
        _bar(f"{size}, our worst ({worst['Work']})", worst, [worst]),
    ]


def groups_of_bars(page: str) -> dict[str, list[Bar]]:
    groups = {
        title: [
            _bar(row["Work"], row, [row])
            for row in read_table(page, name)
            if row["Work"] not in (GEOMETRIC_MEAN, MEDIAN)
        ]
        for name, title in _PLOTTED_IN_FULL.items()
    }
    groups["eager PyTorch, the rest of the library"] = [
        bar for name in _SUMMARISED for bar in _summary(name, read_table(page, name))
    ]
    return {title: bars for title, bars in groups.items() if bars}


def _draw_group(axis: Any, title: str, bars: list[Bar]) -> None:
    for position, bar in enumerate(bars):
        axis.barh(position, bar.gain - 1, left=1, color=_FASTER if bar.gain >= 1 else _SLOWER)
        # A loss is labelled to the right of the line too, where there is always room.
        anchor = max(bar.gain, 1), position
        axis.annotate(bar.text, anchor, (3, 0), textcoords="offset points", va="center")
    axis.set_yticks(range(len(bars)), [bar.label for bar in bars])
    axis.invert_yaxis()
    axis.axvline(1, color="black", linewidth=0.8)
    axis.set_title(f"Against {title}", loc="left", fontweight="bold", fontsize=9.5)
    axis.spines[["top", "right"]].set_visible(False)


def draw(page: str, path: Path) -> None:
    if not (groups := groups_of_bars(page)):
        return
    powers = [math.log2(bar.gain) for bars in groups.values() for bar in bars]
    lowest, highest = min(math.floor(min(powers)), -1), max(math.ceil(max(powers)), 3)
    ticks = [2.0**power for power in range(lowest, highest + 1)]
    heights = [len(bars) + 0.6 for bars in groups.values()]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure, grid = pyplot.subplots(
            len(groups),
            sharex=True,
            squeeze=False,
            figsize=(8, 0.6 + 0.3 * len(groups) + 0.2 * sum(heights)),
            height_ratios=heights,
            layout="constrained",
        )
        for axis, (title, bars) in zip(grid.flat, groups.items(), strict=True):
            _draw_group(axis, title, bars)
        bottom = grid.flat[-1]
        bottom.set(xscale="log", xlim=(ticks[0], ticks[-1] * 1.5))
        bottom.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        bottom.minorticks_off()
        bottom.set_xlabel("The peer's time over Opsmith's (right of the line, Opsmith is faster)")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
        pyplot.close(figure)
