"""Reads the specialisations that are to be exported, such as `f(float32[:, :], dim=1)`."""

from __future__ import annotations

import ast
import difflib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..language.dtypes import DType, find_dtype
from ..runtime.arguments import PythonArguments
from ..runtime.operands import without_data
from ..runtime.python_operator import PythonOperator
from ..runtime.tensor_type import TensorType

MAX_CHARACTERS = 10_000

_ANY_SIZE = 2


class Signature(NamedTuple):
    name: str  # of the C function, without its prefix
    text: str
    operator: PythonOperator
    arguments: PythonArguments
    # The same with other values for all that was left open, to tell if the code depends on them.
    alternative: PythonArguments


def read_signature(text: str, namespace: dict[str, Any]) -> Signature:
    """Nothing in the text is run. Raises ValueError or TypeError."""
    example = "softmax(float32[:, :], dim=1)"
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"a specialisation has over {MAX_CHARACTERS} characters")
    try:
        statements = ast.parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        statements = []
    match statements:
        case [ast.Expr(ast.Call(ast.Name(function)) as call)]:
            name = function
        case [ast.Assign([ast.Name(name)], ast.Call(ast.Name(function)) as call)]:
            pass
        case _:
            raise ValueError(f"cannot read {text!r}; write a call, such as {example!r}")
    operators = {
        key: value for key, value in namespace.items() if isinstance(value, PythonOperator)
    }
    if function not in operators:
        near = difflib.get_close_matches(function, operators, 1)
        hint = f"did you mean {near[0]}?" if near else f"it has {', '.join(operators) or 'none'}"
        raise ValueError(f"the source has no Python operator named {function}; {hint}")
    operator = operators[function]
    first, second = (_arguments(operator, call, _Reader(namespace, trial)) for trial in (0, 1))
    return Signature(name, ast.unparse(call), operator, first, second)


def _arguments(operator: PythonOperator, call: ast.Call, reader: _Reader) -> PythonArguments:
    args = tuple(map(reader.value, call.args))
    keywords = {str(keyword.arg): reader.value(keyword.value) for keyword in call.keywords}
    if placed := keywords.keys() & {"device", "stream"}:
        raise ValueError(f"{operator.name}: {placed.pop()}= has no meaning in an export")
    for parameter in operator._definition.parameters[len(args) :]:
        if parameter.kind == "scalar" and parameter.default is not None:
            keywords.setdefault(parameter.name, bool(reader.trial))  # any number would do
    return operator._arguments(args, keywords, runs=False)


class _Reader(NamedTuple):
    namespace: dict[str, Any]
    trial: int

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name("strided"), [ast.Subscript() as tensor], []):
                return self._strided(self._tensor(tensor))
            case ast.Subscript():
                return self._tensor(node)
            case ast.List(items) | ast.Tuple(items):
                return (list if isinstance(node, ast.List) else tuple)(map(self.value, items))
            case ast.Name(name) | ast.Attribute(ast.Name("om" | "np"), name) if find_dtype(name):
                return find_dtype(name)
            case ast.Name(name) if name in self.namespace:
                return self.namespace[name]
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise ValueError(
                f"`{ast.unparse(node)}` is not a tensor such as float32[:, :], a literal, a dtype "
                "or a name from the source"
            ) from None

    def _tensor(self, node: ast.Subscript) -> TensorType:
        dtype = self.value(node.value)
        if not isinstance(dtype, DType):
            raise ValueError(f"`{ast.unparse(node.value)}` is not a dtype")
        sizes = []
        for axis in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
            match axis:
                case ast.Slice(None, None, None):
                    sizes.append(_ANY_SIZE + self.trial)
                case ast.Constant(int(size)) if 0 <= size < 1 << 48:
                    sizes.append(size)
                case _:
                    raise ValueError(f"an axis is `:` or a size, not `{ast.unparse(axis)}`")
        if math.prod(max(size, 1) for size in sizes) >> 56 or len(sizes) > 16:
            raise ValueError(f"`{ast.unparse(node)}` has over 16 axes, or too many elements")
        return TensorType(dtype, sizes)

    def _strided(self, tensor: TensorType) -> Any:
        """Its strides are none that code would take for granted."""
        array: np.ndarray[Any, Any] = without_data(tensor)
        strides = [2 * stride for stride in array.strides]
        return as_strided(array.view(f"V{array.itemsize}"), strides=strides).view(array.dtype)
