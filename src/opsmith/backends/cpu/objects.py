"""Several programs as one object file, with the tables that native/runtime/exported.cpp reads."""

from __future__ import annotations

import re
from typing import NamedTuple

from .llvm_text import quoted
from .machine_code import link_and_translate
from .target import Target

FORMAT = 3


class ExportedKernel(NamedTuple):
    text: str  # an LLVM module, from `emit`
    numbers: list[int]
    messages: list[str]
    signature: str


class ExportedOperator(NamedTuple):
    symbol: str
    name: str
    kernels: list[ExportedKernel]


class _Tables:
    def __init__(self, target: Target) -> None:
        self.lines = [
            f'target triple = "{target.triple}"',
            "declare ptr @opsmith_open_exported(ptr)",
        ]

    def constant(self, value: str) -> str:
        name = f"@table.{len(self.lines)}"
        self.lines.append(f"{name} = private constant {value}")
        return f"ptr {name}"

    def text(self, text: str) -> str:
        data = text.encode(errors="replace") + b"\0"
        return self.constant(f"[{len(data)} x i8] c{quoted(data)}")

    def array(self, type: str, items: list[str]) -> str:
        return self.constant(f"[{len(items)} x {type}] [{', '.join(items)}]")


def object_file(operators: list[ExportedOperator], target: Target) -> bytes:
    """Its only global symbols are the operators' functions, so any two link together."""
    tables, modules, internal = _Tables(target), [], []
    for operator in operators:
        fields = []
        for number, kernel in enumerate(operator.kernels):
            prefix = f"{operator.symbol}.{number}"
            modules.append(
                re.sub(
                    r"(?m)^(define .*?@)opsmith_(plan|launch)\(", rf"\g<1>{prefix}.\2(", kernel.text
                )
            )
            stages = [f"{prefix}.plan", f"{prefix}.launch"]
            internal += stages
            tables.lines += [f"declare i32 @{stage}()" for stage in stages]
            fields += [
                *(f"ptr @{stage}" for stage in stages),
                tables.array("i64", [f"i64 {value}" for value in kernel.numbers]),
                tables.array("ptr", list(map(tables.text, kernel.messages))),
                tables.text(kernel.signature),
            ]
        head = f"i64 {FORMAT}, {tables.text(operator.name)}, {tables.text(target.level)}"
        rest = f"i64 {len(operator.kernels)}, {tables.array('ptr', fields)}"
        table = tables.constant(f"{{ i64, ptr, ptr, i64, ptr }} {{ {head}, {rest} }}")
        tables.lines.append(
            f"define ptr @{operator.symbol}() nounwind {{\n"
            f"  %made = tail call ptr @opsmith_open_exported({table})\n  ret ptr %made\n}}"
        )
    return link_and_translate([*modules, "\n".join(tables.lines)], internal, target)
