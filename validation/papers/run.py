"""What every part shares: the run's options, the choice of alpha, and the section that a part returns."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure

from convexmtl import Problem, Solution, fast
from convexmtl.core.arrays import Floats
from convexmtl.datasets import make_tensor
from validation.papers.claims import Claim

T = TypeVar("T")
TOLERANCE = 1e-4  # the gap of a fit that is scored; far below the sampling error of any score


@dataclass(frozen=True)
class Run:
    data: Path
    quick: bool
    jobs: int

    def either(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def gather(self, job: Callable[..., list[dict[str, Any]]], *axes: Iterable[Any]) -> pd.DataFrame:
        """The records that `job` returns for every combination of the axes."""
        batches = Parallel(self.jobs)(delayed(job)(*point) for point in itertools.product(*axes))
        return pd.DataFrame(itertools.chain.from_iterable(batches))


@dataclass(frozen=True)
class Section:
    claims: Sequence[Claim]
    figure: Figure | None = None
    details: str = ""


def alphas_for(problem: Problem, norm: str, step: float) -> Floats:
    """Down from `alpha_max` by a factor `step`, for six decades. Ridge starts where its W is nearly 0."""
    if norm == "ridge":
        top = 10 * float(problem.row_weights @ np.sum(problem.x**2, axis=1)) / np.prod(problem.task_shape)
    else:
        top = fast.alpha_max(problem, norm, tol=1e-2)
    return top * step ** -np.arange(1, 6 / np.log10(step))


def walk(problem: Problem, norm: str, alphas: Floats) -> Iterator[Solution]:
    """A warm-started path, solved only as far as it is read."""
    fit = None
    for alpha in alphas:
        fit = fast.solve(problem, norm, alpha=alpha, tol=TOLERANCE, start=fit)
        yield fit


def least[T](candidates: Iterable[T], score: Callable[[T], float]) -> tuple[T, float]:
    """The best candidate and its score, leaving off once two in a row have failed to improve."""
    best, since = None, 0
    for candidate in candidates:
        value = score(candidate)
        best, since = ((candidate, value), 0) if best is None or value < best[1] else (best, since + 1)
        if since == 2:
            break
    return best


def oracle_error(problem: Problem, norm: str, truth: Floats, step: float) -> float:
    """The squared error per entry of W, at the alpha that makes it least."""
    path = walk(problem, norm, alphas_for(problem, norm, step))
    return least(path, lambda fit: float(np.mean((fit.weights - truth) ** 2)))[1]


def squared_error(fit: Solution, x: Floats | None, tasks: Any, y: Floats) -> float:
    return float(np.mean((fit.predict(x, tasks) - y) ** 2))


def unit_tensor(shape: Sequence[int], ranks: Sequence[int], rng: np.random.Generator) -> Floats:
    """The paper's random tensor, scaled so that its entries have mean square 1."""
    tensor = make_tensor(shape, ranks, seed=rng)
    return tensor / np.sqrt(np.mean(tensor**2))
