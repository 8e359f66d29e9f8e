"""Write tensor operators as Python loops or NumPy, and get SIMD, multi-core and GPU speed.

The manual imports this package as `om`. The public interface is what `__all__` lists, here and in
each module of the API reference.
"""

from math import inf
from typing import TYPE_CHECKING, Any, TypeAlias

from . import aclnn, mstx, ops, simd, testing
from .extensions.builder import CustomOpBuilder
from .extensions.toolchain import BuildError
from .frontend.kernels import kernel
from .graph.graph import Graph
from .graph.model import Model
from .graph.package import load_package
from .graph.session import InferenceSession
from .graph.values import Value
from .language.arrays.scanning import scan
from .language.dtypes import DTYPES as _DTYPES
from .language.dtypes import DType as _DType
from .language.dtypes import compute_dtype, finfo, iinfo, result_type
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

if TYPE_CHECKING:
    # A dtype also casts numbers and annotates parameters, which a type checker allows only a class.
    from builtins import bool
    from builtins import complex as complex64
    from builtins import complex as complex128
    from builtins import float as bfloat16
    from builtins import float as float16
    from builtins import float as float32
    from builtins import float as float64
    from builtins import int as int8
    from builtins import int as int16
    from builtins import int as int32
    from builtins import int as int64
    from builtins import int as uint8
    from builtins import int as uint16
    from builtins import int as uint32
    from builtins import int as uint64

    DType: TypeAlias = _DType | Any  # so that those classes pass for dtypes
else:
    DType = _DType
    globals().update({dtype.name: dtype for dtype in _DTYPES.values()})


if not TYPE_CHECKING:  # A type checker would accept any name.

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
