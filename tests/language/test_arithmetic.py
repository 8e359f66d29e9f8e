import math
import operator

import numpy as np
import pytest
from support.operators import DTYPES, assert_equal, mapped

import opsmith as om

pytestmark = pytest.mark.usefixtures("everywhere")

INTEGERS = ["int32", "int64", "uint32", "uint64"]


def edges(dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        values = [
            0,
            0.5,
            1,
            2.5,
            3,
            7,
            1e10,
            info.max,
            info.tiny,
            info.smallest_subnormal,
            np.inf,
            np.nan,
        ]
        return np.array([*values, *np.negative(values)], dtype)
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 4, 9, 31, 32, 63, 64, 1000, -1, -2, -4, -9]).astype(dtype)
    return np.concatenate(
        [small, np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)]
    )


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]


@om.op(strict=True)
def each_of(functions: om.Const[tuple], a: om.Tensor, b: om.Tensor):
    out = om.empty((len(functions), a.size), a.dtype)
    for i in om.foreach(a.size):
        for k, function in enumerate(functions):
            out[k, i] = function(a[i], b[i])
    return out


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_floor_and_shift_as_in_numpy(dtype):
    a, b = pairs(dtype)
    a, b = a[b != 0], b[b != 0]
    names = """add sub mul floordiv mod and_ or_ xor
        lshift rshift lt le gt ge""".split()
    functions = tuple(getattr(operator, name) for name in names)
    with np.errstate(all="ignore"):
        expected = np.array([f(a, b) for f in (*functions, np.minimum, np.maximum)], dtype)
    assert_equal(each_of((*functions, min, max), a, b), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_by_constants(dtype):
    a = edges(dtype)
    functions = (lambda x, _: x // 7, lambda x, _: x % 7, lambda x, _: x // 8, lambda x, _: x % 8)
    assert_equal(each_of(functions, a, a), np.array([f(a, a) for f in functions]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_are_ieee(dtype):
    a, b = pairs(dtype)
    functions = tuple(
        getattr(operator, name) for name in "add sub mul truediv floordiv mod lt ge".split()
    )
    with np.errstate(all="ignore"):
        expected = np.array(
            [f(a, b) for f in (*functions, np.minimum, np.maximum, np.fmod, np.copysign)], dtype
        )
    assert_equal(
        each_of((*functions, om.minimum, om.maximum, math.fmod, math.copysign), a, b), expected
    )


def test_negative_division_floors():
    functions = (operator.floordiv, operator.mod, om.ceildiv)
    assert each_of(functions, np.array([-9]), np.array([4])).ravel().tolist() == [-3, 3, -2]


def test_a_guarded_division_never_traps():
    result = mapped(lambda a, b: a // b if b != 0 else 0, om.int64, [8, 8], [2, 0])
    assert result.tolist() == [4, 0]
    assert mapped(lambda a, b: b != 0 and a // b > 3, om.bool, [8, 8], [2, 0]).tolist() == [
        True,
        False,
    ]


def test_division_by_zero_names_the_line():
    def divide(a, b):
        return a // b

    with pytest.raises(ZeroDivisionError, match=r"test_arithmetic.py:\d+: return a // b"):
        mapped(divide, om.int64, [8, 8], [2, 0])
    with pytest.raises(ZeroDivisionError):
        mapped(lambda a, b: om.where(b != 0, a // b, 0), om.int64, [8, 8], [2, 0])


def test_nan_differs_from_itself():
    x = np.array([np.nan, 1, np.inf], np.float32)
    assert mapped(lambda v: v != v, om.bool, x).tolist() == [True, False, False]
    flags = mapped(lambda v: om.isnan(v) + 2 * om.isinf(v) + 4 * math.isfinite(v), om.int32, x)
    assert flags.tolist() == [1, 4, 2]


def test_narrow_integers_compute_as_int32_and_wrap_on_store():
    b = np.arange(256, dtype=np.uint8)
    assert_equal(mapped(lambda v: (v & 15) - 8, om.int32, b), (b & 15).astype(np.int32) - 8)
    assert_equal(mapped(lambda v: v * 3 - 200, om.uint8, b), b * np.uint8(3) - np.uint8(200))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", *INTEGERS])
def test_float_to_integer_truncates_and_saturates(source, dtype):
    info = np.iinfo(dtype)
    near = np.array([info.min, info.max], source)
    x = np.concatenate([edges(source), near, np.nextafter(near, 0), np.nextafter(near, near * 2)])
    expected = [0 if math.isnan(v) else int(max(info.min, min(info.max, v))) for v in x.tolist()]
    assert mapped(getattr(om, dtype), dtype, x).tolist() == expected


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_beyond_int32_converts_exactly_among_small_ones(source):
    limits = np.array([2**31, -(2**31)], source)
    large = [*limits, *np.nextafter(limits, 0), *np.nextafter(limits, 2 * limits), 2**53, -1e15]
    x = np.linspace(-1000.5, 1000.5, 67 * len(large)).astype(source)
    x[::67] = large
    assert mapped(om.int64, om.int64, x).tolist() == [int(v) for v in x.tolist()]


@pytest.mark.parametrize("source", INTEGERS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
def test_casts_from_integers(source, dtype):
    x = np.concatenate([edges(source), np.array([2**53 + 2**29 + 1, 2**24 + 1]).astype(source)])
    assert_equal(mapped(getattr(om, dtype), dtype, x), x.astype(dtype))


def test_float64_is_rounded_once_on_its_way_to_16_bits():
    above_a_tie = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40, 1e300, 2.0**-25 + 2.0**-70]
    assert mapped(om.float16, om.float16, above_a_tie).tolist() == [
        1 + 2**-10,
        1 + 2**-8,
        np.inf,
        2**-24,
    ]
    assert float(mapped(om.bfloat16, om.bfloat16, above_a_tie)[1]) == 1 + 2**-7


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_loads_computes_and_stores(dtype):
    x = (np.arange(37) % 11).astype(dtype)
    assert_equal(
        mapped(lambda v: dtype(v * 2 + 1), dtype, x), (x.astype(complex).real * 2 + 1).astype(dtype)
    )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 19, 2)).view(complex)[..., 0].astype(dtype)
    ours = (operator.mul, operator.truediv, operator.pow, lambda x, y: abs(x) - y.conjugate() * 2j)
    ours += (
        lambda x, _: om.exp(x),
        lambda x, _: om.log(x),
        lambda x, _: om.sqrt(x),
        lambda x, _: x**3,
    )
    expected = [*(f(a, b) for f in ours[:4]), np.exp(a), np.log(a), np.sqrt(a), a**3]
    np.testing.assert_allclose(each_of(ours, a, b), expected, rtol=40 * np.finfo(dtype).eps)


def test_powers():
    base, exponent = np.array([[2, -3, 7, 0, 3], [10, 3, 30, 0, 1]], np.int32)
    assert_equal(mapped(operator.pow, om.int32, base, exponent), base**exponent)
    with pytest.raises(ValueError, match="to the power -1"):
        mapped(operator.pow, om.int64, [2], [-1])
    x = np.array([0.25, 3, 1e3])
    np.testing.assert_allclose(
        mapped(lambda v: v**0.5 + v**-1 + v**7 + 2**v, om.float64, x),
        x**0.5 + 1 / x + x**7 + 2**x,
        1e-15,
    )


def test_rounding_goes_to_even():
    x = np.array([-2.5, -0.5, 0.5, 1.5, 2.5, 2.6, 1e20, np.inf], np.float32)
    functions = tuple(lambda v, _, f=f: f(v) for f in (om.round, om.floor, om.ceil, math.trunc))
    assert_equal(
        each_of(functions, x, x), np.array([np.rint(x), np.floor(x), np.ceil(x), np.trunc(x)])
    )


def test_fma_rounds_once_and_strict_never_fuses():
    a = np.full(40, 1 + 2.0**-12, np.float32)
    exact, separate = each_of((lambda x, y: om.fma(x, x, -y), lambda x, y: x * x - y), a, a * a)
    assert set(exact) == {2.0**-24} and set(separate) == {0}


def test_bitcast():
    x = edges("float32")
    assert_equal(mapped(lambda v: om.bitcast(v, om.uint32), om.uint32, x), x.view(np.uint32))
    bits = np.array([0x3C00, 0xC100, 1], np.uint16)
    assert_equal(
        mapped(lambda v: om.bitcast(v, om.float16), om.float16, bits), bits.view(np.float16)
    )


def test_random_bits_are_philox():
    def philox(key, counter):
        k, c = [key & 0xFFFFFFFF, key >> 32], [counter & 0xFFFFFFFF, counter >> 32, 0, 0]
        for _ in range(10):
            p, q = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
            c = [q >> 32 ^ c[1] ^ k[0], q % 2**32, p >> 32 ^ c[3] ^ k[1], p % 2**32]
            k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
        return c[0]

    seeds, counters = [0, 1, 2**40 + 5] * 3, [0, 0, 0, 7, 7, 7, 2**35, 2**35, 2**35]
    got = mapped(om.random_bits, om.uint32, seeds, counters).tolist()
    assert got[0] == 0x6627E8D5  # the published answer for a zero key and counter
    assert got == list(map(philox, seeds, counters))


@pytest.mark.parametrize(
    ("a", "b", "function", "dtype"),
    [
        ("float32", "float32", lambda a, _: a * 0.1, om.float32),
        ("float16", "bfloat16", operator.add, om.float32),
        ("float32", "float64", operator.add, om.float64),
        ("int64", "float32", operator.add, om.float32),
        ("int8", "uint8", operator.add, om.int32),
        ("int32", "uint32", operator.add, om.int64),
        ("int32", "int32", operator.truediv, om.float32),
        ("int64", "int32", operator.truediv, om.float64),
        ("int32", "int32", lambda a, _: a * 0.5, om.float32),
        ("int64", "int32", lambda a, _: om.sqrt(a), om.float64),
        ("float64", "int32", lambda a, b: float(a) + b, om.float32),
        ("float64", "int32", lambda a, b: int(a) + b, om.int32),
        ("float64", "complex64", operator.add, om.complex128),
        ("bool", "bool", operator.and_, om.bool),
    ],
)
def test_promotion(a, b, function, dtype):
    tensors = (np.ones(1, getattr(om, name)) for name in (a, b))
    assert mapped(lambda x, y: function(x, y).dtype == dtype, om.bool, *tensors).all()


def test_a_weak_value_takes_its_type_where_paths_join():
    @om.op
    def total(x: om.Tensor):
        out = om.empty((), om.float64)
        acc = 16777216.0
        acc += 0.0
        for k in range(x.size):
            acc = acc + 1.0
            acc = acc + x[k]
        out[()] = acc
        return out

    assert total(np.zeros(1, np.float32)) == 16777216  # float32 from the first addition on
    assert total(np.zeros(1, np.float64)) == 16777217


def test_limits():
    assert om.finfo(om.bfloat16).eps == 2**-7 and om.iinfo(om.int8).min == -128
    x = np.zeros(1, np.float32)
    assert mapped(lambda v: v + om.finfo(v.dtype).max, om.float32, x) == np.finfo(np.float32).max


def test_a_divisor_that_is_positive_only_in_live_lanes():
    @om.op
    def divided(x: om.Tensor):
        out = om.empty((2, 5), x.dtype)
        for i in om.foreach(5):
            divisor = 1
            if x[i] < 0:
                divisor = (x[0] & 7) + 1
            out[0, i], out[1, i] = x[i] // (5 - i), x[i] // divisor
        return out

    assert divided(np.full(5, 60)).tolist() == [[12, 15, 20, 30, 60], [60] * 5]


def test_a_huge_weak_limit_does_not_wrap():
    @om.op
    def limited(x: om.Tensor, limit: int):
        return om.full(1, max(min(x[0], limit), -limit), x.dtype)

    assert (
        limited(np.array([200], np.uint8), 2**63 - 1)
        == limited(np.array([200], np.uint32), 2**32)
        == 200
    )
