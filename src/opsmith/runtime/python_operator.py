"""The operators that are written in Python."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from .. import _native, progress
from ..compiler import inspection, settings
from ..forks import COMPILER_LOCK
from ..frontend import pickling
from ..frontend.definition import NO_DEFAULT, Definition, Parameter
from ..frontend.races import warn_of_races
from ..frontend.results import Outputs
from ..frontend.specialise import Specialisation, specialise
from ..ir.types import TYPES
from ..language.errors import CompileError
from . import operands
from .arguments import PythonArguments
from .devices import device_name, kind_of
from .operator import Operator
from .tensor_type import TensorType
from .variant import CompiledVariant

MAX_VARIANTS = 256  # an operator forgets its least recently used specialisations beyond this


class PythonOperator(Operator):
    """A function that `om.op` has made an operator. It compiles when it is called."""

    def __init__(self, definition: Definition) -> None:
        super().__init__()
        functools.update_wrapper(self, definition.function, updated=())
        self.__code__ = definition.function.__code__  # by which joblib's cache notices an edit
        self._definition = definition
        self._variants: list[CompiledVariant] = []
        if not definition.learns:
            definition.owner = weakref.ref(self)

    def _differentiable(self) -> Definition:
        return self._definition

    @property
    def _declared(self) -> list[Parameter]:
        return self._definition.parameters

    @property
    def name(self) -> str:
        return self._definition.name

    _stand_in = property(pickling.stand_in_of)

    def _reduced(self, protocol: int) -> Any:
        return pickling.reduced(self, self._definition, self._state(), protocol)

    def infer(self, /, *args: Any, **keywords: Any) -> list[TensorType]:
        with _without_our_frames():
            return super().infer(*args, **keywords)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        with _without_our_frames():
            arguments = self._arguments(args, keywords, runs=False)
            return inspection.explain(self._specialise(arguments).program, arguments.target)

    def source(self, /, *args: Any, stage: str = "ir", **keywords: Any) -> str:
        if stage not in inspection.STAGES:
            raise ValueError(
                f"{self.name}: stage= must be one of {inspection.STAGES}, got {stage!r}"
            )
        with _without_our_frames():
            arguments = self._arguments(args, keywords, runs=False)
            kind, given = inspection.GPU_STAGES.get(stage, "cpu"), arguments.operands
            if stage != "ir" and kind != kind_of(given.device_name):
                given.device_name = device_name(kind, "")
            return inspection.source(self._specialise(arguments).program, stage, arguments.target)

    def _arguments(
        self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool
    ) -> PythonArguments:
        return PythonArguments(self._definition, args, keywords, runs)

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any], interpreted: bool) -> Any:
        if interpreted and not self._definition.derivation:
            arguments = PythonArguments(self._definition, args, keywords, True, needs_arrays=True)
            self._separate(arguments.operands)
            arguments.operands.mark_written()
            return arguments.deliver(self._interpret(arguments))
        return super()._call(args, keywords, interpreted)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """It binds only if it was written as a method, with a plain `self` first."""
        definition = self._definition
        is_method = [p.name for p in definition.parameters[:1]] == ["self"]
        is_method &= "self" in definition.inferred
        # Up to Python 3.12, `classmethod` asks its function to bind the class.
        if instance is not None and (is_method or instance is owner):
            return MethodType(self, instance)
        return self

    def _separate(self, given: operands.Operands) -> None:
        if self._definition.follows_numpy:
            given.refuse_overlap()
        given.separate()

    def _specialise(self, arguments: PythonArguments, interpreting: bool = False) -> Specialisation:
        described, is_on_host = arguments.described(), arguments.target is None
        return specialise(
            self._definition, arguments.processor, *described, interpreting, is_on_host
        )

    def _dispatch(self, arguments: PythonArguments, mode: _native.Mode) -> Any:
        parameters, values, outs = (
            self._definition.parameters,
            arguments.values,
            arguments.native_outs,
        )
        if not self._variants:
            self._parameters = self.__dict__.get("_parameters", parameters)  # borrowed natively
            dtypes = [TYPES.index(parameter.type) for parameter in parameters]
            self._declare(self._parameters, dtypes, NO_DEFAULT, self._variants, "")
        device, stream = arguments.operands.device, arguments.operands.stream
        result = self._run(values, outs, device.native, stream, None, mode, [])
        if result is not NotImplemented:
            return result
        settings.thread_count()  # a bad setting is an error, not a silent default
        consts = [value for p, value in zip(parameters, values, strict=True) if p.kind == "const"]
        with progress.shown(f"compiling {self.name}"):
            specialisation = self._specialise(arguments)
            if not self._definition.derivation:
                warn_of_races(specialisation.program)
            variant = CompiledVariant(specialisation, consts, device=device)
        self._variants[:] = filter(CompiledVariant.is_current, self._variants[: MAX_VARIANTS - 1])
        return self._run(values, outs, device.native, stream, variant, mode, [])

    def _interpret(self, arguments: PythonArguments) -> Any:
        with COMPILER_LOCK:
            from ..compiler.driver import transform
            from ..frontend.interpreter.run import interpret
            from ..passes import INLINE, LAST_PASSES
            from ..passes.stages import split_stages

        specialisation = self._specialise(arguments, interpreting=True)
        transform(specialisation.program, [INLINE, *LAST_PASSES])
        split_stages(specialisation.program)  # for the mistakes that it finds
        results = interpret(self._definition, arguments.processor, arguments.values, specialisation)
        for position, (buffer, _) in enumerate(specialisation.program.outputs):
            if order := buffer.order:
                dense = np.ascontiguousarray(results[position].transpose(order))
                results[position] = dense.transpose(np.argsort(order))
        given = list(zip(arguments.outs or (), results, strict=False))
        for out, result in given:
            if out.shape != result.shape:
                raise ValueError(
                    f"{self.name}: out= must have shape {result.shape}, got {out.shape}"
                )
        for out, result in given:
            out[...] = result
        return Outputs(specialisation.form, results)


@contextmanager
def _without_our_frames() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(*error.args) from (error if settings.debug_level() else None)
