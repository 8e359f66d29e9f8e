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

import numpy as np

from ..ir import nodes, walks
from ..language import builtin
from ..language.arrays import meanings
from ..language.errors import Mistake, NeedsConstant
from ..language.number import Number, boolean, describe
from ..language.reductions import Reduction
from .annotations import signature_of
from .capture import Guard, frozen, is_numba_function
from .definition import Definition, definition_of
from .expressions import attribute_of, natively, refuse_inverting_bool, sequence
from .generators import Generator, reduce_generator
from .homes import memories_in
from .iterators import Either, Lazy, OneShot, items, taken
from .joins import Unavailable, Values
from .kernels import Configured, Kernel
from .lists import changes
from .nesting import bound_arguments, call_operator
from .recorder import Junction
from .records import getter_of, uses_numpy
from .source import FunctionNode, assigned_names, site, source_of
from .translator import Closure, Frame, Translator, available, handles, leaves_of, named

MAX_CALL_DEPTH = 32

_DEBUGGING = ("print", "breakpoint", "set_trace")
_NEEDS_COMPILING = object()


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


@handles(ast.Attribute)
def _attribute(t: Translator, node: ast.Attribute) -> Any:
    holder = t.evaluate(node.value)
    getter = getter_of(holder, node.attr)
    if getter is None:
        return attribute_of(t, holder, node)
    value = _property_in_python(t, holder, node, getter)
    if value is _NEEDS_COMPILING:
        t.captures.member(type(holder), node.attr)
        t.hints.properties.add((*t.path, site(node)))
        return _apply(t, node, getter, [holder], {})
    t.records.read(holder, node.attr, getter, value)
    return value


def _property_in_python(
    t: Translator, holder: Any, node: ast.Attribute, getter: FunctionType
) -> Any:
    """Its value, if Python can run it on placeholders. Any other is compiled like a method."""
    follows_numpy, is_constant = t.tracer.follows_numpy, builtin.is_compile_time(holder)
    if follows_numpy and uses_numpy(getter) and not is_constant:
        return _NEEDS_COMPILING
    try:
        with t.tracer.attempt(Mistake):
            value = attribute_of(t, holder, node)
    except Mistake as mistake:
        needs_unrolling = isinstance(mistake, NeedsConstant) and mistake.depends & t.unrollable
        if not follows_numpy and (is_constant or needs_unrolling):
            raise
        return _NEEDS_COMPILING
    return _NEEDS_COMPILING if follows_numpy and isinstance(value, np.ndarray) else value


def _apply(t: Translator, node: ast.expr, function: Any, args: list[Any], keywords: Values) -> Any:
    reduction = builtin.reduction_for(function)
    if reduction and len(args) == 1 and isinstance(args[0], OneShot):
        args = [args[0].take()]
        if isinstance(args[0], Generator):
            return _reduce(t, node, function, args[0], keywords)
        if isinstance(args[0], Either) and args[0].all_are(Generator):
            function = reduction
        args = [tuple(items(args[0]))]
    if meaning := meanings.meaning(function, args):
        if getattr(meaning, "func", None) in changes.METHODS.values():
            return natively(meaning, *args, **keywords)
        given = [_callable_natively(t, node, spelled_out(arg)) for arg in args]
        result = natively(meaning, *given, **keywords)
        t.hints.types.pop((*t.path, site(node, "value")), None)  # It would be a callback's.
        return result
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
    definition = definition_of(function)
    if definition and (definition.derivation or (definition.infers and _has_rule(t, definition))):
        return _call_by_signature(t, node, definition, args, keywords)
    if definition and definition.infers:
        with t.tracer.by_rules_of(definition):
            return _apply(t, node, definition.function, args, keywords)
    if is_numba_function(function):
        return _apply(t, node, function.py_func, args, keywords)
    if definition:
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
        if vars(function).get("_runs_while_compiling"):
            return natively(function, *args, **keywords)
        if remedy := vars(function).get("_instead"):
            raise Mistake(f"om.{function.__name__} cannot be called inside an operator", remedy)
        t.captures.function(function)
        function = closure_of(function)
    if isinstance(function, Closure):
        result = inline(t, function, natively(_bound, function, args, keywords), site(node))
        return t.joined_value(node, result, "value")
    return _call_builtin(t, function, args, keywords)


def _callable_natively(t: Translator, node: ast.expr, value: Any) -> Any:
    """A function that is handed to one of the language's is inlined when that calls it."""
    if meanings.is_function(value):
        return lambda *args, **keywords: _apply(t, node, value, list(args), keywords)
    return value


def _uncallable(function: Any) -> Mistake:
    name = getattr(function, "__name__", None)
    if not callable(function) or name is None:
        return Mistake(f"{describe(function)} cannot be called", "Index a tensor with [...].")
    remedy = "The language reference lists what can. Any plain Python function of yours works."
    if function in (set, frozenset):
        remedy = "Use `x in array`, np.isin or np.unique."
    elif name in getattr(sys.modules["opsmith"], "__all__", ()):
        remedy = f"Use om.{name}."
    return Mistake(f"{name} cannot be called on an operator's values", remedy)


def _reduce(
    t: Translator, node: ast.expr, function: Any, generator: Generator, keywords: Values
) -> Any:
    if keywords:
        raise Mistake("a reduction takes no keywords", "Test for the empty case before it.")
    reduction = builtin.reduction_for(function)
    assert reduction is not None
    if t.tracer.follows_numpy and function is not reduction:
        own = meanings.PythonReduction(reduction.name)
        result = own.finished(reduce_generator(own, generator))
    else:
        result = reduce_generator(reduction, generator)
    if reduction.name in ("any", "all") and isinstance(result, Number):
        result = boolean(result.expr, is_python=function is not reduction)
    return t.joined_value(node, {"": result}, "value")


def spelled_out(value: Any) -> Any:
    """An iterator as a tuple of its items, or as the range that it follows."""
    source = taken(value)
    return tuple(items(source)) if isinstance(source, Generator | Lazy | Either) else source


def _call_builtin(t: Translator, function: Any, args: list[Any], keywords: Values) -> Any:
    if function is operator.invert and args:
        refuse_inverting_bool(args[0])
    if function in (zip, enumerate):
        args, keywords = list(map(taken, args)), {k: taken(v) for k, v in keywords.items()}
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
        return OneShot(t.tracer, Lazy(lambda: _pulled(meaning(*args, **keywords))))
    return OneShot(t.tracer, result) if function in (zip, enumerate, reversed) else result


def _pulled(iterator: Iterator[Any]) -> Iterator[Any]:
    while (item := natively(next, iterator, iterator)) is not iterator:
        yield item


def _call_operator(
    t: Translator, node: ast.expr, definition: Definition, args: list[Any], keywords: Values
) -> Any:
    tracer = t.tracer
    if tracer.loop_depth:
        raise Mistake(
            "an operator can call another only outside loops",
            "Move it before the loop. Inside one, use plain helper functions.",
        )

    def run(values: Values) -> Any:
        start = len(tracer.body)
        with tracer.by_rules_of(definition):
            joined = {"": run_definition(t, definition, values, site(node))}
        result = spelled_out(t.joined_value(node, joined, "value"))
        _refuse_hidden_overlap(t, definition, values, tracer.body[start:], result)
        return result

    args = list(map(spelled_out, args))
    keywords = {name: spelled_out(value) for name, value in keywords.items()}
    with tracer.calling(definition.name, definition):
        return call_operator(definition, args, keywords, run)


def _call_by_signature(
    t: Translator, node: ast.expr, definition: Definition, args: list[Any], keywords: Values
) -> Any:
    args = list(map(spelled_out, args))
    if definition.infers:
        bound = natively(definition.signature.bind, *args, **keywords)
        bound.apply_defaults()
        values = dict(bound.arguments)
    else:
        values = bound_arguments(definition, args, keywords)
    with t.tracer.by_rules_of(definition):
        return available(run_definition(t, definition, values, site(node)))


def _has_rule(t: Translator, definition: Definition) -> bool:
    """Whether it has a gradient rule that matters here."""
    if not t.tracer.differentiates or (operator := definition.owner()) is None:
        return False
    return bool(t.captures.keep(Guard("attribute", operator, "_gradient_rule", definition.rule)))


def run_definition(t: Translator, definition: Definition, values: Values, step: Any = None) -> Any:
    """Traces an operator's body."""

    def run(values: Values) -> Any:
        if definition.derivation is None:
            return inline(t, Closure(definition.function, definition.source, {}), values, step)[""]
        with t.at(getattr(t, "frame", None), (*t.path, step)):
            return definition.derivation(t, values)

    if _has_rule(t, definition) and t.tracer.call_with_rule:
        return t.tracer.call_with_rule(t, definition, values, run)
    return run(values)


def call_function(t: Translator, function: FunctionType, args: list[Any], keywords: Values) -> Any:
    """Traces a call that is not in any source."""
    t.captures.function(function)
    closure = closure_of(function)
    bound = natively(_bound, closure, args, keywords)
    return spelled_out(available(inline(t, closure, bound, "call")[""]))


def _refuse_hidden_overlap(
    t: Translator, definition: Definition, values: Values, body: nodes.Body, result: Any
) -> None:
    """The rules on overlap cannot see a tensor that a compile-time argument holds or captures."""
    constants = [p.name for p in definition.parameters if p.kind == "const"]
    given = memories_in([value for name, value in values.items() if name not in constants])
    stores = walks.find(body, nodes.Store, nodes.Atomic)
    contested = (given & {store.buffer for store in stores}) | (memories_in(result) - given)
    for name in constants:
        held = list(leaves_of(values[name]))
        for closure in [leaf for leaf in held if isinstance(leaf, Closure)]:
            held += [value for _, value in t.variables_read(closure.source.node, closure.parent)]
        if not contested.isdisjoint(memories_in(held)):
            raise Mistake(
                f"`{name}` holds or captures a tensor that {definition.name} updates or returns",
                "Pass that tensor as a parameter, or take the numbers that you need from it "
                "before the call.",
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
            raise Mistake("a function inside an operator cannot be decorated", "Define it outside.")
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
        raise Mistake(f"{name} calls itself, and operators cannot recurse", "Use a loop.")
    if len(t.calls) > MAX_CALL_DEPTH:
        raise Mistake(f"calls nest or recurse more than {MAX_CALL_DEPTH} deep", "Use a loop.")
    body = [] if isinstance(node, ast.Lambda) else node.body
    caller = t.pool.location if t.calls else None
    frame = Frame(closure.function, closure.source, name, caller, frozenset(assigned_names(body)))
    frame.parent, frame.values = closure.parent, {k: named(v, k) for k, v in values.items()}
    frame.older_buffers = t.tracer.buffer_count

    def run(returns: Junction) -> Values:
        frame.returns = returns
        if isinstance(node, ast.Lambda):
            return {"": t.evaluate(node.body)}
        frame.at_returns.append(t.execute(body))
        return {"": None}

    t.calls.append(closure)
    try:
        with t.inside(frame, step):
            result = t.tracer.block(run)
    finally:
        t.calls.pop()
    if frame.at_returns:
        frame.values = _after_return(frame)
    return result


def _after_return(frame: Frame) -> Values:
    """What a closure or a generator that outlives the call may read."""
    first, *others = frame.at_returns
    values = dict(first)
    for name in frame.local_names:
        if any(other.get(name, other) is not first.get(name) for other in others):
            cause = f"`{name}` is read after {frame.name} has returned, by one of several paths"
            values[name] = Unavailable(Mistake(cause, "Return its value, not a closure."))
    return values
