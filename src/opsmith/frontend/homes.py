"""Arrays that one iteration of a loop makes, and the next reads.

Each such variable gets a **home**, which is allocated before the loop, and each iteration ends by
copying the variable there. The copy usually fuses with what computed the array. If the variable's
shape changes, its home grows as needed.

A home that may hold a copy of an argument is read-only, and the tracer keeps that **origin**. A
store to it then has the function traced again, with the argument itself in the first iteration.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from types import MethodType
from typing import Any

from ..ir import expr as ir
from ..language.arrays.core import are_same_shape, copied, uninitialised
from ..language.errors import Mistake, Retry
from ..language.loops import Items
from ..language.machine import require
from ..language.memory import copy_into
from ..language.number import are_python, is_number, stored_type
from ..language.tensor import View, size_exprs
from .joins import Joinable, Unavailable, Values, same_sequence
from .liveness import live_names
from .source import assigned_names
from .translator import Closure, Translator, leaves_of

Slots = dict[str, View]  # the arrays in some variables, by labels such as `x` and `state[0]`


@dataclass
class Needs:
    """What tracing a loop has shown."""

    homed: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)  # those that may be one array with another
    resized: set[str] = field(default_factory=set)  # those whose shape an iteration may change
    peels: bool = False  # whether its first iteration changes what kind of value a variable has


class NewNeeds(Retry):
    """The loop must be traced again. Its argument is the `Needs` that have grown."""


def memories_in(value: Any) -> set[Any]:
    return {m for leaf in leaves_of(value) if isinstance(leaf, View) for m in leaf.memories}


def _is_typed(value: Any) -> bool:
    return is_number(value) and not are_python(value)


def _arrays(label: str, value: Any) -> Iterator[tuple[str, View]]:
    if isinstance(value, View):
        yield label, value
    elif isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from _arrays(f"{label}[{position}]", item)


def _with_arrays(label: str, value: Any, slots: Slots) -> Any:
    if not isinstance(value, tuple | list):
        return slots.get(label, value)
    items = [_with_arrays(f"{label}[{k}]", item, slots) for k, item in enumerate(value)]
    return same_sequence(value, items)


class Homes:
    def __init__(self, t: Translator, loop: ast.For | ast.While, needs: Needs) -> None:
        self.t, self.needs, self.homes = t, needs, Slots()
        values, live = t.frame.values, live_names(t.frame.source.node)[loop].around
        assigned = [name for name in assigned_names([loop]) if name in values]
        self.names = [name for name in assigned if name in live]
        self.may_peel = t.tracer.follows_numpy and not needs.peels
        self.before = self._slots(values)
        self.typed = [name for name in self.names if _is_typed(values[name])]
        self.kinds = self._kinds(values)
        kept = [values[name] for name in live - set(assigned) if name in values]
        held = memories_in(kept) | t.frame.iterated
        if any(map(self._may_hide_arrays, leaves_of(kept))):
            held |= memories_in(list(self.before.values()))
        first = {label: self._first(label, held) for label in self.before}
        self.start = self._with_slots(values, first) | {
            name: Unavailable(Mistake(f"`{name}` has no value here", "Assign it first."))
            for name in assigned
            if name not in live and memories_in(values[name])
        }
        self.newest = t.tracer.buffer_count

    def _may_hide_arrays(self, value: Any) -> bool:
        if isinstance(value, Closure):  # The liveness of names covers this function's own.
            return value.parent not in (None, self.t.frame)
        return isinstance(value, Joinable | Items | partial | MethodType | dict)

    def _slots(self, values: Values) -> Slots:
        return dict(slot for name in self.names for slot in _arrays(name, values.get(name)))

    def _with_slots(self, values: Values, slots: Slots) -> Values:
        own = (name for name in self.names if name in values)
        return values | {name: _with_arrays(name, values[name], slots) for name in own}

    def _first(self, label: str, held_elsewhere: set[Any]) -> View:
        view, tracer = self.before[label], self.t.tracer
        if label not in self.needs.homed:
            return view
        if label in self.needs.resized:
            home = replace(tracer.grow(tracer.growing(view.type), view.shape), name=label)
        else:
            home = replace(uninitialised(view.shape, view.type), name=label)
        if label in self.needs.shared:
            name = f"`{label}`, which another variable of a loop may share,"
            home = replace(home, writable=False, name=name)
        self.homes[label] = home
        others = memories_in([own for other, own in self.before.items() if other != label])
        is_alone = all(
            memory.number > self.t.frame.older_buffers
            and memory not in others | held_elsewhere
            and memory in tracer.temporaries
            and not tracer.temporaries[memory].imitates
            for memory in view.memories
        )
        if not is_alone and any(memory.role != "input" for memory in view.memories):
            return view  # It may share stores with others, so the first iteration has it itself.
        tracer.origins[home.memories[0]] = view.memories
        self.homes[label] = replace(home, writable=home.writable and view.writable)
        copy_into(home, replace(view, shape=home.shape))
        return self.homes[label]

    def settled(self, values: Values) -> Values:
        """The variables at the end of an iteration."""
        slots = self._slots(values)
        if self.may_peel and self._kinds(values) - self.kinds:
            self.needs.peels = True
            raise NewNeeds(self.needs)
        slots = {label: view for label, view in slots.items() if label in self.before}
        moving = {label: view for label, view in slots.items() if self._passing(label, view)}
        pairs = [
            (label, other)
            for label, other in permutations(slots, 2)
            if label in moving and self._passing(label, slots[label]) & set(slots[other].memories)
        ]
        shared = {label for pair in pairs for label in pair}
        if not (moving.keys() <= self.needs.homed and shared <= self.needs.shared):
            self.needs.homed |= moving.keys()
            self.needs.shared |= shared
            raise NewNeeds(self.needs)
        for label, view in moving.items():
            self._require_fit(label, view)
        copies = {label: copied(view, keeps_layout=False) for label, view in moving.items()}
        moved = {label: self._moved(label, moving[label], copies[label]) for label in moving}
        return self._with_slots(values, moved)

    def _kinds(self, values: Values) -> set[Any]:
        """Of the arrays, and of the numbers that had a dtype before the loop."""
        arrays = {(label, view.type, view.ndim) for label, view in self._slots(values).items()}
        return arrays | {
            (n, stored_type(values[n])) for n in self.typed if _is_typed(values.get(n))
        }

    def _passing(self, label: str, view: View) -> set[Any]:
        """Its memories that will not last: those of this iteration, and others' homes."""
        others = memories_in([home for other, home in self.homes.items() if other != label])
        temporaries = self.t.tracer.temporaries
        return {
            m for m in view.memories if m in others or (m.number > self.newest and m in temporaries)
        }

    def _require_fit(self, label: str, view: View) -> None:
        home = self.homes[label]
        if (view.type, view.ndim) != (home.type, home.ndim):
            raise Mistake(
                f"`{label}` has dtype {home.type} and rank {home.ndim} in one iteration of this "
                f"loop, but dtype {view.type} and rank {view.ndim} in the next",
                "Give it one dtype and rank from the start.",
            )
        if label in self.needs.resized:
            return
        same = are_same_shape(home.shape, view.shape)
        # A graph's sizes are symbols, which are most likely equal unless one has been computed.
        steps = ir.operations(size_exprs(view.shape), skip=size_exprs(home.shape).__contains__)
        is_computed = any(step.op in ("add", "sub", "mul", "floordiv") for step in steps)
        is_doubtful = is_computed or same.depends & ~self.t.tracer.program.parameters
        if same.equals(False) or (is_doubtful and not same.equals(True)):
            self.needs.resized.add(label)
            raise NewNeeds(self.needs)
        message = f"`{label}` has shape {{}} and then {{}}, which this program cannot follow"
        require(same, NotImplementedError, message, home.shape, view.shape)

    def _moved(self, label: str, view: View, copy: View) -> Any:
        home, passing = self.homes[label], self._passing(label, view)
        lasting = tuple(memory for memory in view.memories if memory not in passing)
        stays = ~ir.all_of(view.which.ne(memory.number) for memory in lasting)

        origins = self.t.tracer.origins
        if inherited := tuple(x for memory in passing for x in origins.get(memory, ())):
            origins[home.memories[0]] = (*{*origins.get(home.memories[0], ()), *inherited},)
            home = replace(home, writable=home.writable and view.writable)

        def move() -> Values:
            own = home
            if label in self.needs.resized:
                grown = self.t.tracer.grow(home.memories[0], copy.shape)
                own = replace(grown, name=home.name, writable=home.writable)
            with self.t.tracer.rebinding(own.memories[0], passing):
                copy_into(own, replace(copy, shape=own.shape))
            return {"": own}

        return self.t.tracer.branch(stays, lambda: {"": replace(view, memories=lasting)}, move)[""]
