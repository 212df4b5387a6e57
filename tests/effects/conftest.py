import pytest

from convexmtl.fast.effects import elimination


@pytest.fixture
def iterative(monkeypatch):
    """Small models get several nests, as large ones do."""
    monkeypatch.setattr(elimination, "_DIRECT_WORK", 0.0)
    monkeypatch.setattr(elimination, "_CG_PASSES", 0.0)
