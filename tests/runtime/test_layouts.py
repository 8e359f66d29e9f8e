"""Results that keep an argument's layout, with order="K"."""

import itertools

import numpy as np
import pytest
import torch
from support.operators import assert_equal

import opsmith as om
import opsmith.torch

pytestmark = pytest.mark.cpu
RANDOM = np.random.default_rng(0)


@om.op
def doubled(x: om.Tensor):
    out = om.empty_like(x, order="K")
    for i in om.foreach(x.shape):
        out[i] = 2 * x[i]
    return out


def permuted(order, shape=(3, 5, 4, 20)):
    return RANDOM.random([shape[axis] for axis in order]).transpose(np.argsort(order))


@pytest.mark.parametrize("interpreted", [False, True])
def test_each_order_of_axes_is_kept_as_numpy_keeps_it(interpreted):
    for order in itertools.permutations(range(3)):
        dense = permuted(order, (3, 4 if interpreted else 40, 7))
        for x in dense, dense[::-1, ::2]:
            found = doubled._call((x,), {}, interpreted)
            assert_equal(found, 2 * x)
            assert found.strides == np.empty_like(x, order="K").strides


def test_a_broadcast_axis_keeps_its_place():
    x = np.broadcast_to(RANDOM.random((6, 1, 5)).T, (5, 3, 6))
    assert_equal(doubled(x), 2 * x)
    assert doubled(x).T.flags.c_contiguous


def test_the_other_functions_and_views_of_their_results():
    @om.op
    def several(x: om.Tensor):
        zeros, full = om.zeros_like(x, om.int32, order="K"), om.full_like(x, 3, order="K")
        zeros[0, 1, 2, 3] = 1
        turned = om.zeros_like(om.moveaxis(x, 1, 3), order="K")
        flat, wider = om.reshape(doubled(x), -1), om.expand_dims(doubled(x), 0)
        return zeros, full, om.zeros_like(x), turned, flat, wider, doubled(doubled(x))

    x = permuted((0, 2, 3, 1))
    zeros, full, plain, turned, flat, wider, twice = several(x)
    assert np.argwhere(zeros).tolist() == [[0, 1, 2, 3]] and (full == 3).all()
    assert full.strides == twice.strides == x.strides == tuple(2 * n for n in zeros.strides)
    assert plain.flags.c_contiguous and turned.flags.c_contiguous
    assert_equal(flat, 2 * x.ravel())
    assert_equal(wider, 2 * x[None])
    assert_equal(twice, 4 * x)


def test_results_are_contiguous_where_the_caller_needs_that():
    @om.op
    def turned(x: om.Tensor):
        return doubled(om.moveaxis(x, 0, 1))

    x = permuted((1, 0), (4, 9))
    assert turned(x.copy()).flags.c_contiguous
    for out in np.empty(x.shape), np.empty(x.shape, order="F"), np.empty((4, 18))[:, ::2]:
        assert_equal(doubled(x, out=out), 2 * x)
    assert_equal(doubled(x, device="opencl"), 2 * x)
    assert doubled(x[:0]).shape == (0, 9)


def test_another_order_is_refused():
    @om.op
    def fortran(x: om.Tensor):
        return om.zeros_like(x, order="F")

    with pytest.raises(om.CompileError, match='takes order="C" or order="K", not \'F\''):
        fortran(np.ones(3))


def test_pytorch_gets_channels_last_results_and_its_fake_kernel_agrees():
    x = torch.rand(2, 8, 5, 6).contiguous(memory_format=torch.channels_last)
    registered = opsmith.torch.register(doubled)
    compiled = torch.compile(registered, backend="aot_eager", dynamic=True)
    for function in doubled, registered, compiled:
        found = function(x)
        assert torch.equal(found, 2 * x) and found.stride() == x.stride()
    assert registered(x.to("meta")).stride() == x.stride()
    assert registered(x.contiguous().to("meta")).is_contiguous()
    torch.library.opcheck(registered, (x,), test_utils=["test_faketensor"])


def test_a_compiled_program_is_guarded_on_the_order_of_strides():
    registered = opsmith.torch.register(doubled)
    flat = torch.compile(lambda x: registered(x).reshape(-1), backend="aot_eager", dynamic=True)
    x = torch.rand(12, 14, 18)[::2, ::2, ::2]
    for each in x, x.permute(2, 0, 1):
        assert torch.equal(flat(each), 2 * each.reshape(-1))
