"""From flags to an unfitted estimator, and where it runs. An absent flag leaves the estimator's own default."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import convexmtl
from convexmtl.cli.inputs.dataset import Dataset
from convexmtl.cli.inputs.recipe import STACKED
from convexmtl.columns.names import matching_names
from convexmtl.multilinear.data.units import Units

_CONNECT_SECONDS = 10
_AS_GIVEN = ("alpha", "radius", "weighting", "solver", "cv", "n_jobs", "link")
_MULTILINEAR = ("norm", *_AS_GIVEN, "loss", "effects", "effect", "exposure", "curves", "ordered", "refine")
_WORDS = {"auto": "auto", "none": None, "yes": True, "no": False}


def check_options(args: Namespace) -> None:
    """Refuse flags that the chosen model would ignore."""
    if args.model != "gp":
        if args.kernel:
            raise ValueError("--kernel needs --model gp")
        if args.alpha is not None and args.radius is not None:
            raise ValueError("give --alpha or --radius, not both")
        if args.effects and args.effect:
            raise ValueError("give --effects or --effect, not both")
        return
    if foreign := [name for name in _given(args) if (name, args.loss) != ("loss", "squared")]:
        flag = foreign[0].removeprefix("n_")
        raise ValueError(f"--{flag} belongs to the multilinear model, not to --model gp")
    if args.kernel in ("side", "product") and not args.side:
        raise ValueError(f"--kernel {args.kernel} needs --side")
    if args.kernel == "self_measuring" and args.side:
        raise ValueError("--kernel self_measuring uses no --side: product and auto use both")


def multilinear(args: Namespace, data: Dataset) -> Any:
    given = _given(args)
    columns = [*data.X.columns, *(str(name) for side in data.sides for name in side.attributes)]
    options = {name: given[name] for name in _AS_GIVEN if name in given}
    options |= {name: _WORDS[given[name]] for name in ("effects", "refine") if name in given}
    for name in {"curves", "ordered"} & given.keys():
        word = given[name][0] if given[name] in (["auto"], ["none"]) else None
        options[name] = _WORDS[word] if word else [_spelled(each, columns) for each in given[name]]
    if "effect" in given:
        options["effects"] = [_term(words, columns) for words in args.effect]
    if args.norm:
        norms = [_spelled_norm(name, data.tasks) for name in args.norm]
        options["norm"] = norms if len(norms) > 1 else norms[0]
    if data.loss is not None:  # by name where that says all, as a user of Python would pass it
        options["loss"] = data.loss.name if data.loss == type(data.loss)() else data.loss
    if data.exposure:
        options["exposure"] = data.exposure
    if data.classifying and (foreign := sorted(options.keys() & {"link", "exposure"})):
        raise ValueError(f"--{foreign[0]} belongs to a target of numbers, not to a classifier")
    estimator = convexmtl.MultilinearClassifier if data.classifying else convexmtl.MultilinearRegressor
    return estimator(tasks=data.tasks, side=_sides(data), random_state=args.seed, **options)


def gaussian_process(args: Namespace, data: Dataset) -> tuple[Any, Dataset]:
    """The estimator, and the data with one target."""
    if data.targets.shape[1] > 1:
        if STACKED in data.tasks:
            raise ValueError(f"rename the task column {STACKED!r}: several targets need that name")
        if len(Units.of_columns(data.targets.to_numpy()).scale) > 1:
            raise ValueError("--model gp needs its targets in the same units; the multilinear model does not")
        data = data.stacked()
    if strangers := [side.column for side in data.sides if side.column not in data.tasks]:
        raise ValueError(f"--side {strangers[0]}: with --model gp, a side table describes one of the --tasks")
    kernel = args.kernel or "auto"
    return convexmtl.MultitaskGP(data.tasks, side=_sides(data), kernel=kernel, random_state=args.seed), data


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Inside the block, partitions and folds run on the cluster at `address`; with None, in local threads."""
    if address is None:
        yield
        return
    import joblib
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from None
    with client, joblib.parallel_config(backend="dask", n_jobs=-1):
        yield


def _given(args: Namespace) -> dict[str, Any]:
    return {name: value for name in _MULTILINEAR if (value := getattr(args, name, None)) not in (None, [])}


def _sides(data: Dataset) -> dict[Any, Any] | None:
    return {side.column: side.attributes for side in data.sides} or None


def _term(words: list[str], columns: list[str]) -> Any:
    """slope=A,B per=C, with either left out."""
    roles: dict[str, list[str]] = {}
    for role, _, names in (word.partition("=") for word in words):
        if role not in ("slope", "per") or role in roles or not names:
            raise ValueError(f"--effect takes slope=COLUMN, per=COLUMN or both, not {' '.join(words)!r}")
        whole = matching_names(names, columns)
        roles[role] = whole[:1] or [_spelled(name, columns) for name in names.split(",")]
    return convexmtl.Term(**roles)


def _spelled(name: str, columns: list[str]) -> str:
    """A flag may name its column as loosely as --tasks does. The estimator refuses one that is absent."""
    return next(iter(matching_names(name, columns)), name)


def _spelled_norm(norm: str, tasks: list[str]) -> str:
    return f"mode:{_spelled(norm.removeprefix('mode:'), tasks)}" if norm.startswith("mode:") else norm
