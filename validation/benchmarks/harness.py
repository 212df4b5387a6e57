"""What every benchmark shares: its options, the clock, peak memory, and the page that holds its figures."""

import argparse
import multiprocessing
import os
import platform
import re
import resource
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from validation.data import DEFAULT_FOLDER

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, default=DEFAULT_FOLDER, help="the folder of public data sets")
    options.add_argument("--write", action="store_true", help="put the tables into docs/benchmarks.md")
    return options


def timed[T](job: Callable[[], T], repeats: int = 1, budget: float = 2.0) -> tuple[T, float]:
    """The result, and the least wall time of up to `repeats` runs; no run starts after `budget` seconds."""
    times: list[float] = []
    while not times or (len(times) < repeats and sum(times) < budget):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return result, min(times)


def isolated[T](job: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """The result of a module-level function in a fresh process, and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, job, *arguments).result()


def _with_peak[T](job: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    return job(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def resident() -> float:
    """The memory that this process holds now, in MB. Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def versions(*packages: str) -> str:
    found = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", *packages))
    return f"{os.cpu_count()} cores, {platform.machine()}; Python {platform.python_version()}, {found}."


def publish(name: str, text: str, *, write: bool) -> None:
    """Print `text`; with `write`, also put it between <!-- name --> and <!-- /name --> on the page."""
    print(text, end="\n\n", flush=True)
    if write:
        block = f"<!-- {name} -->\n{text}\n<!-- /{name} -->"
        pattern = re.compile(f"<!-- {name} -->.*?<!-- /{name} -->", re.DOTALL)
        page, found = pattern.subn(lambda _: block, PAGE.read_text(encoding="utf-8"))
        if not found:
            raise SystemExit(f"{PAGE} has no <!-- {name} --> block")
        PAGE.write_text(page, encoding="utf-8")
