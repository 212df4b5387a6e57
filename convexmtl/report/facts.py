"""The facts of a fitted model as plain JSON values. The terminal and the page both word these."""

import math
from typing import Any

from convexmtl.core.losses import as_loss
from convexmtl.fitted import Fitted, crossed_modes, tensor_fits
from convexmtl.report.accuracy import Holdout

type Facts = dict[str, Any]


def summarise(model: Fitted, holdout: Holdout | None = None) -> Facts:
    """docs/command-line.md lists the keys."""
    facts: Facts = {"model": type(model).__name__}
    if model.model_.classes is not None:
        facts["classes"] = [str(label) for label in model.model_.classes]
    fits = tensor_fits(model)
    facts |= {
        "rows": model.n_rows_,
        "n_targets": len(model.model_.targets or [None]),
        "tasks": {str(name): len(levels) for name, levels in model.levels_.items()},
        "observed_tasks": len(model.task_counts_),
        "possible_tasks": math.prod(len(model.levels_[name]) for name in crossed_modes(model)),
    }
    if not fits:
        facts |= _gp_facts(model)
    elif len(fits) == 1:
        facts |= _tensor_facts(model)
    else:
        facts["per_class"] = {label: _tensor_facts(fit) for label, fit in fits.items()}
    if holdout is not None:
        facts["holdout"] = _holdout_facts(holdout)
    return facts


def _holdout_facts(holdout: Holdout) -> Facts:
    kinds = {
        by: {"use": e.use, "rows": len(e.observed), "baseline": e.baseline, "verdicts": e.verdicts()}
        for by, e in holdout.kinds.items()
    }
    return {
        "kind": holdout.by,
        "rows": len(holdout.observed),
        "leading_score": holdout.scoring.leading,
        "scores": holdout.scores(),
        "by": {by: each.scores() for by, each in holdout.kinds.items()},
        "kinds": kinds,
    }


def _tensor_facts(fit: Any) -> Facts:
    solution, summary = fit.solution_, fit.summary()
    return {
        "loss": "poisson" if fit.counts_ else as_loss(fit.loss).name,
        "link": fit.link_,
        "shared": {str(name): row.astype(float).to_dict() for name, row in summary.shared.iterrows()},
        "curves": [*map(str, fit.curves_)],
        "nested": {str(child): str(parent) for child, parent in fit.nested_.items()},
        "norm": str(fit.norm_),
        "alpha": fit.alpha_,
        "radius": fit.radius,
        "ranks": {str(mode): int(rank) for mode, rank in fit.modes_["rank"].items()},
        "levels": {str(mode): int(size) for mode, size in fit.modes_["levels"].items()},
        "variances": {str(term): float(variance) for term, variance in fit.variances_.items()},
        "choices": summary.choices,
        "certificates": summary.certificates,
        "objective": float(solution.objective),
        "lower_bound": float(solution.lower_bound),
        "gap": float(solution.gap),
        "converged": bool(solution.converged),
    }


def _gp_facts(model: Any) -> Facts:
    summary = model.summary()
    variances = dict(zip(summary.terms["term"], map(float, summary.terms["variance"]), strict=True))
    return {
        "kernel": model.kernel,
        "noise": float(model.noise_),
        "variances": variances | {"noise": float(model.noise_)},
        "choices": summary.choices,
        "certificates": summary.certificates,
        "residual": float(model.posterior_.residual),
        "converged": bool(model.posterior_.converged),
    }
