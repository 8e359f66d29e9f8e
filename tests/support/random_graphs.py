"""Random graphs, fused, unfused and eager: `python -m support.random_graphs FIRST COUNT [DEVICE]`.

Their values are small multiples of a power of two, so that sums are exact in any order. Every
other seed gives a reduction of rank 1 to 5 instead, which is checked against NumPy.
"""

import operator
import sys
from functools import partial

import numpy as np

import opsmith as om
from opsmith import library
from support import fuzz
from support import graph_operators as ops
from support.fuzzing import graph_reductions
from support.fuzzing.dice import Dice

_DTYPES = [om.float32] * 4 + [om.int32, om.float64, om.float16, om.int8]
_UNARY = [
    *[ops.leaky, ops.clipped, ops.twice_stored, ops.flat_ramp, ops.checkered, ops.blur],
    *[ops.inner_difference, ops.bordered, ops.mirrored, ops.scattered_transpose, ops.every_other],
    *[ops.first_column, ops.centred, ops.less_next_row, ops.less_total, ops.smeared, ops.halves],
    *[
        ops.self_indexed,
        ops.padded,
        ops.cropped,
        library.relu,
        library.transpose,
        operator.neg,
        abs,
    ],
    *[partial(library.sum, dim=dim, keep_dim=True) for dim in (0, 1, None)],
    *[partial(library.cumsum, dim=dim) for dim in (0, 1)],
    *[partial(library.cast, dtype=dtype) for dtype in (om.float32, om.float16, om.int32)],
    *[partial(library.reshape, shape=shape) for shape in [(1, -1), (-1, 1)]],
    *[lambda x: x * 0.5, lambda x: 3 - x, lambda x: x + 1, lambda x: x % 4],
    partial(ops.below, limit=12),
]
_BINARY = [
    *[operator.add, operator.sub, library.add, library.subtract] * 2,
    lambda a, b: ops.clipped(a) * library.cast(ops.clipped(b), om.int8),
    lambda a, b: library.where(a, b, a),
    lambda a, b: library.concatenate([a, b], 0),
    *[ops.add_into, ops.fill_mirrored],
]


class RandomGraph:
    def __init__(self, seed):
        self.random = Dice(seed)
        pick = self.random.choice
        rows, columns = pick([1, 2, 5, 9, 20]), pick([1, 3, 8, 19, 70])
        self.sizes = {"rows": rows, "columns": columns}
        down, across = (pick([name, name, size]) for name, size in self.sizes.items())
        shapes = [
            (down, across),
            *(pick([(down, across), (1, across), (down, 1)]) for _ in range(2)),
        ]
        self.types = [om.TensorType(pick(_DTYPES), shape) for shape in shapes]
        self.weight = self.array((1, columns if isinstance(across, int) else 1), om.float32)
        self.steps = []
        values = self.start(self.inputs())
        for _ in range(self.random.randrange(2, 11)):
            self.extend(values)
        self.results = [
            -1,
            *(self.random.randrange(len(values)) for _ in range(pick([0, 0, 1, 2]))),
        ]

    def array(self, shape, dtype):
        return self.random.numbers.integers(-4, 5, shape).astype(dtype)

    def inputs(self):
        shapes = ([self.sizes.get(n, n) for n in type.shape] for type in self.types)
        return [
            self.array(shape, type.dtype) for shape, type in zip(shapes, self.types, strict=True)
        ]

    def start(self, inputs):
        is_graph = isinstance(inputs[0], om.Value)
        return [om.ops.constant(self.weight) if is_graph else self.weight, *inputs[::-1]]

    def extend(self, values):
        count = self.random.choice([1, 1, 2])
        function = self.random.choice(_UNARY if count == 1 else _BINARY)
        places = [max(len(values) - 1 - int(self.random.expovariate(0.7)), 0) for _ in range(count)]
        if function in (ops.add_into, ops.fill_mirrored) and not places[0]:
            return
        shapes = [values[k].shape for k in places]
        if function is ops.fill_mirrored and shapes[0] != shapes[1]:
            return
        try:
            self.apply(function, places, values)
        except ValueError:
            return
        except AssertionError:
            values.append(values[places[0]].copy())
        self.steps.append((function, places))

    def apply(self, function, places, values):
        result = function(*(values[k] for k in places))
        values += result if isinstance(result, tuple) else [] if result is None else [result]

    def run(self, *inputs):
        values = self.start(inputs)
        for function, places in self.steps:
            self.apply(function, places, values)
        return [values[k] for k in self.results]


def outcome(function, inputs):
    try:
        results = function(*inputs)
    except AssertionError as error:
        if "too large" not in str(error):
            raise
        return None
    return [*(results if isinstance(results, tuple | list) else [results]), *inputs]


def check(seed, folder=None, device="cpu"):
    """Gives "fused" if that saved a launch, "equal" if not, or "raised"."""
    with np.errstate(all="ignore"):
        case = RandomGraph(seed)
        inputs = case.inputs()
        expected = outcome(case.run, [x.copy() for x in inputs])
    expected = expected and [np.array(x) for x in expected]
    graph = om.Graph("random", forward=case.run, input_types=case.types)
    fused, unfused = (om.InferenceSession(device, fuse=on).compile(graph) for on in (True, False))
    found = outcome(fused, list(map(case.random.laid_out, inputs)))
    plain = outcome(unfused, [x.copy() for x in inputs])
    assert (found is None) == (plain is None), fused.explain()
    if expected is None:  # the graph may have dropped the node that raises
        return "raised"
    for results in found, plain:
        for got, wanted in zip(results, expected, strict=True):
            assert got.dtype == wanted.dtype
            np.testing.assert_array_equal(got, wanted, fused.explain(), strict=True)
    return "fused" if fused.launch_count < unfused.launch_count else "equal"


def check_either_kind(seed, folder=None, device="cpu"):
    return (graph_reductions.check if seed % 2 else check)(seed, folder, device)


if __name__ == "__main__":
    sys.exit(fuzz.main(*sys.argv[1:], check=check_either_kind))
