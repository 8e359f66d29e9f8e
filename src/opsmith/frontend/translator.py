"""The state of one translation from Python, and its dispatch on syntax.

`expressions`, `statements`, `names`, `loops`, `generators` and `calls` register the handlers.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, TypeVar

from ..ir.expr import Expr
from ..ir.location import Location
from ..language.arrays.selections import Selection
from ..language.errors import Mistake
from ..language.loops import ListOfRows
from ..language.machine import require
from ..language.number import Number, describe, truth
from ..language.tensor import View
from ..language.views import reshape
from .capture import Captures, Pinned
from .iterators import items
from .joins import Unavailable, Values, number_types
from .recorder import Junction
from .records import Records
from .source import Site, Source, read_names, site
from .tracer import UNNAMED, Tracer

Handler = TypeVar("Handler", bound=Callable[..., Any])
_handlers: dict[type, Callable[[Translator, Any], Any]] = {}

_OUTSIDE = {
    ast.Try: ("try", "Test the condition with `if`, or catch the exception around the call."),
    ast.Global: ("global", "A kernel may read globals, but not assign them."),
    ast.Nonlocal: ("nonlocal", "Return the new value from the helper."),
    ast.ClassDef: ("class", "Use a tuple, or a NamedTuple defined outside."),
    ast.Match: ("match", "Use if and elif."),
    ast.Yield: ("yield", "Return a tuple, or write to a tensor."),
    ast.YieldFrom: ("yield", "Return a tuple, or write to a tensor."),
    **dict.fromkeys([ast.Dict, ast.DictComp], ("a dict", "Use a tuple or a NamedTuple.")),
    **dict.fromkeys([ast.Set, ast.SetComp], ("a set", "Use a tuple.")),
}


def handles(*kinds: type) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass
class Jumps:
    """Where `break` and `continue` go. A foreach has nowhere to break to."""

    out: Junction | None
    next: Junction
    settled: Callable[[Values], Values]  # what the variables become for the next iteration


@dataclass(eq=False)
class Frame:
    """The variables of one inlined call, or of one comprehension."""

    function: FunctionType  # supplies globals and cells, for nested functions too
    source: Source
    name: str
    caller: Location | None
    local_names: frozenset[str]
    parent: Frame | None = None
    values: Values = field(default_factory=dict)
    shared: frozenset[str] = frozenset()  # bound outside the innermost foreach
    older_buffers: int = 0  # how many had been made when it started
    iterated: frozenset[Any] = frozenset()  # the memories that its running loops go through
    jumps: Jumps | None = None
    returns: Junction | None = None  # None inside a foreach
    at_returns: list[Values] = field(default_factory=list)  # its values on each way out


@dataclass(eq=False, repr=False)
class Closure:
    """A function to inline: Python's own, or one that a kernel defines."""

    function: FunctionType
    source: Source
    defaults: dict[str, Any]
    parent: Frame | None = None

    _noun = "function"

    def __repr__(self) -> str:
        return f"<function at {self.source.file}:{site(self.source.node)}>"

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise Mistake(
            "a function that an operator defines cannot be called by Python's own functions",
            "Call it directly, or from a helper of yours.",
        )


@dataclass
class Hints:
    """What the interpreter must know to give values the types that they have when compiled.

    Keys are paths: the calls and unrolled iterations that lead to a construct, then its site.
    """

    types: dict[Site, dict[str, Any]] = field(default_factory=dict)
    unrolled: set[Site] = field(default_factory=set)
    properties: set[Site] = field(default_factory=set)  # those that were compiled like methods
    # The operation of each accumulation, by the file, line and column of its load and its store.
    accumulations: dict[tuple[str, int, int], str] = field(default_factory=dict)


class Translator:
    def __init__(self, tracer: Tracer, interpreting: bool, pinned: Pinned) -> None:
        self.tracer = tracer
        self.pool = tracer.program.pool
        self.interpreting = interpreting
        self.captures = Captures(pinned)
        self.hints = Hints()
        self.frame: Frame
        self.records = Records(self.captures)
        self.path: Site = ()
        self.calls: list[Closure] = []
        self.unrollable = 0  # the counters of enclosing loops whose ranges are short and constant
        self.loop_types: dict[Any, Values] = {}  # what each loop carried, by what it was given
        self.loop_needs: dict[Any, Any] = {}  # the homes that each has been found to need

    def evaluate(self, node: ast.AST) -> Any:
        """Translate a statement or an expression. After a mistake, the location stays on it."""
        outer = self.pool.location
        self.point_at(node)
        self.tracer.count_step()
        handler = _handlers.get(type(node))
        if handler is None:
            what, remedy = _OUTSIDE.get(type(node), (type(node).__name__, "Write it another way."))
            raise Mistake(f"{what} is not part of the language of operators", remedy)
        value = handler(self, node)
        self.records.meet(value)
        self.pool.location = outer
        return value

    def point_at(self, node: ast.AST) -> None:
        self.pool.location = self.frame.source.locate(node, self.frame.name, self.frame.caller)

    def execute(self, statements: Iterable[ast.stmt]) -> Values:
        for statement in statements:
            self.evaluate(statement)
        return self.frame.values

    def condition(self, node: ast.expr) -> Expr:
        """The truth of `node`. The operands of `and` and `or` may then differ in type."""
        if not isinstance(node, ast.BoolOp):
            value = self.evaluate(node)
            if isinstance(value, ListOfRows):
                return truth(value.length)
            return truth(value[()] if isinstance(value, View) and not value.ndim else value)
        tests = [lambda value=value: self.condition(value) for value in node.values]
        return self.tracer.short_circuit(tests, stop_at=isinstance(node.op, ast.Or))

    def inside(self, frame: Frame, step: Any) -> AbstractContextManager[None]:
        return self.at(frame, self.path if step is None else (*self.path, step))

    @contextmanager
    def at(self, frame: Any, path: Site) -> Iterator[None]:
        saved = getattr(self, "frame", frame), self.path
        self.frame, self.path = frame, path
        try:
            yield
        finally:
            self.frame, self.path = saved

    def joined(self, node: ast.AST, values: Values, tag: str = "") -> Values:
        types = {name: number_types(value) for name, value in values.items()}
        self.hints.types[*self.path, site(node, tag)] = types
        return values

    def joined_value(self, node: ast.AST, values: Values, tag: str = "") -> Any:
        self.point_at(node)
        return available(self.joined(node, values, tag)[""])

    def variables_read(self, node: ast.AST, frame: Frame | None) -> Iterator[tuple[str, Any]]:
        """The variables of `frame` that `node` may read, directly or through the closures there."""
        pending, seen = [(node, frame)], set()
        while pending:
            code, scope = pending.pop()
            for name in read_names(code):
                holder = scope
                while holder is not None and name not in holder.values:
                    holder = holder.parent
                if holder is None or (holder, name) in seen:
                    continue
                seen.add((holder, name))
                yield name, holder.values[name]
                inside = (v for v in leaves_of(holder.values[name]) if isinstance(v, Closure))
                pending += [(closure.source.node, closure.parent) for closure in inside]

    def read(self, name: str) -> Any:
        frame: Frame | None = self.frame
        seen: list[str] = []
        while frame is not None:
            if name in frame.values:
                return available(frame.values[name])
            if name in frame.local_names:
                raise Mistake(
                    f"`{name}` is read before it is assigned",
                    "Assign it first. If an earlier iteration does, assign it before the loop too.",
                )
            seen += frame.values
            frame = frame.parent
        return self.captures.name(self.frame.function, name, seen)

    def assign(self, target: ast.expr, value: Any) -> None:
        self.point_at(target)
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, View) and value.ndim and isinstance(value.shape[0], Number):
                count, message = len(target.elts), "cannot unpack {} values into {} names"
                if not any(isinstance(part, ast.Starred) for part in target.elts):
                    require(
                        truth(value.shape[0] == count), ValueError, message, value.shape[0], count
                    )
                    value = [value[k] for k in range(count)]
            for part, item in zip(target.elts, _unpacked(target.elts, items(value)), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)
        elif isinstance(target, ast.Subscript):
            assignable(self.evaluate(target.value))[self.evaluate(target.slice)] = value
        else:
            self._assign_shape(target, value)

    def _assign_shape(self, target: ast.expr, shape: Any) -> None:
        """`x.shape = ...` rebinds x, so nothing else may hold that array."""
        match target:
            case ast.Attribute(ast.Name(name), "shape") if len(self.calls) == 1:
                array = self.read(name)
                others = leaves_of([v for k, v in self.frame.values.items() if k != name])
                if isinstance(array, View) and array.is_contiguous and array.writable:
                    is_own = all(memory in self.tracer.temporaries for memory in array.memories)
                    if is_own and not any(_may_be(array, other) for other in others):
                        return self.bind(name, reshape(array, shape))
        raise Mistake(
            "this attribute cannot be assigned",
            "Assign a name or a tensor's element. For another shape, write x = x.reshape(...).",
        )

    def bind(self, name: str, value: Any) -> None:
        if name in self.frame.shared:
            raise Mistake(
                f"`{name}` belongs outside this foreach, whose iterations run in any order",
                f"To combine them, write {name} += v or {name} = max({name}, v), or use a "
                "reduction such as om.sum. To run them in order, use range. For a temporary, "
                "pick a new name.",
            )
        self.frame.values[name] = named(value, name)


def _may_be(array: View, other: Any) -> bool:
    """Whether Python might have one object for the two."""
    if not isinstance(other, View) or other.ndim != array.ndim:
        return False
    starts = zip(array.origin, other.origin, strict=False)
    is_elsewhere = any(ours.eq(theirs).equals(False) for ours, theirs in starts)
    return bool({*array.memories} & {*other.memories}) and not is_elsewhere


def leaves_of(value: Any) -> Iterator[Any]:
    """`value`, or all that is nested in it. A closure holds its defaults."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves_of(item)
        return
    yield value
    if isinstance(value, Closure):
        yield from leaves_of(list(value.defaults.values()))


def named(value: Any, name: str) -> Any:
    if not isinstance(value, View):
        return value
    if value.memories[0].name == UNNAMED:  # an allocation is known by its first variable
        value.memories[0].name = name
    return replace(value, name=name) if value.writable or " " not in value.name else value


def available(value: Any) -> Any:
    return value.read() if isinstance(value, Unavailable) else value


def assignable(value: Any) -> View:
    if isinstance(value, Selection):
        raise value.needs_array()
    if not isinstance(value, View):
        raise Mistake(
            f"the items of {describe(value)} cannot be assigned in an operator",
            "Bind the name to a new one, as in a = [v + 1 for v in a], or use om.local.",
        )
    return value


def _unpacked(targets: list[ast.expr], values: list[Any]) -> list[Any]:
    star = next((k for k, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    extra = len(values) - len(targets)
    if extra if star is None else extra < -1:
        raise Mistake(
            f"cannot unpack {len(values)} values into {len(targets)} names",
            "If this is a shape or an index, check the tensor's rank.",
        )
    if star is None:
        return values
    return [*values[:star], values[star : star + extra + 1], *values[star + extra + 1 :]]
