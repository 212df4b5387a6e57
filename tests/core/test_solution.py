import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convexmtl import Coefficients, Effect, Problem, datasets, fast, reference
from convexmtl.core.arrays import unfold
from convexmtl.core.tensors import Factored


@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 3), st.integers(0, 99))
def test_factors_with_empty_columns_match_their_dense_twin(shape, mode, seed):
    rng, mode = np.random.default_rng(seed), mode % len(shape)
    width = np.prod(shape) // shape[mode]
    columns = np.sort(rng.permutation(width)[: 1 + width // 2])
    left, values, right = np.linalg.svd(rng.standard_normal((shape[mode], len(columns))), full_matrices=False)
    part = Factored(tuple(shape), mode, left, values, right.T, columns)
    dense = part.to_array()
    assert unfold(dense, mode)[:, columns] == pytest.approx(left * values @ right)
    assert part.at(np.indices(shape)) == pytest.approx(dense)
    for k in range(len(shape)):
        found, matrix = part.factors(k), unfold(dense, k)
        assert found.vectors * found.singular_values**2 @ found.vectors.T == pytest.approx(matrix @ matrix.T)


def test_predictions_follow_the_formula_and_drop_terms_with_an_unseen_level():
    sample = datasets.make_regression((3, 4, 2), (2, 2, 2), rows_per_task=5)
    effects = [Effect((), 0.1, [2, 0]), Effect((2, 1), 0.1), Effect((2,), 0.1, [1])]
    solution = fast.solve(sample.problem(intercept=True, effects=effects), alpha=0.01)
    shared, pair, slope = solution.effects
    x = np.array([1.0, 2, 3])
    common = solution.intercept + shared @ x[[2, 0]] + slope[0, 1] * x[1]
    expected = [common + pair[1, 3] + x @ solution.weights[:, 3, 1], common]
    assert solution.predict([x, x], [[3, 1], [-1, 1]], unseen=True) == pytest.approx(expected)
    with pytest.raises(ValueError, match="outside the range"):
        solution.predict([x], [[-1, 1]])


def test_latent_components_sum_to_the_weights_and_give_the_objective():
    sample = datasets.make_regression((5, 4, 6), (2, 2, 2))
    solution = pickle.loads(pickle.dumps(fast.solve(sample.problem(), "scaled_latent", alpha=0.02, tol=1e-9)))
    spectra = [np.linalg.svd(unfold(part, k), compute_uv=False) for k, part in enumerate(solution.components)]
    norm = sum(values.sum() / np.sqrt(size) for values, size in zip(spectra, (5, 4, 6), strict=True))
    errors = np.einsum("nd,dn->n", sample.x, solution.weights[:, *sample.tasks.T]) - sample.y
    assert sum(solution.components) == pytest.approx(solution.weights)
    assert solution.objective == pytest.approx(np.mean(errors**2) / 2 + 0.02 * norm, rel=1e-12)
    assert solution.ranks == tuple((values > 1e-6).sum() for values in spectra)
    assert np.asarray(solution.dual) == pytest.approx(-errors, abs=1e-4)


@pytest.mark.parametrize("norm", ["overlapped", "mode:1"])
def test_other_norms_report_the_ranks_of_the_weights(norm):
    problem = Problem.from_tensor(datasets.make_tensor((6, 7, 5), (2, 3, 4)))
    solution = fast.solve(problem, norm, alpha=1e-5)
    assert (solution.ranks, solution.components) == ((2, 3, 4), None)


def test_generated_data_has_the_ranks_noise_and_missing_tasks_asked_for():
    sample = datasets.make_regression((6, 5, 4), (2, 3, 4), rows_per_task=200, noise=0.5, missing_tasks=0.25)
    assert [np.linalg.matrix_rank(unfold(sample.weights, k)) for k in range(3)] == [2, 3, 4]
    assert len(np.unique(sample.tasks, axis=0)) == 15
    signal = np.einsum("nd,dn->n", sample.x, sample.weights[:, *sample.tasks.T])
    assert np.std(sample.y - signal) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("features", [True, False])
def test_bases_and_offsets_follow_the_formula(features):
    rng = np.random.default_rng(0)
    x, bases, tasks = rng.normal(size=(60, 2)), rng.normal(size=(60, 3)), rng.integers(4, size=(60, 2))
    x, offset, first = x if features else None, rng.normal(size=60), 2 * features
    effects = [Effect((int(features),), 0.01, [first + 2, first]), Effect((1 + features,), 0.1)]
    y, options = bases[:, 2] * tasks[:, 0] + offset, {"bases": bases, "offset": offset}
    problem = Problem(x, y, tasks, (4, 4), intercept=True, effects=effects, **options)
    found = fast.solve(problem, alpha=0.003)
    slopes, offsets = found.effects
    z = (x * found.weights[:, *tasks.T].T).sum(axis=1) if features else found.weights[*tasks.T]
    z += (bases[:, [2, 0]] * slopes[:, tasks[:, 0]].T).sum(axis=1) + offsets[tasks[:, 1]]
    assert found.predict(x, tasks, **options) == pytest.approx(z + found.intercept + offset)
    assert slopes[0] == pytest.approx([0, 1, 2, 3], abs=0.3)
    assert reference.certify(problem, found).gap <= 1.001e-6
    with pytest.raises(ValueError, match="needs bases="):
        found.predict(x, tasks)


@pytest.mark.parametrize("mode", range(3))
def test_few_rows_are_predicted_from_the_factors(mode, monkeypatch):
    rng = np.random.default_rng(mode)
    tensor, x, tasks = rng.normal(size=(3, 9, 8)), rng.normal(size=(5, 3)), rng.integers(8, size=(5, 2))
    point = Coefficients(shape=(3, 9, 8), task_shape=(9, 8), parts=(Factored.from_array(tensor, mode),))
    monkeypatch.delattr(Factored, "to_array")
    assert point.predict(x, tasks) == pytest.approx(np.einsum("nd,dn->n", x, tensor[:, *tasks.T]))


def test_coefficients_carry_no_proof():
    sample = datasets.make_regression((3, 4, 2), (2, 2, 2))
    solution = fast.solve(sample.problem(), alpha=0.01)
    moved = replace(solution.coefficients, intercept=1.0)
    assert not hasattr(moved, "gap")
    assert moved.predict(sample.x, sample.tasks) == pytest.approx(
        1 + solution.predict(sample.x, sample.tasks)
    )
