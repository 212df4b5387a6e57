"""What a reader should know first, in a few sentences: how far to trust the model, and what it found."""

import math
from collections.abc import Iterator

from convexmtl.report.facts import Facts
from convexmtl.report.refitting import LEVEL
from convexmtl.report.wording import SCORES, listed, number, score_text, variances

_MAX_TARGETS = 3  # that get sentences of their own
_MAX_NAMED = 3  # effects or terms in a sentence
_BESIDE = dict.fromkeys(("rmse", "mae", "deviance"), "explained_variance") | {"log_loss": "accuracy"}
_DAY = 86_400  # seconds, in which dates count
_LARGEST_LOG = 700  # whose exponential is a float
_POOR_COVERAGE = 0.8  # of 90 % intervals: twice the misses that they promise


def findings(facts: Facts) -> list[str]:
    sentences = [*_trust(facts["holdout"])] if "holdout" in facts else []
    return sentences if "per_class" in facts else [*sentences, *_slopes(facts), *_variation(facts)]


def _trust(holdout: Facts) -> Iterator[str]:
    """The leading use's scores, and then each use in which the model fails."""
    leading, several = holdout["leading_score"], len(holdout["scores"]) > 1
    first = holdout["kinds"][holdout["kind"]]
    for target, scores in list(holdout["scores"].items())[:_MAX_TARGETS]:
        ours, errors = scores["model"], scores["std_error"]
        usual = _BESIDE.get(leading)
        also = f"{SCORES[usual]} {score_text(usual, ours[usual])}, " if usual else ""
        yield (
            f"{f'{target}, on' if several else 'On'} {first['use']}: {also}{SCORES[leading]} "
            f"{score_text(leading, ours[leading], errors[leading])}. That is {first['verdicts'][target]} than "
            f"{first['baseline']}, at {score_text(leading, scores['baseline'][leading])}."
        )
    for by, kind in holdout["kinds"].items():
        for verdict in ("no better", "not clearly better"):
            targets = [target for target, each in kind["verdicts"].items() if each == verdict]
            told = list(holdout["scores"])[:_MAX_TARGETS] if kind is first else []
            if targets := [target for target in targets if target not in told]:
                which = f", for {listed(targets)}" if several else ""
                yield f"On {kind['use']} it is {verdict} than {kind['baseline']}{which}."
        for scores in holdout["by"][by].values():
            coverage, error = scores["model"].get("coverage", LEVEL), scores["std_error"].get("coverage", 0)
            if coverage < min(_POOR_COVERAGE, LEVEL - 2 * error):
                held = f"held only {100 * coverage:.0f} % of the rows"
                yield f"On {kind['use']} its {100 * LEVEL:.0f} % intervals {held}."
                break


def _slopes(facts: Facts) -> Iterator[str]:
    """The shared slopes whose intervals exclude 0, surest first, and one for each column. A curve has no one slope."""
    curved = facts.get("curves", [])
    clear = {name: each for name, each in facts.get("shared", {}).items() if each["low"] * each["high"] > 0}
    surest: dict[str, str] = {}
    for name in sorted(clear, key=lambda name: clear[name]["std_error"] / abs(clear[name]["estimate"])):
        if name not in curved:
            surest.setdefault(name.partition("=")[0], name)
    names = facts.get("targets") or list(facts.get("holdout", {}).get("scores", ["0"]))
    target = "the target is" if names == ["0"] else f"{names[0]} is"
    link = "identity" if facts.get("loss") == "hinge" else facts.get("link", "")
    if "classes" in facts:
        label = facts["classes"][-1]
        target = f"the odds of {label} are" if link == "logit" else f"the score of {label} is"
    for column, name in list(surest.items())[: _MAX_NAMED * (facts["n_targets"] == 1)]:
        step, unit = (_DAY, "day") if name in facts.get("dates", ()) else (1, "unit")
        ends = sorted([clear[name]["low"], clear[name]["high"]], key=abs)
        size, least, most = (_size(step * each, link) for each in (clear[name]["estimate"], *ends))
        change = f"{target} {size} {'higher' if ends[0] > 0 else 'lower'}"
        if name != column:
            change = f"Where {name.replace('=', ' is ', 1)}, {change} than in the average category"
        else:
            change = f"{'Where' if name.endswith(' is missing') else f'With each {unit} of'} {name}, {change}"
        yield f"{change} (95 % interval: {least} to {most})."
    if curved:
        yield f"A curve or a trend describes the effect of {listed(curved)}."


def _size(slope: float, link: str) -> str:
    if link == "identity":
        return number(abs(slope), 3)
    return f"{number(100 * abs(math.expm1(min(slope, _LARGEST_LOG))), 3)} %"


def _variation(facts: Facts) -> Iterator[str]:
    if len(terms := variances(facts)) > 1:
        shares = [f"{term} ({100 * each / sum(terms.values()):.0f} %)" for term, each in terms.items()]
        whole = "the variance" if "noise" in terms else "what the terms explain"
        yield f"The largest shares of {whole}: {listed(shares[:_MAX_NAMED])}."
