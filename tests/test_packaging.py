import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = ("convexmtl", "fast", "reference")


def test_every_folder_of_source_is_a_package_and_so_ships():
    folders = {path.parent for source in SOURCES for path in (ROOT / source).rglob("*.py")}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []


def test_a_checkout_without_symbolic_links_imports_the_solvers(tmp_path):
    for source in SOURCES:
        shutil.copytree(
            ROOT / source, tmp_path / source, ignore=shutil.ignore_patterns("__pycache__", *SOURCES)
        )
    for link in SOURCES[1:]:  # what git leaves in place of a link
        (tmp_path / "convexmtl" / link).write_text(f"../{link}")
    script = (
        "from importlib.util import find_spec\n"
        "for name in ('fast', 'reference'): print(find_spec(f'convexmtl.{name}').origin)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert [Path(line).parent for line in found.splitlines()] == [tmp_path / name for name in SOURCES[1:]]
