"""`om.Operator`: what every kind of operator is to its caller."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple, Self, TypeVar

from .. import _native
from ..compiler import settings
from ..frontend.definition import Definition
from ..ir.types import TYPES
from ..language.dtypes import DTYPES
from ..language.errors import CompileError
from .arguments import Arguments
from .operands import Operands
from .tensor_type import TensorType

RUN, RUN_DESPITE_OVERLAP, PLAN = _native.Mode

Rule = TypeVar("Rule", bound=Callable[..., Any])

_defined: weakref.WeakValueDictionary[int, Operator] = weakref.WeakValueDictionary()
_serials = count()


class Outline(NamedTuple):
    """What plan tells of a call."""

    types: list[TensorType]
    same_as: list[int]  # for each result, the tensor argument that it is, or -1
    is_tuple: bool
    access: list[int]
    variant: Any = None


class Bridge(NamedTuple):
    """How a framework calls an operator."""

    is_tensor: Callable[[Any], bool]
    call: Callable[[Operator, tuple[Any, ...], dict[str, Any]], Any]
    launch: Callable[[Operator, list[Any]], list[Any]]  # from its values to its results, unnested


# In a gradient rule, an operator that is given a framework's tensors is that framework's operator.
bridge: ContextVar[Bridge | None] = ContextVar("bridge", default=None)


class Placeholder:
    """An argument that stands for a tensor. A call with one goes to it, and does not run."""

    _weak: Any = None  # int or float, if it stands for one of Python's numbers instead

    def _call(self, operator: Operator, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        raise NotImplementedError


def defined_operators() -> list[Operator]:
    """Those that a graph can find by name, from the oldest."""
    alive = (reference() for reference in _defined.valuerefs())
    return [operator for operator in alive if operator and operator._is_listed]


class Operator(_native.Dispatcher):
    """An operator: from `om.op`, a C++ module, `om.aclnn.bind` or a compiled graph."""

    __module__ = "opsmith"
    __qualname__: str
    __wrapped__: Callable[..., Any]  # the undecorated function, if it was written in Python
    _home = ""  # the file that defines it
    _is_listed = False
    _gradient_rule: Callable[..., Any] | None = None
    _origin: Callable[[], Operator] | None = None  # what gives it again in another process
    _rule_at_origin: Callable[..., Any] | None = None  # the gradient rule that it has then

    def _list(self, home: str) -> None:
        self._home, self._is_listed = home, True
        _defined[next(_serials)] = self

    @property
    def _declared(self) -> Sequence[Any]:
        """Its parameters."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """The name by which graphs, profiles and error messages know it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __copy__(self) -> Self:
        return self  # as for a function

    def __deepcopy__(self, _memo: Any) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (self._origin, (), self._state()) if self._origin else self._reduced(protocol)

    def _reduced(self, protocol: int) -> Any:
        raise NotImplementedError

    def _state(self) -> dict[str, Any]:
        """What a pickle holds beyond the way to make it."""
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        if self._gradient_rule is not self._rule_at_origin:
            state["_gradient_rule"] = self._gradient_rule
        return state

    def backward(self, rule: Rule, /) -> Rule:
        """Declare its gradient rule, which takes each output's gradient and then its arguments."""
        if not callable(rule):
            raise TypeError(f"{self.name}.backward takes a function, got {rule!r}")
        self._gradient_rule = rule
        return rule

    def _differentiable(self) -> Definition | None:
        """The definition from which its derivatives are traced, if there is one."""
        return None

    def infer(self, /, *args: Any, **keywords: Any) -> list[TensorType]:
        """The types of the outputs, without computing them. Tensors may be `TensorType`s."""
        return self._outline(args, keywords).types

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """By source line: which loops got lanes and threads, and how memory is reached."""
        raise TypeError(f"{self.name} is not written in Python, so there is nothing to explain")

    def source(self, /, *args: Any, stage: str = "ir", **keywords: Any) -> str:
        """The code for a call, at `stage` "ir", "llvm", "asm", "opencl", "cuda" or "ptx"."""
        raise TypeError(f"{self.name} is not written in Python, so Opsmith has no source for it")

    def _arguments(self, args: tuple[Any, ...], keywords: dict[str, Any], runs: bool) -> Arguments:
        raise NotImplementedError

    def _outline(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Outline:
        outputs, *rest = self._dispatch(self._arguments(args, keywords, runs=False), PLAN)
        late = (f"?{number}" for number in count())  # the names of sizes that depend on data
        shapes = ([n if n >= 0 else next(late) for n in shape] for _, shape in outputs)
        types = (DTYPES[TYPES[dtype]] for dtype, _ in outputs)
        return Outline(list(map(TensorType, types, shapes)), *rest)

    def _encode(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[int]:
        return self._words(self._arguments(args, keywords, runs=False).values)

    def _dispatch(self, arguments: Any, mode: _native.Mode) -> Any:
        raise NotImplementedError

    def _separate(self, given: Operands) -> None:
        given.separate()

    def _call_in_python(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """An error that is returned is raised by the native side, with none of our frames."""
        framework = bridge.get()
        try:
            for value in (*args, *keywords.values()):
                for item in value if type(value) in (list, tuple) else (value,):
                    if isinstance(item, Placeholder):
                        return item._call(self, args, keywords)
                    if framework and framework.is_tensor(item):
                        return framework.call(self, args, keywords)
            return self._call(args, keywords, settings.interpreting())
        except CompileError as error:
            if not settings.debug_level():
                error.__traceback__ = error.__context__ = None
            return error

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any], interpreted: bool) -> Any:
        arguments = self._arguments(args, keywords, runs=True)
        operands = arguments.operands
        try:
            result = ... if operands.writes_copies else self._dispatch(arguments, RUN)
            if result is ...:
                self._separate(operands)
                result = self._dispatch(arguments, RUN_DESPITE_OVERLAP)
        finally:
            operands.mark_written()
        return arguments.deliver(result)
