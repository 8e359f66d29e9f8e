"""Python's expressions. What is known at compile time is computed by Python itself."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from ..ir import expr as ir
from ..ir.expr import Expr
from ..ir.types import BOOL
from ..language.array_operators import ArrayOperators
from ..language.arrays import methods
from ..language.arrays.core import as_array
from ..language.arrays.grids import Grid
from ..language.arrays.meanings import UFUNC_NAMES, goes_to_numpy
from ..language.arrays.registry import METHODS
from ..language.arrays.selections import Selection
from ..language.builtin import is_compile_time, is_record
from ..language.errors import Mistake, NeedsConstant, Retry
from ..language.loops import MAX_UNROLL, ListOfRows, Range, too_long
from ..language.machine import follows_numpy, require
from ..language.number import (
    Number,
    are_python,
    boolean,
    describe,
    integer_expr,
    is_number,
    truth,
    type_of,
)
from ..language.placeholders import refuse_hidden_mistakes
from ..language.tensor import View
from ..language.vector import Vector, has_vector
from .capture import suggestion
from .failures import Deferred, split
from .iterators import OneShot, items
from .joins import Values
from .kernels import Kernel
from .lists import changes
from .recorder import Unreachable
from .translator import Translator, handles

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    **dict.fromkeys(
        [View, Selection], ("shape", "ndim", "size", "dtype", *METHODS, *methods.PROPERTIES)
    ),
    Number: ("real", "imag", "conjugate", "dtype"),
    Vector: ("real", "imag", "dtype", "lanes"),
    Range: (),
}
_OF_SCALARS: dict[str, Callable[[Any], Any]] = {
    **{name: partial(methods.attribute, name=name) for name in (*METHODS, "real", "imag")},
    **{"shape": lambda _: (), "ndim": lambda _: 0, "size": lambda _: 1, "T": lambda x: x},
}
_LONGEST_INTEGER = 4096  # bits


def natively(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Run Python at compile time. Its errors are mistakes in the kernel."""
    try:
        result = function(*args, **keywords)
    except (Mistake, Retry, Unreachable, RecursionError):
        raise
    except Exception as error:
        cause = f"this fails while compiling, with {type(error).__name__}: {error}"
        raise Mistake(cause, "Check the values and types that it is given.") from None
    refuse_hidden_mistakes()
    return result


def defines(value: Any, method: str) -> bool:
    """Whether its class has a method of that name that is written in Python."""
    is_ours = isinstance(value, Number | Vector | Range)
    return not is_ours and isinstance(getattr(type(value), method, None), FunctionType)


def _refuse_tuple_with_number(*values: Any) -> None:
    if any(map(is_number, values)) and any(
        type(v) is tuple and not is_compile_time(v) for v in values
    ):
        raise Mistake(
            "this combines a tuple with a number",
            "om.foreach(x.shape) gives tuples, even at rank 1. For ints, use om.foreach(x.size).",
        )


def update(op: ast.AST, old: Any, operand: Any) -> Any:
    """`old` after an augmented assignment."""
    method = f"__i{_OPERATORS[type(op)].__name__.rstrip('_')}__"
    return (
        natively(getattr(old, method), operand)
        if defines(old, method)
        else operate(op, old, operand)
    )


def update_item(op: ast.AST, old: Any, operand: Any) -> Any:
    """The same for what a subscript has just given."""
    if isinstance(old, Selection):
        return methods.updated_copy(UFUNC_NAMES[_OPERATORS[type(op)]], old, operand)
    return update(op, old, operand)


def refuse_inverting_bool(value: Any) -> None:
    """Python gives -1 or -2, which its authors have deprecated, and NumPy gives the opposite."""
    if isinstance(value, Number) and value.type is BOOL and value.is_python:
        raise Mistake(
            "this bool may be Python's rather than a tensor's, and ~ of it would be -1 or -2",
            "Write `not` for its opposite, or ~int(...) for the number.",
        )


def operate(op: ast.AST, *operands: Any) -> Any:
    if isinstance(op, ast.Invert):
        refuse_inverting_bool(*operands)
    if goes_to_numpy(*operands) and not any(map(is_record, operands)):
        return methods.operate(UFUNC_NAMES[_OPERATORS[type(op)]], *operands)
    if not isinstance(op, ast.Mult) and not any(map(is_record, operands)):
        _refuse_tuple_with_number(*operands)
    if any(map(is_record, operands)):
        pass  # it may define the operator
    elif any(isinstance(operand, Number | Vector) for operand in operands):
        for operand in operands:
            type_of(0 if isinstance(operand, Vector) else operand)
    elif isinstance(op, ast.Mult) and not all(map(is_number, operands)):
        if any(isinstance(operand, int) and operand > MAX_UNROLL for operand in operands):
            raise too_long()
    elif isinstance(op, ast.Pow | ast.LShift | ast.Mult) and {*map(type, operands)} == {int}:
        a, b = operands
        bits = a.bit_length()
        if isinstance(op, ast.Pow):
            bits = (bits - 1) * b
        if bits + (b if isinstance(op, ast.LShift) else 0) > _LONGEST_INTEGER:
            raise Mistake("this number does not fit in any dtype", "Use a smaller one.")
    result = natively(_OPERATORS[type(op)], *operands)
    if isinstance(result, tuple | list) and len(result) > MAX_UNROLL:
        raise too_long()
    return result


@handles(ast.Constant)
def _constant(_: Translator, node: ast.Constant) -> Any:
    return node.value


@handles(ast.Name)
def _name(t: Translator, node: ast.Name) -> Any:
    return t.read(node.id)


def sequence(t: Translator, elements: list[ast.expr]) -> list[Any]:
    values = []
    for element in elements:
        if isinstance(element, ast.Starred):
            values += items(t.evaluate(element.value))
        else:
            values.append(t.evaluate(element))
    return values


@handles(ast.Tuple, ast.List)
def _display(t: Translator, node: ast.Tuple | ast.List) -> Any:
    values = sequence(t, node.elts)
    return tuple(values) if isinstance(node, ast.Tuple) else changes.new_list(t.tracer, values)


@handles(ast.Slice)
def _slice(t: Translator, node: ast.Slice) -> slice:
    return slice(*(part and t.evaluate(part) for part in (node.lower, node.upper, node.step)))


@handles(ast.BinOp)
def _binary(t: Translator, node: ast.BinOp) -> Any:
    chain = [node]  # a long sum leans left, deeper than we could recurse
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = t.evaluate(chain[-1].left)
    for link in reversed(chain):
        t.point_at(link)
        value = operate(link.op, value, t.evaluate(link.right))
    return value


def _boolean(holds: Expr, *operands: Any, is_python: bool = True) -> Any:
    if holds.is_const and is_compile_time(operands):
        return holds.value
    return boolean(holds, is_python)


@handles(ast.UnaryOp)
def _unary(t: Translator, node: ast.UnaryOp) -> Any:
    if not isinstance(node.op, ast.Not):
        return operate(node.op, t.evaluate(node.operand))
    holds = ~t.condition(node.operand)
    return t.joined_value(node, {"": _boolean(holds)}, "value")


@handles(ast.BoolOp)
def _and_or(t: Translator, node: ast.BoolOp) -> Any:
    def remaining(operands: list[ast.expr]) -> Values:
        first = t.evaluate(operands[0])
        if len(operands) == 1:
            return {"": first}
        goes_on = truth(first) if isinstance(node.op, ast.And) else ~truth(first)
        return t.tracer.branch(goes_on, lambda: remaining(operands[1:]), lambda: {"": first})

    return t.joined_value(node, remaining(node.values), "value")


@handles(ast.IfExp)
def _conditional(t: Translator, node: ast.IfExp) -> Any:
    merged = t.tracer.branch(
        t.condition(node.test),
        lambda: {"": t.evaluate(node.body)},
        lambda: {"": t.evaluate(node.orelse)},
    )
    return t.joined_value(node, merged, "value")


@handles(ast.Compare)
def _compare(t: Translator, node: ast.Compare) -> Any:
    operands = [t.evaluate(node.left), t.evaluate(node.comparators[0])]
    are_many = has_vector(operands) or any(isinstance(x, ArrayOperators) for x in operands)
    if are_many and len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
        return operate(node.ops[0], *operands)

    def test(position: int) -> Expr:
        if position:
            operands.append(t.evaluate(node.comparators[position]))
        return _compared(node.ops[position], *operands[-2:])

    tests = [partial(test, position) for position in range(len(node.ops))]
    holds = t.tracer.short_circuit(tests, stop_at=False)
    links = zip(node.ops, operands, operands[1:], strict=False)
    is_python = not all(
        type(op) in _OPERATORS and is_number(a) and is_number(b) and not are_python(a, b)
        for op, a, b in links
    )
    return _boolean(holds, *filter(is_number, operands), is_python=is_python)


def _compared(op: ast.cmpop, a: Any, b: Any) -> Expr:
    if isinstance(op, ast.NotEq) and (defines(a, "__ne__") or defines(b, "__ne__")):
        return truth(natively(operator.ne, a, b))
    if isinstance(op, ast.Is | ast.IsNot):
        if a is not None and b is not None and not is_compile_time((a, b)):
            raise Mistake("`is` cannot compare run-time values", "Use ==, or compare with None.")
        holds = truth(a is b)
    elif isinstance(op, ast.Eq | ast.NotEq):
        holds = _equal(a, b)
    elif isinstance(op, ast.In | ast.NotIn):
        if isinstance(b, ListOfRows) and is_number(a):
            holds = truth(operate(ast.Eq(), b.rows(), a).any())
        elif defines(b, "__contains__"):
            holds = truth(natively(b.__contains__, a))
        elif is_compile_time((a, b)) and not isinstance(b, OneShot) and type(a) is not Deferred:
            holds = truth(natively(operator.contains, b, a))
        else:
            holds = ~ir.all_of(~_equal(a, item) for item in items(b))
    else:
        holds = truth(operate(op, a, b))
    return ~holds if isinstance(op, ast.IsNot | ast.NotEq | ast.NotIn) else holds


def _equal(a: Any, b: Any) -> Expr:
    if goes_to_numpy(a, b):
        return truth(operate(ast.Eq(), a, b))
    for side, other in (a, b), (b, a):
        if isinstance(side, ListOfRows) and isinstance(other, list) and not other:
            return truth(side.length == 0)
        if isinstance(side, Range | Deferred):
            raise Mistake(f"{describe(side)} cannot be compared", "Compare the numbers in it.")
    _refuse_tuple_with_number(a, b)
    is_plain = not any(isinstance(type(side).__eq__, FunctionType) for side in (a, b))
    if is_plain and any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return ir.all_of(map(_equal, a, b)) if len(a) == len(b) else truth(False)
    return truth(a == b)


def attribute_of(t: Translator, holder: Any, node: ast.Attribute) -> Any:
    if (
        is_number(holder)
        and follows_numpy()
        and node.attr in _OF_SCALARS
        and not are_python(holder)
    ):
        return _OF_SCALARS[node.attr](holder)
    is_list = isinstance(holder, list | ListOfRows)
    if is_list and node.attr in changes.METHODS:
        return methods.Method(changes.METHODS[node.attr], t.tracer, holder)
    allowed = tuple(changes.METHODS) if is_list else _ATTRIBUTES.get(type(holder))
    if allowed is None:
        return natively(t.captures.attribute, holder, node.attr)
    if node.attr not in allowed:
        listed = f"It has only .{', .'.join(allowed)}." if allowed else "It cannot be changed."
        raise Mistake(
            f"{describe(holder)} has no attribute `{node.attr}` in an operator",
            suggestion(node.attr, allowed, listed),
        )
    return getattr(holder, node.attr)


@handles(ast.Subscript)
def _subscript(t: Translator, node: ast.Subscript) -> Any:
    holder, key = t.evaluate(node.value), t.evaluate(node.slice)
    if follows_numpy() and is_number(holder) and not are_python(holder):
        holder = as_array(holder)
    if isinstance(holder, View | Selection | Grid | Kernel | ListOfRows):
        return holder[key]
    if not isinstance(holder, tuple | list | str | range):
        remedy = "Check the tensor's rank."
        if isinstance(holder, OneShot):
            remedy = "Keep its items with tuple(...)."
        if isinstance(holder, Vector):
            remedy = "For one lane, store it in an om.local array, and index that."
        raise Mistake(f"{describe(holder)} cannot be indexed", remedy)
    if not isinstance(key, Number):
        return natively(operator.getitem, holder, key)
    index = integer_expr(key, "an index")
    if index.depends & t.unrollable:
        raise NeedsConstant("this index", index.depends)
    choices = items(holder)
    if follows_numpy():
        index = ir.select(index < 0, index + len(choices), index)
    check_item(index, key, len(choices))

    def choose(low: int, high: int) -> Values:
        middle = (low + high) // 2
        if middle == low:
            return {"": choices[low]}
        return t.tracer.branch(
            index < middle, lambda: choose(low, middle), lambda: choose(middle, high)
        )

    return t.joined_value(node, choose(0, len(choices)), "value")


def check_item(index: Expr, key: Number, length: int) -> None:
    message = "index {} is out of range for a sequence of {} items"
    require((index >= 0) & (index < length) & (length > 0), IndexError, message, key, length)


@handles(ast.JoinedStr)
def _text(t: Translator, node: ast.JoinedStr) -> Any:
    return _now_or_later(lambda *parts: "".join(parts), *map(t.evaluate, node.values))


@handles(ast.FormattedValue)
def _field(t: Translator, node: ast.FormattedValue) -> Any:
    convert = {-1: lambda value: value, ord("r"): repr, ord("s"): str, ord("a"): ascii}
    return _now_or_later(
        lambda value, spec: format(convert[node.conversion](value), spec),
        t.evaluate(node.value),
        t.evaluate(node.format_spec) if node.format_spec else "",
    )


def _now_or_later(function: Callable[..., str], *args: Any) -> Any:
    exprs, rebuild = split(Deferred(function, args))
    text = natively(rebuild, [0] * len(exprs))  # finds a bad format now, not when a check fails
    return Deferred(function, args) if exprs else text
