"""Graphs and models as text for people."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterator
from typing import Any

from .. import _native
from ..frontend.definition import NO_DEFAULT
from ..ir.types import TYPES
from ..runtime.borrowed import contiguous_strides
from ..runtime.tensor_type import TensorType
from .calls import Call, Line, Slot, flattened, type_text
from .compilation import Compiled
from .inference import RecordedGraph
from .node import Node
from .schedule import GraphVariant, Schedule, words_of
from .values import Value


def operands_of(node: Node) -> list[Value]:
    given = flattened([node.args, list(node.keywords.values())])
    return [value for value in given if isinstance(value, Value)]


def constant_labels(graph: RecordedGraph) -> dict[Value, str]:
    used = [value for node in graph._nodes for value in operands_of(node)] + (graph._outputs or [])
    weights = dict.fromkeys(v for v in used if v._constant is not None and v.shape)
    return {value: f"#{number}" for number, value in enumerate(weights)}


def _shown(value: Any, labels: dict[Value, str]) -> str:
    if type(value) in (list, tuple):
        items = ", ".join(_shown(item, labels) for item in value)
        comma = "," if len(value) == 1 else ""
        return f"[{items}]" if isinstance(value, list) else f"({items}{comma})"
    if isinstance(value, Value):
        is_number = value._constant is not None and not value.shape
        return str(value._constant.numpy()[()]) if is_number else labels.get(value, value._label)  # type: ignore[union-attr]
    if isinstance(value, TensorType):
        return f"new {type_text(value)}"
    return (
        value.label if isinstance(value, Slot) else getattr(value, "__name__", reprlib.repr(value))
    )


def _line(results: list[tuple[str, TensorType | None]], call: str, line: Line) -> str:
    targets = ", ".join(f"{label}: {type_text(type)}" for label, type in results)
    statement = f"{targets} = {call}" if results else call
    return f"{statement}  # {os.path.basename(line.file)}:{line.number}"


def graph_text(graph: RecordedGraph) -> str:
    labels = constant_labels(graph)
    inputs = ", ".join(f"{value._label}: {type_text(value.type)}" for value in graph.inputs)
    lines = [f"{label}: {type_text(value.type)} = constant" for value, label in labels.items()]
    for node in graph._nodes:
        args = [_shown(arg, labels) for arg in node.args]
        args += [f"{name}={_shown(value, labels)}" for name, value in node.keywords.items()]
        results = [(value._label, value._type) for value in node.results or node.values]
        lines.append(_line(results, f"{node.name}({', '.join(args)})", node.line))
    if graph._outputs is not None:
        lines.append(f"output {', '.join(_shown(v, labels) for v in graph._outputs)}".strip())
    return "\n  ".join([f"graph {graph.name}({inputs})", *lines])


def _call_text(call: Call) -> str:
    args = []
    for parameter in call.operator._declared:
        value = call.arguments[parameter.name]
        if value is not parameter.default:
            keyword = "" if parameter.default is NO_DEFAULT else f"{parameter.name}="
            args.append(keyword + _shown(value, {}))
    text = f"{call.operator.name}({', '.join(args)})"
    if updates := ", ".join(slot.label for slot in call.written):
        text += f", which updates {updates}"
    return _line([(slot.label, slot.type) for slot in call.outputs], text, call.line)


def _counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def model_text(compiled: Compiled, device: str, values: dict[Any, Any]) -> str:
    schedule = compiled.schedule
    nodes = _counted(sum(len(step.calls) for step in schedule.steps), "node")
    lines = [f"{schedule.name}, for {device}: {nodes} in {_counted(len(schedule.steps), 'launch')}"]
    for number, step in enumerate(schedule.steps, 1):
        fused = f", of {len(step.calls)} fused nodes" if len(step.calls) > 1 else ""
        lines.append(f"Launch {number}{fused}")
        lines += [f"    {_call_text(call)}" for call in step.calls]
        for slot in (schedule.tensors[k].slot for k in step.outputs if k >= 0):
            if slot in compiled.reasons and slot not in schedule.outputs:
                lines.append(f"    {slot.label} goes through memory: {compiled.reasons[slot]}")
    for fate, calls in compiled.removed.items():
        if calls:
            lines += [fate, *(f"    {_call_text(call)}" for call in calls)]
    return "\n".join([*lines, *_memory(schedule, values)])


def _memory(schedule: Schedule, values: dict[Any, Any]) -> Iterator[str]:
    tensors, words = [], []
    for position, slot in enumerate(schedule.inputs):
        shape = [values[n] if isinstance(n, str) else n for n in slot.type.shape]
        if slot.is_scalar:
            words += words_of(values[position], slot)
        else:
            tensors.append((TYPES.index(slot.element), shape, contiguous_strides(shape)))
    sizes = ", ".join(
        f"{name} = {value}" for name, value in values.items() if isinstance(name, str)
    )
    title = f"Memory plan, with {sizes}" if sizes else "Memory plan"
    try:
        blocks = _native.plan_memory(GraphVariant(schedule), tensors, words)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        yield f"{title}: none, as {cause}. Give explain the inputs, or their types."
        return
    total, separate = max((b[0] + b[1] for b in blocks), default=0), sum(b[1] for b in blocks)
    without_reuse = f", or {_size(separate)} without reuse" if total else ""
    yield f"{title}: {_size(total)} of workspace{without_reuse}"
    labels = [record.slot.label for record in schedule.tensors] + ["scratch"] * len(schedule.steps)
    for label, (offset, size, first, last) in sorted(
        zip(labels, blocks, strict=True), key=lambda pair: pair[1][2]
    ):
        if size:
            life = f"launch {first + 1}" if first == last else f"launches {first + 1} to {last + 1}"
            yield f"    {label}: {_size(size)} at offset {offset}, in {life}"
