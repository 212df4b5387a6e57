from dataclasses import replace

import numpy as np
import pytest

from convexmtl import Effect, Problem, audit, datasets, fast
from convexmtl.cli.commands import agreement, demo


def test_generated_problems_agree(run):
    summary = run("check --json").json
    assert len(summary["cases"]) == 11
    assert max(case["difference"] for case in summary["cases"]) <= 2e-6


def test_a_large_table_is_compared_on_a_stated_sub_problem(run, sales, monkeypatch):
    monkeypatch.setattr(agreement, "_MAX_CORNER_ENTRIES", 30)
    summary = run("check sales.csv --target sold --tasks shop season --norm mode:SHOP --json").json
    part, whole = summary["cases"]
    assert (part["against"], part["shape"]) == ("CVXPY", [3, 3, 3])
    assert (whole["against"], whole["shape"], whole["rows"]) == ("lower bound", [4, 6, 3], 300)
    assert f"sub-problem of {part['rows']} rows and 3 × 3 × 3" in summary["note"]


def test_each_named_norm_is_compared(run, sales):
    cases = run("check sales.csv --target sold --tasks shop season --norm ridge mode:season --json").json[
        "cases"
    ]
    assert [case["case"] for case in cases] == ["ridge, whole table", "mode:season, whole table"]
    assert cases[0]["fast"] != pytest.approx(cases[1]["fast"])


def test_a_wrong_solver_exits_1(run, sales, monkeypatch):
    solve = fast.solve

    def wrong(problem, norm, *, alpha=None, **options):
        answer = solve(problem, norm, alpha=alpha and 1.5 * alpha, **options)
        return replace(answer, form=replace(answer.form, alpha=alpha)) if alpha else answer

    monkeypatch.setattr(fast, "solve", wrong)
    result = run("check sales.csv --target sold --tasks shop season --norm latent")
    assert result.status == 1
    assert "DIFFERENT" in result.out


def test_a_corner_keeps_its_rows_whole():
    sample = datasets.make_regression((12, 9, 7), rows_per_task=3, missing_tasks=0.5)
    effects = [Effect((1,), 1.0), Effect((), 1.0, [0, 11]), Effect((2,), 1.0, [11])]
    small = agreement.corner(Problem(sample.x, sample.y, sample.tasks, (9, 7), effects=effects))
    assert np.prod(small.shape) <= 150
    assert small.effects == (Effect((1,), 1.0), Effect((), 1.0, [0]))
    rows = np.flatnonzero(np.isin(sample.y, small.y))
    np.testing.assert_array_equal(small.x, sample.x[rows, : small.shape[0]])
    assert len({*map(tuple, np.hstack([small.tasks, sample.tasks[rows]]))}) == len({*map(tuple, small.tasks)})


@pytest.mark.parametrize(("scale", "status"), [(1.0, 0), (0.5, 1)])
def test_an_outside_answer_is_judged(run, scale, status):
    problem = datasets.make_regression((3, 3, 2), (1, 1, 1)).problem()
    audit.write_case("case.npz", audit.Case("case", problem, "latent", alpha=0.01))
    np.savez("theirs.npz", weights=scale * fast.solve(problem, "latent", alpha=0.01).weights)
    result = run("check --problem case.npz --weights theirs.npz")
    assert result.status == status, result.err
    assert ("FAIL" in result.out) == bool(status)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check --problem case.npz", "go together"),
        ("check sales.csv", "needs --target and --tasks"),
        ("check --norm latent", "--norm needs a table"),
        ("check --problem sales.csv --weights sales.csv", "sales.csv"),
    ],
)
def test_bad_input(run, sales, line, message):
    assert message in run(line).refusal()


def test_the_demo_imputes_and_matches_the_exact_answer(run):
    summary = run("demo --json --out demo.csv").json
    explained = summary["explained_variance"]
    assert explained["pooled"] + 0.5 < explained["multilinear"] <= explained["true"]
    assert summary["fast"]["objective"] == pytest.approx(summary["reference"]["objective"], rel=2e-6)
    fitted = run("fit demo.csv --target y --tasks task1 task2 --norm latent --alpha 0.01 --json").json
    assert fitted["observed_tasks"] == summary["tasks"] - summary["missing_tasks"]


def test_the_demos_seed_is_a_typical_one():
    explained = []
    for seed in range(10):
        seen, unseen = demo.draw(seed)
        new = unseen.frame().drop(columns="y")
        truth = np.einsum("nd,dn->n", unseen.x, seen.weights[:, *unseen.tasks.T])
        explained.append(1 - np.mean((demo.fit(seen, seed).predict(new) - truth) ** 2) / truth.var())
    assert np.median(explained) > 0.85
    assert explained[0] == pytest.approx(np.median(explained), abs=0.05)
