"""What runs inside the organisers' container."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from zoo.brats.editions import PREDICTIONS, find_edition
from zoo.brats.entry import predict_unattended
from zoo.brats.panel import Panel
from zoo.errors import ZooError
from zoo.files import read_json

FORMAT_VERSION = 1
SETTINGS = "entry.json"


def main(context: Path, argv: Sequence[str] | None = None) -> int:
    """With no arguments, read /input and write /output. The arguments are those that MLCube passed in 2024."""
    parser = argparse.ArgumentParser(description="Predict BraTS-Path patches.")
    parser.add_argument("task", nargs="?", choices=("infer",))
    parser.add_argument("--data_path", default="/input")
    parser.add_argument("--output_path", type=Path, default="/output", help="a folder, or a .csv file")
    parser.add_argument("--parameters_file", help="ignored")
    args = parser.parse_args(argv)
    try:
        settings = read_json(context / SETTINGS)
        if settings["format_version"] > FORMAT_VERSION:
            raise ZooError(f"{context / SETTINGS} is from a newer release. Install the package that came with it.")
        edition = find_edition(settings["edition"], settings["order"])
        models = [context / "models" / str(number + 1) for number in range(settings["models"])]
        file = args.output_path if args.output_path.suffix == ".csv" else args.output_path / PREDICTIONS
        predict_unattended(Panel(models, edition, tta=settings["tta"]), args.data_path, file, edition)
    except (ZooError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0
