"""One record for each library operator: its dtypes, samples, bad inputs and NumPy reference."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import opsmith as om
from support.operators import DTYPES

ALL = tuple(DTYPES)
REAL = tuple(dtype for dtype in ALL if dtype.kind != "c")
FLOATS = tuple(dtype for dtype in ALL if dtype.kind == "f")


class T(NamedTuple):
    """Stands for a random tensor of the dtype under test, or of its own."""

    shape: tuple
    dtype: object = None
    below: int | None = None  # for indices, which are from -below up
    is_fraction: bool = False


def t(*shape, **options):
    return T(shape, **options)


def u(*shape):
    return T(shape, is_fraction=True)


class Record(NamedTuple):
    reference: Callable
    dtypes: tuple
    samples: list  # the first is tried with every dtype, and with check_op
    bad: list  # the arguments, the error, and a pattern of its message
    rounds: bool = False  # whether float results may differ from the reference's


def widely(function, rounded=lambda dtype: dtype):
    """Computes in float64, and rounds once to the dtype that NumPy gives."""

    def wide(x):
        is_float = isinstance(x, np.ndarray) and x.dtype.kind in "fcV"
        return x.astype(complex if x.dtype.kind == "c" else float) if is_float else x

    def reference(x, *others, **options):
        result = np.asarray(function(wide(x), *map(wide, others), **options))
        return result.astype(rounded(x.dtype)) if wide(x) is not x else result

    return reference


def reduction(function):
    return lambda x, dim=None, keep_dim=False: function(x, dim, keepdims=keep_dim)


def softmax(x, dim=-1):
    return np.exp(log_softmax(x, dim))


def log_softmax(x, dim=-1):
    shifted = x - np.max(x, dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.sum(np.exp(shifted), dim, keepdims=True))


def gelu(x, approximate=False):
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2)))


def rms_norm(x, weight=None, eps=1e-5, dim=-1):
    squares = np.mean(x * x, tuple(range(dim % x.ndim, x.ndim)), keepdims=True)
    return x / np.sqrt(squares + eps) * (1 if weight is None else weight)


def layer_norm(x, weight=None, bias=None, eps=1e-5, dim=-1):
    centred = x - np.mean(x, tuple(range(dim % x.ndim, x.ndim)), keepdims=True)
    return rms_norm(centred, weight, eps, dim) + (0 if bias is None else bias)


def windows(x, taps, stride, padding, dilation, outside=0):
    """Each window of the padded tensor, on further axes."""
    stride, padding, dilation = (np.broadcast_to(n, len(taps)) for n in (stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=outside)
    spans = (np.array(taps) - 1) * dilation + 1
    every = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, x.ndim))
    return every[..., *(slice(None, None, step) for step in (*stride, *dilation))]


def convolution(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1, channels_last=False):
    x = np.moveaxis(x, -1, 1) if channels_last else x
    if x.shape[1] != w.shape[1] * groups or (bias is not None and bias.shape != w.shape[:1]):
        raise ValueError("the shapes do not fit")
    pairs = zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    formula = "ncis,ocs->nio" if x.ndim == 3 else "ncijrs,ocrs->nijo"
    parts = [
        np.einsum(formula, windows(a, b.shape[2:], stride, padding, dilation), b) for a, b in pairs
    ]
    y = np.concatenate(parts, -1) if bias is None else np.concatenate(parts, -1) + bias
    return y if channels_last else np.moveaxis(y, -1, 1)


def pooling(combine, outside):
    def pool(x, size, stride=None, padding=0, channels_last=False):
        x, taps = np.moveaxis(x, -1, 1) if channels_last else x, np.broadcast_to(size, 2)
        y = combine(windows(x, taps, stride or size, padding, 1, outside(x.dtype)), (-2, -1))
        return np.moveaxis(y, 1, -1) if channels_last else y

    return pool


def lowest(dtype):
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def cdist(a, b, p=2.0):
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the rows differ in length")
    gaps = np.abs(a[..., None, :].astype(float) - b[..., None, :, :])
    return gaps.max(-1, initial=0) if p == np.inf else (gaps**p).sum(-1) ** (1 / p)


def topk(x, k, dim=-1, largest=True):
    if k > x.shape[dim]:
        raise ValueError
    ranks = np.unique(x.astype(np.float32) if x.dtype.kind == "V" else x, return_inverse=True)[1]
    order = np.argsort(ranks.reshape(x.shape) * (-1 if largest else 1), dim, kind="stable")
    order = order.take(range(k), dim)
    return np.take_along_axis(x, order, dim), order


def sort(x, dim=-1, descending=False):
    return topk(x, x.shape[dim], dim, descending) if x.ndim else (x, np.zeros((), np.int64))


def nms(boxes, scores, threshold):
    if scores.ndim != 1 or boxes.shape != (scores.size, 4):
        raise ValueError
    kept, boxes = [], boxes.astype(np.float64 if boxes.itemsize == 8 else np.float32)

    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for k in sort(scores, descending=True)[1]:
        low, high = (
            np.maximum(boxes[kept, :2], boxes[k, :2]),
            np.minimum(boxes[kept, 2:], boxes[k, 2:]),
        )
        shared = np.maximum(high - low, 0).prod(1)
        kept += [k] * (not (shared / (areas[kept] + areas[k] - shared) > threshold).any())
    return np.array(kept, np.int64)


def sample(logits, uniform, top_k=0, top_p=1.0, temperature=1.0):
    if not logits.ndim or uniform.shape != logits.shape[:-1] or not logits.shape[-1]:
        raise ValueError
    chosen = np.empty(uniform.shape, np.int64)
    for line in np.ndindex(uniform.shape):
        order = np.argsort(-logits[line].astype(float), kind="stable")[: top_k or None]
        shares = np.exp(
            (logits[line][order].astype(float) - logits[line].max()) / temperature
        ).cumsum()
        shares = shares[: 1 + (shares < top_p * shares[-1]).sum()]
        chosen[line] = order[min((shares <= uniform[line] * shares[-1]).sum(), len(shares) - 1)]
    return chosen


def _places(dim, index):
    places = list(np.indices(index.shape))
    places[dim] = index
    return tuple(places)


def scatter_add(x, dim, index, source):
    out = x.astype(np.float32 if x.dtype.name.endswith("float16") else x.dtype)
    np.add.at(out, _places(dim, index), source[tuple(np.indices(index.shape))].astype(out.dtype))
    return out.astype(x.dtype)


def attention(q, k, v, causal=False, scale=None):
    scores = q @ np.swapaxes(k, -1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return softmax(scores) @ v


def cast(x, dtype):
    return (x if dtype.kind in "bc" else x.real).astype(dtype)


PAIRS = [(t(5, 37), t(5, 37)), (t(3, 1, 9), t(4, 1)), (t(), t(7)), (t(), t()), (t(0, 3), t(1, 3))]
MIXED = [
    (t(9, dtype=a), t(9, dtype=b))
    for a, b in [("i1", "u1"), ("u8", "i4"), ("i2", "f2"), ("?", "c8")]
]
MISMATCH = [((t(2, 3), t(4)), ValueError, r"\(2, 3\) and \(4,\)")]
SINGLES = [(t(5, 37),), (t(),), (t(2, 0),)]
NOT_FLOAT = [((t(3, dtype="i4"),), TypeError, "does not take int32")]
BAD_AXIS = [((t(2, 3), 2), ValueError, r"dim 2 is out of range for shape \(2, 3\)")]
ALONG = [(t(5, 37), 0), (t(5, 37), -1), (t(3, 4, 9), 1), (t(), 0), (t(0, 3), 1)]
REDUCED = [*ALONG, (t(5, 37),), (t(3, 4, 9), 1, True), (t(2, 3), None, True), (t(),)]
REDUCED += [(t(600, 1031), 0), (t(40_001, 3), 0), (t(3, 40_001), 1)]  # large enough for other loops
AXES = [(t(3, 4, 9), (2, 0)), (t(3, 4, 9), (1, 2), True), (t(3, 4), ())]
TWICE = [((t(2, 3), (1, -1)), ValueError, "twice")]
NOTHING = [
    ((t(3, 0), 1), ValueError, r"no elements .* shape \(3, 0\)"),
    ((t(3, dtype="c8"),), TypeError, "complex64"),
]
PRODUCTS = [
    (t(13, 37), t(37, 19)),
    (t(1, 1), t(1, 1)),
    (t(200, 300), t(300, 1100)),
    (t(97, 513), t(513, 33)),
]
PRODUCTS += [(t(2, 1, 7, 5), t(3, 5, 17)), (t(9), t(9)), (t(2, 4, 9), t(9)), (t(9), t(2, 9, 4))]
PRODUCTS += [(t(0, 3), t(3, 4)), (t(7, 0), t(0, 40)), (t(2, 3), t(3, 0)), (t(0), t(0))]
PRODUCTS += [
    (t(7, 5, dtype=a), t(5, 3, dtype=b))
    for a, b in [("u4", "i1"), ("c8", "f4"), ("f8", "f4"), ("i1", "f4")]
]

SORTS = [(t(5, 137),), (t(70, 9), 0, True), (t(3, 50, 2), 1), (t(0, 9),), (t(),), (t(999), 0, True)]

RECORDS = {
    "add": Record(np.add, ALL, PAIRS + MIXED, MISMATCH),
    "subtract": Record(
        np.subtract,
        tuple(d for d in ALL if d != om.bool),
        PAIRS + MIXED,
        [*MISMATCH, ((t(1, dtype="?"),) * 2, TypeError, "bool")],
    ),
    "multiply": Record(np.multiply, ALL, PAIRS + MIXED, MISMATCH, rounds=True),
    "divide": Record(np.divide, ALL, PAIRS + MIXED, MISMATCH, rounds=True),
    "where": Record(
        np.where,
        ALL,
        [(t(5, 1, dtype="?"), t(5, 37), t(37)), (t(), t(), t(3, dtype="i1"))],
        [((t(2), t(3), t(1)), ValueError, r"\(2,\) and \(3,\) and \(1,\)")],
    ),
    "cast": Record(
        cast,
        ALL,
        [
            (t(5, 37), om.float16),
            (t(9), om.bool),
            (t(), om.complex128),
            (t(9, dtype="i4"), om.uint8),
        ],
        [((t(1), "float"), TypeError, "`dtype` must be a compile-time DType")],
    ),
    "relu": Record(
        lambda x: np.maximum(x, x.dtype.type(0)),
        tuple(d for d in REAL if d != om.bool),
        SINGLES,
        [((t(1, dtype="c8"),), TypeError, "complex64")],
    ),
    "gelu": Record(widely(gelu), FLOATS, [*SINGLES, (t(99), True)], NOT_FLOAT, rounds=True),
    "silu": Record(widely(lambda x: x / (1 + np.exp(-x))), FLOATS, SINGLES, NOT_FLOAT, rounds=True),
    "sum": Record(
        widely(reduction(np.sum)),
        ALL,
        [*REDUCED, *AXES, (t(3, 0), 1)],
        BAD_AXIS + TWICE,
        rounds=True,
    ),
    "mean": Record(
        widely(
            reduction(
                lambda x, dim, keepdims: np.mean(x, dim if x.ndim else None, keepdims=keepdims)
            )
        ),
        ALL,
        [*REDUCED, *AXES, (t(3, 0), 1)],
        BAD_AXIS + TWICE,
        rounds=True,
    ),
    "max": Record(reduction(np.max), REAL, REDUCED + AXES, BAD_AXIS + NOTHING),
    "min": Record(reduction(np.min), REAL, REDUCED + AXES, BAD_AXIS + NOTHING),
    "argmax": Record(reduction(np.argmax), REAL, REDUCED, BAD_AXIS + NOTHING),
    "argmin": Record(reduction(np.argmin), REAL, REDUCED, BAD_AXIS + NOTHING),
    "cumsum": Record(
        widely(np.cumsum),
        ALL,
        [*ALONG, (t(3, 4),), (t(3, 0), 1), (t(2, 2500), 1)],
        BAD_AXIS,
        rounds=True,
    ),
    "sort": Record(sort, REAL, SORTS, BAD_AXIS),
    "argsort": Record(lambda *given: sort(*given)[1], REAL, SORTS, BAD_AXIS),
    "nms": Record(
        nms,
        FLOATS,
        [(t(300, 4), t(300), 0.01), (t(0, 4), t(0), 0.5), (t(9, 4), t(9), -1.0)],
        [((t(3, 5), t(3), 0.5), ValueError, r"\(3, 5\) and \(3,\)")],
    ),
    "sample": Record(
        sample,
        FLOATS,
        [(t(40, 70), u(40), 20, 0.9, 0.7), (t(9, 300), u(9)), (t(5), u(), 99), (t(0, 3), u(0))],
        [
            ((t(2, 3), t(3)), ValueError, r"shape \(2, 3\)"),
            ((t(2, 3), t(2), 1, 0.0), ValueError, "top_p=0"),
        ],
    ),
    "topk": Record(
        topk,
        REAL,
        [
            (t(5, 137), 3),
            (t(70, 9), 70, 0),
            (t(3, 50, 2), 7, 1, False),
            (t(4, 9), 0),
            (t(0, 9), 2),
            (t(999), 1),
        ],
        [
            ((t(2, 3), 4), ValueError, r"cannot take 4 .* \(2, 3\)"),
            ((t(2, 3), -1), ValueError, "-1"),
            ((t(), 1), ValueError, "dim"),
        ],
    ),
    "softmax": Record(
        widely(softmax), FLOATS, [*ALONG, (t(3, 0), 1)], BAD_AXIS + NOT_FLOAT, rounds=True
    ),
    "log_softmax": Record(
        widely(log_softmax), FLOATS, [*ALONG, (t(3, 0), 1)], BAD_AXIS + NOT_FLOAT, rounds=True
    ),
    "layer_norm": Record(
        widely(layer_norm),
        FLOATS,
        [
            (t(5, 37), t(37), t(37)),
            (t(37),),
            (t(3, 4, 9), t(4, 9), None, 0.5, 1),
            (t(3, 4), None, t(1)),
            (t(0, 4),),
            (t(4, 0),),
        ],
        [
            ((t(2, 3), t(4)), ValueError, r"\(4,\) does not fit \(3,\)"),
            ((t(),), ValueError, "dim -1"),
            *NOT_FLOAT,
        ],
        rounds=True,
    ),
    "rms_norm": Record(
        widely(rms_norm),
        FLOATS,
        [(t(5, 37), t(37)), (t(3, 4, 9), None, 0.5, 0), (t(0, 4),)],
        [((t(2, 3), t(4)), ValueError, r"\(4,\) does not fit \(3,\)"), *NOT_FLOAT],
        rounds=True,
    ),
    "transpose": Record(
        np.transpose,
        ALL,
        [(t(131, 67),), (t(3, 70, 129), (2, 0, -2)), (t(3, 4, 5), (1, 0, 2)), (t(),), (t(0, 3),)],
        [
            ((t(2, 3), (0, 0)), ValueError, r"not an order .* \(2, 3\)"),
            ((t(2, 3), (0,)), ValueError, "not an order"),
        ],
    ),
    "reshape": Record(
        lambda x, shape: x.reshape(
            [x.shape[k] if n is None else n for k, n in enumerate(np.atleast_1d(shape))]
        ),
        ALL,
        [(t(5, 37, 2), (None, -1)), (t(3, 8), (None, 2, 4)), (t(4, 3), -1), (t(), (1, 1))],
        [
            ((t(2, 3), (4, -1)), ValueError, r"cannot reshape .* \(2, 3\)"),
            ((t(6), (6, None)), ValueError, "keeps an axis"),
        ],
    ),
    "take": Record(
        lambda x, index, dim=0: np.take(x, index, dim),
        ALL,
        [
            (t(9, 37), t(4, 5, dtype="i8", below=9)),
            (t(3, 5, 2), t(20, dtype="i1", below=5), -2),
            (t(4, 3), t(dtype="u4", below=3), 1),
            (t(4, 3), t(0, dtype="i4")),
        ],
        [
            ((t(2), t(2)), TypeError, "index"),
            ((t(2), t(50, dtype="i8", below=9)), IndexError, "out of range"),
        ],
    ),
    "concatenate": Record(
        np.concatenate,
        ALL,
        [([t(5, 37), t(5, 2)], 1), ([t(2, 3), t(0, 3), t(4, 3, dtype="i2")],), ([t(3)], -1)],
        [
            (([t(2, 3), t(3, 3)], 1), ValueError, r"\(2, 3\) and \(3, 3\)"),
            (([t(2), t(2, 1)],), ValueError, "shapes"),
            (([],), ValueError, "at least one"),
            (([t()],), ValueError, "dim 0"),
        ],
    ),
    "gather": Record(
        lambda x, dim, index: x[_places(dim, index)],
        ALL,
        [
            (t(5, 37), 1, t(5, 20, dtype="i8", below=37)),
            (t(4, 9, 3), -3, t(7, 8, 3, dtype="i1", below=4)),
            (t(9), 0, t(20, dtype="u4", below=9)),
            (t(3, 3), 0, t(0, 3, dtype="i4")),
        ],
        [
            ((t(2, 3), 0, t(2, 4, dtype="i8")), ValueError, r"\(2, 3\) with shape \(2, 4\)"),
            ((t(2), 0, t(2)), TypeError, "index"),
            ((t(2), 0, t(50, dtype="i8", below=9)), IndexError, "out of range"),
        ],
    ),
    "scatter_add": Record(
        scatter_add,
        ALL,
        [
            (t(5, 37), 0, t(9, 37, dtype="i8", below=5), t(9, 37)),
            (t(4, 9), 1, t(3, 50, dtype="i4", below=9), t(4, 51)),
            (t(3), 0, t(0, dtype="u1"), t(0)),
        ],
        [
            (
                (t(2), 0, t(3, dtype="i8"), t(2)),
                ValueError,
                r"\(2,\), is smaller than the index, \(3,\)",
            ),
            ((t(2), 0, t(50, dtype="i8", below=9), t(50)), IndexError, "out of range"),
        ],
    ),
    "matmul": Record(
        lambda a, b: widely(np.matmul)(
            a.astype(np.result_type(a, b)), b.astype(np.result_type(a, b))
        ),
        ALL,
        PRODUCTS,
        [
            ((t(2, 3), t(4, 2)), ValueError, r"\(2, 3\) and \(4, 2\)"),
            ((t(), t(1)), ValueError, r"\(\) and \(1,\)"),
            ((t(2, 1, 1), t(3, 1, 1)), ValueError, r"\(2, 1, 1\), \(3, 1, 1\)"),
        ],
        rounds=True,
    ),
    "conv1d": Record(
        widely(convolution),
        FLOATS[-2:],
        [(t(2, 4, 40), t(6, 4, 3), t(6), 1, 1), (t(2, 30, 6), t(4, 3, 5), None, 2, 3, 2, 2, True)],
        [((t(2, 4), t(6, 4, 3)), ValueError, r"rank 3, not \(2, 4\)")],
        rounds=True,
    ),
    "conv2d": Record(
        widely(convolution),
        (*FLOATS, om.int8, om.complex64),
        [
            (t(1, 2, 3, 5), t(3, 2, 3, 3), t(3), 1, 1),
            (t(2, 3, 9, 11), t(7, 3, 3, 3), t(7), 1, 1),
            (t(1, 12, 13, 8), t(70, 8, 3, 2), t(70), (2, 1), (1, 0), (1, 3), 1, True),
            (t(2, 6, 8, 8), t(9, 2, 3, 3), None, 2, 2, 2, 3),
            (t(1, 5, 7, 20), t(5, 1, 3, 3), None, 1, 1, 1, 5),
            (t(0, 3, 4, 4), t(2, 3, 1, 1)),
        ],
        [
            ((t(1, 3, 4, 4), t(2, 2, 1, 1)), ValueError, "to 3 channels in 1 groups"),
            ((t(1, 3, 4, 4), t(2, 3, 5, 1)), ValueError, r"window of \(5, 1\) in \(4, 4\)"),
            ((t(1, 3, 4, 4), t(2, 3, 1, 1), t(3)), ValueError, r"bias of shape \(2,\)"),
            (
                (t(1, 3, 4, 4), t(2, 3, 1, 1), None, 0),
                ValueError,
                "stride of at least 1, for all axes",
            ),
        ],
        rounds=True,
    ),
    "max_pool2d": Record(
        widely(pooling(np.max, lowest)),
        (*FLOATS, om.int8, om.uint8, om.int64),
        [(t(2, 3, 9, 40), 3, 2, 1), (t(2, 9, 8, 20), (2, 3), None, 0, True)],
        [((t(1, 1, 4, 4), 2, 1, 2), ValueError, "at most half"), ((t(4), 2), ValueError, "rank 4")],
    ),
    "avg_pool2d": Record(
        widely(pooling(np.mean, lambda _: 0)),
        (*FLOATS, om.int16),
        [(t(2, 3, 9, 40), 3, 2, 1), (t(2, 9, 8, 20), (2, 3), 1, (1, 0), True)],
        [((t(1, 1, 4, 4), 5), ValueError, "cannot fit a window")],
        rounds=True,
    ),
    "cdist": Record(
        widely(cdist),
        (*FLOATS, om.int16),
        [
            (t(9, 20), t(70, 20)),
            *((t(2, 1, 9, 5), t(3, 11, 5), p) for p in (1.0, 3.0, math.inf)),
            (t(3, 0), t(2, 0), math.inf),
        ],
        [((t(2, 3), t(2, 4)), ValueError, r"\(2, 3\) and \(2, 4\)")],
        rounds=True,
    ),
    "attention": Record(
        widely(attention),
        FLOATS,
        [
            (t(2, 19, 8), t(2, 23, 8), t(2, 23, 5)),
            (t(300, 8), t(200, 8), t(200, 5), True),
            (t(130, 8), t(300, 8), t(300, 5), True),
            (t(2, 3, 1, 200), t(1, 150, 200), t(2, 1, 150, 70), False, 0.01),
            (t(3, 8), t(0, 8), t(0, 5)),
            (t(0, 8), t(3, 8), t(3, 5)),
            (t(2, 1024), t(3, 1024), t(3, 1024), False, 0.001),
        ],
        [
            ((t(2, 3), t(2, 4), t(2, 3)), ValueError, r"\(2, 3\), \(2, 4\) and \(2, 3\)"),
            ((t(3), t(3), t(3)), ValueError, "shapes"),
            ((t(1, 2000), t(1, 2000), t(1, 1)), ValueError, "up to 1024"),
        ],
        rounds=True,
    ),
}


def realised(value, dtype, random):
    if isinstance(value, T):
        dtype = np.dtype(value.dtype or dtype)
        if value.is_fraction:
            return np.asarray(random.uniform(0, 0.99, value.shape)).astype(dtype)
        if value.below:
            return random.integers(
                -value.below * (dtype.kind == "i"), value.below, value.shape, dtype
            )
        numbers = random.normal(size=value.shape) + (
            1j * random.normal(size=value.shape) if dtype.kind == "c" else 0
        )
        return np.asarray(
            np.asarray(numbers * 3).astype(int) if dtype.kind in "iub" else numbers
        ).astype(dtype)
    if isinstance(value, list):
        return [realised(item, dtype, random) for item in value]
    return value
