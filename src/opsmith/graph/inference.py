"""Turns nodes into calls with types: one by one as they are added, and again for each device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..extensions.foreign import ForeignOperator
from ..frontend.definition import Parameter, definition_of
from ..runtime.copying import copy
from ..runtime.operator import Operator
from ..runtime.stream import with_line
from ..runtime.tensor_type import TensorType, is_computed
from .calls import Call, Line, Slot, flattened, mapped, type_text
from .foreign_calls import inferred, planned_call
from .node import Node
from .python_calls import traced_call
from .scope import NeedsValues, Scope, symbols_of
from .tracing import Traces
from .values import Value


class RecordedGraph:
    """The inputs, nodes and outputs that an `om.Graph` has recorded."""

    _name: str
    _inputs: tuple[Value, ...]
    _numbers: list[bool]  # whether each input is passed as a number
    _nodes: list[Node]
    _outputs: list[Value] | None
    _output_line: Line
    _traces: Traces

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._name

    @property
    def inputs(self) -> tuple[Value, ...]:
        """A value for each of its input types."""
        return self._inputs

    def _start(self, processors: list[Any], values: Mapping[Any, Any]) -> Inference:
        """Starts type inference. `values` fixes symbols by name, and scalar inputs by position."""
        symbols = (n for value in self._inputs for n in value.shape if isinstance(n, str))
        sizes = {symbol: values.get(symbol, symbol) for symbol in symbols}
        slots = {
            value: Slot(
                value._label,
                TensorType(value.dtype, (sizes.get(n, n) for n in value.shape)),
                is_input=True,
                is_scalar=self._numbers[position],
                known=values.get(position),
            )
            for position, value in enumerate(self._inputs)
        }
        return Inference(Scope(processors, self._traces, sizes), slots)


@dataclass(frozen=True)
class Snapshot:
    """A finished graph, with the operators that its names stood for."""

    graph: RecordedGraph
    operators: dict[Node, Operator]


@dataclass
class Inference:
    scope: Scope
    slots: dict[Value, Slot]
    calls: list[Call] = field(default_factory=list)
    prefix: str = ""  # of labels, inside a model that is a node
    renamed: dict[str, int | str] = field(default_factory=dict)  # from sizes as they were named

    def slot(self, value: Any) -> Any:
        if isinstance(value, Value) and value not in self.slots and value._constant is not None:
            self.slots[value] = self.scope.constant(value._constant)
        return self.slots[value] if isinstance(value, Value) else value

    def run(self, snapshot: Snapshot) -> list[Slot]:
        """The graph's outputs."""
        for node, operator in snapshot.operators.items():
            call = self.add(node, operator)
            if node.whole is not None:
                is_one = len(call.results) == 1 and not call.is_tuple
                self.slots[node.whole] = call.results[0] if is_one else tuple(call.results)  # type: ignore[assignment]
            indexable = call.results if node.whole is None or call.is_tuple else []
            if len(node.results) > len(indexable):
                error = IndexError(
                    f"{operator.name} has no result {len(node.results) - 1} to index"
                )
                raise call.blamed(error)
            for value, slot in zip(node.results, call.results, strict=False):
                self.slots[value] = slot
                sizes = zip(value._type.shape if value._type else (), slot.type.shape, strict=False)
                self.renamed.update((old, new) for old, new in sizes if isinstance(old, str))
        return list(flattened(list(map(self.slot, snapshot.graph._outputs or ()))))

    def add(self, node: Node, operator: Operator) -> Call:
        args = mapped(node.args, self.slot)
        keywords = {name: mapped(value, self.slot) for name, value in node.keywords.items()}
        try:
            arguments = node.bound(operator, args, keywords)
            for p in operator._declared:
                is_size = p.kind == "scalar" or getattr(p, "letters", "").lstrip("?") == "l"
                if is_size or isinstance(arguments[p.name], TensorType):
                    arguments[p.name] = self._renamed(arguments[p.name])
            self.scope.pinned = node.pinned
            call = Call(self.prefix + node.label, operator, node.line, arguments)
            if snapshot := getattr(operator, "_snapshot", None):
                self._copy_what_is_also_written(call, operator._declared)
                self._inline(call, snapshot)
                self._checked(call, [slot.type for slot in call.results], node.out_types, False)
            else:
                self._add(call, node.out_types, node.infer)
        except NeedsValues:
            raise
        except Exception as error:
            slots = (v for v in flattened([args, list(keywords.values())]) if isinstance(v, Slot))
            types = ", ".join(type_text(slot.type) for slot in slots)
            raise with_line(error, f"  in {operator.name}({types}), added at {node.line}") from None
        return call

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, TensorType):
            return TensorType(value.dtype, map(self._renamed, value.shape))
        return self.renamed.get(value, value) if isinstance(value, str) else value

    def copied(self, slot: Slot, line: Line) -> Slot:
        call = Call(f"{slot.label}'", copy, line, {"x": slot})
        pinned, self.scope.pinned = self.scope.pinned, {}
        self._add(call, None, None)
        self.scope.pinned = pinned
        return call.results[0]

    def _add(
        self, call: Call, declared: list[TensorType] | None, rule: Callable[..., Any] | None
    ) -> None:
        operator, results = call.operator, list[TensorType | Slot]()
        if isinstance(operator, ForeignOperator):
            if rule := rule or (operator._rule if declared is None and symbols_of(call) else None):
                declared = inferred(rule, call.operator.name, call.arguments)
            results += planned_call(call, operator, self.scope, declared)
        elif definition := definition_of(operator):
            self._copy_what_is_also_written(call, definition.parameters)
            results += traced_call(call, definition, self.scope)
        types = [result.type if isinstance(result, Slot) else result for result in results]
        types = self._checked(call, types, declared, isinstance(operator, ForeignOperator))
        for position, (result, type) in enumerate(zip(results, types, strict=True)):
            label = f"{call.label}.{position}" if len(types) > 1 else call.label
            call.results.append(result if isinstance(result, Slot) else Slot(label, type))
            if not isinstance(result, Slot):
                call.outputs.append(call.results[-1])
        self._separate(call)
        self.calls.append(call)

    def _checked(
        self,
        call: Call,
        types: list[TensorType],
        declared: list[TensorType] | None,
        is_foreign: bool,
    ) -> list[TensorType]:
        """What cannot be told yet is taken on trust, and left for plan to check."""
        if declared is None:
            return types
        declared = list(map(self._renamed, declared))
        own = {*symbols_of(call), *self.scope.input_sizes}
        roots = self.scope.roots([*symbols_of(call), *call.scalars])

        def size(found: int | str, said: int | str) -> int | str | None:
            said = self.scope.input_sizes.get(said, said) if isinstance(said, str) else said
            is_new = isinstance(said, str) and said not in own
            if not (is_foreign and call.is_declared):
                if found == said or (is_new and not is_computed(found)):
                    return found
                if not (is_computed(found) or is_computed(said)):
                    return None
                call.is_declared = True
            if isinstance(said, str) and is_new:
                said = (
                    self.scope.sizes.unknown(roots) if is_computed(said) else f"{self.prefix}{said}"
                )
                self.scope.sizes.roots.setdefault(said, roots)
            return said

        if [(t.dtype, len(t.shape)) for t in types] == [(t.dtype, len(t.shape)) for t in declared]:
            shapes = [
                list(map(size, a.shape, b.shape)) for a, b in zip(types, declared, strict=True)
            ]
            if not any(None in shape for shape in shapes):
                return [TensorType(t.dtype, s) for t, s in zip(types, shapes, strict=True)]  # type: ignore[arg-type]
        found, said = _listed(types), _listed(declared)
        raise TypeError(f"{call.operator.name} gives {found}, but is declared to give {said}")

    def _copy_what_is_also_written(self, call: Call, parameters: Sequence[Parameter]) -> None:
        """A tensor that is read while it is written is read as it was, as in a call."""
        given = flattened([call.arguments[p.name] for p in parameters if p.mutable])
        written = [value for value in given if isinstance(value, Slot)]
        _require_writable(call, written)

        def detached(value: Any) -> Any:
            is_written = isinstance(value, Slot) and value in written
            return self.copied(value, call.line) if is_written else value

        for name in (p.name for p in parameters if not p.mutable):
            call.arguments[name] = mapped(call.arguments[name], detached)

    def _separate(self, call: Call) -> None:
        """A foreign operator tells only in plan what it writes."""
        _require_writable(call, call.written)
        for position, slot in enumerate(call.inputs):
            if slot in call.written and not call.writes[position]:
                call.inputs[position] = self.copied(slot, call.line)

    def _inline(self, call: Call, snapshot: Snapshot) -> None:
        graph, sizes = snapshot.graph, dict[str, int | str]()
        slots: dict[Value, Slot] = {}
        for value, name in zip(graph.inputs, call.arguments, strict=True):
            wanted, given = value.type, call.arguments[name]
            if isinstance(given, int | float | complex) or hasattr(given, "dtype"):
                given = self.scope.constant(wanted.dtype.dtype.type(given))
            if not isinstance(given, Slot) or not fits(given.type, wanted, sizes):
                got = type_text(given.type) if isinstance(given, Slot) else repr(given)
                raise TypeError(f"{graph.name}: `{name}` must be {type_text(wanted)}, got {got}")
            slots[value] = given
        start = len(self.calls)
        outputs = Inference(self.scope, slots, self.calls, f"{call.label}/", sizes).run(snapshot)
        made = {slot for inner in self.calls[start:] for slot in inner.outputs}
        call.results, call.is_tuple = self.own(outputs, made, call.line), len(outputs) > 1

    def own(self, outputs: list[Slot], made: set[Slot], line: Line) -> list[Slot]:
        """A new tensor for each output: one that is an argument, or is given twice, is copied."""
        found: list[Slot] = []
        for slot in outputs:
            found.append(slot if slot in made and slot not in found else self.copied(slot, line))
        return found


def _require_writable(call: Call, written: list[Slot]) -> None:
    name = call.operator.name
    for slot in written:
        if slot.constant is not None:
            raise ValueError(f"{name} updates the constant {slot.label}, which is read-only")
        if written.count(slot) > 1:
            raise ValueError(f"{name} is given {slot.label} to write twice")


def fits(given: TensorType, wanted: TensorType, sizes: dict[str, int | str]) -> bool:
    """Binds the symbols of `wanted` in `sizes`."""
    if (given.dtype, len(given.shape)) != (wanted.dtype, len(wanted.shape)):
        return False
    pairs = zip(given.shape, wanted.shape, strict=True)
    return all(n == (sizes.setdefault(m, n) if isinstance(m, str) else m) for n, m in pairs)


def _listed(types: Sequence[TensorType]) -> str:
    return ", ".join(map(type_text, types)) or "nothing"
