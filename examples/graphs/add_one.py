"""A graph of one operator, found by name in a package: `python add_one.py [DEVICE]`."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import opsmith as om

OPERATIONS = Path(__file__).with_name("operations")
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "auto"

graph = om.Graph(
    "addition",
    forward=lambda x: om.ops.custom(name="add_one", values=[x], out_types=[x.type])[0],
    input_types=[om.TensorType(om.float32, ["rows", 10])],
)

subprocess.run([sys.executable, "-m", "opsmith", "build", OPERATIONS], check=True)
session = om.InferenceSession(device=DEVICE, packages=["operations.opspkg"])
model = session.compile(graph)

x = np.random.default_rng(0).random((5, 10), np.float32)
result = model(x)
print(f"The graph's result, on {model.device}:\n{result.round(2)}")
print(f"NumPy's:\n{(x + 1).round(2)}")
np.testing.assert_array_equal(result, x + 1)
