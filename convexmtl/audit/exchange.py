"""Cases and weights as .npz and .mat files, for solvers in any language. docs/audit.md lists the keys."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import io

from convexmtl import reference
from convexmtl.audit.catalogue import Case, cases
from convexmtl.core.arrays import Floats, Shape, as_floats
from convexmtl.core.losses import as_loss
from convexmtl.core.norms import Latent, Norm, Overlapped, Ridge, as_form, as_norm
from convexmtl.core.problem import Effect, Problem
from convexmtl.core.solution import Solution
from convexmtl.files.atomic import FilePath, atomic_write
from convexmtl.reference.primal import predictions

_INDEX_BASE = {".npz": 0, ".mat": 1}
Arrays = dict[str, NDArray[Any]]


def export_suite(folder: FilePath) -> list[Path]:
    """Write each case with its exact answer to `folder`, as NAME.npz and NAME.mat."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for case in cases().values():
        answer = reference.solve(case.problem, case.norm, alpha=case.alpha, radius=case.radius, tol=1e-8)
        for suffix in _INDEX_BASE:
            paths.append(Path(folder, case.name + suffix))
            write_case(paths[-1], case, answer)
    return paths


def write_case(path: FilePath, case: Case, answer: Solution | None = None) -> None:
    """Write any problem, and its answer if given, to a .npz or .mat file."""
    problem, base = case.problem, _INDEX_BASE[_suffix(path)]
    norm, modes = as_norm(case.norm, problem.shape), range(len(problem.shape))
    arrays: dict[str, Any] = {
        "y": problem.y,
        "tasks": problem.tasks + base,
        "index_base": base,
        "shape": problem.shape,
        "row_weights": problem.row_weights,
        "loss": problem.loss.name,
        "has_intercept": int(problem.intercept),
        "norm": type(norm).__name__.lower(),
        **vars(problem.loss),  # its parameters
        **vars(as_form(case.alpha, case.radius)),
    }
    arrays |= {key: rows for key, rows in (("x", problem.x), ("bases", problem.bases)) if rows is not None}
    if problem.offset.any():
        arrays["offset"] = problem.offset
    if not isinstance(norm, Ridge):
        arrays["mode_weights"] = [norm.mode_weights.get(mode, 0.0) for mode in modes]
    if problem.effects:
        width = problem.first_task_mode * problem.shape[0] + problem.n_bases
        columns = range(problem.shape[0] if problem.x is None and not problem.n_bases else width)
        arrays["effect_ridges"] = [effect.ridge for effect in problem.effects]
        arrays["effect_modes"] = [[int(k in effect.modes) for k in modes] for effect in problem.effects]
        arrays["effect_columns"] = [[int(j in (e.columns or ())) for j in columns] for e in problem.effects]
    if answer is not None:
        arrays |= {key: getattr(answer, key) for key in ("weights", "intercept", "objective", "lower_bound")}
        arrays["predictions"] = predictions(problem, answer)
    with atomic_write(path) as file:
        if _suffix(path) == ".npz":
            np.savez(file, **arrays)
        else:  # MATLAB's arithmetic on integer arrays rounds, so every number is a double
            doubles = {key: v if isinstance(v, str) else np.asarray(v, float) for key, v in arrays.items()}
            io.savemat(file, doubles, oned_as="column")


def read_case(path: FilePath) -> Case:
    """The problem in a file with the keys of `write_case`."""
    arrays = _read(path)
    try:
        level = {key: arrays[key].item() for key in ("alpha", "radius") if key in arrays}
        problem = _problem(arrays)
        as_form(level.get("alpha"), level.get("radius"))
        return Case(Path(path).stem, problem, as_norm(_norm(arrays), problem.shape), **level)
    except KeyError as error:
        raise ValueError(f"{path} is not a case file: it has no key {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def read_weights(path: FilePath, shape: Shape) -> Floats:
    """The array named `weights`, or the only one. Axes of length 1, which MATLAB drops, do not matter."""
    arrays = _read(path)
    if "weights" not in arrays and len(arrays) != 1:
        raise ValueError(f"{path} needs an array named 'weights', but it holds {sorted(arrays)}")
    found = arrays["weights"] if "weights" in arrays else next(iter(arrays.values()))
    if found.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"{path}: the weights have shape {found.shape}, but the problem's W has {shape}")
    try:
        return as_floats(found.reshape(shape), "weights")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _problem(arrays: Arrays) -> Problem:
    shape, y = arrays["shape"].ravel().astype(int), arrays["y"].ravel()
    x, bases = (_as_rows(arrays[key], key, len(y)) if key in arrays else None for key in ("x", "bases"))
    if x is not None and x.shape[1] != shape[0]:
        raise ValueError(f"x has shape {x.shape}, but y and shape call for {(len(y), int(shape[0]))}")
    effects = []
    if "effect_ridges" in arrays:
        blocks = arrays["effect_modes"], arrays["effect_ridges"].ravel(), arrays["effect_columns"]
        for modes, ridge, columns in zip(*blocks, strict=True):
            used = np.flatnonzero(columns).tolist() or None
            effects.append(Effect(np.flatnonzero(modes).tolist(), ridge, used))
    loss = as_loss(arrays["loss"].item())
    return Problem(
        x,
        y,
        arrays["tasks"] - arrays["index_base"].item(),
        shape if x is None else shape[1:],
        loss=replace(loss, **{name: arrays[name].item() for name in vars(loss)}),
        sample_weight=arrays["row_weights"].ravel(),
        intercept=bool(arrays["has_intercept"].item()),
        effects=effects,
        offset=arrays["offset"].ravel() if "offset" in arrays else None,
        bases=bases,
    )


def _as_rows(array: NDArray[Any], name: str, n_rows: int) -> NDArray[Any]:
    """A matrix with one row per target. Only a vector may lie either way."""
    matrix = array.reshape(n_rows, -1) if array.squeeze().ndim < 2 and n_rows in (1, array.size) else array
    if matrix.ndim != 2 or len(matrix) != n_rows:
        hint = "; it looks transposed" * (matrix.shape[-1:] == (n_rows,))
        raise ValueError(
            f"{name} needs a row for each of the {n_rows} targets, but has shape {array.shape}{hint}"
        )
    return matrix


def _norm(arrays: Arrays) -> str | Norm:
    name: str = arrays["norm"].item()
    if name not in ("overlapped", "latent"):
        return name
    weights = {mode: weight for mode, weight in enumerate(arrays["mode_weights"].ravel()) if weight != 0}
    return Overlapped(weights) if name == "overlapped" else Latent(weights)


def _read(path: FilePath) -> Arrays:
    suffix = _suffix(path)
    with Path(path).open("rb") as file:
        try:
            found = np.load(file) if suffix == ".npz" else io.loadmat(path)
            return {key: np.asarray(found[key]) for key in found if not key.startswith("__")}
        except Exception as error:  # the two readers share no error type for a damaged file
            hint = " (MATLAB must save it with -v7)" if suffix == ".mat" else ""
            raise ValueError(f"{path} cannot be read as a {suffix} file of plain arrays{hint}") from error


def _suffix(path: FilePath) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in _INDEX_BASE:
        raise ValueError(f"{path} must end in .npz or .mat")
    return suffix
