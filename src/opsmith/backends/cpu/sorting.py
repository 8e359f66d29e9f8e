"""A sort, as a call of the runtime's. native/runtime/sort.h declares what it is given."""

from __future__ import annotations

from ...ir import nodes
from .emitter import Emitter, handles
from .function import FAILED


@handles(nodes.Sort)
def _sort(e: Emitter, sort: nodes.Sort) -> None:
    f, kind = e.f, nodes.Sort.KINDS.index((sort.op, sort.buffer.type))
    keys = f.let(f"ptrtoint ptr {e.pointers[sort.buffer]} to i64")
    sizes = map(e.values.scalar, sort.values)
    request = f.words([str(kind), keys, *sizes, str(int(e.may_use_threads))])
    status = f.service("sort", "i32", f"ptr {request}")
    with f.when(f.let(f"icmp ne i32 {status}, 0"), unlikely=True):
        f.stop(FAILED)
    e.note(f"the sort gets {'the threads and ' * e.may_use_threads}the lanes, in the runtime")
