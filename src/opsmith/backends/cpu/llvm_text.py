"""LLVM IR as text: types, constants, declarations and line tables."""

from __future__ import annotations

import os
import struct
from typing import Any

import numpy as np

from ...ir.evaluate import numpy_dtype
from ...ir.location import Location
from ...ir.types import BOOL, F32, F64, Type
from .target import Target


def stored_type(type: Type) -> str:
    """16-bit floats travel as their bits."""
    return "float" if type is F32 else "double" if type is F64 else f"i{type.bits}"


def scalar_type(type: Type) -> str:
    return "i1" if type is BOOL else stored_type(type)


def vector_of(element: str, lanes: int) -> str:
    """No lanes means a scalar."""
    return f"<{lanes} x {element}>" if lanes else element


def mangled(type: str) -> str:
    """A type as it appears in the name of an intrinsic."""
    count, _, element = type.strip("<>").rpartition(" x ")
    element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(element, element)
    return f"v{count}{element}" if count else element


def literal(value: Any, type: Type) -> str:
    if type is BOOL:
        return "true" if value else "false"
    if type in (F32, F64):
        return "0x" + struct.pack(">d", value).hex()
    if type.is_float:
        return str(np.array(value, numpy_dtype(type)).view(np.int16))
    return str(value)


def constants(values: Any, element: str = "i32") -> str:
    """A typed vector of integers, such as a shuffle's pattern."""
    items = [f"{element} {value}" for value in values]
    return f"<{len(items)} x {element}> <{', '.join(items)}>"


def quoted(text: str | bytes) -> str:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    safe = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(safe)}"'


class Module:
    def __init__(self, target: Target, location: Location) -> None:
        self.target = target
        self._files: dict[str, str] = {}  # of each subprogram
        self.definitions: dict[str, str] = {}  # functions and declarations, by name
        self._metadata: dict[tuple[str, str], str] = {}
        self._unit = self.metadata(
            f"distinct !DICompileUnit(language: DW_LANG_Python, file: {self._file(location)}, "
            'producer: "opsmith", isOptimized: true, emissionKind: LineTablesOnly)'
        )
        self.rarely = "!prof " + self.metadata('!{!"branch_weights", i32 1, i32 100000}')

    def metadata(self, text: str, key: str = "") -> str:
        return self._metadata.setdefault((text, key), f"!{len(self._metadata)}")

    def _file(self, location: Location) -> str:
        name = quoted(os.fsencode(location.file))
        return self.metadata(f'!DIFile(filename: {name}, directory: "")')

    def subprogram(self, location: Location, symbol: str = "") -> str:
        """The debug scope of one of our functions, or of an inlined Python one."""
        file = self._file(location)
        scope = self.metadata(
            f"distinct !DISubprogram(name: {quoted(location.function)}, scope: {file}, "
            f"file: {file}, type: !DISubroutineType(types: !{{}}), "
            f"spFlags: DISPFlagDefinition, unit: {self._unit})",
            symbol,
        )
        self._files[scope] = location.file
        return scope

    def position(self, location: Location, subprogram: str) -> str:
        scope = subprogram
        if location.caller:
            call = self.position(location.caller, subprogram)
            scope = f"{self.subprogram(location)}, inlinedAt: {call}"
        elif location.file != self._files[subprogram]:  # another operator of a fused group
            fields = f"scope: {scope}, file: {self._file(location)}, discriminator: 0"
            scope = self.metadata(f"!DILexicalBlockFile({fields})")
        column = min(location.column + 1, 0xFFFF)
        return self.metadata(
            f"!DILocation(line: {location.line}, column: {column}, scope: {scope})"
        )

    def text(self) -> str:
        attributes = 'nounwind "no-builtins" "frame-pointer"="none" "probe-stack"="inline-asm"'
        if self.target.is_x86:
            bits = self.target.vector_bits
            attributes += f' "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
            attributes += f" alignstack={bits // 8}"  # or a spilled vector may straddle two lines
        version = self.metadata('!{i32 2, !"Debug Info Version", i32 3}')
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"\n',
                *self.definitions.values(),
                f"attributes #0 = {{ {attributes} }}",
                f"!llvm.dbg.cu = !{{{self._unit}}}",
                f"!llvm.module.flags = !{{{version}}}",
                *(f"{name} = {text}" for (text, _), name in self._metadata.items()),
                "",
            ]
        )
