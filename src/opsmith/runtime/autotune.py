"""`om.autotune`: chooses among an operator's `Const` values by timing them."""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _native
from ..compiler import cache, driver, host, settings
from . import interop
from .arguments import PythonArguments
from .copying import copy
from .operator import PLAN, Operator
from .python_operator import PythonOperator
from .tensor import tensor
from .timing import alternate, unobserved

Config = dict[str, Any]

_SECONDS = 0.02  # of timing for each configuration, if its calls are short
_REMEMBERED = 1024


class Tuned:
    """An operator that fills in its tuned parameters itself."""

    def __init__(self, op: PythonOperator, configs: list[Config]) -> None:
        functools.update_wrapper(self, op, updated=())
        self.__code__ = op.__code__
        self._op, self._configs = op, configs
        parameters = op._definition.parameters
        self._names = [parameter.name for parameter in parameters]
        self._consts = {parameter.name for parameter in parameters if parameter.kind == "const"}
        self._chosen: dict[Any, Config] = {}

    def __repr__(self) -> str:
        return f"<operator {self._op.name}, tuned over {len(self._configs)} configurations>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tuned, (self._op, self._configs)

    def __deepcopy__(self, _memo: Any) -> Tuned:
        return self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return _native.call_without_dynamo(self._call, (args, keywords))

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        config = self._choose(args, keywords)
        try:
            return self._op(*args, **keywords, **config)
        except Exception:
            if self._plans(args, keywords | config):  # then it has launched, and may not again
                raise
        return self._op(*args, **keywords, **self._tune(args, keywords))

    def best(self, /, *args: Any, **keywords: Any) -> Config:
        """The configuration that a call with these arguments uses."""
        config = self._choose(args, keywords)
        return dict(config if self._plans(args, keywords | config) else self._tune(args, keywords))

    def _plans(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
        """A choice is remembered for any value of a float, which a check may yet refuse."""
        try:
            return settings.interpreting() or self._op.infer(*args, **keywords) is not None
        except Exception:
            return False

    def _choose(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Config:
        given = [*zip(self._names, args, strict=False), *keywords.items()]
        if tuned := sorted({name for name, _ in given} & self._configs[0].keys()):
            raise TypeError(
                f"{self._op.name}: `{tuned[0]}` is tuned; give those after it by keyword"
            )
        try:
            key = tuple((n, repr(v) if n in self._consts else _exactly(v)) for n, v in given)
            config = self._chosen.get(key)
        except (RuntimeError, TypeError):  # A tensor has no plain layout, which tuning will say.
            return self._tune(args, keywords)
        if config is None:
            config = self._tune(args, keywords)
            if len(self._chosen) >= _REMEMBERED:
                self._chosen.clear()  # the disk still knows
            if not settings.interpreting():
                self._chosen[key] = config
        return config

    def _tune(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Config:
        op, interpreting = self._op, settings.interpreting()

        def prepared(position: int) -> tuple[PythonArguments, str]:
            arguments = PythonArguments(
                op._definition, args, keywords | self._configs[position], True, needs_arrays=True
            )
            return arguments, driver.cache_key(
                op._specialise(arguments, interpreting).program,
                arguments.target or driver.host_target(),
            )

        candidates = dict(_that_work(prepared, range(len(self._configs))))

        def planned(position: int) -> None:
            """Another shape of the class may have chosen what this one's checks refuse."""
            op._dispatch(candidates[position][0], PLAN)

        if interpreting:
            return self._configs[_first_to_interpret(op, candidates)]
        # The programs stand for the operator, its helpers and its other constants.
        first = next(iter(candidates.values()))[0]
        values = zip(op._definition.parameters, first.values, strict=True)
        classes = [_shape_class(value) for parameter, value in values if parameter.kind != "const"]
        programs = {position: program for position, (_, program) in candidates.items()}
        gpu = first.operands.device.gpu
        identity = (
            programs,
            classes,
            gpu and gpu.description,
            host.cpu_name(),
            settings.thread_count(),
        )
        key = hashlib.sha256(f"tuned {identity}".encode()).hexdigest()
        if (stored := cache.read(key)) is None:
            stored = json.dumps(
                self._ranked({k: pair[0] for k, pair in candidates.items()})
            ).encode()
            cache.write(key, stored)
        return self._configs[next(_that_work(planned, json.loads(stored)))[0]]

    @unobserved()
    def _ranked(self, candidates: dict[int, PythonArguments]) -> list[int]:
        """Fastest first, and last those that fail on these arguments."""
        stand_ins: dict[Any, Any] = {}
        trials = {k: _trial(self._op, arguments, stand_ins) for k, arguments in candidates.items()}
        working = [position for position, _ in _that_work(lambda k: trials[k](), trials)]
        timings = alternate([trials[position] for position in working], _SECONDS, settles=False)
        medians = {k: timing.median for k, timing in zip(working, timings, strict=True)}
        return sorted(candidates, key=lambda position: medians.get(position, math.inf))


def _that_work(
    attempt: Callable[[int], Any], positions: Iterable[int]
) -> Iterator[tuple[int, Any]]:
    """Each position with its result. If there are none, the first one's error is raised."""
    errors, worked = [], False
    for position in positions:
        try:
            result = attempt(position)
        except Exception as error:
            errors.append(error)
            continue
        worked = True
        yield position, result
    if not worked:
        raise errors[0]


def _first_to_interpret(
    op: PythonOperator, candidates: dict[int, tuple[PythonArguments, str]]
) -> int:
    if len(candidates) == 1:
        return next(iter(candidates))
    return next(_that_work(lambda k: _trial(op, candidates[k][0], {})(), candidates))[0]


def _exactly(value: Any) -> Any:
    """All that a check in plan could see of an argument, but for the value of a float."""
    if isinstance(value, tuple | list):
        return tuple(map(_exactly, value))
    if isinstance(value, int | np.integer):
        return int(value)
    if not (interop.is_tensor_like(value) and hasattr(value, "shape")):
        return value is None
    strides = value.stride() if interop.is_torch(value) else getattr(value, "strides", None)
    return getattr(value, "dtype", None), tuple(value.shape), strides


def _shape_class(value: Any) -> Any:
    """Sizes and integers count as alike within a power of two."""
    if isinstance(value, list):
        return list(map(_shape_class, value))
    if isinstance(value, np.ndarray):
        return list(map(_shape_class, value.shape))
    return value.bit_length() if isinstance(value, int) else None


def _trial(
    op: PythonOperator, arguments: PythonArguments, stand_ins: dict[Any, Any]
) -> Callable[[], Any]:
    """A call that writes only to copies, which start each run as the caller's tensors are."""
    restored: list[tuple[Any, Any]] = []
    device = arguments.operands.device_name
    is_on_host = device == "cpu" or settings.interpreting()

    def placed(value: Any, place: Any, is_written: bool, is_read: bool = True) -> Any:
        if isinstance(value, list):
            return [placed(item, (place, k), is_written, is_read) for k, item in enumerate(value)]
        if not isinstance(value, np.ndarray):
            return value
        if place not in stand_ins:
            original = value if is_on_host else tensor(value, device)
            spare = is_written and (np.empty_like(value) if is_on_host else tensor(original))
            stand_ins[place] = spare if is_written else original, original
        if is_written and is_read:
            restored.append(stand_ins[place])
        return stand_ins[place][0]

    given = zip(op._definition.parameters, arguments.values, strict=True)
    values = {p.name: placed(value, p.name, p.mutable) for p, value in given}
    bound = op._definition.signature.bind_partial()
    bound.arguments.update(values)
    args, keywords = bound.args, bound.kwargs
    if device != "cpu":  # then each trial waits, and raises its own errors
        keywords |= (
            {"device": device}
            if is_on_host
            else {"stream": arguments.operands.device.blocking_stream}
        )
    if arguments.outs:
        keywords["out"] = tuple(placed(arguments.outs, "out", True, is_read=False))

    def run() -> None:
        for stand_in, original in restored:
            if is_on_host:
                np.copyto(stand_in, original)
            else:
                copy(original, out=stand_in, stream=keywords["stream"])
        op(*args, **keywords)

    return run


def autotune(op: Operator, configs: Iterable[Mapping[str, Any]]) -> Tuned:
    """`op`, with some `om.Const` parameters set by whichever of `configs` runs fastest.

    The first call for each class of shapes times them all, and the choice is kept on disk.
    """
    if not isinstance(op, PythonOperator):
        raise TypeError(f"om.autotune takes an operator written in Python, got {op!r}")
    found = list(configs) if isinstance(configs, Iterable) else []
    if not found or not all(isinstance(config, Mapping) for config in found):
        example = '[{"tile": 8}, {"tile": 16}]'
        raise TypeError(
            f"om.autotune: configs must be a list of dicts such as {example}, got {configs!r}"
        )
    consts = [
        parameter.name for parameter in op._definition.parameters if parameter.kind == "const"
    ]
    for config in found:
        if unknown := [name for name in config if name not in consts]:
            raise ValueError(
                f"om.autotune: {unknown[0]!r} is not one of {op.name}'s om.Const parameters"
            )
        if config.keys() != found[0].keys():
            raise ValueError(f"om.autotune: {found[0]} and {config} set different parameters")
    return Tuned(op, list(map(dict, found)))
