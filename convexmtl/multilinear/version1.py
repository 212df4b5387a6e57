"""Model files of version 1 as the state of today's estimators.

Version 1 wrote whatever JSON lacks as {the name of its class: its fields}, in the names of release 0.1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels
from convexmtl.core.arrays import Ints
from convexmtl.core.losses import LOSSES, Loss, as_loss
from convexmtl.core.norms import Constraint, Latent, Overlapped, Penalty, Ridge
from convexmtl.core.problem import Effect
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored
from convexmtl.files.models import State
from convexmtl.multilinear.data.layout import Layout
from convexmtl.multilinear.data.units import Units
from convexmtl.multilinear.effects.additive import FittedTerm, effect_as_term
from convexmtl.multilinear.effects.family import Family
from convexmtl.multilinear.effects.predictor import Predictor, tensor_of
from convexmtl.multilinear.model import Fit, Model, Tuned

_RESULT_TYPES = {"norm": str, "alpha": float, "loss": float, "std_error": float, "chosen": bool}

# For each class of version 1, what builds today's object from its fields.
_RECORDS: dict[str, Callable[..., Any]] = {
    "Fit": dict,
    "Layout": dict,
    "Units": Units,
    "Solution": Solution,
    "Dual": Dual,
    "Dense": Dense,
    "Factored": Factored,
    "Effect": Effect,
    "Overlapped": Overlapped,
    "Latent": Latent,
    "Ridge": Ridge,
    "Penalty": Penalty,
    "Constraint": Constraint,
    **{name: type(LOSSES[name.lower()]) for name in ("Squared", "Absolute", "Huber", "Logistic", "Hinge")},
}


def migrate(tree: State) -> State:
    """Its models were linear, unordered and unrefined, and a refit of one stays so."""
    state = {name: _unpack(packed) for name, packed in tree.items()}
    classes, parameters = (
        state.get("classes"),
        state["parameters"] | {"curves": None, "ordered": None, "refine": False},
    )
    if classes is None:
        parameters["link"] = "identity"
    fits = tuple(_fit(as_loss(parameters["loss"]), **fields) for fields in state["fits"])
    return {
        "parameters": parameters,
        "model": Model(fits, np.array(classes, object) if isinstance(classes, list) else classes),
    }


def _fit(
    loss: Loss, layout: State, solution: Solution, variances: State, tasks: Ints, counts: Ints, **tuning: Any
) -> Fit:
    family = Family("logit" if loss.binary else "identity", loss, layout.pop("units"))
    terms = []
    for number, (effect, beta) in enumerate(zip(solution.effect_blocks, solution.effects, strict=True)):
        coefficients = beta.reshape(len(effect.columns or [0]), -1).T
        term = effect_as_term(effect, number, solution.shape != solution.task_shape)
        terms.append(FittedTerm(term, np.arange(len(coefficients)), coefficients))
    predictor = Predictor(solution.intercept, tuple(terms), tensor_of(solution))
    table, order = (
        pd.DataFrame({"variance": pd.Series(variances, dtype=float), "freedom": np.nan}),
        np.lexsort(tasks.T[::-1]),
    )
    return Fit(
        Layout(**layout),
        family,
        predictor,
        None,
        Tuned(solution, **tuning),
        None,
        table,
        tasks[order],
        counts[order],
    )


def _unpack(packed: Any) -> Any:
    if isinstance(packed, list):
        return [_unpack(each) for each in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind:
        case "tuple":
            return tuple(_unpack(content))
        case "dict":
            return dict(_unpack(content))
        case "results":
            return pd.DataFrame(content).astype(_RESULT_TYPES)
        case "Levels":
            return Levels(content)
        case "FeatureEncoder":
            return FeatureEncoder.from_json(_unpack(content))
    return _RECORDS[kind](**{name: _unpack(item) for name, item in content.items()})
