"""A graph with no inputs, only scalar constants: `python mandelbrot.py [DEVICE]`."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import opsmith as om

OPERATIONS = Path(__file__).with_name("operations")
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "auto"

WIDTH, HEIGHT, MAX_ITERATIONS = 60, 25, 100
MIN_X, MAX_X, MIN_Y, MAX_Y = -2.0, 0.7, -1.12, 1.12
SCALE_X, SCALE_Y = (MAX_X - MIN_X) / WIDTH, (MAX_Y - MIN_Y) / HEIGHT
SHADES = "....,c8M@jawrpogOQEPGJ"

with om.Graph("mandelbrot") as graph:
    place = [om.ops.constant(x, dtype=om.float32) for x in (MIN_X, MIN_Y, SCALE_X, SCALE_Y)]
    (picture,) = om.ops.custom(
        name="mandelbrot",
        values=[*place, om.ops.constant(MAX_ITERATIONS, dtype=om.int32)],
        out_types=[om.TensorType(om.int32, [HEIGHT, WIDTH])],
    )
    graph.output(picture)

subprocess.run([sys.executable, "-m", "opsmith", "build", OPERATIONS], check=True)
session = om.InferenceSession(device=DEVICE, packages=["operations.opspkg"])
model = session.compile(graph)

steps = model()
for row in steps:
    print("".join(" " if n == MAX_ITERATIONS else SHADES[n % len(SHADES)] for n in row))

rows, cols = np.indices((HEIGHT, WIDTH))
c = MIN_X + cols * SCALE_X + 1j * (MIN_Y + rows * SCALE_Y)
z, expected = np.zeros_like(c), np.zeros_like(steps)
for _ in range(MAX_ITERATIONS):
    expected += (inside := abs(z) <= 2)
    z = np.where(inside, z * z + c, z)
assert np.mean(steps == expected) > 0.99  # in float64, a few pixels on the boundary differ
print(f"Computed on {model.device}.")
