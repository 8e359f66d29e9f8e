"""Write tensor operators as plain Python loops, and run them at SIMD, multi-core speed.

The public interface is what `__all__` lists here, and in `simd`, `library`, `ops`, `aclnn`,
`mstx` and `testing`.
"""

from math import inf

from . import aclnn, mstx, ops, simd, testing
from .extensions.builder import CustomOpBuilder
from .extensions.toolchain import BuildError
from .frontend.kernels import kernel
from .graph.graph import Graph
from .graph.model import Model
from .graph.package import load_package
from .graph.session import InferenceSession
from .graph.values import Value
from .ir import types as _types
from .language.arrays.scanning import scan
from .language.dtypes import DTYPES as _DTYPES
from .language.dtypes import DType, compute_dtype, finfo, iinfo, result_type
from .language.errors import CompileError, RaceError, RaceWarning
from .language.kernels import barrier, block_dim, block_idx, grid_dim, shared, thread_idx
from .language.loops import foreach, unroll
from .language.machine import target_kind as _target_kind
from .language.marks import trace_start, trace_stop
from .language.maths import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitcast,
    cbrt,
    ceil,
    ceildiv,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    fma,
    gamma,
    hypot,
    isfinite,
    isinf,
    isnan,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    pow,
    random_bits,
    random_normal,
    random_uniform,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    where,
)
from .language.memory import (
    atomic_add,
    atomic_max,
    atomic_min,
    empty,
    empty_like,
    full,
    full_like,
    local,
    static,
    zeros,
    zeros_like,
)
from .language.parameters import Const
from .language.reductions import all, any, argmax, argmin, max, min, prod, sum
from .language.stopping import stop_gradient
from .language.tensor import MutableTensor, Tensor
from .language.views import broadcast_shapes, broadcast_to, expand_dims, moveaxis, reshape
from .profiler.in_process import profile
from .runtime.autotune import autotune
from .runtime.derivatives import grad, jvp, value_and_grad, vjp
from .runtime.devices import devices
from .runtime.inferred import jit, op
from .runtime.installed import get_include
from .runtime.operator import Operator
from .runtime.stream import Stream
from .runtime.tensor import tensor
from .runtime.tensor_type import TensorType

__version__ = "0.2.0"

target: str  # "cpu" or "gpu", for the operator that is being compiled

bool = _DTYPES[_types.BOOL]
int8, int16 = _DTYPES[_types.I8], _DTYPES[_types.I16]
int32, int64 = _DTYPES[_types.I32], _DTYPES[_types.I64]
uint8, uint16 = _DTYPES[_types.U8], _DTYPES[_types.U16]
uint32, uint64 = _DTYPES[_types.U32], _DTYPES[_types.U64]
float16, bfloat16 = _DTYPES[_types.F16], _DTYPES[_types.BF16]
float32, float64 = _DTYPES[_types.F32], _DTYPES[_types.F64]
complex64, complex128 = _DTYPES[_types.C64], _DTYPES[_types.C128]


def __getattr__(name: str) -> str:
    if name == "target":
        return _target_kind()
    raise AttributeError(f"module 'opsmith' has no attribute {name!r}")


__all__ = [
    "BuildError",
    "CompileError",
    "Const",
    "CustomOpBuilder",
    "DType",
    "Graph",
    "InferenceSession",
    "Model",
    "MutableTensor",
    "Operator",
    "RaceError",
    "RaceWarning",
    "Stream",
    "Tensor",
    "TensorType",
    "Value",
    "aclnn",
    "acos",
    "acosh",
    "all",
    "any",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "autotune",
    "barrier",
    "bfloat16",
    "bitcast",
    "block_dim",
    "block_idx",
    "bool",
    "broadcast_shapes",
    "broadcast_to",
    "cbrt",
    "ceil",
    "ceildiv",
    "complex64",
    "complex128",
    "compute_dtype",
    "cos",
    "cosh",
    "devices",
    "empty",
    "empty_like",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "finfo",
    "float16",
    "float32",
    "float64",
    "floor",
    "fma",
    "foreach",
    "full",
    "full_like",
    "gamma",
    "get_include",
    "grad",
    "grid_dim",
    "hypot",
    "iinfo",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isfinite",
    "isinf",
    "isnan",
    "jit",
    "jvp",
    "kernel",
    "lgamma",
    "load_package",
    "local",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "maximum",
    "min",
    "minimum",
    "moveaxis",
    "mstx",
    "op",
    "ops",
    "pow",
    "prod",
    "profile",
    "random_bits",
    "random_normal",
    "random_uniform",
    "reshape",
    "result_type",
    "round",
    "rsqrt",
    "scan",
    "shared",
    "sigmoid",
    "simd",
    "sin",
    "sinh",
    "sqrt",
    "static",
    "stop_gradient",
    "sum",
    "tan",
    "tanh",
    "target",
    "tensor",
    "testing",
    "thread_idx",
    "trace_start",
    "trace_stop",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unroll",
    "value_and_grad",
    "vjp",
    "where",
    "zeros",
    "zeros_like",
]
