"""Model files of version 1 as the state of today's estimators.

Version 1 wrote whatever JSON lacks as {the name of its class: its fields}, in the names of release 0.1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels
from convexmtl.core.losses import LOSSES
from convexmtl.core.norms import Constraint, Latent, Overlapped, Penalty, Ridge
from convexmtl.core.problem import Effect
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored
from convexmtl.files.models import State
from convexmtl.multilinear.fitting import Fit
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.paths import RESULT_TYPES
from convexmtl.multilinear.units import Units

# For each class of version 1, what builds today's object from its fields.
_RECORDS: dict[str, Callable[..., Any]] = {
    "Fit": Fit,
    "Layout": Layout,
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
    state = {name: _unpack(packed) for name, packed in tree.items()}
    if isinstance(state.get("classes"), list):
        state["classes"] = np.array(state["classes"], dtype=object)
    return state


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
            return pd.DataFrame(content).astype(RESULT_TYPES)
        case "Levels":
            return Levels(content)
        case "FeatureEncoder":
            return FeatureEncoder.from_json(_unpack(content))
    return _RECORDS[kind](**{name: _unpack(item) for name, item in content.items()})
