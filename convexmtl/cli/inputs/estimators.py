"""From flags to an unfitted estimator. A flag that is not given leaves the estimator's own default."""

from argparse import Namespace
from typing import Any

import convexmtl
from convexmtl.cli.inputs.dataset import CLASSIFYING, TARGET_MODE, Dataset
from convexmtl.columns.names import matching_names
from convexmtl.multilinear.data.units import Units

_MULTILINEAR = ("norm", "alpha", "radius", "loss", "effects", "weighting", "solver", "cv", "n_jobs")


def check_options(args: Namespace) -> None:
    """Refuse flags that the chosen model would ignore."""
    if args.model != "gp":
        if args.kernel:
            raise ValueError("--kernel needs --model gp")
        if args.alpha is not None and args.radius is not None:
            raise ValueError("give --alpha or --radius, not both")
        return
    if foreign := [name for name in _given(args) if (name, args.loss) != ("loss", "squared")]:
        raise ValueError(
            f"--{foreign[0].removeprefix('n_')} belongs to the multilinear model, not to --model gp"
        )
    if args.kernel in ("side", "product") and not args.side:
        raise ValueError(f"--kernel {args.kernel} needs --side")
    if args.kernel == "self_measuring" and args.side:
        raise ValueError("--kernel self_measuring uses no --side: product and auto use both")
    if len(args.tasks) + (len(args.target) > 1) != 2:
        raise ValueError("--model gp takes two --tasks and one --target, or one task and several targets")


def multilinear(args: Namespace, tasks: list[str]) -> Any:
    options = _given(args)
    if args.norm:
        norms = [_spell_norm(name, tasks) for name in args.norm]
        options["norm"] = norms if len(norms) > 1 else norms[0]
    if options.get("effects") == "none":
        options["effects"] = None
    estimator = (
        convexmtl.MultilinearClassifier if args.loss in CLASSIFYING else convexmtl.MultilinearRegressor
    )
    return estimator(tasks=tasks, random_state=args.seed, **options)


def gaussian_process(args: Namespace, data: Dataset) -> tuple[Any, Dataset]:
    """The estimator, and the data as a grid of two modes."""
    if data.targets.shape[1] > 1:
        if TARGET_MODE in data.tasks:
            raise ValueError(f"rename the task column {TARGET_MODE!r}: several targets need that name")
        if len(Units.of_columns(data.targets.to_numpy()).scale) > 1:
            raise ValueError("--model gp needs its targets in the same units; the multilinear model does not")
        data = data.stacked()
    if strangers := [side.column for side in data.sides if side.column not in data.tasks]:
        raise ValueError(f"--side {strangers[0]}: with --model gp, a side table describes one of the --tasks")
    gp = convexmtl.MultitaskGP(
        tasks=data.tasks,
        side={side.column: side.attributes for side in data.sides} or None,
        kernel=args.kernel or "auto",
        random_state=args.seed,
    )
    return gp, data


def _given(args: Namespace) -> dict[str, Any]:
    return {name: value for name in _MULTILINEAR if (value := getattr(args, name, None)) not in (None, [])}


def _spell_norm(norm: str, tasks: list[str]) -> str:
    """mode:COLUMN may name its column as loosely as --tasks does."""
    kind, _, column = norm.partition(":")
    matches = matching_names(column, tasks)
    return f"mode:{matches[0]}" if kind == "mode" and matches else norm
