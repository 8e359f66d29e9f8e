"""`om.autotune`: chooses among an operator's `Const` values by timing them."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..compiler import cache, driver, host, settings
from . import interop
from .arguments import Arguments
from .interop import Array
from .operator import Operator
from .timing import alternate

Config = dict[str, Any]

_SECONDS = 0.02  # of timing for each configuration, if its calls are short
_REMEMBERED = 1024


class Tuned:
    """An operator that fills in its tuned parameters itself."""

    def __init__(self, op: Operator, configs: list[Config]) -> None:
        functools.update_wrapper(self, op, updated=())
        self._op, self._configs = op, configs
        parameters = op._definition.parameters
        self._names = [parameter.name for parameter in parameters]
        self._consts = {parameter.name for parameter in parameters if parameter.kind == "const"}
        self._chosen: dict[Any, Config] = {}

    def __repr__(self) -> str:
        return f"<operator {self._op.name}, tuned over {len(self._configs)} configurations>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._op(*args, **keywords, **self._choose(args, keywords))

    def best(self, /, *args: Any, **keywords: Any) -> Config:
        """The configuration that a call with these arguments uses."""
        return dict(self._choose(args, keywords))

    def _choose(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Config:
        given = [*zip(self._names, args, strict=False), *keywords.items()]
        if tuned := sorted({name for name, _ in given} & self._configs[0].keys()):
            raise TypeError(f"{self._op.name}: `{tuned[0]}` is tuned, so a call cannot give it")
        key = tuple(
            (name, repr(v) if name in self._consts else _shape_class(v)) for name, v in given
        )
        if (config := self._chosen.get(key)) is None:
            config = self._tune(args, keywords)
            if len(self._chosen) >= _REMEMBERED:
                self._chosen.clear()  # the disk still knows
            if not settings.interpreting():
                self._chosen[key] = config
        return config

    def _tune(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Config:
        op, candidates, errors = self._op, [], []
        for config in self._configs:
            try:
                arguments = Arguments(op._definition, args, keywords | config, runs=True)
                program = op._specialise(arguments, settings.interpreting()).program
                candidates.append(
                    (config, arguments, driver.cache_key(program, driver.host_target()))
                )
            except Exception as error:
                errors.append(error)
        if not candidates:
            raise errors[0]
        if settings.interpreting():
            return candidates[0][0]
        # The programs stand for the operator, its helpers and its other constants.
        kinds = zip(op._definition.parameters, candidates[0][1].values, strict=True)
        classes = [_shape_class(value) for parameter, value in kinds if parameter.kind != "const"]
        programs = [program for _, _, program in candidates]
        identity = programs, classes, host.cpu_name(), settings.thread_count()
        key = hashlib.sha256(f"tuned {identity}".encode()).hexdigest()
        if (stored := cache.read(key)) is None:
            stored = str(self._fastest([arguments for _, arguments, _ in candidates])).encode()
            cache.write(key, stored)
        return candidates[int(stored)][0]

    def _fastest(self, candidates: list[Arguments]) -> int:
        trials, errors = {}, []
        stand_ins: dict[Any, Array] = {}
        for position, arguments in enumerate(candidates):
            trial = _trial(self._op, arguments, stand_ins)
            try:
                trial()
                trials[position] = trial
            except Exception as error:  # its own check may refuse these shapes
                errors.append(error)
        if not trials:
            raise errors[0]
        timings = alternate(list(trials.values()), _SECONDS, settles=False)
        return min(zip((timing.median for timing in timings), trials, strict=True))[1]


def _shape_class(value: Any) -> Any:
    """Sizes and integers count as alike within a power of two."""
    if isinstance(value, tuple | list):
        return tuple(map(_shape_class, value))
    if isinstance(value, int | np.integer):
        return int(value).bit_length()
    if not hasattr(value, "shape") or isinstance(value, np.generic):
        return value is None
    strides = value.stride() if interop.is_torch(value) else getattr(value, "strides", ())
    order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    return value.dtype, tuple(int(size).bit_length() for size in value.shape), tuple(order)


def _trial(op: Operator, arguments: Arguments, stand_ins: dict[Any, Array]) -> Callable[[], Any]:
    """A call that writes only to copies, which start each run as the caller's tensors are."""
    restored: list[tuple[Array, Array]] = []

    def stand_in(value: Any, place: Any, is_read: bool) -> Any:
        if isinstance(value, list):
            return [stand_in(item, (place, k), is_read) for k, item in enumerate(value)]
        if value is None:
            return None
        if place not in stand_ins:
            stand_ins[place] = np.empty_like(value)
        restored.extend([(stand_ins[place], value)] * is_read)
        return stand_ins[place]

    given = zip(op._definition.parameters, arguments.values, strict=True)
    values = {p.name: stand_in(value, p.name, True) if p.mutable else value for p, value in given}
    bound = op._definition.signature.bind_partial()
    bound.arguments.update(values)
    args, keywords = bound.args, bound.kwargs
    if arguments.outs:
        keywords["out"] = tuple(stand_in(arguments.outs, "out", False))

    def run() -> None:
        for copy, original in restored:
            np.copyto(copy, original)
        op(*args, **keywords)

    return run


def autotune(op: Operator, configs: Iterable[Mapping[str, Any]]) -> Tuned:
    """`op`, with some `om.Const` parameters set by whichever of `configs` runs fastest.

    The first call for each class of shapes times them all, and the choice is kept on disk.
    """
    if not isinstance(op, Operator):
        raise TypeError(f"om.autotune takes an operator, got {op!r}")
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
                f"om.autotune: {unknown[0]!r} is not one of {op.name}'s om.Const parameters, {consts}"
            )
        if config.keys() != found[0].keys():
            raise ValueError(f"om.autotune: {found[0]} and {config} set different parameters")
    return Tuned(op, list(map(dict, found)))
