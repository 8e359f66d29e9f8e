"""The values of a graph, and Python's operators on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol

import numpy as np

from ..forks import COMPILER_LOCK
from ..language.dtypes import DType, element_type, find_dtype
from ..runtime.interop import is_tensor_like
from ..runtime.operator import Operator, Placeholder
from ..runtime.tensor import StoredTensor, tensor
from ..runtime.tensor_type import SymbolicSize, TensorType
from .calls import flattened, type_text

_NUMBERS = (bool, int, float, complex)


class Owner(Protocol):
    """The graph that a value belongs to. It records the operators that are called on the value."""

    @property
    def name(self) -> str: ...
    def _call(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


current_graph: ContextVar[Owner | None] = ContextVar("current_graph", default=None)


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands: _apply(name, *(operands[::-1] if swapped else operands))


def _both_ways(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, swapped=True)


class Value(Placeholder):
    """A tensor of a graph: an input, a constant or the result of a node."""

    __module__ = "opsmith"
    __array_ufunc__ = None  # so that an array on the left defers to us

    _graph: Owner | None = None  # a constant may serve any
    _label = ""
    _type: TensorType | None = None
    _unknown_because = ""
    _constant: StoredTensor | None = None
    _parts: Sequence[Value] | None = None  # if it may turn out to be a tuple
    _number: Any = None  # a constant's Python number, if it was given no dtype

    def __init__(self) -> None:
        raise TypeError("graph values come from graph.inputs, om.ops.constant and operators")

    @classmethod
    def _of(cls, graph: Owner | None, label: str, type: TensorType | None, why: str = "") -> Value:
        value = cls.__new__(cls)
        value._graph, value._label, value._type, value._unknown_because = graph, label, type, why
        return value

    @property
    def type(self) -> TensorType:
        """Its dtype and its shape, in which a symbolic size is a string."""
        if self._type is None:
            raise ValueError(f"the type of {self._label} is not known yet: {self._unknown_because}")
        return self._type

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self.type.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def _call(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return graph_of(operator.name, [args, list(keywords.values())])._call(
            operator, args, keywords
        )

    def __repr__(self) -> str:
        return f"<graph value {self._label}: {type_text(self._type)}>"

    def _has_no_data(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no elements until its model runs, so it cannot be tested, indexed or "
            "converted. Call an operator on it"
        )

    def __getitem__(self, key: int) -> Value:
        return self._has_no_data() if self._parts is None else self._parts[key]

    def __iter__(self) -> Iterator[Value]:
        return self._has_no_data() if self._parts is None else iter(self._parts)

    __bool__ = __array__ = __float__ = _has_no_data
    __hash__ = object.__hash__
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __neg__, __pos__, __abs__ = map(_operator, ["negative", "positive", "absolute"])

    def _stopped(self) -> Any:
        return _apply("stop_gradient", self)

    def conj(self) -> Value:
        """Add a node for its complex conjugate."""
        return _apply("conjugate", self)  # type: ignore[no-any-return]


def _kind(operand: Any) -> Any:
    """Returns the Python type of an operand that is weak, as a Python number is."""
    if isinstance(operand, Value):
        return operand._weak
    return int if isinstance(operand, SymbolicSize) else type(operand) in _NUMBERS and type(operand)


def _apply(name: str, *operands: Any) -> Any:
    with COMPILER_LOCK:
        from . import arithmetic  # It uses `om.op`, so it can load only after the package has.

    if name in arithmetic.UNARY:
        return arithmetic.UNARY[name](*operands)
    a, b = (x._number if isinstance(x, Value) and x._number is not None else x for x in operands)
    if not all(isinstance(x, Value) or _kind(x) or is_tensor_like(x) for x in (a, b)):
        return NotImplemented
    if name == "matmul" or not (_kind(a) or _kind(b)):
        return arithmetic.OF_TENSORS[name](a, b)
    swapped = not _kind(b) or (isinstance(b, Value) and bool(_kind(a)) and not isinstance(a, Value))
    number, x = (a, b) if swapped else (b, a)
    kind = _kind(number)
    if type(number) in _NUMBERS and (kind is not float or (name == "power" and not swapped)):
        kind = None  # a float is a parameter, so that other values reuse the code
    x = x if isinstance(x, Value) else constant(x)
    if type(number) is int and x._type and x.dtype.kind in "fc":
        float(number)  # which raises OverflowError, as NumPy does, if no float holds it
    return arithmetic.WITH_NUMBER[name, kind, swapped](x, number)


def graph_of(name: str, arguments: Any) -> Owner:
    graphs = {v._graph: None for v in flattened(arguments) if isinstance(v, Value) and v._graph}
    if len(graphs) > 1:
        names = " and ".join(repr(graph.name) for graph in graphs)
        raise ValueError(f"{name}: its arguments are values of different graphs, {names}")
    if (graph := next(iter(graphs), current_graph.get())) is None:
        raise ValueError(f"{name}: a node with only constants needs `with om.Graph(...)` around it")
    return graph


def constant(value: Any, dtype: Any = None) -> Value:
    """A scalar or a tensor for graphs. It is copied, so later changes do not reach it."""
    wanted = None if dtype is None else find_dtype(dtype)
    if dtype is not None and wanted is None:
        raise TypeError(f"om.ops.constant: dtype= must be one such as om.float32, got {dtype!r}")
    is_plain = isinstance(value, int | float | complex | list | tuple)
    try:
        array = np.asarray(value) if is_plain and wanted else tensor(value, "cpu").numpy()
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("om.tensor", "om.ops.constant")) from None
    made = Value._of(None, "constant", None)
    made._constant = tensor(array if wanted is None else _converted(array, wanted))
    made._type = TensorType(made._constant.dtype, array.shape)
    made._number = value if type(value) in _NUMBERS and wanted is None else None
    return made


def _converted(array: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    """Floats may be rounded, but nothing else may be lost."""
    try:
        with np.errstate(all="ignore"):
            real = array.real if array.dtype.kind == "c" and dtype.kind != "c" else array
            converted = real.astype(dtype.dtype)
        compared = real if element_type(dtype).kind > 1 else converted.astype(object)
        if array.dtype.kind not in "US" and (compared is array or np.array_equal(compared, array)):
            return converted
    except (TypeError, ValueError, OverflowError):
        pass
    shown = repr(array.item()) if array.size == 1 else "these values"
    raise ValueError(f"om.ops.constant: {dtype} cannot hold {shown}")
