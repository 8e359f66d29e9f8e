"""`om.grad`, `om.value_and_grad`, `om.vjp` and `om.jvp`, and the operators behind them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..forks import COMPILER_LOCK
from ..frontend.definition import (
    NO_DEFAULT,
    Definition,
    Parameter,
    only_outside,
    runs_while_compiling,
)
from ..frontend.results import flattened, items_of, rebuilt
from ..language.dtypes import find_dtype
from ..language.tensor import Tensor
from . import interop
from .declaration import bind
from .inferred import InferredOperator
from .inferred import op as make_operator
from .operator import Operator
from .python_operator import PythonOperator

if TYPE_CHECKING:
    from ..autodiff.derivations import Derivation, Place


def derivations() -> Any:
    """They need the passes, which a program without derivatives may never import."""
    with COMPILER_LOCK:
        from ..autodiff import derivations as module

    return module


def definition_for(op: Any, function: str) -> Definition:
    if not isinstance(op, Operator):
        raise TypeError(
            f"{function} takes an operator from om.op or om.jit, got {interop.shown(op)}"
        )
    if (definition := op._differentiable()) is None:
        raise TypeError(f"{function}: {op.name} is not written in Python, so it has no derivative")
    return definition


def _derived(derivation: Derivation, suffix: str, own: Sequence[str] | None) -> Definition:
    """With parameters of its `own`, which are lists of tensors, it infers nothing."""
    made, base = copy.copy(derivation.base), derivation.base
    made.name, made.derivation, made.padding = f"{base.name}_{suffix}", derivation, None
    made._parameters = [replace(p, mutable=False) for p in base.parameters]
    if own is None:
        return made
    made.__class__, made.learns = Definition, False
    names = [p.name for p in base.parameters]
    for name in own:
        names.append(name + "_" * max(map(len, names), default=0) * (name in names))
        made._parameters.append(Parameter(names[-1], NO_DEFAULT, False, "tensors"))
    made._parameters = [
        replace(p, default=NO_DEFAULT, keyword_only=False) for p in made._parameters
    ]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    made.signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return made


def _operator(kind: type[PythonOperator], definition: Definition) -> PythonOperator:
    made = kind(definition)
    name = definition.name
    vars(made).update(__name__=name, __qualname__=name, __signature__=definition.signature)
    return made


_OWN = {"Run": (), "Pullback": ("kept", "cotangents"), "Pushforward": ("tangents",), "Batch": ()}


def _made_once(op: Operator, key: Any, make: Callable[[], PythonOperator]) -> PythonOperator:
    """It lives as long as `op` does."""
    known: dict[Any, PythonOperator] = vars(op).setdefault("_derived", {})
    if key not in known:
        with COMPILER_LOCK:
            known[key] = known.get(key) or make()
    return known[key]


def derived(op: Operator, kind: str, *options: Any) -> PythonOperator:
    """The operator of a derivation, which is named by its class."""

    def make() -> PythonOperator:
        derivation = getattr(derivations(), kind)(definition_for(op, kind), *options)
        made = _operator(PythonOperator, _derived(derivation, kind.lower(), _OWN[kind]))
        made._origin = functools.partial(derived, op, kind, *options)
        return made

    return _made_once(op, (kind, options), make)


def _gradient(function: str, op: Any, argnums: Any, has_aux: bool, gives_value: bool) -> Operator:
    base = definition_for(op, function)
    count, chosen = (
        len(base.parameters),
        argnums if isinstance(argnums, tuple | list) else [argnums],
    )
    if not chosen or not all(type(k) is int and -count <= k < count for k in chosen):
        problem = f"must be positions among the {count} parameters of {op.name}"
        raise ValueError(f"{function}: argnums= {problem}, got {argnums!r}")
    positions = tuple(k % count for k in chosen)
    if len(set(positions)) < len(positions):
        raise ValueError(f"{function}: argnums= names a parameter twice, in {argnums!r}")
    argnums = positions if chosen is argnums else positions[0]
    key = argnums, bool(has_aux), gives_value

    def make() -> PythonOperator:
        definition = _derived(derivations().Gradient(base, (), False, *key), function[3:], None)
        made = _operator(InferredOperator if base.infers else PythonOperator, definition)
        made._origin = functools.partial(_gradient, function, op, *key)
        return made

    return _made_once(op, key, make)


@runs_while_compiling
def grad(op: Operator, /, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Operator:
    """An operator that gives the gradient of `op`'s one number, for the arguments at `argnums`.

    With `has_aux`, `op` gives that number and a second result, which follows the gradient.
    """
    return _gradient("om.grad", op, argnums, has_aux, False)


@runs_while_compiling
def value_and_grad(
    op: Operator, /, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Operator:
    """An operator that gives the result of `op`, and then its gradient as `om.grad` does."""
    return _gradient("om.value_and_grad", op, argnums, has_aux, True)


def is_inexact(value: Any) -> bool:
    if isinstance(value, float | complex):
        return True
    dtype = find_dtype(value.dtype) if hasattr(value, "dtype") else None
    return dtype is not None and dtype.kind in "fc"


class _Call:
    """A call whose positional arguments may be differentiated. `op` takes the plain `values`."""

    def __init__(self, op: Operator, values: Sequence[Any], args: Sequence[Any]) -> None:
        self.op, self.values, self.args = op, list(values), args
        definition = definition_for(op, "")
        parameters, rule = definition.parameters, definition.rule
        has_scalars = rule is None or getattr(rule, "is_exact", False)
        places = [(k, n) for k, own in enumerate(values) for n in range(len(items_of(own)))]
        self.places: dict[int, Place] = {}  # of those that have derivatives, by their positions
        for position, (item, (k, n)) in enumerate(zip(items_of(args), places, strict=False)):
            is_real = parameters[k].kind == "scalar" and parameters[k].type.kind.value >= 2
            is_tensor = parameters[k].kind.startswith("tensor")
            if (is_real and has_scalars) or (is_tensor and is_inexact(item)):
                self.places[position] = k, n
        self.wanted = tuple(self.places.values())


def _with_call(
    function: str,
    op: Any,
    args: Sequence[Any],
    keywords: dict[str, Any],
    use: Callable[[_Call], Any],
) -> Any:
    definition = definition_for(op, function)
    if isinstance(op, InferredOperator):
        return op._on_instance(
            lambda own: lambda *values: use(_Call(own, values, args)), tuple(args), keywords
        )
    return use(_Call(op, bind(definition, args, keywords), args))


def _as_tensor(value: Any) -> Any:
    return (
        np.asarray(value) if isinstance(value, int | float | complex | np.generic | list) else value
    )


def _placed(keywords: dict[str, Any], op: Any) -> dict[str, Any]:
    """Takes out the keywords that say where to run."""
    names = definition_for(op, "om.vjp").signature.parameters if isinstance(op, Operator) else ()
    return {
        name: keywords.pop(name) for name in ("device", "stream") if name in {*keywords} - {*names}
    }


class Pullback:
    """What `om.vjp` gives: a function from the result's cotangents to the arguments' gradients."""

    def __init__(self, call: _Call, placement: dict[str, Any]) -> None:
        self._call, self._placement = call, placement
        run = derived(call.op, "Run", call.wanted)
        self.result, extra, empty = run(*call.values, **placement)
        receipt = derivations().Receipt(*empty.shape[1:])
        self._kept = [
            *map(_own_copy, receipt.saved_among([*flattened(self.result)])),
            *extra,
            empty,
        ]
        tensors = iter(range(len(items_of(call.values))))

        def saved(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(saved, value))
            return None if value is None else _own_copy(value, receipt.reads(next(tensors)))

        pairs = zip(run._declared, call.values, strict=False)
        call.values = [saved(x) if p.kind.startswith("tensor") else x for p, x in pairs]
        call.args = rebuilt(call.args, iter([None] * len(items_of(call.args))))

    def _bound(self, cotangents: Any) -> tuple[PythonOperator, list[Any]]:
        outputs = items_of(self.result)
        given = items_of(cotangents) if isinstance(self.result, tuple | list) else [cotangents]
        if len(given) != len(outputs):
            problem = f"gives {len(outputs)} results, so its pullback takes as many cotangents"
            raise TypeError(f"{self._call.op.name} {problem}, not {len(given)}")
        pairs = [pair for pair in zip(outputs, given, strict=True) if pair[0] is not None]
        used = {k: own for k, (x, own) in enumerate(pairs) if own is not None and is_inexact(x)}
        op = derived(self._call.op, "Pullback", self._call.wanted, False, tuple(used))
        tensors = [_as_tensor(float(x) if type(x) is int else x) for x in used.values()]
        return op, [*self._call.values, self._kept, tensors]

    def __call__(self, cotangents: Any, /, *others: Any) -> tuple[Any, ...]:
        if others:
            raise TypeError("a pullback takes the cotangents of several results as one tuple")
        op, values = self._bound(cotangents)
        found = dict(zip(self._call.places, op(*values, **self._placement), strict=True))
        leaves = (found.get(position) for position in range(len(items_of(self._call.args))))
        return tuple(rebuilt(self._call.args, leaves))

    def explain(self, cotangents: Any, /) -> str:
        """As an operator's."""
        op, values = self._bound(cotangents)
        return op.explain(*values, **self._placement)

    def source(self, cotangents: Any, /, *, stage: str = "ir") -> str:
        """As an operator's."""
        op, values = self._bound(cotangents)
        return op.source(*values, stage=stage, **self._placement)


def _own_copy(value: Any, is_read: bool = True) -> Any:
    """The caller may change a tensor before the pullback is called."""
    value = _as_tensor(value)
    if not isinstance(value, np.ndarray):
        return _copy(value)
    return value.copy() if is_read else np.broadcast_to(np.zeros((), value.dtype), value.shape)


@make_operator(name="copy")
def _copy(x: Tensor) -> Any:
    return x


_copy._is_listed = False


@only_outside("Use om.grad of the sum of the result times its cotangent.")
def vjp(
    op: Operator, /, *args: Any, **keywords: Any
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The result of `op`, and a function that runs the backward pass.

    That function takes the gradient of each result, and gives the gradient of each of `args`.
    """
    placement = _placed(keywords, op)
    pullback = _with_call("om.vjp", op, args, keywords, lambda call: Pullback(call, placement))
    return pullback.result, pullback


@only_outside("Call it from Python, and pass its result in.")
def jvp(
    op: Operator, primals: Sequence[Any], tangents: Sequence[Any], /, **keywords: Any
) -> tuple[Any, Any]:
    """The result of `op`, and how it changes as the primals move along the tangents."""
    if not all(isinstance(own, tuple | list) for own in (primals, tangents)):
        raise TypeError("om.jvp takes a tuple of primals and a tuple of tangents")
    if len(primals) != len(tangents):
        raise TypeError(f"om.jvp has {len(primals)} primals and {len(tangents)} tangents")
    given, placement = list[Any](), _placed(keywords, op)
    for primal, tangent in zip(primals, tangents, strict=True):
        count = len(items_of(primal))
        given += (own := [None] * count if tangent is None else items_of(tangent))
        if len(own) != count:
            raise TypeError(f"om.jvp has {len(own)} tangents for a primal of {count} items")

    def pushed(call: _Call) -> Any:
        for position, tangent in enumerate(given):
            if position not in call.places and is_inexact(tangent):
                problem = f"has no derivative along primal {position}, so its tangent must be None"
                raise TypeError(f"om.jvp: {op.name} {problem}")
        moving = [position for position in call.places if given[position] is not None]
        own = derived(call.op, "Pushforward", tuple(map(call.places.get, moving)), False, True)
        tensors = [_as_tensor(float(x) if type(x := given[k]) is int else x) for k in moving]
        return own(*call.values, tensors, **placement)

    result, changes = _with_call("om.jvp", op, primals, keywords, pushed)
    return result, changes
