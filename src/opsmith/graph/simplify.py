"""The passes on a graph's calls. None moves, merges or folds what an update in place touches."""

from __future__ import annotations

import math

from .calls import Call, Slot, Word, mapped

_MOST_GROWTH = 1 << 20  # bytes. A larger result is folded only if its operands are half as large.


def _volatile(calls: list[Call]) -> set[Slot]:
    return {slot for call in calls for slot in call.written}


def merge_common_calls(calls: list[Call], outputs: list[Slot]) -> tuple[list[Call], list[Slot]]:
    """A foreign operator may keep state, so each of its calls stays."""
    volatile, kept = _volatile(calls), []
    same: dict[Slot, Slot] = {}
    seen: dict[object, Call] = {}

    def replaced(value: object) -> object:
        return same.get(value, value) if isinstance(value, Slot) else value

    for call in calls:
        call.inputs = [same.get(slot, slot) for slot in call.inputs]
        call.arguments = {name: mapped(v, replaced) for name, v in call.arguments.items()}
        first = call
        if call.traced and volatile.isdisjoint(call.inputs + call.outputs):
            types = [slot.type for slot in call.outputs]
            first = seen.setdefault((call.traced, *call.inputs, *call.scalars, *types), call)
        same.update(zip(call.outputs, first.outputs, strict=True))
        if first is call:
            kept.append(call)
    return kept, [same.get(slot, slot) for slot in outputs]


def remove_dead_calls(calls: list[Call], outputs: list[Slot]) -> list[Call]:
    """One that neither gives nor updates anything is there for its checks."""
    live, kept = set(outputs), []
    for call in reversed(calls):
        changed = call.outputs + call.written
        if not changed or any(slot in live or slot.is_input for slot in changed):
            live.update(call.inputs)
            kept.append(call)
    return kept[::-1]


def constant_calls(calls: list[Call], outputs: list[Slot]) -> list[Call]:
    """Those that can run once, while compiling. What the model returns is computed by each call."""
    excluded, known, found = _volatile(calls) | set(outputs), set[Slot](), []
    for call in calls:
        if (
            call.traced
            and call.outputs
            and excluded.isdisjoint(call.inputs + call.outputs)
            and all(slot.constant is not None or slot in known for slot in call.inputs)
            and all(isinstance(source, Word) for source in call.scalars)
            and not any(slot.symbols for slot in call.outputs)
            and is_worth_folding(call.inputs, call.outputs)
        ):
            known.update(call.outputs)
            found.append(call)
    return found


def is_worth_folding(inputs: list[Slot], outputs: list[Slot]) -> bool:
    return _bytes(outputs) <= max(2 * _bytes(inputs), _MOST_GROWTH)


def _bytes(slots: list[Slot]) -> int:
    return sum(slot.element.size * math.prod(map(int, slot.type.shape)) for slot in slots)
