"""An operator with its own GPU kernel, in a graph: `python vector_addition.py [DEVICE]`."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import opsmith as om

OPERATIONS = Path(__file__).with_name("operations")
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "auto"

vector = om.TensorType(om.float32, ["length"])
with om.Graph("vector_addition", input_types=[vector, vector]) as graph:
    graph.output(om.ops.custom(name="vector_addition", values=graph.inputs, out_types=[vector])[0])

subprocess.run([sys.executable, "-m", "opsmith", "build", OPERATIONS], check=True)
session = om.InferenceSession(device=DEVICE, packages=["operations.opspkg"])
model = session.compile(graph)

lhs, rhs = np.random.default_rng(0).random((2, 10), np.float32)
result = model(lhs, rhs)
print(f"lhs   {lhs.round(2)}\nrhs   {rhs.round(2)}")
print(f"graph {result.round(2)}, on {model.device}\nNumPy {(lhs + rhs).round(2)}")
np.testing.assert_array_equal(result, lhs + rhs)
