"""Compiles a program, or finds it compiled."""

from __future__ import annotations

import hashlib
import json
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache as memoised
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .. import _native, progress
from ..backends.cpu.linker import Image, link
from ..backends.cpu.target import TARGETS, Target
from ..backends.gpu.target import Gpu
from ..forks import COMPILER_LOCK
from ..ir.nodes import Program
from ..ir.printer import format_program
from ..ir.verifier import verify_after
from ..language.machine import Processor
from . import cache, settings

if TYPE_CHECKING:
    from ..backends.cpu.emit import Emitted
    from ..passes import Pass
    from ..passes.stages import Stages

_REMEMBERED = 256  # so that a process without a usable disk cache still compiles a program once
_recent: OrderedDict[str, bytes] = OrderedDict()
supplied: dict[str, bytes] = {}  # entries that came in packages
_recordings: list[dict[str, bytes]] = []


class Compiled(NamedTuple):
    image: Image
    workspace_count: int
    planned_scalars: list[int]
    in_place: list[tuple[int, int]]

    def to_bytes(self) -> bytes:
        header = [self.image.exports, self.image.imports, *self[1:]]
        return json.dumps(header).encode() + b"\n" + self.image.code

    @staticmethod
    def from_bytes(data: bytes) -> Compiled:
        header, _, code = data.partition(b"\n")
        exports, imports, *rest = json.loads(header)
        return Compiled(Image(code, exports, imports), *rest)


def host_target() -> Target:
    return TARGETS[_native.cpu_level()]


def host_processor() -> Processor:
    return Processor(host_target().vector_bits, host_target().registers)


@memoised
def _compiler_digest() -> bytes:
    """Of our own source, so that no other version's code is ever used."""
    digest, package = hashlib.sha256(), Path(__file__).parent.parent
    for folder in ("ir", "analysis", "language", "frontend", "passes", "backends", "compiler"):
        for path in sorted((package / folder).rglob("*")):
            if path.suffix in (".py", ".h"):
                digest.update(path.read_bytes())
    return digest.digest()


def cache_key(program: Program, target: object) -> str:
    """Helpers and constants are already inlined, so the program's text covers all that matters."""
    text = f"{target}\n{format_program(program)}"
    return hashlib.sha256(_compiler_digest() + text.encode(errors="backslashreplace")).hexdigest()


@contextmanager
def recording() -> Iterator[dict[str, bytes]]:
    """Gives the entries that are used meanwhile."""
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def cached(key: str, name: str, compile: Callable[[], bytes]) -> bytes:
    started = time.perf_counter()
    with COMPILER_LOCK:
        data = _recent.pop(key, None) or supplied.get(key) or cache.read(key)
        action = "found in the cache" if data else "compiled"
        if data is None:
            with progress.shown(f"compiling {name}"):
                data = compile()
            cache.write(key, data)
    for entries in (_recent, *_recordings):
        entries[key] = data
    if len(_recent) > _REMEMBERED:
        _recent.popitem(last=False)
    if settings.debug_level():
        milliseconds = 1000 * (time.perf_counter() - started)
        print(f"opsmith: {name} {action} in {milliseconds:.0f} ms", file=sys.stderr)
    return data


def compile_program(program: Program) -> Compiled:
    """This uses the program up: passes change it in place."""
    target = host_target()
    data = cached(
        cache_key(program, target), program.name, lambda: _compile(program, target).to_bytes()
    )
    return Compiled.from_bytes(data)


def passes_for(target: Target | Gpu) -> list[Pass]:
    """A warm start needs none of the passes, and no back end, so they are imported only now."""
    from ..backends.cpu import schedule as for_cpu
    from ..backends.gpu import schedule as for_gpu

    return for_gpu.passes_for(target) if isinstance(target, Gpu) else for_cpu.passes_for(target)


def find_in_place_pairs(program: Program, target: Target | Gpu) -> list[tuple[int, int]]:
    from ..passes.in_place import in_place_pairs
    from ..passes.inline import inline_calls

    inline_calls(program)
    return in_place_pairs(program, shares_inner_loops=isinstance(target, Gpu))


def transform(program: Program, passes: list[Pass]) -> None:
    from ..passes import run_passes

    progress.step(f"optimising {program.name}")
    for name in run_passes(program, passes):
        if settings.debug_level():
            verify_after(name, program)


def staged(program: Program, target: Target | Gpu) -> Stages:
    from ..passes.stages import split_stages

    transform(program, passes_for(target))
    if settings.debug_level() > 1:
        print(format_program(program), file=sys.stderr)
    return split_stages(program)


def lower(program: Program, target: Target) -> tuple[Stages, Emitted]:
    """The program's stages, and their LLVM text."""
    from ..backends.cpu.emit import emit

    stages = staged(program, target)
    return stages, emit(program, stages, target)


def _compile(program: Program, target: Target) -> Compiled:
    from ..backends.cpu.machine_code import translate

    in_place = find_in_place_pairs(program, target)
    stages, emitted = lower(program, target)
    progress.step(f"generating machine code for {program.name}")
    image = link(translate(emitted.text, target, "object"))
    return Compiled(image, len(stages.workspaces), stages.planned_scalars, in_place)
