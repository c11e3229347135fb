from argparse import ArgumentParser, Namespace

from zoo.cli.options import MODEL_HELP


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    places = "a folder; hf-hub:org/name or wandb:[entity/]project/name, which alone upload anything"
    parser.add_argument("--to", required=True, metavar="DIR_OR_HUB", help=places)
    parser.add_argument("--public", action="store_true", help="let anyone download the Hub repository")


def run(args: Namespace) -> None:
    from zoo.workflows.publish import publish

    print(publish(args.model, args.to, public=args.public))
