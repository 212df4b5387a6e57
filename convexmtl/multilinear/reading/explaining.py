"""A prediction as the sum of its terms, and a fit in words."""

from typing import Any

import numpy as np
import pandas as pd

from convexmtl.core.arrays import Floats
from convexmtl.multilinear.data.design import Design
from convexmtl.multilinear.effects.bases import Curve, Product, Radial
from convexmtl.multilinear.model import Fit, Model
from convexmtl.multilinear.reading.slopes import shared_slopes, target_unit
from convexmtl.summary import ModelSummary


def explanation(model: Model, table: Any) -> pd.DataFrame:
    names: list[str] = []

    def stacked(fit: Fit, design: Design) -> Floats:
        found = _contributions(fit, design)
        names[:] = found
        return np.array(list(found.values()))

    values = model.map(table, stacked)[0]
    index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(values.shape[1])
    if model.targets is not None:
        targets = np.tile(np.array(model.targets, object), len(index))
        index = pd.MultiIndex.from_arrays(
            [index.to_flat_index().repeat(len(model.targets)), targets], names=[None, "target"]
        )
    return pd.DataFrame(values.reshape(len(names), -1).T, index, names)


def _contributions(fit: Fit, design: Design) -> dict[str, Floats]:
    """On the link's scale. The shared slopes are listed by feature."""
    family, predictor = fit.family, fit.predictor
    centre, scale = family.units.at(design.tasks)
    found = {"intercept": np.broadcast_to(centre + scale * predictor.intercept + family.shift, len(design))}
    for name, part in predictor.parts(design):
        if name != "shared slopes":
            found[name] = found.get(name, 0.0) + scale * part
            continue
        slopes = predictor.terms[0].coefficients[0]
        for column, span in fit.layout.encoder.spans:
            found[f"slope on {column.name}"] = scale * (design.x[:, span] @ slopes[span])
    if fit.layout.exposure is not None:
        found["exposure"] = np.nan_to_num(design.offset, neginf=-745.0)  # whose exponential is 0
    total = sum(found.values(), np.zeros(len(design)))
    if family.link != "identity":
        found["new levels and limits"] = np.nan_to_num(fit.linked(design) - total, neginf=0.0).round(12)
    elif family.floors is not None:
        found["floor at zero"] = family.inverse(total, design) - total
    return found


def variance_table(fit: Fit) -> pd.DataFrame:
    return fit.terms.assign(variance=fit.terms["variance"] * target_unit(fit) ** 2).rename_axis("term")


def summarise_model(model: Model, owner: str) -> ModelSummary:
    first, layout = model.fits[0], model.layout
    grid = " × ".join(f"{len(labels):,} {name}" for name, labels in layout.task_labels.items())
    title = f"{owner} on {first.counts.sum():,} rows" + (f" of {grid}" if layout.levels else "")
    if model.classes is None or len(model.fits) == 1:
        terms = variance_table(first).query("variance > 0").reset_index()
        return ModelSummary(title, shared_slopes(first), terms, _choices(first), _certificates(first))
    fits = dict(zip(map(str, model.classes), model.fits, strict=True))
    return ModelSummary(
        f"{title}, each class against the rest",
        pd.concat([shared_slopes(fit).add_prefix(f"{name}: ", axis=0) for name, fit in fits.items()]),
        pd.concat([variance_table(fit).add_prefix(f"{name}: ", axis=0) for name, fit in fits.items()])
        .query("variance > 0")
        .reset_index(),
        {f"{name}: {key}": choice for name, fit in fits.items() for key, choice in _choices(fit).items()},
        [f"{name}: {sentence}" for name, fit in fits.items() for sentence in _certificates(fit)],
    )


def ordered_columns(fit: Fit) -> list[object]:
    """The task columns whose order the model uses."""
    read = {index for fitted in fit.predictor.terms if fitted.variance for index in fitted.term.reads}
    return [
        order.name for k, order in enumerate(fit.layout.orders, len(fit.layout.encoder.names)) if k in read
    ]


def _choices(fit: Fit) -> dict[str, str]:
    layout, family, tuned = fit.layout, fit.family, fit.tuned
    names, modes = layout.input_names, list(layout.task_labels)
    bases = [fitted.term.basis for fitted in fit.predictor.terms if fitted.variance]
    curved = {each.input for each in bases if isinstance(each, Curve) and not each.linear}
    link = family.link + ("" if layout.exposure is None else f", with the exposure {layout.exposure}")
    tensor = (
        f"{tuned.norm} norm, ranks {_ranks(fit, tuned.solution.ranks)}"
        if any(tuned.solution.ranks)
        else "none"
    )
    listed = {
        "logarithms": [names[each.column] for each in layout.scales.logarithms],
        "curves": [names[j] for j in sorted(curved)],
        "interactions": list(
            dict.fromkeys(
                " × ".join(names[j] for j in each.reads)
                for each in bases
                if isinstance(each, Product | Radial)
            )
        ),
        "order": list(map(str, ordered_columns(fit))),
        "nesting": [f"{modes[child]} in {modes[parent]}" for child, parent in layout.parents],
    }
    return {
        "link": link,
        "loss": family.loss.name,
        **{
            key: ", ".join(values) or "none"
            for key, values in listed.items()
            if values or key in ("curves", "order")
        },
        "convex tensor": tensor,
        "refinement": "none" if fit.measurement is None else f"ranks {_ranks(fit, fit.measurement.ranks)}",
    }


def _ranks(fit: Fit, ranks: tuple[int, ...]) -> str:
    return ", ".join(f"{name} {rank}" for name, rank in zip(fit.layout.mode_names, ranks, strict=True))


def _certificates(fit: Fit) -> list[str]:
    solution = fit.tuned.solution
    found = [
        f"The convex fit is within a relative duality gap of {solution.gap:.1e} of its problem's optimum."
    ]
    if fit.measurement is not None:
        found.append(
            f"The predictions come from a Gaussian process solved to a relative residual of "
            f"{fit.measurement.residual:.1e}. "
            "Its kernels were measured from the data, which is no convex problem and has no proof."
        )
    return [
        *found,
        "A certificate proves that a problem was solved. Only held-out scores show that the model is right.",
    ]
