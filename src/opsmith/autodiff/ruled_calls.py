"""Traces the call of an operator that has a gradient rule, and the rule with it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from ..frontend.calls import call_function, spelled_out
from ..frontend.definition import Definition
from ..frontend.joins import Values
from ..frontend.results import each_replaced, flattened, items_of, rebuilt
from ..frontend.translator import Translator, available
from ..ir import expr as ir
from ..ir import walks
from ..ir.types import Kind
from ..language.arrays.core import are_same_shape, as_array, copied
from ..language.errors import Mistake
from ..language.machine import require
from ..language.memory import copy_into, empty, zeros_like
from ..language.tensor import View
from .outline import Outline, in_form_of
from .rules import Input, Output, Ruled


def call_with_rule(
    t: Translator, definition: Definition, values: Values, run: Callable[[Values], Any]
) -> Any:
    """The call and its rule get copies that nothing else can write."""
    is_exact = getattr(definition.rule, "is_exact", False)
    if is_exact and not getattr(definition.rule, "serves_callers", False):
        return run(values)
    if any(parameter.mutable for parameter in definition.parameters):
        cause = f"{definition.name} updates a tensor, so its gradient rule serves only frameworks"
        raise Mistake(cause, "Return the new values, or remove the rule.")
    tracer, arguments = t.tracer, list(values.values())
    leaves = [_private(x) if isinstance(x, View) else x for x in items_of(arguments)]
    inputs, start = [x for x in leaves if isinstance(x, View)], len(tracer.body)
    result = spelled_out(
        available(run(dict(zip(values, rebuilt(arguments, iter(leaves)), strict=True))))
    )
    outputs = [_private(as_array(own)) for own in flattened(result)]
    for kind, views in (Input, inputs), (Output, outputs):
        for buffer in (view.memories[0] for view in views):
            tracer.emit(kind(list(buffer.shape), buffer=buffer))

    def run_rule(given: list[Any]) -> Any:
        incoming, own, results = (
            given[: len(outputs)],
            given[len(outputs) : -len(outputs)],
            given[-len(outputs) :],
        )
        t.tracer.differentiates -= 1
        calls, t.calls = t.calls, []  # A rule may call its own operator.
        try:
            return _gradients(t, definition, incoming, rebuilt(arguments, iter(own)), results)
        finally:
            t.calls = calls

    rule = Outline(t, [*outputs, *leaves, *outputs], run_rule, ()).function
    used = walks.arguments(rule.program.body)
    free = ir.dependencies(used) & ~walks.bound_in_body(rule.program.body)
    operands = (x for step in ir.operations(used) for x in step.args)
    parameters = [x for x in dict.fromkeys([*used, *operands]) if not x.args and x.depends & free]
    call = Ruled(
        list(parameters),
        name=definition.name,
        operator=definition,
        rule=rule,
        parameters=parameters,
    )
    call.is_exact = is_exact
    call.bodies, tracer.body[start:] = [tracer.body[start:]], [call]
    following = iter(outputs)
    return each_replaced(result, lambda own: in_form_of(own, copied(next(following))))


def _private(view: View) -> View:
    return replace(copy_into(empty(view.shape, view.dtype), view), writable=False, name=view.name)


def _gradients(
    t: Translator,
    definition: Definition,
    incoming: list[View],
    arguments: list[Any],
    outputs: list[View],
) -> list[View]:
    rule, whose = definition.rule, f"the gradient rule of {definition.name}"
    if not isinstance(rule, FunctionType):
        raise Mistake(f"{whose} cannot be compiled", "Make it a plain function.")
    declared = list(definition.written_signature.parameters.values())
    pairs = list(zip(declared, arguments, strict=True))
    keywords = {p.name: value for p, value in pairs if p.kind is p.KEYWORD_ONLY}
    wanted = inspect.signature(rule).parameters.get("outputs")
    keywords |= {"outputs": tuple(outputs)} if wanted and wanted.kind is wanted.KEYWORD_ONLY else {}
    positional = [value for p, value in pairs if p.kind is not p.KEYWORD_ONLY]
    answer = call_function(t, rule, [*incoming, *positional], keywords)
    kinds = (getattr(definition, "general", definition)).parameters
    taken = [
        value
        for value, parameter in zip(arguments, kinds, strict=True)
        if any(isinstance(x, View) for x in items_of(value))
        or (value is None and "tensor" in parameter.kind)
    ]
    if len(taken) == 1 and len(items_of(answer)) == len(items_of(taken)):
        answer = rebuilt(taken, iter(items_of(answer)))
    if not isinstance(answer, tuple | list) or len(answer) != len(taken):
        cause = f"{whose} must give a gradient, or None, for each of its {len(taken)} tensors"
        raise Mistake(cause, "Scalar parameters take none.")
    found = []
    for value, given in zip(taken, answer, strict=True):
        tensors = items_of(value)
        gradients = [None] * len(tensors) if given is None else items_of(given)
        matched = zip(tensors, gradients, strict=True)
        found += [_fitted(whose, x, gradient) for x, gradient in matched if isinstance(x, View)]
    return found


def _fitted(whose: str, tensor: View, given: Any) -> View:
    if given is None or tensor.type.kind < Kind.FLOAT:
        return zeros_like(tensor)  # type: ignore[no-any-return]
    gradient, message = as_array(given), "{} gives shape {}, not {}"
    fits = are_same_shape(gradient.shape, tensor.shape)
    require(fits, ValueError, message, whose, gradient.shape, tensor.shape)
    own = gradient if tensor.type.kind is Kind.COMPLEX else gradient.real
    return copied(replace(own, shape=tensor.shape), tensor.type.computed_as)
