import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def packages(folder, name):
    yield name
    for child in folder.iterdir():
        if (child / "__init__.py").exists():
            yield from packages(child, f"{name}.{child.name}")


def test_the_wheel_lists_every_package_on_disk():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert sorted(listed) == sorted(packages(ROOT / "convexmtl", "convexmtl"))
