"""Infers an operator's result types from arguments whose sizes are PyTorch's symbols.

Arithmetic on a symbol gives another symbol. Converting one to a number adds a guard: the framework
then reuses its compiled program only for that value.
"""

from __future__ import annotations

import ast
import operator as python
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

from ..frontend.definition import Parameter, const_value
from ..graph.foreign_calls import inferred
from ..graph.tracing import RunTime, Symbol, Tensor, Traces
from ..ir.evaluate import evaluate
from ..ir.expr import Expr
from ..ir.nodes import is_late
from ..ir.types import I64, Kind
from ..language.dtypes import DTYPES, DType, element_type
from ..language.machine import Processor
from ..runtime.operator import Operator
from ..runtime.python_operator import PythonOperator
from ..runtime.tensor_type import SymbolicSize, TensorType
from .arguments import Values, each_tensor

_NUMBER_TYPES = {"SymBool": bool, "SymInt": int, "SymFloat": float}
_SIGNS = {
    ast.Add: python.add,
    ast.Sub: python.sub,
    ast.Mult: python.mul,
    ast.FloorDiv: python.floordiv,
}
_SAME_IN_PYTHON = "add sub mul neg lt le eq ne".split()
_SIZE_BITS = 48


class Sized(NamedTuple):
    """A tensor's type, in which each size is an int, a symbol, or a name if it is late."""

    dtype: DType
    shape: tuple[Any, ...]


class _NeedsPlan(Exception):
    """A size depends on a value that only the operator's plan stage computes."""


def concrete(value: Any) -> Any:
    """Converts a symbol to its number, which adds a guard. Other values are returned unchanged."""
    number_type = _NUMBER_TYPES.get(type(value).__name__)
    return number_type(value) if number_type else value


def _identity(size: Any) -> Hashable:
    """Returns a key that equal sizes share. Comparing the symbols themselves would add a guard."""
    return size if isinstance(size, int) else size.node.expr


def traced_types(
    operator: PythonOperator, processor: Processor, values: Values
) -> list[Sized] | None:
    """Traces the operator and evaluates its result shapes. Returns None if that needs its plan."""
    unknowns = _Unknowns()
    arguments = list(map(unknowns.describe, operator._declared, values))
    traced = Traces().find(operator._definition, processor, arguments, {})
    program = traced.program
    keys = dict(zip(program.scalars, traced.scalars, strict=True))

    static = program.static_leaves
    if static_keys := [key for leaf, key in keys.items() if leaf.depends & static]:
        if not all(isinstance(key, Symbol) for key in static_keys):
            return None
        # The sizes that om.static needs become numbers, and the operator is traced again.
        static_sizes = {_identity(unknowns.values[key]) for key in static_keys}
        specialised = each_tensor(operator, values, lambda t: _specialised(t, static_sizes))
        return traced_types(operator, processor, specialised)

    if program.result_shapes is None:
        return None
    size_of = _evaluator({leaf: unknowns.values[key] for leaf, key in keys.items()})
    results = zip(program.outputs, program.result_shapes, strict=True)
    try:
        return [
            Sized(
                DTYPES[out.type], tuple(f"?{~n.value}" if is_late(n) else size_of(n) for n in shape)
            )
            for (out, _), shape in results
        ]
    except _NeedsPlan:
        return None


class _Unknowns:
    """The symbolic sizes and the scalars of a call, which become the parameters of its trace."""

    def __init__(self) -> None:
        self.values: dict[Symbol | tuple[int, int], Any] = {}  # The keys are `Traced.scalars`.
        self._symbols: dict[Hashable, Symbol] = {}

    def describe(self, parameter: Parameter, value: Any) -> Any:
        """Converts a framework's argument to the frontend's description of it."""
        if parameter.kind == "const":
            return const_value(value, parameter.expected)
        if value is None:
            return None
        if parameter.kind != "scalar":
            is_list = parameter.kind == "tensors"
            return list(map(self._tensor, value)) if is_list else self._tensor(value)
        number = len(self.values)
        parts = (value.real, value.imag) if parameter.type.kind is Kind.COMPLEX else (value,)
        self.values |= {(number, position): part for position, part in enumerate(parts)}
        return RunTime(parameter.type, number)

    def _tensor(self, tensor: Sized) -> Tensor:
        return Tensor(element_type(tensor.dtype), tuple(map(self._size, tensor.shape)))

    def _size(self, size: Any) -> int | Symbol:
        if isinstance(size, int):
            return size
        symbol = self._symbols.setdefault(_identity(size), Symbol(len(self.values)))
        self.values[symbol] = size
        return symbol


def _specialised(tensor: Sized, static_sizes: set[Hashable]) -> Sized:
    shape = (int(size) if _identity(size) in static_sizes else size for size in tensor.shape)
    return Sized(tensor.dtype, tuple(shape))


def _evaluator(leaves: dict[Expr, Any]) -> Callable[[Expr], Any]:
    """Returns a function that evaluates an expression, given the values of its leaves."""

    @cache
    def value_of(expr: Expr) -> Any:
        if expr.is_const or expr in leaves:
            return leaves.get(expr, expr.value)
        if not expr.args:
            raise _NeedsPlan
        if expr.op == "select":  # Testing the condition adds a guard on it.
            condition, if_true, if_false = expr.args
            return value_of(if_true if value_of(condition) else if_false)
        return _apply(expr, list(map(value_of, expr.args)))

    return value_of


def _apply(expr: Expr, operands: list[Any]) -> Any:
    """Applies one operation. The result stays symbolic if the framework can express it."""
    op, left, right, operand_type = expr.op, operands[0], operands[-1], expr.args[-1].type
    if operand_type is I64:
        if op in _SAME_IN_PYTHON or (op in ("floordiv", "mod") and right != 0):
            return getattr(python, op)(*operands)
        if op in ("min", "max"):
            smaller, larger = (left, right) if left <= right else (right, left)
            return smaller if op == "min" else larger
        if op in ("shl", "shr") and 0 <= (bits := concrete(right)) < _SIZE_BITS:
            return left * 2**bits if op == "shl" else left // 2**bits
        is_masked = op == "and" and expr.args[1].is_const and right > 0
        if is_masked and (right + 1).bit_count() == 1:  # The mask keeps the low bits.
            return left % (right + 1)
    return evaluate(op, expr.type, operand_type, list(map(concrete, operands)))


def ruled_types(operator: Operator, rule: Callable[..., Any], values: Values) -> list[Sized]:
    """Calls an `infer=` rule with a name for each symbol, and evaluates the sizes that it gives."""
    names: dict[Hashable, SymbolicSize] = {}
    symbols: dict[str, Any] = {}

    def named(value: Any) -> Any:
        if type(value).__name__ != "SymInt":
            return value
        name = names.setdefault(_identity(value), SymbolicSize(f"n{len(names)}"))
        symbols[name] = value
        return name

    def size_of(size: int | SymbolicSize) -> Any:
        if isinstance(size, int):
            return size
        if formula := size.formula:
            return formula.function(size_of(formula.left), size_of(formula.right))
        return symbols[size] if size in symbols else spelled_out(ast.parse(size, mode="eval").body)

    def spelled_out(node: ast.expr) -> Any:
        """A rule may also write a formula as text, as in f"2 * {n}"."""
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -spelled_out(operand)
            case ast.Name(name) if name in symbols:
                return symbols[name]
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)](spelled_out(left), spelled_out(right))
        raise ValueError(f"{operator.name}: infer= gives the unknown size {ast.unparse(node)}")

    typed = each_tensor(operator, values, lambda t: TensorType(t.dtype, map(named, t.shape)))
    arguments = {p.name: named(value) for p, value in zip(operator._declared, typed, strict=True)}
    results = inferred(rule, operator.name, arguments)
    return [Sized(result.dtype, tuple(map(size_of, result.shape))) for result in results]
