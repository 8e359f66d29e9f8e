"""Random choices, shapes and layouts."""

import math
import random

import numpy as np

MOST_ELEMENTS = 400


class Dice(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)

    def chance(self, probability):
        return self.random() < probability

    def shape(self):
        """Of rank 1 to 5, and often with one axis that is long enough to fill vectors."""
        while True:
            rank = self.choice([1, 2, 2, 3, 3, 3, 4, 4, 5])
            sizes = [self.choice([1, 2, 2, 3, 3, 4, 5]) for _ in range(rank)]
            if self.chance(0.5):
                sizes[self.choice([-1, self.randrange(rank)])] = self.choice([8, 9, 16, 17, 33, 67])
            if math.prod(sizes) <= MOST_ELEMENTS:
                return tuple(sizes)

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        dropped = self.choice([0, 0, self.randint(0, len(shape))])
        return tuple(1 if self.chance(0.2) else size for size in shape[dropped:])

    def nonzero(self, shape, dtype):
        """Small values. None is near 0, so a sum shows each one that it misses."""
        numbers = self.numbers
        if dtype.startswith("float"):
            return numbers.uniform(0.5, 2, shape) * numbers.choice([-1, 1, 1], shape)
        values = numbers.integers(1, 13, shape)
        return values if dtype == "uint8" else values * numbers.choice([-1, 1, 1], shape)

    def laid_out(self, array):
        """A copy whose axes may be permuted, flipped and strided in memory."""
        if self.chance(0.25) or not array.ndim:
            return array.copy()
        axes = list(range(array.ndim))
        order = self.choice([axes, axes, axes[::-1], self.sample(axes, len(axes))])
        steps = [self.choice([1, 1, 1, 1, -1, -1, 2, -2, 3]) for _ in axes]
        room = [array.shape[axis] * abs(steps[axis]) for axis in order]
        memory = np.zeros(room, array.dtype).transpose(np.argsort(order))
        copy = memory[tuple(slice(None, None, step) for step in steps)]
        copy[...] = array
        return copy

    def with_repeats(self, array):
        """Now and then, a view in which some axes have a stride of 0."""
        if self.chance(0.8) or not array.ndim:
            return array
        kept = tuple(slice(1) if self.chance(0.4) else slice(None) for _ in array.shape)
        return np.broadcast_to(array[kept], array.shape)
