"""The call of a Python operator on a graph's values: its arguments, its trace and its types."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from ..frontend.definition import Definition, Parameter, const_value
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.expr import Expr
from ..ir.types import Kind
from ..language.dtypes import DTYPES, element_type
from ..language.errors import CompileError
from ..runtime.arguments import Arguments
from ..runtime.tensor_type import TensorType
from .calls import Call, Given, Slot, Source, flattened, real_word, type_text
from .scope import NeedsValues, Scope
from .tracing import RunTime, Symbol, Tensor, Traced


def traced_call(call: Call, definition: Definition, scope: Scope) -> list[TensorType]:
    """Fills in the call, and gives its results' types. A TensorType among its arguments is one."""
    described = _Described(call, scope)
    arguments = [described.argument(p, call.arguments[p.name]) for p in definition.parameters]
    try:
        traced = scope.traces.find(definition, scope.processors[0], arguments, scope.pinned)
    except CompileError as error:
        try:  # while the device is not known, an operator may suit only one kind
            traced = scope.traces.find(definition, scope.processors[-1], arguments, scope.pinned)
        except CompileError:
            raise error from None
    program, call.traced, call.is_tuple = traced.program, traced, traced.is_tuple
    call.scalars = list(map(described.source, traced.scalars))
    sources = dict(zip(program.scalars, call.scalars, strict=True))
    static = program.static_leaves
    if static and not (scope.is_provisional and program.result_shapes is not None):
        raise NeedsValues(
            call, scope.roots(s for leaf, s in sources.items() if leaf.depends & static)
        )
    names = {leaf: source for leaf, source in sources.items() if isinstance(source, str)}
    _raise_if_it_must_fail(traced, names)
    with program.pool.active():
        roots = scope.roots(call.scalars)

        late = cache(lambda _: scope.sizes.unknown(roots))

        def named(size: Expr) -> int | str:
            if nodes.is_late(size):
                return late(size.value)
            if static and size not in names:  # it may follow from the sample
                return scope.sizes.unknown(roots)
            return scope.sizes.name(size, names, roots)

        return [
            TensorType(DTYPES[buffer.type], map(named, shape))
            for (buffer, _), shape in zip(program.outputs, program.result_shapes or (), strict=True)
        ]


def _raise_if_it_must_fail(traced: Traced, names: dict[Expr, str]) -> None:
    body = traced.program.body
    failing = list(filter(walks.always_fails, walks.walk(body)))
    if traced.program.result_shapes is not None:
        return
    if not failing:
        raise ValueError(f"{traced.program.name} never returns for these arguments")
    check = failing[-1]
    assert isinstance(check, nodes.Check)
    # Its message takes numbers, so each symbol goes in as one that it would not otherwise hold.
    marks = {leaf: 987_654_321 + 1009 * k for k, leaf in enumerate(names)}
    with traced.program.pool.active():
        reported = ir.substitute(check.args[1:], {leaf: ir.const(m) for leaf, m in marks.items()})
    error = check.failure.exception([value.value if value.is_const else 0 for value in reported])
    for leaf, mark in marks.items():
        if [type(arg) for arg in error.args] == [str]:
            error.args = (error.args[0].replace(str(mark), names[leaf]),)
    raise error


@dataclass
class _Described:
    call: Call
    scope: Scope
    symbols: list[str] = field(default_factory=list)
    numbers: list[Slot | complex] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.checker = Arguments(self.call.operator.name, runs=False)

    def source(self, key: Symbol | tuple[int, int]) -> Source:
        if isinstance(key, Symbol):
            return self.symbols[key.number]
        number, part = self.numbers[key[0]], key[1]
        if isinstance(number, Slot):
            return Given(number, part)
        return real_word((number.real, number.imag)[part])

    def argument(self, parameter: Parameter, value: Any) -> Any:
        if value is None and parameter.optional:
            return None
        if parameter.kind == "tensor":
            return self._tensor(parameter, value)
        if parameter.kind == "tensors" and isinstance(value, list | tuple):
            return [self._tensor(parameter, item) for item in value]
        if parameter.kind == "scalar":
            return self._scalar(parameter, value)
        if isinstance(value, Slot) and value.constant is not None and not value.type.shape:
            value = value.constant.numpy()[()]
        try:
            if parameter.kind == "const" and not any(isinstance(v, Slot) for v in flattened(value)):
                return const_value(value, parameter.expected)
        except TypeError:
            pass
        raise self._mismatch(parameter, value)

    def _mismatch(self, parameter: Parameter, value: Any, remedy: str = "") -> Exception:
        label, expected = f"`{parameter.name}`", parameter.description.partition(" (")[0]
        if isinstance(value, list | tuple) and any(isinstance(item, Slot) for item in value):
            problem = f"must be {expected}, got several results; take one, as in results[0]"
            return self.checker.operands.error(TypeError, label, problem)
        if not isinstance(value, Slot):
            return self.checker.mismatch(label, expected, value)
        problem = f"must be {expected}, got a graph value of type {type_text(value.type)}{remedy}"
        return self.checker.operands.error(TypeError, label, problem)

    def _symbol(self, size: int | str) -> int | Symbol:
        if not isinstance(size, str):
            return size
        if size not in self.symbols:
            self.symbols.append(size)
        return Symbol(self.symbols.index(size))

    def _tensor(self, parameter: Parameter, value: Any) -> Tensor:
        if isinstance(value, TensorType) and parameter.mutable:
            sizes = (self._symbol(self.scope.size(n, self.call)) for n in value.shape)
            return Tensor(element_type(value.dtype), tuple(sizes), is_fresh=True)
        slot = self.scope.constant(np.asarray(value)) if isinstance(value, np.generic) else value
        if not isinstance(slot, Slot):
            raise self._mismatch(parameter, value)
        self.call.inputs.append(slot)
        self.call.writes.append(parameter.mutable)
        return Tensor(slot.element, tuple(map(self._symbol, slot.type.shape)), slot.fixed)

    def _scalar(self, parameter: Parameter, value: Any) -> Any:
        type = parameter.type
        if isinstance(value, str) and type.kind > Kind.BOOL:
            value = self.scope.size(value, self.call)
            if isinstance(value, str):
                return self._symbol(value)
        if isinstance(value, Slot):
            if value.type.shape or value.element.kind > type.kind:
                raise self._mismatch(parameter, value)
            if value.constant is None and not value.is_input:
                raise self._mismatch(parameter, value, "; a scalar is a constant or an input")
            value = self.scope.number(value)
        if isinstance(value, Slot):
            if value not in self.numbers:
                self.numbers.append(value)
            return RunTime(value.element, self.numbers.index(value))
        number = self.checker.number(f"`{parameter.name}`", type, value)
        if number is None:
            raise self._mismatch(parameter, value)
        if type.kind < Kind.FLOAT:
            return number
        self.numbers.append(complex(number))  # so that other values reuse the code
        return RunTime(type, len(self.numbers) - 1)
