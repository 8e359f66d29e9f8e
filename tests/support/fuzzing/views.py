"""Writes random views of a tensor."""

import math
from dataclasses import replace

import numpy as np

from support.fuzzing.dice import MOST_ELEMENTS
from support.fuzzing.writer import as_tuple


def sizes_of(w, x):
    """The text of each size, some of them fixed."""
    if w.dice.chance(0.5):
        return [f"{x.name}.shape[{axis}]" for axis in range(len(x.shape))]
    return [w.size(size, f"{x.name}.shape[{axis}]") for axis, size in enumerate(x.shape)]


def broadcast(w, x):
    shape, sizes = list(x.shape), sizes_of(w, x)
    if len(shape) < 5 and (1 not in shape or w.dice.chance(0.6)):
        shape, sizes = [1, *shape], ["1", *sizes]
    for axis, size in enumerate(shape):
        if size == 1 and math.prod(shape) <= MOST_ELEMENTS / 2:
            shape[axis] = w.dice.choice([2, 2, 3] if x.shape else [2, 9, 19])
            sizes[axis] = w.size(shape[axis])
    return f"om.broadcast_to({x.name}, {as_tuple(sizes)})", shape


def moved(w, x):
    source, destination = (w.dice.randrange(-len(x.shape), len(x.shape)) for _ in range(2))
    shape = np.moveaxis(np.empty(x.shape), source, destination).shape
    return f"om.moveaxis({x.name}, {source}, {destination})", shape


def sliced(w, x):
    dice, parts, shape = w.dice, [], []
    for axis, size in enumerate(x.shape):
        is_alone = not shape and axis == len(x.shape) - 1
        if size and not is_alone and dice.chance(0.1):
            parts.append(w.size(dice.randrange(size)))
            continue
        start, stop = dice.choice([None] * 4 + [1, -2]), dice.choice([None] * 4 + [-1, 3, 99])
        step = dice.choice([1, 1, 1, -1, -1, 2, -2])
        if not range(size)[start:stop:step] and dice.chance(0.95):
            start = stop = None
        ends = ("" if end is None else w.size(end) for end in (start, stop))
        parts.append(f"{':'.join(ends)}:{step}")
        shape.append(len(range(size)[start:stop:step]))
    return f"{x.name}[{', '.join(parts)}]", shape


def reshaped(w, x):
    dice, rest, shape = w.dice, math.prod(x.shape), []
    if not rest:
        return moved(w, x)
    for _ in range(dice.randrange(4)):
        shape.append(dice.choice([n for n in range(1, 10) if rest % n == 0]))
        rest //= shape[-1]
    sizes = [w.size(size) for size in shape]
    axis = dice.randint(0, len(shape))
    shape.insert(axis, rest)
    sizes.insert(axis, "-1" if dice.chance(0.4) else w.size(rest))
    return f"om.reshape({x.name}, {as_tuple(sizes)})", shape


def expanded(w, x):
    if len(x.shape) == 5:
        return moved(w, x)
    axis = w.dice.randint(0, len(x.shape))
    return f"om.expand_dims({x.name}, {axis})", [*x.shape[:axis], 1, *x.shape[axis:]]


def viewed(w, x, is_written=False):
    """x through up to three views. The result has rank 1 to 5."""
    kinds = (
        [moved, sliced]
        if is_written
        else [broadcast, broadcast, moved, sliced, sliced, reshaped, expanded]
    )
    for _ in range(w.dice.choice([0, 1, 1, 1, 2, 3]) if x.shape else 1):
        kind = w.dice.choice(kinds) if x.shape else broadcast
        text, shape = kind(w, x)
        x = replace(x, name=w.let("v", text), shape=tuple(shape))
    return x


def beside(w, x, dtype, around=0):
    """A new input, with the shape of x or broadcast to it."""
    shape = x.shape if w.dice.chance(0.5) else w.dice.broadcastable(x.shape)
    other = w.input(shape, dtype, around=around)
    if shape == x.shape and w.dice.chance(0.5):
        return other
    name = w.let("v", f"om.broadcast_to({other.name}, {x.name}.shape)")
    return replace(other, name=name, shape=x.shape)
