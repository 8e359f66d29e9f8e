"""`om.Operator`: what every kind of operator is to its caller."""

from __future__ import annotations

from typing import Any

from .. import _native
from ..ir.types import TYPES
from ..language.dtypes import DTYPES
from .arguments import Arguments
from .tensor_type import TensorType

RUN, RUN_DESPITE_OVERLAP, PLAN = _native.Mode


class Operator(_native.Dispatcher):
    """An operator: from `om.op`, from a C++ module, or from `om.aclnn.bind`."""

    __module__ = "opsmith"
    __qualname__: str

    @property
    def name(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def infer(self, /, *args: Any, **keywords: Any) -> list[TensorType]:
        """The types of the outputs, from the plan stage alone. Tensors may be `TensorType`s."""
        outputs = self._dispatch(self._arguments(args, keywords, runs=False), PLAN)
        return [TensorType(DTYPES[TYPES[dtype]], shape) for dtype, shape in outputs]

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """By source line: which loops got lanes and threads, and how memory is reached."""
        raise TypeError(f"{self.name} is not written in Python, so there is nothing to explain")

    def source(self, /, *args: Any, stage: str = "ir", **keywords: Any) -> str:
        """The code for a call, at `stage` "ir", "llvm", "asm", "opencl", "cuda" or "ptx"."""
        raise TypeError(f"{self.name} is not written in Python, so Opsmith has no source for it")

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool) -> Arguments:
        raise NotImplementedError

    def _dispatch(self, arguments: Any, mode: _native.Mode) -> Any:
        raise NotImplementedError

    def _call_in_python(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self._call(args, keywords, interpreted=False)

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any], interpreted: bool) -> Any:
        arguments = self._arguments(args, keywords, runs=True)
        operands = arguments.operands
        try:
            result = ... if operands.writes_copies else self._dispatch(arguments, RUN)
            if result is ...:
                operands.separate()
                result = self._dispatch(arguments, RUN_DESPITE_OVERLAP)
        finally:
            operands.mark_written()
        return arguments.deliver(result)
