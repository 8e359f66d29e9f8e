"""`om.Graph`, and adding nodes to it."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..backends.gpu.target import CUDA
from ..compiler.driver import host_processor
from ..frontend.annotations import signature_of
from ..frontend.definition import RESERVED
from ..ir.types import MAX_RANK, MAX_SIZE
from ..language.dtypes import find_dtype
from ..runtime.interop import is_tensor_like, shown
from ..runtime.operator import Operator
from ..runtime.tensor_type import TensorType, is_computed
from .calls import Line, flattened, mapped
from .inference import RecordedGraph
from .names import UnknownOperator, find_operator, library_operators
from .node import BindingError, Node
from .scope import NeedsValues
from .tracing import Traces
from .values import Value, constant, current_graph, graph_of


class Graph(RecordedGraph):
    """Operators and the values between them. Build it in a `with` block, or from `forward`."""

    __module__ = "opsmith"

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any] | None = None,
        input_types: Iterable[Any] = (),
    ) -> None:
        if not (isinstance(name, str) and name.isprintable() and name):
            raise TypeError(f"om.Graph: the name must be a line of text, got {name!r}")
        if forward is not None and not callable(forward):
            raise TypeError(f"om.Graph: forward= must be a function, got {shown(forward)}")
        if not isinstance(input_types, Iterable):
            raise TypeError(f"om.Graph: input_types= must be a list, got {shown(input_types)}")
        given = list(input_types)
        types, names = list(map(_input_type, given)), _input_names(forward, len(given))
        self._name, self._traces = name, Traces()
        self._inputs = tuple(Value._of(self, *pair) for pair in zip(names, types, strict=True))
        self._numbers = [not isinstance(type, TensorType) for type in given]
        for value, type in zip(self._inputs, given, strict=True):
            value._weak = type if type is int or type is float else None
        self._nodes, self._outputs, self._output_line = [], None, Line.of_caller()
        self._entered: list[Any] = []
        self._inference = self._start([host_processor(), CUDA.processor], {})
        self._inference.scope.is_provisional = True
        if forward is not None:
            _require_inputs(forward, self._inputs)
            with self:
                results = forward(*self._inputs)
                if self._outputs is None:
                    self.output(*([] if results is None else [results]))

    def __enter__(self) -> Graph:
        self._entered.append(current_graph.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        current_graph.reset(self._entered.pop())

    def output(self, *values: Any) -> None:
        """Say what the model returns, which finishes the graph."""
        self._require_open()
        flat = (v for item in values for v in (item if isinstance(item, Results) else [item]))
        outputs = [_frozen(value) for value in flattened(list(flat))]
        for value in outputs:
            if not isinstance(value, Value):
                raise TypeError(f"{self.name}: an output must be a graph value, got {shown(value)}")
            if value._graph not in (None, self):
                raise ValueError(f"{self.name}: the output {value!r} is of another graph")
        self._outputs, self._output_line = outputs, Line.of_caller()

    def __repr__(self) -> str:
        return f"<om.Graph {self.name}, of {len(self._nodes)} nodes>"

    def __getstate__(self) -> dict[str, Any]:
        """Its nodes, without what tracing them gave."""
        if self._outputs is None:
            raise TypeError(f"cannot copy or pickle {self.name} before it has its output")
        kept = {name: value for name, value in vars(self).items() if name != "_inference"}
        return kept | {"_traces": Traces(), "_entered": []}

    def __str__(self) -> str:
        from .listing import graph_text

        return graph_text(self)

    def _repr_svg_(self) -> str | None:
        from .picture import graph_picture

        return graph_picture(self)

    def _require_open(self) -> None:
        if self._outputs is not None:
            raise ValueError(f"{self.name} is finished: its output was set at {self._output_line}")

    def _call(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        own = {parameter.name for parameter in operator._declared}
        if placed := [name for name in RESERVED if name in keywords and name not in own]:
            raise TypeError(f"{operator.name}: {placed[0]}= has no meaning in a graph")
        keywords = dict(keywords)
        rule, types = (
            None if name in own else keywords.pop(name, None) for name in ("infer", "out_types")
        )
        node, is_tuple = self._add(operator, args, keywords, infer=rule, out_types=_declared(types))
        if is_tuple is None:
            node.whole = self._result(node, 0, None)
            node.whole._parts = Results(self, node)
            return node.whole
        return tuple(node.results) if is_tuple else next(iter(node.results), None)

    def _add(
        self, operator: Operator | str, args: tuple[Any, ...], keywords: dict[str, Any], **more: Any
    ) -> tuple[Node, bool | None]:
        """The node, and whether its results are a tuple, or None if they are not known yet."""
        self._require_open()
        keywords = {name: mapped(value, _frozen) for name, value in keywords.items()}
        label, line = f"%{len(self._nodes)}", Line.of_caller()
        node = Node(label, line, operator, mapped(args, _frozen), keywords, **more)
        values = (v for v in flattened([node.args, [*keywords.values()]]) if isinstance(v, Value))
        unknown = (v for v in values if v._graph and v not in self._inference.slots)
        node.unknown_because = next((value._unknown_because for value in unknown), "")
        call = None if node.unknown_because else self._infer(node)
        self._nodes.append(node)
        if call is None:
            types = enumerate(node.out_types or ())
            node.results = [self._result(node, k, type) for k, type in types]
            return node, None if node.out_types is None else len(node.out_types) > 1
        for slot in call.results:
            node.results.append(Value._of(self, slot.label, slot.type))
            self._inference.slots[node.results[-1]] = slot
        return node, call.is_tuple

    def _infer(self, node: Node) -> Any:
        operator = node.operator
        try:
            if isinstance(operator, str):
                operator = node.found = find_operator(operator, [], node.line.file)
            return self._inference.add(node, operator)
        except NeedsValues:
            node.unknown_because = f"{node.name} is compiled for the sizes that a call gives"
        except (UnknownOperator, BindingError) as error:
            # A session's package may yet define the name, or hide the library's operator.
            is_open = isinstance(error, UnknownOperator) or operator in library_operators().values()
            if not (is_open and isinstance(node.operator, str)):
                raise TypeError(*error.args) from None
            node.found = None
            node.unknown_because = f"{error} Load its package first, or give out_types="
        return None

    def _result(self, node: Node, position: int, type: TensorType | None) -> Value:
        label = f"{node.label}.{position}" if position else node.label
        return Value._of(self, label, type, node.unknown_because)


class Results(Sequence[Value]):
    """Those of a node whose operator is not known yet, so that nor is their number."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node

    def __getitem__(self, position: Any) -> Any:
        if not isinstance(position, int) or not 0 <= position < 1024:
            len(self)
        results = self._node.results
        results += (
            self._graph._result(self._node, k, None) for k in range(len(results), position + 1)
        )
        return results[position]

    def __len__(self) -> int:
        raise ValueError(
            f"the number of results of {self._node.name} is not known yet, so take each by its "
            f"position: {self._node.unknown_because}"
        )

    def __iter__(self) -> Iterator[Value]:
        return iter(self[k] for k in range(len(self)))


def custom(
    name: str | Operator,
    values: Iterable[Any] = (),
    out_types: Iterable[TensorType] | None = None,
    *,
    consts: Mapping[str, Any] | None = None,
    infer: Callable[..., Any] | None = None,
) -> Sequence[Value]:
    """Add a node by an operator's name, and give its results.

    `values` fill the operator's parameters in order. They skip any parameter that is annotated
    `om.Const`, and any that `consts` names.
    """
    if not isinstance(name, str | Operator):
        raise TypeError(f"om.ops.custom: name must be text or an operator, got {shown(name)}")
    if not isinstance(values, list | tuple):
        raise TypeError(f"om.ops.custom: values must be a list, got {shown(values)}")
    if not isinstance(consts, Mapping | None):
        raise TypeError(f"om.ops.custom: consts must be a dict, got {shown(consts)}")
    keywords, declared = dict(consts or {}), _declared(out_types)
    graph = graph_of(getattr(name, "name", str(name)), [list(values), list(keywords.values())])
    assert isinstance(graph, Graph)
    node, is_tuple = graph._add(
        name, tuple(values), keywords, is_custom=True, out_types=declared, infer=infer
    )
    return Results(graph, node) if is_tuple is None else list(node.results)


def _declared(given: Any) -> list[TensorType] | None:
    types = list(given) if isinstance(given, Iterable) else [given]
    if given is not None and not all(isinstance(type, TensorType) for type in types):
        raise TypeError(f"out_types must be om.TensorTypes, got {given!r}")
    return None if given is None else types


def _frozen(value: Any) -> Any:
    has_data = is_tensor_like(value) and not isinstance(value, Value | np.generic)
    return constant(value) if has_data else value


def _input_type(given: Any) -> TensorType:
    if isinstance(given, TensorType):
        if computed := [n for n in given.shape if is_computed(n)]:
            raise ValueError(f"om.Graph: an input's size needs a plain name, got {computed[0]!r}")
        sizes = [size for size in given.shape if isinstance(size, int)]
        if len(given.shape) > MAX_RANK or max(sizes, default=0) > MAX_SIZE:
            raise ValueError(f"om.Graph: an input may have {MAX_RANK} axes of up to 2**48 elements")
        return given
    if (dtype := find_dtype(given)) is None:
        expected = "an om.TensorType, or for a scalar, a dtype, int, float or bool"
        raise TypeError(f"om.Graph: each of input_types= must be {expected}; got {shown(given)}")
    return TensorType(dtype, ())


def _require_inputs(forward: Callable[..., Any], inputs: tuple[Value, ...]) -> None:
    try:
        with suppress(ValueError):  # it has no signature
            signature_of(forward, follow_wrapped=True).bind(*inputs)
    except TypeError as error:
        problem = f"forward= cannot take the {len(inputs)} values of input_types=: {error}"
        raise TypeError(f"om.Graph: {problem}") from None


def _input_names(forward: Callable[..., Any] | None, count: int) -> list[str]:
    names: list[str] = []
    with suppress(TypeError, ValueError):
        declared = signature_of(forward, follow_wrapped=True).parameters.values()  # type: ignore[arg-type]
        names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(names) < count or any(n in RESERVED or keyword.iskeyword(n) for n in names[:count]):
        return [f"input{position}" for position in range(count)]
    return names[:count]
