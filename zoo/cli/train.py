from argparse import ArgumentParser, Namespace

from zoo.cli.options import add_run


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="a name from zoo list, or a YAML file")
    parser.add_argument("--init", metavar="MODEL", help="a model to fine-tune, in place of the recipe's backbone")
    add_run(parser)


def run(args: Namespace) -> None:
    from zoo.workflows.train import train

    if outcome := train(args.recipe, args.data, args.out, table=args.table, init=args.init, overrides=args.overrides):
        print(outcome)
