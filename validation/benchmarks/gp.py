"""The Gaussian process on MovieLens beside myFM and GPyTorch, and on large generated tables."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from convexmtl import GPProblem, MultitaskGP, UnseenLabelWarning, fast
from convexmtl.core.arrays import Floats
from convexmtl.gp.blocks.spectra import squared_distances
from validation.benchmarks import gp_peers
from validation.benchmarks.harness import duration, isolated, parser, publish, table, timed, versions
from validation.data import movielens

TASKS = ["user", "film"]
SLIDES = {  # the RMSE and the time that they report
    "side": (1.0517, "7 m 01 s"),
    "self_measuring": (0.9308, "16 m 22 s"),
    "product": (0.9256, "18 m 25 s"),
}
SHAPES = [((6_000, 4_000), 1_000_000, 10), ((100_000, 50), 1_000_000, 3)]  # grid, entries, rank
NOISE = 0.5  # the deviation of the generated tables' noise


def side_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Users' age, gender and occupation; films' release date and genres."""
    read = partial(pd.read_csv, sep="|", header=None, index_col=0, encoding="latin-1")
    users, films = read(folder / "ml-100k" / "u.user"), read(folder / "ml-100k" / "u.item")
    genres = films.loc[:, 5:].add_prefix("genre ")
    return {
        "user": users[[1, 2, 3]].set_axis(["age", "gender", "occupation"], axis=1),
        "film": genres.assign(released=pd.to_datetime(films[2], format="%d-%b-%Y")),
    }


def fit_movielens(
    folder: Path, kernel: str, *, side: bool = True, split: str = "ua"
) -> tuple[MultitaskGP, float, float]:
    """The model tuned and fitted on a split's base, its RMSE on its test, and the seconds that both took."""
    train, test = movielens(folder, "base", split), movielens(folder, "test", split)
    model = MultitaskGP(TASKS, side=side_tables(folder) if side else None, kernel=kernel)
    with warnings.catch_warnings(action="ignore", category=UnseenLabelWarning):  # two films have no ratings
        predictions, seconds = timed(lambda: model.fit(train[TASKS], train["rating"]).predict(test[TASKS]))
    return model, _rmse(predictions, test["rating"]), seconds


def slides(folder: Path) -> str:
    rows = []
    for kernel, (reported, took) in SLIDES.items():
        model, rmse, seconds = fit_movielens(folder, kernel)
        rows.append([f"`{kernel}`", f"{rmse:.4f}", model.n_rounds_, duration(seconds), reported, took])
    header = ["kernel", "RMSE", "rounds", "time, tuning included", "the slides' RMSE", "their time"]
    return f"{table(header, rows)}\n\n{versions()}"


def default(folder: Path) -> str:
    train, test, side = movielens(folder, "base"), movielens(folder, "test"), side_tables(folder)
    model, rmse, seconds = fit_movielens(folder, "auto")
    (low, high), std_seconds = timed(lambda: model.predict_interval(test[TASKS], 0.9))
    covered = 100 * test["rating"].between(low, high).mean()
    _, u1_rmse, u1_seconds = fit_movielens(folder, "auto", split="u1")
    _, bare_rmse, bare_seconds = fit_movielens(folder, "auto", side=False)
    peer, peer_seconds = timed(lambda: gp_peers.myfm_predictions(train, test, side))
    million = train[TASKS].sample(1_000_000, replace=True, random_state=0)
    _, million_seconds = timed(lambda: model.predict(million), 3)
    rows = [
        ['`kernel="auto"`, side tables', f"{rmse:.4f}", duration(seconds)],
        ['`kernel="auto"`, ratings alone', f"{bare_rmse:.4f}", duration(bare_seconds)],
        ["myFM, implicit and side features", f"{_rmse(peer, test['rating']):.4f}", duration(peer_seconds)],
        ['`kernel="auto"`, side tables, on the `u1` split', f"{u1_rmse:.4f}", duration(u1_seconds)],
    ]
    return (
        f"{table(['model', 'RMSE', 'time, tuning included'], rows)}\n\n"
        f"On `ua` with side tables, the 90 % intervals cover {covered:.1f} % of the {len(test):,} "
        f"test ratings, and take {duration(std_seconds)} together. A million means take "
        f"{duration(million_seconds)}.\n\n{versions('myfm')}"
    )


def solve(folder: Path) -> str:
    train, noise, tol = movielens(folder, "base"), 0.5, 1e-4
    rows, cols = (train[name].to_numpy() - 1 for name in TASKS)
    y = (train["rating"] - train["rating"].mean()).to_numpy()
    filled = csr_array((y, (rows, cols))).toarray()
    a, b = (np.exp(-1e-3 * squared_distances(matrix, matrix)) for matrix in (filled, filled.T))
    solvers = {
        "`fast.solve_gp`, checks included": lambda: (
            fast.solve_gp(GPProblem(rows, cols, y, [(a, b)], noise), tol=tol).coef
        ),
        **{
            f"GPyTorch, {precision}": partial(
                gp_peers.gpytorch_solver(precision), rows, cols, y, a, b, noise, tol
            )
            for precision in ("float64", "float32")
        },
    }
    results = {name: timed(job, 3, budget=10.0) for name, job in solvers.items()}
    ours = next(iter(results.values()))[1]
    lines = []
    for name, (coef, seconds) in results.items():
        image = (a @ (csr_array((coef, (rows, cols))) @ b))[rows, cols] + noise * coef
        residual = np.linalg.norm(image - y) / np.linalg.norm(y)
        lines.append([name, f"{residual:.1e}", duration(seconds), f"{seconds / ours:.1f}"])
    header = ["solver", "true residual", "time", "times ours"]
    return f"{table(header, lines)}\n\n{versions('torch', 'gpytorch')}"


def large(_: Path) -> str:
    rows = []
    for shape, n_entries, rank in SHAPES:
        (rmse, biases, seconds), peak = isolated(_fit_generated, shape, n_entries, rank)
        size = f"{shape[0]:,} × {shape[1]:,}"
        rows.append(
            [
                size,
                f"{n_entries:,}",
                rank,
                f"{rmse:.3f}",
                f"{biases:.3f}",
                duration(seconds),
                f"{peak:,.0f} MB",
            ]
        )
    header = [
        "grid",
        "entries",
        "rank",
        "RMSE",
        "RMSE of the true biases",
        "fit, tuning included",
        "peak memory",
    ]
    return f"{table(header, rows)}\n\n{versions()}"


def _fit_generated(shape: tuple[int, int], n_entries: int, rank: int) -> tuple[float, float, float]:
    rng = np.random.default_rng(0)
    rows, cols = np.divmod(rng.choice(shape[0] * shape[1], n_entries + 20_000, replace=False), shape[1])
    u, v = (rng.standard_normal((size, rank + 1)) for size in shape)
    biases = 0.4 * (u[rows, 0] + v[cols, 0])
    y = biases + np.vecdot(u[rows, 1:], v[cols, 1:]) / np.sqrt(rank) + NOISE * rng.standard_normal(len(rows))
    labels, test = np.column_stack([rows, cols]), slice(n_entries, None)
    model, seconds = timed(lambda: MultitaskGP().fit(labels[:n_entries], y[:n_entries]))
    with warnings.catch_warnings(action="ignore", category=UnseenLabelWarning):
        return _rmse(model.predict(labels[test]), y[test]), _rmse(biases[test], y[test]), seconds


def _compile() -> None:
    """Numba compiles each loop once per installation, which no timing should include."""
    levels = np.arange(50)
    problem = GPProblem(levels, levels, np.ones(50), [(np.eye(50), np.eye(50))], 1.0)
    posterior = fast.solve_gp(problem, variance="sampled", samples=1)
    posterior.mean(levels, levels), posterior.variance(levels, levels)


def _rmse(predictions: Floats, truth: Floats) -> float:
    return float(np.sqrt(np.mean((predictions - truth) ** 2)))


PARTS = {"default": default, "slides": slides, "solve": solve, "large": large}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="what to run")
    args = options.parse_args()
    _compile()
    for name in args.parts:
        publish(f"gp-{name}", PARTS[name](args.data), write=args.write)


if __name__ == "__main__":
    main()
