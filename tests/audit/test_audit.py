import numpy as np
import pytest
from scipy import io

from convexmtl import Problem, audit, reference

CASES = audit.cases()


def exact(problem, norm, alpha, radius):
    return reference.solve(problem, norm, alpha=alpha, radius=radius).weights


def judge(case, weights):
    return audit.judge(case.problem, weights, case.norm, alpha=case.alpha, radius=case.radius)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit") / "suite"
    assert len(audit.export_suite(folder)) == 2 * len(CASES)
    return folder


@pytest.mark.parametrize("name", CASES)
def test_an_exported_answer_passes_on_its_exported_case(folder, name):
    with np.load(folder / f"{name}.npz") as stored:
        objective = stored["objective"]
    for path in (folder / f"{name}.npz", folder / f"{name}.mat"):
        case = audit.read_case(path)
        verdict = judge(case, audit.read_weights(path, case.problem.shape))
        assert verdict.passed
        assert verdict.objective == pytest.approx(objective, rel=1e-5, abs=1e-9 * (verdict.lower_bound == 0))


def test_a_mat_file_means_what_the_manual_says(folder):
    case = io.loadmat(folder / "overlapped_own_weights.mat")
    w, (p, q) = case["weights"], case["tasks"].T.astype(int) - 1
    z = np.einsum("nd,dn->n", case["x"], w[:, p, q])
    norms = [np.linalg.norm(np.moveaxis(w, k, 0).reshape(w.shape[k], -1), "nuc") for k in range(3)]
    objective = case["row_weights"].T @ (z - case["y"].ravel()) ** 2 / 2 + case["alpha"] * (
        norms @ case["mode_weights"]
    )
    assert case["tasks"].min() == case["index_base"] == 1
    assert objective.item() == pytest.approx(case["objective"].item())


def test_the_gap_bounds_the_distance_from_a_known_optimum():
    problem = Problem.from_tensor(np.diag([3.0, 1.0]))  # the optimum is diag(1, 0), at 9 / 8
    verdict = audit.judge(problem, np.diag([2.0, 0.0]), "latent", alpha=0.5)
    assert (verdict.objective, verdict.lower_bound, verdict.gap) == pytest.approx(
        (1.25, 1.125, 0.1), rel=1e-5
    )
    assert not verdict.passed


def test_weights_outside_the_constraint_fail_however_well_they_fit():
    verdict = audit.judge(Problem.from_tensor(np.diag([3.0, 1.0])), np.diag([3.0, 1.0]), "latent", radius=2.5)
    assert (verdict.objective, verdict.violation) == pytest.approx((0, 1.5), rel=1e-5)
    assert not verdict.passed


def test_perturbed_weights_fail_every_case_with_one_answer(folder):
    for name in CASES.keys() - {"logistic_one_class", "hinge_one_class"}:
        weights = audit.read_weights(folder / f"{name}.npz", CASES[name].problem.shape)
        assert not judge(CASES[name], weights + 0.2 * (np.abs(weights).max() or 1)).passed, name


def test_the_suite_reports_each_way_to_fail(capsys):
    def solver(problem, norm, alpha, radius):
        if norm == "ridge":
            raise NotImplementedError("trace norms only")
        if radius is not None:
            return 1 / 0
        weights = exact(problem, norm, alpha, radius)
        return {"latent": weights, "overlapped": weights.T, "mode:1": 0.9 * weights}[norm]

    result = audit.run_suite(solver, names=["latent", "ridge", "radius_zero", "overlapped", "mode_1"])
    assert [outcome.status for outcome in result.outcomes.values()] == [
        "pass",
        "skip",
        "FAIL",
        "FAIL",
        "FAIL",
    ]
    assert not result.passed
    printed = capsys.readouterr().out
    for words in (
        "trace norms only",
        "ZeroDivisionError",
        "shape (2, 3, 4)",
        "1 passed, 3 failed, 1 skipped",
    ):
        assert words in printed
    assert audit.run_suite(exact, names=["effects", "hinge"]).passed
    assert not audit.run_suite(solver, names=["ridge"]).passed


def test_weights_as_matlab_saves_them(tmp_path):
    io.savemat(tmp_path / "w.mat", {"W": np.arange(6.0).reshape(3, 2)})
    assert audit.read_weights(tmp_path / "w.mat", (3, 2, 1))[2, 1, 0] == 5
    with pytest.raises(ValueError, match=r"w\.mat.*shape \(3, 2\)"):
        audit.read_weights(tmp_path / "w.mat", (2, 3, 1))


def test_bad_files_are_named(tmp_path):
    np.savez(tmp_path / "two.npz", a=[1], b=[2])
    np.savez(tmp_path / "nan.npz", weights=[np.nan, 1])
    for name in ("text.npz", "text.mat", "text.csv"):
        (tmp_path / name).write_text("1,2")
    for name in ("two.npz", "nan.npz", "text.npz", "text.mat", "text.csv"):
        with pytest.raises(ValueError, match=name):
            audit.read_weights(tmp_path / name, (2,))
        with pytest.raises(ValueError, match=name):
            audit.read_case(tmp_path / name)


@pytest.mark.parametrize("size", [1e100, 1e300])
def test_a_solver_that_diverges_fails_without_ending_the_suite(size):
    names = ["ridge", "latent_constrained", "effects", "absolute"]
    result = audit.run_suite(lambda problem, *_, **__: np.full(problem.shape, size), names=names, quiet=True)
    assert result.names("FAIL") == names
    assert all(outcome.verdict.gap >= 1 for outcome in result.outcomes.values())


@pytest.mark.parametrize("key", ["x", "bases"])
def test_a_transposed_matrix_is_refused(key, tmp_path):
    audit.write_case(tmp_path / "case.npz", audit.cases()["bases"])
    with np.load(tmp_path / "case.npz") as arrays:
        np.savez(tmp_path / "turned.npz", **{**arrays, key: arrays[key].T})
    with pytest.raises(ValueError, match=f"{key} needs a row for each of the 48 targets.*transposed"):
        audit.read_case(tmp_path / "turned.npz")
