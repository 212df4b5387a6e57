"""Claims, and the rules that decide them. docs/validation.md states the same rules in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from validation.benchmarks.harness import table

HOLDS, FAILS = "holds", "**does not hold**"


@dataclass(frozen=True)
class Claim:
    said: str
    measured: str
    margin: str
    holds: bool


def claims_table(claims: Sequence[Claim]) -> str:
    rows = [(c.said, c.measured, c.margin, HOLDS if c.holds else FAILS) for c in claims]
    return table(["claim", "measured", "margin", "verdict"], rows)


def spoken(norm: str) -> str:
    """The paper's name for a norm. It counts modes from 1."""
    return f"mode {int(norm[5:]) + 1}" if norm.startswith("mode:") else norm.replace("_", " ")


@dataclass(frozen=True)
class Contest:
    """`errors` has a row per repeat and a column per norm; norms share a repeat's data, so rows are pairs."""

    errors: pd.DataFrame
    margin: float  # within which two norms are level
    unit: str  # formats a difference

    def beats(self, said: str, *groups: Sequence[str]) -> Claim:
        """Each norm of a group has less error than each of the next, by two standard errors."""
        pairs = [(a, b) for better, worse in pairwise(groups) for a in better for b in worse]
        a, b = max(pairs, key=lambda pair: self._mean(*pair) + 2 * self._error(*pair))
        return Claim(
            said, self._told(a, b), "2 standard errors", self._mean(a, b) + 2 * self._error(a, b) < 0
        )

    def level(self, said: str, norm: str, others: Sequence[str]) -> Claim:
        other = max(others, key=lambda other: abs(self._mean(norm, other)))
        holds = abs(self._mean(norm, other)) <= self.margin
        return Claim(said, self._told(norm, other), f"within {self.unit.format(self.margin)}", holds)

    def no_worse(self, said: str, norm: str, others: Sequence[str] | None = None) -> Claim:
        rival = self.errors[others or self.errors.columns.drop(norm)].mean().idxmin()
        holds = self._mean(norm, rival) <= self.margin
        return Claim(said, self._told(norm, rival), f"at most +{self.unit.format(self.margin)}", holds)

    def _mean(self, a: str, b: str) -> float:
        return float((self.errors[a] - self.errors[b]).mean())

    def _error(self, a: str, b: str) -> float:
        return float((self.errors[a] - self.errors[b]).sem())

    def _told(self, a: str, b: str) -> str:
        mean, error = self._mean(a, b), self.unit.format(self._error(a, b))
        return f"{spoken(a)} − {spoken(b)}: {'−' if mean < 0 else '+'}{self.unit.format(abs(mean))} ± {error}"


def one_constant(said: str, predicted: pd.Series, measured: pd.Series) -> Claim:
    """A bound with an unknown constant holds if no setting needs a much larger constant than the rest."""
    ratios = measured / predicted
    slope = np.polyfit(np.log(predicted), np.log(measured), 1)[0]
    told = (
        f"measured / predicted is {ratios.min():.2f} to {ratios.max():.2f}, median {ratios.median():.2f}; "
        f"log-log slope {slope:.2f}"
    )
    return Claim(said, told, "none above 3 × the median", bool(ratios.max() <= 3 * ratios.median()))
