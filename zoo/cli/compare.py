from argparse import ArgumentParser, Namespace
from pathlib import Path


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="folders of zoo train or evaluate; the first is the base"
    )
    parser.add_argument("--out", metavar="DIR", help="also write compare.html and compare.json there")
    parser.add_argument("--task", help="compare this task alone")
    parser.add_argument(
        "--learning-curve", action="store_true", help="fit the score to the number of training patients"
    )
    parser.add_argument("--target", type=float, metavar="SCORE", help="estimate how many patients reach this score")
    parser.add_argument("--metric", help="the curve's metric; by default auroc, balanced_accuracy or spearman")


def run(args: Namespace) -> None:
    from zoo.workflows.compare import PAGE, compare

    options = {"learning_curve": args.learning_curve, "target": args.target, "metric": args.metric, "task": args.task}
    print(compare(args.runs, args.out, **options))
    if args.out:
        print(f"\nOpen {Path(args.out) / PAGE}")
