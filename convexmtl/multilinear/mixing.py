"""From each class's log odds against the rest to one multinomial model, by matrix scaling on held-out rows.

Against the rest, a middle grade is no half-space, and sharp classes are underconfident. Both come right once each
class may use the others' log odds too:  P = softmax([z, 1] M), with M shrunk towards the identity.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from convexmtl.core.arrays import Floats, Ints

OFF_DIAGONAL = 1.0  # the prior deviation of an entry of M, beside one common factor on the diagonal
INTERCEPTS = 10.0  # that of each class's intercept
MOST_MIXED = 100  # classes; with more, only the factor and the intercepts are fitted


def multinomial_mixing(z: Floats, classes: Ints, weights: Floats) -> Floats:
    """M, of shape (classes + 1, classes). `z` is (rows, classes), held out."""
    n_classes, centres = z.shape[1], z.mean(axis=0)
    centred, own = z - centres, (np.arange(len(z)), classes)
    totals = np.bincount(classes, weights, n_classes) + 0.5
    n_mixed = n_classes if n_classes <= MOST_MIXED else 0
    deviations = np.concatenate(
        [
            [OFF_DIAGONAL],
            np.full(n_classes, INTERCEPTS),
            np.full(n_mixed**2, OFF_DIAGONAL / np.sqrt(n_classes)),
        ]
    )

    def unpack(theta: Floats) -> tuple[Floats, Floats]:
        (factor,), intercepts, entries = np.split(theta * deviations, [1, n_classes + 1])
        matrix = (1 + factor) * np.eye(n_classes) + (entries.reshape(n_mixed, n_mixed) if n_mixed else 0)
        return matrix, intercepts + np.log(totals)

    def objective(theta: Floats) -> tuple[float, Floats]:
        matrix, intercepts = unpack(theta)
        logs = log_softmax(centred @ matrix + intercepts, axis=1)
        errors = np.exp(logs)
        errors[own] -= 1
        errors *= weights[:, None]
        entries = (centred[:, :n_mixed].T @ errors[:, :n_mixed]).ravel()
        gradient = np.concatenate([[np.vdot(centred, errors)], errors.sum(axis=0), entries])
        return float(theta @ theta / 2 - weights @ logs[own]), theta + deviations * gradient

    matrix, intercepts = unpack(
        minimize(objective, np.zeros(len(deviations)), jac=True, method="L-BFGS-B", tol=1e-10).x
    )
    return np.vstack([matrix, intercepts - centres @ matrix])
