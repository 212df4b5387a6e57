"""A posterior as plain arrays for the model file: the observations, the kernels and the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from convexmtl.core.arrays import Floats, Ints
from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.core.kernels import Diagonal, Kernel, LowRank


@dataclass(frozen=True, eq=False)
class StoredPosterior:
    """Each kernel is a dict of its arrays. A low-rank one names its place in `factors`, which terms share."""

    tasks: Ints
    y: Floats
    factors: list[Floats]
    kernels: list[list[dict[str, Any]]]
    noise: float | Floats
    coef: Floats
    tol: float
    samples: int

    @classmethod
    def of(cls, posterior: Posterior, tol: float, samples: int) -> Self:
        problem = posterior.problem
        factors = {id(k.factor): k.factor for term in problem.kernels for k in term if isinstance(k, LowRank)}

        def stored(kernel: Kernel) -> dict[str, Any]:
            if isinstance(kernel, LowRank):
                return {"factor": list(factors).index(id(kernel.factor)), "weights": kernel.weights}
            return {"diagonal": kernel.values} if isinstance(kernel, Diagonal) else {"matrix": kernel}

        kernels = [[*map(stored, term)] for term in problem.kernels]
        self = cls(
            problem.tasks,
            problem.y,
            [*factors.values()],
            kernels,
            problem.noise,
            posterior.coef,
            tol,
            samples,
        )
        self.__dict__["posterior"] = posterior
        return self

    @cached_property
    def posterior(self) -> Posterior:
        """The stored coefficients as they are, with their residual computed afresh."""
        from convexmtl.fast import solve_gp

        shared = [LowRank(factor) for factor in self.factors]

        def restored(kernel: dict[str, Any]) -> Kernel:
            if "factor" in kernel:
                return shared[int(kernel["factor"])].reweighted(kernel["weights"])
            return Diagonal(kernel["diagonal"]) if "diagonal" in kernel else kernel["matrix"]

        kernels = [[*map(restored, term)] for term in self.kernels]
        problem = GPProblem.from_entries(self.tasks, self.y, kernels, self.noise)
        return solve_gp(problem, tol=self.tol, start=self.coef, max_iter=0, samples=self.samples)
