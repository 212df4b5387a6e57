"""One task column as an axis of the grid: its labels, and what a side table says about them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexmtl.columns import FeatureEncoder, Levels
from convexmtl.core.arrays import Floats, Ints


@dataclass(frozen=True)
class EncodedSide:
    """A side table, with a row for each place of its axis.

    `groups` holds the columns that have too many categories for `matrix`, numbered in order of appearance.
    """

    matrix: Floats
    groups: dict[Hashable, Ints]
    kinds: dict[Hashable, str]


@dataclass(frozen=True)
class Axis:
    """`positions` takes each level to its place on the grid, and −1 to the last place, the unseen label's.

    Places follow the order in which labels first appear, so a fit does not depend on their spelling, and
    labels that have rows come first.
    """

    levels: Levels
    positions: Ints

    @classmethod
    def of(cls, column: pd.Series[Any], side: pd.DataFrame | None) -> Self:
        levels = rated = Levels.of(column)
        codes = rated.codes(column)
        if side is not None:
            if (rated.codes(side.index) < 0).all():
                raise ValueError(
                    f"the side table for {column.name!r} lists none of its labels, such as "
                    f"{column.iloc[:1].tolist()[0]!r}: index the table by label"
                )
            levels = Levels([*rated.labels.tolist(), *side.index.tolist()])
            codes = np.concatenate([levels.codes(column), levels.codes(side.index)])
        return cls(levels, np.append(np.argsort(pd.unique(codes)), len(levels)))

    def __len__(self) -> int:
        return len(self.positions)

    def places(self, labels: Any) -> Ints:
        return self.positions[self.levels.codes(labels)]

    def encode(self, side: pd.DataFrame, task: Hashable, most_categories: float) -> EncodedSide:
        listed = self.places(side.index)
        order = np.argsort(np.append(listed, np.setdiff1d(self.positions[:-1], listed)))
        padded = side.reset_index(drop=True).reindex(range(len(order)))  # errors give the table's own row
        try:
            encoder = FeatureEncoder.fit(padded, most_categories=most_categories)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the side table for {task!r}: {error}") from None
        # Rounded, so that the last bits which a column's units leave cannot steer a choice.
        matrix = np.pad(encoder.transform(padded)[order].round(10), ((0, 1), (0, 0)))
        # Columns are ordered by content, so that neither their order nor a category's spelling matters.
        fingerprints = np.random.default_rng(0).standard_normal(len(matrix)) @ matrix
        groups = {}
        for name in encoder.grouped:
            codes = pd.factorize(Levels(padded[name].dropna().tolist()).codes(padded[name])[order])[0]
            groups[name] = np.append(codes, codes.max() + 1)
        return EncodedSide(matrix[:, np.argsort(fingerprints)], groups, encoder.kinds)
