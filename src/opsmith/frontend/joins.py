"""Where paths meet: one value that stands for the value on each path."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ..ir.expr import Expr, cast, const
from ..ir.types import BOOL, I64, Type
from ..language.arrays.selections import Selection
from ..language.builtin import is_record
from ..language.errors import Mistake
from ..language.loops import ListOfRows
from ..language.machine import follows_numpy, require
from ..language.number import (
    Number,
    NumberType,
    are_python,
    as_number,
    common_type,
    convert,
    describe,
    is_literal,
    is_number,
    stored_as,
    stored_type,
    type_of,
    weak,
)
from ..language.sequences import count_of, of_class
from ..language.tensor import View, size_exprs
from ..language.vector import Vector, has_vector, in_each_lane

Values = dict[str, Any]

# Gives the expression that stands for one on each path. "always" asks for a new one.
Merging = Literal["usual", "always", "size"]
Column = Callable[[tuple[Expr, ...], Merging], Expr]


@dataclass(frozen=True)
class Unavailable:
    """A name that may not be read here. It is a mistake only if the kernel does read it."""

    mistake: Mistake

    def read(self) -> Any:
        raise self.mistake


class WrittenList(list[Any]):
    """A list that knows where it was made, and under which conditions, unless paths have met."""

    _noun = "list"

    def __init__(self, items: Iterable[Any], origin: Hashable, conditions: Any) -> None:
        super().__init__(items)
        self.origin, self.conditions = origin, conditions


class Joinable:
    """An iterator, which can stand for another or for a sequence on the other paths."""

    def joined(self, values: Sequence[Any], path: Expr) -> Any:
        """`path` is the position in `values` of the one that was taken."""
        raise NotImplementedError


def merge_all(paths: Sequence[Values], column: Column, carried: bool = False) -> Values:
    """Merge each name. `carried` makes numbers run-time values even where all paths agree."""
    merged: Values = {}
    for name in dict.fromkeys(name for path in paths for name in path):
        values = [path[name] for path in paths if name in path]
        label = f"`{name}`" if name else "this"
        try:
            if len(values) < len(paths):
                raise Mistake(
                    f"{label} is not assigned on every path that leads here",
                    "Give it a value before the branch or the loop.",
                )
            merged[name] = _merge(values, label, column, carried)
        except Mistake as mistake:
            merged[name] = Unavailable(mistake)
    return merged


def _merge(values: Sequence[Any], label: str, column: Column, carried: bool) -> Any:
    first = values[0]
    for value in values:
        if isinstance(value, Unavailable):
            return value
    if all(map(is_number, values)):
        if not carried and all(_same_constant(value, first) for value in values):
            return first
        return _merge_numbers(values, label, column, carried)
    if has_vector(values) and all(isinstance(v, Vector) or is_number(v) for v in values):
        lanes = next(value.lanes for value in values if isinstance(value, Vector))
        numbers = [Vector.splat(value, lanes).numbers[0] for value in values]
        return Vector([_merge_numbers(numbers, label, column, carried)], lanes)
    if all(isinstance(value, View) for value in values):
        return _merge_views(values, label, column)
    if (not carried or isinstance(first, ListOfRows)) and all(value is first for value in values):
        return first
    for value in values:
        if isinstance(value, Selection) and any(other is not value for other in values):
            raise value.needs_array()
    if all(isinstance(v, tuple | list) for v in values) and len(set(map(count_of, values))) == 1:
        items = [_merge(item, label, column, carried) for item in zip(*values, strict=True)]
        written = [value for value in values if isinstance(value, WrittenList)]
        for value in written:  # A change to one of them would not reach the merged list.
            value.conditions = None
        if len(written) == len(values):
            return WrittenList(items, first.origin, None)
        return same_sequence(_common_sequence(values, label), items)
    if all(_same_constant(value, first) for value in values):
        return first
    iterators = [value for value in values if isinstance(value, Joinable)]
    if iterators and not carried and all(isinstance(v, Joinable | Sequence) for v in values):
        return iterators[0].joined(values, column(tuple(map(const, range(len(values)))), "usual"))
    other = next((value for value in values if describe(value) != describe(first)), first)
    raise Mistake(
        f"{label} is {describe(first)} on one path, and on another {describe(other)} that differs",
        "Give it a value on every path; a function that ends without `return` gives None."
        if first is None or other is None
        else "Only numbers, tensors and tuples of them can depend on a run-time condition.",
    )


def _common_sequence(values: Sequence[Any], label: str) -> Any:
    """One of the class that the join has. A record's fields and methods need the same class."""
    kinds = list(dict.fromkeys(map(type, values)))
    if len(kinds) == 1 or not any(map(is_record, values)):
        return values[0]
    if any(is_record(value) and _defines_operators(type(value)) for value in values):
        raise Mistake(
            f"{label} is a {kinds[0].__name__} on one path and a {kinds[1].__name__} on another",
            "Use one class on every path, or choose with an om.Const parameter.",
        )
    return ()


def _defines_operators(kind: type) -> bool:
    methods = inspect.getmembers(kind, inspect.isfunction)
    own = (name for name, method in methods if method.__module__ == kind.__module__)
    return any(name.startswith("__") for name in own)


def same_sequence(model: Any, items: list[Any]) -> Any:
    if isinstance(model, WrittenList):
        return WrittenList(items, model.origin, None)
    return of_class(list if isinstance(model, list) else type(model), items)


def _same_constant(a: Any, b: Any) -> bool:
    if isinstance(a, Number | View) or type(a) is not type(b):
        return False
    return a is b or (isinstance(a, int | float | complex | str | range) and repr(a) == repr(b))


def _merge_numbers(values: Sequence[Any], label: str, column: Column, carried: bool) -> Number:
    stored = list(dict.fromkeys(stored_type(v) for v in values if not type_of(v).weak))
    typed = stored if follows_numpy() else list(dict.fromkeys(own.computed_as for own in stored))
    if len(typed) > 1:
        raise Mistake(
            f"{label} is {typed[0]} on one path and {typed[1]} on another",
            f"Cast one of them, for example with om.{typed[1]}(...).",
        )
    type = common_type(*values)
    narrow = stored[0] if len(stored) == 1 and stored[0].computed_as is type.type else type.type
    if follows_numpy() and narrow.is_int and narrow is not I64:
        _require_fit(values, narrow, label, column, carried)
    if narrow is not type.type and follows_numpy():
        values = [stored_as(value, narrow) for value in values]
    parts = zip(*(convert(value, type).parts for value in values), strict=True)
    # A literal that a loop starts from takes the kind of bool that the loop makes of it.
    deciding = values[1:] if carried and is_literal(values[0]) else values
    is_python = any(map(are_python, deciding)) if type.type is BOOL else type.weak
    merged = Number([column(part, "always" if carried else "usual") for part in parts], is_python)
    if narrow is not type.type and all(getattr(value, "narrow", None) for value in values):
        merged.narrow = narrow
    return merged


def _require_fit(
    values: Sequence[Any], type: Type, label: str, column: Column, carried: bool
) -> None:
    """One of Python's ints must not wrap as it takes the other paths' dtype."""
    fits = []
    for value in values:
        own = cast(as_number(value if are_python(value) else 0).expr, I64)
        fits.append((own >= type.lowest) & (own <= min(type.highest, I64.highest)))
    cause = f"{label} is {type} on one path, and on another an int that"
    remedy = "Convert the first with int()."
    if any(x.equals(False) for x in fits) or (carried and not fits[-1].equals(True)):
        raise Mistake(f"{cause} may not fit in that", remedy)
    if not all(x.equals(True) for x in fits):
        holds = fits[0] if carried else column(tuple(fits), "usual")
        require(holds, OverflowError, f"{cause} does not fit in that. {remedy}")


def _merge_views(views: Sequence[View], label: str, column: Column) -> View:
    first = views[0]
    if len({(view.type, view.ndim, view.base is None) for view in views}) > 1:
        raise Mistake(
            f"{label} is a tensor whose dtype, rank or reshaping differs between paths",
            "Make them alike, or choose with an om.Const parameter.",
        )
    memories = {memory.number: memory for view in views for memory in view.memories}
    differ = len({view.frame for view in views}) > 1 and len({view.steps for view in views}) > 1
    if differ and all(view.can_reframe for view in views):
        views = [view.with_flat_frame() for view in views]  # so that equal strides stay known
    views = [view.with_frame_rank(max(len(other.frame) for other in views)) for view in views]

    def columns(rows: Iterable[Sequence[Expr]], merging: Merging = "usual") -> tuple[Expr, ...]:
        return tuple(column(exprs, merging) for exprs in zip(*rows, strict=True))

    def size(sizes: tuple[Any, ...]) -> Any:
        if all(_same_constant(each, sizes[0]) for each in sizes):
            return sizes[0]
        return weak(column(size_exprs(sizes), "size"))

    return replace(
        first,
        memories=tuple(memories[number] for number in sorted(memories)),
        which=column(tuple(view.which for view in views), "usual"),
        shape=tuple(map(size, zip(*(view.shape for view in views), strict=True))),
        frame=columns((view.frame for view in views), "size"),
        origin=columns(view.origin for view in views),
        steps=tuple(map(columns, zip(*(view.steps for view in views), strict=True))),
        writable=all(view.writable for view in views),
        covers_memory=all(view.covers_memory for view in views),
        base=_merge([view.base for view in views], label, column, False),
    )


def outline(value: Any, changing: Sequence[Expr]) -> Any:
    """What must stop changing between trials of a loop's body before its types are settled."""
    if isinstance(value, Expr):
        return (changing.index(value), value.hi) if value in changing else value
    if isinstance(value, Number):
        return type_of(value), value.narrow, value.is_python, outline(value.parts, changing)
    if isinstance(value, Vector):
        return Vector, outline(value.numbers, changing)
    if isinstance(value, View):
        parts = value.which, value.shape, value.frame, value.origin, value.steps, value.base
        return value.memories, value.writable, value.covers_memory, outline(parts, changing)
    if isinstance(value, tuple | list):
        return [outline(item, changing) for item in value]
    if isinstance(value, ListOfRows):
        return id(value)
    return Unavailable if isinstance(value, Unavailable) else value


def kind_of(value: Any) -> Any:
    """All about a value that the types computed from it can depend on."""
    if isinstance(value, tuple | list):
        return list(map(kind_of, value))
    if isinstance(value, Number):
        return type_of(value), value.narrow, [part.value for part in value.parts if part.is_const]
    if isinstance(value, Vector):
        return value.lanes, kind_of(value.numbers)
    if isinstance(value, View):
        return value.type, kind_of(value.shape)
    return Unavailable if isinstance(value, Unavailable) else value


def after_moves(header: Values, following: Values) -> Values:
    """A loop's next values, but a weak one that is only moved along becomes what will move into it.

    A type then crosses a whole delay line in one trial of the body, rather than one tap.
    """
    successors: dict[int, Any] = {}

    def pair(before: Any, after: Any) -> None:
        if isinstance(before, Number) and before.weak and is_number(after):
            successors[id(before)] = after
        elif isinstance(before, tuple | list) and isinstance(after, tuple | list):
            for both in zip(before, after, strict=False):
                pair(*both)

    def source(before: Any, after: Any) -> Any:
        if isinstance(before, tuple | list) and isinstance(after, tuple | list):
            is_alike = len(before) == len(after)
            return same_sequence(after, list(map(source, before, after))) if is_alike else after
        found, seen = after, {id(before)}
        while id(before) in successors and id(found) in successors and id(found) not in seen:
            seen.add(id(found))
            found = successors[id(found)]
        if found is after or type_of(found).weak:
            return after
        return found if common_type(after, found) == type_of(found) else after

    for name, value in header.items():
        pair(value, following[name])
    return {name: source(value, following[name]) for name, value in header.items()}


class _VectorType(NamedTuple):
    element: NumberType
    lanes: int


def number_types(value: Any) -> Any:
    """The types of the run-time numbers in `value`, as `with_types` takes them."""
    if isinstance(value, tuple | list):
        return [number_types(item) for item in value]
    if isinstance(value, Vector):
        return _VectorType(type_of(value.numbers[0]), value.lanes)
    return value.narrow or type_of(value) if isinstance(value, Number) else None


def with_types(value: Any, types: Any) -> Any:
    if isinstance(types, list):
        value = (value,) * len(types) if is_number(value) else value  # a sum of no tuples
        return same_sequence(value, list(map(with_types, value, types)))
    if isinstance(types, _VectorType):
        return in_each_lane(convert, [Vector.splat(value, types.lanes), types.element])
    if isinstance(types, Type):
        return stored_as(value, types)
    return value if types is None else convert(value, types)
