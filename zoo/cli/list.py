import shutil
import textwrap
from argparse import ArgumentParser, Namespace
from typing import Any

HEADINGS = ("NAME", "STATUS", "ARCHITECTURE", "TILE", "LICENCE", "SIZE")


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the table as JSON")


def run(args: Namespace) -> None:
    from zoo.models.listing import list_models

    table = list_models()
    if args.json:
        print(table.to_json(orient="records", indent=2))
        return
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    cells = [HEADINGS, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line, row in zip(cells, [None, *rows], strict=True):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
        if row and (details := _details(row)):
            width = shutil.get_terminal_size((120, 24)).columns
            print(textwrap.fill(details, width, initial_indent="    ", subsequent_indent="    "))
    print("\nA recipe has no weights until you train it: zoo train NAME --data STORE --out RUN")


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    tile = f"{row['tile_px']} px" * bool(row["tile_px"]) + (f", {row['mpp']:g} µm/px" if row["mpp"] else "")
    size = "" if row["size_mb"] is None else f"{row['size_mb']:.1f} MB"
    licence = "" if row["licence"] == "other" else row["licence"]
    return row["name"], row["status"], row["architecture"], tile or "-", licence or "-", size or "-"


def _details(row: dict[str, Any]) -> str:
    answers = {task: "your classes" if c is None else ", ".join(c) or "a number" for task, c in row["tasks"].items()}
    recipe = [f"recipe {row['recipe']}"] if row["recipe"] not in ("", row["name"]) else []
    return "; ".join([*(f"{task}: {text}" for task, text in answers.items()), *recipe])
