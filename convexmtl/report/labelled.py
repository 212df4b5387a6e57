"""Rows with their targets, in memory or in the partitions of a Dask DataFrame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns import as_frame
from convexmtl.columns.copies import fingerprints, originals
from convexmtl.columns.frames import is_dask
from convexmtl.columns.labels import factorize
from convexmtl.core.arrays import Flags, Floats, Ints, as_floats

type RowFilter = Callable[[Labelled], Flags]  # says which rows of a partition
_SKETCH_ROWS = 2_000  # of each partition, among which copies are looked for


@dataclass(frozen=True, eq=False)
class Labelled:
    """X is a frame, y a series or a frame, and `weights` a series or None."""

    X: Any
    y: Any
    weights: Any

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any) -> Self:
        if is_dask(X):
            return cls(X, y, sample_weight)
        frame, targets = as_frame(X), pd.Series(y) if np.ndim(y) == 1 else as_frame(y, "y")
        weights = None if sample_weight is None else pd.Series(as_floats(sample_weight, "sample_weight"))
        for name, column in (("y", targets), ("sample_weight", weights)):
            if column is not None and len(column) != len(frame):
                raise ValueError(f"X has {len(frame):,} rows, but {name} has {len(column):,}")
        return cls(frame, targets, weights)

    @classmethod
    def joined(cls, parts: Sequence[Labelled]) -> Self:
        fields = zip(*(part._fields for part in parts), strict=True)
        return cls(*(None if each[0] is None else pd.concat(each) for each in fields))

    @property
    def is_lazy(self) -> bool:
        return is_dask(self.X)

    @property
    def head(self) -> pd.DataFrame:
        """The columns of X, with their types and no rows."""
        return self.X._meta if self.is_lazy else self.X.head(0)  # type: ignore[no-any-return]

    @property
    def targets(self) -> pd.DataFrame:
        return pd.DataFrame(self.y)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.X)) if self.weights is None else np.asarray(self.weights, float)

    def fingerprints(self) -> tuple[Ints, Floats]:
        if all(kind.kind in "biuf" for kind in self.targets.dtypes):
            return fingerprints(self.X, self.targets.to_numpy(float, na_value=np.nan))
        return fingerprints(self.X, np.array([factorize(y)[0] for _, y in self.targets.items()], float).T)

    def draws(self, seed: int, *, alike: bool) -> Floats:
        """A number in [0, 1) for each row, which depends on its partition alone. Equal rows may draw `alike`."""
        x, y = self.fingerprints()
        position = np.arange(len(x), dtype=np.uint64) * (not alike)
        mixed = pd.util.hash_array(x.view(np.uint64) + position) ^ pd.util.hash_array(y)
        return np.asarray(pd.util.hash_array(mixed + seed) / 2.0**64)

    def has_copies(self) -> bool:
        """Judged on the rows whose X has one of the lowest hashes, since those include all their own copies."""

        def lowest(part: Labelled) -> tuple[Ints, Floats, float]:
            x, y = part.fingerprints()
            limit = np.partition(x, _SKETCH_ROWS)[_SKETCH_ROWS] if len(x) > _SKETCH_ROWS else np.inf
            return x[x < limit], y[x < limit], limit

        xs, ys, limits = zip(*self.each(lowest), strict=True)
        x, y = np.concatenate(xs), np.concatenate(ys)
        original = originals(x[x < min(limits)], y[x < min(limits)])
        return bool((original != np.arange(len(original))).any())

    def each[T](self, function: Callable[[Labelled], T]) -> list[T]:
        """What `function` gives for each partition. A table in memory is one."""
        if not self.is_lazy:
            return [function(self)]
        from dask.base import compute

        return list(compute(*self._mapped(function, self.head).to_delayed()))

    def where(self, chosen: RowFilter) -> Labelled:
        if not self.is_lazy:
            rows = chosen(self)
            return Labelled(*(None if each is None else each[rows] for each in self._fields))
        mask = self._mapped(lambda part: pd.Series(chosen(part)), pd.Series(dtype=bool))

        def picked(lazy: Any) -> Any:
            options = {"meta": lazy._meta, "align_dataframes": False}
            return lazy.map_partitions(lambda part, rows: part[rows.to_numpy()], mask, **options)

        return Labelled(*(None if each is None else picked(each) for each in self._fields))

    @property
    def _fields(self) -> tuple[Any, Any, Any]:
        return self.X, self.y, self.weights

    def _mapped(self, function: Callable[[Labelled], object], meta: Any) -> Any:
        options = {"meta": meta, "enforce_metadata": False, "align_dataframes": False}
        return self.X.map_partitions(lambda *part: function(Labelled(*part)), self.y, self.weights, **options)
