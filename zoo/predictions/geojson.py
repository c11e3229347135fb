"""One slide's predictions as tile objects for QuPath (File > Import objects from file)."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from zoo.files import replacing
from zoo.predictions.colours import class_colours
from zoo.spec import Task


def write_geojson(
    path: Path,
    tiles: pd.DataFrame,
    tasks: Sequence[Task],
    offset: tuple[int, int] = (0, 0),
    *,
    synthetic: bool = False,
) -> None:
    """Write rows of a prediction table. `offset` is the slide's (bounds-x, bounds-y), where QuPath's frame starts.

    A QuPath object has one class: that of the first task with classes. Every task's outputs are measurements.
    """
    shown = next((task for task in tasks if task.classes), None)
    colours = dict(zip(shown.classes, class_colours(shown), strict=True)) if shown else {}
    wanted = [column for task in tasks for column in (*task.columns, f"attention.{task.name}")]
    columns = [column for column in (*wanted, "unfamiliarity") if column in tiles]
    boxes = (tiles[["x", "y", "width", "height"]].to_numpy("int64") - (*offset, 0, 0)).tolist()
    values = tiles[columns].to_numpy(float).round(5)
    labels = tiles[shown.name] if shown else [None] * len(tiles)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for row, ((x, y, width, height), label) in enumerate(zip(boxes, labels, strict=True)):
            measured = {name: v for name, v in zip(columns, values[row].tolist(), strict=True) if math.isfinite(v)}
            properties = {"objectType": "tile", "measurements": measured}
            if label in colours:
                properties["classification"] = {"name": label, "color": colours[label]}
            if synthetic:
                properties["metadata"] = {"model": "trained on synthetic data"}
            ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]
            geometry = {"type": "Polygon", "coordinates": [ring]}
            feature = {"type": "Feature", "geometry": geometry, "properties": properties}
            file.write((",\n" if row else "\n") + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")
