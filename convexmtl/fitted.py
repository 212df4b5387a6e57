"""What plots, reports and the command line ask of a fitted estimator, whichever of the three it is."""

from typing import Any

import numpy as np

from convexmtl.core.arrays import Ints


def tensor_fits(model: Any) -> dict[str, Any]:
    """The fits that hold a tensor: one for each of three or more classes, none in a GP, and else one."""
    if hasattr(model, "solution_"):
        return {"": model}
    if hasattr(model, "estimators_"):
        return dict(zip(map(str, model.classes_), model.estimators_, strict=True))
    return {}


def observed_tasks(model: Any) -> tuple[Ints, Ints]:
    """The tasks that have rows, as (tasks, modes) positions in `levels_`; and how many rows each has."""
    if fits := tensor_fits(model):
        counts = next(iter(fits.values())).task_counts_
        levels = enumerate(model.levels_.values())
        codes = [labels.get_indexer(counts.index.get_level_values(k)) for k, labels in levels]
        return np.column_stack(codes), counts.to_numpy()
    return np.unique(np.column_stack([model.problem_.rows, model.problem_.cols]), axis=0, return_counts=True)
