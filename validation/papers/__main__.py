"""Reproduce both papers with the fast solvers, and rewrite the tables and figures of docs/validation.md."""

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path

import pandas as pd

from validation.data import DEFAULT_FOLDER
from validation.papers.claims import FAILS, HOLDS, claims_table
from validation.papers.run import Run, Section

ROOT = Path(__file__).parents[2]
PARTS = ("table1", "figure1", "figure2", "theorem1", "table2", "movielens", "agreement", "outside")
NEED_DATA = ("figure2", "movielens")
OUR_OWN = ("agreement", "outside")  # a claim that fails there is a fault of ours, not a finding


def parse() -> argparse.Namespace:
    options = argparse.ArgumentParser(prog="python -m validation.papers", description=__doc__)
    options.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default all")
    options.add_argument("--data", type=Path, default=DEFAULT_FOLDER, help="the folder of public data sets")
    options.add_argument(
        "--quick", action="store_true", help="a token run of each part, which proves no claim"
    )
    options.add_argument(
        "--out", type=Path, help="where the page goes; default docs, or build/quick if --quick"
    )
    options.add_argument("--jobs", type=int, default=-1, help="processes; default one for each core")
    options.add_argument("--reuse", action="store_true", help="redraw from the last run's measurements")
    arguments = options.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        options.error(f"unknown part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    return arguments


def main() -> int:
    arguments = parse()
    run = Run(arguments.data, arguments.quick, arguments.jobs)
    scratch = ROOT / "build" / run.either("papers", "quick")
    out, faults = arguments.out or run.either(ROOT / "docs", scratch), False
    for folder in (scratch, out / "figures"):
        folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or PARTS:
        if name in NEED_DATA and not run.data.is_dir():
            print(f"{name}: skipped, as there are no data sets in {run.data}; see docs/validation.md\n")
            continue
        part, start = import_module(f"validation.papers.{name}"), time.perf_counter()
        if not arguments.reuse:
            part.measure(run).to_csv(scratch / f"{name}.csv", index=False)
        section = part.report(pd.read_csv(scratch / f"{name}.csv"))
        print(f"{name}: {time.perf_counter() - start:.0f} s\n\n{claims_table(section.claims)}\n", flush=True)
        publish(name, section, out)
        faults |= name in OUR_OWN and not all(claim.holds for claim in section.claims)
    print(f"Wrote {out / 'validation.md'}")
    return int(faults)


def publish(name: str, section: Section, out: Path) -> None:
    """Put the section into its block of the page, and recount the verdicts."""
    path, blocks = out / "validation.md", [claims_table(section.claims), section.details]
    if section.figure is not None:
        section.figure.savefig(out / "figures" / f"{name}.png", dpi=85)
        blocks.insert(0, f"![The plot of {name}](figures/{name}.png)")
    page = (path if path.exists() else ROOT / "docs" / "validation.md").read_text(encoding="utf-8")
    page = _fill(page, name, "\n\n".join(filter(None, blocks)))
    papers = page.partition(f"<!-- {OUR_OWN[0]} -->")[0]
    held, failed = (papers.count(f"| {verdict} |") for verdict in (HOLDS, FAILS))
    tally = f"Of {held + failed} claims taken from the two papers, {held} hold here and {failed} do not."
    path.write_text(_fill(page, "tally", tally), encoding="utf-8")


def _fill(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    return f"{page[: page.index(opening)]}{opening}\n{text}\n{page[page.index(closing) :]}"


if __name__ == "__main__":
    sys.exit(main())
