"""Draws the Mandelbrot set. Each pixel is a SIMD lane, and leaves the loop when it escapes."""

import numpy as np

import opsmith as om

WIDTH, HEIGHT, MAX_ITERATIONS = 60, 25, 100
MIN_X, MAX_X, MIN_Y, MAX_Y = -2.0, 0.7, -1.12, 1.12
SHADES = "....,c8M@jawrpogOQEPGJ"

# NumPy rounds a product before it adds, and we need not, which moves a few pixels on the boundary.
SHARE_THAT_MAY_DIFFER = 0.005


@om.op
def mandelbrot(
    height: int,
    width: int,
    min_x: om.float32,
    min_y: om.float32,
    scale_x: om.float32,
    scale_y: om.float32,
    max_iterations: int,
):
    out = om.empty((height, width), om.int32)
    for row, col in om.foreach(out.shape):
        c = om.complex64(min_x + col * scale_x, min_y + row * scale_y)
        z, steps = om.complex64(0), om.int32(0)
        for _ in range(max_iterations):
            if z.real * z.real + z.imag * z.imag > 4:
                break
            z, steps = z * z + c, steps + 1
        out[row, col] = steps
    return out


def reference(height, width, min_x, min_y, scale_x, scale_y, max_iterations):
    rows, cols = np.indices((height, width), np.float32).reshape(2, -1)
    c = (min_x + cols * scale_x) + 1j * (min_y + rows * scale_y)
    z, pixels, steps = np.zeros_like(c), np.arange(c.size), np.zeros(c.size, np.int32)
    for _ in range(max_iterations):
        inside = z.real * z.real + z.imag * z.imag <= 4
        z, c, pixels = z[inside], c[inside], pixels[inside]
        z = z * z + c
        steps[pixels] += 1
    return steps.reshape(height, width)


def arguments(height, width):
    scale_x, scale_y = (MAX_X - MIN_X) / width, (MAX_Y - MIN_Y) / height
    return height, width, MIN_X, MIN_Y, scale_x, scale_y, MAX_ITERATIONS


def large_arguments():
    return arguments(1080, 1920)


def main():
    steps = mandelbrot(*arguments(HEIGHT, WIDTH))
    assert np.mean(steps != reference(*arguments(HEIGHT, WIDTH))) < SHARE_THAT_MAY_DIFFER
    for row in steps:
        print("".join(" " if n == MAX_ITERATIONS else SHADES[n % len(SHADES)] for n in row))


if __name__ == "__main__":
    main()
