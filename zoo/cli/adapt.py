from argparse import ArgumentParser, Namespace

from zoo.cli.options import add_run


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model to adapt: a catalogue name, a folder or hf-hub:")
    add_run(parser)


def run(args: Namespace) -> None:
    from zoo.workflows.adapt import adapt

    print(adapt(args.model, args.data, args.out, table=args.table, overrides=args.overrides))
