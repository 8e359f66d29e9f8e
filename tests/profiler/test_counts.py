"""Counted figures, against those worked out by hand."""

import numpy as np
import pytest
from support.profiles import figures, line_with

import opsmith as om
from opsmith import library
from opsmith.profiler.analysis.instructions import classify

pytestmark = pytest.mark.usefixtures("portable")


@om.op
def add_one(x: om.Tensor):
    out = om.empty_like(x)
    for i in om.foreach(out.shape):
        out[i] = x[i] + 1
    return out


@om.op
def stencil(x: om.Tensor):
    out = om.empty((x.shape[0] - 2, x.shape[1] - 2), x.dtype)
    for r, c in om.foreach(out.shape):
        around = x[r, c + 1] + x[r + 2, c + 1] + x[r + 1, c] + x[r + 1, c + 2]
        out[r, c] = around - 4 * x[r + 1, c + 1]
    return out


@om.op
def softmax(x: om.Tensor):
    rows, n = x.shape
    out = om.empty_like(x)
    for r in om.foreach(rows):
        top = om.max(x[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] = om.exp(x[r, k] - top)
        scale = 1 / om.sum(out[r, k] for k in om.foreach(n))
        for k in om.foreach(n):
            out[r, k] *= scale
    return out


@om.op
def matmul(a: om.Tensor, b: om.Tensor):
    out = om.empty((a.shape[0], b.shape[1]), a.dtype)
    for r, c in om.foreach(out.shape):
        total = om.float32(0)
        for k in range(a.shape[1]):
            total += a[r, k] * b[k, c]
        out[r, c] = total
    return out


@om.op(strict=True)
def mandelbrot(height: int, width: int, scale: om.float32, most: int):
    out = om.empty((height, width), om.int32)
    for row, col in om.foreach(out.shape):
        cx, cy = col * scale - 2, row * scale - 1
        x, y, steps = om.float32(0), om.float32(0), om.int32(0)
        for _ in range(most):
            if x * x + y * y > 4:
                break
            x, y = x * x - y * y + cx, 2 * x * y + cy
            steps += 1
        out[row, col] = steps
    return out


def work(launch):
    counted = figures(launch)
    return counted["operations"], counted["bytes_read"], counted["bytes_written"]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_add_one(profiled, device):
    n = 100_003 if device == "cpu" else 1003
    launch = profiled(add_one, ones(n))
    assert work(launch) == (n, 4 * n, 4 * n)
    assert sum(row["operations"] or 0 for row in launch["workers"]["rows"]) == n
    assert launch["figures"]["operations"]["origin"] == "counted"
    assert launch["figures"]["duration"]["origin"] == "measured"


def test_a_stencil(profiled):
    launch, n = profiled(stencil, ones(39, 77)), 37 * 75
    assert work(launch) == (5 * n, 20 * n, 4 * n)
    first = line_with(launch, "around = ")
    assert (first["operations"], first["bytes_read"], first["bytes_written"]) == (3 * n, 16 * n, 0)


def test_softmax(profiled):
    launch, n = profiled(softmax, ones(13, 301)), 13 * 301
    assert work(launch) == (5 * n + 13, 16 * n, 8 * n)
    assert line_with(launch, "om.exp")["operations"] == 2 * n
    assert line_with(launch, "scale = ")["operations"] == n + 13


def test_matmul(profiled, device):
    products, launch = 19 * 23 * 45, profiled(matmul, ones(19, 23), ones(23, 45))
    assert line_with(launch, "* b[")["operations"] == 2 * products
    _, read, written = work(launch)
    assert written == 4 * 19 * 45
    if device == "cpu":  # Tiles use each element that they read several times.
        assert 4 * (19 + 45) * 23 <= read < 8 * products
    else:
        assert read == 8 * products


def test_mandelbrot_follows_from_its_output(profiled, device):
    steps = mandelbrot(21, 50, 0.06, 30)
    launch = profiled(mandelbrot, 21, 50, 0.06, 30)
    tests, updates = (steps + (steps < 30)).sum(), steps.sum()
    assert line_with(launch, "> 4")["operations"] == 3 * tests
    assert line_with(launch, "+ cx")["operations"] == 5 * updates
    assert line_with(launch, "steps += 1")["integer_operations"] == updates
    assert work(launch) == (4 * steps.size + 3 * tests + 5 * updates, 0, 4 * steps.size)


@pytest.mark.cpu
def test_live_lanes(profiled):
    @om.op
    def some(x: om.MutableTensor):
        for i in om.foreach(x.size):
            if x[i] > 0:
                x[i] = om.sqrt(x[i])

    launch = profiled(some, np.tile(np.float32([1, 0, 0, 0]), 1024))
    # Aligning the stores may cut one vector in two.
    assert line_with(launch, "om.sqrt")["live_lanes"] == pytest.approx(25, rel=0.005)
    assert line_with(launch, "> 0")["live_lanes"] == pytest.approx(100, rel=0.005)


@pytest.mark.cpu
def test_explicit_vectors_count_each_lane(profiled):
    n = 192
    counted = figures(profiled(library.matmul, ones(n, n), ones(n, n)))
    assert 2 * n**3 <= counted["operations"] <= counted["machine_operations"] <= 2.1 * n**3


@pytest.mark.cpu
def test_machine_instructions_are_counted(profiled):
    launch = profiled(add_one, ones(1 << 14))
    rows = launch["instructions"]["rows"]
    assert 0 <= figures(launch)["machine_operations"] - (1 << 14) < 8  # some estimate its work
    assert figures(launch)["vector_bytes_written"] == 4 << 14
    assert sum(row["executions"] for row in rows) == figures(launch)["instructions"]


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("text", "pipe", "loads", "stores", "operations"),
    [
        ("vfmadd231ps 32(%rax,%rbx,4), %ymm1, %ymm0", "VECTOR", 1, 0, 16),
        ("vaddpd %zmm1, %zmm2, %zmm3 {%k1}", "VECTOR", 0, 0, 8),
        ("mulss %xmm1,%xmm0", "VECTOR", 0, 0, 1),
        ("vmovups %zmm0, (%rdi) {%k1}", "MTE3", 0, 1, 0),
        ("vbroadcastss .LCPI2_0(%rip), %ymm0", "MTE2", 1, 0, 0),
        ("vgatherqps %xmm2, (%rdi,%ymm1,4), %xmm0", "VECTOR", 4, 0, 0),
        ("lock addl $1, (%rax)", "MTE3", 1, 1, 0),
        ("cmpq $0, 8(%rsp)", "MTE2", 1, 0, 0),
        ("leaq (%rax,%rdx,4), %r10", "SCALAR", 0, 0, 0),
        ("jne .LBB1_2", "FLOWCTRL", 0, 0, 0),
        ("fmla v0.4s, v1.4s, v2.4s", "VECTOR", 0, 0, 8),
        ("ldp q0, q1, [x0, #32]", "MTE2", 2, 0, 0),
        ("str s0, [x1]", "MTE3", 0, 1, 0),
        ("b.lt .LBB1_2", "FLOWCTRL", 0, 0, 0),
    ],
)
def test_instructions_are_classified(text, pipe, loads, stores, operations):
    kind = classify(text, is_x86="%" in text or text.startswith("j"))
    found = [kind.amounts.get(name, 0) for name in ("loads", "stores", "machine_operations")]
    assert [kind.pipe, *found] == [pipe, loads, stores, operations]


@pytest.mark.parametrize("order", "CF")
def test_a_reductions_terms_count_though_its_loop_is_copied(profiled, order):
    @om.op
    def columns(x: om.Tensor):
        out = om.empty(x.shape[1], x.dtype)
        for c in om.foreach(out.size):
            out[c] = om.sum(om.exp(x[k, c] * x[k, c] + 1) / 3 for k in om.foreach(x.shape[0]))
        return out

    x = np.zeros((800, 1024), np.float32, order)
    assert figures(profiled(columns, x))["operations"] == pytest.approx(5 * x.size, rel=0.01)
