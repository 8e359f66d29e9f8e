"""Branches, loops and exits: jumps where the lanes agree, and masks where they may not."""

from __future__ import annotations

from ...ir import expr as ir
from ...ir import nodes, walks
from ...ir.cost import cost
from ...ir.expr import Expr
from ...ir.nodes import Body, Statement
from ...ir.polynomial import slopes
from ...ir.types import BOOL, I64
from .emitter import Emitter, handles
from .function import Variable
from .values import Parts, Register, assign

_SHORT_LOOP = 1024
_CHEAP_EXIT = 12


def ends_soon(body: Body, index: Expr, most_trips: float) -> bool:
    """An innermost loop that is short, or that walks through memory, need not poll."""
    if walks.has_loops(body):
        return False
    changing = walks.bound_in(nodes.Block(params=[index], bodies=[body]))
    offsets = (s.offset for s in walks.usual_arm(body) if isinstance(s, nodes.Access))
    steps = (slopes(offset, [index], changing) for offset in offsets)
    return most_trips <= _SHORT_LOOP or any(s and not s[0].lo <= 0 <= s[0].hi for s in steps)


class _Meeting:
    """The end of an If or a Block, where lanes come together again."""

    def __init__(self, e: Emitter, statement: Statement) -> None:
        self.e, self.statement = e, statement
        self.label, self.entered = e.f.label("meet"), e.mask
        self.arrived = Register(e.values, BOOL, vector=True) if e.is_leaky(statement) else None
        self.results = [Register(e.values, r.type, e.values.varies(r)) for r in statement.results]
        self.loop_depth = len(e.on_yield)
        self.is_empty = True  # no lane can have arrived yet
        for register in filter(None, [self.arrived, *self.results]):
            register.clear()

    def deliver(self, results: list[Expr]) -> None:
        """Lanes that arrive later will overwrite theirs, so the mask may include them."""
        e = self.e
        overwrites = self.is_empty and self.loop_depth == len(e.on_yield)
        blends = e.is_divergent(self.statement) and not overwrites
        assign(self.results, results, e.mask if blends else None)
        self.is_empty = False

    def arrive(self, mask: Parts | None = None) -> None:
        if self.arrived:
            self.arrived.set(
                self.e.values.combine("or", self.arrived.parts(), mask or self.e.live())
            )

    def close(self) -> None:
        e = self.e
        e.mask = self.arrived.parts() if self.arrived else self.entered
        if self.arrived and e.is_divergent(self.statement):
            _skip_if_no_lanes(e)
        for result, register in zip(self.statement.results, self.results, strict=True):
            e.values.bind(result, register.get())


def _skip_if_no_lanes(e: Emitter) -> None:
    e.f.jump_if(e.f.let(f"xor i1 {e.values.any(e.live())}, true"), e.resumptions[-1])


@handles(nodes.Block)
def _block(e: Emitter, block: nodes.Block) -> None:
    meeting = e.blocks[block] = _Meeting(e, block)
    with e.f.scope():
        if e.is_divergent(block):
            e.resumptions.append(meeting.label)
        if e.run(block.bodies[0]):
            meeting.arrive()
        if e.is_divergent(block):
            e.resumptions.pop()
        e.f.fall_into(meeting.label)
    meeting.close()


@handles(nodes.Exit)
def _exit(e: Emitter, exit: nodes.Exit) -> None:
    meeting = e.blocks[exit.target]
    meeting.deliver(exit.args)
    meeting.arrive()
    e.f.jump(e.resumptions[-1] if e.is_divergent(exit.target) else meeting.label)


@handles(nodes.If)
def _if(e: Emitter, branch: nodes.If) -> None:
    if e.is_divergent(branch):
        e.note("lanes may differ here, so the branch runs under a mask")
        _masked_if(e, branch)
        return
    f, holds = e.f, e.values.scalar(branch.args[0])
    meeting = _Meeting(e, branch)
    with f.scope():
        with f.when(holds):
            if e.run(branch.bodies[0]):
                meeting.arrive()
            f.jump(meeting.label)
        with f.scope():
            e.mask = meeting.entered
            if e.run(branch.bodies[1]):
                meeting.arrive()
        f.fall_into(meeting.label)
    meeting.close()


def _cheap_exit(e: Emitter, arm: Body) -> nodes.Exit | None:
    """An arm that costs less to run than to test for."""
    if len(arm) != 1 or not isinstance(arm[0], nodes.Exit):
        return None
    homes = e.unit.homes
    own = ir.operations(map(e.unit.lower, arm[0].args), skip=lambda x: homes.get(x) != id(arm))
    return arm[0] if cost(own) <= _CHEAP_EXIT else None


def _only_stores(e: Emitter, arm: Body) -> bool:
    """Whether it is a few masked stores, which cost less than a branch that may be mispredicted."""
    assert e.lanes is not None
    for store in arm:
        if not isinstance(store, nodes.Store) or store.buffer in e.lanes.private:
            return False
        stride = e.lanes.stride(store.offset)
        if not stride or not stride.step.equals(1) or stride.bends:
            return False
    return e.target.mask_registers and e.unit.layout.flat_cost(arm) <= _CHEAP_EXIT


def _exit_some_lanes(
    e: Emitter, branch: nodes.If, exit: nodes.Exit, masks: tuple[Parts, Parts]
) -> None:
    f, values, meeting = e.f, e.values, e.blocks[exit.target]
    body = f.scopes[-1].body
    if not (
        isinstance(body, list) and body[-2:-1] == [branch] and isinstance(body[-1], nodes.Yield)
    ):
        meeting.deliver(exit.args)
        meeting.arrive(masks[0])
        e.mask = masks[1]
        _skip_if_no_lanes(e)
        return
    # The rest of this loop is arithmetic. Most iterations lose no lane, and then need no blends.
    for following in filter(values.varies, body[-1].args):
        values.vector(following)  # now, while its operands are still in registers
    staying = Register(values, BOOL, vector=True)
    staying.set(e.live())
    meeting.is_empty = False
    with f.when(values.any(masks[0]), is_rare=True):
        meeting.deliver(exit.args)
        meeting.arrive(masks[0])
        e.mask = values.combine("xor", e.live(), masks[0])
        staying.set(e.mask)
        _skip_if_no_lanes(e)
    e.mask = staying.parts()


def _masked_if(e: Emitter, branch: nodes.If) -> None:
    f, values = e.f, e.values
    holds = values.vector(branch.args[0])
    masks = e.live_and(holds), e.live_and(values.inverted(holds))
    if not branch.bodies[1] and (exit := _cheap_exit(e, branch.bodies[0])):
        entered, e.mask = e.mask, masks[0]
        e.probe(exit)
        e.mask = entered
        _exit_some_lanes(e, branch, exit, masks)
        return
    meeting = _Meeting(e, branch)
    with f.scope():
        # A cheap exit goes first and needs no test. The other arm then blends its results in.
        arms = [
            (arm, mask, _cheap_exit(e, arm)) for arm, mask in zip(branch.bodies, masks, strict=True)
        ]
        for arm, mask, exit in sorted(arms, key=lambda each: each[2] is None):
            if not arm:
                meeting.arrive(mask)
                continue
            if exit:
                e.mask = mask
                e.probe(exit)
                e.blocks[exit.target].deliver(exit.args)
                e.blocks[exit.target].arrive(mask)
                continue
            with f.scope() if _only_stores(e, arm) else f.when(values.any(mask)):
                e.mask = mask
                e.resumptions.append(f.label("resume"))
                if e.run(arm):
                    meeting.arrive()
                f.fall_into(e.resumptions.pop())
    meeting.close()


@handles(nodes.Loop)
def _loop(e: Emitter, loop: nodes.Loop) -> None:
    f, values, (body,) = e.f, e.values, loop.bodies
    counter, head = Variable(f, "i64"), f.label("loop")
    carried = [Register(values, p.type, values.varies(p)) for p in loop.params[1:]]
    live = Register(values, BOOL, vector=True) if e.is_leaky(loop) else None
    counter.set("0")
    polls = loop.count is None or not ends_soon(body, loop.params[0], loop.count.hi)
    if loop.count and not polls:
        e.charge(
            _SHORT_LOOP
            if values.varies(loop.count)
            else values.scalar(loop.count.max(0).min(1 << 20))
        )
    assign(carried, loop.args)
    if live:
        live.set(e.live())
        e.note("lanes may leave this loop at different times; it runs until all have")

    def repeat(following: list[Expr]) -> None:
        # Lanes that have left never read these again, so nothing is blended.
        assign(carried, following)
        if live:
            live.set(e.live())
        counter.set(values.scalar(values.fresh(I64, counter.get()) + 1))
        if polls:
            e.poll(e.unit.layout.flat_cost(body), carried)
        f.jump(head)

    with f.scope(is_loop=True):
        f.fall_into(head)
        values.bind(loop.params[0], counter.get())
        for param, register in zip(loop.params[1:], carried, strict=True):
            values.bind(param, register.get())
        e.mask = live.parts() if live else e.mask
        e.on_yield.append(repeat)
        e.run(body)
        e.on_yield.pop()
        f.stop(0)  # only a plan gets here, past a failure that needs data; it gives no sizes


@handles(nodes.Yield)
def _yield(e: Emitter, statement: nodes.Yield) -> None:
    e.on_yield[-1](statement.args)
