"""The state of emitting one function, and its dispatch on statements.

The modules that `emit` imports register the handlers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from ...ir import nodes, walks
from ...ir.expr import Expr
from ...ir.location import Location
from ...ir.nodes import Body, Buffer, Program, Statement
from ...ir.types import BOOL
from ..lowering import Lowering
from .function import FAILED, Function, Variable
from .instructions import Instructions
from .lanes import Lanes, Layout
from .llvm_text import Module
from .values import Parts, Register, Values

if TYPE_CHECKING:
    from .probes import Probes

Handler = TypeVar("Handler", bound=Callable[..., Any])
_handlers: dict[type, Callable[[Emitter, Any], None]] = {}

_FUEL = 1 << 16  # about this many instructions run between calls of `attend`


def handles(*kinds: type) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _handlers.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@dataclass
class Unit:
    """What all functions of one program share."""

    program: Program
    module: Module
    lower: Lowering
    layout: Layout
    homes: dict[Expr, int] = field(default_factory=dict)
    streams: dict[Buffer, Expr] = field(default_factory=dict)  # whether each is large enough
    notes: dict[tuple[Location, str], None] = field(default_factory=dict)  # for `op.explain`
    tasks: dict[str, Location] = field(default_factory=dict)  # each one's foreach
    probes: Probes | None = None


class Pointers(dict[Buffer, str]):
    """The address of each buffer. That of one whose size varies is kept in a variable."""

    def __init__(self) -> None:
        self.variables: dict[Buffer, Variable] = {}
        self.capacities: dict[Buffer, Variable] = {}  # in bytes

    def __contains__(self, buffer: object) -> bool:
        return buffer in self.variables or super().__contains__(buffer)

    def __missing__(self, buffer: Buffer) -> str:
        return self.variables[buffer].get()


class Emitter:
    """Code runs only while at least one lane is on, so uniform work needs no mask."""

    def __init__(self, unit: Unit, name: str, parameters: str, location: Location) -> None:
        self.unit, self.target = unit, unit.module.target
        self.f = Function(unit.module, name, f"ptr %context, {parameters}", location)
        self.values = Values(self.f, unit.lower, unit.homes)
        self.pointers = Pointers()
        self.planned: list[Buffer] | None = None  # in plan: the buffers whose bytes it reports
        self.may_use_threads = False
        self.partials: dict[int, str] = {}  # by size; one serves every reduction on threads
        self.lanes: Lanes | None = None
        self.first_lane: Expr | None = None  # its index
        self.row: nodes.Foreach | None = None  # the foreach that has the lanes
        self.around: list[Expr] = []  # the last index of each enclosing foreach without lanes
        self.mask: Parts | None = None  # None while all lanes are on
        self.queues: dict[Statement, Any] = {}  # of the accumulations that may wait
        self.early_loads: set[Statement] = set()  # These have been made before their rows.
        self.blocks: dict[Statement, Any] = {}
        self.resumptions: list[str] = []  # where to go when no lane is left
        self.on_yield: list[Callable[[list[Expr]], None]] = []
        self._fuel = Variable(self.f, "i64")
        self._fuel.set(str(_FUEL))
        if explicit := unit.layout.explicit:
            self.use_lanes(explicit)
            self.values.bind(explicit.index, "0")
            self.values.bind(explicit.index, self.values.lane_numbers("i64"))

    def use_lanes(self, lanes: Lanes | None) -> None:
        values, self.lanes, self.mask = self.values, lanes, None
        values.many = Instructions(self.f, lanes.width if lanes else 0)
        values.parts, values.varying = (lanes.parts, lanes.variation.leaves) if lanes else (1, 0)

    def run(self, body: Body) -> bool:
        """Emit statements in the current scope. False if control does not reach their end."""
        outer, pool = self.f.location, self.unit.program.pool
        self.f.scopes[-1].body = body
        for statement in body:
            self.f.location = pool.location = statement.location
            self.probe(statement)
            _handlers[type(statement)](self, statement)
        self.f.location = pool.location = outer
        return walks.falls_through(body)

    def probe(self, statement: Statement) -> None:
        if probes := self.unit.probes:
            probes.statement(self, statement)
            if isinstance(statement, nodes.Access) and not isinstance(statement, nodes.Bulk):
                probes.access(self, statement)

    def note(self, text: str) -> None:
        if self.planned is None:
            self.unit.notes[self.f.location, text] = None

    def charge(self, work: object) -> str:
        fuel = self.f.let(f"sub i64 {self._fuel.get()}, {work}")
        self._fuel.set(fuel)
        return fuel

    def poll(self, work: int, hot: Sequence[Register] = ()) -> None:
        """Let the runtime notice Ctrl-C, or another thread's failure."""
        f = self.f
        with f.when(f.let(f"icmp slt i64 {self.charge(work)}, 0"), unlikely=True):
            # LLVM would spill vectors that live across the call in the loop itself.
            with f.set_aside([v for own in hot if own.vector for v in own.variables]):
                status = f.service("attend", "i32")
            with f.when(f.let(f"icmp ne i32 {status}, 0"), unlikely=True):
                f.stop(FAILED)
            self._fuel.set(str(_FUEL))

    def is_divergent(self, statement: Statement) -> bool:
        return self.lanes is not None and statement in self.lanes.variation.divergent

    def is_leaky(self, statement: Statement) -> bool:
        return self.lanes is not None and statement in self.lanes.variation.leaky

    def live(self) -> Parts:
        return self.mask or [self.values.many.constant(True, BOOL)] * self.values.parts

    def live_and(self, mask: Parts) -> Parts:
        return self.values.combine("and", self.mask, mask) if self.mask else mask
