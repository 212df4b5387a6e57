"""The facts of a fitted model as plain JSON values. The terminal and the page both word these."""

from typing import Any

from convexmtl.fitted import observed_tasks, tensor_fits
from convexmtl.report.holdout import Holdout

Summary = dict[str, Any]
_MAX_TERMS = 8  # of a GP's kernel


def summarise(model: Any, holdout: Holdout | None = None) -> Summary:
    """docs/command-line.md lists the keys."""
    summary: Summary = {"model": type(model).__name__}
    if hasattr(model, "classes_"):
        summary["classes"] = [str(label) for label in model.classes_]
    fits = tensor_fits(model)
    summary["rows"] = model.n_rows_
    summary["tasks"] = {str(name): len(levels) for name, levels in model.levels_.items()}
    summary["observed_tasks"] = len(observed_tasks(model)[1])
    if not fits:
        summary |= _gp_facts(model)
    elif len(fits) == 1:
        summary |= _tensor_facts(model)
    else:
        summary["per_class"] = {label: _tensor_facts(fit) for label, fit in fits.items()}
    if holdout is not None:
        summary["holdout"] = {"rows": len(holdout.observed), "scores": holdout.scores()}
    return summary


def _tensor_facts(fit: Any) -> Summary:
    solution = fit.solution_
    return {
        "loss": getattr(fit.loss, "name", fit.loss),
        "norm": str(fit.norm_),
        "alpha": fit.alpha_,
        "radius": fit.radius,
        "ranks": {str(mode): int(rank) for mode, rank in fit.modes_["rank"].items()},
        "levels": {str(mode): int(size) for mode, size in fit.modes_["levels"].items()},
        "variances": {str(term): float(variance) for term, variance in fit.variances_.items()},
        "objective": float(solution.objective),
        "lower_bound": float(solution.lower_bound),
        "gap": float(solution.gap),
        "converged": bool(solution.converged),
    }


def _gp_facts(model: Any) -> Summary:
    first, second = model.tasks_
    terms = [
        (f"{first} {row_kernel} × {second} {column_kernel}", float(variance))
        for row_kernel, column_kernel, variance in model.terms_.itertuples(index=False)
    ]
    variances = dict(terms[:_MAX_TERMS])
    if rest := terms[_MAX_TERMS:]:
        variances[f"{len(rest)} smaller terms"] = sum(variance for _, variance in rest)
    return {
        "kernel": model.kernel,
        "noise": float(model.noise_),
        "variances": variances | {"noise": float(model.noise_)},
        "residual": float(model.posterior_.residual),
        "converged": bool(model.posterior_.converged),
    }
