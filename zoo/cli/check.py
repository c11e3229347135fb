import argparse


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="a cohort table, with or without slides")
    parser.add_argument("--recipe", help="check only this recipe's labels, split and tile size; its keys can follow")
    parser.set_defaults(overrides={})


def run(args: argparse.Namespace) -> int:
    from zoo.workflows.check import check

    checked = check(args.table, recipe=args.recipe, overrides=args.overrides)
    print(checked)
    return 1 if checked.problems else 0
