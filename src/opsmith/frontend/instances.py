"""An operator without annotations, as it is for one kind of each argument.

Tuples and lists are taken apart, so an instance has only plain parameters. The arrays that the
function captures follow its own arguments.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..language.sequences import of_class
from .definition import NO_DEFAULT, Definition, Parameter


class Group(NamedTuple):
    """The kinds of the items of a tuple, a named tuple or a list."""

    sequence: type
    items: tuple[Kind, ...]


Kind = Parameter | Group  # Only a parameter that is annotated has a name yet.
Capture = tuple[int, str]  # the key of its guard


def _leaves(name: str, kind: Kind) -> Iterator[tuple[str, Parameter]]:
    if isinstance(kind, Parameter):
        yield name, kind
        return
    labels = getattr(kind.sequence, "_fields", range(len(kind.items)))
    for label, item in zip(labels, kind.items, strict=True):
        yield from _leaves(f"{name}_{label}", item)


def _assembled(kind: Kind, values: Iterator[Any]) -> Any:
    if isinstance(kind, Parameter):
        return next(values)
    items = [_assembled(item, values) for item in kind.items]
    return of_class(kind.sequence, items)


class Instance(Definition):
    learns = True

    def __init__(
        self,
        general: Definition,
        kinds: tuple[Kind, ...],
        captures: tuple[Capture, ...],
        written: frozenset[str],
    ) -> None:
        vars(self).update(vars(general))
        self.general, self.kinds, self.captures, self.written = general, kinds, captures, written
        found: dict[str, Parameter] = {}
        names = [*general.signature.parameters, *(name for _, name in captures)]
        for label, kind in (x for pair in zip(names, kinds, strict=True) for x in _leaves(*pair)):
            name = label
            while name in found:
                name += "_"
            mutable = kind.mutable or name in written
            found[name] = replace(
                kind, name=name, default=NO_DEFAULT, keyword_only=False, mutable=mutable
            )
        self._parameters = list(found.values())
        either = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(name, either) for name in found])

    def assembled(self, values: list[Any]) -> tuple[dict[str, Any], dict[Capture, Any]]:
        flat, names = iter(values), self.general.signature.parameters
        whole = [_assembled(kind, flat) for kind in self.kinds]
        captured = dict(zip(self.captures, whole[len(names) :], strict=True))
        return dict(zip(names, whole, strict=False)), captured

    def may_become_mutable(self) -> set[str]:
        leaves = (leaf for kind in self.kinds for _, leaf in _leaves("", kind))
        given = zip(self.parameters, leaves, strict=True)
        return {own.name for own, kind in given if not kind.name and not own.mutable}
