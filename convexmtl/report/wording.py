"""A model's facts in words: rows of a heading and its text, and tables whose first row is their header."""

import math
from collections.abc import Iterator
from functools import partial

from convexmtl.columns import names
from convexmtl.report.facts import Facts
from convexmtl.report.refitting import LEVEL

type Lines = Iterator[tuple[str, str]]
type TextTable = list[list[str]]

SCORES = {
    "explained_variance": "explained variance",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "deviance": "Poisson deviance",
    "pinball": "pinball loss",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "error_rate": "error rate",
    "log_loss": "log loss",
    "auc": "AUC",
    "coverage": f"in {100 * LEVEL:.0f} % interval",
    "gain": "gain on the baseline",
}
_SHARES = ("explained_variance", "accuracy", "balanced_accuracy", "error_rate", "coverage", "gain")
_RIVALS = ("pooled", "baseline")
_MAX_NAMES = 30
_MAX_TERMS = 12
_MAX_TARGETS = 9

listed = partial(names.listed, limit=_MAX_NAMES, spelling="{}")


def number(value: float, digits: int = 4) -> str:
    """Rounded to `digits` significant ones, and with an exponent only where plain digits would be many."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 10 ** (digits - 1) <= abs(rounded) < 1e10 else f"{rounded:z#.{digits}g}"


def score_text(name: str, value: float, error: float = math.nan) -> str:
    if math.isnan(value):
        return "undefined"
    if name in _SHARES:
        return f"{100 * value:z.1f}{'' if math.isnan(error) else f' ± {100 * error:.1f}'} %"
    return number(value, 3) + ("" if math.isnan(error) else f" ± {number(error, 2)}")


def data_rows(facts: Facts) -> Lines:
    left_out = [f"{count:,} with {reason}" for reason, count in facts.get("rows_left_out", {}).items()]
    yield "Rows", f"{facts['rows']:,}" + (f" (left out: {listed(left_out)})" if left_out else "")
    if "targets" in facts:
        yield "Target", listed(facts["targets"])
    for role in ("exposure", "weights"):
        if facts.get(role):
            yield role.capitalize(), facts[role]
    if "classes" in facts:
        yield "Classes", listed(facts["classes"])
    if tasks := facts["tasks"]:
        grid = " × ".join(f"{name} ({size:,})" for name, size in tasks.items())
        yield "Tasks", f"{grid}; {facts['observed_tasks']:,} of {facts['possible_tasks']:,} have rows"
    columns = facts.get("columns", {})
    for kind in ("numbers", "categories"):
        if columns.get(kind):
            yield kind.capitalize(), listed(columns[kind])
    if missing := columns.get("missing_cells"):
        yield "Empty cells", listed(f"{count:,} in {name}" for name, count in missing.items())
    left_out_columns = columns.get("left_out", {})
    for reason in dict.fromkeys(left_out_columns.values()):
        yield "Left out", f"{listed(n for n, why in left_out_columns.items() if why == reason)} ({reason})"


def holdout_tables(facts: Facts) -> Iterator[TextTable]:
    """For each target, a row for each use: the leading score beside its rivals', and one or two others."""
    holdout = facts.get("holdout", {})
    for target in list(holdout.get("scores", ()))[:_MAX_TARGETS]:
        leading, named = holdout["leading_score"], holdout["scores"][target]["model"]
        usual = ("explained_variance", "accuracy", "auc", "coverage")
        others = [name for name in usual if name in named and (name, leading) != (usual[0], "pinball")]
        others += ["deviance"] * (facts.get("loss") == "poisson" and "deviance" in named.keys() - {leading})
        title = f"{target}, held out" if len(holdout["scores"]) > 1 else "Held out"
        rows = [[title, "rows", SCORES[leading], *_RIVALS, *map(SCORES.__getitem__, others)]]
        for by, kind in holdout["kinds"].items():
            if scores := holdout["by"][by].get(target):
                ours = [score_text(n, scores["model"][n], scores["std_error"][n]) for n in (leading, *others)]
                pooled, baseline = (score_text(leading, scores[who][leading]) for who in _RIVALS)
                rivals = [pooled, f"{baseline} ({kind['baseline'].removeprefix('the ')})"]
                rows.append([kind["use"], f"{kind['rows']:,}", ours[0], *rivals, *ours[1:]])
        yield rows


def score_tables(facts: Facts) -> Iterator[TextTable]:
    holdout = facts["holdout"]
    for by, kind in holdout["kinds"].items():
        for target, scores in list(holdout["by"][by].items())[:_MAX_TARGETS]:
            title = f"{target}: {kind['use']}" if len(holdout["scores"]) > 1 else kind["use"]
            rows = [[title, "this model", *_RIVALS]]
            for name, value in scores["model"].items():
                theirs = [
                    score_text(name, scores[who][name]) if name in scores[who] else "" for who in _RIVALS
                ]
                rows.append([SCORES[name], score_text(name, value, scores["std_error"][name]), *theirs])
            yield rows


def shared_table(facts: Facts) -> TextTable:
    """In the order of the features; of very many, the surest."""
    shared = facts.get("shared", {})
    sureness = {name: abs(e["estimate"]) / (e["std_error"] or math.inf) for name, e in shared.items()}
    surest = sorted(shared, key=lambda name: -sureness[name])
    notes = dict.fromkeys(facts.get("dates", ()), " (per second)")
    notes |= dict.fromkeys(facts.get("curves", ()), " (see its curve)")
    rows = [
        [name + notes.get(name, ""), number(each["estimate"]), *_error_bars(each)]
        for name, each in shared.items()
        if name in surest[:_MAX_NAMES]
    ]
    rows += [[f"{len(surest) - _MAX_NAMES:,} less sure", "", "", ""]] * (len(surest) > _MAX_NAMES)
    return rows and [["shared effect", "estimate", "standard error", "95 % interval"], *rows]


def variances(facts: Facts) -> dict[str, float]:
    """Largest first. Under a link or for classes, the noise is on another scale than the terms, and is left out."""
    comparable = facts.get("link", "identity") == "identity" and facts.get("loss") != "hinge"
    terms = [(term, v) for term, v in facts["variances"].items() if v > 0 and (comparable or term != "noise")]
    return dict(sorted(terms, key=lambda term: -term[1]))


def variance_table(facts: Facts) -> TextTable:
    terms = list(variances(facts).items())
    if rest := terms[_MAX_TERMS:]:
        terms[_MAX_TERMS:] = [(f"{len(rest)} more", sum(variance for _, variance in rest))]
    total = sum(variance for _, variance in terms)
    rows = [[term, number(variance, 3), f"{100 * variance / total:.1f} %"] for term, variance in terms]
    return rows and [["term", "variance", "share"], *rows]


def fits(facts: Facts) -> dict[str, Facts]:
    """The facts of each fit, under a suffix for its headings."""
    return {f" ({label})": own for label, own in facts.get("per_class", {}).items()} or {"": facts}


def model_rows(facts: Facts) -> Lines:
    for suffix, own in fits(facts).items():
        if "kernel" in own:
            yield "Model", f"Gaussian process, {own['kernel']} kernel, noise variance {own['noise']:.4g}"
            continue
        size = "alpha" if own["radius"] is None else "radius"
        convex = f"{own['norm']} norm, {size} {own[size]:.4g}"
        yield f"Model{suffix}", f"{own['loss']} loss, {own['link']} link, {convex}"
        for name, choice in own["choices"].items():
            if name not in ("loss", "link", "convex tensor") and choice != "none":
                yield f"{name.capitalize()}{suffix}", choice
        ranks = listed(f"{mode} {rank}" for mode, rank in own["ranks"].items())
        yield f"Ranks{suffix}", ranks if any(own["ranks"].values()) else f"{ranks} (the tensor is zero)"


def certificate_rows(facts: Facts) -> Lines:
    """The figures of each fit, and then what such figures prove."""
    for suffix, own in fits(facts).items():
        if "gap" in own:
            text = f"gap {own['gap']:.1e} (objective {own['objective']:.8g} ≥ {own['lower_bound']:.8g})"
        else:
            text = f"residual {own['residual']:.1e}"
        yield f"{'Certified' if own['converged'] else 'Not converged'}{suffix}", text
    weakest = max(fits(facts).values(), key=lambda own: (len(own["certificates"]), own.get("gap", 0)))
    for sentence in weakest["certificates"]:
        yield "", sentence


def _error_bars(effect: dict[str, float]) -> list[str]:
    if math.isnan(effect["std_error"]):
        return ["", ""]
    return [number(effect["std_error"], 2), f"{number(effect['low'], 3)} to {number(effect['high'], 3)}"]
