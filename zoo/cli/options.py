"""What several commands share."""

import importlib
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

MODEL_HELP = "a catalogue name, a run's or a bundle's folder, or hf-hub:org/name@revision"


def import_shard_writer() -> None:
    """webdataset imports torch where it can, which takes longer than tiling a slide. Its writer has no use for it."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]  # Python's own way to make an import fail.
        try:
            importlib.import_module("webdataset")
        finally:
            del sys.modules["torch"]


def add_model(parser: ArgumentParser, *, int8: bool = False) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--device", default="auto", help="auto (every local GPU, else the CPU), cpu or cuda:N")
    choices, about = ["auto", "fp32"], "fp32 is the plain torch path"
    if int8:
        choices, about = [*choices, "int8"], f"{about}; int8 is faster on CPUs, and checks itself against fp32"
    parser.add_argument("--precision", default="auto", choices=choices, help=about)
    parser.add_argument("--tta", action=BooleanOptionalAction, help="average each tile's eight flips and turns")


def loading(args: Namespace) -> dict[str, Any]:
    return {"device": args.device, "precision": args.precision, "tta": args.tta}


def add_inputs(parser: ArgumentParser) -> None:
    kinds = "slides, images, folders, tar shards, stores, or a table of slides"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=kinds)
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--table", help="a cohort table, for ids and known labels")
    parser.add_argument("--mpp", type=float, help="microns per pixel of the slides or region images")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("--data", required=True, metavar="STORE", help="a tile store, from zoo pack or zoo tile")
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder; the same command resumes it")
    parser.add_argument("--table", help="a cohort table, joined after those kept in the store")
    parser.epilog = "Set any recipe key in dotted style, such as --trainer.devices 4 or --model.lr 3e-4."
    parser.set_defaults(overrides={})
