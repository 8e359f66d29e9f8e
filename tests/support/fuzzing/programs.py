"""Writes random programs that mean the same in plain Python, with arguments for them.

A program is a loop or two over views of its inputs, which may be in other operators.
"""

from dataclasses import replace

from support.fuzzing import loops
from support.fuzzing.dice import Dice
from support.fuzzing.views import viewed
from support.fuzzing.writer import Callee, Tensor, Writer, as_tuple


class RandomProgram:
    def __init__(self, seed):
        self.dice = dice = Dice(seed)
        w = Writer(dice)
        shape = dice.shape()
        if dice.chance(0.02):
            shape = tuple(0 if dice.chance(0.5) else size for size in shape)
        if dice.chance(0.2):
            self.results = _call(w, shape)
        else:
            self.results = [_loop(w, w.input(shape, w.any_dtype()))]
        if dice.chance(0.1):
            self.results.append(_loop(w, dice.choice(self.results)))
        self.source = "\n\n".join([*w.callees, w.text(self.results)])
        self.arguments = list(w.arguments.values())


def _loop(w, x):
    return w.dice.choice(loops.LOOPS)(w, viewed(w, x))


def _flipped(w, x):
    return replace(x, name=w.let("v", f"{x.name}[::-1]"))


def _call(w, shape):
    """Calls a new operator, and gives its results."""
    dice, callee, dtype = w.dice, Callee(w), w.real or "int64"
    kind = dice.choice(["loop", "loop", "update", "update", "alias", "alias", "deeper"])
    if kind == "deeper":
        results = _call(callee, shape)
    elif kind == "update":
        target = viewed(w, w.input(shape, dtype, is_mutable=True), is_written=True)
        if dice.chance(0.5):
            x = dice.choice([target, _flipped(w, target)])
        else:
            x = w.input(target.shape, w.any_dtype())
        loops.add_into(callee, callee.take(x), callee.take(target, is_mutable=True))
        results = [_typed_scalar(callee)]
    elif kind == "alias":
        x = callee.input(shape[-2:], w.any_dtype())
        whole = loops.map_elements(callee, x) if dice.chance(0.6) else x
        results = [whole, viewed(callee, whole, is_written=True)]
        dice.shuffle(results)
    else:
        results = [_loop(callee, callee.take(viewed(w, w.input(shape, w.any_dtype()))))]
    w.callees.append(callee.text(results))
    results = [replace(result, name=w.name("result")) for result in results]
    names = as_tuple(result.name for result in results)
    w.line(f"{names} = {callee.title}({', '.join(callee.arguments.values())})")
    if kind == "alias" and all(results[0].shape):  # This write must reach no other tensor.
        index = as_tuple(map(dice.randrange, results[0].shape))
        w.line(f"{results[0].name}[{index}] = om.{dtype if results[0].is_real else 'int32'}(20)")
    return results


def _typed_scalar(callee):
    """A result that holds a narrow parameter, whose argument does not always fit."""
    dtype = callee.dice.choice(["int8", "uint8", "int16", "int32"])
    value = callee.dice.choice([0, 1, 7, 100, 127, 127, 200, -5, 1 << 31])
    name = callee.run_time_scalar(f"om.{dtype}", value)
    return Tensor(callee.let("out", f"om.full((), {name}, om.int64)"), (), "int64")
