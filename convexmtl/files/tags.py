"""The names that model files use, and where each lives. A file can have nothing else built or imported.

A tag belongs to the format: when its class moves or is renamed, the right-hand side changes, and the tag stays.
"""

from typing import NamedTuple


class Estimator(NamedTuple):
    """`version1` turns the plain tree of a version 1 file into what `to_state` returns today."""

    home: str
    version1: str | None = None


ESTIMATORS = {
    "MultilinearRegressor": Estimator(
        "multilinear.regressor:MultilinearRegressor", "multilinear.version1:migrate"
    ),
    "MultilinearClassifier": Estimator(
        "multilinear.classifier:MultilinearClassifier", "multilinear.version1:migrate"
    ),
    "MultitaskGP": Estimator("gp.estimator:MultitaskGP", "gp.format1:migrate"),
    "MultitaskImputer": Estimator("completion.imputer:MultitaskImputer"),
}

RECORDS = {
    # Losses and norms
    "squared loss": "core.losses:Squared",
    "absolute loss": "core.losses:Absolute",
    "huber loss": "core.losses:Huber",
    "logistic loss": "core.losses:Logistic",
    "hinge loss": "core.losses:Hinge",
    "poisson loss": "core.losses:Poisson",
    "quantile loss": "core.losses:Quantile",
    "overlapped norm": "core.norms:Overlapped",
    "latent norm": "core.norms:Latent",
    "ridge norm": "core.norms:Ridge",
    "penalty": "core.norms:Penalty",
    "constraint": "core.norms:Constraint",
    # Answers to the convex problem
    "effect": "core.problem:Effect",
    "coefficients": "core.coefficients:Coefficients",
    "solution": "core.solution:Solution",
    "dual": "core.solution:Dual",
    "dense tensor": "core.tensors:Dense",
    "factored tensor": "core.tensors:Factored",
    "covariance of the effects": "core.covariance:Covariance",
    # Gaussian processes
    "low-rank kernel": "core.kernels:LowRank",
    "diagonal kernel": "core.kernels:Diagonal",
    "gp model": "gp.predictive:GPModel",
    "gp axis": "gp.axes:Axis",
    "gp posterior": "gp.storage:StoredPosterior",
    "calibration": "intervals:Calibration",
    # Columns
    "levels": "columns.labels:Levels",
    "side table": "columns.sides:SideTable",
    "feature encoder": "columns.features:FeatureEncoder",
    "number feature": "columns.features:Number",
    "category feature": "columns.features:Category",
    # The imputer
    "imputation": "completion.imputer:Imputation",
    "roles of columns": "completion.columns:Columns",
    "bounds": "completion.bounds:Bounds",
    "scale of values": "completion.scale:Scale",
    "table model": "completion.tables.table_model:TableModel",
    "table rows": "completion.tables.table_model:TableRows",
    "column correction": "completion.tables.table_model:Correction",
    "gaussian": "completion.tables.gaussian:Gaussian",
    "row kernel": "completion.tables.row_kernel:RowKernel",
    # The multilinear estimators
    "multilinear model": "multilinear.model:Model",
    "multilinear fit": "multilinear.model:Fit",
    "tuned solution": "multilinear.model:Tuned",
    "measurement": "multilinear.model:Measurement",
    "named term": "multilinear.named:Term",
    "layout": "multilinear.data.layout:Layout",
    "units": "multilinear.data.units:Units",
    "order": "multilinear.data.order:Order",
    "scales": "multilinear.data.scales:Scales",
    "logarithm": "multilinear.data.scales:Logarithm",
    "family": "multilinear.effects.family:Family",
    "predictor": "multilinear.effects.predictor:Predictor",
    "newcomer": "multilinear.effects.predictor:Newcomer",
    "persistence": "multilinear.effects.predictor:Persistence",
    "additive term": "multilinear.effects.additive:Additive",
    "fitted term": "multilinear.effects.additive:FittedTerm",
    "linear basis": "multilinear.effects.bases:Linear",
    "whitened basis": "multilinear.effects.bases:Whitened",
    "curve basis": "multilinear.effects.bases:Curve",
    "product basis": "multilinear.effects.bases:Product",
    "radial basis": "multilinear.effects.bases:Radial",
    "measured basis": "multilinear.effects.bases:Measured",
    "factors by level": "multilinear.error_bars:ByLevel",
    "error bars": "multilinear.error_bars:ErrorBars",
    "error bars of one use": "multilinear.error_bars:Use",
    "kronecker term": "multilinear.refinement.kronecker:Kronecker",
    "uncertainty of factors": "multilinear.refinement.kronecker:Uncertainty",
}
