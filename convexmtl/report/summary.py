"""The facts of a fitted model as plain JSON values. The terminal and the page both word these."""

from typing import Any

from convexmtl.report.holdout import Holdout

Summary = dict[str, Any]


def summarise(model: Any, holdout: Holdout | None = None) -> Summary:
    """docs/command-line.md lists the keys."""
    summary: Summary = {"model": type(model).__name__}
    if hasattr(model, "classes_"):
        summary["classes"] = [str(label) for label in model.classes_]
    fits = tensor_fits(model)
    first = next(iter(fits.values()), model)
    summary["rows"] = int(first.task_counts_.sum())
    summary["tasks"] = {str(name): len(levels) for name, levels in first.levels_.items()}
    summary["observed_tasks"] = len(first.task_counts_)
    if not fits:
        summary |= _gp_facts(model)
    elif len(fits) == 1:
        summary |= _tensor_facts(first)
    else:
        summary["per_class"] = {label: _tensor_facts(fit) for label, fit in fits.items()}
    if holdout is not None:
        summary["holdout"] = {"rows": len(holdout.observed), "scores": holdout.scores()}
    return summary


def tensor_fits(model: Any) -> dict[str, Any]:
    """The fits that hold a tensor: one for each of three or more classes, none in a GP, and else one."""
    if hasattr(model, "solution_"):
        return {"": model}
    if hasattr(model, "estimators_"):
        return dict(zip(map(str, model.classes_), model.estimators_, strict=True))
    return {}


def _tensor_facts(fit: Any) -> Summary:
    solution = fit.solution_
    return {
        "loss": getattr(fit.loss, "name", fit.loss),
        "norm": str(fit.norm_),
        "alpha": solution.alpha,
        "radius": solution.radius,
        "ranks": {str(mode): int(rank) for mode, rank in fit.modes_["rank"].items()},
        "levels": {str(mode): int(size) for mode, size in fit.modes_["levels"].items()},
        "variances": {str(term): float(variance) for term, variance in fit.variances_.items()},
        "objective": float(solution.objective),
        "lower_bound": float(solution.lower_bound),
        "gap": float(solution.gap),
        "converged": bool(solution.converged),
    }


def _gp_facts(model: Any) -> Summary:
    raise NotImplementedError
