"""One norm's validation curve, and when it has been followed far enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Form
from convexmtl.core.solution import Solution
from convexmtl.multilinear.scoring import Score
from convexmtl.multilinear.settings import Candidate
from convexmtl.multilinear.tolerances import Tolerances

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
    best_solution: Solution | None = None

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

    def record(self, scores: Sequence[Score]) -> None:
        self.losses.append(np.array([score.loss for score in scores]))
        self.latest = [score.solution for score in scores]
        if (
            len(self.losses) == 1
            or self.curve[-1] < (1 - 1e-6 * self.tolerances.change) * self.curve[self.best]
        ):
            self.best, self.best_solution = len(self.losses) - 1, self.latest[0]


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
