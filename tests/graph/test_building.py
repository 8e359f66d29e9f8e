"""Adding nodes: types, names, constants, Python's operators and what is shown."""

import inspect
import operator
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import graph_operators as ops
from support.graphs import compiled, inputs_for, typed
from support.operators import add_one

import opsmith as om
from opsmith import library

GRID = typed("batch", 4)
OFFSET = 1


@om.op
def shifted(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = x[i] + OFFSET
    return out


@om.op(name="count_values")
def histogram(counts: om.MutableTensor, x: om.Tensor, by: om.Const[int] = 1):
    for i in om.foreach(x.shape):
        om.atomic_add(counts, x[i], by)


def test_types_follow_the_nodes():
    with om.Graph("net", input_types=[GRID, typed(4, "wide")]) as graph:
        x, w = graph.inputs
        assert (x @ w).type == typed("batch", "wide")
        assert library.argmax(x, 1, True).type == typed("batch", 1, dtype=om.int64)
        assert library.concatenate([x, x]).shape == ("(2*batch)", 4)
        assert library.reshape(x, (-1, 2, 2)).shape == ("batch", 2, 2)
        assert [v.shape for v in library.topk(x, 2)] == [("batch", 2)] * 2
        assert (x.dtype, x.ndim) == (om.float32, 2)


@pytest.mark.parametrize(
    ("add", "kind", "message"),
    [
        (lambda x: x + np.ones(3, np.float32), ValueError, r"\(batch, 4\) and \(3,\) cannot be"),
        (lambda x: x @ np.ones((5, 2), np.float32), ValueError, "cannot multiply shapes"),
        (lambda x: library.softmax(library.cast(x, om.int8)), TypeError, "does not take int8"),
        (lambda x: library.softmax(x, 2), ValueError, "dim 2 is out of range"),
        (lambda x: add_one(x, x), TypeError, "too many positional"),
        (lambda x: library.add(x, "2"), TypeError, "`b` must be a tensor, got str"),
        (lambda x: ops.leaky(x, x), TypeError, r"`slope` must be a float, got .*\[batch, 4\]"),
        (lambda x: ops.leaky(x, library.sum(x)), TypeError, "a scalar is a constant or an input"),
        (lambda x: ops.add_into(np.ones((1, 4), np.float32), x), ValueError, "read-only"),
        (lambda x: ops.checkered(library.sum(x, 0)), om.CompileError, "rank 1|out of range"),
        (lambda x: om.ops.custom("shifted", [x], [typed("batch", 5)]), TypeError, "declared"),
        (lambda x: om.ops.custom("shifted", [x], [typed(3, 4)]), TypeError, "declared"),
        (lambda x: om.ops.custom("shifted", [x], [GRID, GRID]), TypeError, "declared"),
        (lambda x: om.ops.custom("count_values", [x]), TypeError, "give out_types="),
        (lambda x: om.ops.custom("count_values", [x], [typed("k")]), ValueError, "'k' is no size"),
        (lambda x: library.cast(x, om.int8) + 300, OverflowError, "300 does not fit in int8"),
    ],
)
def test_a_mistake_is_raised_by_the_line_that_adds_the_node(add, kind, message):
    with om.Graph("net", input_types=[GRID]) as graph:
        with pytest.raises(kind, match=message) as raised:
            add(graph.inputs[0])
        assert str(raised.value).endswith(f"added at {__file__}:{add.__code__.co_firstlineno}")
        graph.output(add_one(graph.inputs[0]))
    assert om.InferenceSession("cpu").compile(graph)(np.ones((1, 4), np.float32)).sum() == 8


def test_misuse():
    other = om.Graph("other", input_types=[GRID]).inputs[0]
    with om.Graph("net", input_types=[GRID]) as graph:
        (x,) = graph.inputs
        for attempt, kind, message in [
            (lambda: x + other, ValueError, "different graphs"),
            (lambda: graph.output(other), ValueError, "another graph"),
            (lambda: graph.output(3), TypeError, "must be a graph value"),
            (lambda: bool(x), TypeError, "no elements until"),
            (lambda: x[0], TypeError, "no elements until"),
            (lambda: add_one(x, device="cpu"), TypeError, "no meaning in a graph"),
            (lambda: om.InferenceSession().compile(graph), ValueError, "graph.output"),
            (lambda: om.Graph("g", input_types=[(2, 3)]), TypeError, "om.TensorType"),
            (lambda: om.ops.constant(1.5, om.int32), ValueError, "cannot hold 1.5"),
            (lambda: om.ops.constant(300, om.uint8), ValueError, "cannot hold 300"),
            (lambda: om.ops.constant("1"), TypeError, "om.ops.constant"),
            (lambda: om.ops.custom("relu", x), TypeError, "must be a list"),
            (lambda: add_one.infer(GRID), TypeError, "symbolic"),
        ]:
            with pytest.raises(kind, match=message):
                attempt()
        graph.output(x)
        with pytest.raises(ValueError, match="is finished"):
            add_one(x)


def test_an_unknown_name_suggests_the_nearest():
    graph = om.Graph("net", lambda x: add_one(om.ops.custom("sofmax", [x])[0]), [GRID])
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(ValueError, match=rf"(?s)Did you mean 'softmax'\?.*{__file__}:{line}"):
        om.InferenceSession().compile(graph)


def test_consts_and_results_that_the_graph_allocates():
    def forward(x):
        types = [typed(4, dtype=om.int32)]
        return om.ops.custom("count_values", [x], types, consts={"by": 2})

    model = compiled(forward, typed("n", dtype=om.int64))
    for _ in range(2):
        assert model(np.array([3, 0, 3])).tolist() == [2, 0, 0, 4]


def test_a_computed_size_is_checked_against_out_types_by_plan():
    def forward(x):
        return om.ops.custom(ops.every_other, [x], [typed("rows", 2)])[0] + np.float32([1, 2])

    model = compiled(forward, typed("rows", "n"))
    assert model(np.zeros((1, 5), np.float32)).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match=r"gives float32\[1, 3\], but .* float32\[rows, 2\]"):
        model(np.zeros((1, 6), np.float32))


def test_constants_and_globals_are_frozen(monkeypatch):
    weight = np.ones(4, np.float32)
    with om.Graph("net", input_types=[GRID]) as graph:
        first = shifted(graph.inputs[0]) * weight
        monkeypatch.setitem(globals(), "OFFSET", 10)
        graph.output(first, shifted(graph.inputs[0]))
    monkeypatch.setitem(globals(), "OFFSET", 100)
    weight[:] = 0
    model, x = om.InferenceSession("cpu").compile(graph), np.zeros((2, 8), np.float32)
    for given in x[:, :4].copy(), x[:, ::2]:  # the second is traced anew
        assert [set(result.flat) for result in model(given)] == [{1}, {10}]


@pytest.mark.parametrize("name", "add sub mul truediv floordiv mod pow gt ne".split())
def test_arithmetic_is_numpys(name):
    function, types = getattr(operator, name), [typed("n"), typed("n", dtype=om.int16)]

    def forward(x, k):
        mixed = function(x, k), function(np.float64(2), x), function(np.int8([3]), k)
        return *mixed, function(x, 2), function(1.5, x), function(k, 3), function(k, 0.5)

    x, k = np.float32([0.5, 2.25, 7]), np.int16([1, 2, 3])
    for got, expected in zip(compiled(forward, *types)(x, k), forward(x, k), strict=True):
        np.testing.assert_allclose(got, expected, 1e-6, strict=True)


COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


@pytest.mark.parametrize(
    ("x", "number"),
    [
        (np.uint8([0, 255]), 256),
        (np.uint8([0, 255]), -1),
        (np.int64([-(2**63), 2**63 - 1]), 2**63),
        (np.uint64([0, 2**64 - 2, 2**64 - 1]), 2**64 - 1),
        (np.int32([-5, 5]), -(10**30)),
        (np.int32([2**24, 2**24 + 1, 2**24 + 2]), 2.0**24 + 1),
        (np.float16([65504, np.inf, np.nan]), 70000),
        (np.float32([2**24, 2**25]), 2**24 + 1),
        (np.int64([-1, 2**63 - 2, 2**63 - 1]), np.uint64(2**63 - 1)),
    ],
)
def test_comparisons_with_numbers_are_numpys(x, number):
    def forward(x):
        return [f(*pair) for f in COMPARISONS for pair in [(x, number), (number, x)]]

    with np.errstate(over="ignore"):
        expected = forward(x)
    np.testing.assert_array_equal(compiled(forward, typed("n", dtype=x.dtype))(x), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_comparisons_with_sizes_and_int_inputs_are_exact(dtype):
    def forward(x, number):
        return x < number, number <= x, x == number, x < x.shape[0]

    x = np.resize(np.array([0, 44, np.iinfo(dtype).max], dtype), 300)
    model = compiled(forward, typed("n", dtype=dtype), int)
    for number in -1, 44, 300, 2**63 - 1:
        np.testing.assert_array_equal(model(x, number), forward(x, number))


def test_sizes_and_plain_scalar_inputs_are_weak():
    def forward(x, scale, count):
        return x / x.shape[0], scale * x, library.cast(x, om.int8) + count, 2 - scale

    model, x = compiled(forward, typed("n"), float, int), np.float32([2, 4])
    expected = x / 2, 0.5 * x, x.astype(np.int8) + 3, np.array(1.5)
    for got, wanted in zip(model(x, 0.5, 3), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    with pytest.raises(OverflowError, match="300 does not fit in int8"):
        model(x, 0.5, 300)


def test_unary_operators_and_products():
    def forward(x):
        return abs(-x), +x, np.ones((2, 3), np.float32) @ x, x * 1j, x * om.ops.constant(2.0)

    (x,) = inputs_for([typed(3, 2)])
    results = abs(x), x, np.ones((2, 3), np.float32) @ x, x * 1j, x * 2.0
    for got, expected in zip(compiled(forward, typed(3, 2))(x), results, strict=True):
        np.testing.assert_allclose(got, expected, 1e-6, strict=True)


def test_the_listing_and_the_pictures():
    odd = om.op(name="<b>&")(add_one.__wrapped__)
    graph = om.Graph("a<b", lambda x: library.sum(odd(x) * np.ones(4, np.float32), dim=1), [GRID])
    assert re.sub(r"  # test_building.py:\d+", "", str(graph)).splitlines() == [
        "graph a<b(x: float32[batch, 4])",
        "  #0: float32[4] = constant",
        "  %0: float32[batch, 4] = <b>&(x)",
        "  %1: float32[batch, 4] = multiply(%0, #0)",
        "  %2: float32[batch] = sum(%1, dim=1)",
        "  output %2",
    ]
    for shown, frames in (graph, []), (om.InferenceSession("cpu").compile(graph), ["launch 1"]):
        texts = list(ElementTree.fromstring(shown._repr_svg_()).itertext())
        assert {"a<b", "x", "<b>&", "multiply", "sum", "float32[batch]"} <= set(texts)
        assert [text for text in texts if "launch" in text] == frames
