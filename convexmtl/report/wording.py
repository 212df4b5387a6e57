"""A summary in words, as rows of a heading and its text."""

import math
from collections.abc import Iterable, Iterator

from convexmtl.report.summary import Summary

Rows = Iterator[tuple[str, str]]

SCORES = {
    "explained_variance": "explained variance",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
}
_MAX_NAMES = 30


def score_text(name: str, value: float) -> str:
    if math.isnan(value):
        return "undefined"
    return f"{value:.4g}" if name in ("rmse", "mae") else f"{100 * value:z.1f} %"


def data_rows(summary: Summary) -> Rows:
    left_out = [f"{count:,} with {reason}" for reason, count in summary.get("rows_left_out", {}).items()]
    yield "Rows", f"{summary['rows']:,}" + (f" (left out: {_names(left_out)})" if left_out else "")
    if "targets" in summary:
        yield "Target", _names(summary["targets"])
    if "classes" in summary:
        yield "Classes", _names(summary["classes"])
    grid = " × ".join(f"{name} ({size:,})" for name, size in summary["tasks"].items())
    yield (
        "Tasks",
        f"{grid}; {summary['observed_tasks']:,} of {math.prod(summary['tasks'].values()):,} have rows",
    )
    columns = summary.get("columns", {})
    for kind in ("numbers", "categories"):
        if columns.get(kind):
            yield kind.capitalize(), _names(columns[kind])
    if missing := columns.get("missing_cells"):
        yield "Empty cells", _names(f"{count:,} in {name}" for name, count in missing.items())
    left_out_columns = columns.get("left_out", {})
    for reason in dict.fromkeys(left_out_columns.values()):
        yield "Left out", f"{_names(n for n, why in left_out_columns.items() if why == reason)} ({reason})"


def holdout_rows(summary: Summary) -> Rows:
    for target, scores in summary.get("holdout", {}).get("scores", {}).items():
        for name, value in list(scores["model"].items())[:2]:
            of = f" of {target}" if len(summary["holdout"]["scores"]) > 1 else ""
            pooled = score_text(name, scores["pooled"][name])
            yield "Held out", f"{SCORES[name]}{of} {score_text(name, value)} (pooled model: {pooled})"


def fits(summary: Summary) -> dict[str, Summary]:
    """The facts of each fit, under a suffix for its headings."""
    return {f" ({label})": facts for label, facts in summary.get("per_class", {}).items()} or {"": summary}


def model_rows(summary: Summary) -> Rows:
    for suffix, facts in fits(summary).items():
        if "kernel" in facts:
            yield "Model", f"Gaussian process, {facts['kernel']} kernel, noise variance {facts['noise']:.4g}"
            continue
        size = "alpha" if facts["radius"] is None else "radius"
        yield f"Model{suffix}", f"{facts['loss']} loss, {facts['norm']} norm, {size} {facts[size]:.4g}"
        ranks = _names(f"{mode} {rank}" for mode, rank in facts["ranks"].items())
        yield f"Ranks{suffix}", ranks if any(facts["ranks"].values()) else f"{ranks} (the tensor is zero)"


def certificate_rows(summary: Summary) -> Rows:
    for suffix, facts in fits(summary).items():
        if "gap" in facts:
            text = f"gap {facts['gap']:.1e} (objective {facts['objective']:.8g} ≥ {facts['lower_bound']:.8g})"
        else:
            text = f"residual {facts['residual']:.1e}"
        yield f"{'Certified' if facts['converged'] else 'Not converged'}{suffix}", text


def _names(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MAX_NAMES:,} more" if len(listed) > _MAX_NAMES else ""
    return ", ".join(listed[:_MAX_NAMES]) + more
