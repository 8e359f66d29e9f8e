"""An operator followed by an all-reduce, which sends each chunk while the next is computed."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist

from ... import library
from ...language.dtypes import element_type
from ...profiler.collection.pipelines import Span, recording
from ...runtime.operator import Operator
from ...runtime.torch_binding import new_tensor
from .. import arguments
from ..arguments import Values
from ..gradients import wants_outputs
from .autograd import is_recorded, recorded
from .clocks import CudaClock, HostClock
from .definition import BRIDGE
from .planning import device_of, outline_of, require_tensors

_MOST_CHUNKS, _LEAST_ROWS, _LEAST_BYTES = 4, 256, 1 << 20  # each chunk costs a message
_ROW_MULTIPLE = 48  # which whole tiles of most kernels fill


class _Fused:
    def __init__(self, op: Operator, split: tuple[str, ...]) -> None:
        self._op, self.__name__ = op, f"{op.name}_all_reduce"
        names = [parameter.name for parameter in op._declared]
        self._split = [names.index(name) for name in split]

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"

    def __call__(
        self, /, *args: Any, group: Any = None, chunks: int | None = None, **keywords: Any
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it runs between two compiled graphs
            return torch.compiler.disable(self)(*args, group=group, chunks=chunks, **keywords)
        if not (chunks is None or (isinstance(chunks, int) and chunks > 0)):
            raise ValueError(f"{self.__name__}: chunks= must be above 0, got {chunks!r}")
        if not dist.is_initialized():
            raise RuntimeError(f"{self.__name__} needs torch.distributed.init_process_group first")
        values = arguments.bound(self._op, args, keywords)
        tensors = arguments.tensors_in(self._op, values)
        require_tensors(self.__name__, tensors)
        if is_recorded(tensors):
            if wants_outputs(self._op):
                problem = "takes `outputs`, and a rank's own result is not kept"
                raise NotImplementedError(f"the gradient rule of {self._op.name} {problem}")
            (out,) = recorded(
                self._op, BRIDGE, values, lambda: [self._run(values, group, chunks)], tensors, False
            )
            return out
        return self._run(values, group, chunks)

    def _part(self, values: Values, first: int, end: int) -> Values:
        return [
            v[first:end] if k in self._split and v is not None else v for k, v in enumerate(values)
        ]

    def _worthwhile_chunks(self, values: Values, out: Any) -> int:
        """Each reads the other tensors again, which must cost less than what it hides."""
        whole = [None if k in self._split else value for k, value in enumerate(values)]
        again = sum(tensor.nbytes for tensor in arguments.tensors_in(self._op, whole))
        limits = out.shape[:-1].numel() // _LEAST_ROWS, out.nbytes // _LEAST_BYTES
        return int(min(_MOST_CHUNKS, *limits, 1 + out.nbytes // max(again, 1)))

    def _edges(self, values: Values, out: Any, chunks: int | None) -> list[int]:
        """Where the chunks meet; none if the rows cannot be computed apart."""
        rows = len(out) if out.ndim else 0
        if any(values[k] is not None and values[k].shape[:1] != (rows,) for k in self._split):
            return []
        count = chunks or self._worthwhile_chunks(values, out)
        if min(count, rows) < 2:
            return []
        step = -(-rows // count)
        if step >= 4 * _ROW_MULTIPLE:
            step += -step % _ROW_MULTIPLE
        try:
            (part,) = outline_of(self._op, self._part(values, 0, step)).types
        except (ValueError, AssertionError, IndexError):
            return []
        return [*range(0, rows, step), rows] if part.shape == out[:step].shape else []

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _run(self, values: Values, group: Any, chunks: int | None) -> Any:
        outline, device = outline_of(self._op, values), device_of(self._op, values)
        if len(outline.types) != 1 or any(outline.access):
            raise TypeError(
                f"{self.__name__}: {self._op.name} must give one tensor and update none"
            )
        out = _empty(outline.types[0], device)
        edges = pairwise(self._edges(values, out, chunks))
        parts = [(self._part(values, a, b), out[a:b]) for a, b in edges] or [(values, out)]
        tensors = [("input", t) for t in arguments.tensors_in(self._op, values)] + [("output", out)]
        described = [
            [role, str(t.dtype).removeprefix("torch."), t.itemsize, [*t.shape], [*t.stride()]]
            for role, t in tensors
        ]
        with recording(self.__name__, str(device), described) as spans:
            self._pipeline(parts, group, spans)
        return out

    def _pipeline(
        self, parts: list[tuple[Values, Any]], group: Any, spans: list[Span] | None
    ) -> None:
        device, works, moments = parts[0][1].device, [], []
        clock = CudaClock(device) if spans is not None and device.type == "cuda" else HostClock()
        # A rank that fails still takes part, or its next message would be added to this result.
        failures, failure = torch.zeros(1, dtype=torch.int32, device="cpu"), None
        for values, out in parts:
            (args, keywords), begin = arguments.as_call(self._op, values), clock.now()
            try:
                if failure is None:
                    self._op(*args, **keywords, out=out)
            except Exception as error:
                failures[0], failure = 1, error
            end = clock.now()
            if out is parts[-1][1] and device.type == "cpu":  # a GPU would have to be waited for
                works.append(dist.all_reduce(failures, group=group, async_op=True))
            sum = dist.ReduceOp.MAX if out.dtype == torch.bool else dist.ReduceOp.SUM
            works.append(dist.all_reduce(out, sum, group, async_op=True))
            if spans is not None and works[-1]:
                moments.append((begin, end, clock.end_of(works[-1])))
        for work in filter(None, works):  # a process outside the group gets none
            work.wait()
        if failure or failures.item():
            raise failure or RuntimeError(
                f"{self.__name__}: {self._op.name} failed on another rank"
            )
        last = 0
        for chunk, own in enumerate(moments):
            begin_ns, end_ns, reduced = (moment() for moment in own)
            assert spans is not None
            spans.append(("compute", chunk, begin_ns, end_ns))
            spans.append(
                ("communication", chunk, max(end_ns, last), last := max(reduced, last, end_ns))
            )


def _empty(type: Any, device: Any) -> Any:
    if device.type != "cpu":
        return torch.empty(type.shape, dtype=getattr(torch, type.dtype.name), device=device)
    return new_tensor(element_type(type.dtype), type.shape)


def fuse_all_reduce(op: Operator, /, split: str | tuple[str, ...]) -> Callable[..., Any]:
    """`op`, with its result summed over a group's ranks.

    Row i of the result must need only row i of the parameters that `split` names.
    """
    arguments.require_operator(op, "distributed.fuse_all_reduce")
    names = (split,) if isinstance(split, str) else tuple(split)
    known = [p.name for p in op._declared if getattr(p, "letters", p.kind) in ("T", "?T", "tensor")]
    if not names or not set(names) <= set(known):
        raise ValueError(
            f"split= must name tensors of {op.name}: {', '.join(known)}; got {split!r}"
        )
    if taken := {"group", "chunks"} & {parameter.name for parameter in op._declared}:
        raise ValueError(
            f"{op.name} has a parameter `{min(taken)}`, which the fused operator needs"
        )
    return _Fused(op, names)


_matmul = _Fused(library.matmul, ("a",))


def matmul_all_reduce(a: Any, b: Any, *, group: Any = None, chunks: int | None = None) -> Any:
    """The sum of `a @ b` over a group's ranks."""
    return _matmul(a, b, group=group, chunks=chunks)
