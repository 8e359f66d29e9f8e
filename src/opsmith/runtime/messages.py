"""A failed check's message for callers without Python, as native/runtime/kernel.h describes it."""

from __future__ import annotations

import re
from typing import Any

from ..ir.evaluate import fit
from ..ir.nodes import Failure
from ..ir.types import Type
from ..language.errors import where


def message_of(failure: Failure) -> str:
    """The message is made twice from marked values. If only they differ, they are its fields."""
    fields = [
        f"{{{'f' if t.is_float else 'i' if t.signed else 'u'}{k}}}"
        for k, t in enumerate(failure.types)
    ]
    try:
        first, second = (_with_fields(failure, fields, trial) for trial in (1, 2))
        if first == second:
            return first
    except Exception:  # the user's message may compute anything from its values
        pass
    return (
        f"a check failed, with the values {', '.join(fields)}\n{_escaped(where(failure.location))}"
    )


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("\0", " ")


def _marked(type: Type, position: int, trial: int) -> Any:
    if type.bits < 32:
        return fit(trial % 2, type)
    return 7000.25 * trial + position if type.is_float else 1_000_003 * trial + 1009 * position


def _with_fields(failure: Failure, fields: list[str], trial: int) -> str:
    values = [_marked(type, k, trial) for k, type in enumerate(failure.types)]
    error = failure.exception(values)
    text = "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    marks = {str(v): field for v, field in zip(values, fields, strict=True) if abs(v) > 1}
    return re.sub(r"\d+(\.\d+)?", lambda found: marks.get(found[0], found[0]), _escaped(text))
