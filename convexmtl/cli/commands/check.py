"""convexmtl check: the fast solvers, or the user's own, against the exact answer. Exits 1 if they differ."""

from argparse import Namespace
from dataclasses import asdict

from convexmtl import audit
from convexmtl.cli.terminal import show


def run(args: Namespace) -> int:
    if sum(map(bool, [args.table, args.export, args.problem or args.weights])) > 1:
        raise ValueError("give one of a table, --export, and --problem with --weights")
    if args.export:
        paths = [str(path) for path in audit.export_suite(args.export)]
        show({"files": paths}, [f"Wrote {len(paths)} files to {args.export}."], as_json=args.json)
        return 0
    if args.problem or args.weights:
        return _judge(args)
    from convexmtl.cli.commands import agreement  # an audit needs no estimator, and so no scikit-learn

    return agreement.run(args)


def _judge(args: Namespace) -> int:
    if not (args.problem and args.weights):
        raise ValueError("--problem and --weights go together")
    case = audit.read_case(args.problem)
    weights = audit.read_weights(args.weights, case.problem.shape)
    verdict = audit.judge(
        case.problem, weights, case.norm, alpha=case.alpha, radius=case.radius, tol=args.tol
    )
    show({"case": case.name, **asdict(verdict)}, [str(verdict)], as_json=args.json)
    return 0 if verdict.passed else 1
