"""What the language asks of whatever runs it: the frontend's tracer, or the interpreter."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ..ir.expr import Expr
from ..ir.types import Type
from .errors import Lesson

T = TypeVar("T")
View = TypeVar("View")  # a tensor, whose class is written in terms of the machine
Size = Any  # an int if it is known at compile time, and otherwise a weak integer Number
AtomicOp = Literal["add", "min", "max"]
INDEX_MESSAGE = "index {} is out of range for axis {} of {}, which has shape {}"


class Limits(NamedTuple):
    """What a GPU allows a kernel."""

    threads: int
    block: tuple[int, ...]
    grid: tuple[int, ...]
    shared_bytes: int


class Processor(NamedTuple):
    """What an operator may ask of the device that it is compiled for."""

    vector_bits: int
    registers: int
    limits: Limits | None = None  # a CPU has none
    has_tensor_cores: bool = False


class Place(NamedTuple):
    """Where a kernel's thread is, along x, y and z."""

    grid_dim: list[Expr]
    block_dim: list[Expr]
    block_idx: list[Expr]
    thread_idx: list[Expr]


class Machine(ABC, Generic[View]):
    processor: Processor
    place: Place | None = None  # in a kernel
    follows_numpy = False  # whether single elements have NumPy's rules, as under om.jit
    parameters: Sequence[Expr] = ()  # the sizes and scalars, which `static` can fix
    differentiates = 0  # how many derivatives will be taken of what is traced
    prefers_loops = False  # whether `om.target` says "cpu" anyway, so that no kernel is chosen
    infers_constants = False  # whether a parameter becomes a constant wherever one is needed
    placeholder_errors: tuple[Exception, ...] = ()  # from asking for a value that is not known yet

    @abstractmethod
    def check(self, holds: Expr, error: type[Exception], message: str, *details: Any) -> None:
        """Raise `error(message.format(*details))` unless the condition holds."""

    @abstractmethod
    def check_index(self, index: Expr, view: View, axis: int) -> None: ...

    @abstractmethod
    def load(self, view: View, index: Sequence[Expr]) -> list[Expr]: ...

    @abstractmethod
    def store(self, view: View, index: Sequence[Expr], parts: list[Expr]) -> None: ...

    def note_unrounded(self, element: View, value: Any) -> None:
        """The value that has just been stored, as it was before."""

    @abstractmethod
    def atomic(self, op: AtomicOp, view: View, index: Sequence[Expr], value: Expr) -> Expr: ...

    @abstractmethod
    def allocate(
        self, shape: tuple[Size, ...], type: Type, local: bool, like: View | None = None
    ) -> View:
        """It may give the axes the order in memory that those of `like` have."""

    @abstractmethod
    def each(self, shape: tuple[Size, ...], body: Callable[[list[Expr]], None]) -> None:
        """Run `body` on every index of `shape`, as a foreach."""

    @abstractmethod
    def exists(self, shape: tuple[Size, ...], test: Callable[[list[Expr]], Expr]) -> Expr:
        """Whether `test` holds for any index of `shape`."""

    @abstractmethod
    def reduce(
        self,
        name: str,
        shape: tuple[Size, ...],
        type: Type,
        term: Callable[[list[Expr]], list[Expr]],
    ) -> list[Expr]:
        """The reduction of that name, of a term of `type` for each index of `shape`."""

    @abstractmethod
    def fold(
        self, count: Expr, start: list[Expr], step: Callable[[Expr, list[Expr]], list[Expr]]
    ) -> list[Expr]:
        """Run `step(counter, values)` in order, each time for the next values."""

    def temporary(self, shape: tuple[Size, ...], type: Type, like: Sequence[View]) -> View:
        """An array that array code makes. It need not exist, if its elements can be computed."""
        return self.allocate(shape, type, local=False)

    @abstractmethod
    def fill(self, array: View, store: Callable[[list[Expr]], None]) -> None:
        """A foreach over a new temporary, whose iterations each end by storing their element."""

    def either(
        self, holds: Expr, then: Callable[[], list[Expr]], otherwise: Callable[[], list[Expr]]
    ) -> list[Expr]:
        """Runs one of the two, and gives its values."""
        return then() if holds.value else otherwise()

    def when(self, holds: Expr, run: Callable[[], None]) -> None:
        self.either(holds, lambda: run() or [], list)  # type: ignore[func-returns-value]

    def add_to(self, view: View, index: Sequence[Expr], value: Expr) -> None:
        """An accumulation, which other iterations may make to the same element."""
        self.atomic("add", view, index, value)

    def sort(self, keys: View, op: str, low: Expr, high: Expr) -> bool:
        """Does what the IR's `Sort` does to the last axis of a temporary, if the target can."""
        return False

    def remembered(self, array: View, make: Callable[[], T]) -> T:
        """What `make` computes from the array, unless it has done so since that was written."""
        return make()

    def origin_of_selection(self) -> Hashable | None:
        """Names this `x[mask]`, unless it is known to need an array of its own."""
        return None

    def expect(self, holds: Expr, otherwise: Lesson) -> None:
        """Unless the compiler can prove the condition, tracing starts again with the lesson."""
        raise otherwise

    def note_imitation(self, copy: View, what: str) -> None:
        """This temporary is a copy where NumPy may give a view."""

    def decide(self, condition: Expr) -> bool | None:
        """Its value, if that is known or the program may be specialised on it."""
        return bool(condition.value) if condition.is_const else None

    def decide_equal(self, a: Expr, b: Expr) -> bool | None:
        return self.decide(a.eq(b))

    def is_at_most(self, low: Expr, high: Expr) -> bool:
        """Whether that certainly holds here. Only under NumPy's rules does it specialise."""
        return (low <= high).equals(True)

    @abstractmethod
    def static(self, value: Expr) -> Any:
        """Specialise on `value`, and return it as a Python number."""

    @abstractmethod
    def lane_numbers(self, lanes: int) -> list[Expr]:
        """What stands for the lanes of an explicit vector: each one's number, or one unknown."""

    @abstractmethod
    def masked(self, on: Expr, type: Type, run: Callable[[], list[Expr]]) -> list[Expr]:
        """What `run` gives if the lane is on; otherwise it does not run, and zeros stand in."""

    @abstractmethod
    def across_lanes(self, op: str, values: list[Expr]) -> Expr:
        """Combine the upper half of the lanes with the lower, until one is left."""

    @abstractmethod
    def launch(self, grid: list[Expr], block: list[Expr], thread: Callable[[], None]) -> None:
        """Run `thread` at each place."""

    @abstractmethod
    def barrier(self) -> None: ...

    def intrinsic(self, name: str, given: list[Expr], results: list[Type]) -> list[Expr]:
        """Only a machine whose processor has tensor cores needs this and the next."""
        raise NotImplementedError

    def fragments(self, first: View, is_transposed: bool) -> list[Expr]:
        raise NotImplementedError

    @abstractmethod
    def share(self, shape: tuple[int, ...], type: Type) -> View: ...

    @abstractmethod
    def start_range(self, id: int) -> None: ...

    @abstractmethod
    def stop_range(self, id: int) -> None: ...

    def note_rounding(self, result: Expr, text: str) -> None:
        """An implicit conversion gave `result`, and may have rounded."""

    def running(self) -> AbstractContextManager[None]:
        return running_on(self)


class _ThreadState(threading.local):
    machine: Machine[Any] | None = None


_thread = _ThreadState()


def machine() -> Machine[Any]:
    if _thread.machine is None:
        raise outside_operator()
    return _thread.machine


@contextmanager
def running_on(own: Machine[Any] | None) -> Iterator[None]:
    """With None, Python runs as it would outside any operator."""
    outer, _thread.machine = _thread.machine, own
    try:
        yield
    finally:
        _thread.machine = outer


def running_machine() -> Machine[Any] | None:
    return _thread.machine


def follows_numpy() -> bool:
    return bool(_thread.machine and _thread.machine.follows_numpy)


def differentiates() -> bool:
    return bool(_thread.machine and _thread.machine.differentiates)


def inferring_machine() -> Machine[Any] | None:
    """The machine, if it turns parameters into constants as they are needed."""
    return _thread.machine if _thread.machine and _thread.machine.infers_constants else None


def target_kind() -> str:
    """`om.target`."""
    own = _thread.machine
    return "gpu" if own and own.processor.limits and not own.prefers_loops else "cpu"


def outside_operator() -> TypeError:
    return TypeError("this works only inside an operator. Decorate the function with @om.op.")


def note_rounding(result: Expr, text: str) -> None:
    if _thread.machine is not None:
        _thread.machine.note_rounding(result, text)


def require(holds: Expr, error: type[Exception], message: str, *details: Any) -> None:
    if holds.equals(True):
        return
    if _thread.machine is None:
        raise error(message.format(*details))
    _thread.machine.check(holds, error, message, *details)
