"""Run someone else's solver on the hard cases."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from convexmtl.audit.catalogue import Case, cases
from convexmtl.audit.verdict import TOLERANCE, Verdict, judge
from convexmtl.core.arrays import as_floats, as_positive


@dataclass(frozen=True)
class CaseResult:
    """`status` is "pass", "FAIL" or "skip". Without a verdict, `note` says why there is none."""

    status: str
    verdict: Verdict | None = None
    note: str = ""

    def __str__(self) -> str:
        if self.verdict is None:
            return f"{self.status:6}  {self.note}".rstrip()
        return f"{self.status:6}  {self.verdict.gap:7.1e}  {self.verdict.violation:7.1e}"


@dataclass(frozen=True)
class SuiteResult:
    outcomes: dict[str, CaseResult]

    def names(self, status: str) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.status == status]

    @property
    def passed(self) -> bool:
        """Whether no case failed, and at least one was not skipped."""
        return bool(self.names("pass")) and not self.names("FAIL")

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        width = max(map(len, ["case", *self.outcomes]))
        rows = [f"{name:{width}}  {outcome}" for name, outcome in self.outcomes.items()]
        passes, failures, skips = (len(self.names(status)) for status in ("pass", "FAIL", "skip"))
        total = f"{passes} passed, {failures} failed, {skips} skipped"
        return "\n".join([f"{'case':{width}}  result  gap      violation", *rows, total])


def run_suite(
    solver: Callable[..., ArrayLike],
    *,
    names: Iterable[str] | None = None,
    tol: float = TOLERANCE,
    quiet: bool = False,
) -> SuiteResult:
    """Judge the W that `solver(problem, norm, alpha=, radius=)` returns on each case, and print a table.

    One of `alpha` and `radius` is None. Raising `NotImplementedError` skips a case; any other error fails it.
    """
    if not callable(solver):
        raise TypeError(f"solver must be a function, not {solver!r}")
    known, tol = cases(), as_positive(tol, "tol")
    chosen = list(known) if names is None else [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(f"unknown case {unknown[0]!r}: choose from {', '.join(known)}")
    result = SuiteResult({name: _run(solver, known[name], tol) for name in chosen})
    if not quiet:
        print(result)
    return result


def _run(solver: Callable[..., ArrayLike], case: Case, tol: float) -> CaseResult:
    try:
        weights = as_floats(solver(case.problem, case.norm, alpha=case.alpha, radius=case.radius), "W")
    except NotImplementedError as error:
        return CaseResult("skip", note=str(error))
    except Exception as error:  # a crash is one more way to fail, and the other cases still count
        return CaseResult("FAIL", note=f"{type(error).__name__}: {error}")
    if weights.shape != case.problem.shape:
        return CaseResult("FAIL", note=f"W has shape {weights.shape}, not {case.problem.shape}")
    verdict = judge(case.problem, weights, case.norm, alpha=case.alpha, radius=case.radius, tol=tol)
    return CaseResult("pass" if verdict.passed else "FAIL", verdict)
