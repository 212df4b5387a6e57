"""The formulas of Wimalawarne, Sugiyama and Tomioka (2014), for your own shape and ranks.

W has `shape` (n_1, …, n_K), N entries and multilinear `ranks` (r_1, …, r_K); D_k = n_k + N / n_k, and
‖r‖_½ = (mean √r_k)². Each function gives one number for each of the three tensor norms.

The paper's bounds hold up to constants that it does not state, and which differ between the norms. They say
how an error scales, not how large it is; cross-validation decides a close contest.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from convexmtl import fast
from convexmtl.core.arrays import Floats, as_integer, as_integers, as_positive, describe
from convexmtl.core.errors import TooLargeError
from convexmtl.core.norms import Norm
from convexmtl.core.problem import Problem, as_problem

NORMS = ("overlapped", "latent", "scaled_latent")
MAX_ENTRIES = 20_000_000  # of a tensor whose dual norm is drawn


def denoising_rate(shape: Iterable[int], ranks: Iterable[int]) -> dict[str, float]:
    """(mean √r_k)² (mean 1/√n_k)², min r_k / min n_k, and min(r_k / n_k).

    Table 1: the squared error per entry of denoising, in units of the noise variance.
    """
    n, r = _sizes_and_ranks(shape, ranks)
    return _by_norm(_half_norm(r) * _half_norm(1 / n), r.min() / n.min(), (r / n).min())


def radius(shape: Iterable[int], ranks: Iterable[int], *, bound: float = 1.0) -> dict[str, float]:
    """B₀ = K B √(‖r‖_½ N), B √(N min r_k), and B √(N min(r_k / n_k)).

    Corollaries 1 to 3: a radius that contains every W of these ranks whose entries are at most B = `bound`
    in root mean square. The paper prints the first without the factor K, and that radius is too small.
    """
    n, r = _sizes_and_ranks(shape, ranks)
    frobenius = as_positive(bound, "bound") * math.sqrt(n.prod())
    return _by_norm(*frobenius * np.sqrt([len(n) ** 2 * _half_norm(r), r.min(), (r / n).min()]))


def dual_norm_rate(shape: Iterable[int], n_samples: int, *, kappa: float = 1.0) -> dict[str, float]:
    """√(κ T / (n_samples N)), for T = min_k(D_k log D_k), max_k(D_k log D_k), and N log max_k D_k.

    Theorem 1: the leading term of E‖D‖_dual / |S|, where E[x xᵀ] ⪯ (κ / d) I and `n_samples` is m |S|. The
    theorem assumes N ≥ n_k² for every mode.
    """
    n = _sizes(shape)
    scale = as_positive(kappa, "kappa") / (as_integer(n_samples, "n_samples", least=1) * n.prod())
    return _by_norm(*np.sqrt(scale * _dimension_terms(n)))


def sample_complexity(
    shape: Iterable[int], ranks: Iterable[int], *, error: float = 1.0, kappa: float = 1.0
) -> dict[str, float]:
    """κ / ε² times ‖r‖_½ min_k(D_k log D_k), min r_k max_k(D_k log D_k), and min(r_k / n_k) N log max_k D_k.

    Table 2: the samples m |S| that bring the leading term of the excess risk down to ε = `error`, for B = 1.
    """
    n, r = _sizes_and_ranks(shape, ranks)
    scale = as_positive(kappa, "kappa") / as_positive(error, "error") ** 2
    return _by_norm(*scale * _dimension_terms(n) * [_half_norm(r), r.min(), (r / n).min()])


def excess_risk(
    shape: Iterable[int], ranks: Iterable[int], n_samples: int, *, bound: float = 1.0, kappa: float = 1.0
) -> dict[str, float]:
    """B √(sample complexity / n_samples): the leading terms of Corollaries 1 to 3, for a 1-Lipschitz loss."""
    complexity = np.array(list(sample_complexity(shape, ranks, kappa=kappa).values()))
    n_samples = as_integer(n_samples, "n_samples", least=1)
    return _by_norm(*as_positive(bound, "bound") * np.sqrt(complexity / n_samples))


@dataclass(frozen=True)
class Estimate:
    mean: float
    standard_error: float


def expected_dual_norm(
    problem: Problem, norm: str | Norm = "scaled_latent", *, draws: int = 20, seed: int = 0
) -> Estimate:
    """E‖Σ_i ω_i σ_i ∂z_i/∂W‖_dual over random signs σ_i, by Monte Carlo on the problem's own rows.

    With `weighting="tasks"` this is E‖D‖_dual / |S| of Lemma 1, and no constant is unknown. y plays no part.
    """
    if math.prod(as_problem(problem).shape) > MAX_ENTRIES:
        raise TooLargeError(f"W is {describe(problem.shape)}, past the limit of {MAX_ENTRIES:,} entries")
    rng, values = np.random.default_rng(seed), []
    for _ in range(as_integer(draws, "draws", least=2)):
        signs, tensor = problem.row_weights * rng.choice([-1, 1], len(problem.y)), np.zeros(problem.shape)
        if problem.x is None:
            np.add.at(tensor, tuple(problem.tasks.T), signs)
        else:
            np.add.at(np.moveaxis(tensor, 0, -1), tuple(problem.tasks.T), signs[:, None] * problem.x)
        values.append(fast.dual_norm(tensor, norm))
    return Estimate(float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(draws)))


@dataclass(frozen=True)
class Advice:
    """One score for each norm, of which the least is favoured."""

    basis: str
    scores: dict[str, float]

    @property
    def norm(self) -> str:
        return min(self.scores, key=self.scores.__getitem__)

    def __str__(self) -> str:
        rows = [f"  {norm:14} {score:.3g}" for norm, score in self.scores.items()]
        caveat = "These are upper bounds with unknown constants: let cross-validation decide a close contest."
        return "\n".join([f"By {self.basis}, the theory favours {self.norm}.", *rows, caveat])


def favoured_norm(design: Iterable[int] | Problem, ranks: Iterable[int]) -> Advice:
    """The norm with the best bound: Table 2's for a shape, or Lemma 1's on a `Problem`'s own rows."""
    if not isinstance(design, Problem):
        return Advice("sample complexity", sample_complexity(design, ranks))
    radii = radius(design.shape, ranks)
    scores = {norm: radii[norm] * expected_dual_norm(design, norm, draws=5).mean for norm in NORMS}
    return Advice("radius × expected dual norm", scores)


def _dimension_terms(n: Floats) -> Floats:
    sides = n + n.prod() / n
    terms = sides * np.log(sides)
    return np.array([terms.min(), terms.max(), n.prod() * np.log(sides.max())])


def _half_norm(values: Floats) -> float:
    return float(np.sqrt(values).mean() ** 2)


def _by_norm(*values: float) -> dict[str, float]:
    return dict(zip(NORMS, map(float, values), strict=True))


def _sizes(shape: Iterable[int]) -> Floats:
    sizes = as_integers(shape, "shape", least=1)
    if not sizes:
        raise ValueError("shape needs at least one mode")
    return np.array(sizes, dtype=float)


def _sizes_and_ranks(shape: Iterable[int], ranks: Iterable[int]) -> tuple[Floats, Floats]:
    n, r = _sizes(shape), np.array(as_integers(ranks, "ranks", least=1), dtype=float)
    if r.shape != n.shape or (r > n).any():
        raise ValueError("give one rank for each mode of the shape, at most that mode's length")
    return n, r
