"""Making a list, changing it, and giving its name another."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import reduce
from typing import Any

from ...language.arrays.core import as_array
from ...language.arrays.selections import Selection
from ...language.errors import Lesson, Mistake
from ..joins import Unavailable, WrittenList
from ..tracer import Tracer
from ..translator import Translator
from .run_time import Item, RunTimeList


def new_list(tracer: Tracer, items: list[Any]) -> Any:
    origin = "list", tracer.program.pool.location
    if (kind := tracer.lessons.get(origin)) is None:
        return WrittenList(items, origin, tracer.conditions())
    made = RunTimeList(tracer, origin, kind)
    made.become(list(map(_as_item, items)))
    return made


def _as_item(value: Any) -> Any:
    return as_array(value) if isinstance(value, Selection) else value


def _origin(target: Any) -> Hashable:
    if not isinstance(target, WrittenList):
        raise Mistake("this list cannot be changed", "Change only one that is written [...].")
    return target.origin


def _needs_run_time(target: Any, items: list[Any]) -> Lesson:
    return Lesson({_origin(target): reduce(Item.joined, map(Item.of, map(_as_item, items)))})


def _can_change(tracer: Tracer, target: Any) -> bool:
    if isinstance(target, RunTimeList):
        return True
    return bool(_origin(target)) and tracer.is_certain_since(target.conditions)


def append(tracer: Tracer, target: Any, value: Any) -> None:
    if not _can_change(tracer, target):
        raise _needs_run_time(target, [value])
    target.append(_as_item(value) if isinstance(target, RunTimeList) else value)


def pop(tracer: Tracer, target: Any) -> Any:
    if _can_change(tracer, target):
        return target.pop()
    raise _needs_run_time(target, target or [False])  # An append will show what it holds.


METHODS: dict[str, Callable[..., Any]] = {"append": append, "pop": pop}


def rebound(t: Translator, name: str, new: Any) -> Any:
    """What a name gets when it is assigned. Paths must meet on one and the same run-time list.

    So if the name alone holds such a list, that stays, and takes the items of the new one.
    """
    values, old = t.frame.values, t.frame.values.get(name)
    if isinstance(old, WrittenList) and isinstance(new, RunTimeList):
        if not t.tracer.is_certain_since(old.conditions):
            raise Lesson({old.origin: new.kind})
    if not (isinstance(old, RunTimeList) and isinstance(new, list | RunTimeList)) or old is new:
        return new
    holders = [key for key, value in values.items() if _holds(value, old)]
    made_here = (
        own.number > t.frame.older_buffers for own in (old, new) if isinstance(own, RunTimeList)
    )
    if holders != [name] or not all(made_here):
        return new
    old.become(new)
    cause = f"this list has been given to `{name}`"
    for key, value in values.items():
        if _holds(value, new):
            values[key] = Unavailable(Mistake(cause, f"Use `{name}`."))
    return old


def _holds(value: Any, wanted: Any) -> bool:
    inside = value if isinstance(value, tuple | list) else ()
    return value is wanted or any(_holds(item, wanted) for item in inside)
