"""The `zoo` command. Only the chosen command's module is imported, so help is instant."""

import argparse
import importlib
import signal
import sys
import warnings
from collections.abc import Sequence

from zoo.cli.signals import Terminated, stoppable
from zoo.errors import ZooError, causes

# Each has a module here with `arguments(parser)` and `run(args)`, which may return an exit status.
COMMANDS = {
    "demo": "run the whole path on a synthetic cohort",
    "list": "show the models and recipes",
    "check": "find the problems in a cohort table, before any compute is spent",
    "pack": "make a tile store from class folders, a flat folder or tar shards",
    "tile": "make a tile store from slides",
    "train": "train a recipe, and score it on held-out patients",
    "predict": "predict slides, images, folders, shards or a store",
    "evaluate": "score a model on a labelled store",
    "adapt": "fit a model to a new institution, and score it before and after",
    "embed": "write each tile's features",
    "explore": "draw a map of embeddings, and compare groups",
    "compare": "set runs side by side, with paired tests",
    "export": "write a model as ONNX, or for WSInfer",
    "publish": "write a model to a folder, the Hugging Face Hub or W&B",
    "brats": "BraTS-Path entries: submit, check, score, container",
    "grade": "glioma grading from nuclear features: features, fit, predict",
    "ihc": "lymphoma subtyping from IHC: fit, score, hans",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    warnings.filterwarnings("ignore", module="PIL")  # They name no file, and a damaged one gets a message of ours.
    parser = argparse.ArgumentParser(prog="zoo", description="Brain-tumour histopathology models. Research use only.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"zoo.cli.{name}")
            module.arguments(command)
    args, rest = parser.parse_known_args(argv or ["--help"])
    try:
        if hasattr(args, "overrides"):  # A command takes recipe keys by `set_defaults(overrides={})`.
            args.overrides = _overrides(rest)
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        with stoppable():
            return module.run(args) or 0
    except (Exception, KeyboardInterrupt) as error:
        if any(isinstance(cause, Terminated) for cause in causes(error)):
            message, status = "stopped by SIGTERM.", 128 + signal.SIGTERM
        elif any(isinstance(cause, KeyboardInterrupt) for cause in causes(error)):
            message, status = "interrupted.", 128 + signal.SIGINT
        elif isinstance(error, ZooError | OSError):
            message, status = str(error), 1
        else:
            raise
        print(f"zoo {args.command}: {message}", file=sys.stderr)
        return status


def _overrides(words: list[str]) -> dict[str, str]:
    """Read `--dotted.key value` and `--dotted.key=value`."""
    overrides, rest = {}, iter(words)
    for word in rest:
        key, equals, value = word.partition("=")
        given = value if equals else next(rest, None)
        if not key.startswith("--") or given is None or given.startswith("--"):
            raise ZooError(f"Could not read {word}. Set a recipe key as --key value, such as --trainer.max_epochs 5.")
        overrides[key[2:]] = given
    return overrides
