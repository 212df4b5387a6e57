import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from convexmtl.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), keep_default_na=False, dtype={"shop": str})

    def refusal(self):
        assert (self.status, self.out) == (2, "")
        assert self.err.count("\n") == 1, self.err
        return self.err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line, given without the program's name, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def sales(tmp_path):
    """Shops of different size, whose slopes on price are the product of a shop's and a season's number."""
    rng = np.random.default_rng(0)
    shop, season = rng.integers(6, size=300), rng.integers(3, size=300)
    frame = pd.DataFrame(
        {
            "shop": np.array(["007", "7", "NA", "Zürich", "b", "c"])[shop],
            "season": np.array(["spring", "summer", "winter"])[season],
            "price": rng.normal(size=300).round(3),
            "offer": rng.choice(["no", "yes"], 300),
        }
    )
    slope = np.array([-3, -2, -1, 1, 2, 3])[shop] * np.array([1, 0.5, 1.5])[season]
    frame["sold"] = (
        slope * frame["price"] + shop + (frame["offer"] == "yes") + rng.normal(0, 0.1, 300)
    ).round(3)
    frame.to_csv(tmp_path / "sales.csv", index=False)
    return frame
