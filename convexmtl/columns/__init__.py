"""From users' tables to arrays: frames, task labels and encoded features."""

from convexmtl.columns.features import FeatureEncoder
from convexmtl.columns.frames import as_frame, as_target, find_columns, match_columns
from convexmtl.columns.labels import Levels, UnseenLabelWarning, label_key, task_codes

__all__ = [
    "FeatureEncoder",
    "Levels",
    "UnseenLabelWarning",
    "as_frame",
    "as_target",
    "find_columns",
    "label_key",
    "match_columns",
    "task_codes",
]
