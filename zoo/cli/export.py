from argparse import ArgumentParser, Namespace

from zoo.cli.options import MODEL_HELP


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="with --wsinfer, a folder")
    parser.add_argument("--wsinfer", action="store_true", help="write TorchScript and a config, as WSInfer loads them")
    parser.add_argument("--task", help="with --wsinfer, which task of a multitask model")


def run(args: Namespace) -> None:
    from zoo.workflows.export import export

    print(export(args.model, args.out, wsinfer=args.wsinfer, task=args.task))
