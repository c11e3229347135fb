from argparse import ArgumentParser, Namespace


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("embeddings", metavar="EMBEDDINGS", help="a folder that zoo embed wrote")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for explore.html and its tables")
    parser.add_argument("--table", help="a cohort table with more columns")
    parser.add_argument("--by", action="append", metavar="COLUMN", help="colour and group by this; may be repeated")


def run(args: Namespace) -> None:
    from zoo.workflows.explore import explore

    print(f"Open {explore(args.embeddings, args.out, table=args.table, columns=args.by or ()).page}")
