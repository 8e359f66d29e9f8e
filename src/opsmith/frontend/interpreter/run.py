"""The interpreter's entry, and the hooks that rewritten functions call."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.evaluate import numpy_dtype
from ...language import builtin
from ...language.arrays import meanings
from ...language.arrays.core import as_array
from ...language.loops import Space, as_range
from ...language.machine import Processor
from ...language.memory import copy_into
from ...language.number import Number, integer_expr, weak
from ...language.tensor import View
from ..calls import is_debugging
from ..capture import is_numba_function
from ..definition import Definition, Parameter, definition_of
from ..expressions import check_item
from ..joins import with_types
from ..kernels import Configured
from ..nesting import call_operator
from ..records import getter_of
from ..results import flattened
from ..source import Site, source_of
from ..specialise import Specialisation
from ..statements import failed_assertion, raised
from ..translator import Hints
from .machine import EagerMachine, view_of
from .rewrite import HOOKS, with_hooks

Place = tuple[tuple[Site, ...], Site]  # the enclosing loops of a construct, and its own site


def interpret(
    definition: Definition, processor: Processor, arguments: Sequence[Any], traced: Specialisation
) -> list[Any]:
    """Run an operator on checked arguments, with NumPy arrays as its tensors."""
    if definition.follows_numpy:
        return _as_written(definition, arguments, traced)
    has_barriers = bool(walks.find(traced.program.body, nodes.Barrier))
    hooks = _Hooks(EagerMachine(processor, has_barriers, traced.hints), traced.hints)
    with hooks.machine.running():
        values, captured = definition.assembled(
            list(map(_argument, definition.parameters, arguments))
        )
        if captured:
            raise TypeError(f"{definition.name} captures arrays, which the interpreter cannot read")
        return [
            _array(as_array(view)) for view in flattened(hooks.run_operator(definition, values, ()))
        ]


def _as_written(
    definition: Definition, arguments: Sequence[Any], traced: Specialisation
) -> list[Any]:
    """What om.jit compiles means what it does in Python."""
    given = zip(definition.parameters, arguments, strict=True)
    typed = [
        numpy_dtype(p.type).type(v) if p.kind == "scalar" and not p.weak and v is not None else v
        for p, v in given
    ]
    bound = inspect.BoundArguments(definition.written_signature, definition.assembled(typed)[0])
    with np.errstate(all="ignore"):
        results = flattened(definition.function(*bound.args, **bound.kwargs))
    outputs = zip(results, traced.program.outputs, strict=True)
    return [
        np.array(result, numpy_dtype(buffer.type), order="C") for result, (buffer, _) in outputs
    ]


def _tensor(array: np.ndarray[Any, Any], writable: bool) -> View:
    return view_of(array, tuple(weak(ir.const(size)) for size in array.shape), writable)


def _argument(parameter: Parameter, value: Any) -> Any:
    if value is None or parameter.kind == "const":
        return value
    if parameter.kind == "tensor":
        return replace(_tensor(value, parameter.mutable), name=parameter.name)
    if parameter.kind == "tensors":
        return [_tensor(array, parameter.mutable) for array in value]
    parts = (value.real, value.imag)[: parameter.type.components]
    return parameter.number([ir.const(part, parameter.type.component) for part in parts])


def _array(view: View) -> np.ndarray[Any, Any]:
    array = np.empty(tuple(map(int, view.shape)), numpy_dtype(view.type))
    copy_into(_tensor(array, writable=True), view)
    return array


class _Sequence:
    """A tuple or a list, to be indexed by the language's rules."""

    def __init__(self, items: Sequence[Any], types: Any) -> None:
        self.items, self.types = items, types

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Number):
            check_item(integer_expr(key, "an index"), key, len(self.items))
        return with_types(self.items[key], self.types)


class _Terms(Iterator[Any]):
    """A generator expression, which a reduction tells from other iterators."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.items = items

    def __next__(self) -> Any:
        return next(self.items)


def _spelled_out(value: Any) -> Any:
    return tuple(value) if isinstance(value, Iterator) else value


class _Hooks(threading.local):
    """Each thread of a kernel has its own place in the code."""

    def __init__(self, machine: EagerMachine, hints: Hints) -> None:
        self.machine, self.hints = machine, hints
        self.path: Site = ()
        self.positions: dict[Site, int] = {}  # of the unrolled loops of the current call
        self.hooked = functools.cache(self._hooked)

    def _key(self, place: Place) -> Site:
        loops, site = place
        return *self.path, *(self.positions[s] for s in loops if s in self.positions), site

    def _types(self, place: Place, name: str = "") -> Any:
        return self.hints.types.get(self._key(place), {}).get(name)

    def converts(self, place: Place, name: str) -> bool:
        return self._types(place, name) is not None

    def convert(self, place: Place, value: Any, name: str = "") -> Any:
        return with_types(value, self._types(place, name))

    def indexed(self, place: Place, value: Any) -> Any:
        return _Sequence(value, self._types(place)) if isinstance(value, tuple | list) else value

    def iterate(self, place: Place, value: Any) -> Iterator[Any]:
        positions, steps = self.positions, as_range(value)
        positions.pop(place[1], None)
        if isinstance(value, Space):
            return map(value.at, self.machine.indices([axis.extent.value for axis in value.axes]))
        if steps is not None and self._key(place) not in self.hints.unrolled:
            return (steps.at(ir.const(k)) for k in range(steps.extent.value))

        def unrolled() -> Iterator[Any]:
            for positions[place[1]], item in enumerate(value):
                yield item

        return unrolled()

    def generator(self, _: Place, terms: Iterator[Any]) -> _Terms:
        """Whoever asks for its items, they are computed at the place where it was made."""
        path, positions = self.path, self.positions

        def items() -> Iterator[Any]:
            while True:
                with self._at(path, positions):
                    item = next(terms, terms)
                if item is terms:
                    return
                yield item

        return _Terms(items())

    def assertion(self, _: Place, *message: Any) -> BaseException:
        return failed_assertion(self.machine.location(), *message)

    def exception(self, _: Place, kind: Any, *args: Any) -> BaseException:
        return raised(self.machine.location(), kind, *args)

    def callee(self, place: Place, function: Any) -> Callable[..., Any]:
        if is_debugging(function):  # a debugger must see the kernel as its caller
            return function  # type: ignore[no-any-return]
        key = self._key(place)
        return lambda *args, **keywords: self._call(key, function, args, keywords)

    def attribute(self, place: Place, holder: Any, name: str) -> Any:
        if (key := self._key(place)) in self.hints.properties and (
            getter := getter_of(holder, name)
        ):
            return self._enter(key, getter, [holder], {})
        return getattr(holder, name)

    def _call(self, key: Site, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        reduction = builtin.reduction_for(function)
        is_generator = len(args) == 1 and isinstance(args[0], _Terms)
        if not is_generator and (meaning := meanings.meaning(function, list(args))):
            given = (self._callable(key, _spelled_out(arg)) for arg in args)
            return meaning(*given, **keywords)
        if reduction and (reduction is function or is_generator):
            return reduction.fold(list(args[0]))
        if isinstance(function, functools.partial):
            args, keywords = (*function.args, *args), function.keywords | keywords
            return self._call(key, function.func, args, keywords)
        if is_numba_function(function):
            return self._call(key, function.py_func, args, keywords)
        if (definition := definition_of(function)) and definition.follows_numpy:
            raise TypeError(f"the interpreter cannot run om.jit's {definition.name} inside om.op")
        if definition and definition.infers:
            return self._enter(key, definition.function, args, keywords)
        if definition:
            args = list(map(_spelled_out, args))
            keywords = {name: _spelled_out(value) for name, value in keywords.items()}
            return call_operator(
                definition, list(args), keywords, lambda v: self.run_operator(definition, v, key)
            )
        if isinstance(function, Configured):
            run = functools.partial(self.run_operator, function.definition, key=key)
            return function.launch(list(args), keywords, run)
        if isinstance(function, functools._lru_cache_wrapper):
            return self._call(key, function.__wrapped__, args, keywords)
        if builtin.is_intrinsic(function):
            return builtin.call(function, *map(_spelled_out, args), **keywords)
        if isinstance(function, MethodType):
            return self._call(key, function.__func__, (function.__self__, *args), keywords)
        if isinstance(function, FunctionType):
            return self._enter(key, function, args, keywords)
        if builtin.reads_iterators(function):
            args = list(map(_spelled_out, args))
        meaning = builtin.meaning(function, list(args)) if isinstance(function, Hashable) else None
        return builtin.call(meaning or function, *args, **keywords)

    def _callable(self, key: Site, value: Any) -> Any:
        if not meanings.is_function(value):
            return value
        return lambda *args, **keywords: self._call(key, value, args, keywords)

    def run_operator(self, definition: Definition, values: dict[str, Any], key: Site) -> Any:
        bound = inspect.BoundArguments(definition.written_signature, values)
        return _spelled_out(self._enter(key, definition.function, bound.args, bound.kwargs))

    def _hooked(self, function: FunctionType) -> FunctionType:
        source = source_of(function)
        self.machine.lines[source.file] = source.lines
        return with_hooks(function, self, frozenset(key[-1] for key in self.hints.properties))

    def _enter(self, key: Site, function: FunctionType, args: Sequence[Any], keywords: Any) -> Any:
        if HOOKS not in function.__code__.co_freevars:
            function = self.hooked(function)
        with self._at(key, {}):
            return function(*args, **keywords)

    @contextmanager
    def _at(self, path: Site, positions: dict[Site, int]) -> Iterator[None]:
        saved = self.path, self.positions
        self.path, self.positions = path, positions
        try:
            yield
        finally:
            self.path, self.positions = saved
