"""One LLVM function in the making: nested scopes of instructions, and variables.

An instruction can still be added to an outer scope while inner ones are open. It then runs
before them, which is how invariant code leaves loops. Variables are stack slots, which LLVM's
SROA turns into registers, so nothing here needs a phi.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ...ir.location import Location
from .llvm_text import Module

FAILED = 1

# The functions at the start of `KernelContext`, in native/runtime/kernel.h.
_SERVICES = ("parallel", "attend", "fail", "scratch", "threads", "cache_bytes", "sort", "output")
_STACK_ARRAY_BYTES = 16 << 10  # a function's arrays beyond this come from the runtime
_ALIGNMENT = 64


@dataclass(eq=False)
class Scope:
    is_loop: bool = False
    is_rare: bool = False  # nothing is hoisted out of it
    body: object = None  # the statements that it holds, if any
    code: list[str] = field(default_factory=list)
    values: dict[Any, Any] = field(default_factory=dict)


class Function:
    def __init__(self, module: Module, name: str, parameters: str, location: Location) -> None:
        self.module, self.name, self.parameters, self.location = module, name, parameters, location
        self.scopes = [Scope()]
        self._slots: list[str] = []
        self._reused_slots: dict[str, str] = {}
        self._stack_bytes = self._scratch_bytes = 0
        self._scratch_offsets: dict[str, int] = {}
        self._numbers = count()
        self._subprogram = module.subprogram(
            location.callers()[-1] if location.caller else location, name
        )
        self._positions: dict[Location, str] = {}
        module.definitions[name] = ""

    def finish(self, linkage: str = "") -> None:
        header = (
            f"define {linkage} i32 @{self.name}({self.parameters}) #0 !dbg {self._subprogram} {{"
        )
        body, self.scopes = self.scopes[0], [Scope()]
        self._prologue()
        lines = [header, *self._slots, *self.scopes[0].code, *body.code, "  ret i32 0", "}\n"]
        self.module.definitions[self.name] = "\n".join(lines)

    def _prologue(self) -> None:
        # Using the frame at once keeps its set-up first. LLVM would otherwise shrink-wrap that to
        # where %r11 may be live, and the inline stack probe of x86 overwrites that register.
        self.do(f"store volatile i8 0, ptr {self.slot('i8')}")
        if not self._scratch_offsets:
            return
        memory = self.scratch(self._scratch_bytes)
        for name, offset in self._scratch_offsets.items():
            self.do(f"{name} = getelementptr i8, ptr {memory}, i64 {offset}")

    def scratch(self, size: object) -> str:
        """Bytes from the thread's arena, which last until the function's caller has finished."""
        result = f"noalias align {_ALIGNMENT} ptr"
        return self.non_null(self.service("scratch", result, f"i64 {size}"))

    def non_null(self, memory: str) -> str:
        """The function stops if the runtime has given none."""
        with self.when(self.let(f"icmp eq ptr {memory}, null"), unlikely=True):
            self.stop(FAILED)
        return memory

    def do(self, instruction: str) -> None:
        position = self._positions.get(self.location)
        if position is None:
            position = self._positions[self.location] = self.module.position(
                self.location, self._subprogram
            )
        self.scopes[-1].code.append(f"  {instruction}, !dbg {position}")

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return name

    def call(self, result: str, name: str, *args: tuple[str, str]) -> str:
        """Call a function or an intrinsic with (type, value) pairs."""
        types = ", ".join(type.split(" align ")[0] for type, _ in args)
        self.module.definitions.setdefault(name, f"declare {result} @{name}({types})")
        text = f"call {result} @{name}({', '.join(map(' '.join, args))})"
        if result != "void":
            return self.let(text)
        self.do(text)
        return ""

    def service(self, name: str, result: str, *args: str) -> str:
        """Call one of the runtime's functions."""
        function = self.let(
            f"load ptr, ptr {self.element('ptr', '%context', _SERVICES.index(name))}"
        )
        return self.let(f"call {result} {function}({', '.join(('ptr %context', *args))})")

    def slot(self, type: str, alignment: int = 0) -> str:
        name = f"%s{next(self._numbers)}"
        aligned = f", align {alignment}" if alignment else ""
        self._slots.append(f"  {name} = alloca {type}{aligned}")
        return name

    def words(self, values: list[str]) -> str:
        """An array of those 64-bit integers, to pass to the runtime."""
        array = self.slot(f"[{len(values)} x i64]")
        for position, value in enumerate(values):
            self.do(f"store i64 {value}, ptr {self.element('i64', array, position)}")
        return array

    def reused_slot(self, type: str) -> str:
        """A slot for a moment's use, which all who ask for this type share."""
        if type not in self._reused_slots:
            self._reused_slots[type] = self.slot(type)
        return self._reused_slots[type]

    def array(self, size: int) -> str:
        """Bytes that last as long as the call. The caller's thread may have a small stack."""
        size += -size % _ALIGNMENT
        if self._stack_bytes + size <= _STACK_ARRAY_BYTES:
            self._stack_bytes += size
            return self.slot(f"[{size} x i8]", _ALIGNMENT)
        name = f"%s{next(self._numbers)}"
        self._scratch_offsets[name] = self._scratch_bytes
        self._scratch_bytes += size
        return name

    @contextmanager
    def set_aside(self, variables: list[Variable]) -> Iterator[None]:
        """They are in memory, and hold no register, during the block."""
        places = [(variable, self.slot(variable.type)) for variable in variables]
        for variable, place in places:
            self.do(f"store volatile {variable.type} {variable.get()}, ptr {place}")
        yield
        for variable, place in places:
            variable.set(self.let(f"load volatile {variable.type}, ptr {place}"))

    def element(self, type: str, pointer: str, position: object) -> str:
        return self.let(f"getelementptr {type}, ptr {pointer}, i64 {position}")

    # Control flow. After `jump` or `stop`, code goes to a block that nothing reaches.

    def label(self, purpose: str) -> str:
        return f"{purpose}{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.scopes[-1].code.append(f"{label}:")

    def fall_into(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(label)

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")
        self.start(self.label("dead"))

    def stop(self, status: int) -> None:
        self.do(f"ret i32 {status}")
        self.start(self.label("dead"))

    def jump_if(self, condition: str, label: str) -> None:
        otherwise = self.label("next")
        self.do(f"br i1 {condition}, label %{label}, label %{otherwise}")
        self.start(otherwise)

    @contextmanager
    def scope(self, **kind: Any) -> Iterator[None]:
        self.scopes.append(Scope(**kind))
        yield
        inner = self.scopes.pop()
        self.scopes[-1].code += inner.code

    @contextmanager
    def when(self, condition: str, unlikely: bool = False, **kind: Any) -> Iterator[None]:
        then, after = self.label("then"), self.label("after")
        with self.scope(**kind):
            weights = f", {self.module.rarely}" * unlikely
            self.do(f"br i1 {condition}, label %{then}, label %{after}{weights}")
            self.start(then)
            yield
            self.fall_into(after)

    @contextmanager
    def counting(self, begin: str, end: str, step: object = 1, **kind: Any) -> Iterator[str]:
        """A loop from `begin` while below `end`, tested at the bottom. Gives the counter."""
        counter, head = Variable(self, "i64"), self.label("loop")
        counter.set(begin)
        with self.when(self.let(f"icmp slt i64 {begin}, {end}")):
            with self.scope(is_loop=True, **kind):
                self.fall_into(head)
                current = counter.get()
                yield current
                following = self.let(f"add nsw i64 {current}, {step}")
                counter.set(following)
                self.jump_if(self.let(f"icmp slt i64 {following}, {end}"), head)

    @contextmanager
    def at_depth(self, depth: int) -> Iterator[None]:
        inner = self.scopes[depth + 1 :]
        del self.scopes[depth + 1 :]
        yield
        self.scopes += inner


class Variable:
    def __init__(self, function: Function, type: str) -> None:
        self.function, self.type, self.slot = function, type, function.slot(type)

    def get(self) -> str:
        return self.function.let(f"load {self.type}, ptr {self.slot}")

    def set(self, value: str) -> None:
        self.function.do(f"store {self.type} {value}, ptr {self.slot}")
