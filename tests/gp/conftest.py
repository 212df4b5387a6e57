import numpy as np
import pytest

from convexmtl import Diagonal, GPProblem, LowRank


class Oracle:
    """A random problem, and its answers from the explicit Kronecker product."""

    def __init__(self, kinds, shape=(9, 7), n=40, noise=0.3, seed=0):
        rng = np.random.default_rng(seed)
        made = [[_kernel(kind, size, rng) for kind, size in zip(pair, shape, strict=True)] for pair in kinds]
        self.dense = [(a[1], b[1]) for a, b in made]
        rows, cols = (rng.integers(size, size=n) for size in shape)
        self.problem = GPProblem(rows, cols, rng.normal(size=n), [(a[0], b[0]) for a, b in made], noise)
        self.grid = np.divmod(np.arange(shape[0] * shape[1]), shape[1])

    def covariance(self):
        """Between every cell of the grid and every other."""
        return sum(np.kron(a, b) for a, b in self.dense)

    def answers(self):
        problem, full = self.problem, self.covariance()
        seen = problem.rows * problem.shape[1] + problem.cols
        inverse = np.linalg.inv(full[np.ix_(seen, seen)] + problem.noise * np.eye(len(seen)))
        cross = full[:, seen]
        return (
            inverse @ problem.y,
            cross @ inverse @ problem.y,
            full.diagonal() - (cross @ inverse * cross).sum(1),
        )


def _kernel(kind, size, rng):
    points = rng.normal(size=(size, 3))
    if kind == "low":
        weights = rng.random(3)
        return LowRank(points, weights), points * weights @ points.T
    if kind == "diagonal":
        return Diagonal(points[:, 0] ** 2), np.diag(points[:, 0] ** 2)
    matrix = np.exp(-{"dense": 1, "wide": 0.1}[kind] * np.linalg.norm(points[:, None] - points, axis=2))
    return matrix, matrix


@pytest.fixture(scope="session")
def oracle():
    return Oracle
