"""Fit on a Dask cluster: more rows than its memory, the same model as in memory, and a worker killed midway.

python -m validation.benchmarks.larger_than_memory [--rows 50000000] [--write]
"""

import os
import resource
import signal
import threading
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from convexmtl import MultilinearRegressor, datasets
from validation.benchmarks import harness

SHAPE, RANKS = (20, 20, 5), (5, 5, 2)
TASKS = ["task1", "task2"]
PARTITION_ROWS = 250_000
SMALL_ROWS = 3_000_000
WORKERS, WORKER_MEMORY = 2, "1GB"


def partition(number: int) -> pd.DataFrame:
    """Rows are drawn where they are used, so the table needs neither memory nor disk."""
    rng = np.random.default_rng([1, number])
    tasks = np.column_stack([rng.integers(size, size=PARTITION_ROWS) for size in SHAPE[1:]])
    return datasets.draw_rows(datasets.make_tensor(SHAPE, RANKS), tasks, noise=1.0, seed=rng).frame()


def lazy_table(n_rows: int) -> Any:
    return dd.from_map(partition, range(n_rows // PARTITION_ROWS), meta=partition(0).head(0))


def fit(table: Any) -> MultilinearRegressor:
    return MultilinearRegressor(tasks=TASKS).fit(table.drop(columns="y"), table["y"])


def fit_and_kill(client: Client, table: Any) -> MultilinearRegressor:
    """Kill a worker outright once it holds reduced rows, which are lost with it."""
    finished, killed = threading.Event(), []

    def holding(dask_worker: Any) -> int | None:
        return os.getpid() if any("reduce" in str(key) for key in dask_worker.data) else None

    def watch() -> None:
        while not killed and not finished.wait(0.05):
            killed.extend([pid for pid in client.run(holding).values() if pid][:1])
        for pid in killed:
            os.kill(pid, signal.SIGKILL)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        model = fit(table)
    finally:
        finished.set()
        watcher.join()
    if not killed or killed[0] in client.run(os.getpid).values():
        raise SystemExit("no worker was killed during the fit")
    return model


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    options = harness.parser(__doc__)
    options.add_argument("--rows", type=int, default=50_000_000, help="rows of the large fit")
    args = options.parse_args()
    small, truth = min(SMALL_ROWS, args.rows), datasets.make_tensor(SHAPE, RANKS)
    fits = {}
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(os.getpid)
        fits["cluster, large"] = harness.timed(lambda: fit(lazy_table(args.rows)))
        if client.run(os.getpid) != workers:
            raise SystemExit("a worker ran out of memory and was restarted")
        peaks = max(client.run(peak_megabytes).values()), peak_megabytes()
        fits["cluster"] = harness.timed(lambda: fit(lazy_table(small)))
        fits["cluster, a worker killed"] = harness.timed(lambda: fit_and_kill(client, lazy_table(small)))
    table = lazy_table(small).compute(scheduler="sync")
    fits["in memory"] = harness.timed(lambda: fit(table))

    new = partition(10**6).drop(columns="y")
    expected = fits["in memory"][0].predict(new)
    rows = [
        [
            name,
            f"{model.n_rows_:,}",
            harness.duration(seconds),
            f"{model.norm_}, {model.alpha_:.4g}",
            f"{model.solution_.gap:.1e}",
            f"{np.linalg.norm(model.coef_.to_numpy().T.reshape(SHAPE) - truth) / np.linalg.norm(truth):.4f}",
            f"{np.abs(model.predict(new) - expected).max():.1e}"
            if name.startswith("cluster") and "large" not in name
            else "",
        ]
        for name, (model, seconds) in fits.items()
    ]
    header = ["fit", "rows", "time", "norm, alpha", "gap", "relative error of W", "predictions differ by"]
    size = args.rows * (SHAPE[0] + len(TASKS) + 1) * 8 / 1e9
    note = (
        f"The large table is {size:.1f} GB. Peak memory during its fit: {peaks[0]:.0f} MB in a worker, and "
        f"{peaks[1]:.0f} MB in the client.\n{harness.versions('dask', 'distributed', 'pandas')}"
    )
    harness.publish("dask", f"{harness.table(header, rows)}\n\n{note}", write=args.write)


if __name__ == "__main__":
    main()
