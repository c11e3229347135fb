from argparse import ArgumentParser, Namespace


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", default="demo", metavar="DIR", help="where to write everything (default: demo)")


def run(args: Namespace) -> None:
    from zoo.workflows.demo import demo

    done = demo(args.out)
    print(f"\nAll of this is synthetic.\nHeatmap: {done.heatmap}\nReport: {done.report}")
