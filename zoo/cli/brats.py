"""zoo brats submit | check | score | container"""

import argparse
import json

from zoo.cli.options import add_model, loading
from zoo.progress import say


def arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.add_argument("--edition", required=True, metavar="YEAR", help="2024, 2025 or 2026")
        return command

    submit = action("submit", "predict the organisers' patches, and write a checked predictions.csv")
    check = action("check", "apply the organisers' rules to a prediction file")
    score = action("score", "print the edition's metrics as JSON")
    container = action("container", "write a Docker build context that needs no network at run time")
    add_model(submit)
    container.add_argument("model", metavar="MODEL", help="a bundle's folder, or a model's name")
    container.add_argument("--tta", action=argparse.BooleanOptionalAction, help="as for zoo brats submit")
    for command in (submit, container):
        command.add_argument("--out", required=True, metavar="DIR")
        command.add_argument(
            "--also", action="extend", nargs="+", default=[], metavar="MODEL", help="more models to average with it"
        )
        command.add_argument("--order", metavar="LI,DM,PL", help="2025 only: the classes of the integers 6, 7 and 8")
    submit.add_argument("input", metavar="INPUT", help="the folder of patches or shards, or one shard")
    for command in (check, score):
        command.add_argument("file", metavar="FILE", help="predictions.csv")
    check.add_argument("--input", metavar="INPUT", help="the patches, to find missing and unknown rows too")
    for command in (submit, check):
        command.add_argument(
            "--phase", choices=("validation", "test"), default="validation", help="test ids follow no pattern"
        )
    score.add_argument("truth", metavar="TRUTH", help="a table with the columns SubjectID and Target")


def run(args: argparse.Namespace) -> int:
    from zoo import brats

    if args.action == "score":
        print(json.dumps(brats.score(args.file, args.truth, edition=args.edition), indent=2))
    elif args.action == "check":
        problems = brats.check(args.file, edition=args.edition, input=args.input, phase=args.phase)
        print("\n".join(problems) or f"{args.file} is a valid BraTS-Path {args.edition} entry.")
        if not problems and args.input is None:
            say("Missing rows pass this check and are scored as wrong. Add --input to look for them.")
        return 1 if problems else 0
    else:
        entry = {"edition": args.edition, "also": args.also, "order": args.order}
        if args.action == "submit":
            path = brats.submit(args.model, args.input, args.out, phase=args.phase, **entry, **loading(args))
            print(f"Wrote and checked {path}")
        else:
            folder = brats.container(args.model, args.out, tta=args.tta, **entry)
            print(f"Wrote {folder}. The image itself is untested: build and try it as {folder / 'README.md'} says.")
    return 0
