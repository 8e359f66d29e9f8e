"""Python's statements, but for the loops."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..ir import nodes, walks
from ..ir.location import Location
from ..language import maths
from ..language.array_operators import ArrayOperators
from ..language.errors import Mistake, located, where
from ..language.loops import ListOfRows
from ..language.number import is_number, truth
from ..language.tensor import View
from .accumulation import accumulate, as_update, extreme_of
from .expressions import operate, sequence, update, update_item
from .failures import Deferred, plain
from .joins import Values
from .lists.changes import rebound
from .source import site
from .translator import Translator, assignable, handles

_EXPLICIT = "_opsmith_explicit"
_PURE_FUNCTIONS = ("int", "float", "abs", "len", "min", "max")


@handles(ast.Pass)
def _pass(_t: Translator, _node: ast.Pass) -> None:
    pass


@handles(ast.Expr)
def _expression(t: Translator, node: ast.Expr) -> None:
    t.evaluate(node.value)


@handles(ast.Assign)
def _assign(t: Translator, node: ast.Assign) -> None:
    if accumulate(t, node) or _update_written_out(t, node):
        return
    value = t.evaluate(node.value)
    if isinstance(only := node.targets[0], ast.Name) and not node.targets[1:]:
        value = rebound(t, only.id, value)
    for target in node.targets:
        t.assign(target, value)


@handles(ast.AnnAssign)
def _annotated(t: Translator, node: ast.AnnAssign) -> None:
    if node.value is not None:  # as in Python, the annotation does nothing
        t.assign(node.target, t.evaluate(node.value))


@handles(ast.AugAssign)
def _update(t: Translator, node: ast.AugAssign) -> None:
    if isinstance(node.target, ast.Subscript):
        view, key = assignable(t.evaluate(node.target.value)), t.evaluate(node.target.slice)
        _update_element(t, view, key, node.value, partial(update_item, node.op))
        return
    if accumulate(t, node):
        return
    old = t.evaluate(node.target)
    if isinstance(old, list | ListOfRows):
        raise Mistake("a list cannot be changed in this way", "Use .append, or write a = a + b.")
    new = update(node.op, old, t.evaluate(node.value))
    if not isinstance(
        old, ArrayOperators
    ):  # An array is updated in place, and its name stays bound.
        t.assign(node.target, new)


def _update_written_out(t: Translator, node: ast.Assign) -> bool:
    """In a foreach, `t[k] = t[k] + v` finds its element once, and so is seen as an update."""
    update = as_update(node)
    if not (update and isinstance(own := update.own, ast.Subscript) and t.frame.returns is None):
        return False
    calls = [
        part for part in ast.walk(node) if isinstance(part, ast.Call) and part is not node.value
    ]
    if not all(ast.unparse(call.func) in _PURE_FUNCTIONS for call in calls):
        return False
    combine: Any = partial(operate, update.how)
    if not isinstance(update.how, ast.operator):
        if not (op := extreme_of(t.evaluate(update.how))):
            return False
        combine = maths.minimum if op == "min" else maths.maximum
    view, key = assignable(t.evaluate(own.value)), t.evaluate(own.slice)
    is_first = site(own) < site(update.term)
    both = combine if is_first else lambda old, term: combine(term, old)
    _update_element(t, view, key, update.term, both, read_at=own)
    return True


def _update_element(
    t: Translator,
    view: View,
    key: Any,
    term: ast.expr,
    combine: Callable[[Any, Any], Any],
    read_at: ast.expr | None = None,
) -> None:
    body, written_at = t.tracer.body, t.pool.location

    def read(own: View) -> Any:
        if read_at:
            t.point_at(read_at)
        value, t.pool.location = own[key], written_at
        return value

    before = len(body)
    old, after = read(view), len(body)
    operand = t.evaluate(term)
    if (
        len(view.memories) == 1
        or not is_number(old)
        or walks.find(body[after:], nodes.Store, nodes.Atomic)
    ):
        view[key] = combine(old, operand)
        return

    # With one branch for each memory, each load is seen to belong to its store.
    def in_first_of(memories: tuple[Any, ...]) -> Values:
        def run() -> Values:
            own = replace(view, memories=memories[:1])
            own[key] = combine(read(own), operand)
            return {}

        holds = view.which.eq(memories[0].number) | (len(memories) == 1)
        return t.tracer.branch(holds, run, lambda: in_first_of(memories[1:]))

    body[before:after] = [s for s in body[before:after] if not walks.find([s], nodes.Load)]
    in_first_of(view.memories)


@handles(ast.If)
def _if(t: Translator, node: ast.If) -> None:
    holds, frame = t.condition(node.test), t.frame
    before = frame.values

    def arm(statements: list[ast.stmt]) -> Callable[[], Values]:
        def run() -> Values:
            frame.values = dict(before)
            return t.execute(statements)

        return run

    frame.values = t.joined(node, t.tracer.branch(holds, arm(node.body), arm(node.orelse)))


@handles(ast.With)
def _with(t: Translator, node: ast.With) -> None:
    """There are no floating-point warnings, so `np.errstate` has none to silence."""
    for item in node.items:
        call = item.context_expr
        modes = [k.value for k in call.keywords] if isinstance(call, ast.Call) else []
        is_quiet = all(isinstance(x, ast.Constant) and x.value in ("ignore", "warn") for x in modes)
        if not (isinstance(call, ast.Call) and is_quiet and t.evaluate(call.func) is np.errstate):
            t.point_at(node)
            raise Mistake(
                "with is not part of the language of operators", "Use it around the call."
            )
    t.execute(node.body)


@handles(ast.Return)
def _return(t: Translator, node: ast.Return) -> None:
    if t.frame.returns is None:
        raise Mistake(
            "cannot return from inside a foreach, whose iterations run in any order",
            "Use `continue` to end one iteration, or loop over a range.",
        )
    result = node.value and t.evaluate(node.value)
    t.frame.at_returns.append(dict(t.frame.values))
    t.tracer.leave(t.frame.returns, {"": result})


def failed_assertion(location: Location, *message: Any) -> BaseException:
    if not message:
        return marked_explicit(located(AssertionError, "assertion failed", location))
    return raised(location, AssertionError, *message)


def raised(location: Location, kind: Callable[..., BaseException], *args: Any) -> BaseException:
    """The user's exception, whose arguments stay as they wrote them; a note gives its place."""
    error = kind(*plain(args))
    error.add_note(where(location))
    return marked_explicit(error)


def marked_explicit(error: BaseException) -> BaseException:
    vars(error)[_EXPLICIT] = True
    return error


def is_explicit(error: BaseException) -> bool:
    """Whether an operator's own `assert` or `raise` made `error`."""
    return _EXPLICIT in vars(error)


@handles(ast.Assert)
def _assert(t: Translator, node: ast.Assert) -> None:
    location = t.pool.location

    def fail() -> Values:
        message = (t.evaluate(node.msg),) if node.msg else ()
        exception = Deferred(lambda *known: failed_assertion(location, *known), message)
        t.tracer.fail_unless(truth(False), exception, explicit=True)
        return {}

    t.tracer.branch(t.condition(node.test), dict, fail)


@handles(ast.Raise)
def _raise(t: Translator, node: ast.Raise) -> None:
    location, call = t.pool.location, node.exc if isinstance(node.exc, ast.Call) else None
    kind: Any = node.exc and t.evaluate(call.func if call else node.exc)
    is_exception = isinstance(kind, type) and issubclass(kind, BaseException)
    if not is_exception or node.cause or (call and call.keywords):
        raise Mistake(
            "an operator raises an exception class, with positional arguments if any",
            'Write, for example: raise ValueError(f"bad size {n}").',
        )
    args = tuple(sequence(t, call.args)) if call else ()
    exception = Deferred(lambda *known: raised(location, kind, *known), args)
    t.tracer.fail_unless(truth(False), exception, explicit=True)
