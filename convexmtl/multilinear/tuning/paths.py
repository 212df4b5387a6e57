"""One norm's alphas, its validation curve, and when that has been followed far enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Constraint, Form, Norm, Penalty, Ridge
from convexmtl.core.problem import Problem
from convexmtl.core.solution import Solution
from convexmtl.fast import alpha_max, ridge_ceiling
from convexmtl.multilinear.settings import Candidate
from convexmtl.multilinear.tuning.scoring import Score
from convexmtl.multilinear.tuning.tolerances import Tolerances

FIRST_STEP = 2**-0.5  # however coarse the path, as a faint tensor is best just below alpha_max
LEAST_ALPHA = 1e-4  # of alpha_max
ROUGH = 1e-2  # the accuracy of alpha_max, which is then an upper bound
ZERO = Constraint(0.0)
RESULT_TYPES = {"norm": str, "alpha": float, "loss": float, "std_error": float, "chosen": bool}


@dataclass(eq=False)
class Path:
    """One norm's walk. `losses` holds each fold's held-out loss at the `alphas` visited so far."""

    candidate: Candidate
    alphas: list[float | None]
    forms: list[Form]
    shares: Floats  # each fold's part of the held-out weight
    tolerances: Tolerances
    latest: Sequence[Solution | None]
    losses: list[Floats] = field(default_factory=list)
    best: int = 0
    best_scores: Sequence[Score] = ()

    @property
    def curve(self) -> Floats:
        return np.array([losses @ self.shares for losses in self.losses])

    @property
    def next_form(self) -> Form:
        return self.forms[len(self.losses)]

    @property
    def finished(self) -> bool:
        curve, negligible, change = self.curve, self.tolerances.negligible, self.tolerances.change
        if len(curve) in (0, len(self.forms)):
            return bool(len(curve))
        turned = (
            len(curve) > self.best + self.tolerances.patience and curve[-1] > (1 + change) * curve[self.best]
        )
        flat = len(curve) > 6 and np.ptp(curve[-3:]) <= change * curve[-1] + negligible
        return bool(turned or flat or curve[-1] <= negligible)

    def beaten_by(self, loss: float) -> bool:
        """Whether the gains have begun to shrink, and three more like the last would still not reach `loss`."""
        gains = -np.diff(self.curve[-3:])
        return len(gains) == 2 and 0 < gains[1] < gains[0] and self.curve[-1] - 3 * gains[1] > loss

    def end_at(self, least: float) -> None:
        """Go no further down than this alpha."""
        above = [alpha for alpha in self.alphas[1:] if alpha and alpha > least / self.tolerances.step**0.5]
        below = [*above, least] if least < (self.alphas[0] or 0) else []
        self.alphas[1:], self.forms[1:] = below, list(map(Penalty, below))

    def record(self, scores: Sequence[Score]) -> None:
        self.losses.append(np.array([score.loss for score in scores]))
        self.latest = [score.solution for score in scores]
        margin = max(1e-6 * self.tolerances.change, 0.0 if self.best else self.tolerances.worth)
        if len(self.losses) == 1 or self.curve[-1] < (1 - margin) * self.curve[self.best]:
            self.best, self.best_scores = len(self.losses) - 1, scores


def steps_down(
    whole: Problem, norm: Norm, form: Form | None, step: float
) -> tuple[list[float | None], list[Form]]:
    """The alphas of a path, and what is solved at each. A tuned path starts at W = 0."""
    if form is not None:
        return [vars(form).get("alpha")], [form]
    steps = np.arange(1, math.log(LEAST_ALPHA, step) + 1)
    if isinstance(norm, Ridge):
        top = math.inf
        alphas = ridge_ceiling(whole) * step ** (2 * steps)
    else:
        top = alpha_max(whole, norm, tol=ROUGH)
        alphas = top * FIRST_STEP * step ** (steps - 1)
    below = alphas[alphas > 0].tolist()
    return [top or 1.0, *below], [ZERO, *map(Penalty, below)]


def tabulate(paths: Sequence[Path], winner: Path | None) -> pd.DataFrame:
    records = [
        (
            str(path.candidate.given),
            alpha,
            mean,
            math.sqrt(path.shares @ (losses - mean) ** 2 / (len(losses) - 1 or math.nan)),
            path is winner and step == path.best,
        )
        for path in paths
        for step, (alpha, losses, mean) in enumerate(zip(path.alphas, path.losses, path.curve, strict=False))
    ]
    return pd.DataFrame(records, columns=list(RESULT_TYPES)).astype(RESULT_TYPES)
