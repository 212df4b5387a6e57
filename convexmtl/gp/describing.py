"""A fitted Gaussian process in words."""

from typing import TYPE_CHECKING

import pandas as pd

from convexmtl.summary import ModelSummary

if TYPE_CHECKING:
    from convexmtl.gp.estimator import MultitaskGP

_LISTED = 8  # terms; the default has dozens, most of them tiny


def describe_fit(gp: MultitaskGP) -> ModelSummary:
    variances = {
        " × ".join(f"{task} {kernel}" for task, kernel in zip(gp.tasks_, kernels, strict=True)): variance
        for *kernels, variance in gp.terms_[:_LISTED].itertuples(index=False)
    }
    if len(rest := gp.terms_["variance"][_LISTED:]):
        variances[f"{len(rest)} smaller terms"] = rest.sum()
    terms = pd.DataFrame([*variances.items(), ("noise", gp.noise_)], columns=["term", "variance"])

    choices = {"kernel": gp.kernel, "rounds of self-measuring": str(gp.n_rounds_)}
    choices |= {f"bandwidth ({name})": f"{value:.3g}" for name, value in gp.bandwidths_.items()}
    if gp.noise_factors_:
        choices["noise"] = f"differs by {' and '.join(map(str, gp.noise_factors_))}"
    if copied := gp.n_rows_ - len(gp.problem_.y):
        choices["copies"] = f"{copied:,} rows repeat another, and count once"
    posterior = gp.posterior_
    certificate = (
        f"The last solve {'reached' if posterior.converged else 'stopped short of tol, at'} a relative residual "
        f"of {posterior.residual:.2g}. That proves the posterior mean for these kernels, not that they are the best."
    )
    grid = " × ".join(f"{len(labels):,} {name}" for name, labels in gp.levels_.items())
    return ModelSummary(f"MultitaskGP on {gp.n_rows_:,} rows of {grid}", None, terms, choices, [certificate])
