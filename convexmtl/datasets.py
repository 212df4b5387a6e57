"""The synthetic problems of Wimalawarne, Sugiyama and Tomioka (2014), at any shape."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np

from convexmtl.core.arrays import Floats, Ints, as_integer, as_integers, as_positive, fold, unfold
from convexmtl.core.problem import Problem, ProblemOptions

if TYPE_CHECKING:
    import pandas as pd

Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows drawn from y = x · weights[:, task] + noise."""

    x: Floats
    y: Floats
    tasks: Ints
    weights: Floats

    def problem(self, **options: Unpack[ProblemOptions]) -> Problem:
        return Problem(self.x, self.y, self.tasks, self.weights.shape[1:], **options)

    def frame(self) -> pd.DataFrame:
        """A long table with columns task1, task2, …, x1, x2, … and y."""
        import pandas as pd

        tasks = {f"task{k}": levels for k, levels in enumerate(self.tasks.T, 1)}
        features = {f"x{k}": values for k, values in enumerate(self.x.T, 1)}
        return pd.DataFrame({**tasks, **features, "y": self.y})


def make_tensor(shape: Iterable[int], ranks: Iterable[int], *, seed: Seed = 0) -> Floats:
    """A standard normal core of shape `ranks`, times a random orthonormal matrix along each mode."""
    shape, ranks = as_integers(shape, "shape", least=1), as_integers(ranks, "ranks", least=1)
    if len(ranks) != len(shape) or any(rank > size for rank, size in zip(ranks, shape, strict=True)):
        raise ValueError(
            f"ranks {ranks} do not fit shape {shape}: give one rank per mode, at most its length"
        )
    rng = np.random.default_rng(seed)
    tensor = rng.standard_normal(ranks)
    for mode, (size, rank) in enumerate(zip(shape, ranks, strict=True)):
        basis = np.linalg.qr(rng.standard_normal((size, rank)))[0]
        tensor = fold(basis @ unfold(tensor, mode), mode, (*shape[: mode + 1], *ranks[mode + 1 :]))
    return np.ascontiguousarray(tensor)


def draw_rows(weights: Floats, tasks: Ints, *, noise: float = 0.1, seed: Seed = 0) -> Sample:
    """One row for each row of `tasks`, with standard normal x and noise of deviation `noise`."""
    deviation = as_positive(noise, "noise", allow_zero=True)
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((len(tasks), len(weights)))
    signal = np.einsum("nd,dn->n", x, weights[:, *tasks.T])
    return Sample(x, signal + deviation * rng.standard_normal(len(tasks)), tasks, weights)


def make_regression(
    shape: Iterable[int] = (10, 10, 10),
    ranks: Iterable[int] = (3, 3, 3),
    *,
    rows_per_task: int = 20,
    noise: float = 0.1,
    missing_tasks: float = 0.0,
    seed: Seed = 0,
) -> Sample:
    """The paper's problem. `shape` is (features, *task_shape); a share `missing_tasks` gets no rows."""
    rows_per_task = as_integer(rows_per_task, "rows_per_task", least=1)
    if as_positive(missing_tasks, "missing_tasks", allow_zero=True) >= 1:
        raise ValueError(f"missing_tasks is a share of the tasks, below 1, not {missing_tasks}")
    rng = np.random.default_rng(seed)
    weights = make_tensor(shape, ranks, seed=rng)
    if weights.ndim < 2:
        raise ValueError("shape needs the features and at least one task mode")
    n_tasks = math.prod(weights.shape[1:])
    present = np.sort(rng.permutation(n_tasks)[int(missing_tasks * n_tasks) :])
    tasks = np.column_stack(np.unravel_index(present.repeat(rows_per_task), weights.shape[1:]))
    return draw_rows(weights, tasks, noise=noise, seed=rng)
