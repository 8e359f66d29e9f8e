"""Finding an operator by its name."""

from __future__ import annotations

import difflib
from collections.abc import Sequence

from ..forks import COMPILER_LOCK
from ..runtime.operator import Operator, defined_operators
from .calls import is_ours
from .package import Package, loaded_packages


class UnknownOperator(LookupError, ValueError):
    """No operator has the name, or more than one has."""


def library_operators() -> dict[str, Operator]:
    with COMPILER_LOCK:
        from .. import library

    return {name: getattr(library, name) for name in library.__all__}


def find_operator(
    name: str, packages: Sequence[Package], file: str, earlier: Operator | None = None
) -> Operator:
    """In a session's packages, in `file`, among the others that are loaded, and in the library.

    Only the first of those overrules what the name stood for `earlier`.
    """
    loaded = loaded_packages()
    defined = [operator for operator in defined_operators() if not is_ours(operator._home)]
    # Within one file, or at one path, a later definition replaces an earlier one.
    own = {operator._home: operator for operator in defined if operator.name == name}
    tiers = [
        _in_packages(name, packages),
        {"": earlier} if earlier else {},
        {file: own[file]} if file in own else {},
        own | _in_packages(name, loaded),
        {
            key: operator
            for key, operator in library_operators().items()
            if name in (key, f"library::{key}")
        },
    ]
    found = next(filter(None, tiers), {})
    if len(set(found.values())) > 1:
        raise UnknownOperator(
            f"the name {name!r} is ambiguous: it is in {' and '.join(found)}. Write it as "
            "package::name, with the package's name or its file's, or give the operator itself"
        )
    if found:
        return next(iter(found.values()))
    known = [*library_operators(), *(operator.name for operator in defined)]
    for package in (*packages, *loaded):
        known += [f"{package._name}::{key}" if "::" in name else key for key in package._operators]
    nearest = difflib.get_close_matches(name, known, 1)
    remedy = f"Did you mean {nearest[0]!r}?" if nearest else "Define it, or add its package."
    raise UnknownOperator(f"no operator is named {name!r}. {remedy}")


def _in_packages(name: str, packages: Sequence[Package]) -> dict[str, Operator]:
    qualifier, _, bare = name.rpartition("::")
    return {
        f"the package {package._name} ({package._path})": package._operators[bare]
        for package in packages
        if bare in package._operators and qualifier in ("", package._name, package._path.stem)
    }
