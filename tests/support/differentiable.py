"""Operators with gradient rules, and a call of each of the library's, for every framework."""

import numpy as np

import opsmith as om
from opsmith import library


@om.op
def scaled_square(x: om.Tensor, weight: om.Tensor, factor: float = 1.0):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = factor * x[i] * x[i] * weight[i[-1]]
    return out


@scaled_square.backward
def _(grad, x, weight, factor):
    rows = tuple(range(x.ndim - 1))
    return 2 * factor * grad * x * weight, library.sum(factor * grad * x * x, rows)


@om.op
def exp_and_place(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.size):
        out[i] = om.exp(x[i])
    return out, om.full((), om.argmax(x[i] for i in om.foreach(x.size)), om.int64)


exp_and_place.backward(lambda grad, _, x, *, outputs: grad * outputs[0])


@om.op
def grow(x: om.MutableTensor, by: om.Tensor):
    for i in om.foreach(x.shape):
        x[i] *= by[i]


grow.backward(lambda grad, x, by: (grad * by, grad * x))


@om.op
def ruleless(x: om.Tensor, at: om.Tensor):
    out = om.empty(at.shape, x.dtype)
    for i in om.foreach(at.shape):
        out[i] = x[at[i]]
    return out


@om.op
def from_bits(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = om.bitcast(om.bitcast(om.float32(x[i]), om.int32) + (1 << 23), om.float32)
    return out


def _floats(*shape):
    return np.random.default_rng(sum(shape) + len(shape)).standard_normal(shape)


X, ROW, INDEX = _floats(3, 4), _floats(4), np.array([[2, 0, -1, 2], [2, 1, 0, 0]])
CALLS = {
    "add": (library.add, X, _floats(2, 1, 4)),
    "subtract": (library.subtract, _floats(), X),
    "multiply": (library.multiply, X, _floats(3, 1)),
    "multiply complex": (library.multiply, X + 1j * X[::-1], ROW),
    "divide": (library.divide, X, ROW + 3j),
    "where": (library.where, X > 0, X, ROW),
    "cast": (library.cast, X, om.complex128),
    "relu": (library.relu, X),
    "gelu": (library.gelu, X),
    "gelu tanh": (library.gelu, X, True),
    "silu": (library.silu, X),
    "sum": (library.sum, _floats(2, 3, 2), (0, -1), True),
    "mean": (library.mean, X, 0),
    "max": (library.max, X, 1),
    "min": (library.min, X),
    "cumsum": (library.cumsum, X, -1),
    "cumsum flat": (library.cumsum, X),
    "softmax": (library.softmax, X, 0),
    "log_softmax": (library.log_softmax, X),
    "layer_norm": (library.layer_norm, _floats(34, 1, 4), ROW, _floats(1, 4), 1e-3, 1),
    "layer_norm bare": (library.layer_norm, X),
    "rms_norm": (library.rms_norm, X, ROW, 0.1),
    "transpose": (library.transpose, _floats(2, 3, 2), (1, -1, 0)),
    "reshape": (library.reshape, X, (2, -1)),
    "concatenate": (library.concatenate, [X, _floats(3, 2)], 1),
    "gather": (library.gather, X, 0, INDEX),
    "take": (library.take, X, INDEX, 0),
    "take columns": (library.take, X, INDEX[0], 1),
    "scatter_add": (library.scatter_add, X, 0, INDEX, _floats(3, 5)),
    "sort": (library.sort, X, 0, True),
    "topk": (library.topk, X, 2),
    "matmul": (library.matmul, _floats(2, 3, 4), _floats(4, 2)),
    "matmul vectors": (library.matmul, ROW, ROW + 1j * ROW[::-1]),
    "attention": (library.attention, _floats(2, 3, 2), _floats(4, 2), _floats(2, 4, 3), True),
    "conv1d": (
        library.conv1d,
        _floats(2, 7, 4) * (1 + 2j),
        _floats(6, 2, 2) + 1j,
        None,
        2,
        1,
        2,
        2,
        True,
    ),
    "conv2d": (library.conv2d, _floats(2, 2, 4, 5), _floats(3, 2, 3, 2), _floats(3), (1, 2), 1),
    "max_pool2d": (library.max_pool2d, _floats(1, 2, 5, 4), 3, 2, 1),
    "avg_pool2d": (library.avg_pool2d, _floats(2, 5, 4, 2), (2, 3), None, 1, True),
    "cdist": (library.cdist, _floats(2, 3, 4), _floats(5, 4)),
    "cdist cubed": (library.cdist, X, _floats(2, 4), 3.0),
    "cdist largest": (library.cdist, X, _floats(2, 4), np.inf),
}


def with_arrays(args, convert):
    def one(value):
        if isinstance(value, list):
            return list(map(one, value))
        return convert(value) if isinstance(value, np.ndarray) else value

    return list(map(one, args))


def variables(args):
    """The arrays that have gradients, and a function that puts others in their places."""
    found = []
    with_arrays(args, found.append)

    def replaced(others, convert=lambda x: x):
        rest = iter(others)
        return with_arrays(args, lambda x: next(rest) if x.dtype.kind in "fc" else convert(x))

    return [x for x in found if x.dtype.kind in "fc"], replaced


def first(result):
    return result[0] if isinstance(result, tuple) else result


def finite_differences(operator, args, weights):
    """The gradients of the first result's weighted sum, for real arrays."""
    arrays, replaced = variables(args)
    gradients = [np.zeros(x.shape) for x in arrays]
    for k, gradient in enumerate(gradients):
        for at in np.ndindex(gradient.shape):
            for step in (1e-6, -1e-6):
                moved = [x.copy() for x in arrays]
                moved[k][at] += step
                gradient[at] += (first(operator(*replaced(moved))) * weights).sum() / (2 * step)
    return gradients


def square_by(rule):
    @om.op
    def square(x: om.Tensor):
        return library.multiply(x, x)

    square.backward(rule)
    return square


@om.op
def product_in_a_tuple(a: om.Tensor, b: om.Tensor):
    return (library.multiply(a, b),)
