"""Derivatives of NumPy code."""

import numpy as np
import pytest
from support.differences import assert_derivatives

import opsmith as om

pytestmark = pytest.mark.cpu

random = np.random.default_rng(0)
GRID = random.normal(size=(4, 6))


def wave(speed, start, steps):
    before, now = start.copy(), start.copy()
    for _ in range(steps):
        curvature = np.zeros_like(now)
        curvature[1:-1, 1:-1] = (
            now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        )
        before, now = now, 2 * now - before + 0.01 * speed**2 * curvature
    return np.sum(now**2)


def relaxed(u, source, steps):
    for _ in range(steps):
        u[1:-1] = 0.4 * np.tanh(u[:-2] + u[2:]) + source[1:-1]
    return np.sqrt(np.mean(u * u))


def recurrent(x, weights):
    h = np.zeros(len(weights))
    for row in x:
        h = np.tanh(weights @ h * 0.3 + row)
    return h


def network(layers, x):
    for weights, bias in layers:
        x = np.maximum(x @ weights + bias, 0)
    shifted = x - x.max(1, keepdims=True)
    return (np.log(np.exp(shifted).sum(1)) - shifted[:, 0]).mean()


def settled(x):
    y = np.zeros_like(x)
    while np.abs(y - (following := np.cos(y) * 0.5 + x)).max() > 1e-3:
        y = following
    return y


def trajectory(x, steps):
    states, totals = [], []
    for _ in range(steps):
        x = np.sin(x) + x[::-1] * 0.5
        states.append(x)
        if x[0] > 0:
            totals.append(x.sum())
    return np.stack(states), sum(totals) * 1.0


def shrinking(x):
    while len(x) > 2:
        x = np.sin(x[1:]) * x[:-1] + 1
    return x


def scattered(x, y):
    out = x * 2
    out[np.array([0, 2, 2])] = y[:3] ** 2
    out[x > 0] *= y[x > 0]
    np.add.at(out, np.array([1, 1, 3]), y[1:4] * x[:3])
    return out


def scanned(a, b):
    return om.scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (np.tanh(a), b))[1]


def floats(*shape):
    return random.normal(size=shape)


def complexes(*shape):
    return floats(*shape) + 1j * floats(*shape)


PROGRAMS = {
    "wave": (wave, floats(7, 8), floats(7, 8), 100),
    "relaxed": (relaxed, floats(12), floats(12), 70),
    "recurrent": (recurrent, floats(80, 20), floats(20, 20)),
    "network": (network, [(floats(9, 20), floats(20)), (floats(20, 8), floats(8))], floats(30, 9)),
    "settled": (settled, floats(6)),
    "trajectory": (trajectory, floats(4), 7),
    "shrinking": (shrinking, floats(7)),
    "scattered": (scattered, floats(8), floats(8)),
    "scan": (scanned, floats(3, 9), floats(3, 9)),
    "long scan": (scanned, floats(17000), floats(17000)),
    "running": (lambda x: (np.cumsum(x, 1), np.cumprod(x, 0), np.maximum.accumulate(x)), GRID),
    "order": (lambda x: (np.sort(x), np.median(x, 0), np.percentile(x, 30)), GRID),
    "masks": (lambda x: (x[x > 0] ** 2, x[x < 0].mean(), np.unique(x)), GRID),
    "statistics": (
        lambda x: (x.std(0), np.cov(x), np.prod(x, 1), np.linalg.norm(x), np.ptp(x)),
        GRID,
    ),
    "movement": (
        lambda x: np.pad(np.roll(np.tile(x.T, 2), 1, 0), 1, "edge").reshape(-1)[::3],
        GRID,
    ),
    "products": (lambda x: (np.einsum("ij,kj,kl->il", x, x, x), np.convolve(x[0], x[1])), GRID),
    "interp": (lambda x: np.interp(x[0], np.sort(x[1]), x[2]), GRID),
    "captured": (lambda x: x * GRID, GRID[::-1, ::-1]),
    "complex": (lambda z, x: (abs(z @ z.conj().T), np.prod(z, 0) / (z + x)), complexes(4, 6), GRID),
    "number": (lambda x, n: x**n * np.exp(x), 1.5, 3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_numpy(name):
    function, *args = PROGRAMS[name]
    reference = None if "scan" in name else function
    assert_derivatives(om.jit(function), *args, reference=reference)


REAL = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh arcsin arccos
arctan arcsinh arctanh abs square reciprocal sinc""".split()
BINARY = "power arctan2 hypot copysign fmod remainder logaddexp logaddexp2 minimum fmax".split()
COMPLEX = """exp expm1 log log1p sqrt sin cos tan sinh tanh arcsin arccos arctan arcsinh arccosh
arctanh abs angle sign reciprocal""".split()


def test_functions_of_real_numbers():
    unary, binary = (tuple(getattr(np, name) for name in names) for names in (REAL, BINARY))

    def all_of_them(x, y):
        return [f(x) for f in unary], [f(x, y) for f in binary], np.arccosh(1 + x)

    x, y = random.uniform(0.1, 0.9, (2, 9))
    assert_derivatives(om.jit(all_of_them), x, y - 0.5, reference=all_of_them)


def test_special_functions():
    special = om.jit(
        lambda x: [f(x[k]) for f in (om.erf, om.erfc, om.gamma, om.lgamma) for k in range(4)]
    )
    assert_derivatives(special, np.array([-2.3, 0.3, 1.7, 6.1]))


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_functions_on_the_axes_too(name):
    function = getattr(np, name)
    z = np.array([0.3 + 0.4j, 0.5j, 0.5 + 0.5j, 1.5 if name == "arccosh" else 0.5, -2 - 1j])
    assert_derivatives(om.jit(lambda x: function(x)), z, reference=function)  # noqa: PLW0108


def test_the_slope_of_an_activation_is_computed_once_for_both_products():
    layer = om.jit(lambda x, weights, bias: np.sin(x @ weights + bias))
    x, weights, bias = GRID, random.normal(size=(6, 19)), random.normal(size=19)
    result, pullback = om.vjp(layer, x, weights, bias)
    slope = result * np.cos(x @ weights + bias)
    expected = slope @ weights.T, x.T @ slope, slope.sum(0)
    for found, wanted in zip(pullback(result), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-10)
    assert "stores a factor that several products share" in pullback.explain(result)
