"""Writes only the energy of some stars, and derives the force on each as its gradient."""

import numpy as np

import opsmith as om

RELATIVE_ERROR = 1e-10
SOFTENING = 0.01


@om.jit
def potential(stars):
    x, y, z = stars
    squares = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    squares = squares + (z[:, None] - z) ** 2 + SOFTENING
    return np.sum(1 / np.sqrt(squares)) / 2


gravity = om.grad(potential)


def reference(stars):
    """The forces by Newton's law, with the derivative taken by hand."""
    apart = stars[:, None, :] - stars[:, :, None]
    squares = np.einsum("dij,dij->ij", apart, apart) + SOFTENING
    return np.einsum("dij,ij->di", apart, 1 / (squares * np.sqrt(squares)))


def large_arguments():
    return (np.random.default_rng(0).normal(size=(3, 2000)),)


def main():
    stars = np.array([[0.0, 1, 0], [0, 0, 2], [0, 0, 0]])
    forces = gravity(stars)
    np.testing.assert_allclose(forces, reference(stars), RELATIVE_ERROR)
    print(forces.round(3))


if __name__ == "__main__":
    main()
