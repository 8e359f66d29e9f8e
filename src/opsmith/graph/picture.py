"""Graphs and models as SVG, for notebooks. Data flows downwards, and a launch has one frame."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .calls import type_text
from .inference import RecordedGraph
from .listing import constant_labels, operands_of
from .schedule import Schedule

MOST_BOXES = 2000  # past this, a notebook shows the text

_LETTER, _HEIGHT, _GAP, _MARGIN, _CAPTION = 6.8, 36, 26, 10, 14
_LONGEST = 48
_FILLS = {"input": "#dcebfa", "node": "#ffffff", "constant": "#eeeeee", "output": "#dff3df"}


@dataclass(eq=False)
class _Box:
    kind: str
    title: str
    detail: str
    sources: list[_Box] = field(default_factory=list)
    x: float = 0  # of its centre
    y: float = 0  # of its top

    @property
    def width(self) -> float:
        return min(max(len(self.title), len(self.detail)), _LONGEST) * _LETTER + 2 * _MARGIN


@dataclass(eq=False)
class _Frame:
    boxes: list[_Box]
    caption: str = ""
    rows: list[list[_Box]] = field(default_factory=list)


class _Drawing:
    def __init__(self) -> None:
        self.frames: list[_Frame] = []
        self.makers: dict[Any, _Box] = {}  # of each value, or the last to update it

    def box(self, kind: str, title: str, types: Sequence[Any], reads: Any, makes: Any) -> _Box:
        sources = dict.fromkeys(self.makers[value] for value in reads if value in self.makers)
        box = _Box(kind, title, ", ".join(map(type_text, types)), list(sources))
        self.makers.update(dict.fromkeys(makes, box))
        return box

    def alone(self, kind: str, title: str, types: Sequence[Any], reads: Any, makes: Any) -> None:
        self.frames.append(_Frame([self.box(kind, title, types, reads, makes)]))

    def svg(self, title: str) -> str | None:
        if sum(len(frame.boxes) for frame in self.frames) > MOST_BOXES:
            return None
        shapes, width, height = _lay_out(self.frames)
        boxes = [box for frame in self.frames for box in frame.boxes]
        shapes += [_arrow(source, box) for box in boxes for source in box.sources]
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="{-width / 2:.0f} 0 {width:.0f} {height:.0f}" font-family="monospace" '
            'font-size="11" text-anchor="middle" '
            'style="background:#fff;max-width:100%;height:auto">'
            f"<title>{_text(title)}</title>{''.join(shapes + list(map(_box, boxes)))}</svg>"
        )


def graph_picture(graph: RecordedGraph) -> str | None:
    drawing, labels = _Drawing(), constant_labels(graph)
    for value in graph.inputs:
        drawing.alone("input", value._label, [value.type], [], [value])
    for value, label in labels.items():
        drawing.alone("constant", label, [value.type], [], [value])
    for node in graph._nodes:
        types = [value._type for value in node.results or node.values]
        drawing.alone("node", node.name, types, operands_of(node), node.values)
    for position, value in enumerate(graph._outputs or ()):
        drawing.alone("output", f"output {position}", [value._type], [value], [])
    return drawing.svg(graph.name)


def model_picture(schedule: Schedule) -> str | None:
    drawing = _Drawing()
    for slot in schedule.inputs:
        drawing.alone("input", slot.label, [slot.type], [], [slot])
    read = (slot for step in schedule.steps for call in step.calls for slot in call.inputs)
    for slot in dict.fromkeys(read):
        if slot.constant is not None and slot.type.shape:
            drawing.alone("constant", slot.label, [slot.type], [], [slot])
    for number, step in enumerate(schedule.steps, 1):
        boxes = [
            drawing.box(
                "node",
                c.operator.name,
                [s.type for s in c.outputs],
                c.inputs,
                c.outputs + c.written,
            )
            for c in step.calls
        ]
        drawing.frames.append(_Frame(boxes, f"launch {number}"))
    for position, slot in enumerate(schedule.outputs):
        drawing.alone("output", f"output {position}", [slot.type], [slot], [])
    return drawing.svg(schedule.name)


def _layers(items: list[Any], sources: dict[Any, list[Any]]) -> list[list[Any]]:
    """Each item is below its sources, and one that has none is just above its first reader."""
    depth: dict[Any, int] = {}
    for item in items:
        depth[item] = max((depth[source] + 1 for source in sources[item]), default=0)
    readers: dict[Any, list[int]] = defaultdict(list)
    for item in items:
        for source in sources[item]:
            readers[source].append(depth[item])
    rows: dict[int, list[Any]] = defaultdict(list)
    for item in sorted(items, key=lambda item: not sources[item]):
        rows[depth[item] if sources[item] else min(readers[item], default=1) - 1].append(item)
    return [rows[number] for number in sorted(rows)]


def _span(widths: list[float]) -> float:
    return sum(widths) + _GAP * (len(widths) - 1)


def _lay_out(frames: list[_Frame]) -> tuple[list[str], float, float]:
    """Places the boxes. Gives the frames' shapes, and the size of the whole."""
    home = {box: frame for frame in frames for box in frame.boxes}
    sizes: dict[_Frame, tuple[float, float]] = {}
    for frame in frames:
        inside = {box: [s for s in box.sources if home[s] is frame] for box in frame.boxes}
        frame.rows = _layers(frame.boxes, inside)
        width = max(_span([box.width for box in row]) for row in frame.rows)
        height = _span([_HEIGHT] * len(frame.rows))
        if frame.caption:
            width, height = max(width, 150) + 2 * _MARGIN, height + _CAPTION + 2 * _MARGIN
        sizes[frame] = width, height
    outside = {f: [home[s] for b in f.boxes for s in b.sources if home[s] is not f] for f in frames}
    shapes, top, widest = [], float(_MARGIN), 0.0
    for row in _layers(frames, outside):
        left = -(span := _span([sizes[frame][0] for frame in row])) / 2
        for frame in row:
            shapes.append(_place(frame, left, top, *sizes[frame]))
            left += sizes[frame][0] + _GAP
        top, widest = top + max(sizes[frame][1] for frame in row) + _GAP, max(widest, span)
    return shapes, widest + 6 * _GAP, top


def _place(frame: _Frame, left: float, top: float, width: float, height: float) -> str:
    y = top + (_MARGIN + _CAPTION if frame.caption else 0)
    for row in frame.rows:
        x = left + (width - _span([box.width for box in row])) / 2
        for box in row:
            box.x, box.y, x = x + box.width / 2, y, x + box.width + _GAP
        y += _HEIGHT + _GAP
    if not frame.caption:
        return ""
    return (
        f'<rect x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}" rx="8" '
        f'fill="#fff4e0" stroke="#e0a040"/><text x="{left + 8:.0f}" y="{top + 15:.0f}" '
        f'text-anchor="start" fill="#8a5a10">{frame.caption}</text>'
    )


def _text(text: str) -> str:
    short = text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
    return html.escape("".join(c if c.isprintable() else " " for c in short))


def _box(box: _Box) -> str:
    return (
        f'<rect x="{box.x - box.width / 2:.0f}" y="{box.y:.0f}" width="{box.width:.0f}" '
        f'height="{_HEIGHT}" rx="5" fill="{_FILLS[box.kind]}" stroke="#667"/>'
        f'<text x="{box.x:.0f}" y="{box.y + 15:.0f}" font-weight="bold" fill="#111">'
        f'{_text(box.title)}</text><text x="{box.x:.0f}" y="{box.y + 29:.0f}" fill="#556">'
        f"{_text(box.detail)}</text>"
    )


def _arrow(source: _Box, target: _Box) -> str:
    start, end = source.y + _HEIGHT, target.y - 5
    x = target.x + max(min((source.x - target.x) / 4, 30), -30)
    # One that passes other rows bows out, so that it is not hidden behind their boxes.
    direction = 1 if source.x > target.x else -1
    side = direction if end - start > 2 * _GAP + _HEIGHT else 0
    bow = 0.85 * side * max(source.width, target.width)
    outer = max(source.x, x + bow) if side > 0 else min(source.x, x + bow) if side else source.x
    reach = min((end - start) / 2, 40)
    return (
        f'<path d="M{source.x:.0f} {start:.0f}C{outer:.0f} {start + reach:.0f} '
        f'{x + bow:.0f} {end - reach:.0f} {x:.0f} {end:.0f}" fill="none" stroke="#778"/>'
        f'<path d="M{x - 4:.0f} {end - 1:.0f}h8l-4 6z" fill="#778"/>'
    )
