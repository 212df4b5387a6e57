"""Which conic solver is asked, how tightly, and up to what size."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import scs

from convexmtl.core.arrays import as_positive
from convexmtl.core.errors import TooLargeError
from convexmtl.core.problem import Problem
from convexmtl.reference.norms import Norm

MAX_SIZE = 500_000  # numbers in a program: the entries of its cones and of its data
_CLARABEL_SHARE = 40  # entries of Clarabel's dense blocks that count as one number
_TIME_LIMIT = {"SCS": "time_limit_secs", "CLARABEL": "time_limit"}


class Attempt(NamedTuple):
    solver: str
    options: dict[str, Any]


def _scs(eps: float, max_iters: int) -> Attempt:
    return Attempt("SCS", {"eps_abs": eps, "eps_rel": eps, "max_iters": max_iters})


def _clarabel(eps: float) -> Attempt:
    tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), eps)
    return Attempt("CLARABEL", tolerances | {"accept_unknown": True})


# SCS can stall where Clarabel needs a moment, so its first turn is short.
_ATTEMPTS = (_scs(1e-9, 2_500), _clarabel(1e-13), _scs(1e-12, 20_000), _scs(1e-15, 100_000))


def check_size(size: int, max_size: float, *, counted: str, instead: str = "fast") -> None:
    """Refuse a `size` past `max_size`. `counted` says what the size counts, `instead` what would work."""
    if size > as_positive(max_size, "max_size"):
        raise TooLargeError(
            f"too large for the reference solver: {size:,} {counted}, past the limit of {max_size:,.0f}. "
            f"Use convexmtl.{instead}, or pass a larger max_size"
        )


def check_program(norm: Norm, max_size: float, problem: Problem | None = None) -> None:
    """Refuse a program of more than `max_size` numbers."""
    size = math.prod(norm.shape) + sum(side**2 for side in norm.cone_sides())
    if problem is not None:
        size += len(problem.y) * (1 if problem.x is None else norm.shape[0])
        size += sum(len(problem.y) * len(effect.columns or [0]) for effect in problem.effects)
    check_size(size, max_size, counted="numbers in its conic program")


def attempts(solver: str, cone_sides: list[int], max_size: float) -> list[Attempt]:
    """What to try, in order. Clarabel holds a dense matrix over the entries of each cone."""
    if solver not in ("auto", "scs", "clarabel"):
        raise ValueError(f"solver must be 'auto', 'scs' or 'clarabel', not {solver!r}")
    size = sum((side * (side + 1) // 2) ** 2 for side in cone_sides) // _CLARABEL_SHARE
    if solver == "clarabel":
        check_size(size, max_size, counted="in size for Clarabel")
    elif size > max_size:
        solver = "scs"
    return [attempt for attempt in _ATTEMPTS if solver in ("auto", attempt.solver.lower())]


class Program:
    """A CVXPY problem, compiled at most once for each solver."""

    def __init__(
        self, objective: cp.Minimize, constraints: list[cp.Constraint], tries: list[Attempt]
    ) -> None:
        self._tries = tries
        self._problems = {attempt.solver: cp.Problem(objective, constraints) for attempt in tries}

    def answers(self, seconds: float = math.inf) -> Iterator[tuple[str, int]]:
        """Yield the solver and its iterations whenever the variables hold a new answer.

        No status is believed: the caller measures each answer, and stops at one that is good enough.
        """
        deadline = time.monotonic() + seconds
        for solver, options in self._tries:
            problem = self._problems[solver]
            # These are the steps of `problem.solve`, which would report Ctrl-C in SCS as a mere failure.
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=dict(options))
            if (left := deadline - time.monotonic()) <= 0:
                return
            limit = {_TIME_LIMIT[solver]: left} if left < math.inf else {}
            raw = chain.solve_via_data(problem, data, solver == "SCS", solver_opts=options | limit)
            if solver == "SCS" and raw["info"]["status_val"] == scs.SIGINT:
                raise KeyboardInterrupt
            answer = chain.invert(raw, inverse)
            if answer.status in cp.settings.SOLUTION_PRESENT:
                problem.unpack(answer)
                yield solver, answer.attr["num_iters"]
