"""Runs every ```python block, and every `$ ` line of a ```console block, in the README and docs/.

A page runs from top to bottom in one process of its own, in an empty folder where `data/` is the public data.
A plain `convexmtl` command runs in that process too, which spares it the libraries' seconds of start-up.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
PLAIN = re.compile(r"convexmtl [^|&;<>$*`#]*")  # with nothing for a shell to do
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def steps(page):
    """Each example as a line of Python that runs it, and blames its line of the page if it fails."""
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            code = "\n" * text.count("\n", 0, block.start(2)) + block[2]
            yield f"exec(compile({code!r}, {str(page)!r}, 'exec'))"
        else:
            for command in COMMAND.findall(block[2]):
                if PLAIN.fullmatch(command):
                    words = shlex.split(command.replace("\\\n", ""))[1:]
                    yield f"assert __import__('convexmtl.cli').cli.main({words!r}) == 0, {command!r}"
                else:
                    shell = ["bash", "-o", "pipefail", "-ec", command]
                    yield f"__import__('subprocess').run({shell!r}, check=True)"


def run_page(page, folder):
    script = folder / "_examples.py"
    script.write_text("\n".join(steps(page)), "utf-8")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
        "MPLBACKEND": "agg",
    }
    command = [sys.executable, "-W", "error", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, request):
    if any(re.search(r"\bdata/", step) for step in steps(page)):
        (tmp_path / "data").symlink_to(request.getfixturevalue("shared_data"))
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]


@pytest.mark.parametrize(
    "fault", ["python\nassert x == 2", "console\n$ false | \\\n  cat", "console\n$ convexmtl show absent.npz"]
)
def test_a_broken_example_is_caught(fault, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\nprint('reached')\n```\n\n```{fault}\n```\n")
    result = run_page(page, tmp_path)
    assert (result.returncode, result.stdout) == (1, "reached\n")
