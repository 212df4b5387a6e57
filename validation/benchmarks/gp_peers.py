"""The peers of the Gaussian-process benchmark: myFM as a recommender, and GPyTorch as a solver."""

import contextlib
import io
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from convexmtl.core.arrays import Floats, Ints


def myfm_predictions(train: pd.DataFrame, test: pd.DataFrame, side: dict[str, pd.DataFrame]) -> Floats:
    """A Bayesian factorisation machine of rank 16 and 300 sweeps, with implicit and side features."""
    with warnings.catch_warnings(action="ignore"):  # it imports pkg_resources
        from myfm import MyFMRegressor, RelationBlock

    users, films = side["user"], side["film"]
    levels = [
        [side[name].index.get_indexer(part[name]) for name in ("user", "film")] for part in (train, test)
    ]
    rated = sparse.csr_matrix((np.ones(len(train)), tuple(levels[0])), shape=(len(users), len(films)))
    groups = [
        [
            *map(_indicators, (users.index, users["age"] // 5, users["gender"], users["occupation"])),
            _implicit(rated),
        ],
        [
            *map(_indicators, (films.index, films["released"].dt.year // 5)),
            sparse.csr_matrix(films.drop(columns="released").to_numpy(float)),
            _implicit(rated.T),
        ],
    ]
    features = [sparse.hstack(blocks, format="csr") for blocks in groups]
    fitted, wanted = ([RelationBlock(*pair) for pair in zip(part, features, strict=True)] for part in levels)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        model = MyFMRegressor(rank=16).fit(
            None,
            train["rating"].to_numpy(float),
            X_rel=fitted,
            group_shapes=[block.shape[1] for blocks in groups for block in blocks],
            n_iter=300,
            n_kept_samples=295,
        )
    return model.predict(None, wanted)


def gpytorch_solver(precision: str) -> Callable[..., Floats]:
    """A function that gives (K + noise I)⁻¹ y by GPyTorch's CG on its masked Kronecker operator."""
    import torch
    from linear_operator import settings
    from linear_operator.operators import KroneckerProductLinearOperator, MaskedLinearOperator
    from linear_operator.utils import linear_cg

    def solve(rows: Ints, cols: Ints, y: Floats, a: Floats, b: Floats, noise: float, tol: float) -> Floats:
        flat = rows * len(b) + cols
        order = np.argsort(flat)  # a mask lists the entries in the grid's order
        mask = torch.zeros(len(a) * len(b), dtype=torch.bool)
        mask[flat] = True
        first, second, rhs = (
            torch.tensor(each, dtype=getattr(torch, precision)) for each in (a, b, y[order])
        )
        operator = MaskedLinearOperator(KroneckerProductLinearOperator(first, second), mask, mask)
        with torch.no_grad(), settings.max_cg_iterations(2_000):
            solved = linear_cg(lambda v: operator @ v + noise * v, rhs[:, None], tolerance=tol, eps=1e-30)
        return solved[:, 0].double().numpy()[np.argsort(order)]

    return solve


def _indicators(column: pd.Series | pd.Index) -> sparse.csr_matrix:
    return sparse.csr_matrix(pd.get_dummies(column).to_numpy(float))


def _implicit(rated: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.diags(np.maximum(rated.getnnz(axis=1), 1) ** -0.5) @ rated
