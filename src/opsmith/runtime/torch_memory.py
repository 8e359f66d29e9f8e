"""The memory of a PyTorch tensor, where a call that PyTorch does not see may use it."""

from __future__ import annotations

import sys
from operator import index
from typing import Any

from ..language.dtypes import element_type, find_dtype
from .borrowed import Borrowed, UnusableError

_REGISTER = "opsmith.torch.register(operator)"


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_proxy(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.fx"), "Proxy", ()))


def refuse_if_traced(value: Any) -> None:
    """A tracer would take the call's result for a constant, and leave out its writes."""
    if name := "torch.fx" if is_proxy(value) else is_torch(value) and tracer():
        problem = f"is traced by {name}, which cannot see a direct call. Call {_REGISTER}"
        raise UnusableError(TypeError, problem)


def tracer() -> str | None:
    """What is recording PyTorch's operators, if anything may be."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing() and not _is_in_autograd_function():
        return "torch.jit.trace"
    count, early = torch._C._len_torch_dispatch_stack(), torch._ops
    if early._len_torch_dispatch_stack_pre_dispatch() and _reaches_python():
        return "make_fx or torch.export"
    for position in range(count if count and _reaches_python() else 0):
        mode = type(torch._C._get_dispatch_stack_at(position))
        if mode.is_infra_mode():  # Other modes log or count, and make no program.
            return f"the dispatch mode {mode.__name__}"
    return None


def _is_in_autograd_function() -> bool:
    """torch.jit.trace records such a function whole, and runs it again with the trace."""
    torch = sys.modules["torch"]
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _reaches_python() -> bool:
    """False where a mode or a subclass has stepped aside, to let a kernel run."""
    core = sys.modules["torch"]._C
    return not core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.Python)


def require_no_gradient(tensor: Any) -> None:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise UnusableError(
            ValueError,
            "needs a gradient, and a direct call records none. Pass .detach(), call it under "
            f"torch.no_grad(), or call {_REGISTER}",
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise UnusableError(
            ValueError,
            "has a forward-mode tangent, which a direct call would drop. Pass .detach(), or use "
            f"reverse mode with {_REGISTER}",
        )


def oddity(tensor: Any) -> str | None:
    """What it is, if its storage does not simply hold its elements."""
    torch = sys.modules["torch"]
    core = torch._C
    if core._dispatch_keys(tensor).has(core.DispatchKey.Python) and _reaches_python():
        return f"a {type(tensor).__name__}, which defines __torch_dispatch__"
    if torch.nn.parameter.is_lazy(tensor):
        return "an uninitialised parameter or buffer"
    if core._functorch.is_functorch_wrapped_tensor(tensor):
        return "a tensor of a torch.func transform"
    if tensor.layout is not torch.strided:
        return f"a tensor of layout {tensor.layout}"
    kinds = {
        "functional": torch._is_functional_tensor(tensor),
        "batched": core._functorch.is_legacy_batchedtensor(tensor),
        "nested": tensor.is_nested,
        "quantized": tensor.is_quantized,
        "meta": tensor.is_meta,
        "zero": tensor._is_zerotensor(),
    }
    return next((f"a {kind} tensor" for kind, is_it in kinds.items() if is_it), None)


def _not_plain(kind: type[Exception], what: str) -> UnusableError:
    advice = f"Pass an ordinary tensor, or call {_REGISTER} for PyTorch to dispatch it"
    return UnusableError(kind, f"is {what}, but a direct call needs plain memory. {advice}")


def _layout(tensor: Any) -> tuple[list[int], list[int]]:
    """Under torch.jit.trace, sizes are tensors."""
    return [*map(index, tensor.shape)], [*map(index, tensor.stride())]


def require_storage(tensor: Any) -> None:
    """A tensor keeps its shape when its storage is freed or shrunk."""
    try:
        storage = tensor.untyped_storage()
        held = storage.nbytes() if storage.data_ptr() else 0
    except RuntimeError:
        raise _not_plain(TypeError, "a tensor without storage") from None
    shape, strides = _layout(tensor)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    needed = (index(tensor.storage_offset()) + last + 1) * tensor.element_size()
    if all(shape) and held < needed:
        problem = f"needs {needed} bytes of storage and has {held}, as when that has been freed"
        raise UnusableError(ValueError, f"{problem}. Not even {_REGISTER} can use it")


def borrowed(tensor: Any) -> Borrowed:
    """Any conjugation or negation is still to be applied. This runs none of PyTorch's operators."""
    if what := oddity(tensor):
        raise _not_plain(TypeError, what)
    if tensor.device.type not in ("cpu", "cuda"):
        raise UnusableError(
            ValueError, f"must be in CPU or CUDA memory, but it is on {tensor.device}"
        )
    require_storage(tensor)
    require_no_gradient(tensor)
    if (dtype := find_dtype(tensor.dtype)) is None:
        raise UnusableError(TypeError, f"is a {tensor.dtype} tensor, which operators do not take")
    return Borrowed(tensor, tensor.data_ptr(), element_type(dtype), *_layout(tensor), True)
