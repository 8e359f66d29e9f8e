"""An operator that another calls follows the rules of an eager call."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from support.operators import assert_equal

import opsmith as om


@om.op
def aliases(x: om.Tensor):
    out = om.zeros_like(x)
    return [out, out[:3], out, om.broadcast_to(out[:1], (4,)), x]


def test_each_result_is_a_writable_tensor_of_its_own(everywhere):
    @om.op
    def numbered(x: om.Tensor):
        results = aliases(x)
        assert isinstance(results, tuple)
        for k, result in enumerate(results):
            result[k % 2] = k + 10
        return results

    x = np.ones(5, np.int32)
    expected = aliases(x)
    for k, result in enumerate(expected):
        result[k % 2] = k + 10
    for got, wanted in zip(numbered(x), expected, strict=True):
        assert_equal(got, wanted)
    assert_equal(x, np.ones(5, np.int32))


@om.op
def fill_both(a: om.MutableTensor, b: om.MutableTensor):
    for i in om.foreach(a.shape):
        a[i] = 1
    for i in om.foreach(b.shape):
        b[i] += 2


def slices(x, a, b, c, d, e, f):
    return x[a::b, c:], x[d::e, :f]


def row_and_column(x, a, b, c, d, e, f):
    return x[a, c::b], x[d::e, f]


def reshaped(x, a, b, c, d, e, f):
    reshape = np.reshape if isinstance(x, np.ndarray) else om.reshape
    return reshape(x[:, ::2], (-1,))[a::b], x[d::e, c : c + f]


@om.op
def fill_views(x: om.MutableTensor, views: om.Const[Callable], numbers: om.Tensor):
    a, b, c, d, e, f = numbers
    fill_both(*views(x, int(a), int(b), int(c), int(d), int(e), int(f)))


@om.op
def fill_slices(x: om.MutableTensor, a: int, b: int, c: int, d: int, e: int, f: int):
    fill_both(*slices(x, a, b, c, d, e, f))


def expect_eager_outcome(call, views, numbers, layout):
    """Element numbers tell which ones each view has, even where NumPy reshapes with a copy."""
    first, second = (set(view.flat) for view in views(np.arange(20).reshape(4, 5), *numbers))
    x = layout(np.zeros((4, 5), np.int64))
    if first & second:
        with pytest.raises(
            ValueError, match="fill_both: `b` and `a` are both written, but overlap"
        ):
            call(x)
    else:
        call(x)
        assert x.ravel().tolist() == [(k in first) + 2 * (k in second) for k in range(20)]


NUMBERS = list(itertools.product((0, 3), (1, 2, -3), (0, 2, 4), (0, 1), (2, -1, 3), (0, 2, 3)))


@pytest.mark.parametrize("layout", [np.array, lambda x: np.asfortranarray(x)[::-1]])
@pytest.mark.parametrize("views", [slices, row_and_column, reshaped])
def test_written_views_are_refused_exactly_if_they_share_an_element(views, layout):
    for numbers in NUMBERS:
        given = np.array(numbers)
        expect_eager_outcome(lambda x, n=given: fill_views(x, views, n), views, numbers, layout)


def test_plan_tests_the_overlap_of_views_that_follow_from_scalars(everywhere):
    for numbers in NUMBERS[::7]:
        expect_eager_outcome(lambda x, n=numbers: fill_slices(x, *n), slices, numbers, np.array)
    with pytest.raises(ValueError, match="overlap"):
        fill_slices.infer(np.zeros((4, 5)), 0, 1, 0, 0, 1, 1)


@pytest.mark.parametrize(
    ("inner_type", "outer_type", "fitting", "beyond"),
    [
        (om.int8, int, [-128, 127], [-129, 128, 300]),
        (om.uint32, om.int32, [0, 2**31 - 1], [-1]),
        (int, om.uint64, [2**63 - 1], [2**63]),
        (om.uint64, int, [2**63 - 1], [-1]),
    ],
)
def test_an_integer_must_fit_its_parameter(everywhere, inner_type, outer_type, fitting, beyond):
    @om.op
    def inner(k: inner_type):
        return om.full((), k, om.int64)

    @om.op
    def outer(n: outer_type):
        return inner(n)

    assert [outer(n) for n in fitting] == fitting
    for n in beyond:
        with pytest.raises(ValueError, match=rf"inner: `k` must fit in \w+, got {n}"):
            outer(n)


def test_a_scalar_may_come_from_data_or_from_a_tensor_of_rank_0(everywhere):
    @om.op
    def inner(k: om.uint8, by: float):
        return om.full((), k / om.float64(by), om.float64)

    @om.op
    def outer(x: om.Tensor):
        return inner(x[0], om.full((), 4.0, om.float32))

    assert outer(np.array([255])) == 63.75
    with pytest.raises(ValueError, match="`k` must fit in uint8, got 256"):
        outer(np.array([256]))


class Step(NamedTuple):
    function: Callable
    times: int


@om.op
def stepped(x: om.Tensor, step: om.Const[Step | Callable]):
    out = om.empty_like(x)
    for i in om.foreach(x.shape):
        out[i] = step.function(x[i]) * step.times if isinstance(step, tuple) else step(x[i])
    return out


def test_functions_that_an_operator_defines_are_arguments(everywhere):
    @om.op
    def outer(x: om.Tensor, shift: int):
        def shifted(value):
            return value + shift

        return stepped(stepped(x, lambda value: shifted(value) * 2), Step(shifted, 3))

    assert_equal(outer(np.arange(3), 10), ((np.arange(3) + 10) * 2 + 10) * 3)


def test_such_a_function_may_capture_a_tensor_that_the_callee_leaves_alone(everywhere):
    @om.op
    def update(x: om.MutableTensor, function: om.Const[Callable]):
        for i in om.foreach(x.shape):
            x[i] = function(x[i])

    @om.op
    def outer(x: om.MutableTensor, updates: om.Const[bool]):
        def first():
            return x[0]

        return (update if updates else stepped)(x, lambda value: value + first() * x.size)

    assert outer(np.ones(2), False).tolist() == [3, 3]
    with pytest.raises(om.CompileError, match="`function` holds or captures a tensor that update"):
        outer(np.ones(2), True)
