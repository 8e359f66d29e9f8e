"""What the calls of one graph share while their types are inferred."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..frontend.capture import Pinned
from ..language.machine import Processor
from ..runtime.tensor import StoredTensor, tensor
from ..runtime.tensor_type import TensorType, symbolic
from .calls import Call, Given, Slot, Source, flattened
from .sizes import SizeNames
from .tracing import Traces


class NeedsValues(Exception):
    """An operator gives om.static what follows from these input sizes and scalar inputs."""

    def __init__(self, call: Call, roots: frozenset[object]) -> None:
        self.call, self.roots = call, roots


@dataclass
class Scope:
    processors: list[Processor]  # the device's, or one of each kind until that is known
    traces: Traces
    input_sizes: dict[str, int | str]  # each symbol, or the value that this is compiled for
    pinned: Pinned = field(default_factory=dict)  # of the node that is being added
    is_provisional: bool = False  # while nodes are added, types only serve their author
    sizes: SizeNames = field(default_factory=SizeNames)
    _constants: dict[object, list[Slot]] = field(default_factory=dict)
    _constant_count: int = 0

    def constant(self, value: Any) -> Slot:
        """Equal constants are one."""
        stored = value if isinstance(value, StoredTensor) else tensor(value)
        data = stored.numpy().reshape(-1).view(np.uint8)
        type = TensorType(stored.dtype, stored.shape)
        alike = self._constants.setdefault((type, zlib.crc32(data.data)), [])
        for slot in alike:
            assert slot.constant is not None
            if np.array_equal(slot.constant.numpy().reshape(-1).view(np.uint8), data):
                return slot
        label = f"#{self._constant_count}" if stored.shape else str(stored.numpy()[()])
        self._constant_count += bool(stored.shape)
        alike.append(Slot(label, type, stored))
        return alike[-1]

    def number(self, slot: Slot) -> Any:
        """A constant's value, or else the input, which is then passed as a number."""
        if slot.constant is not None:
            return slot.constant.numpy().item()
        slot.is_scalar = True
        return slot if slot.known is None else slot.known

    def size(self, size: int | str, call: Call) -> int | str:
        """One that the user has named. It must be known when the call is planned."""
        if not isinstance(size, str) or size in self.input_sizes:
            return self.input_sizes[size] if isinstance(size, str) else size
        if size not in symbols_of(call):
            known = ", ".join(dict.fromkeys([*self.input_sizes, *symbols_of(call)])) or "none"
            raise ValueError(
                f"{call.operator.name}: {size!r} is no size of the graph's inputs or of this "
                f"node's operands; those are {known}"
            )
        return symbolic(size)

    def roots(self, sources: Iterable[Source]) -> frozenset[object]:
        found: set[object] = set()
        for source in sources:
            if isinstance(source, str):
                found |= {source} if source in self.input_sizes else self.sizes.roots[source]
            elif isinstance(source, Given):
                found.add(source.slot)
        return frozenset(found)


def symbols_of(call: Call) -> list[str]:
    slots = (v for v in flattened(list(call.arguments.values())) if isinstance(v, Slot))
    return [symbol for slot in slots for symbol in slot.symbols]
