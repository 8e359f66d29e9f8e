import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.extensions import IN_A_VENDOR, bound, bound_add

import opsmith as om


@pytest.fixture
def counter(vendor):
    """One of the vendor library's variables. The cache starts empty."""
    bound_add("aclnnCountedAdd")  # which gives the library its acl* functions
    library = ctypes.CDLL(vendor / IN_A_VENDOR)
    for name in "plans", "launches":
        ctypes.c_int.in_dll(library, name).value = 0
    capacity = om.aclnn.cache_info().capacity
    for size in 0, capacity:
        om.aclnn.set_cache_size(size)
    yield lambda name: ctypes.c_int.in_dll(library, name)
    om.aclnn.set_cache_size(capacity)


def test_a_hit_skips_stage_one_and_uses_the_new_addresses(counter):
    add, before = bound_add("aclnnCountedAdd"), om.aclnn.cache_info()
    inputs = [np.full(5, float(k)) for k in range(10)]
    results = [add(x, x + 1, 2) for x in inputs]
    assert [r.tolist() for r in results] == [[3 * k + 2] * 5 for k in range(10)]
    assert counter("plans").value == 1
    assert om.aclnn.cache_info() == (before.hits + 9, before.misses + 1, 1, 1024)


def test_calls_that_differ_in_anything_do_not_share(counter):
    add, x = bound_add("aclnnCountedAdd"), np.arange(6.0)
    wide, tall = x.reshape(2, 3), x.reshape(3, 2)
    calls = [(x, x, alpha) for alpha in (1, 1.0, True, 0.0, -0.0, 5e-324, 2)]
    calls += [(y, y, 1) for y in (wide, tall, x[None], x.view(np.int64), x[:5])]
    calls += [(wide, x[:3], 1), (wide, x[:2, None], 1)]
    for a, b, alpha in calls * 2:
        assert_array_equal(add(a, b, alpha), a + alpha * b, strict=True)
    assert counter("plans").value == len(calls)


def test_strides_and_lists_are_part_of_the_key():
    parameters = "const aclTensorList *parts, int64_t dim, aclTensor *out"
    cat = bound("aclnnCat", parameters, out=lambda parts: om.TensorType(om.int64, (6, 3)))
    a, b = np.arange(18).reshape(2, 3, 3)
    for parts in [[a, b], [b, a], [a.T, b], [a, b.T], [a, a], [a[:1], a[1:], b]] * 2:
        assert_array_equal(cat(parts, 0), np.concatenate(parts))


def test_the_least_recently_used_goes(counter):
    add = bound_add("aclnnCountedAdd")
    om.aclnn.set_cache_size(2)
    planned = []
    for size in 1, 2, 1, 3, 1, 2:
        add(np.ones(size), np.ones(size), 1)
        planned.append(counter("plans").value)
    assert planned == [1, 2, 2, 3, 3, 4]
    assert om.aclnn.cache_info()[2:] == (2, 2)
    om.aclnn.set_cache_size(0)
    assert [add(np.ones(1), np.ones(1), 1)[0] for _ in range(3)] == [2] * 3
    assert (counter("plans").value, om.aclnn.cache_info().size) == (7, 0)


@pytest.mark.parametrize(("size", "kind"), [(-1, ValueError), (1.5, TypeError)])
def test_a_bad_size(size, kind):
    with pytest.raises(kind, match=r"size must be from 0|integer"):
        om.aclnn.set_cache_size(size)


def test_a_library_that_refuses_to_repeat(counter):
    mark = bound("aclnnMark", "aclTensor *out", out=lambda: om.TensorType(om.int32, ()))
    assert [mark() for _ in range(4)] == [1] * 4
    assert counter("plans").value == 4


def test_a_library_that_refuses_new_addresses(counter):
    add, before = bound_add("aclnnSwappedAdd"), om.aclnn.cache_info()
    assert [add(np.full(1, k), np.full(1, 1), 10)[0] for k in range(4)] == [1, 11, 21, 31]
    assert (counter("plans").value, om.aclnn.cache_info().hits) == (4, before.hits)


def test_a_library_with_views_of_its_own(counter):
    add_first = bound("aclnnAddFirst", "aclTensor *xRef, const aclScalar *alpha")
    for x in (arrays := [np.array([1, 2]), np.array([100, 200])]):
        add_first(x, 1)
    assert [x.tolist() for x in arrays] == [[2, 3], [200, 300]]


def test_an_executor_in_flight_is_neither_destroyed_nor_shared(counter):
    add, ones = bound_add("aclnnCountedAdd"), om.tensor(np.ones(3))
    add(ones, ones, 1)
    counter("is_held").value = 1
    try:
        inputs = [om.tensor(np.full(3, value)) for value in (10.0, 20.0)]
        results = []
        for launched, x in enumerate(inputs, 2):
            results.append(add(x, ones, 1, stream=om.Stream()))
            while counter("launches").value < launched:
                pass
        om.aclnn.set_cache_size(0)
    finally:
        counter("is_held").value = 0
    assert [result.numpy().tolist() for result in results] == [[11] * 3, [21] * 3]


def test_threads_share_a_small_cache(counter):
    add = bound_add()
    om.aclnn.set_cache_size(3)

    def work(k):
        x = np.full(50_000 + k % 5, k)
        return (add(x, x, 2) == 3 * k).all()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(1000)))
