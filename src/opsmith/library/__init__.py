"""Common operators, which are written in the same language as yours."""

from . import gradients  # noqa: F401 - importing it gives the operators their rules
from .attention import attention
from .distances import cdist
from .elementwise import add, cast, divide, gelu, multiply, relu, silu, subtract, where
from .matmul import matmul
from .movement import concatenate, gather, reshape, scatter_add, take, transpose
from .normalisation import layer_norm, log_softmax, rms_norm, softmax
from .ordering import argsort, nms, sample, sort
from .reductions import argmax, argmin, cumsum, max, mean, min, sum
from .topk import topk
from .windows import avg_pool2d, conv1d, conv2d, max_pool2d

__all__ = [
    "add",
    "argmax",
    "argmin",
    "argsort",
    "attention",
    "avg_pool2d",
    "cast",
    "cdist",
    "concatenate",
    "conv1d",
    "conv2d",
    "cumsum",
    "divide",
    "gather",
    "gelu",
    "layer_norm",
    "log_softmax",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "multiply",
    "nms",
    "relu",
    "reshape",
    "rms_norm",
    "sample",
    "scatter_add",
    "silu",
    "softmax",
    "sort",
    "subtract",
    "sum",
    "take",
    "topk",
    "transpose",
    "where",
]
