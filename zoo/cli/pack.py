from argparse import ArgumentParser, Namespace

from zoo.cli.options import import_shard_writer


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", nargs="+", metavar="SOURCE", help="folders, tar shards or 'shard-{000..039}.tar'")
    parser.add_argument("--out", required=True, metavar="STORE", help="the folder for the store")
    parser.add_argument("--table", action="append", help="a cohort table to keep in the store; may be repeated")
    parser.add_argument("--skip-unreadable", action="store_true", help="leave out unreadable files, and record them")
    parser.add_argument("--class-level", type=int, metavar="N", help="how many folders down the classes are; 0: none")


def run(args: Namespace) -> None:
    from zoo.workflows.pack import pack

    import_shard_writer()
    options = {"table": args.table, "skip_unreadable": args.skip_unreadable, "class_level": args.class_level}
    print(pack(args.source, args.out, **options))
