"""Adds the interpreter's hooks to a function's syntax tree, keeping its file and lines.

Python alone cannot know that `acc = 0.0` is float32 because a later line adds float32, nor
that `range` gives run-time integers. The hooks look that up in the frontend's hints.
"""

from __future__ import annotations

import ast
import copy
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from ..source import FunctionNode, Site, assigned_names, site, source_of

HOOKS = "_opsmith_"


def with_hooks(function: FunctionType, hooks: object, properties: frozenset[Site]) -> FunctionType:
    """`properties` has the sites of those that the frontend has compiled like methods."""
    free = function.__code__.co_freevars
    source = source_of(function)
    code = _rewritten(source.node, source.file, free, properties)
    cells = dict(zip(free, function.__closure__ or (), strict=True)) | {HOOKS: CellType(hooks)}
    closure = tuple(cells[name] for name in code.co_freevars)
    hooked = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    hooked.__kwdefaults__ = function.__kwdefaults__
    return hooked


@lru_cache(maxsize=256)
def _rewritten(
    node: FunctionNode, file: str, free: tuple[str, ...], properties: frozenset[Site]
) -> CodeType:
    function = _Rewriter(properties).visit(copy.deepcopy(node))
    function.decorator_list = []
    module: Any = ast.parse(f"def outer({', '.join((*free, HOOKS))}): pass")
    module.body[0].body = [ast.Expr(function) if isinstance(node, ast.Lambda) else function]
    outer = _last_function(compile(ast.fix_missing_locations(module), file, "exec", optimize=0))
    return _last_function(outer)


def _last_function(code: CodeType) -> CodeType:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]


def _at(node: Any, made: Any) -> Any:
    return ast.fix_missing_locations(ast.copy_location(made, node))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, properties: frozenset[Site]) -> None:
        self.properties = properties
        self.loops: tuple[Any, ...] = ()  # the sites of the enclosing loops of this function

    def hook(self, name: str, node: Any, tag: str, *args: ast.expr) -> Any:
        method = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
        place: Any = self.loops, site(node, tag)
        return _at(node, ast.Call(method, [ast.Constant(place), *args], []))

    def conversions(self, node: Any, names: list[str], tag: str = "") -> list[ast.expr]:
        """For each name: `hooks.converts(name) and (name := hooks.convert(name's value))`."""
        found = []
        for name in names:
            value = self.hook("convert", node, tag, ast.Name(name, ast.Load()), ast.Constant(name))
            wanted = self.hook("converts", node, tag, ast.Constant(name))
            assignment = ast.NamedExpr(ast.Name(name, ast.Store()), value)
            found.append(_at(node, ast.BoolOp(ast.And(), [wanted, assignment])))
        return found

    def convert_all(self, node: Any, names: list[str], tag: str = "") -> list[ast.stmt]:
        return [_at(node, ast.Expr(test)) for test in self.conversions(node, names, tag)]

    def statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(body, [])
        self.generic_visit(holder)
        return holder.body

    def visit_FunctionDef(self, node: Any) -> Any:
        outer, self.loops = self.loops, ()
        node.returns = None
        self.generic_visit(node)
        self.loops = outer
        # Naming the hooks makes them a cell of every function, which marks it as rewritten.
        mark = ast.Name(HOOKS, ast.Load())
        if isinstance(node, ast.Lambda):
            node.body = _at(node.body, ast.BoolOp(ast.And(), [mark, node.body]))
        else:
            node.body.insert(0, _at(node, ast.Expr(mark)))
        return node

    visit_Lambda = visit_FunctionDef  # noqa: N815

    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.func = self.hook("callee", node, "", node.func)
        return self.hook("convert", node, "value", node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if site(node) not in self.properties:
            return node
        value = self.hook("attribute", node, "", node.value, ast.Constant(node.attr))
        return self.hook("convert", node, "value", value)

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        """An unused result is not converted, so `breakpoint()` does not stop in a hook."""
        is_call = isinstance(node.value, ast.Call)
        visited = self.visit(node.value)
        node.value = visited.args[1] if is_call else visited
        return node

    def visit_IfExp(self, node: ast.expr) -> Any:
        return self.hook("convert", node, "value", self.generic_visit(node))  # type: ignore[arg-type]

    visit_BoolOp = visit_UnaryOp = visit_IfExp  # noqa: N815

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self.hook("indexed", node, "value", node.value)
        return node

    def visit_If(self, node: ast.If) -> Any:
        after = self.convert_all(node, assigned_names([node]))
        return [self.generic_visit(node), *after]

    def visit_While(self, node: ast.While) -> Any:
        names = assigned_names([node])
        self.generic_visit(node)
        steps = ast.Tuple([*self.conversions(node, names, "head"), node.test], ast.Load())
        node.test = _at(node.test, ast.Subscript(steps, ast.Constant(-1), ast.Load()))
        return [node, *self.convert_all(node, names)]

    def visit_For(self, node: ast.For) -> Any:
        names, outer, iterable = assigned_names([node]), self.loops, node.iter
        carried = [name for name in names if name not in assigned_names([node.target])]
        head = self.convert_all(node, carried, "head")
        node.iter = self.hook("iterate", iterable, "", self.visit(iterable))
        node.orelse = node.orelse and self.convert_all(node, names, "head") + self.statements(
            node.orelse
        )
        self.loops = (*outer, site(iterable))
        node.body = head + self.statements(node.body) + self.convert_all(node, names, "tail")
        self.loops = outer
        return [node, *self.convert_all(node, names)]

    def visit_ListComp(self, node: Any) -> Any:
        outer = self.loops
        for clause in node.generators:
            iterable = clause.iter
            clause.iter = self.hook("iterate", iterable, "", self.visit(iterable))
            self.loops = (*self.loops, site(iterable))
            clause.ifs = [self.visit(test) for test in clause.ifs]
        node.elt = self.visit(node.elt)
        self.loops = outer
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        return self.hook("generator", node, "", self.visit_ListComp(node))

    def visit_Assert(self, node: ast.Assert) -> Any:
        self.generic_visit(node)
        error = self.hook("assertion", node, "", *([node.msg] if node.msg else []))
        return _at(node, ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error)], []))

    def visit_Raise(self, node: Any) -> Any:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        parts = [call.func, *call.args] if call else [node.exc] if node.exc else []
        return _at(node, ast.Raise(self.hook("exception", node, "", *map(self.visit, parts))))
