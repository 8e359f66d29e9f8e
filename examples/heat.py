"""Lets heat spread over a plate. The function is plain NumPy, with only a decorator added."""

import numpy as np

import opsmith as om

RELATIVE_ERROR = 1e-12


@om.jit
def heat(plate, steps):
    u = plate.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (around - 4 * u[1:-1, 1:-1])
    return u


reference = heat.__wrapped__  # The same function, run by NumPy.


def large_arguments():
    return np.random.default_rng(0).random((1000, 1000)), 20


def main():
    plate = np.zeros((5, 7))
    plate[2, 3] = 100
    result = heat(plate, 3)
    np.testing.assert_allclose(result, reference(plate, 3), RELATIVE_ERROR)
    print(result.round(1))


if __name__ == "__main__":
    main()
