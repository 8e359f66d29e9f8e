"""`om.InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from ..extensions.builder import PathLike
from ..runtime.devices import CPU, device_name, is_auto, kind_of
from ..runtime.interop import shown
from ..runtime.operator import Operator
from ..runtime.stream import with_line
from .graph import Graph
from .inference import Snapshot
from .model import Model
from .names import UnknownOperator, find_operator
from .node import BindingError, Node
from .package import Package, open_package


class InferenceSession:
    """Compiles graphs for one device. Names in them may be those of its packages' operators."""

    __module__ = "opsmith"

    def __init__(
        self,
        device: Any = "auto",
        packages: PathLike | Iterable[PathLike | Package] = (),
        *,
        fuse: bool = True,
    ) -> None:
        self._device = device_name(device, "om.InferenceSession: device=")
        self._may_move, self._fuses = is_auto(device), bool(fuse)
        given = [packages] if isinstance(packages, str | os.PathLike | Package) else packages
        self._packages = [p if isinstance(p, Package) else open_package(p) for p in given]

    @property
    def device(self) -> str:
        """The name of the device for which it compiles."""
        return self._device

    def __repr__(self) -> str:
        return f"om.InferenceSession({self.device!r})"

    def compile(self, graph: Graph) -> Model:
        """An operator that runs the graph, for any values of its symbolic sizes."""
        if not isinstance(graph, Graph):
            raise TypeError(f"InferenceSession.compile takes an om.Graph, got {shown(graph)}")
        if graph._outputs is None:
            raise ValueError(f"the graph {graph.name} is not finished: call graph.output(...)")
        found: dict[tuple[str, str, Operator | None], Operator] = {}
        for node in graph._nodes:
            if isinstance(node.operator, str) and _key(node) not in found:
                found[_key(node)] = self._find(node)
        operators = {
            node: found[_key(node)] if isinstance(node.operator, str) else node.operator
            for node in graph._nodes
        }
        snapshot = Snapshot(graph, operators)
        try:
            return Model(snapshot, self._device_for(snapshot), self._fuses)
        except BindingError as error:
            raise TypeError(*error.args) from None

    def _find(self, node: Node) -> Operator:
        try:
            return find_operator(node.name, self._packages, node.line.file, node.found)
        except UnknownOperator as error:
            raise with_line(
                ValueError(*error.args), f"  in the node added at {node.line}"
            ) from None

    def _device_for(self, snapshot: Snapshot) -> str:
        """ "auto" gives way to an operator that is built for one kind of device."""
        kinds = _device_kinds(snapshot)
        if not self._may_move or not kinds or kind_of(self._device) in kinds:
            return self._device
        return CPU.name if CPU.kind in kinds else device_name(min(kinds), "")


def _key(node: Node) -> tuple[str, str, Operator | None]:
    return node.name, node.line.file, node.found


def _device_kinds(snapshot: Snapshot) -> set[str]:
    kinds: set[str] = set()
    for operator in set(snapshot.operators.values()):
        if isinstance(operator, Model):
            kinds |= _device_kinds(operator._snapshot)
        elif kind := getattr(operator, "_device_kind", None):
            kinds.add(kind)
    return kinds
