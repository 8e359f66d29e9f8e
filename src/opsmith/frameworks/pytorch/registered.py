"""What `opsmith.torch.register` gives."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch.autograd import forward_ad, profiler

from ...runtime.operator import Operator
from ...runtime.torch_binding import know_torch
from ..arguments import as_returned, require_operator, takes_tensors
from ..sites import scalar_type
from . import autocast, tracing
from .autograd import LIBRARY
from .definition import definition_of
from .kernels import Kernels
from .overrides import Formula, Function, their_call, their_results

_is_compiling = torch.compiler.is_compiling
_has_function_mode = torch._C._is_torch_function_mode_enabled
_is_transformed = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing

_lock = threading.Lock()
_registered: dict[Operator, Registered] = {}


class Registered(torch.library.CustomOpDef):  # type: ignore[misc]
    """Being a CustomOpDef, it can be given to `torch.library.opcheck` and `register_*`."""

    def __init__(self, operator: Operator) -> None:
        self._definition = definition = definition_of(operator)
        self._operator, self._overrides = operator, definition.overrides
        self._directly = definition.kernels.call_directly
        self._constants = {
            key
            for position, parameter in enumerate(operator._declared)
            if not (takes_tensors(parameter) or scalar_type(parameter))
            for key in (position, parameter.name)
        }
        self.__name__, self.__doc__ = operator.name, operator.__doc__
        self.__signature__ = inspect.signature(operator)
        # PyTorch reads these, and finds it in OPDEFS when it is given a name or an overload.
        self._namespace, self._name = "opsmith", definition.name
        self._opoverload, self._abstract_fn = definition.default, definition.kernels.fake
        OPDEFS[self._qualname] = self

    def __repr__(self) -> str:
        return f"<PyTorch operator opsmith::{self._name}>"

    def __reduce__(self) -> Any:
        return register, (self._operator,)

    def __deepcopy__(self, _: Any) -> Registered:
        return self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if _is_compiling():
            return self._call_in_graph(args, keywords)
        is_watched = _has_function_mode() or profiler._is_profiler_enabled
        # When nothing would see it pass, the dispatcher is most of the cost of a small call.
        if not is_watched and (result := self._directly(*args, **keywords)) is not NotImplemented:
            return as_returned(result) if type(result) is tuple else result
        if (proxy := tracing.proxy_among(args, keywords)) is not None:
            return tracing.record(proxy.tracer, self._name, args, keywords)
        is_watched |= _is_transformed() or _is_tracing() or forward_ad._current_level >= 0
        return self._definition.call(args, keywords, is_unwatched=not is_watched)

    def _call_in_graph(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for key, value in (*enumerate(args), *keywords.items()):
            if key in self._constants and tracing.holds_data(value):
                return tracing.call_untraced(self._name, *args, **keywords)
        named = {name: tracing.for_a_graph(value) for name, value in keywords.items()}
        return tracing.call(self._name, *tracing.for_a_graph(args), **named)

    def _leave_fast_path(self) -> None:
        self._directly = lambda *_, **__: NotImplemented

    def register_kernel(
        self, device_types: str | Iterable[str] | None, fn: Function | None = None, /
    ) -> Function:
        """Run `fn` in place of the operator on these types of device, or with None on all."""
        if fn is None:
            return partial(self.register_kernel, device_types)
        kinds = [device_types] if isinstance(device_types, str | None) else list(device_types)
        for kind in kinds:
            self._overrides.kernels[kind and torch.device(kind).type] = torch.compiler.disable(fn)
        self._leave_fast_path()
        return fn

    @contextmanager
    def set_kernel_enabled(self, device_type: str, enabled: bool = True) -> Iterator[None]:
        """While a registered kernel is disabled, the operator itself runs."""
        disabled = self._overrides.disabled
        restore = disabled.add if device_type in disabled else disabled.discard
        (disabled.discard if enabled else disabled.add)(device_type)
        try:
            yield
        finally:
            restore(device_type)

    def register_fake(self, fn: Function, /) -> Function:
        """Take the types of the results from `fn`, and not from the operator's plan."""
        self._overrides.fake = fn
        return fn

    def register_vmap(self, func: Function | None = None) -> Function:
        """Serve a whole batch with `func`, and not with a launch for each item."""
        if func is None:
            return self.register_vmap
        self._overrides.vmap = func
        return func

    def register_autograd(
        self, backward: Function, /, *, setup_context: Function | None = None
    ) -> None:
        """In PyTorch, take gradients from `backward`, and not from the operator's rule."""
        for parameter in self._operator._declared:
            if parameter.mutable or (parameter.keyword_only and takes_tensors(parameter)):
                problem = "updated" if parameter.mutable else "a keyword-only tensor"
                raise RuntimeError(
                    f"cannot register an autograd formula for {self}, since `{parameter.name}` is "
                    f"{problem}. Give it a rule with @{self.__name__}.backward"
                )
        self._overrides.formula = Formula(backward, setup_context)

    def register_autocast(self, device_type: str, cast_inputs: Any) -> None:
        """In an autocast region of this type of device, cast the inputs that it only reads."""
        if not (isinstance(device_type, str) and torch.amp.is_autocast_available(device_type)):
            raise ValueError(f"{self}: the device type {device_type!r} has no autocast")
        if device_type not in self._overrides.casts:
            self._definition.on_each_overload(partial(autocast.add_kernel, device_type))
        self._overrides.casts[device_type] = cast_inputs
        self._leave_fast_path()

    def register_torch_dispatch(
        self, torch_dispatch_class: type, fn: Function | None = None, /
    ) -> Function:
        """Let `fn` handle its calls for a tensor subclass or a mode. As `func`, it gets this."""
        if fn is None:
            return partial(self.register_torch_dispatch, torch_dispatch_class)
        if torch_dispatch_class not in self._overrides.dispatch_rules:
            self._definition.on_each_overload(partial(self._add_rule, torch_dispatch_class))
        self._overrides.dispatch_rules[torch_dispatch_class] = fn
        return fn

    def _add_rule(self, handler: type, kernels: Kernels, op: Any, count: int | None) -> None:
        def rule(own: Any, _: Any, types: Any, args: tuple[Any, ...], __: Any) -> Any:
            def launch(values: list[Any]) -> list[Any]:
                function = self._overrides.dispatch_rules[handler]
                answer = function(own, self, types, *their_call(self._operator, values))
                return their_results(self._operator, answer)

            return kernels.entered(partial(kernels.served_by, launch), count, *args)

        LIBRARY._register_torch_dispatch_rule(op.name().partition("::")[2], handler, rule)

    def register_effect(self, effect: Any) -> None:
        """Have PyTorch's compiler keep its calls, and keep them in order."""
        self._definition.on_each_overload(
            lambda _, op, __: LIBRARY._register_effectful_op(op.name(), effect)
        )


def register(op: Operator, /, *, infer: Function | None = None) -> Registered:
    """The operator as one of PyTorch's. `infer` gives a C++ operator's types for symbolic sizes."""
    require_operator(op, "torch.register")
    if infer is not None and not callable(infer):
        raise TypeError(f"opsmith.torch.register: infer= must be a function, got {infer!r}")
    know_torch()
    with _lock:
        if op not in _registered:
            _registered[op] = Registered(op)
    overrides = _registered[op]._overrides
    overrides.infer = infer or overrides.infer
    return _registered[op]
