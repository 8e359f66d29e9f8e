"""The operator with which the runtime copies tensors on a GPU, whatever their strides."""

from __future__ import annotations

from typing import Any

from ..language.loops import foreach
from ..language.memory import empty_like
from ..language.tensor import Tensor
from .inferred import op


@op
def copy(x: Tensor) -> Any:
    out = empty_like(x)
    for i in foreach(x.shape):
        out[i] = x[i]
    return out
