"""Other libraries' tensors: seen as NumPy arrays without a copy, and made from our results."""

from __future__ import annotations

import reprlib
import sys
from typing import Any

import numpy as np

from ..ir.evaluate import numpy_dtype
from ..ir.types import BF16, MAX_RANK, MAX_SIZE
from ..language.dtypes import element_type, find_dtype
from . import dlpack, torch_binding, torch_memory
from .borrowed import Array as Array
from .borrowed import UnusableError, read_only
from .tensor_type import SymbolicSize, TensorType
from .torch_memory import is_torch as is_torch


def shown(value: Any) -> str:
    """An argument, in a message."""
    if isinstance(value, TensorType):
        return repr(value)
    if isinstance(value, SymbolicSize):
        return f"the symbolic size {value!r}; with no graph value to call it on, use om.ops.custom"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if is_torch(value) and value.is_nested:
        return "a nested tensor"
    is_shaped = hasattr(value, "shape") and not torch_memory.is_proxy(value)
    if is_shaped and hasattr(value, "dtype") and value.shape:
        noun = type(value).__name__ if has_array(value) and not is_tensor(value) else "tensor"
        return f"a {value.dtype} {noun} of shape {tuple(value.shape)}"
    return "None" if value is None else f"{type(value).__name__} {reprlib.repr(value)}"


def check_supported(array: Array) -> None:
    if find_dtype(array.dtype) is None or not array.dtype.isnative:
        problem = f"has dtype {array.dtype}, which operators do not take; convert it with astype"
        raise UnusableError(TypeError, problem)
    if array.ndim > MAX_RANK or max(array.shape, default=0) > MAX_SIZE:
        problem = f"may have {MAX_RANK} axes of up to 2**48 elements, got shape {array.shape}"
        raise UnusableError(ValueError, problem)


def is_mindspore(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("mindspore"), "Tensor", ()))


def is_tensor(value: Any) -> bool:
    is_shared = hasattr(type(value), "__dlpack__") or is_mindspore(value)
    return is_shared or isinstance(value, np.ndarray | np.generic)


def has_array(value: Any) -> bool:
    """True of a pandas column, say. A call takes it as the array that it gives."""
    return hasattr(type(value), "__array__")


def is_tensor_like(value: Any) -> bool:
    """Whether a tensor parameter takes it."""
    return is_tensor(value) or has_array(value)


def may_be_of_rank_0(value: Any) -> bool:
    if torch_memory.is_proxy(value):
        return True
    if is_tensor(value):
        return not getattr(value, "ndim", 0)
    return has_array(value) and getattr(value, "ndim", None) == 0


def refuse_if_traced(value: Any) -> None:
    torch_memory.refuse_if_traced(value)
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.core.Tracer):
        raise UnusableError(TypeError, "is traced by JAX. Call opsmith.jax.register(operator)")


def as_array(tensor: Any, written: bool) -> Array:
    if isinstance(tensor, np.generic):
        return np.broadcast_to(tensor, ())  # read-only, as a write would be lost
    if isinstance(tensor, np.ndarray):
        if hasattr(tensor, "mask") and isinstance(tensor, np.ma.MaskedArray):
            raise UnusableError(TypeError, "is a masked array; pass its .data or .filled(...)")
        return np.asarray(tensor)
    if is_torch(tensor):
        return _from_torch(tensor, written)
    if is_mindspore(tensor):
        return _from_mindspore(tensor)
    if not is_tensor(tensor):
        return _from_array_method(tensor)
    if (device := tensor.__dlpack_device__())[0] not in dlpack.HOST_DEVICES:
        raise UnusableError(
            ValueError, f"must be in CPU or CUDA memory, but its DLPack device is {device}"
        )
    return dlpack.borrowed(tensor, written).as_array()


def _from_array_method(value: Any) -> Array:
    """It is writable only if it is a view, which a second one that lies just so confirms."""
    try:
        first, is_copy = value.__array__(copy=False), False
    except (TypeError, ValueError, RuntimeError) as error:  # an older one takes no copy=
        first, is_copy = np.asanyarray(value), not isinstance(error, TypeError)
    if not isinstance(first, np.ndarray):
        raise UnusableError(TypeError, f"gives {shown(first)} from __array__")
    array = as_array(first, written=False)
    # An index is immutable, but hands out the memory that it shares or has cached.
    is_index = isinstance(value, getattr(sys.modules.get("pandas"), "Index", ()))
    if is_copy or is_index or not array.flags.writeable:
        return read_only(array)
    is_view = np.asarray(value).__array_interface__ == array.__array_interface__
    return array if is_view or not array.size else read_only(array)


def _from_torch(tensor: Any, written: bool) -> Array:
    torch_binding.know_torch()
    array = torch_memory.borrowed(tensor).as_array()
    if tensor.device.type != "cpu":
        raise UnusableError(ValueError, f"must be in CPU memory, but it is on {tensor.device}")
    if not (tensor.is_conj() or tensor.is_neg()):
        return array
    if written:
        problem = "whose conjugation or negation is still to be applied, so it cannot be written"
        raise UnusableError(TypeError, f"is a {tensor.dtype} tensor {problem}")
    array = array.conj() if tensor.is_conj() else array
    return read_only(-array if tensor.is_neg() else array)


def _from_mindspore(tensor: Any) -> Array:
    recorder = getattr(sys.modules["mindspore"].common.api, "_pynative_executor", None)
    if recorder and recorder.requires_grad():
        problem = "may need a gradient, and a direct call records none"
        raise UnusableError(ValueError, f"{problem}. Call opsmith.mindspore.register(operator)")
    array: Array = tensor.asnumpy().view()
    if array.dtype.name == BF16.name:  # MindSpore has a NumPy dtype of its own by that name
        array = array.view(numpy_dtype(BF16))
    if array.size and not (tensor.is_contiguous() and array.ctypes.data == tensor.data_ptr()):
        return read_only(array)
    return array


def mark_written(tensor: Any) -> None:
    """Autograd must notice if a tensor that it has saved is changed."""
    if is_torch(tensor):
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def to_torch(array: Array, keeps_layout: bool = False) -> Any:
    """A copy, since a tensor on NumPy's memory cannot be resized."""
    made = torch_binding.new_tensor(element_type(array.dtype), array.shape)
    if keeps_layout and not array.flags.c_contiguous:
        made.as_strided_(array.shape, [n // array.itemsize for n in np.empty_like(array).strides])
    torch_memory.borrowed(made).as_array()[...] = array
    return made


def like(model: Any, array: Any) -> Any:
    """`array` as the kind of tensor that `model` is, where its library says how to make one."""
    if not is_tensor(model) or isinstance(model, np.ndarray | np.generic):
        return array
    if is_torch(model) and isinstance(array, np.ndarray):
        return to_torch(array, keeps_layout=True)
    if isinstance(array, np.ndarray):
        array = np.asarray(array, order="C")  # Not every library takes other layouts.
    if is_mindspore(model):
        return sys.modules["mindspore"].Tensor.from_numpy(array)
    is_bfloat16 = array.dtype.name == BF16.name and isinstance(array, np.ndarray)
    library = sys.modules.get(type(model).__module__.partition(".")[0])
    if hasattr(model, "__array_namespace__"):
        library = model.__array_namespace__()
    makers = (
        getattr(h, "asarray" if is_bfloat16 else "from_dlpack", None)
        for h in (type(model), library)
    )
    return next(filter(None, makers), lambda same: same)(array)
