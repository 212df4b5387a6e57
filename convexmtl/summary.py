"""What a fitted model says of itself, as text, as HTML for a notebook, and as plain data."""

import json
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ModelSummary:
    """`shared` has a row per feature, or is None. `terms` has the columns term, variance and freedom."""

    title: str
    shared: pd.DataFrame | None
    terms: pd.DataFrame
    choices: dict[str, str]
    certificates: list[str]

    def __repr__(self) -> str:
        parts = [f"{name}\n{table.to_string(float_format=_number)}" for name, table in self._tables()]
        width = max(map(len, self.choices), default=0)
        choices = "".join(f"\n{name:{width}}  {choice}" for name, choice in self.choices.items())
        return "\n\n".join([self.title, *parts, f"What was chosen{choices}", "\n".join(self.certificates)])

    def _repr_html_(self) -> str:
        parts = [
            f"<h4>{name}</h4>{table.to_html(float_format=_number, border=0)}"
            for name, table in self._tables()
        ]
        choices = "".join(
            f"<li>{escape(name)}: {escape(choice)}</li>" for name, choice in self.choices.items()
        )
        proofs = "".join(f"<p>{escape(sentence)}</p>" for sentence in self.certificates)
        return (
            f"<h3>{escape(self.title)}</h3>{''.join(parts)}<h4>What was chosen</h4><ul>{choices}</ul>{proofs}"
        )

    def to_dict(self) -> dict[str, Any]:
        """For JSON: each table is a list of rows."""
        shared = pd.DataFrame() if self.shared is None else self.shared.reset_index()
        tables = {"shared": shared, "terms": self.terms}
        rows = {
            name: json.loads(table.to_json(orient="records", double_precision=15))
            for name, table in tables.items()
        }
        return {"title": self.title, **rows, "choices": self.choices, "certificates": self.certificates}

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        tables = {
            "Shared effects, with 95 % intervals": self.shared,
            "Variance of each term": self.terms.set_index("term"),
        }
        return [(name, table) for name, table in tables.items() if table is not None and len(table)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
