"""Finding the syntax tree of a Python function."""

from __future__ import annotations

import ast
import hashlib
import linecache
import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..forks import COMPILER_LOCK
from ..ir.location import Location
from ..language.errors import Mistake

FunctionNode = ast.FunctionDef | ast.Lambda
Site = tuple[Any, ...]

_IMPORTED_AT = time.time()
_files: WeakKeyDictionary[FunctionType, tuple[CodeType, SourceFile]] = WeakKeyDictionary()
_supplied: dict[str, SourceFile] = {}


class SourceFile(NamedTuple):
    name: str
    text: str
    is_trusted: bool  # to be the text that Python compiled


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


def source_file(function: FunctionType) -> SourceFile:
    """The function's file, whose text is remembered so that later edits do not matter."""
    code = function.__code__
    if function not in _files or _files[function][0] is not code:
        supplied = _supplied.get(fingerprint(code)) if _supplied else None
        _files[function] = code, supplied or _read(function)
    return _files[function][1]


def _read(function: FunctionType) -> SourceFile:
    name = function.__code__.co_filename
    is_named = name != "<dynamic-code>"  # cloudpickle drops the name, but keeps the module's
    if not is_named:
        name = function.__globals__.get("__file__", name)
    linecache.checkcache(name)
    text = "".join(linecache.getlines(name, function.__globals__))
    if not text and name == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)].removeprefix("-c")
    is_trusted = is_named and name != "<string>" and not _edited_lately(name)
    return SourceFile(name, sys.intern(text), is_trusted)


def source_of(function: FunctionType) -> Source:
    code, own = function.__code__, source_file(function)
    if source := _find(code, *own):
        return source
    # An operator may have kept the file's text from before an edit, or brought it in a pickle.
    kept = [file for _, file in list(_files.values()) if file.name == own.name]
    for other in dict.fromkeys([*kept, *_supplied.values()]):
        if source := _find(code, other.name, other.text, is_trusted=False):
            return source
    file, text, _ = own
    if not text or file == "<string>":
        raise Mistake(
            f"Python kept no source for {code.co_name}, as it was defined in {file}",
            "Define it in a file, in IPython or Jupyter, or with `python -c`. For exec, write "
            "the text to a file and pass compile(text, path, 'exec').",
        )
    raise Mistake(
        f"the source of {code.co_name} has changed since Python loaded it",
        f"Reload {file}, or restart Python.",
    )


def fingerprint(code: CodeType) -> str:
    """Names a function's code and its line, in any process of this version of Python."""
    described = code.co_firstlineno, _essence(code)
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def supply_files(files: dict[str, tuple[str, str]]) -> None:
    """Names and texts, by the fingerprints of the functions that came with them in a pickle."""
    for key, (name, text) in files.items():
        _supplied[key] = SourceFile(name, sys.intern(text), is_trusted=True)


@lru_cache(maxsize=256)
def _find(code: CodeType, file: str, text: str, is_trusted: bool) -> Source | None:
    """Unless the text is trusted, it must compile to `code`, though perhaps on other lines."""
    is_rewritten = any(name.startswith("@py") for name in code.co_varnames + code.co_names)
    candidates = [code] if is_trusted or is_rewritten else []  # pytest rewrites asserts
    found = [node for twin in candidates for node in _functions(text) if _matches(node, twin)]
    if not found:
        twins = _compiled(text).get(_essence(code), [])
        nearest = sorted(twins, key=lambda twin: abs(twin.co_firstlineno - code.co_firstlineno))[:1]
        found = [node for twin in nearest for node in _functions(text) if _matches(node, twin)]
    if found and isinstance(found[-1], ast.AsyncFunctionDef):
        raise Mistake("operators cannot be async", "Use a plain def.")
    return Source(file, text.split("\n"), found[-1]) if found else None


@lru_cache(maxsize=32)
def _functions(text: str) -> list[Any]:
    try:
        # CPython 3.11 cannot build two syntax trees at once.
        with COMPILER_LOCK, warnings.catch_warnings(action="ignore"):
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


@lru_cache(maxsize=32)
def _compiled(text: str) -> dict[Any, list[CodeType]]:
    """The functions that the text defines, by their essences."""
    found: dict[Any, list[CodeType]] = {}
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
        for code in nested_code(compile(text, "", "exec", dont_inherit=True)):
            found.setdefault(_essence(code), []).append(code)
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _essence(value: Any) -> Any:
    """All of some code, or of one of its constants, but for its place in the file."""
    if isinstance(value, frozenset):
        return tuple(sorted(map(repr, value)))
    if not isinstance(value, CodeType):
        return repr(value)
    counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
    names = value.co_name, value.co_names, value.co_varnames, value.co_freevars
    return counts, names, value.co_code, tuple(map(_essence, value.co_consts))


def enclosing_names(function: FunctionType) -> set[str]:
    """The variables of the functions that this one is defined in, other than imported ones."""
    line, names = function.__code__.co_firstlineno, set()
    for node in _functions(source_file(function).text):
        if not isinstance(node, ast.Lambda) and node.lineno < line <= node.end_lineno:
            names |= _own_names(node)
    return names


def _own_names(node: FunctionNode) -> set[str]:
    parameters = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    return parameters.union(() if isinstance(node, ast.Lambda) else assigned_names(node.body))


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that `nodes` bind in their own scope."""
    names: dict[str, None] = {}
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.alias):
            names[node.asname or node.name.partition(".")[0]] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
            pending.append(node.args)
        elif isinstance(node, ast.Lambda):
            pending.append(node.args)
        elif not isinstance(node, ast.GeneratorExp | ast.ListComp):
            pending += ast.iter_child_nodes(node)
    return sorted(names)


@lru_cache(maxsize=1024)
def read_names(node: ast.AST) -> tuple[str, ...]:
    """The names that `node` may read from the scope around it."""
    own = _own_names(node) if isinstance(node, FunctionNode) else set()
    names = (part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    return tuple(name for name in dict.fromkeys(names) if name not in own)
