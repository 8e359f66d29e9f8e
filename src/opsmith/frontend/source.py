"""Finding the syntax tree of a Python function."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from ..ir.location import Location
from ..language.errors import Mistake

FunctionNode = ast.FunctionDef | ast.Lambda
Site = tuple[Any, ...]

_IMPORTED_AT = time.time()
_texts: WeakKeyDictionary[FunctionType, tuple[CodeType, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Source:
    file: str
    lines: list[str]
    node: FunctionNode

    def locate(self, node: Any, function: str, caller: Location | None) -> Location:
        text = self.lines[node.lineno - 1]
        start = node.col_offset
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # offsets count bytes of UTF-8
            raw = text.encode()
            start, end = len(raw[:start].decode()), len(raw[:end].decode())
        width = (end or len(text)) - start
        return Location(self.file, node.lineno, start, width, function, text, caller)


def site(node: Any, tag: str = "") -> Site:
    """Names a construct, in a way that survives copying its tree."""
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset, tag


def source_text(function: FunctionType) -> str:
    """The text of the function's file, remembered so that later edits do not matter."""
    code = function.__code__
    if function not in _texts or _texts[function][0] is not code:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if not text and code.co_filename == "<string>" and sys.argv[:1] == ["-c"]:
            text = sys.orig_argv[-len(sys.argv)].removeprefix("-c")
        _texts[function] = code, text
    return _texts[function][1]


def source_of(function: FunctionType) -> Source:
    code, text = function.__code__, source_text(function)
    return _find(code, code.co_filename, text)


@lru_cache(maxsize=256)
def _find(code: CodeType, file: str, text: str) -> Source:
    found = [node for node in _functions(text) if _matches(node, code)]
    if not text or (file == "<string>" and not (found and _compiles_to(text, code))):
        raise Mistake(
            f"Python kept no source for {code.co_name}, as it was defined in {file}",
            "Define it in a file, in IPython or Jupyter, or with `python -c`. For exec, write "
            "the text to a file and pass compile(text, path, 'exec').",
        )
    if not found or (_edited_lately(file) and not _compiles_to(text, code)):
        raise Mistake(
            f"the source of {code.co_name} has changed since Python loaded it",
            f"Reload {file}, or restart Python.",
        )
    if isinstance(found[-1], ast.AsyncFunctionDef):
        raise Mistake("kernels cannot be async", "Use a plain def.")
    return Source(file, text.split("\n"), found[-1])


@lru_cache(maxsize=32)
def _functions(text: str) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except SyntaxError:
        return []
    return [
        node for node in ast.walk(tree) if isinstance(node, FunctionNode | ast.AsyncFunctionDef)
    ]


def _matches(node: Any, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        first = min(part.lineno for part in [node, *node.decorator_list])
        return bool(node.name == code.co_name and first == code.co_firstlineno)
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    # One line may hold several lambdas. The innermost that holds all the code's positions is ours.
    body = site(node.body)
    return all(
        body[:2] <= (line, column) and (end_line, end) <= body[2:4]
        for line, end_line, column, end in code.co_positions()
        if end
    )


def _edited_lately(file: str) -> bool:
    margin = 600  # the module may have been loaded some time before this one
    return os.path.isfile(file) and os.path.getmtime(file) > _IMPORTED_AT - margin


def _compiles_to(text: str, code: CodeType) -> bool:
    if any(name.startswith("@py") for name in code.co_varnames + code.co_names):
        return True  # pytest has rewritten its asserts
    return _essence(code) in _essences(text)


@lru_cache(maxsize=32)
def _essences(text: str) -> set[Any]:
    def nested(code: CodeType) -> Iterator[Any]:
        yield _essence(code)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    with warnings.catch_warnings(action="ignore"):
        return set(nested(compile(text, "", "exec", dont_inherit=True)))


def _essence(code: CodeType) -> Any:
    constants = tuple(repr(c) for c in code.co_consts if not isinstance(c, CodeType | frozenset))
    return code.co_name, code.co_code, code.co_names, constants


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that `nodes` bind in their own scope."""
    names: dict[str, None] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
        elif not isinstance(node, ast.expr) or isinstance(node, ast.Tuple | ast.List | ast.Starred):
            pending += ast.iter_child_nodes(node)
    return sorted(names)
