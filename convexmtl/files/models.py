"""Model files: a NumPy .npz archive of plain arrays and one JSON header. Nothing is pickled.

An estimator describes itself as a *state*: dicts with text keys and lists, nested at will, whose leaves
are JSON values or arrays. The arrays become members of the archive, and the header says where each belongs.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

import convexmtl
from convexmtl.files.atomic import FilePath, atomic_write

FORMAT_VERSION = 1
ESTIMATORS = ("MultilinearRegressor", "MultilinearClassifier", "MultitaskGP")  # all that a file may name

State = dict[str, Any]
_Address = tuple[str | int, ...]

# What zipfile, NumPy, json and an estimator's `from_state` raise between them on damaged bytes.
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class Saveable(Protocol):
    """An estimator that also has the class method `from_state(state)`, the inverse of `to_state`."""

    def to_state(self) -> State: ...


@dataclass(frozen=True)
class ModelFile:
    """A fitted estimator, and the notes that the program which saved it kept beside it."""

    model: Any
    notes: State


def save_model(path: FilePath, model: Saveable, notes: State | None = None) -> None:
    """Write `model` to exactly `path`, atomically. Tuples in a state come back as lists."""
    estimator = next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in ESTIMATORS)
    arrays: dict[_Address, NDArray[Any]] = {}
    header = {
        "format": "convexmtl model",
        "version": FORMAT_VERSION,
        "written_by": convexmtl.__version__,
        "estimator": estimator,
        "state": _lift_arrays(model.to_state(), ("state",), arrays),
        "notes": _lift_arrays(notes or {}, ("notes",), arrays),
        "arrays": list(arrays),
    }
    with atomic_write(path) as file:
        np.savez(file, *arrays.values(), header=np.frombuffer(json.dumps(header).encode(), np.uint8))


def load(path: FilePath) -> Any:
    """The estimator that `save` wrote to `path`. A damaged, foreign or newer file raises ValueError."""
    return read_model(path).model


def read_model(path: FilePath) -> ModelFile:
    with Path(path).open("rb") as file:
        with _blaming(path, "is not a convexmtl model file, or is damaged or cut short"):
            archive: NpzFile[Any] = NpzFile(file, allow_pickle=False)
            if archive.zip is None or archive.zip.testzip():
                raise ValueError("a checksum is wrong")
            header = json.loads(archive["header"].tobytes())
            if header["format"] != "convexmtl model":
                raise ValueError(header["format"])
            version, writer = int(header["version"]), header["written_by"]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, from convexmtl {writer}; convexmtl "
                f"{convexmtl.__version__} reads up to version {FORMAT_VERSION}: upgrade convexmtl"
            )
        with _blaming(path, "is a damaged model file"):
            if header["estimator"] not in ESTIMATORS:
                raise ValueError(header["estimator"])
            for index, (*parents, last) in enumerate(header["arrays"]):
                holder = header
                for key in parents:
                    holder = holder[key]
                holder[last] = archive[f"arr_{index}"]
            estimator = getattr(convexmtl, header["estimator"])
            return ModelFile(estimator.from_state(header["state"]), header["notes"])


@contextmanager
def _blaming(path: FilePath, fault: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path} {fault}") from error


def _lift_arrays(value: Any, address: _Address, arrays: dict[_Address, NDArray[Any]]) -> Any:
    """`value` as plain JSON, with each array moved to `arrays` and null left in its place."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[address] = value
        return None
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _lift_arrays(item, (*address, key), arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_lift_arrays(item, (*address, index), arrays) for index, item in enumerate(value)]
    if isinstance(value, np.bool_ | np.number):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"cannot save {'.'.join(map(str, address))} without pickle: it is {value!r:.80}")
