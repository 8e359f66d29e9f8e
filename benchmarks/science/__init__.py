"""Scientific kernels as natural loops, against NumPy, SciPy and an expert's Numba."""
