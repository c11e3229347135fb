from argparse import ArgumentParser, Namespace

from zoo.cli.options import add_model, loading


def arguments(parser: ArgumentParser) -> None:
    add_model(parser, int8=True)
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--table", help="a cohort table, joined after those kept in the store")
    parser.add_argument("--include-seen", action="store_true", help="also score patients that the model trained on")
    parser.epilog = "Map this cohort's labels with a recipe's keys, such as --tasks.idh.column 'IDH status'."
    parser.set_defaults(overrides={})


def run(args: Namespace) -> None:
    from zoo.workflows.evaluate import evaluate

    options = {"table": args.table, "include_seen": args.include_seen, "overrides": args.overrides}
    print(evaluate(args.model, args.store, args.out, **options, **loading(args)))
