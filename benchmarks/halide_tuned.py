"""Halide with hand schedules. Its Mandelbrot has no early exit; its argmin ignores NaN."""

from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np

from benchmarks.workloads import C0, C1, ITERATIONS, SX, SY, X0, Y0
from opsmith.compiler import settings

NATIVE_LANES = hl.get_host_target().natural_vector_size(hl.Float(32))


def kernels(lanes: int) -> dict[str, Callable[..., Any]]:
    """Compiles each workload for vectors of `lanes` floats."""
    x, y, xo, xi, u = map(hl.Var, "x y xo xi u".split())

    def f(v):
        return hl.f32(float(v))

    guard = hl.TailStrategy.GuardWithIf

    def ew(fn):
        a = hl.ImageParam(hl.Float(32), 1)
        o = hl.Func()
        o[x] = fn(a[x])
        o.split(x, xo, xi, 1 << 16, guard).parallel(xo).vectorize(xi, 2 * lanes)
        return o.compile_to_callable([a])

    def mandelbrot():
        z, o = hl.Func(), hl.Func()
        r = hl.RDom([(0, ITERATIONS)])
        cx = f(X0) + hl.f32(x) * f(SX)
        cy = f(Y0) + hl.f32(y) * f(SY)
        z[x, y] = (f(0), f(0), hl.i32(0))
        a, b, n = z[x, y][0], z[x, y][1], z[x, y][2]
        ok = a * a + b * b <= f(4)  # escaped lanes are frozen, as inf and NaN would miscount
        z[x, y] = (
            hl.select(ok, a * a - b * b + cx, a),
            hl.select(ok, f(2) * a * b + cy, b),
            hl.select(ok, r.x + 1, n),
        )
        o[x, y] = z[x, y][2]
        o.split(x, xo, xi, 3 * lanes).vectorize(xi, lanes).unroll(xi).parallel(y, 4)
        z.compute_at(o, xo).vectorize(x, lanes).unroll(x)
        z.update().reorder(x, r.x).vectorize(x, lanes).unroll(x)
        return o.compile_to_callable([])

    def softmax():
        a = hl.ImageParam(hl.Float(32), 2)
        r = hl.RDom([(0, a.width())])
        m, e, s, k, o = (hl.Func() for _ in range(5))
        m[y] = f(-np.inf)
        m[y] = hl.max(m[y], a[r.x, y])
        e[x, y] = hl.exp(a[x, y] - m[y])
        s[y] = f(0)
        s[y] += e[r.x, y]
        k[y] = f(1) / s[y]
        o[x, y] = e[x, y] * k[y]
        o.vectorize(x, 2 * lanes).parallel(y, 32)
        e.compute_at(o, y).vectorize(x, 2 * lanes)
        k.compute_at(o, y)
        for g in (m, s):
            ro, ri = hl.RVar(), hl.RVar()
            p = g.update().split(r.x, ro, ri, 4 * lanes).rfactor(ri, u)
            g.compute_at(o, y)
            p.compute_at(o, y).vectorize(u)
            p.update().reorder(u, ro).vectorize(u)
        return o.compile_to_callable([a])

    def argmin0():
        a = hl.ImageParam(hl.Float(32), 2)
        r = hl.RDom([(0, a.height())])
        b, o = hl.Func(), hl.Func()
        b[x] = (f(np.inf), hl.i32(0))
        v = a[x, r.x]
        b[x] = (hl.min(v, b[x][0]), hl.select(v < b[x][0], r.x, b[x][1]))
        o[x] = b[x][1]
        columns_for_a_thread = hl.max(a.width() // settings.thread_count() // lanes, 1) * lanes
        o.split(x, xo, xi, columns_for_a_thread).parallel(xo).vectorize(xi, lanes)
        b.compute_at(o, xo).vectorize(x, lanes)
        b.update().reorder(x, r.x).vectorize(x, lanes)
        return o.compile_to_callable([a])

    def argmin1():
        block = 4 * lanes  # The width must be a multiple of this.
        a = hl.ImageParam(hl.Float(32), 2)
        r = hl.RDom([(0, a.width() // block)])
        q = hl.RDom([(0, block)])
        b, c, o = (hl.Func() for _ in range(3))
        b[u, y] = (f(np.inf), hl.i32(0))
        v = a[r.x * block + u, y]
        b[u, y] = (hl.min(v, b[u, y][0]), hl.select(v < b[u, y][0], r.x, b[u, y][1]))
        c[y] = (f(np.inf), hl.i32(0))
        v, j = b[q.x, y][0], b[q.x, y][1] * block + q.x
        c[y] = (
            hl.min(v, c[y][0]),
            hl.select((v < c[y][0]) | ((v == c[y][0]) & (j < c[y][1])), j, c[y][1]),
        )
        o[y] = c[y][1]
        o.parallel(y, 32)
        c.compute_at(o, y)
        b.compute_at(o, y).vectorize(u, lanes).unroll(u)
        b.update().reorder(u, r.x).vectorize(u, lanes).unroll(u)
        return o.compile_to_callable([a])

    def stencil():
        a, o = hl.ImageParam(hl.Float(32), 2), hl.Func()
        around = a[x + 1, y] + a[x + 1, y + 2] + a[x, y + 1] + a[x + 2, y + 1]
        o[x, y] = f(0.2) * (a[x + 1, y + 1] + around)
        o.vectorize(x, 2 * lanes).parallel(y, 64)
        return o.compile_to_callable([a])

    make = dict(
        add_one=lambda: ew(lambda v: v + f(1)),
        mandelbrot=mandelbrot,
        gelu=lambda: ew(lambda v: v / (f(1) + hl.exp(f(-2 * C0) * (v + f(C1) * v * v * v)))),
        softmax=softmax,
        argmin_axis0=argmin0,
        argmin_axis1=argmin1,
        stencil=stencil,
    )
    return {k: m() for k, m in make.items()}
