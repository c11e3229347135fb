from argparse import ArgumentParser, Namespace

from zoo.cli.options import add_inputs, add_model, loading


def arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_inputs(parser)


def run(args: Namespace) -> None:
    from zoo.workflows.embed import embed

    print(f"Embeddings: {embed(args.model, args.inputs, args.out, table=args.table, mpp=args.mpp, **loading(args))}")
