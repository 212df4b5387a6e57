"""Convex multitask learning with certified answers.

Names load on first use, so importing the solvers costs neither CVXPY, scikit-learn nor matplotlib.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convexmtl.columns.labels import UnseenLabelWarning as UnseenLabelWarning
    from convexmtl.completion.api import complete as complete
    from convexmtl.completion.api import completion_of as completion_of
    from convexmtl.completion.imputer import MultitaskImputer as MultitaskImputer
    from convexmtl.core.coefficients import Coefficients as Coefficients
    from convexmtl.core.errors import ConvergenceWarning as ConvergenceWarning
    from convexmtl.core.errors import TooLargeError as TooLargeError
    from convexmtl.core.gp import GPProblem as GPProblem
    from convexmtl.core.gp import Posterior as Posterior
    from convexmtl.core.kernels import Diagonal as Diagonal
    from convexmtl.core.kernels import LowRank as LowRank
    from convexmtl.core.losses import Huber as Huber
    from convexmtl.core.losses import Quantile as Quantile
    from convexmtl.core.norms import Latent as Latent
    from convexmtl.core.norms import Overlapped as Overlapped
    from convexmtl.core.problem import Effect as Effect
    from convexmtl.core.problem import Problem as Problem
    from convexmtl.core.solution import Solution as Solution
    from convexmtl.files.models import load as load
    from convexmtl.gp.estimator import MultitaskGP as MultitaskGP
    from convexmtl.multilinear.classifier import MultilinearClassifier as MultilinearClassifier
    from convexmtl.multilinear.named import Term as Term
    from convexmtl.multilinear.regressor import MultilinearRegressor as MultilinearRegressor

__version__ = "0.2.0"

# A checkout keeps fast/ and reference/ beside this folder, and links to them. Where git cannot make links, as
# on Windows, they are found there directly.
if not Path(__path__[0], "fast").is_dir():
    __path__.append(str(Path(__path__[0]).parent))

_MODULES = ("audit", "datasets", "fast", "plots", "reference", "report", "theory")
_HOMES = {
    "Coefficients": "core.coefficients",
    "ConvergenceWarning": "core.errors",
    "Diagonal": "core.kernels",
    "Effect": "core.problem",
    "GPProblem": "core.gp",
    "Huber": "core.losses",
    "Latent": "core.norms",
    "LowRank": "core.kernels",
    "MultilinearClassifier": "multilinear.classifier",
    "MultilinearRegressor": "multilinear.regressor",
    "MultitaskGP": "gp.estimator",
    "MultitaskImputer": "completion.imputer",
    "Overlapped": "core.norms",
    "Posterior": "core.gp",
    "Problem": "core.problem",
    "Quantile": "core.losses",
    "Solution": "core.solution",
    "Term": "multilinear.named",
    "TooLargeError": "core.errors",
    "UnseenLabelWarning": "columns.labels",
    "complete": "completion.api",
    "completion_of": "completion.api",
    "load": "files.models",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"convexmtl.{name}")
    if name in _HOMES:
        return getattr(import_module(f"convexmtl.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'convexmtl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_HOMES])
