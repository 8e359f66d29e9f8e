"""The language in plain Python and NumPy, which stands in for `om`. It imports nothing of ours.

A tensor or a vector is a NumPy array of Python ints or of `Bounded` reals, so views are NumPy's
and arithmetic is Python's. It is right for programs in which no integer wraps.
"""

import builtins
import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np

from support.fuzzing import bounded
from support.fuzzing.bounded import UNIT_ROUNDOFF, Bounded

Tensor, MutableTensor = "Tensor", "MutableTensor"
broadcast_to, expand_dims = np.broadcast_to, np.expand_dims
moveaxis, reshape = np.moveaxis, np.reshape
static = int
counts = SimpleNamespace(iterations=0)


class DType:
    def __init__(self, name):
        self.name = name

    def __call__(self, value):
        if isinstance(value, np.ndarray):
            return np.frompyfunc(self, 1, 1)(value)
        if self.name not in UNIT_ROUNDOFF:
            return int(value)
        if isinstance(value, Bounded):
            return value
        return Bounded(float(np.dtype(self.name).type(value)), 0.0, UNIT_ROUNDOFF[self.name])

    def as_argument(self, value):
        if self.name not in UNIT_ROUNDOFF:
            limits = np.iinfo(self.name)
            if not limits.min <= value <= limits.max:
                raise ValueError(f"{value} does not fit in {self.name}")
        return self(value)


int8, uint8, int16, int32, int64 = map(DType, ["int8", "uint8", "int16", "int32", "int64"])
float32, float64 = DType("float32"), DType("float64")


def tensor(array):
    """A copy of an ordinary array, with this module's numbers."""
    return np.array(DType(array.dtype.name)(array.astype(object)), object)


def op(strict):
    """Each call is an eager one: what it reads and what it returns share no memory."""

    def argument(annotation, value):
        if isinstance(annotation, DType):
            return annotation.as_argument(value)
        return value.copy() if annotation == Tensor else value

    def call(function, *values):
        results = function(*map(argument, function.__annotations__.values(), values))
        return tuple(result.copy() for result in results)

    return lambda function: partial(call, function)


def full(shape, value, dtype):
    return np.full(shape, dtype(value), object)


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def empty(shape, dtype):
    return np.empty(shape, object)


def foreach(extent):
    is_shape = isinstance(extent, tuple)
    indices = list(itertools.product(*map(range, extent)) if is_shape else range(extent))
    counts.iterations += len(indices)
    return indices


def _extreme(choose, *numbers):
    if builtins.any(isinstance(number, Bounded) for number in numbers):
        return bounded.extreme(choose, numbers)
    return choose(numbers)


def sum(terms):
    terms = list(terms)
    return bounded.total(terms) if terms and isinstance(terms[0], Bounded) else builtins.sum(terms)


def min(terms):
    return _extreme(builtins.min, *terms)


def max(terms):
    return _extreme(builtins.max, *terms)


def argmin(terms):
    return int(np.argmin(list(map(bounded.exactly, terms))))


def argmax(terms):
    return int(np.argmax(list(map(bounded.exactly, terms))))


prod, any, all = math.prod, builtins.any, builtins.all
minimum = np.frompyfunc(partial(_extreme, builtins.min), 2, 1)
maximum = np.frompyfunc(partial(_extreme, builtins.max), 2, 1)
where = np.frompyfunc(lambda test, a, b: a if test else b, 3, 1)


def _load(x, index, lanes, mask=None):
    counts.iterations += lanes
    *row, start = index
    sample = x.flat[0]
    vector = np.full(
        lanes, Bounded(0.0, 0.0, sample.unit) if isinstance(sample, Bounded) else 0, object
    )
    for lane in range(lanes) if mask is None else np.flatnonzero(mask):
        vector[lane] = x[*row, start + lane]
    return vector


def _store(x, index, vector, mask=None):
    *row, start = index
    for lane in range(len(vector)) if mask is None else np.flatnonzero(mask):
        x[*row, start + lane] = vector[lane]


simd = SimpleNamespace(
    width=lambda dtype: 4,  # No program's results depend on it.
    load=_load,
    store=_store,
    splat=lambda value, lanes: np.full(lanes, value, object),
    iota=lambda lanes: np.arange(lanes).astype(object),
    first=lambda count, lanes: np.arange(lanes) < count,
    sum=sum,
    min=min,
    max=max,
)
