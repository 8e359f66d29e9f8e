"""A compiled graph, as an operator."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any

import numpy as np

from .. import _native
from ..compiler import inspection, settings
from ..frontend.definition import NO_DEFAULT, Definition, Parameter
from ..ir.types import TYPES
from ..runtime import interop
from ..runtime.arguments import PythonArguments, describe_tensor
from ..runtime.declaration import declare
from ..runtime.devices import device_name, gpu_target, is_auto, kind_of
from ..runtime.operator import Operator
from ..runtime.python_operator import MAX_VARIANTS
from ..runtime.tensor import StoredTensor, tensor
from ..runtime.tensor_type import TensorType
from .calls import Slot, mapped, type_text
from .compilation import Compiled, Compiler, Layouts, Typed
from .inference import Snapshot, fits
from .inlining import definition_for
from .schedule import GraphVariant
from .tracing import SAMPLE

_SAMPLES = (SAMPLE, 1, 2, 3, 256)


class Model(Operator):
    """What `InferenceSession.compile` gives. Call it with the graph's inputs."""

    __module__ = "opsmith"

    def __init__(self, snapshot: Snapshot, device: str, fuses: bool) -> None:
        super().__init__()
        self._snapshot, self._compiler = snapshot, Compiler(snapshot, device, fuses)
        self.__name__ = self.__qualname__ = snapshot.graph.name
        self._lock = threading.RLock()
        self._compiled: dict[object, Compiled] = {}
        self._variants: list[GraphVariant] = []
        self._sample, typed = self._first_types()
        written = {slot for call in typed.inference.calls for slot in call.written}
        self._parameters = [_parameter(slot, slot in written) for slot in typed.inputs]
        self._declaration = declare(self.name, self._parameters)
        self.__signature__ = self._declaration.signature
        self._output_count = len(typed.outputs)
        dtypes = [TYPES.index(parameter.type) for parameter in self._parameters]
        self._declare(self._parameters, dtypes, NO_DEFAULT, self._variants, kind_of(device))
        if not (self._compiler.needed or settings.interpreting()):
            self._compile(self._sample, ())

    @property
    def name(self) -> str:
        return self._snapshot.graph.name

    @property
    def device(self) -> str:
        """The name of the device on which it runs."""
        return self._compiler.device_name

    @property
    def launch_count(self) -> int:
        """How many operators and fused groups one execution launches."""
        return len(self._compile(self._sample, ()).schedule.steps)

    @property
    def _declared(self) -> list[Parameter]:
        return self._parameters

    def _differentiable(self) -> Definition:
        if "_inlined" not in vars(self):
            self._inlined = definition_for(self._snapshot, self._parameters)
            self._inlined.owner = weakref.ref(self)
        return self._inlined

    def __repr__(self) -> str:
        return f"<model {self.name} on {self.device}>"

    def _reduced(self, protocol: int) -> Any:
        return Model, (self._snapshot, self.device, self._compiler.fuses), self._state()

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """The launches, why values between them are stored, and the memory plan for some inputs."""
        from .listing import model_text

        values = self._values_to_show(args, keywords)
        return model_text(self._compile(values, ()), self.device, values)

    def source(self, /, *args: Any, stage: str = "ir", **keywords: Any) -> str:
        """The code of each launch that is written in Python, at a stage of the model's device."""
        kind, target = kind_of(self.device), gpu_target(self.device)
        stages = [
            s for s in inspection.STAGES if s == "ir" or inspection.GPU_STAGES.get(s, "cpu") == kind
        ]
        if stage not in stages:
            raise ValueError(
                f"{self.name}: on {kind}, stage= must be one of {stages}, got {stage!r}"
            )
        steps = self._compile(self._values_to_show(args, keywords), ()).schedule.steps
        programs = (step.program().specialisation.program for step in steps if step.program)
        return "\n".join(inspection.source(program, stage, target) for program in programs)

    def _repr_svg_(self) -> str | None:
        from .picture import model_picture

        return model_picture(self._compile(self._sample, ()).schedule)

    def _values_to_show(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[Any, Any]:
        return self._arguments(args, keywords, False).given if args or keywords else self._sample

    def _first_types(self) -> tuple[dict[Any, Any], Typed]:
        """If om.static needs sizes that only a call will tell, any that it accepts will do."""
        inputs, errors = self._snapshot.graph.inputs, []
        for sample in _SAMPLES:
            values: dict[Any, Any] = {
                n: sample for v in inputs for n in v.shape if isinstance(n, str)
            }
            values |= {k: v.dtype.dtype.type(sample % 128).item() for k, v in enumerate(inputs)}
            try:
                return values, self._compiler.typed(values)
            except Exception as error:
                if not self._compiler.needed:
                    raise
                errors.append(error)
        errors[0].add_note(
            f"om.static needs a value for what is symbolic, so it was given {SAMPLE}."
        )
        raise errors[0]

    def _compile(self, values: dict[Any, Any], layouts: Layouts) -> Compiled:
        with self._lock:
            layouts = layouts if any(layouts) else ()

            def key() -> object:
                return layouts, frozenset((name, values[name]) for name in self._compiler.needed)

            if (compiled := self._compiled.pop(key(), None)) is None:
                settings.thread_count()  # a bad setting is an error, not a silent default
                compiled = self._compiler.compile(values, layouts)
            self._compiled[key()] = compiled
            if len(self._compiled) > MAX_VARIANTS:
                del self._compiled[next(iter(self._compiled))]
            return compiled

    def _arguments(
        self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool
    ) -> _ModelArguments:
        return _ModelArguments(self, args, keywords, runs)

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any], interpreted: bool) -> Any:
        if not interpreted:
            return super()._call(args, keywords, False)
        arguments = _ModelArguments(self, args, keywords, True, needs_arrays=True)
        arguments.operands.separate()
        arguments.operands.mark_written()
        results = self._interpret(arguments)
        for out, result in zip(arguments.outs or (), results, strict=False):
            if (out.dtype, out.shape) != (result.dtype, result.shape):
                wanted = f"{result.dtype} of shape {result.shape}"
                raise ValueError(f"{self.name}: out= must be {wanted}, got {interop.shown(out)}")
            out[...] = result
        return arguments.deliver(tuple(results) if results[1:] else next(iter(results), None))

    def _interpret(self, arguments: _ModelArguments) -> list[Any]:
        """Calls the nodes one by one, as they were written."""
        with self._lock:
            inference, inputs, outputs = self._compiler.typed(arguments.given, exact=True)
        known: dict[Slot, Any] = {
            slot: np.asarray(value, slot.type.dtype.dtype)
            for slot, value in zip(inputs, arguments.values, strict=True)
        }

        def data(value: Any) -> Any:
            if isinstance(value, TensorType):
                fresh.append(np.zeros([sizes.get(n, n) for n in value.shape], value.dtype.dtype))
                return fresh[-1]
            if not isinstance(value, Slot):
                return value
            return known[value] if value.constant is None else value.constant.numpy()

        sizes: dict[Any, Any] = dict(inference.scope.input_sizes)
        for call in inference.calls:
            fresh: list[Any] = []
            keywords = {name: mapped(value, data) for name, value in call.arguments.items()}
            for parameter in call.operator._declared:
                value = keywords[parameter.name]
                if parameter.kind == "scalar" and isinstance(value, np.ndarray | str):
                    keywords[parameter.name] = (
                        sizes[value] if isinstance(value, str) else value.item()
                    )
            args = [keywords.pop(p.name) for p in call.operator._declared if not p.keyword_only]
            keywords |= {"device": self.device} if call.traced else {}
            result = call.operator._call(tuple(args), keywords, interpreted=True)
            results = [] if result is None else result if isinstance(result, tuple) else [result]
            known.update(zip(call.results, [*fresh, *results], strict=False))
        return [np.array(data(slot)) for slot in outputs]

    def _dispatch(self, arguments: _ModelArguments, mode: _native.Mode) -> Any:
        device, stream = arguments.operands.device, arguments.operands.stream
        call = arguments.values, arguments.native_outs, device.native, stream
        if (result := self._run(*call, None, mode, [])) is not NotImplemented:
            return result
        layouts = tuple(
            describe_tensor(value).fixed if parameter.kind == "tensor" else None
            for parameter, value in zip(self._parameters, arguments.values, strict=True)
        )
        variant = GraphVariant(self._compile(arguments.given, layouts).schedule)
        del self._variants[MAX_VARIANTS - 1 :]
        return self._run(*call, variant, mode, [])


def _parameter(slot: Slot, is_written: bool) -> Parameter:
    name = sys.intern(slot.label)
    if slot.is_scalar:
        return Parameter(name, NO_DEFAULT, False, "scalar", type=slot.element)
    return Parameter(name, NO_DEFAULT, False, "tensor", mutable=is_written)


class _ModelArguments(PythonArguments):
    def __init__(
        self,
        model: Model,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        runs: bool,
        needs_arrays: bool = False,
    ) -> None:
        self._model = model
        self.given: dict[Any, Any] = {}  # each symbol's value, and each scalar's by its position
        super().__init__(model._declaration, args, keywords, runs, needs_arrays)

    def _value(self, parameter: Parameter, value: Any) -> Any:
        position = self.parameters.index(parameter)
        wanted, label = self._model._snapshot.graph.inputs[position].type, f"`{parameter.name}`"
        label = f"input {position} ({label})"
        if not wanted.shape and not parameter.mutable:
            value = self._of_rank_0(parameter, wanted, label, value)
        if parameter.kind == "scalar":
            self.given[position] = value
            return value
        operand, before = self.operands.add(label, value, parameter.mutable), dict(self.given)
        found = TensorType(operand.addresses.dtype, operand.addresses.shape)
        if not fits(found, wanted, self.given):
            bound = [
                f"{n} = {before[n]}"
                for n in dict.fromkeys(wanted.shape)
                if n in before and isinstance(n, str)
            ]
            expected = type_text(wanted) + (f" with {', '.join(bound)}" if bound else "")
            kind = ValueError if found.dtype == wanted.dtype else TypeError
            raise self.operands.error(kind, label, f"must be {expected}, got {type_text(found)}")
        return operand

    def _of_rank_0(self, parameter: Parameter, wanted: TensorType, label: str, value: Any) -> Any:
        is_scalar = parameter.kind == "scalar"
        if isinstance(value, TensorType) and not is_scalar:
            return value
        if interop.is_tensor_like(value) and not isinstance(value, np.generic):
            if not is_scalar:
                return value
            value = value if getattr(value, "shape", None) else tensor(value, "cpu").numpy()[()]
        number = self.number(label, wanted.dtype._type, value)
        if number is None:
            raise self.mismatch(label, f"a number that {wanted.dtype} holds", value)
        return number if is_scalar else np.array(number, wanted.dtype.dtype)

    def finish(self, reserved: dict[str, Any], device_kind: str | None, needs_arrays: bool) -> None:
        model, asked, out = self._model, reserved.get("device"), reserved.get("out")
        elsewhere = [
            f"{operand.label} is on {operand.own.device}"
            for operand in self.operands.all
            if operand.array is None and operand.own.device not in ("cpu", model.device)
        ]
        if not (asked is None or is_auto(asked)) and device_name(asked, "device=") != model.device:
            elsewhere.append(f"device= is {asked}")
        if elsewhere:
            raise ValueError(f"{self.name} is compiled for {model.device}, but {elsewhere[0]}")
        count = len(out) if isinstance(out, tuple | list) else 1
        if out is not None and count != model._output_count:
            raise ValueError(f"{self.name}: out= needs {model._output_count} tensors, got {count}")
        super().finish(reserved | {"device": model.device}, None, needs_arrays)
        for operand in self.operands.all:
            if operand.is_out and describe_tensor(operand.passed).fixed is not None:
                like = operand.addresses
                operand.passed = (
                    np.empty(like.shape, like.dtype)
                    if isinstance(operand.passed, np.ndarray)
                    else StoredTensor(self.operands.device, like.dtype, like.shape)
                )
