"""Model files: a NumPy .npz archive of plain arrays and one JSON header. Nothing is pickled.

An estimator describes itself as a *state*, a dict of whatever `codec` can write.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
from numpy.lib.npyio import NpzFile

import convexmtl
from convexmtl.files.atomic import FilePath, atomic_write
from convexmtl.files.codec import Decoder, Encoder, home_of, resolve
from convexmtl.files.tags import ESTIMATORS

FORMAT_VERSION = 2

State = dict[str, Any]

# What zipfile, NumPy, json and an estimator's `from_state` raise between them on a damaged file.
_DAMAGED_BYTES = (EOFError, OSError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)
_DAMAGED_CONTENT = (ValueError, TypeError, LookupError, AttributeError)


class Saveable(Protocol):
    """An estimator that also has the class method `from_state(state)`, the inverse of `to_state`."""

    def to_state(self) -> State: ...


@dataclass(frozen=True)
class ModelFile:
    """An estimator's state, and the notes that the program which saved it kept beside it.

    The state is always that of the current version. The notes are as they were written.
    """

    path: FilePath
    version: int
    estimator: str
    state: State
    notes: State

    @property
    def predictor(self) -> Any:
        """The estimator's `model_`, which predicts without scikit-learn."""
        with _blaming(self.path):
            return self.state["model"]

    @cached_property
    def model(self) -> Any:
        """The estimator. Building it imports scikit-learn, which reading the state does not."""
        kind = resolve(ESTIMATORS[self.estimator].home)
        with _blaming(self.path):
            return kind.from_state(self.state)


def save_model(path: FilePath, model: Saveable, notes: State | None = None) -> None:
    """Write `model` to exactly `path`, atomically."""
    tags = {estimator.home: tag for tag, estimator in ESTIMATORS.items()}
    encode = Encoder()
    header = {
        "format": "convexmtl model",
        "version": FORMAT_VERSION,
        "written_by": convexmtl.__version__,
        "estimator": next(tags[home] for home in map(home_of, type(model).__mro__) if home in tags),
        "state": encode(model.to_state()),
        "notes": encode(notes or {}),
    }
    with atomic_write(path) as file:
        np.savez(file, *encode.arrays, header=np.frombuffer(json.dumps(header).encode(), np.uint8))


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
        with _blaming(path):
            estimator = ESTIMATORS[header["estimator"]]
            if version == 1:
                _place_arrays(header, archive)
                state, notes = resolve(estimator.version1 or "")(header["state"]), header["notes"]
            else:
                decode = Decoder(lambda number: archive[f"arr_{number}"])
                state, notes = decode(header["state"]), decode(header["notes"])
            return ModelFile(path, version, header["estimator"], dict(state), dict(notes))


def _place_arrays(header: State, archive: NpzFile[Any]) -> None:
    """Version 1 has null in place of each array, and lists the keys that lead there."""
    for number, (*parents, last) in enumerate(header["arrays"]):
        holder = header
        for key in parents:
            holder = holder[key]
        holder[last] = archive[f"arr_{number}"]


@contextmanager
def _blaming(path: FilePath, fault: str = "is a damaged model file") -> Iterator[None]:
    try:
        yield
    except (*_DAMAGED_BYTES, *_DAMAGED_CONTENT) as error:
        raise ValueError(f"{path} {fault}") from error
