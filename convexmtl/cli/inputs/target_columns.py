"""The target columns as numbers or as classes, and the loss that says which."""

import shlex
from argparse import Namespace
from dataclasses import fields

import pandas as pd

from convexmtl.cli.inputs.feature_choice import checked_labels
from convexmtl.columns import label_key
from convexmtl.core.errors import warn
from convexmtl.core.losses import Logistic, Loss, as_loss
from convexmtl.files.tables.cells import Column

_IF_A_CLASS = "; if the target is a class, pass --loss logistic"
_YES_OR_NO = ({"no", "yes"}, {"n", "y"}, {"false", "true"})


def named_loss(text: str) -> Loss:
    """NAME, or NAME:NUMBER for a loss with a parameter."""
    name, *numbers = text.split(":")
    kind = type(as_loss(name))
    if len(numbers) > len(fields(kind)):
        raise ValueError(f"--loss {text}: the {name} loss takes {len(fields(kind)) or 'no'} number(s)")
    try:
        return kind(*map(float, numbers))
    except ValueError as error:
        raise ValueError(f"--loss {text}: {error}") from None


def read_targets(
    args: Namespace, columns: list[Column], categorical: set[str], *, gp: bool
) -> tuple[Loss | None, pd.DataFrame]:
    """The loss is None where the estimator is to choose."""
    loss = named_loss(args.loss) if args.loss else None
    of_numbers = gp or args.exposure or getattr(args, "link", None)
    if loss is None and not of_numbers and all(map(_is_yes_or_no, columns)):
        loss = Logistic()
        warn(
            f"{columns[0].path}: column {columns[0].name!r} holds yes or no, so it gets a classifier, as with "
            f"--loss logistic{'; to fit 0 and 1 as numbers, pass --loss squared' * columns[0].is_numeric()}"
        )
    if loss is not None and loss.binary:
        y = {each.name: _classes(each, loss, categorical=each.name in categorical) for each in columns}
    elif any(each.name in categorical for each in columns):
        raise ValueError("a target of categories needs a classifier: pass --loss logistic")
    else:
        y = {each.name: each.numbers(_IF_A_CLASS) for each in columns}
    return loss, pd.DataFrame(y)


def _is_yes_or_no(column: Column) -> bool:
    if column.is_numeric():
        return set(column.numbers(_IF_A_CLASS).dropna()) == {0, 1}
    return set(column.labels().cat.categories.str.casefold()) in _YES_OR_NO


def _classes(column: Column, loss: Loss, *, categorical: bool) -> pd.Series:
    labels = checked_labels(column).map(label_key, na_action="ignore")
    if categorical or not column.is_numeric():
        return labels
    remedy = f"; or pass --categorical {shlex.quote(column.name)} if these are the classes"
    numbers = column.numbers(remedy)
    if numbers.nunique() > 2 and numbers.mod(1).any():
        raise ValueError(
            f"{column.path}: column {labels.name!r} holds fractions: leave out --loss {loss.name}{remedy}"
        )
    return labels.where(numbers.notna())
