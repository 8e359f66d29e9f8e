"""NPBench's NumPy kernels under `om.jit`, beside NumPy and the suite's other variants."""
