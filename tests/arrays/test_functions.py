"""Each of NumPy's functions gives what NumPy gives: values, dtypes, shapes and exceptions."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from support.numpy_oracle import assert_as_in_numpy, defined

import opsmith as om
from opsmith.language.arrays.complex_kernels import COMPLEX_KERNELS
from opsmith.language.arrays.kernels import KERNELS
from opsmith.language.arrays.registry import BY_NAME, METHODS

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
VALUES = {
    "v": random.normal(size=7),
    "w": random.normal(size=7).astype(np.float32),
    "a": random.normal(size=(4, 7)),
    "b": random.normal(size=(7, 4)).astype(np.float32).T,
    "t": random.normal(size=(3, 4, 7)),
    "h": random.normal(size=7).astype(np.float16),
    "z": random.normal(size=7) + 1j * random.normal(size=7),
    "i": np.array([3, -1, 0, 2, -4, 1, 2]),
    "u": np.array([200, 3, 0, 255, 17, 128, 6], np.uint8),
    "s": np.array([[-128, 127, 5, -7, 0, 12, -1]] * 4, np.int8),
    "m": np.array([1, 0, 0, 1, 1, 0, 1], bool),
    "g": np.array([[np.nan, 1, -np.inf, 0, -0.0, np.inf, 5e-324], [np.nan, 2, 3, np.nan, 1, 2, 3]]),
    "e": np.zeros((0, 7)),
    "n": 3,
    "x": 0.75,
}

# Each line is one function, which returns these expressions.
CASES = """
np.zeros((n, 2)), np.ones(n, np.int8), np.full((2, n), x), np.full(7, v), np.ones((2, n), order="F")
np.zeros_like(b), np.ones_like(i, float), np.full_like(u, 7), np.empty_like(a).shape[0]
np.empty(n).size
np.arange(n), np.arange(1, x * 9, x), np.arange(n, -4, -2, dtype=np.int8), np.ndarray((n, 2)).ndim
np.linspace(0, 1, n), np.linspace(x, 9, 5, False), np.linspace(0, 9, 1), np.logspace(0, 2, n)
np.eye(n), np.eye(2, n, 1, int), np.identity(n), np.tri(n, 4, -1), np.tril(a, 1), np.triu(s, -1)
np.array([[1, x], [n, 2]]), np.array([v, w]), np.asarray(u, float), np.asanyarray(x), np.copy(b)
*np.meshgrid(v, i[:3]), *np.meshgrid(u, w, indexing="ij", sparse=True), np.indices((2, n))
np.mgrid[0:n, 1:6:2], np.mgrid[0:1:5j], *np.ogrid[:n, :2], a[np.ix_(i[2:4], i)]
np.diag(v, 1), np.diag(a, -1), np.diagflat(i[:2]), t.diagonal(1, 2, 0), np.diagonal(a)
np.linalg.diagonal(t)
a.T, t.mT, t.transpose(1, 0, 2), np.transpose(t), np.permute_dims(t, (2, 0, 1))
np.matrix_transpose(a)
t.swapaxes(0, 1), np.swapaxes(a, 0, 1), np.moveaxis(t, 0, -1), np.linalg.matrix_transpose(b)
np.expand_dims(v, (0, 2)), np.squeeze(t[:1]), t[:, :1].squeeze(1), np.atleast_1d(x)
np.atleast_2d(v), np.atleast_3d(a)
t.reshape(-1, 7), np.reshape(b, (2, 14)), a.reshape(7, 4, order="F"), b.ravel(), np.ravel(t)
b.flatten("F"), b.flat[5]
np.flip(t, (0, 2)), np.flipud(a), np.fliplr(a), np.rot90(a), np.rot90(t, 3, (1, 2))
np.ascontiguousarray(b)
np.broadcast_to(v, (n, 7)), *np.broadcast_arrays(a[:, :1], v), *np.broadcast_shapes((n, 1), (7,))
np.lib.stride_tricks.sliding_window_view(a, n, 1), *np.unstack(t), *np.split(a, 2)
*np.array_split(v, n), *np.split(v, [1, n])
np.shape(a)[1], np.ndim(t), np.size(t, 1), a.nbytes, u.itemsize, np.iscomplexobj(z), np.isscalar(x)
np.concatenate([a, b, s]), np.concat((v, i), axis=None), np.stack([v, w], 1), np.append(a, x)
np.hstack([v, x]), np.vstack([a, v]), np.dstack([a, b]), np.column_stack([v, a.T])
np.roll(v, n), np.roll(a, -9), np.roll(t, (1, -2), (0, 2)), np.roll(e, 1, 0)
np.tile(v, (2, n)), np.tile(a, 2), np.repeat(a, n, 0), a.repeat(2)
np.pad(a, 1), np.pad(i, (n, 0), constant_values=9), np.pad(a, ((1, 2), (0, 1)), "edge")
np.pad(v, 9, "wrap"), np.pad(a, (5, 2), "reflect"), np.pad(v, 9, "symmetric")
v[i], a[:, i], a[i[:, None], i], t[i[2:4], :, 1], t[1, :, [0, 6]], t[..., None, i], a[[]]
np.take(a, i, 1), a.take(n), np.take_along_axis(a, i[None], 1), *np.unravel_index(u[1:3], (2, n))
v[m].sum(), a[a > 0].mean(), a.T[m].std(0), (v[m] + w[m]).max(), len(v[m])
np.where(m, v, 0), np.where(a > 0, u, x), np.where(m, 1, 2.5), np.select([v > 1, v < 0], [i, w], 5)
np.clip(u, -5, 300), np.clip(a, v, x), s.clip(None, 3), np.round(v, 2), np.around(i * 17, -1)
w.round(), np.fix(v)
z.real, z.imag, np.real(v), np.imag(v), np.angle(z), np.angle(i, True), z.conj(), v.conjugate()
np.sinc(g[0, 1:5:2])
np.nan_to_num(g), np.isposinf(g), np.isneginf(g), np.isclose(g, g[1]), np.allclose(v, v + 1e-12)
np.array_equal(a, v)
np.polyval([1, x, 2], v), np.astype(v, np.int32), u.astype(bool), np.float32(i), np.uint8(i)
z.astype(np.complex64)
s.sum(), u.sum(0), np.sum(t, (0, 2), keepdims=True), m.sum(), h.sum(), z.sum(), e.sum(0)
np.sum(a, where=m, initial=2)
i.prod(), np.prod(z), t.prod(1), a.min(), np.max(s, 1), np.amin(g, 0), np.amax(m)
s[:0].min(initial=4), s.max(0, where=m, initial=-9), np.min(e, initial=4), np.ptp(u), t.max((0, 1))
a.argmax(), np.argmin(t, 1), np.argmax(g, 1, keepdims=True), m.argmin(), np.nanargmax(g, 1)
np.nanargmin(g)
m.any(), np.all(s, 0), np.any(e), a.all(), np.count_nonzero(s, 1)
np.nansum(g[1]), np.nanprod(g, 0), np.nanmax(g, 0), np.nanmin(g), np.nanmean(g, 0), np.nanvar(g[1])
np.nanstd(g, 0, ddof=1)
i.mean(), np.mean(b, 0), h.mean(), z.var(), np.var(s, 1, ddof=1), t.std((0, 1)), np.std(w)
np.average(a), np.average(a, 1, abs(v)), np.average(i, weights=u), np.cov(a), np.cov(v, w)
np.cov(v), np.corrcoef(b, rowvar=False)
np.linalg.norm(a), np.linalg.norm(z, 1), np.linalg.norm(a, np.inf), np.linalg.norm(i, 3)
np.linalg.norm(t, axis=1)
np.linalg.vector_norm(b, ord=0), np.linalg.matrix_norm(t, ord=-1), np.linalg.norm(e, np.inf, 0)
u.cumsum(), np.cumsum(a, 0), np.cumprod(t, -1), z.cumprod(), np.nancumsum(g, 1), np.nancumprod(g)
np.cumsum(e, 0)
np.add.reduce(a), np.maximum.reduce(t, 1), np.subtract.reduce(v), np.bitwise_and.reduce(u)
np.minimum.accumulate(i), np.add.outer(u, w)
a @ v, v @ w, np.matmul(m, m), np.linalg.matmul(u, s.T)
t @ b.T, np.vdot(z, z)
np.dot(t, v), v.dot(x), np.inner(a, w), np.vecdot(t, z), np.linalg.vecdot(v, v), np.outer(a, i)
np.linalg.outer(v, v)
np.tensordot(t, a), np.linalg.tensordot(v, v, axes=1), np.kron(s[:2], v[:2]), np.trace(t)
s.trace(1), np.linalg.trace(t)
np.cross(a[:, :3], v[:3]), np.linalg.cross(v[:3], i[:3]), np.linalg.multi_dot([v, a.T, a[:, 0]])
np.einsum("ij,j", a, v), np.einsum("ii", a[:, :4]), np.einsum("...j,ij->i...", t[0, :1], a)
np.einsum("ij->ji", s)
np.diff(u), np.diff(a, 2, 0), np.diff(m), np.diff(v, prepend=0), *np.gradient(a, x)
np.trapezoid(a, v), np.trapezoid(i, dx=x)
np.convolve(v, w[:4]), np.convolve(i[:2], u, "same")
np.correlate(z, z[:3]), np.correlate(v[:4], w, "same"), np.interp(g, np.arange(7) - x, v)
np.interp(x, [0, 1], z[:2], 3)
np.finfo(w.dtype).eps, np.iinfo(np.int8).max, np.zeros(1, np.result_type(u, s, x))
np.zeros(1, np.promote_types(u.dtype, "int8")), np.issubdtype(np.dtype("int8"), np.integer)
u + 100, s * s, u - s, w * x, h * w, i / u, m + m, u < -1, i.astype(np.uint64) > i, h * 3, z * w
2**u, v**-1, abs(s), ~m
u[0] + u[3], s[0, 0] * -1, h[0] * 3, w[0] * x, i[0] / 0, i[0] // 0, u[1] ** 2, m[0] + m[3], v[-n]
max(v[0], v[1]), round(v[0]), v[:1].item()
sum(u), max(g[1, 1:]), min(i), any(m), all(m), *divmod(i, 3), a.copy()[0]
np.r_[w, 1, 0:n], np.r_[u, 3], np.c_[v, w], np.r_[0:1:4j, x], np.geomspace(-x, -8, 4)
np.vander(i, n)
*np.triu_indices(n + 2, 1), *np.tril_indices(4, n - 4, 7), *np.triu_indices_from(a, -2)
*np.tril_indices_from(a.T, 5), *np.diag_indices(n), *np.diag_indices_from(a[:, :4])
np.fromfunction(lambda p, q: p * x + q, (n, 2)), np.ravel_multi_index((m * 1, abs(i)), (2, 5))
np.hanning(n + 4), np.hamming(1), np.blackman(6), np.bartlett(n), np.kaiser(7, x * 20)
np.hanning(0)
*np.hsplit(a, [n]), *np.vsplit(a, 2), *np.dsplit(t, 7), np.rollaxis(t, 2), np.rollaxis(t, 0, 3)
np.block([[a, b], [v, w]]), np.resize(v, (n, 4)), np.resize(e, 2), np.asfortranarray(a)
np.ediff1d(a), np.ediff1d(u, u[:1]), np.unwrap(a * 9), np.unwrap(i * 3, period=5), np.isreal(z)
np.choose(m, [v, w]), (i % 2).choose([1, 2]), np.iscomplex(v), np.isrealobj(v), np.can_cast(u, "i2")
np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(i)
np.isdtype(u.dtype, "bool")
np.matvec(t, v), np.vecmat(z, a.T), np.linalg.matrix_power(t[..., :4], 5)
np.linalg.matrix_power(s[:, :4], 0)
np.put(v, i[:3], [8, 9]), a.put(9, x), np.putmask(w, m, h[:2])
z < 0.1j, z >= z[::-1], np.maximum(z, 0), np.fmin(z, g[0]), type(x) is float, hasattr(v, "shape")
np.put(v, [0], v[:0]), np.putmask(a, a.T > 0, 9), np.c_[t, t], np.arctanh(z[0] * 1e-200j + 1)
(v, (n, None)), [w, x], None
np.sort(v), np.sort(b, 0), np.sort(g, None), np.sort(u)
np.sort(m), np.sort(h), np.sort(e), np.sort(z)
np.sort(g, stable=True), np.sort(i.astype(np.uint64)), np.sort(s.astype(np.uint32), 1), a.sort(0)
np.argsort(t, 1), g.argsort(kind="stable")
np.argsort(s, stable=True), np.argsort(z), np.lexsort((i, m))
np.partition(v, n)[n], np.partition(a, [1, -2])[:, 1::4]
np.argpartition(b, 2, 0)[2], w.argpartition(-1)[-1]
v.partition(list(range(7)))
np.median(v), np.median(s, 0), np.median(t, (0, 2), keepdims=True), np.median(g, 1), np.median(e, 0)
np.nanmedian(g, 0), np.median(h), np.nanpercentile(g[1], [10, 100]), np.nanquantile(g[1:], x, 1)
np.percentile(a, 30, 1), np.quantile(w, x)
np.quantile(b, [0, 0.3, 1], 0, keepdims=True), np.percentile(u, n)
*(np.quantile(i, 0.25, method=k) for k in ("lower", "higher", "nearest", "midpoint"))
np.searchsorted(np.sort(v), a), np.sort(g[0]).searchsorted(g, "right"), np.searchsorted(e[:, 0], x)
np.searchsorted(u, 128, sorter=u.argsort())
np.digitize(a, [-1, 0, 0, 1]), np.digitize(i, [2, 0], True)
v[m], a[a > 0], a[:, m], t[t[..., 0] > 0], t[1, :, m]
a[m[:4], i[:2]], v[i[m]], v[m][1:], v[True], e[e > 0]
v[m] + v[~m][0], v[m] * w[m[::-1]], np.exp(v[m]) + i[m], a.T[m] @ a[:, 0], v[m].argmax(), v[m].shape
*np.nonzero(s), *m.nonzero(), np.flatnonzero(b > 0)
np.argwhere(t > 1), *np.where(g), np.argwhere(n)
np.compress(m, a, 1), v.compress(m[:n])
np.extract(a > 0, s), np.trim_zeros(i * m), np.trim_zeros(~m, "f")
np.repeat(v, abs(i)), a.repeat([1, 0, 2, n], 0), np.repeat(t, m, -1), np.repeat(v, [2])
np.bincount(u), np.bincount(abs(i), w, 9), np.bincount(m), np.bincount(i[:0], minlength=n)
*np.histogram(a)
*np.histogram(w, n, (-1, x), weights=v), *np.histogram(i, [-4, 0, 0, 2], density=True)
*np.histogram(e), *np.histogram(u[:1], 4), *np.histogram(g, 2, (0, 2)), np.histogram_bin_edges(w, n)
np.unique(s), np.unique(g), *np.unique(i, True, True, True), *np.unique(a > 0, return_inverse=True)
*np.unique_all(i), *np.unique_counts(g[1])
*np.unique_inverse(u), np.sort(np.unique_values(i)), np.unique(e)
np.isin(s, i), np.isin(g, g[1], invert=True)
np.union1d(i, u), np.intersect1d(i, s), np.setdiff1d(i, m)
np.setxor1d(i, u), np.delete(a, -2, 1)
np.delete(v, i[:3]), np.delete(a, slice(1, n), 0), np.delete(v, m)
np.insert(v, n, [8, 9]), np.insert(a, -1, v, 0), np.insert(s, 1, 5, 1), np.place(a, a > 0, v[:2])
v[: m.sum()], np.zeros((u[1], 2)), np.arange(i[0]), np.linspace(0, 1, u[1]), np.tile(v, i[0])
""".strip().splitlines()

FAILURES = """
v + a.T
a @ a
np.concatenate([a, t[0].T])
v[i * 3]
v[7]
a[m]
a.sum(2)
e.max(0)
v[v > 99].min()
m - m
v << 1
u + 300
u * -n
i ** -1
a.reshape(5, -1)
np.zeros(-n)
np.nanargmax(g, 0)
np.add(v, v, out=i)
np.arange(0, 5, n - 3)
np.partition(v, 7)
np.percentile(v, 101)
np.bincount(i)
np.repeat(v, i)
np.histogram(g)
np.digitize(v, v)
v[m] + v[~m]
np.delete(v, 7)
""".strip().splitlines()


def compare(case, folder):
    names = sorted(
        {x.id for x in ast.walk(ast.parse(f"[{case}]")) if isinstance(x, ast.Name)} & VALUES.keys()
    )
    function = defined(f"def function({', '.join(names)}):\n    return ({case},)\n", folder)
    return assert_as_in_numpy(function, *map(VALUES.get, names))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[:24])
def test_values(case, tmp_path):
    assert isinstance(compare(case, tmp_path), tuple)


@pytest.mark.parametrize("case", FAILURES)
def test_exceptions(case, tmp_path):
    assert isinstance(compare(case, tmp_path), Exception)


SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 7, 100, 1e-40, np.inf, -np.inf, np.nan]
WHOLE = [0, 1, -1, 2, 3, -7, 12, 18, 64, 127, -128, 2**31, -(2**63)]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8", "uint64"])
def test_every_ufunc(dtype, tmp_path):
    samples = np.array(SPECIAL if dtype[0] == "f" else WHOLE).astype(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(samples, samples))
    for name in KERNELS:
        ufunc = getattr(np, name)
        second = "(y != 1) * 2000 - 3000 * (y > 2)" if name == "ldexp" else "y"
        second = "y & 7" if name == "power" and dtype[0] != "f" else second
        own = (
            f"{np.dtype(dtype).char * ufunc.nin}->"
            if name != "ldexp"
            else f"{np.dtype(dtype).char}l->"
        )
        if any(loop.startswith(own) for loop in ufunc.types):
            call = f"np.{name}({', '.join(['x', second][: ufunc.nin])})"
            function = defined(f"def function(x, y):\n    return {call}\n", tmp_path)
            try:
                assert isinstance(assert_as_in_numpy(function, x, y, ulps=8), np.ndarray | tuple)
            except AssertionError as error:
                error.add_note(call)
                raise


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_ufuncs(dtype, tmp_path):
    parts = [0.0, -0.0, 1e-5, -0.3, 0.7, 2.5, -30]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    calls = [f"np.{name}(z)" for name in COMPLEX_KERNELS if getattr(np, name).nin == 1]
    function = defined(f"def function(z):\n    return {', '.join(calls)}\n", tmp_path)
    with np.errstate(all="ignore"):
        for call, got, expected in zip(calls, om.jit(function)(z), function(z), strict=True):
            finite, eps = np.isfinite(expected), np.finfo(dtype).eps
            np.testing.assert_allclose(got[finite], expected[finite], 32 * eps, eps, err_msg=call)


def test_every_function_and_method_is_tested():
    text = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))
    assert [name for name in BY_NAME if not re.search(rf"np\.{name}\b", text)] == []
    assert [name for name in METHODS if f".{name}(" not in text] == []
