"""One norm's validation curve, and when it has been followed far enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.core.norms import Form
from convexmtl.core.solution import Solution
from convexmtl.multilinear.folds import ENOUGH_HELD_OUT
from convexmtl.multilinear.rows import Rows
from convexmtl.multilinear.settings import Candidate

RESULT_TYPES = {"norm": str, "alpha": float, "loss": float, "std_error": float, "chosen": bool}


@dataclass(frozen=True, eq=False)
class Yardstick:
    """How the folds' held-out losses are judged."""

    shares: Floats  # each fold's part of the held-out weight
    negligible: float  # a loss that is not worth lowering
    change: float = 1e-3  # the least relative change in the loss that counts
    patience: int = 2  # the steps past the best one before a rise is believed

    @classmethod
    def of(cls, held_out: Sequence[Rows], negligible: float) -> Self:
        weights = np.array([rows.weights.sum() for rows in held_out])
        if round(sum(rows.counts.sum() for rows in held_out)) < ENOUGH_HELD_OUT:
            return cls(weights / weights.sum(), negligible)
        # On many rows the curve is smooth, and each needless step is dear.
        return cls(weights / weights.sum(), negligible, change=2e-4 * held_out[0].fineness, patience=1)


@dataclass(eq=False)
class Path:
    """One norm's walk. `losses` holds each fold's held-out loss at the `alphas` visited so far."""

    candidate: Candidate
    alphas: list[float | None]
    forms: list[Form]
    yardstick: Yardstick
    latest: Sequence[Solution | None]
    losses: list[Floats] = field(default_factory=list)
    best: int = 0
    best_solution: Solution | None = None

    @property
    def curve(self) -> Floats:
        return np.array([losses @ self.yardstick.shares for losses in self.losses])

    @property
    def finished(self) -> bool:
        curve, negligible, change = self.curve, self.yardstick.negligible, self.yardstick.change
        if len(curve) in (0, len(self.forms)):
            return bool(len(curve))
        turned = (
            len(curve) > self.best + self.yardstick.patience and curve[-1] > (1 + change) * curve[self.best]
        )
        flat = len(curve) > 6 and np.ptp(curve[-3:]) <= change * curve[-1] + negligible
        return bool(turned or flat or curve[-1] <= negligible)

    def record(self, scores: Sequence[tuple[float, Solution]]) -> None:
        self.losses.append(np.array([loss for loss, _ in scores]))
        self.latest = [solution for _, solution in scores]
        if len(self.losses) == 1 or self.curve[-1] < (1 - 1e-9) * self.curve[self.best]:
            self.best, self.best_solution = len(self.losses) - 1, self.latest[0]


def tabulate(paths: Sequence[Path], winner: Path | None) -> pd.DataFrame:
    records = [
        (
            str(path.candidate.given),
            alpha,
            mean,
            math.sqrt(path.yardstick.shares @ (losses - mean) ** 2 / (len(losses) - 1 or math.nan)),
            path is winner and step == path.best,
        )
        for path in paths
        for step, (alpha, losses, mean) in enumerate(zip(path.alphas, path.losses, path.curve, strict=False))
    ]
    return pd.DataFrame(records, columns=list(RESULT_TYPES)).astype(RESULT_TYPES)
