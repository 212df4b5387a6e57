import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from convexmtl.fast.linalg import threads
from convexmtl.fast.linalg.jit import compiled

LOOP = """
import logging
from convexmtl.fast.linalg.jit import compiled

logging.basicConfig(level=logging.INFO)

@compiled
def twice(a):
    return 2 * a

print(twice(21))
"""


@pytest.mark.parametrize("first_out", [0, 1])
def test_blas_gets_its_threads_back_in_whatever_order_callers_leave(first_out):
    def counts():
        # SCS brings a BLAS of its own, which is built for one thread.
        return {each.num_threads for each in threads._blas().lib_controllers if "scs" not in each.filepath}

    if not (before := counts()):
        pytest.skip("threadpoolctl cannot see this BLAS")
    with ThreadPoolExecutor(1) as setter:  # it gives up its hold on the limit by ending
        setter.submit(threadpool_limits, 3, "blas")
    try:
        with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
            callers = [(a, threads.cores()), (b, threads.cores())]
            assert [pool.submit(hold.__enter__).result() for pool, hold in callers] == [3, 3]
            assert a.submit(counts).result() == {1}
            for pool, hold in (callers[first_out], callers[1 - first_out]):
                pool.submit(hold.__exit__, None, None, None).result()
            assert counts() == {3}
            with threadpool_limits(2, "blas"):  # neither thread still owns the limit
                assert counts() == {2}
    finally:
        with ThreadPoolExecutor(1) as setter:
            setter.submit(threadpool_limits, max(before), "blas")


def test_a_blas_that_cannot_be_seen_leaves_our_threads_on(monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(os, "cpu_count", lambda: 5)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    assert threads.available() == 5
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    assert threads.available() == 2


def run_loop(folder):
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "NUMBA_CACHE_DIR": str(folder)}
    command = [sys.executable, folder / "loop.py"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path):
    def compiles():
        done = run_loop(tmp_path)
        assert done.stdout.split() == ["42"], done.stderr
        return "is compiling" in done.stderr

    (tmp_path / "loop.py").write_text(LOOP)
    assert compiles()
    for path in tmp_path.rglob("loop*.nb?"):
        path.write_bytes(path.read_bytes()[:40])
    assert compiles()
    assert not compiles()


def test_the_cache_follows_a_callee_in_another_file(tmp_path):
    head = "from convexmtl.fast.linalg.jit import compiled\n"
    (tmp_path / "loop.py").write_text(
        f"{head}from inner import g\n@compiled\ndef f(): return g()\nprint(f())"
    )
    for value in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{head}@compiled\ndef g(): return {value}")
        assert run_loop(tmp_path).stdout.split() == [value]


def test_a_cache_that_cannot_be_saved_costs_nothing(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full)
    assert compiled(lambda a: 3 * a)(14) == 42
