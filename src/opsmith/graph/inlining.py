"""A model as one operator that calls its nodes in turn, from which its derivatives are traced."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from ..frontend.calls import run_definition, spelled_out
from ..frontend.definition import Definition, Parameter, definition_of
from ..frontend.joins import Values
from ..frontend.nesting import call_operator
from ..frontend.results import flattened as results_in
from ..frontend.translator import Translator, available
from ..language.arrays.core import are_same_shape, as_array
from ..language.errors import Mistake
from ..language.machine import require
from ..language.memory import zeros
from ..runtime.operator import Operator
from ..runtime.tensor_type import SymbolicSize, TensorType
from .calls import flattened, mapped, type_text
from .inference import Snapshot
from .values import Value


def model(constants: Any) -> None:
    """Stands for a graph, which has no source of its own."""


def definition_for(snapshot: Snapshot, parameters: list[Parameter]) -> Definition:
    """Its last parameter has the graph's constants, as its default."""
    constants = list(dict.fromkeys(_constants(snapshot)))
    name = "constants_" + max((p.name for p in parameters), key=len, default="")
    made = Definition(model, snapshot.graph.name, False, True, reserved=())  # type: ignore[arg-type]
    made._parameters = [
        *parameters,
        Parameter(name, [x._constant.numpy() for x in constants], False, "tensors"),
    ]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    made.signature = inspect.Signature(
        [inspect.Parameter(p.name, kind, default=p.default) for p in made.parameters]
    )

    def derivation(t: Translator, values: Values) -> Any:
        *inputs, given = values.values()
        results = _inlined(t, snapshot, inputs, dict(zip(constants, given, strict=True)))
        return tuple(results) if results[1:] else next(iter(results), None)

    made.derivation = derivation
    return made


def _constants(snapshot: Snapshot) -> Iterator[Any]:
    for node, operator in snapshot.operators.items():
        if inner := getattr(operator, "_snapshot", None):
            yield from _constants(inner)
        given = flattened([node.args, [*node.keywords.values()]])
        yield from (x for x in given if isinstance(x, Value) and x._constant is not None)
    yield from (x for x in snapshot.graph._outputs or () if x._constant is not None)


def _inlined(
    t: Translator, snapshot: Snapshot, inputs: list[Any], constants: dict[Value, Any]
) -> list[Any]:
    known, sizes = (
        constants | dict(zip(snapshot.graph.inputs, inputs, strict=True)),
        dict[str, Any](),
    )

    def size_of(size: Any) -> Any:
        if formula := size not in sizes and getattr(size, "formula", None):
            return formula.function(size_of(formula.left), size_of(formula.right))
        return sizes[size] if isinstance(size, str) else size

    def note_sizes(value: Value) -> None:
        for name, size in zip(
            value._type.shape if value._type else (), as_array(known[value]).shape, strict=False
        ):
            if isinstance(name, str):
                sizes.setdefault(name, size)

    def argument(value: Any) -> Any:
        if isinstance(value, TensorType):
            fresh.append(zeros(tuple(map(size_of, value.shape)), value.dtype))
            return fresh[-1]
        return (
            known[value]
            if isinstance(value, Value)
            else size_of(value)
            if isinstance(value, SymbolicSize)
            else value
        )

    for value in snapshot.graph.inputs:
        note_sizes(value)
        given, label = (
            as_array(known[value]),
            f"{snapshot.graph.name}: `{value._label}` must be {type_text(value.type)}",
        )
        if given.dtype != value.dtype or given.ndim != value.ndim:
            raise TypeError(f"{label}, got {given.dtype} of rank {given.ndim}")
        fits = are_same_shape(given.shape, tuple(map(size_of, value.shape)))
        require(fits, ValueError, "{}, got shape {}", label, given.shape)
    for node, operator in snapshot.operators.items():
        fresh: list[Any] = []
        bound = node.bound(operator, node.args, node.keywords)
        values = {name: mapped(value, argument) for name, value in bound.items()}
        if inner := getattr(operator, "_snapshot", None):
            results = _inlined(t, inner, list(values.values()), constants)
        else:
            results = [*fresh, *results_in(_called(t, operator, values, node.label))]
        known.update(zip(node.results, results, strict=False))
        if node.whole is not None:
            known[node.whole] = tuple(results) if results[1:] else results[0]
        for value in node.results:
            note_sizes(value)
    return [
        as_array(x) for x in flattened([known[value] for value in snapshot.graph._outputs or ()])
    ]


def _called(t: Translator, operator: Operator, values: Values, label: str) -> Any:
    if (definition := definition_of(operator)) is None:
        cause = (
            f"{label} = {operator.name} is not written in Python, so the graph has no derivative"
        )
        raise Mistake(cause, "Give the model a rule with @model.backward, and use a framework.")

    def run(given: Values) -> Any:
        named, captured = definition.assembled(list(given.values()))
        t.captures.passed = captured if definition.learns else None
        with t.tracer.by_rules_of(definition):
            return spelled_out(available(run_definition(t, definition, named, label)))

    keywords = {p.name: values[p.name] for p in definition.parameters if p.keyword_only}
    args = [value for name, value in values.items() if name not in keywords]
    return call_operator(definition, args, keywords, run)
