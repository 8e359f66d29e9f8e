"""What fuses, what must not, and what fusion keeps."""

import re

import numpy as np
import pytest
from support import graph_operators as ops
from support.graphs import compiled, inputs_for, typed
from support.operators import add_one

import opsmith as om
from opsmith import library

GRID, ROW = typed("rows", "n"), typed("n")


@om.op
def product(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for i, j in om.foreach(out.shape):
        out[i, j] = om.sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
    return out


@om.op
def flat_row_sums(x: om.Tensor):
    (m, n), flat = x.shape, om.reshape(x, -1)
    out = om.empty(m, x.dtype)
    for i in om.foreach(m):
        out[i] = om.sum(flat[i * n + j] for j in om.foreach(n))
    return out


@om.op
def flat_writes(x: om.Tensor):
    m, n = x.shape
    out = om.empty(m * n, x.dtype)
    for i, j in om.foreach((m, n)):
        out[i * n + j] = om.sum(x[i, k] for k in om.foreach(j))
    return om.reshape(out, (m, n))


def diamond(x):
    shared = library.silu(x)
    return library.relu(shared) * ops.leaky(shared - 1)


def with_residual(x, y):
    return library.rms_norm(total := x + y), total


def heads(x, bias):
    return library.transpose(library.reshape(x + bias, (None, 2, 4)), (1, 0, 2))


# Each with its launches and its inputs. On arrays, it is its own reference.
CASES = {
    "chain": (lambda x: add_one(ops.clipped(ops.leaky(library.gelu(x)))), 1, GRID),
    "diamond": (diamond, 1, GRID),
    "bias": (lambda x, bias: library.gelu(x + bias), 1, GRID, ROW),
    "into a norm": (lambda x, y: library.layer_norm(x + y), 1, GRID, GRID),
    "stored on the way into a norm": (with_residual, 1, GRID, GRID),
    "costly, into a softmax": (lambda x: library.softmax(library.gelu(x)), 1, GRID),
    "around a softmax": (lambda x, mask: library.softmax(x * 0.5 + mask) - 1, 1, GRID, ROW),
    "around a total": (lambda x: library.sum(x * x) ** 0.5, 1, GRID),
    "around a column sum": (lambda x: add_one(library.sum(abs(x), 0)), 1, GRID),
    "after a user's product": (lambda a, b: library.relu(product(a, b)), 1, GRID, typed("n", 5)),
    "into a stencil": (lambda x: ops.inner_difference(add_one(x)) * 2, 1, GRID),
    "a stencil of fixed size": (lambda x: ops.blur(ops.checkered(x)), 1, typed(7, 9)),
    "after zeros": (lambda x: add_one(ops.bordered(x)), 1, GRID),
    "flat and not": (lambda x: ops.mirrored(ops.flat_ramp(add_one(x))), 1, GRID),
    "read by flat indices": (lambda x, bias: flat_row_sums(x + bias), 1, GRID, ROW),
    "written by flat indices": (lambda x, bias: flat_writes(x) + bias, 1, GRID, ROW),
    "views": (heads, 1, typed("rows", 8), typed(8)),
    "several results": (lambda x: (y := add_one(x), library.relu(y), -y), 1, GRID),
    "both results of one": (lambda x: library.subtract(*ops.halves(x)), 1, GRID),
    "a costly broadcast": (lambda x, bias: x + library.gelu(bias), 2, GRID, ROW),
    "costly, into a stencil": (lambda x: ops.blur(library.gelu(x)), 2, GRID),
    "costly, into a product": (lambda a, b: product(library.silu(a), b), 2, GRID, typed("n", "m")),
    "costly, after a scan": (lambda x: library.gelu(library.cumsum(x, 1)), 2, GRID),
    "after a loop that rewrites": (lambda x: add_one(ops.smeared(x)), 2, GRID),
}


@pytest.mark.parametrize("name", CASES)
def test_launches(name, device, portable):
    forward, launches, *types = CASES[name]
    model, inputs = compiled(forward, *types, device=device), inputs_for(types, rows=37, n=70)
    assert model.launch_count == launches or device != "cpu", model.explain()
    results = model(*inputs), forward(*inputs)
    for got, expected in zip(*(r if isinstance(r, tuple) else [r] for r in results), strict=True):
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, 2e-5, 2e-5)


def test_it_can_be_switched_off():
    assert [compiled(diamond, GRID, fuse=on).launch_count for on in (True, False)] == [1, 5]


def test_a_diamond_computes_its_top_once():
    text = compiled(diamond, GRID).source()
    assert text.count("= load") == len(set(re.findall(r"(%\d+): float32 = sigmoid", text))) == 1


@pytest.mark.parametrize("dtype", [om.float16, om.bfloat16, om.float32, om.int8])
def test_each_operator_still_rounds(dtype, device, portable):
    types = [typed("n", dtype=dtype)] * 3
    a, b, c = (x * x.dtype.type(9) for x in inputs_for(types, n=999))
    model = compiled(lambda a, b, c: (a * b + c) // 3, *types, device=device)
    assert model.launch_count == 1
    unfused = compiled(lambda a, b, c: a * b + c, *types, device=device)(a, b, c)
    np.testing.assert_array_equal(unfused, a * b + c, strict=True)
    np.testing.assert_array_equal(model(a, b, c).astype(float), ((a * b + c) // 3).astype(dtype))


def test_a_product_is_rounded_before_a_sum_takes_it():
    x = np.full(2, 1 + 2.0**-12, np.float32)
    model = compiled(lambda a, b: library.sum(a * b), ROW, ROW)
    assert model(np.resize(x, 128), np.repeat([x[0], -x[0]], 64)) == 0


def test_strict_and_other_operators_keep_their_own_rules():
    def multiply_add(x: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.shape):
            out[i] = x[i] * x[i] - 1
        return out

    strict, loose = om.op(strict=True)(multiply_add), om.op(multiply_add)
    (x,) = inputs_for([ROW], n=999)
    np.testing.assert_array_equal(compiled(lambda x: strict(loose(x)), ROW)(x), strict(loose(x)))


def test_checks_are_kept_even_where_no_element_is_read(device, portable):
    model = compiled(lambda x: ops.first_column(ops.below(x, 5)), GRID, device=device)
    assert model.launch_count == 1
    x = np.zeros((3, 40), np.float32)
    assert model(x).shape == (3, 1)
    x[1, 33] = 5
    with pytest.raises(AssertionError, match="too large") as raised:
        model(x)
    check, node = raised.value.__notes__
    assert raised.value.args == ("too large",) and "graph_operators.py" in check
    assert re.search(r"in %0 = below, added at .*test_fusion.py:\d+$", node)


def test_an_index_error_names_its_own_operator(device, portable):
    table = np.arange(12, dtype=np.float32).reshape(6, 2)
    model = compiled(lambda i: library.take(table, i + 1) * 2, typed("n", dtype=int), device=device)
    assert model.launch_count == 1
    assert model(np.array([4, -1])).tolist() == [[20, 22], [0, 2]]
    with pytest.raises(IndexError, match=r"(?s)index 6 is .*\(6, 2\).*movement.py.*%1 = take"):
        model(np.array([0, 5]))


def test_elements_that_are_never_written_do_not_stop_their_reader():
    @om.op
    def only_positive(x: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.shape):
            if x[i] > 0:
                out[i] = x[i]
        return out

    model = compiled(lambda x: library.where(library.relu(x), only_positive(x), -x), ROW)
    (x,) = inputs_for([ROW], n=99)
    np.testing.assert_array_equal(model(x), abs(x))


def test_updates_keep_their_order(device, portable):
    def forward(state, x):
        before, doubled = add_one(state), x * 2
        ops.add_into(state, doubled)
        ops.add_into(doubled, doubled)
        return before + add_one(state), doubled, x * 2

    state, x = np.ones(40, np.float32), np.full(40, 3, np.float32)
    results = compiled(forward, ROW, ROW, device=device)(state, x)
    assert [set(r.tolist()) for r in (*results, state, x)] == [{10}, {12}, {6}, {7}, {3}]


def test_common_dead_and_constant_nodes():
    weight = np.arange(6, dtype=np.float32).reshape(3, 2)

    def forward(x):
        library.gelu(x)
        scale = library.sum(om.ops.constant(weight) * 2, 1)
        return library.softmax(x) * scale + library.softmax(x)

    model, x = compiled(forward, typed(3), fuse=False), np.zeros(3, np.float32)
    assert model.launch_count == 3
    np.testing.assert_allclose(model(x), [1, 11 / 3, 19 / 3], 1e-6)
    for heading, name in ("Folded", "sum"), ("The same", "softmax"), ("Not needed", "gelu"):
        assert re.search(rf"{heading}.*(\n    .*)*= {name}", model.explain())


def test_weights_are_packed_once():
    weight, x = inputs_for([typed(70, 33), typed("rows", 70)])
    model = compiled(lambda x: x @ weight, typed("rows", 70))
    assert "0 B of workspace" in model.explain()
    for given in x, x[::-1]:
        np.testing.assert_allclose(model(given), given @ weight, 1e-4, 1e-3)


def test_a_long_chain_is_cut_into_groups():
    def forward(x):
        for step in range(40):
            x = add_one(x) - float(step)
        return x

    model = compiled(forward, ROW)
    assert model.launch_count == 3 and model(np.zeros(2, np.float32)).tolist() == [-740, -740]


@om.op
def resized(x: om.Tensor, times: om.Const[int], more: om.Const[int]):
    out = om.empty(x.size * times + more, x.dtype)
    for i in om.foreach(out.size):
        out[i] = x[i % x.size]
    return out


def test_a_size_that_comes_back_to_its_symbol():
    model = compiled(lambda x: library.sum(resized(resized(x, 1, 1), 1, -1)), ROW)
    assert model(np.float32([1, 2, 4])) == 7


def test_a_name_cannot_pass_for_a_computed_size():
    @om.op
    def twice(x: om.Tensor, unused: om.Tensor):
        return resized(x, 2, 0)

    def forward(x, y):
        doubled = twice(x, y)
        assert doubled.shape != y.shape
        return library.matmul(doubled, y)

    model = compiled(forward, ROW, typed("2*n"))
    assert model(np.float32([1]), np.float32([2, 3])) == 5
    with pytest.raises(ValueError, match="cannot multiply"):
        model(np.ones(6, np.float32), np.ones(2, np.float32))


def test_an_offset_that_data_shifts():
    @om.op
    def warp(x: om.Tensor, shift: om.Tensor):
        out = om.empty_like(x)
        for i in om.foreach(x.size):
            out[i] = x[i + shift[i]]
        return out

    model = compiled(lambda x, shift: -warp(x, shift), ROW, typed("n", dtype=int))
    assert model(np.float32([1, 2, 3]), np.array([2, 0, -1])).tolist() == [-3, -2, -2]
