"""Operators as MindSpore's ops.Custom, of type aot.

MindSpore's graph mode compiles the source of what it calls. So `registered` and `_gradients` are
written in the Python that it knows, and leave all else to constexpr functions, which it runs.
"""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops

from .. import _native
from ..graph.calls import mapped
from ..graph.graph import Graph
from ..graph.node import Node
from ..graph.session import InferenceSession
from ..graph.tracing import identity
from ..graph.values import Value
from ..ir.types import MAX_SIZE
from ..runtime.interop import shown
from ..runtime.operator import Operator
from ..runtime.tensor_type import TensorType
from . import arguments
from .arguments import Values
from .gradients import gradients
from .padding import padded
from .sites import Site, site_for

_FUNCTION = f"{_native.__file__}:opsmith_internal_mindspore"
_TENSOR = "a tensor of the call"
_NONE = "no value for the call"  # a constexpr function is given None for what is not constant
_REMEMBERED = 1024

_operators: list[Operator] = []
_calls: weakref.WeakValueDictionary[int, _Call] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _their_dtype(type: TensorType) -> Any:
    """With a bare dtype, graph mode takes a result of rank 0 for a Python number."""
    name = "bool_" if type.dtype.name == "bool" else type.dtype.name
    return ms.common.dtype.TensorType(getattr(ms, name))


class _Call:
    """An operator with the types of its tensors, and its other arguments."""

    def __init__(self, operator: Operator, values: Values, site: Site) -> None:
        self.operator, self.values, self.site = operator, values, site
        self.tensors = arguments.tensors_in(operator, values)
        self.ticket = ms.Tensor(np.array([*site.ticket, len(self.tensors)], np.int64))
        self.number = next(_numbers)
        _calls[self.number] = self
        self._rule: Graph | None = None  # as it was last compiled
        self._backward: _Call
        if not site.types:
            raise TypeError(f"{operator.name} gives no new tensor, so MindSpore would never run it")
        shapes, dtypes = [t.shape for t in site.types], list(map(_their_dtype, site.types))
        results = (arguments.as_returned(own) for own in (shapes, dtypes))
        self.primitive = ops.Custom(_FUNCTION, *results, "aot", _bprop_for(self))
        # MindSpore takes primitives whose attributes are equal for one another.
        self.primitive.add_prim_attr("opsmith_call", self.number)

    def backward(self) -> tuple[_Call, tuple[int, ...]]:
        """The gradient rule as one fused operator, and which of its results is each tensor's.

        The rule is traced each time, as what it reads may have changed.
        """
        operator, site = self.operator, self.site
        count, wanted = len(site.types), list[int]()

        def rule(*inputs: Any) -> list[Any]:
            incoming, known = inputs[:count], inputs[count:]
            values = arguments.with_tensors(operator, self.values, known[count:])
            outputs = [known[k] for k in site.returned]
            # An argument that is returned as it is gets its gradient from MindSpore.
            grads = [incoming[k] if k < count else known[k] * 0 for k in site.returned]
            found = gradients(operator, None, grads, values, outputs)
            wanted.extend(
                k
                for k, g in enumerate(found)
                if g is not None and self.tensors[k].dtype.kind in "fc"
            )
            return [_cast(found[k], self.tensors[k]) for k in wanted] or [inputs[0]]

        types = [*site.types, *site.types, *self.tensors]
        graph = Graph(f"{operator.name} backward", input_types=types)
        if self._rule:
            graph._traces.share(self._rule._traces)
        with graph:
            graph.output(rule(*graph.inputs))
        if not self._rule or _meaning(graph) != _meaning(self._rule):
            model = InferenceSession(device="cpu").compile(graph)
            model.backward(partial(_refuse_again, operator.name))
            self._rule, self._backward = graph, _Call(model, types, site_for(model, types))
        positions = (wanted.index(k) if k in wanted else -1 for k in range(len(self.tensors)))
        return self._backward, tuple(positions)


def _meaning(graph: Graph) -> Any:
    """Equal for graphs that compute the same, while both live."""

    def plain(value: Any) -> Any:
        if not isinstance(value, Value):
            return identity(value)
        data = None if value._constant is None else value._constant.numpy().tobytes()
        return value._label, value.type, data, identity(value._number)

    def of_node(node: Node) -> Any:
        read = [identity(guard.value) for guard in node.pinned.values()]
        return node.operator, mapped([node.args, [*node.keywords.items()]], plain), read

    return list(map(of_node, graph._nodes)), mapped(graph._outputs, plain)


def _refuse_again(name: str, *_: Any) -> None:
    raise NotImplementedError(f"in MindSpore, {name} has only first derivatives, in reverse mode")


def _cast(gradient: Any, like: TensorType) -> Any:
    from .. import library

    return gradient if gradient.dtype == like.dtype else library.cast(gradient, like.dtype)


@ms.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
def _backward_of(number: int) -> tuple[Any, ...]:
    call, positions = _calls[number].backward()
    return call.primitive, call.ticket, len(call.site.types) > 1, positions


def _fitted(gradient: Any, output: Any) -> Any:
    return ops.zeros_like(output) if gradient is None else gradient.astype(output.dtype)


def _gradients(
    number: int, ticket: Any, tensors: tuple[Any, ...], outputs: Any, incoming: Any
) -> tuple[Any, ...]:
    primitive, its_ticket, several, positions = _backward_of(number)
    if not isinstance(outputs, tuple):
        outputs, incoming = (outputs,), (incoming,)
    filled = [_fitted(incoming[k], outputs[k]) for k in range(len(outputs))]
    results = primitive(its_ticket, *filled, *outputs, *tensors)
    if not several:
        results = (results,)
    found: tuple[Any, ...] = (ops.zeros_like(ticket),)
    for k in range(len(positions)):
        found += (results[positions[k]] if positions[k] >= 0 else ops.zeros_like(tensors[k]),)
    return found


def _bprop_for(call: _Call) -> Any:
    """Graph mode needs a parameter for each operand, and reads the function's source."""
    names, file = "".join(f"x{k}, " for k in range(len(call.tensors))), f"<bprop {call.number}>"
    source = (
        f"def bprop_{call.number}(ticket, {names}out, dout):\n"
        f"    return _gradients({call.number}, ticket, ({names}), out, dout)\n"
    )
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    weakref.finalize(call, linecache.cache.pop, file, None)
    exec(compile(source, file, "exec"), globals(), made := dict[str, Any]())
    (bprop,) = made.values()
    bprop.call = call  # which so lives for as long as MindSpore may ask for a gradient
    return bprop


class _Key:
    """Equal only if the arguments are of the same types too."""

    def __init__(self, operator: Operator, values: Values, site: Site) -> None:
        self.parts = operator, values, site
        self._identity = tuple(site.ticket), identity(arguments.each_tensor(operator, values, repr))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._identity == other._identity


@lru_cache(_REMEMBERED)
def _call_for(key: _Key) -> _Call:
    return _Call(*key.parts)


@ms.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
def _planned(number: int, names: tuple[str, ...], described: tuple[Any, ...]) -> tuple[Any, ...]:
    """The last of `described` are the keywords that `names` has."""
    operator, serials, positions = _operators[number], itertools.count(), {}

    def restored(value: Any) -> Any:
        if isinstance(value, ms.Type):
            return arguments.dtype_of(operator, value)
        if value is None:
            raise ValueError(
                f"{operator.name}: MindSpore must know its scalars when a graph is compiled. "
                "Pass a value that changes as a tensor"
            )
        if not isinstance(value, tuple | list):
            return None if isinstance(value, str) and value == _NONE else value
        if not (len(value) == 3 and isinstance(value[0], str) and value[0] == _TENSOR):
            return type(value)(map(restored, value))
        if not all(isinstance(size, int) and 0 <= size <= MAX_SIZE for size in value[1]):
            raise ValueError(f"{operator.name}: MindSpore must know its shapes, got {value[1]}")
        positions[id(own := TensorType(restored(value[2]), value[1]))] = next(serials)
        return own

    given, first = list(map(restored, described)), len(described) - len(names)
    values = arguments.bound(operator, given[:first], dict(zip(names, given[first:], strict=True)))
    tensors = arguments.tensors_in(operator, values)
    for tensor in tensors:
        if id(tensor) not in positions:
            raise TypeError(f"{operator.name}: expected a mindspore.Tensor, got {shown(tensor)}")
    call = _call_for(_Key(operator, values, site_for(operator, values)))
    order = tuple(positions[id(tensor)] for tensor in tensors)
    return call.primitive, call.ticket, order, len(call.site.types) > 1, tuple(call.site.returned)


def _separated(value: Any) -> tuple[Any, tuple[Any, ...]]:
    """What is known of an argument when a graph is compiled, and its tensors."""
    if value is None:
        return _NONE, ()
    if isinstance(value, ms.Tensor):
        return (_TENSOR, value.shape, value.dtype), (value,)
    if not isinstance(value, (tuple, list)):  # noqa: UP038, RUF100 - MindSpore cannot compile a union
        return value, ()
    described, tensors = (), ()
    for item in value:
        own, found = _separated(item)
        described, tensors = (*described, own), tensors + found  # type: ignore[assignment]
    return described, tensors


@ms.jit_class
class _Registration:
    """MindSpore takes a method for a function, and unlike a closure a method pickles."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __reduce__(self) -> Any:
        return _registration_of, (_operators[self.number],)

    def __deepcopy__(self, _: Any) -> _Registration:
        return self

    def registered(self, *args: Any, **keywords: Any) -> Any:
        """Call the operator on MindSpore's tensors."""
        described, given = _separated(args + tuple(keywords.values()))
        primitive, ticket, order, several, returned = _planned(
            self.number, tuple(keywords.keys()), described
        )
        tensors = tuple([given[k] for k in order])
        results = primitive(ticket, *tensors)
        known = (results if several else (results,)) + tensors
        found = tuple([known[k] for k in returned])
        return found if len(returned) > 1 else found[0]


@cache
def _registration_of(operator: Operator) -> _Registration:
    _operators.append(operator)
    return _Registration(_operators.index(operator))


def register(
    op: Operator, /, *, size: int | None = None, fill_value: Any = 0
) -> Callable[..., Any]:
    """The operator as a function of MindSpore's tensors, in PyNative and graph mode.

    Each axis of a result whose size depends on data is padded to `size` with `fill_value`.
    """
    arguments.require_operator(op, "mindspore.register")
    return _registration_of(padded(op, size, fill_value)).registered
