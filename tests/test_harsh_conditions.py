import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

REFUSALS = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
import numpy as np
from convexmtl import *
from convexmtl import fast, reference

huge = Problem.from_entries([[0, 0, 0]], [1.0], (100_000, 100_000, 1_000))
pairs = np.arange(300_000).repeat(2).reshape(-1, 2)
for call in (
    lambda: fast.solve(huge, "overlapped", alpha=1),
    lambda: fast.alpha_max(huge, "overlapped"),
    lambda: fast.path(huge, "ridge"),
    lambda: fast.solve(huge, alpha=1e-3).weights,
    lambda: reference.solve(huge, alpha=1),
    lambda: Problem.from_entries([[0, 0]], [1.0], (10**6, 10**6), effects=[Effect((0, 1), 1.0)]),
    lambda: MultitaskGP([0, 1]).fit(pairs, np.ones(len(pairs))),
    lambda: MultitaskGP([0, 1], kernel="self_measuring").fit(pairs[:50_000], np.arange(50_000.0)),
):
    try:
        call()
    except TooLargeError:
        print("refused")
"""


def run(code, folder, **environment):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(folder)} | environment
    command = [sys.executable, "-W", "error", "-c", code]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")
def test_sizes_past_the_limits_are_refused_under_a_cap_on_memory():
    assert run(REFUSALS, ROOT) == ["refused"] * 8


def test_it_solves_where_nothing_can_be_written(tmp_path):
    shutil.copytree(ROOT / "convexmtl", tmp_path / "convexmtl", ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not bind root, but nobody can make a folder where a file stands.
    for package in tmp_path.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    blocked = str(tmp_path / "convexmtl" / "__pycache__")
    code = """
from convexmtl import Problem, fast
print(fast.__file__, fast.solve(Problem.from_tensor([[3.0, 0], [0, 1]]), "mode:0", alpha=0.5).weights[0, 0])
"""
    location, entry = run(code, tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=blocked)
    assert Path(location).is_relative_to(tmp_path)
    assert float(entry) == pytest.approx(1, abs=1e-3)
