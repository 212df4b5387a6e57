"""Model files of version 1 as the state of today's `MultitaskGP`. They have two task columns, and one noise."""

import numpy as np

from convexmtl.columns import Levels
from convexmtl.files.models import State
from convexmtl.gp.axes import Axis
from convexmtl.gp.predictive import GPModel
from convexmtl.gp.storage import StoredPosterior
from convexmtl.intervals import Calibration


def migrate(tree: State) -> State:
    facts, old = tree["facts"], tree["posterior"]
    tasks, settings = facts["tasks"], {"tol": facts["tol"], "samples": facts["samples"]}
    kept = {name: old[name] for name in ("y", "factors", "kernels", "noise", "coef")}
    stored = StoredPosterior(np.column_stack([old["rows"], old["cols"]]), **kept, **settings)
    axes = {
        name: Axis(Levels(axis["labels"]), axis["positions"])
        for name, axis in zip(tasks, tree["axes"], strict=True)
    }
    sides = zip(tasks, facts["side"], strict=True)
    return {
        "parameters": {"tasks": tasks, **settings, **tree["parameters"]},
        "model": GPModel(
            facts["columns"],
            axes,
            facts["centre"],
            facts["unit"],
            old["noise"],
            stored,
            {"cell": Calibration()},
        ),
        "facts": {name: facts[name] for name in ("history", "n_rounds", "bandwidths")}
        | {
            "side": {name: dict(kinds) for name, kinds in sides if kinds is not None},
            "variances": {(row, col): variance for row, col, variance in facts["variances"]},
            "copies": None,
        },
    }
