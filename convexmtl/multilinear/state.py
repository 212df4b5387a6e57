"""A fit and an estimator's parameters as the JSON and arrays of a model file, and back."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels, label_key
from convexmtl.core.losses import LOSSES
from convexmtl.core.norms import Constraint, Latent, Overlapped, Penalty, Ridge
from convexmtl.core.problem import Effect
from convexmtl.core.solution import Dual, Solution
from convexmtl.core.tensors import Dense, Factored
from convexmtl.multilinear.fitting import Fit
from convexmtl.multilinear.layout import Layout
from convexmtl.multilinear.paths import RESULT_TYPES
from convexmtl.multilinear.units import Units

# The only classes that a file can have built.
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Fit, Layout, Units, Solution, Dual, Dense, Factored, Effect),
        *(Overlapped, Latent, Ridge, Penalty, Constraint, *map(type, LOSSES.values())),
    )
}


def pack(value: Any) -> Any:
    """Whatever JSON lacks becomes {its kind: its content}."""
    if isinstance(value, Dual):  # it holds a residual for every training row
        value = replace(value, rows=np.zeros(0), split=None)
    match value:
        case None | str() | int() | float() | np.number() | np.bool_():
            return value
        case np.ndarray() if not value.dtype.hasobject:
            return value
        case list() | np.ndarray() | pd.Index() | range():
            return [pack(each) for each in value]
        case tuple():
            return {"tuple": pack(list(value))}
        case dict():
            return {"dict": [[pack(key), pack(item)] for key, item in value.items()]}
        case pd.DataFrame():
            return {"results": value.to_dict("list")}
        case Levels() | FeatureEncoder():
            return {type(value).__name__: pack(value.to_json())}
    if type(value) in _RECORDS.values():
        return {type(value).__name__: {each.name: pack(getattr(value, each.name)) for each in fields(value)}}
    return label_key(value)  # a label such as a date


def unpack(packed: Any) -> Any:
    if isinstance(packed, list):
        return [unpack(each) for each in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind:
        case "tuple":
            return tuple(unpack(content))
        case "dict":
            return dict(unpack(content))
        case "results":
            return pd.DataFrame(content).astype(RESULT_TYPES)
        case "Levels":
            return Levels(content)
        case "FeatureEncoder":
            return FeatureEncoder.from_json(unpack(content))
    return _RECORDS[kind](**{name: unpack(item) for name, item in content.items()})
