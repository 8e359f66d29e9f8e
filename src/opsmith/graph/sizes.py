"""Names for the sizes that operators compute. Two sizes with one name are equal."""

from __future__ import annotations

from ..ir.expr import Expr
from ..ir.polynomial import atom, polynomial
from ..runtime.tensor_type import SymbolicSize, is_computed

_LONGEST = 48
_SIGNS = {"floordiv": "//", "mod": "%", "shr": ">>", "shl": "<<", "and": "&", "or": "|"}
_SIGNS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


class _Nameless(Exception):
    pass


class SizeNames:
    def __init__(self) -> None:
        self.roots: dict[str, frozenset[object]] = {}  # the inputs' sizes and scalars behind each
        self._short: dict[object, SymbolicSize] = {}

    def name(self, size: Expr, leaves: dict[Expr, str], roots: frozenset[object]) -> int | str:
        expanded = polynomial(size)
        if not expanded.atoms:
            return expanded.constant
        alone = expanded.atoms[0] if expanded == atom(expanded.atoms[0]) else None
        if alone in leaves:
            return leaves[alone]
        try:
            text = _text(size, leaves, 12)
        except _Nameless:
            return self.unknown(roots)
        has_brackets = alone and alone.op in _SIGNS
        text = text if has_brackets else f"({text})"
        name = self._shortened(text) if len(text) > _LONGEST else SymbolicSize(text)
        self.roots.setdefault(name, roots)
        return name

    def unknown(self, roots: frozenset[object]) -> str:
        self.roots[name := self._shortened(object())] = roots
        return name

    def _shortened(self, key: object) -> SymbolicSize:
        return self._short.setdefault(key, SymbolicSize(f"?{len(self._short)}"))


def _text(expr: Expr, leaves: dict[Expr, str], depth: int) -> str:
    if expr.type.name != "int64":
        return _atom(expr, leaves, depth)
    terms = [
        (sorted(_atom(factor, leaves, depth) for factor in factors), times)
        for factors, times in polynomial(expr).terms.items()
    ]
    text = ""
    for factors, times in sorted(terms, key=lambda term: (-len(term[0]), term)):
        product = "*".join(factors if factors and abs(times) == 1 else [str(abs(times)), *factors])
        text += f" {'-' if times < 0 else '+'} {product}"
    return text.removeprefix(" + ").strip() or "0"


def _atom(expr: Expr, leaves: dict[Expr, str], depth: int) -> str:
    if name := leaves.get(expr):  # a user's name must not pass for a formula
        return name if name.isidentifier() or is_computed(name) else repr(name)
    if expr.is_const:
        return repr(expr.value + 0)
    if not expr.args or not depth or expr.op in ("cast", "bitcast"):
        raise _Nameless
    args = [_text(arg, leaves, depth - 1) for arg in expr.args]
    if sum(map(len, args)) > 20 * _LONGEST:
        raise _Nameless
    if expr.op in _SIGNS:
        a, b = (arg if " " not in arg and "*" not in arg else f"({arg})" for arg in args)
        return f"({a} {_SIGNS[expr.op]} {b})"
    return f"{expr.op}({', '.join(args)})"
