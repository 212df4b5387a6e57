"""The model of a table, tried on held-out entries."""

import numpy as np

from convexmtl.completion.result import FillingTrial, Finished, Mask, Prediction
from convexmtl.completion.tables.table_model import TableModel, TableRows


def rehearse(
    rows: TableRows, held: Mask, columns: list[int], rng: np.random.Generator
) -> tuple[TableModel | None, Prediction]:
    """The model without the `held` entries, and its prediction of them."""
    if not held.any():
        return None, Prediction(np.zeros(0), np.zeros(0))
    fewer = TableRows(np.where(held, np.nan, rows.values), rows.labels, rows.positions)
    model, asked = TableModel.fit(fewer, columns, rng), held.any(axis=1)
    mean, std, _ = model.predict(fewer[asked])
    among = held[asked][np.isnan(fewer.values[asked])]
    return model, Prediction(mean[among], std[among])


def table_trial(rows: TableRows, held: Mask, rng: np.random.Generator) -> FillingTrial:
    columns = np.flatnonzero((np.isnan(rows.values) | held).any(axis=0)).tolist()
    model, held_out = rehearse(rows, held, columns, rng)
    used = model is not None and any(each.by_position for each in model.corrections)

    def finish() -> Finished:
        return Finished(held_out, TableModel.fit(rows, columns, rng, model).predict(rows))

    return FillingTrial(
        "columns and similar rows", held_out.mean, finish, {"order of the rows": "used"} if used else {}
    )


def transposed_trial(rows: TableRows, held: Mask, rng: np.random.Generator) -> FillingTrial:
    """The same with the rows as the variables. Its predictions are in the order of the untransposed entries."""
    trial = table_trial(TableRows.of(rows.values.T, np.zeros((held.shape[1], 0), int)), held.T, rng)
    orders = [np.argsort(np.nonzero(mask.T)[1], kind="stable") for mask in (held, np.isnan(rows.values))]

    def finish() -> Finished:
        pairs = zip(trial.finish(), orders, strict=True)
        return Finished(
            *(Prediction(mean[order], std[order], residual) for (mean, std, residual), order in pairs)
        )

    return FillingTrial("rows and similar columns", trial.mean[orders[0]], finish)
