"""`opsmith export`: operators as an object file and a C header, for programs without Python."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import progress
from ..backends.cpu.objects import FORMAT, ExportedKernel, ExportedOperator, object_file
from ..backends.cpu.target import TARGETS, Target
from ..compiler import driver
from ..frontend.races import warn_of_races
from ..frontend.specialise import Specialisation, specialise
from ..ir.printer import format_program
from ..ir.types import TYPES, Kind
from ..language.machine import Processor
from ..runtime.arguments import PythonArguments
from ..runtime.installed import INCLUDE, RUNTIME_LIBRARY
from ..runtime.messages import message_of
from ..runtime.operator import PLAN
from ..runtime.variant import Interface, TensorSpec, interface_of
from .signatures import Signature, read_signature
from .toolchain import compiler, run_commands

_DOT_OF_BYTES = re.compile(r"@llvm\.[\w.]+(vpdpbusd|[su]dot)\.")
_C_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")


@progress.shown("exporting")
def export(
    source: str, wanted: list[str], folder: Path, name: str | None, cpu: str | None, shared: bool
) -> list[Path]:
    """The files that it writes. It writes none unless all goes well."""
    target = _target(cpu)
    is_native = target.triple == driver.host_target().triple
    if shared and not is_native:
        raise ValueError(f"--shared cannot link for {target.name} here; link the object file there")
    is_file = source.lower().endswith(".py") or os.sep in source or os.path.isfile(source)
    name = name or re.sub(
        r"\W|^(?=\d)", "_", Path(source).stem if is_file else source, flags=re.ASCII
    )
    if not _C_NAME.fullmatch(name) or name == "opsmith":
        raise ValueError(f"--name must be a C name, and not opsmith; got {name!r}")
    namespace = run_file(source) if is_file else _import(source)
    signatures = [read_signature(text, namespace) for text in wanted]
    operators, declarations = zip(*_operators(name, signatures, target), strict=True)
    if not any(_DOT_OF_BYTES.search(k.text) for operator in operators for k in operator.kernels):
        target = TARGETS[target.name]  # The code then runs on CPUs without that feature too.

    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made")
        (made / "opsmith").mkdir(parents=True)
        (made / f"{name}.o").write_bytes(object_file(list(operators), target))
        (made / f"{name}.h").write_text(_header(name, target, declarations), "utf-8", "replace")
        shutil.copyfile(INCLUDE / "opsmith" / "opsmith.h", made / "opsmith" / "opsmith.h")
        if is_native:
            shutil.copy(RUNTIME_LIBRARY, made)
        if shared:
            linking = ["-shared", f"{name}.o", "-L.", "-lopsmith", "-lm", "-Wl,-rpath,$ORIGIN"]
            run_commands([[*compiler(), *linking, "-o", f"lib{name}.so"]], Path(scratch), made)
        return [_move(path, folder / path.relative_to(made)) for path in sorted(made.rglob("*.*"))]


def _move(path: Path, destination: Path) -> Path:
    """A running program may have the old file mapped, so it is replaced and not overwritten."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    try:
        return Path(shutil.copy(path, partial)).replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def _target(cpu: str | None) -> Target:
    if cpu is None:
        return driver.host_target()
    if cpu.lower() not in TARGETS:
        raise ValueError(f"--cpu must be one of {', '.join(TARGETS)}; got {cpu!r}")
    return TARGETS[cpu.lower()]


def run_file(source: str) -> dict[str, Any]:
    if not os.path.isfile(source):
        raise ValueError(f"there is no file {source}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(source)))  # as for a script
    namespace: dict[str, Any] = {"__name__": Path(source).stem, "__file__": source}
    exec(compile(Path(source).read_bytes(), source, "exec", dont_inherit=True), namespace)
    return namespace


def _import(module: str) -> dict[str, Any]:
    sys.path.append(os.getcwd())
    try:
        return vars(importlib.import_module(module))
    except (ModuleNotFoundError, TypeError) as error:
        raise ValueError(f"{module} is neither a file nor a module that imports: {error}") from None


def _operators(
    prefix: str, signatures: list[Signature], target: Target
) -> Iterator[tuple[ExportedOperator, str]]:
    """Each C function, with its declaration. Specialisations of one name share a function."""
    for name in dict.fromkeys(signature.name for signature in signatures):
        if not _C_NAME.fullmatch(name):
            raise ValueError(f"{name} is not a C name; give one, as in `name = {name}(...)`")
        kernels, comments = [], []
        earlier: list[tuple[Interface, str]] = []
        for signature in (s for s in signatures if s.name == name):
            specialisation = specialised(signature, target)
            interface, is_static = (
                interface_of(specialisation),
                specialisation.program.static_leaves,
            )
            for other, text in earlier:
                if _to_callers(other) == _to_callers(interface):
                    raise ValueError(
                        f"a C caller could not tell {signature.text} from {text}; give one a "
                        f"name of its own, as in `other = {signature.text}`"
                    )
            if not is_static:
                earlier.append((interface, signature.text))
            comments.append("\n".join(_described(signature, interface)))
            kernels.append(_kernel(signature, specialisation, interface, target))
        comment = re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", "\n\n".join(comments))
        lines = "".join(f" * {line}".rstrip() + "\n" for line in comment.splitlines())
        declaration = f"/*\n{lines} */\nopsmith_operator *{prefix}_{name}(void);\n"
        yield ExportedOperator(f"{prefix}_{name}", name, kernels), declaration


def _to_callers(interface: Interface) -> object:
    tensors = [spec._replace(is_written=False) for spec in interface.tensors]
    return tensors, interface.outputs, interface.scalar_count


def specialised(signature: Signature, target: Target) -> Specialisation:
    """Its program is for any values of the sizes and scalars that the signature leaves open."""

    def trace(arguments: PythonArguments) -> Specialisation:
        processor = Processor(target.vector_bits, target.registers)
        return specialise(
            signature.operator._definition, processor, *arguments.described(), is_general=True
        )

    found = trace(signature.arguments)
    warn_of_races(found.program)
    if found.program.result_shapes is None:
        # This raises the reason, if plan knows it.
        signature.operator._dispatch(signature.arguments, PLAN)
        raise ValueError(f"{signature.text} would fail for any arguments")
    if found.program.static_leaves:
        if format_program(trace(signature.alternative).program) != format_program(found.program):
            raise ValueError(
                f"{signature.text} leaves open a value that the operator gives to om.static; "
                "write that size or scalar out, as in float32[:, 64]"
            )
    return found


def _kernel(
    signature: Signature, specialisation: Specialisation, interface: Interface, target: Target
) -> ExportedKernel:
    def counted(items: list[Any]) -> list[int]:
        return [len(items), *items]

    def tensors(specs: list[TensorSpec]) -> list[int]:
        records = ((s.dtype, s.rank, s.strided + 2 * s.is_late, *counted(s.strides)) for s in specs)
        return [len(specs), *(number for record in records for number in record)]

    messages = list(map(message_of, specialisation.program.failures))
    stages, emitted = driver.lower(specialisation.program, target)
    numbers = [
        *tensors(interface.tensors),
        *tensors(interface.outputs),
        *counted(stages.planned_scalars),
        *(interface.scalar_count, len(stages.workspaces), len(messages)),
    ]
    return ExportedKernel(emitted.text, numbers, messages, signature.text)


def _described(signature: Signature, interface: Interface) -> Iterator[str]:
    def tensor(spec: TensorSpec) -> str:
        layout = "any strides" if spec.strided else "contiguous"
        return f"{TYPES[spec.dtype]}, rank {spec.rank}, {layout}{', late' * spec.is_late}"

    yield signature.text
    operands = signature.arguments.operands.all
    for k, (operand, spec) in enumerate(zip(operands, interface.tensors, strict=False)):
        written = ", written" if operand.access else ""
        yield f"  tensors[{k}]: {operand.label}, {tensor(spec)}{written}"
    given = zip(signature.arguments.parameters, signature.arguments.values, strict=True)
    words = [
        f"{'real' if p.type.kind >= Kind.FLOAT else 'integer'}: `{p.name}{part}`"
        for p, value in given
        if p.kind == "scalar" and value is not None
        for part in ((".real", ".imag") if p.type.kind is Kind.COMPLEX else ("",))
    ]
    yield from (f"  scalars[{k}].{word}" for k, word in enumerate(words))
    yield from (f"  outputs[{k}]: {tensor(spec)}" for k, spec in enumerate(interface.outputs))


def _header(name: str, target: Target, declarations: tuple[str, ...]) -> str:
    body = "\n".join(declarations)
    return f"""\
/* Operators from `opsmith export`, for {target.level} ({target.simd}), in format {FORMAT}.
 * Link {name}.o with -lopsmith -lm, or else link lib{name}.so.
 *
 * Each function gives a new operator, or NULL if there is no memory. Its plan takes any of the
 * argument lists described above it. Any thread may use it; free it with its `release`.
 */
#ifndef OPSMITH_EXPORT_{name}_H
#define OPSMITH_EXPORT_{name}_H

#include "opsmith/opsmith.h"

#ifdef __cplusplus
extern "C" {{
#endif

{body}
#ifdef __cplusplus
}}
#endif
#endif
"""
