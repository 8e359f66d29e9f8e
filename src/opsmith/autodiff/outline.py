"""Traces an operator apart from the program around it, and splices in what is made of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..frontend.accumulation import mark_accumulations
from ..frontend.calls import spelled_out
from ..frontend.recorder import Unreachable
from ..frontend.results import each_replaced, flattened
from ..frontend.specialise import is_whole_allocation, require_in_scope, require_returnable
from ..frontend.temporaries.placement import settle_temporaries
from ..frontend.tracer import Tracer, element_of, whole_view
from ..frontend.translator import Translator, available
from ..ir import expr as ir
from ..ir import nodes, walks
from ..ir.nodes import Body, Buffer, Statement
from ..ir.rewriter import Rewriter, substituted
from ..language.arrays.core import as_array, copied
from ..language.errors import Lesson, Mistake, ReadOnly
from ..language.memory import copy_into, empty, empty_like
from ..language.number import Number, as_number, is_number, weak
from ..language.tensor import View, size_exprs
from .function import Function, make_local, restate_shapes, zeroing
from .liveness import needed_for
from .rehearsal import bound_arrays
from .rules import Input, Ruled, without_rules

Run = Callable[[list[Any]], Any]


class Outline:
    """`run` is given stand-ins for the tensors among the values, and for the `numbers` there.

    It may store to those that are `mutable`, which are then copies. With None it may store to any.
    """

    def __init__(
        self,
        t: Translator,
        values: Sequence[Any],
        run: Run,
        mutable: Collection[int] | None,
        numbers: Collection[int] = (),
    ) -> None:
        self.t, self.outer, self.values = t, t.tracer, values
        self.views: dict[Buffer, View] = {}  # what each stand-in stands for
        self.inputs: dict[int, Buffer] = {}
        self._key = "written", t.path, t.tracer.depth, t.pool.location
        self._learns = mutable is None
        self._mutable = (
            self.outer.lessons.get(self._key, frozenset()) if mutable is None else mutable
        )
        for position, value in enumerate(values):
            if isinstance(value, View) or position in numbers:
                self.inputs[position] = self.stand_in(as_array(value))
        first_leaf = t.pool.leaves
        tracer = t.tracer = self.outer.apart()
        try:
            with tracer.running():
                outputs = self._trace(tracer, run)
        finally:
            t.tracer, self.outer.buffer_count = self.outer, tracer.buffer_count
        self.function = Function(tracer.program, list(self.inputs.values()), outputs or [])
        self._finish(tracer, first_leaf)
        if outputs is None:
            self.splice(tracer.program.body, [])
            raise Unreachable

    def stand_in(self, view: View) -> Buffer:
        own = self.outer.buffer(view.name.rpartition(" ")[2], view.type, "input", view.shape)
        self.views[own] = view
        return own

    def _trace(self, tracer: Tracer, run: Run) -> list[Buffer] | None:
        """None says that it always fails."""
        given, outputs = list(self.values), None
        for position, buffer in self.inputs.items():
            view = given[position] = whole_view(buffer, self.views[buffer].shape)
            if is_number(value := self.values[position]):
                given[position] = _as_number(view, value)
            elif position in self._mutable:
                given[position] = replace(copy_into(empty_like(view), view), name=view.name)
        try:
            with suppress(Unreachable):
                self.result = spelled_out(available(run(given)))
                require_returnable(self.result)
                outputs = [_as_output(as_array(own)) for own in flattened(self.result)]
        except ReadOnly as mistake:
            origins = set(_origins(tracer, mistake.memories))
            if self._learns and (more := {k for k, own in self.inputs.items() if own in origins}):
                raise Lesson({self._key: frozenset({*self._mutable, *more})}) from None
            raise Mistake(mistake.cause, mistake.remedy) from None
        settle_temporaries(tracer)
        return outputs

    def _finish(self, tracer: Tracer, first_leaf: int) -> None:
        program, same = tracer.program, dict(tracer.assumptions.same)
        self.outer.program.strict |= program.strict
        program.body = substituted(program.body, same)
        for buffer in self.views:
            buffer.shape = ir.substitute(buffer.shape, same)
        restate_shapes(program.body)
        mark_accumulations(program, self.t.hints)
        walks.rewrite(program.body, lambda s: s.bodies[0] if type(s) is nodes.Call else [s])
        require_in_scope(program, visible=(1 << first_leaf) - 1)
        private = walks.allocated(program.body)
        for write in walks.find(program.body, nodes.Store, nodes.Atomic):
            if write.buffer not in private:
                cause = f"this writes `{write.buffer.name}`, which is no argument of {program.name}"
                raise Mistake(cause, "Pass it as one.").at(write.location)

    def splice(self, body: Body, results: Sequence[Buffer]) -> list[View]:
        """Adds the body to the program around. Gives a view of each of its `results`."""
        outer = self.outer
        if not outer.differentiates:
            body = _plain(body, results)
        if outer.processor.limits and not outer.differentiates:
            bound_arrays(body)
        reshaped = {x.buffer for x in _accesses(body) if list(x.element.shape) != x.buffer.shape}
        reshaped |= {own.buffer for own in walks.find(body, Input)}
        used = {access.buffer for access in _accesses(body)} | reshaped
        views = {b: _direct(view, b in reshaped) for b, view in self.views.items() if b in used}
        splicer = _Splicer(outer, views)
        copy = splicer.body(body)
        for own in list(copy):
            if isinstance(own, nodes.Allocate) and not own.buffer.grows:
                is_result = any(own.buffer is splicer.buffer(result) for result in results)
                if is_result or not own.buffer.has_fixed_size or own.buffer.role == "output":
                    if own.zeroed and own.buffer.role == "local":
                        copy[(after := copy.index(own) + 1) : after] = zeroing(own.buffer)
                    own.buffer.role = "workspace"
        make_local([own for own in copy if own.bodies])
        outer.body += make_local(copy) if outer.constructs else copy
        return [self._view(splicer.buffer(result)) for result in results]

    def _view(self, buffer: Buffer) -> View:
        view = whole_view(buffer, tuple(n.value if n.is_const else weak(n) for n in buffer.shape))
        if self.outer.constructs:
            return copied(view)
        self.outer.adopt(buffer)
        return view

    def restored(self, views: Sequence[View]) -> Any:
        """The result, with these in the places of its outputs."""
        following = iter(views)
        return each_replaced(self.result, lambda own: in_form_of(own, next(following)))


def in_form_of(model: Any, view: View) -> Any:
    return _as_number(view, model) if is_number(model) else view


def _as_number(view: View, model: Any) -> Number:
    own, read = as_number(model), view[()]
    if not own.weak:
        return read  # type: ignore[no-any-return]
    return Number([ir.cast(part, own.type.component) for part in read.parts], weak=True)


def _origins(tracer: Tracer, memories: Sequence[Any]) -> Iterator[Buffer]:
    for memory in memories:
        yield memory
        yield from _origins(tracer, tracer.origins.get(memory, ()))


def _as_output(view: View) -> Buffer:
    if not (is_whole_allocation(view) and list(size_exprs(view.shape)) == view.memories[0].shape):
        view = copy_into(empty(view.shape, view.dtype), view)
    buffer: Buffer = view.memories[0]
    buffer.role = "output"
    return buffer


def _accesses(body: Body) -> list[nodes.Access]:
    return walks.find(body, nodes.Access)


def _direct(view: View, is_reshaped: bool) -> View:
    """It or a copy, to which an access can be pointed."""
    buffer = view.memories[0]
    is_whole = view.covers_memory and view.is_contiguous and not buffer.strides
    if view.memories[1:] or view.base is not None or (is_reshaped and not is_whole):
        return copy_into(empty(view.shape, view.dtype), view)
    return view


def _plain(body: Body, results: Sequence[Buffer]) -> Body:
    """Without what only a derivative needs."""
    if walks.find(body, Ruled):
        without_rules(body)
        checks = (s for s in walks.find(body, nodes.Check) if s.failure.explicit)
        body = needed_for(body, results, checks)
    roots, done = walks.arguments(body), dict[ir.Expr, ir.Expr]()
    location = ir.pool().location
    for expr in ir.operations(roots):
        args = [done.get(arg, arg) for arg in expr.args]
        done[expr] = args[0] if expr.op == "as_if" else ir.rebuilt(expr, args)
    ir.pool().location = location
    walks.replace_arguments(body, done)
    return body


class _Splicer(Rewriter):
    def __init__(self, tracer: Tracer, views: dict[Buffer, View]) -> None:
        super().__init__({})
        self.tracer, self.views = tracer, views
        self.own: dict[Buffer, Buffer] = {b: view.memories[0] for b, view in views.items()}

    def buffer(self, old: Buffer) -> Buffer:
        return self.own.get(old, old)

    def statement(self, old: Statement) -> Body:
        if isinstance(old, nodes.Allocate):
            was, shape = old.buffer, tuple(map(weak, self.exprs(old.args)))
            self.own[was] = self.tracer.buffer(was.name, was.type, was.role, shape)
            self.own[was].grows = was.grows
        copy = super().statement(old)
        if isinstance(old, nodes.Access) and old.buffer in self.views:
            (new,) = copy
            assert isinstance(new, nodes.Access)
            if list(old.element.shape) == old.buffer.shape:
                indices, sizes = element_of(self.views[old.buffer], new.buffer, new.element.indices)
                new.args, new.rank = [*indices, *sizes, *new.values], len(indices)
        return copy
