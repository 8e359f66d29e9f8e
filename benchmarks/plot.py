"""Draws the headline figures: a dot for every case, and a bar for each geometric mean."""

from __future__ import annotations

import statistics
from pathlib import Path

import numpy as np
from matplotlib import pyplot, rc_context

from benchmarks.headlines import HEADLINES

_FASTER, _SLOWER = "#3572a5", "#d9730d"
_TICKS = {0.5: "0.5x", 1: "level", 2: "2x", 4: "4x", 8: "8x", 16: "16x", 32: "32x+"}


def _described(gain: float) -> str:
    factor = max(gain, 1 / gain)
    if factor < 1.02:
        return "level"
    return f"{factor:.{2 if factor < 3 else 1}f}x {'faster' if gain >= 1 else 'slower'}"


def draw(page: str, path: Path) -> None:
    gains = [1 / np.array(headline.ratios(page)) for headline in HEADLINES]
    means = list(map(statistics.geometric_mean, gains))
    positions, jitter = range(len(gains)), np.random.default_rng(0)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure, axis = pyplot.subplots(figsize=(9, 0.6 + 0.24 * len(gains)), layout="constrained")
        for position, own in enumerate(gains):
            heights = position + jitter.uniform(-0.2, 0.2, own.size)
            colours = np.where(own >= 1, _FASTER, _SLOWER)
            axis.scatter(own.clip(max=max(_TICKS)), heights, 9, colours, alpha=0.6, linewidths=0)
        axis.scatter(means, positions, 130, "black", marker="|")
        axis.axvline(1, color="grey", linewidth=0.8, zorder=0)
        axis.set_xscale("log")
        axis.set_xticks(list(_TICKS), _TICKS.values())
        axis.minorticks_off()
        axis.set_yticks(positions, [f"{own.work}, against {own.peer}" for own in HEADLINES])
        axis.set_ylim(len(gains) - 0.5, -0.5)
        right = axis.secondary_yaxis("right")
        right.set_ticks(positions, map(_described, means))
        for own in axis, right:
            own.tick_params(axis="y", length=0)
            own.spines[["top", "left", "right"]].set_visible(False)
        axis.set_xlabel("Opsmith's speed over the peer's. A dot is a case, and a bar is the mean.")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
        pyplot.close(figure)
