"""What the body of each kind of derived operator does."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..frontend.calls import run_definition, spelled_out
from ..frontend.definition import Definition
from ..frontend.joins import Values
from ..frontend.late_results import padded
from ..frontend.results import flattened, items_of, rebuilt
from ..frontend.translator import Translator, available
from ..ir.expr import Expr
from ..ir.nodes import Body, Buffer
from ..ir.types import BOOL
from ..language.arrays.core import are_same_shape
from ..language.dtypes import DTYPES
from ..language.errors import Lesson
from ..language.machine import require
from ..language.memory import empty, full
from ..language.number import describe, is_number, stored_type, truth, weak
from ..language.tensor import View, size_expr
from .batching import batched
from .canonical import NeedsLoops
from .explanation import explain
from .forward import with_tangents
from .liveness import needed_for
from .outline import Outline, in_form_of
from .reversal import Cotangent, Reversal
from .ruled_calls import call_with_rule

Place = tuple[int, int]  # of a parameter, and of an item of its value


_BUFFERS = 1 << 16  # more than any call has tensors
_BITS = 16  # of a receipt's masks. Any later tensor counts as read.


class Receipt(NamedTuple):
    """What a run tells its caller. It is an empty tensor's shape, which any tracer can read."""

    outputs: int  # how many of the results are the operator's own
    read_inputs: int  # a bit for each tensor argument that the sweep reads
    read_outputs: int
    captures: int = 0  # a checksum of the numbers that the operator read from Python

    def reads(self, position: int) -> bool:
        return position >= _BITS or bool(self.read_inputs >> position & 1)

    def saved_among(self, outputs: Sequence[Any]) -> list[Any]:
        return [own for k, own in enumerate(outputs) if k >= _BITS or self.read_outputs >> k & 1]

    @staticmethod
    def mask(buffers: Sequence[Buffer], read: set[Buffer]) -> int:
        return sum(1 << k for k, own in enumerate(buffers[:_BITS]) if own in read)


def is_inexact(value: Any) -> bool:
    return (isinstance(value, View) or is_number(value)) and as_dtype(value).kind in "fc"


@dataclass(frozen=True)
class Derivation:
    """A derived operator takes the parameters of `base`, and then any of its own.

    With `gives_updates`, the outputs start with the new value of each updated tensor, as they do
    in a framework. Otherwise those are the outputs only if there is no result.
    """

    base: Definition
    wanted: tuple[Place, ...]
    gives_updates: bool = False

    def outlined(
        self, t: Translator, values: Values, differentiates: bool = True
    ) -> tuple[Outline, list[int]]:
        """Also gives the positions of the wanted values among its own."""
        base, arguments = self.base, list(values.values())[: len(self.base.parameters)]
        places = [(k, n) for k, own in enumerate(arguments) for n in range(len(items_of(own)))]
        leaves = items_of(arguments)
        wanted = [places.index(place) for place in self.wanted]
        declared = [
            position
            for position, (k, _) in enumerate(places)
            if base.parameters[k].mutable and leaves[position] is not None
        ]

        def run(given: list[Any]) -> Any:
            named, captured = base.assembled(rebuilt(arguments, iter(given)))
            t.captures.passed = captured if base.learns else t.captures.passed
            if differentiates:
                t.tracer.differentiates += 1
                t.tracer.call_with_rule = call_with_rule
                t.tracer.prefers_loops = "has only loops" in t.tracer.lessons
            with t.tracer.by_rules_of(base):
                result = padded(
                    t.tracer, base, spelled_out(available(run_definition(t, base, named)))
                )
            if self.gives_updates:
                return (*(given[position] for position in declared), *flattened(result))
            updated = [x for x in given if isinstance(x, View) and x.writable]
            return (
                (tuple(updated) if updated[1:] else next(iter(updated), None))
                if result is None
                else result
            )

        mutable = None if base.infers and not self.gives_updates else declared
        outline = Outline(t, leaves, run, mutable, wanted)
        return outline, wanted

    def __call__(self, t: Translator, values: Values) -> Any:
        try:
            return self.derive(t, values)
        except NeedsLoops:
            if t.tracer.lessons.get("has only loops"):
                raise
            raise Lesson({"has only loops": True}) from None

    def derive(self, t: Translator, values: Values) -> Any:
        raise NotImplementedError

    def reversed(self, t: Translator, values: Values) -> tuple[Outline, Reversal, list[int]]:
        # A kept value may be a buffer's number, so a run and its pullback must number them alike.
        t.tracer.buffer_count += -t.tracer.buffer_count % _BUFFERS
        outline, wanted = self.outlined(t, values)
        reversal = Reversal(outline.function, [outline.inputs[k] for k in wanted])
        return outline, reversal, wanted


def _checksum(t: Translator) -> int:
    """It leaves out any value whose text has an address, and so differs between processes."""
    texts = (
        f"{guard.name}={guard.value!r}"
        for guard in t.captures.guards
        if isinstance(guard.value, int | float | complex | str | tuple | np.generic)
    )
    return zlib.crc32(repr(sorted(x for x in texts if " at 0x" not in x)).encode()) % (1 << 16)


def _own(values: Values, count: int) -> list[Any]:
    return list(values.values())[-count:]


def _checked(outline: Outline, view: View, shape: Sequence[Expr], what: str) -> tuple[Buffer, Body]:
    """A stand-in for a tensor that must have that shape, and what checks that it has."""
    tracer, sizes = outline.outer, tuple(map(weak, shape))
    name = tracer.program.name
    if view.ndim != len(shape):
        raise ValueError(f"{name}: {what} must have rank {len(shape)}, not {view.ndim}")
    with tracer.nested("check", is_apart=True) as checks:
        message = "{}: {} must have shape {}, not {}"
        require(
            are_same_shape(view.shape, sizes), ValueError, message, name, what, sizes, view.shape
        )
    own = outline.stand_in(view)
    own.shape = list(shape)
    return own, checks


def _cotangents(outline: Outline, given: dict[int, View]) -> Cotangent:
    def cotangent(position: int, shape: list[Expr]) -> tuple[Buffer, Body] | None:
        if position not in given:
            return None
        view, what = given[position], f"the cotangent of result {position}"
        _require_kind(outline, view, outline.function.outputs[position], what)
        return _checked(outline, view, shape, what)

    return cotangent


def _require_kind(outline: Outline, view: View, primal: Buffer, what: str) -> None:
    if view.type.kind is not primal.type.kind:
        problem = f"{what} must have a dtype like {primal.type}, not {view.type}"
        raise TypeError(f"{outline.outer.program.name}: {problem}")


@dataclass(frozen=True)
class Gradient(Derivation):
    """`om.grad`. It wants every item of the arguments at `argnums`, however many a call has."""

    argnums: int | tuple[int, ...] = 0
    has_aux: bool = False
    gives_value: bool = False

    def derive(self, t: Translator, values: Values) -> Any:
        arguments, names = list(values.values()), list(values)
        chosen = [self.argnums] if isinstance(self.argnums, int) else self.argnums
        for k in chosen:
            for item in items_of(arguments[k]):
                if not is_inexact(item):
                    given = item.type if isinstance(item, View) else describe(item)
                    problem = f"`{names[k]}` must have a float or complex dtype, not {given}"
                    raise TypeError(f"{t.tracer.program.name}: {problem}")
        places = tuple((k, n) for k in chosen for n in range(len(items_of(arguments[k]))))
        outline, reversal, _ = Derivation(self.base, places).reversed(t, values)
        value = self._value(outline.result)
        backward = reversal.backward(_cotangents(outline, {0: full((), 1, as_dtype(value))}))
        shown = reversal.outputs if self.gives_value else reversal.outputs[1:]
        body = reversal.run_for(results := [*backward.gradients, *shown], backward.body)
        explain(reversal, body)
        views = outline.splice(body, results)
        following = iter(views)
        models = [arguments[k] for k in chosen]
        found = rebuilt(models, (in_form_of(own, next(following)) for own in items_of(models)))
        gradients = found[0] if isinstance(self.argnums, int) else tuple(found)
        if self.gives_value:
            return outline.restored(list(following)), gradients
        if self.has_aux:
            return gradients, outline.restored([full((), 0, as_dtype(value)), *following])[1]
        return gradients

    def _value(self, result: Any) -> Any:
        name = self.base.name
        if self.has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"with has_aux, {name} must give a pair, not {describe(result)}")
        value = result[0] if self.has_aux else result
        is_scalar = is_number(value) or (isinstance(value, View) and not value.ndim)
        if not (is_scalar and as_dtype(value).kind == "f"):
            remedy = "Sum it in a function of your own, or use om.vjp"
            if isinstance(value, tuple) and len(value) == 2 and not self.has_aux:
                remedy = "If the second item is only to be passed on, use has_aux=True"
            elif is_scalar and as_dtype(value).kind == "c":
                remedy = "Return its real part or its magnitude"
            given = describe(value) + (f" of rank {value.ndim}" if isinstance(value, View) else "")
            raise TypeError(f"a gradient needs one real float, and {name} gives {given}. {remedy}")
        return value


def as_dtype(value: Any) -> Any:
    return DTYPES[value.type if isinstance(value, View) else stored_type(value)]


@dataclass(frozen=True)
class Run(Derivation):
    """Gives the result, the tensors that a `Pullback` must be given, and a `Receipt`."""

    widest: int = 8  # bytes, in a number that the caller can hold. A wider one is not kept.

    def derive(self, t: Translator, values: Values) -> Any:
        outline, reversal, _ = self.reversed(t, values)
        outputs, kept = reversal.outputs, reversal.kept or []
        if any(buffer.type.component.size > self.widest for buffer in kept):
            kept = []
        extra = [buffer for buffer in kept if buffer not in outputs]
        views = outline.splice(run := reversal.run_for(outputs + extra), outputs + extra)
        explain(reversal, run)
        tensors = [own for k, own in outline.inputs.items() if isinstance(outline.values[k], View)]
        masks = Receipt.mask(tensors, reversal.read), Receipt.mask(outputs, set(kept))
        receipt = empty((0, len(outputs), *masks, _checksum(t)), DTYPES[BOOL])
        return outline.restored(views[: len(outputs)]), tuple(views[len(outputs) :]), receipt


@dataclass(frozen=True)
class Pullback(Derivation):
    """Its own parameters are what a `Run` kept, and the cotangents of the outputs at `given`.

    What was kept starts with the outputs that the receipt names, and ends with the receipt.
    Given nothing, it repeats the run.
    """

    given: tuple[int, ...] = ()

    def derive(self, t: Translator, values: Values) -> Any:
        outline, reversal, wanted = self.reversed(t, values)
        handed, cotangents = _own(values, 2)
        if handed:
            *handed, receipt = handed
            message = "a value that {} reads from Python has changed since its forward call"
            is_same = truth(receipt.shape[-1] == _checksum(t))
            require(is_same, RuntimeError, message, self.base.name)
        given = dict(zip(self.given, cotangents, strict=True))
        body, gradients = reversal.backward(_cotangents(outline, given))
        left, kept, outputs = reversal.left_for(body), reversal.kept or [], reversal.outputs
        if handed and kept and set(left) <= set(kept):
            order = Receipt(0, 0, Receipt.mask(outputs, set(kept))).saved_among(outputs)
            order += [own for own in kept if own not in outputs]
            body[:0] = _receiving(outline, dict(zip(order, handed, strict=True)))
        else:
            body = reversal.run_for(gradients, body)
        explain(reversal, body)
        views = outline.splice(body, gradients)
        return tuple(map(in_form_of, (outline.values[k] for k in wanted), views))


def _receiving(outline: Outline, handed: dict[Buffer, View]) -> Body:
    checks = Body()
    for buffer, view in handed.items():
        if view.type is not buffer.type:
            raise TypeError(f"{outline.outer.program.name}: what its run kept has another dtype")
        checks += _checked(outline, view, buffer.shape, "what its run kept")[1]
        outline.views[buffer] = view
    return checks


@dataclass(frozen=True)
class Pushforward(Derivation):
    """Its own parameter has a tangent for each wanted value. It gives those of the outputs."""

    gives_value: bool = False

    def derive(self, t: Translator, values: Values) -> Any:
        (tangents,), (outline, wanted) = _own(values, 1), self.outlined(t, values)
        function, given, checks = outline.function, {}, Body()
        for position, view in zip(wanted, tangents, strict=True):
            primal = outline.inputs[position]
            what = f"the tangent of `{primal.name}`"
            _require_kind(outline, view, primal, what)
            given[primal], more = _checked(outline, view, primal.shape, what)
            checks += more
        results = with_tangents(function, given) + function.outputs * self.gives_value
        views = outline.splice(checks + needed_for(function.program.body, results), results)
        found = outline.restored(views)
        return (
            (outline.restored(views[len(function.outputs) :]), found) if self.gives_value else found
        )


@dataclass(frozen=True)
class Batch(Derivation):
    """The wanted tensors, and all the outputs, have a first axis of items."""

    def derive(self, t: Translator, values: Values) -> Any:
        arguments, whole = [list(items_of(value)) for value in values.values()], []
        for k, n in self.wanted:
            whole.append(view := arguments[k][n])
            arguments[k][n] = view.with_axes(list(zip(view.shape, view.steps, strict=True))[1:])
            require(
                truth(view.shape[0] == whole[0].shape[0]), ValueError, "the batches differ in size"
            )
        items = rebuilt(list(values.values()), iter(items_of(arguments)))
        outline, wanted = self.outlined(
            t, dict(zip(values, items, strict=True)), differentiates=False
        )
        inputs = [outline.inputs[position] for position in wanted]
        outline.views.update(zip(inputs, whole, strict=True))
        body = batched(outline.function, inputs, size_expr(whole[0].shape[0]))
        return tuple(outline.splice(body, outline.function.outputs))
