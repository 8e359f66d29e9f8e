"""`om.op` and `om.jit`, and the operators that take their parameters' kinds from each call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, overload

import numpy as np

from ..frontend.capture import Guard, NeedsCapture
from ..frontend.definition import RESERVED, Definition, Parameter, inferred_parameter
from ..frontend.instances import Group, Instance, Kind
from ..frontend.specialise import NeedsMutable
from ..language.sequences import count_of
from ..language.tensor import Tensor
from . import interop
from .declaration import binding_error
from .operator import Operator, Placeholder
from .python_operator import PythonOperator
from .tensor_type import TensorType

MAX_ITEMS = 64  # of a tuple or a list that is an argument

_TENSOR = inferred_parameter(Tensor)
_CONST = inferred_parameter(object)


class InstanceOperator(PythonOperator):
    _definition: Instance

    def _reduced(self, protocol: int) -> Any:
        own = self._definition
        if own.captures:
            raise TypeError(f"{self.name} captures arrays, so this use of it cannot be pickled")
        return _instance_operator, (InferredOperator(own.general), own.kinds, own.written)


def _instance_operator(general: InferredOperator, kinds: Any, written: Any) -> InstanceOperator:
    return InstanceOperator(Instance(general._definition, kinds, (), written))


class InferredOperator(PythonOperator):
    """It has an instance for each kind of call. Frameworks and exports see only its annotations."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self._instances: dict[Any, InstanceOperator] = {}
        self._by_classes: dict[tuple[type, ...], tuple[InstanceOperator, tuple[Any, ...]]] = {}
        self._captured: tuple[Guard, ...] = ()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        known = None if keywords else self._by_classes.get(tuple(map(type, args)))
        if known is not None:
            try:
                return known[0](*args, *known[1])
            except (NeedsMutable, NeedsCapture):
                self._by_classes.clear()
        return self._on_instance(lambda own: own, args, keywords)

    def infer(self, /, *args: Any, **keywords: Any) -> Any:
        return self._on_instance(lambda own: own.infer, args, keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> Any:
        return self._on_instance(lambda own: own.explain, args, keywords)

    def source(self, /, *args: Any, stage: str = "ir", **keywords: Any) -> Any:
        return self._on_instance(
            lambda own: functools.partial(own.source, stage=stage), args, keywords
        )

    def _on_instance(
        self,
        method: Callable[[InstanceOperator], Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        """Compiling shows which arguments are written and which arrays are captured."""
        definition, own = self._definition, dict(keywords)
        names = definition.signature.parameters
        reserved = {name: own.pop(name) for name in RESERVED if name in own and name not in names}
        try:
            bound = definition.signature.bind(*args, **own)
        except TypeError as error:
            raise binding_error(definition, str(error)) from None
        bound.apply_defaults()
        while True:
            instance, values, key = self._instance_for(list(bound.arguments.values()))
            try:
                result = method(instance)(*values, **reserved)
                break
            except NeedsMutable as need:
                written = instance._definition.written | need.names
                self._instances[key] = InstanceOperator(
                    Instance(definition, key[0], key[1], written)
                )
            except NeedsCapture as need:
                self._captured += (need.guard,)
                self._by_classes.clear()
        # The class of a sequence or of a graph's value does not tell its kind.
        is_plain = not any(
            isinstance(x, tuple | list | Placeholder) for x in bound.arguments.values()
        )
        if is_plain and not (keywords or key[1]):
            self._by_classes[tuple(map(type, args))] = instance, tuple(values[len(args) :])
        return result

    def _instance_for(self, arguments: list[Any]) -> tuple[InstanceOperator, list[Any], Any]:
        definition, captured, values = self._definition, self._captured, list[Any]()
        kinds, inferred = list[Kind](), definition.inferred
        for parameter, value in zip(definition.parameters, arguments, strict=True):
            if parameter.name in inferred:
                kinds.append(self._kind(parameter.name, value, values))
            else:
                kinds.append(dataclasses.replace(parameter, default=None))
                values.append(value)
        kinds += [self._kind(guard.name, guard.current(), values) for guard in captured]
        key = tuple(kinds), tuple(guard.key for guard in captured)
        if key not in self._instances:
            self._instances[key] = InstanceOperator(Instance(definition, *key, frozenset()))
        return self._instances[key], values, key

    def _kind(self, name: str, value: Any, values: list[Any]) -> Kind:
        """It also adds the value, or the items in it, to `values`."""
        if isinstance(value, tuple | list):
            if count_of(value) > MAX_ITEMS:
                problem = f"has over {MAX_ITEMS} items; make it an array with np.asarray"
                raise TypeError(f"{self.name}: `{name}` {problem}")
            return Group(type(value), tuple(self._kind(name, item, values) for item in value))
        if isinstance(value, np.matrix):
            raise TypeError(f"{self.name}: `{name}` is an np.matrix; use np.asarray")
        values.append(value)
        return _kind_of_leaf(value)


def _kind_of_leaf(value: Any) -> Parameter:
    if type(value) in (int, float, complex) or isinstance(value, np.generic):
        return inferred_parameter(type(value))
    if isinstance(value, Placeholder) and value._weak:
        return inferred_parameter(value._weak)
    is_tensor = isinstance(value, Tensor | TensorType | Placeholder) or interop.is_tensor_like(
        value
    )
    return _TENSOR if is_tensor and not isinstance(value, type) else _CONST


def _decorator(follows_numpy: bool, function: Any, name: Any, strict: bool, checked: bool) -> Any:
    label = "om.jit" if follows_numpy else "om.op"
    if name is not None and not (isinstance(name, str) and name.isprintable() and name):
        raise TypeError(f"{label}: name= must be a line of text, got {name!r}")
    if function is None:
        return functools.partial(
            jit if follows_numpy else op, name=name, strict=strict, checked=checked
        )
    function = getattr(function, "py_func", function) if follows_numpy else function
    if isinstance(function, MethodType):
        raise TypeError(f"{label} cannot take a bound method; decorate it in its class instead")
    if not isinstance(function, FunctionType):
        raise TypeError(f"{label} takes a Python function, got {function!r}")
    options = name or function.__name__, bool(strict), bool(checked)
    definition = Definition(function, *options, follows_numpy=follows_numpy)
    operator = (InferredOperator if definition.infers else PythonOperator)(definition)
    operator._list(function.__code__.co_filename)
    return operator


@overload
def op(function: Callable[..., Any], /) -> Operator: ...
@overload
def op(
    *, name: str | None = None, strict: bool = False, checked: bool = True
) -> Callable[[Callable[..., Any]], Operator]: ...
def op(
    function: Any = None, /, *, name: str | None = None, strict: bool = False, checked: bool = True
) -> Any:
    """Compile a function of tensors, which is written as loops, into an operator.

    The first call with each kind of argument compiles it. `name` replaces the function's name.
    `strict` forbids fusing a multiplication into an addition. `checked=False` drops bounds checks.
    """
    return _decorator(False, function, name, strict, checked)


@overload
def jit(function: Callable[..., Any], /) -> Operator: ...
@overload
def jit(
    *, name: str | None = None, strict: bool = False, checked: bool = True
) -> Callable[[Callable[..., Any]], Operator]: ...
def jit(
    function: Any = None, /, *, name: str | None = None, strict: bool = False, checked: bool = True
) -> Any:
    """Compile a function that is written for NumPy. The operator gives what the function gives.

    Unlike `om.op`, it follows NumPy's rules for dtypes and for negative indices, and it may return
    numbers and nested tuples. The options are those of `om.op`.
    """
    return _decorator(True, function, name, strict, checked)
