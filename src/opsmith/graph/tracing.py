"""The frontend on a graph's types: a fixed size is a constant, and a symbolic one a parameter."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from .. import _native
from ..analysis.accesses import sites_of
from ..analysis.coverage import final_stores
from ..compiler import settings
from ..frontend.capture import Guard, Pinned
from ..frontend.definition import Definition, Parameter
from ..frontend.nesting import scalar_argument
from ..frontend.races import warn_of_races
from ..frontend.specialise import TensorArgument, Trace
from ..frontend.tracer import whole_view
from ..ir import expr as ir
from ..ir import nodes
from ..ir.expr import Expr
from ..ir.nodes import Program
from ..ir.types import F64, I64, MAX_SIZE, Type
from ..language.dtypes import DTYPES, DType, loaded
from ..language.machine import Processor
from ..language.memory import empty, zeros
from ..language.number import Number, weak
from ..language.tensor import View
from ..passes.inline import inline_calls

SAMPLE = 64  # what om.static is told of a value that is not known yet


@dataclass(frozen=True)
class Symbol:
    """A call's symbolic sizes are numbered, so that calls that differ in names share a trace."""

    number: int


@dataclass(frozen=True)
class Tensor:
    type: Type
    shape: tuple[int | Symbol, ...]
    fixed: tuple[int | None, ...] | None = None
    is_fresh: bool = False  # a MutableTensor for which the graph allocates the result


@dataclass(frozen=True)
class RunTime:
    """A scalar of this type. The graph has its value as its `number`th."""

    type: Type
    number: int


@dataclass(eq=False)
class Traced:
    program: Program  # nothing changes it
    scalars: list[Symbol | tuple[int, int]]  # for each of its own: a size, or a number and a part
    is_tuple: bool
    guards: list[Any]

    def suits(self, pinned: Pinned) -> bool:
        """Whether it read the globals as the node did, or as they are now."""
        unpinned = [guard for guard in self.guards if guard.key not in pinned]
        same = (pinned.get(guard.key, guard).value is guard.value for guard in self.guards)
        return all(same) and are_current(unpinned)


def are_current(guards: list[Guard]) -> bool:
    conditions = _native.Variant()
    conditions.set_conditions([], guards)
    return conditions.is_current()


class Traces:
    """Those that a graph has needed."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[Traced, object]]] = {}

    def share(self, other: Traces) -> None:
        self._known = other._known

    def find(
        self, definition: Definition, processor: Processor, arguments: list[Any], pinned: Pinned
    ) -> Traced:
        """What it reads is added to `pinned`, which keeps a node's globals as they first were."""
        key = definition, processor, settings.interpreting(), identity(arguments)
        known = self._known.setdefault(key, [])
        traced = next((traced for traced, _ in known if traced.suits(pinned)), None)
        if traced is None:
            trace = _NodeTrace(definition, processor, arguments, pinned, zeroes=False)
            if trace.exposes_fresh_memory():
                trace = _NodeTrace(definition, processor, arguments, pinned, zeroes=True)
            if not settings.interpreting():
                warn_of_races(trace.program)
            known.append((traced := trace.traced(), arguments))  # which keeps their identities
        pinned.update({guard.key: guard for guard in traced.guards})
        return traced


def identity(value: Any) -> Any:
    """Stricter than ==, by which 1 is 1.0 and True."""
    if isinstance(value, tuple | list):
        return type(value), *map(identity, value)
    if isinstance(value, Symbol | Tensor | RunTime):
        return value
    is_plain = value is None or isinstance(value, int | float | complex | str | DType)
    return (type(value), repr(value)) if is_plain else id(value)


class _NodeTrace(Trace):
    def __init__(
        self,
        definition: Definition,
        processor: Processor,
        arguments: list[Any],
        pinned: Pinned,
        zeroes: bool,
    ) -> None:
        self._allocate = zeros if zeroes else empty
        super().__init__(
            definition, processor, arguments, None, settings.interpreting(), pinned=pinned
        )
        inline_calls(self.program)

    def _start(self, processor: Processor, interpreting: bool, lessons: dict[Any, Any]) -> None:
        super()._start(processor, interpreting, lessons)
        self._scalars: dict[Symbol | tuple[int, int], Expr] = {}
        self._fresh: list[View] = []

    def traced(self) -> Traced:
        is_tuple = self.result.form.is_tuple
        return Traced(self.program, list(self._scalars), is_tuple, self.result.guards)

    def exposes_fresh_memory(self) -> bool:
        """Whether it may read an element that the graph allocated, or leave one unwritten."""
        body = self.program.body
        with self.program.pool.active():
            return any(
                not final_stores(body, buffer)
                or any(isinstance(site.access, nodes.Load) for site in sites_of(body, buffer))
                for buffer in (view.memories[0] for view in self._fresh)
            )

    def _scalar(self, key: Symbol | tuple[int, int], type: Type, name: str) -> Expr:
        if key not in self._scalars:
            bounds = (0, MAX_SIZE) if isinstance(key, Symbol) else None
            self._scalars[key] = self._parameter(type, name, SAMPLE, bounds)
            self.program.scalars.append(self._scalars[key])
        return self._scalars[key]

    def _size(self, size: int | Symbol) -> Number:
        return weak(self._scalar(size, I64, "size") if isinstance(size, Symbol) else ir.const(size))

    def _tensor(self, name: str, mutable: bool, tensor: Any) -> View:
        shape = tuple(map(self._size, tensor.shape))
        if tensor.is_fresh:
            self._fresh.append(self._allocate(shape, DTYPES[tensor.type]))
            return self._fresh[-1]
        buffer = self.tracer.buffer(name, tensor.type, "mutable" if mutable else "input", shape)
        described = TensorArgument(tensor.type, (), (2,) * len(shape), tensor.fixed)
        if strides := self._strides(described, name):
            self.program.layout += strides
            buffer.strides = strides
        self.program.arguments.append(buffer)
        return whole_view(buffer, shape)

    def _declare(self, parameter: Parameter, value: Any) -> Any:
        if parameter.kind != "scalar" or value is None:
            return super()._declare(parameter, value)
        if isinstance(value, RunTime):
            type, name = value.type.component, parameter.name
            words = [
                self._scalar((value.number, part), F64 if type.is_float else type, name)
                for part in range(value.type.components)
            ]
            given = loaded([ir.cast(word, type) for word in words])
        elif isinstance(value, Symbol):
            given = self._size(value)
        else:
            return parameter.number([ir.const(value, parameter.type)])
        return scalar_argument(self.definition, parameter, given)

    def _return(self, value: Any) -> None:
        if self._fresh:
            own = [view.memories for view in self._fresh]
            given = value if isinstance(value, tuple | list) else [] if value is None else [value]
            value = (*self._fresh, *(v for v in given if getattr(v, "memories", None) not in own))
        super()._return(value)
