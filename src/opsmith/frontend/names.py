"""The syntax that binds names, other than assignment: `import`, `del` and `:=`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from importlib import import_module
from importlib.util import resolve_name
from typing import Any

from ..language.errors import Mistake
from .expressions import natively
from .joins import Unavailable
from .translator import Translator, handles


@handles(ast.Import)
def _import(t: Translator, node: ast.Import) -> None:
    for alias in node.names:
        module, top = natively(import_module, alias.name), alias.name.partition(".")[0]
        t.bind(alias.asname or top, module if alias.asname else import_module(top))


@handles(ast.ImportFrom)
def _import_from(t: Translator, node: ast.ImportFrom) -> None:
    package = t.frame.function.__globals__.get("__package__")
    name = natively(resolve_name, "." * node.level + (node.module or ""), package)
    module = natively(__import__, name, fromlist=[alias.name for alias in node.names])
    for alias in node.names:
        t.bind(alias.asname or alias.name, natively(t.captures.attribute, module, alias.name))


@handles(ast.Delete)
def _delete(t: Translator, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name):
            raise Mistake("del takes only names in an operator", "Take the slice that should stay.")
        t.read(target.id)
        t.bind(target.id, Unavailable(Mistake(f"`{target.id}` was deleted", "Assign it again.")))


def _conditional_parts(function: ast.AST) -> Iterator[ast.AST]:
    """The expressions that a statement may skip or repeat."""
    for node in ast.walk(function):
        match node:
            case ast.BoolOp(_, [_, *parts]) | ast.Compare(_, _, [_, *parts]):
                yield from parts
            case ast.IfExp(_, then, other):
                yield from (then, other)
            case ast.GeneratorExp() | ast.ListComp() | ast.Lambda() | ast.Assert():
                yield node


@handles(ast.NamedExpr)
def _named(t: Translator, node: ast.NamedExpr) -> Any:
    if any(node in ast.walk(part) for part in _conditional_parts(t.frame.source.node)):
        raise Mistake(
            ":= cannot be in a part of a statement that may be skipped or repeated",
            "Assign in a statement of its own.",
        )
    t.bind(node.target.id, value := t.evaluate(node.value))
    return value
