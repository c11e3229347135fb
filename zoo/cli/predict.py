from argparse import ArgumentParser, Namespace

from zoo.cli.options import add_inputs, add_model, loading
from zoo.errors import ZooError


def arguments(parser: ArgumentParser) -> None:
    add_model(parser, int8=True)
    add_inputs(parser)
    parser.add_argument("--annotations", metavar="FILE", help="predict one slide only inside these outlines")
    parser.add_argument("--parquet", action="store_true", help="write tiles.parquet in place of tiles.csv")


def run(args: Namespace) -> None:
    from zoo.workflows.predict import predict

    options = {"table": args.table, "mpp": args.mpp, "annotations": args.annotations, "parquet": args.parquet}
    print(result := predict(args.model, args.inputs, args.out, **options, **loading(args)))
    if result.failed:
        raise ZooError("\n".join([f"{len(result.failed)} of the slides failed.", *result.failed.values()]))
