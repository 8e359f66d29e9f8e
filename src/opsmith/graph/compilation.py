"""From a finished graph to a schedule: types for the device, the graph's passes, then fusion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _native, progress
from ..compiler.driver import host_processor
from ..forks import COMPILER_LOCK
from ..frontend.definition import NO_DEFAULT
from ..ir.printer import format_program
from ..runtime.devices import CPU, find_device, gpu_target, kind_of
from ..runtime.operator import RUN
from ..runtime.tensor import StoredTensor, tensor
from .calls import Call, Slot
from .grouping import Grouping
from .inference import Inference, Snapshot
from .pieces import Piece
from .preparation import pack_weights, preparations
from .schedule import GraphVariant, Loaded, Schedule
from .scope import NeedsValues
from .simplify import constant_calls, merge_common_calls, remove_dead_calls

Layouts = tuple[tuple[int | None, ...] | None, ...]  # each input's class


class Typed(NamedTuple):
    inference: Inference
    inputs: list[Slot]
    outputs: list[Slot]


class Compiled(NamedTuple):
    schedule: Schedule
    reasons: Mapping[Slot, Exception]  # why each goes through memory
    removed: dict[str, list[Call]]  # by what became of them


@dataclass
class Compiler:
    snapshot: Snapshot
    device_name: str
    fuses: bool
    # The symbols, and the positions of the scalar inputs, whose values om.static needs.
    needed: set[Any] = field(default_factory=set)
    _loaded: Loaded | None = None
    _folded: dict[object, StoredTensor] = field(default_factory=dict)

    def typed(self, values: Mapping[Any, Any], layouts: Layouts = (), exact: bool = False) -> Typed:
        """Only those of `values` that are needed become constants, unless it is to be `exact`."""
        graph, target = self.snapshot.graph, gpu_target(self.device_name)
        while True:
            fixed = {key: value for key, value in values.items() if exact or key in self.needed}
            inference = graph._start([target.processor if target else host_processor()], fixed)
            inputs = [inference.slots[value] for value in graph.inputs]
            for slot, layout in zip(inputs, layouts, strict=False):
                slot.fixed = layout
            try:
                return Typed(inference, inputs, inference.run(self.snapshot))
            except NeedsValues as need:
                more = {inputs.index(r) if isinstance(r, Slot) else r for r in need.roots}
                if more <= fixed.keys():
                    cause = "om.static is given a size that only the plan of an earlier node knows"
                    raise need.call.blamed(
                        ValueError(f"{cause}; give that one out_types=")
                    ) from None
                self.needed |= more

    @progress.shown("compiling a graph")
    def compile(self, values: Mapping[Any, Any], layouts: Layouts) -> Compiled:
        inference, inputs, outputs = self.typed(values, layouts)
        written = list(inference.calls)
        distinct, outputs = merge_common_calls(written, outputs)
        live = remove_dead_calls(distinct, outputs)
        inference.calls = []
        for call in live:
            self._admit(call, inference)
        made = {slot for call in live for slot in call.outputs}
        outputs = inference.own(outputs, made, self.snapshot.graph._output_line)
        folded = constant_calls(inference.calls, outputs)
        calls = _without(inference.calls, folded)
        specialised_on = frozenset((key, values[key]) for key in self.needed)
        read = {slot for call in calls for slot in call.inputs}
        slots = [slot for call in folded for slot in call.outputs if slot in read]
        self._make(self._grouped(folded, slots).in_order(), slots, specialised_on)
        removed = {
            "Folded into constants": folded,
            "The same as an earlier node": _without(written, distinct),
            "Not needed": _without(distinct, live),
        }
        grouping = self._grouped(calls, outputs)
        for piece in (unit for unit in grouping.in_order() if isinstance(unit, Piece)):
            if kind_of(self.device_name) == "cpu":
                pack_weights(piece)
            for preparation in preparations(piece):
                constants = [slot.constant for slot in preparation.inputs]
                program = preparation.finished(lambda _: True).specialisation.program
                self._make(
                    [preparation], preparation.outputs, (format_program(program), *constants)
                )
        schedule = self._schedule(grouping.in_order(), inputs, outputs)
        return Compiled(schedule, grouping.reasons, removed)

    def _grouped(self, calls: list[Call], outputs: list[Slot]) -> Grouping:
        grouping = Grouping(calls, outputs)
        if self.fuses:
            with COMPILER_LOCK:
                grouping.fuse()
        return grouping

    def _admit(self, call: Call, inference: Inference) -> None:
        kind = kind_of(self.device_name)
        own = getattr(call.operator, "_device_kind", None)
        if (own or kind) != kind or (kind == "ascend" and not own):
            where = own or "a CPU or a GPU"
            problem = f"{call.operator.name} runs on {where}, but the session is on {kind}"
            raise call.blamed(ValueError(problem))
        for position, slot in enumerate(call.inputs):
            if slot.is_scalar and call.writes[position]:
                raise call.blamed(TypeError(f"the scalar input `{slot.label}` cannot be updated"))
            needs_memory = slot.is_scalar or (slot.fixed and kind != "cpu")
            if own and needs_memory and not call.writes[position]:
                call.inputs[position] = inference.copied(slot, call.line)
        inference.calls.append(call)

    def _schedule(
        self, units: Sequence[Piece | Call], inputs: list[Slot], outputs: list[Slot]
    ) -> Schedule:
        if self._loaded is None:
            self._loaded = Loaded(find_device(self.device_name, "om.InferenceSession: device="))
        return Schedule(self.snapshot.graph.name, units, inputs, outputs, self._loaded)

    def _make(self, units: Sequence[Piece | Call], slots: list[Slot], key: object) -> None:
        """Makes constants of the slots. The schedules for other layouts share them."""
        if any((slot.label, key) not in self._folded for slot in slots):
            results = self._run_once(self._schedule(units, [], slots))
            self._folded.update(zip(((slot.label, key) for slot in slots), results, strict=True))
        for slot in slots:
            slot.constant = self._folded[slot.label, key]

    def _run_once(self, schedule: Schedule) -> list[StoredTensor]:
        assert self._loaded
        device, dispatcher, variants = self._loaded.device, _native.Dispatcher(), list[Any]()
        dispatcher._declare([], [], NO_DEFAULT, variants, "")
        stream = None if device is CPU else device.blocking_stream
        found = dispatcher._run([], None, device.native, stream, GraphVariant(schedule), RUN, [])
        for record in schedule.tensors:  # the operands may be needed no more
            self._loaded.constants.pop(record.slot.constant, None)  # type: ignore[arg-type]
        results = found if isinstance(found, tuple) else [found]
        return [tensor(result) if device is CPU else result for result in results]


def _without(calls: Sequence[Call], others: Sequence[Call]) -> list[Call]:
    dropped = set(others)
    return [call for call in calls if call not in dropped]
