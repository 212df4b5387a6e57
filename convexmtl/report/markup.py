"""The parts of a self-contained HTML page: no script, and nothing fetched. All text is escaped here."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from convexmtl import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_FIGURE = 24  # characters
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 56rem;
       margin: 0 auto; padding: 1rem 1.2rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: .4rem 0 }
h2 { font-size: 1.2rem; margin: 1.6rem 0 .5rem; padding-top: .8rem; border-top: 1px solid #d7dde3 }
h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
p, li, details { margin: .4rem 0 }
ul { padding-left: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; overflow-wrap: break-word }
tbody th { font-weight: 600 } .figure { white-space: nowrap }
thead th { vertical-align: bottom; border-bottom: 1px solid #d7dde3 }
thead th, p, figcaption, footer, summary { color: #52606d; font-size: .9rem; font-weight: normal }
.tables { display: flex; flex-wrap: wrap; gap: .8rem 2.5rem; align-items: start; overflow-x: auto }
figure { margin: 1rem 0 1.6rem } img { width: 100%; height: auto } footer { margin-top: 2rem }
"""


def document(title: str, body: Iterable[str]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    parts = [tag("h1", title), *body, tag("footer", f"Written by convexmtl {__version__}.")]
    return "\n".join(
        [f'<!doctype html>\n<html lang="en"><head>{head}</head><body>', *parts, "</body></html>"]
    )


def tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def bullets(sentences: Iterable[str]) -> str:
    return f"<ul>{''.join(tag('li', each) for each in sentences)}</ul>"


def folded(label: str, *parts: str) -> str:
    return f"<details>{tag('summary', label)}{''.join(parts)}</details>"


def tables(*grids: Iterable[Sequence[object]], header: bool = True) -> str:
    """Side by side where they fit. The first cell of each row is its heading."""

    def table(rows: list[Sequence[object]]) -> str:
        head = f"<thead><tr>{''.join(tag('th', cell) for cell in rows.pop(0))}</tr></thead>" if header else ""
        body = (tag("th", first) + "".join(map(_cell, rest)) for first, *rest in rows)
        return f"<table>{head}<tbody>{''.join(f'<tr>{row}</tr>' for row in body)}</tbody></table>"

    return f'<div class="tables">{"".join(table(list(grid)) for grid in grids)}</div>'


def _cell(text: object) -> str:
    """A short cell is a figure, which must not break across lines."""
    return f"<td{' class=figure' * (len(str(text)) <= _LONGEST_FIGURE)}>{escape(str(text))}</td>"


def picture(figure: Figure, caption: str) -> str:
    import matplotlib

    image = io.BytesIO()
    # Text stays text, so the browser draws any script, whatever glyphs matplotlib's own font has.
    style = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "convexmtl"})
    with style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(image, format="svg", dpi=150, metadata=no_metadata)
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img src="{source}" alt="{escape(caption)}">{tag("figcaption", caption)}</figure>'
