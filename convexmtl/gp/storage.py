"""A posterior as arrays for the model file: the observations, the kernels and the coefficients."""

from convexmtl.core.gp import GPProblem, Posterior
from convexmtl.core.kernels import Diagonal, Kernel, LowRank
from convexmtl.fast import solve_gp
from convexmtl.files.models import State


def posterior_to_state(posterior: Posterior) -> State:
    problem = posterior.problem
    factors = {id(k.factor): k.factor for term in problem.kernels for k in term if isinstance(k, LowRank)}

    def stored(kernel: Kernel) -> State:
        if isinstance(kernel, LowRank):
            return {"factor": list(factors).index(id(kernel.factor)), "weights": kernel.weights}
        return {"diagonal": kernel.values} if isinstance(kernel, Diagonal) else {"matrix": kernel}

    return {
        "rows": problem.rows,
        "cols": problem.cols,
        "y": problem.y,
        "factors": list(factors.values()),
        "kernels": [[stored(a), stored(b)] for a, b in problem.kernels],
        "noise": problem.noise,
        "coef": posterior.coef,
    }


def posterior_from_state(state: State, tol: float, samples: int) -> Posterior:
    """The stored coefficients as they are, with their residual computed afresh."""
    shared = [LowRank(factor) for factor in state["factors"]]

    def restored(kernel: State) -> Kernel:
        if "factor" in kernel:
            return shared[int(kernel["factor"])].reweighted(kernel["weights"])
        return Diagonal(kernel["diagonal"]) if "diagonal" in kernel else kernel["matrix"]

    kernels = [(restored(a), restored(b)) for a, b in state["kernels"]]
    problem = GPProblem(state["rows"], state["cols"], state["y"], kernels, state["noise"])
    return solve_gp(problem, tol=tol, start=state["coef"], max_iter=0, samples=samples)
