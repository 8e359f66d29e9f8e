"""Calls: the language's functions run, and users' functions and operators are inlined."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

from ..ir.types import BOOL
from ..language import builtin
from ..language.errors import Mistake
from ..language.number import Number, describe
from ..language.reductions import Reduction
from ..language.tensor import View
from .annotations import signature_of
from .capture import frozen
from .definition import Definition, definition_of
from .expressions import natively, refuse_inverting_bool, sequence
from .generators import Generator, reduce_generator
from .iterators import Lazy, OneShot, items, taken
from .joins import Unavailable, Values
from .kernels import Configured, Kernel
from .nesting import call_operator
from .source import FunctionNode, assigned_names, site, source_of
from .tracer import Junction
from .translator import Closure, Frame, Translator, handles, leaves_of, named

MAX_CALL_DEPTH = 32

_DEBUGGING = ("print", "breakpoint", "set_trace")


def is_debugging(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    return module in ("builtins", "pdb", "ipdb") and function.__name__ in _DEBUGGING


@handles(ast.Call)
def _call(t: Translator, node: ast.Call) -> Any:
    function = t.evaluate(node.func)
    if is_debugging(function):
        if t.interpreting:
            return None
        raise Mistake(
            f"{function.__name__} does not work in compiled code",
            "Set OPSMITH_INTERPRET=1 to run the operator in Python, where it does.",
        )
    args = sequence(t, node.args)
    keywords: Values = {}
    for keyword in node.keywords:
        value = t.evaluate(keyword.value)
        keywords.update({keyword.arg: value} if keyword.arg else natively(dict, value))
    return _apply(t, node, function, args, keywords)


def _apply(t: Translator, node: ast.Call, function: Any, args: list[Any], keywords: Values) -> Any:
    reduction = builtin.reduction_for(function)
    if reduction and len(args) == 1 and isinstance(args[0], OneShot):
        args = [args[0].take()]
        if isinstance(args[0], Generator):
            return _reduce(t, node, function, args[0], keywords)
        args = [tuple(items(args[0]))]
    if isinstance(function, Reduction):
        if len(args) != 1 or keywords or not isinstance(args[0], tuple | list):
            raise Mistake(
                f"{function!r} takes one generator expression",
                f"Write {function!r}(x[k] for k in om.foreach(n)). "
                "For two numbers there are min and max, and for a vector's lanes there is om.simd.",
            )
        return function.fold(list(args[0]))
    if isinstance(function, functools.partial):
        return _apply(t, node, function.func, [*function.args, *args], function.keywords | keywords)
    if definition := definition_of(function):
        return _call_operator(t, node, definition, args, keywords)
    if isinstance(function, Kernel):
        return function()  # which says how to launch it
    if isinstance(function, Configured):
        body = Closure(function.definition.function, function.definition.source, {})
        return function.launch(args, keywords, lambda v: inline(t, body, v, site(node))[""])
    if isinstance(function, functools._lru_cache_wrapper):
        return _apply(t, node, function.__wrapped__, args, keywords)
    if callable(function) and builtin.is_intrinsic(function):
        return natively(builtin.call, function, *map(spelled_out, args), **keywords)
    if isinstance(function, MethodType):
        return _apply(t, node, function.__func__, [function.__self__, *args], keywords)
    if isinstance(function, FunctionType):
        t.captures.function(function)
        function = closure_of(function)
    if isinstance(function, Closure):
        result = inline(t, function, natively(_bound, function, args, keywords), site(node))
        return t.joined_value(node, result, "value")
    return _call_builtin(t, function, args, keywords)


def _uncallable(function: Any) -> Mistake:
    name = getattr(function, "__name__", None)
    if not callable(function) or name is None:
        return Mistake(f"{describe(function)} cannot be called", "Index a tensor with [...].")
    remedy = "The language reference lists what can. Any plain Python function of yours works."
    if name in getattr(sys.modules["opsmith"], "__all__", ()):
        remedy = f"Use om.{name}."
    return Mistake(f"{name} cannot be called on a kernel's values", remedy)


def _reduce(
    t: Translator, node: ast.Call, function: Any, generator: Generator, keywords: Values
) -> Any:
    if keywords:
        raise Mistake("a reduction takes no keywords", "Test for the empty case before it.")
    reduction = builtin.reduction_for(function)
    assert reduction is not None
    result = reduce_generator(reduction, generator)
    if isinstance(result, Number) and result.type is BOOL:
        result = Number(result.parts, weak=function in (any, all))
    return t.joined_value(node, {"": result}, "value")


def spelled_out(value: Any) -> Any:
    """An iterator as a tuple of its items, or as the range that it follows."""
    source = taken(value)
    return tuple(items(source)) if isinstance(source, Generator | Lazy) else source


def _call_builtin(t: Translator, function: Any, args: list[Any], keywords: Values) -> Any:
    if function is operator.invert and args:
        refuse_inverting_bool(args[0])
    if function in (zip, enumerate):
        args = list(map(taken, args))
    elif builtin.reads_iterators(function):
        args = list(map(spelled_out, args))
    given = [*args, *keywords.values()]
    meaning = builtin.meaning(function, given) if isinstance(function, Hashable) else None
    if meaning is None:
        raise _uncallable(function)
    if function not in (len, reversed):
        for arg in args:
            if isinstance(arg, range):
                items(arg)  # refuses one that is too long to expand
    result = natively(builtin.call, meaning, *args, **keywords)
    if isinstance(result, Iterator):
        return OneShot(t.tracer, Lazy(lambda: _natively(meaning(*args, **keywords))))
    return OneShot(t.tracer, result) if function in (zip, enumerate, reversed) else result


def _natively(iterator: Iterator[Any]) -> Iterator[Any]:
    while (item := natively(next, iterator, iterator)) is not iterator:
        yield item


def _call_operator(
    t: Translator, node: ast.Call, definition: Definition, args: list[Any], keywords: Values
) -> Any:
    tracer = t.tracer
    if tracer.loop_depth:
        raise tracer.only_at_top_level("an operator can call another")

    def run(values: Values) -> Any:
        for parameter in definition.parameters:
            if parameter.kind == "const":
                _refuse_captured_tensors(t, parameter.name, values[parameter.name])
        checked, tracer.checked = tracer.checked, definition.checked
        tracer.program.strict |= definition.strict
        try:
            result = inline(
                t, Closure(definition.function, definition.source, {}), values, site(node)
            )
        finally:
            tracer.checked = checked
        return spelled_out(t.joined_value(node, result, "value"))

    args = list(map(spelled_out, args))
    keywords = {name: spelled_out(value) for name, value in keywords.items()}
    return call_operator(definition, args, keywords, run)


def _refuse_captured_tensors(t: Translator, parameter: str, argument: Any) -> None:
    """The rules on overlap could not see such a tensor, and an eager call refuses it too."""
    for closure in leaves_of(argument):
        if isinstance(closure, Closure):
            captured = t.variables_read(closure.source.node, closure.parent)
            for name, value in [*closure.defaults.items(), *captured]:
                if any(isinstance(leaf, View) for leaf in leaves_of(value)):
                    raise Mistake(
                        f"the function given as `{parameter}` captures the tensor `{name}`",
                        "Pass the tensor as a parameter, or read the numbers that the function "
                        "needs before the call.",
                    )


def closure_of(function: FunctionType) -> Closure:
    parameters = signature_of(function).parameters.values()
    defaults = {p.name: frozen(p.default, p.name) for p in parameters if p.default is not p.empty}
    return Closure(function, source_of(function), defaults)


@handles(ast.Lambda, ast.FunctionDef)
def _define(t: Translator, node: FunctionNode) -> Closure:
    spec, frame = node.args, t.frame
    positional = spec.posonlyargs + spec.args
    with_defaults = positional[len(positional) - len(spec.defaults) :] + spec.kwonlyargs
    given = zip(with_defaults, spec.defaults + spec.kw_defaults, strict=True)
    defaults = {arg.arg: t.evaluate(value) for arg, value in given if value is not None}
    closure = Closure(frame.function, replace(frame.source, node=node), defaults, frame)
    if isinstance(node, ast.FunctionDef):
        if node.decorator_list:
            raise Mistake("a function inside a kernel cannot be decorated", "Define it outside.")
        t.bind(node.name, closure)
    return closure


def _bound(closure: Closure, args: list[Any], keywords: Values) -> Values:
    spec, kinds = closure.source.node.args, inspect.Parameter
    groups = [
        (spec.posonlyargs, kinds.POSITIONAL_ONLY),
        (spec.args, kinds.POSITIONAL_OR_KEYWORD),
        ([spec.vararg] if spec.vararg else [], kinds.VAR_POSITIONAL),
        (spec.kwonlyargs, kinds.KEYWORD_ONLY),
        ([spec.kwarg] if spec.kwarg else [], kinds.VAR_KEYWORD),
    ]
    bound = inspect.Signature(
        [
            inspect.Parameter(arg.arg, kind, default=closure.defaults.get(arg.arg, kinds.empty))
            for group, kind in groups
            for arg in group
        ]
    ).bind(*args, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def inline(t: Translator, closure: Closure, values: Values, step: Any) -> Values:
    """Trace a function's body. Its result has the empty name."""
    node = closure.source.node
    name = getattr(node, "name", "<lambda>")
    identity = closure.parent or closure.function
    if any(c.source.node is node and (c.parent or c.function) is identity for c in t.calls):
        raise Mistake(f"{name} calls itself, and kernels cannot recurse", "Use a loop.")
    if len(t.calls) > MAX_CALL_DEPTH:
        raise Mistake(f"calls nest or recurse more than {MAX_CALL_DEPTH} deep", "Use a loop.")
    body = [] if isinstance(node, ast.Lambda) else node.body
    caller = t.pool.location if t.calls else None
    frame = Frame(closure.function, closure.source, name, caller, frozenset(assigned_names(body)))
    frame.parent, frame.values = closure.parent, {k: named(v, k) for k, v in values.items()}

    def run(returns: Junction) -> Values:
        frame.returns = returns
        if isinstance(node, ast.Lambda):
            return {"": t.evaluate(node.body)}
        t.execute(body)
        return {"": None}

    t.calls.append(closure)
    try:
        with t.inside(frame, step):
            result = t.tracer.block(run)
    finally:
        t.calls.pop()
    if frame.returns is not None and len(frame.returns.exits) > 1:
        # A closure that outlives the call cannot tell which path set these.
        for local in frame.local_names:
            cause = f"`{local}` is read after {name} has returned, by one of several paths"
            frame.values[local] = Unavailable(Mistake(cause, "Return its value, not a closure."))
    return result
