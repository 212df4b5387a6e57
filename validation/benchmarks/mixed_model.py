"""REML against lme4 on the same terms, and on two large crossed columns."""

import numpy as np

from convexmtl.core.arrays import Floats
from convexmtl.fast import Block, MixedModel
from validation.benchmarks import harness
from validation.benchmarks.default_model import cases
from validation.benchmarks.peers import Split, groupings, lme4

RATINGS = ((10_000, 2_000, 1_000_000), (100_000, 20_000, 10_000_000))  # users, items, rows
VARIANCES = (0.2, 0.3, 1.0)  # of the users, the items and the noise


def ours(split: Split) -> tuple[Floats, float]:
    """Predictions, and the time from the encoded table on, as for `lmer`."""
    rows, n = split.encoded(), len(split.train)
    x, terms = (
        np.column_stack([np.ones(len(rows)), rows.filter(regex="^x")]),
        groupings(rows.filter(regex="^t")),
    )

    def fit():
        levels = [rows.groupby(each).ngroup().to_numpy() for each in terms]
        blocks = [Block(each[:n], each.max() + 1, None) for each in levels]
        return levels, MixedModel(blocks, n, x[:n]).reml(split.train_y)

    (levels, found), seconds = harness.timed(fit, 3)
    offsets = (block[each[n:], 0] for block, each in zip(found.coefficients, levels, strict=True))
    return x[n:] @ found.unpenalised + sum(offsets), seconds


def ratings(users: int, items: int, n: int) -> tuple[list[float], float]:
    rng = np.random.default_rng(0)
    blocks = [Block(rng.integers(size, size=n), size, None) for size in (users, items)]
    y = rng.normal(0, VARIANCES[-1] ** 0.5, n)
    for block, variance in zip(blocks, VARIANCES, strict=False):
        y += rng.normal(0, variance**0.5, block.n_levels)[block.levels]
    MixedModel([block.take(slice(20_000)) for block in blocks], 20_000).reml(
        y[:20_000]
    )  # loads the compiled code
    fit, seconds = harness.timed(lambda: MixedModel(blocks, n).reml(y))
    return [*fit.variances, fit.noise], seconds


def main() -> None:
    args = harness.parser(__doc__).parse_args()
    lines = []
    for name, (split, *_) in cases(args.data):
        (predicted, quick), (theirs, slow) = ours(split), lme4(split)
        apart = np.sqrt(np.mean((predicted - theirs) ** 2) / split.test_y.var())
        lines.append(
            [name, harness.duration(slow), harness.duration(quick), f"{slow / quick:.0f}×", f"{apart:.0e}"]
        )
    header = ["table", "lme4", "ours", "speed-up", "predictions differ by"]
    large = []
    for size in RATINGS:
        (variances, seconds), peak = harness.isolated(ratings, *size)
        estimates = ", ".join(f"{each:.3f}" for each in variances)
        large.append(
            ["{:,} × {:,}, {:,} rows".format(*size), harness.duration(seconds), f"{peak:,.0f} MB", estimates]
        )
    sizes = harness.table(["crossed offsets", "time", "peak memory", f"variances; truly {VARIANCES}"], large)
    text = f"{harness.table(header, lines)}\n\n{sizes}\n\n{harness.versions()}"
    harness.publish("mixed-model", text, write=args.write)


if __name__ == "__main__":
    main()
