"""A slide's predictions, drawn over its thumbnail."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from zoo.files import replacing
from zoo.images import encode
from zoo.predictions.colours import BLUE, RED, class_colours
from zoo.predictions.marks import Marks
from zoo.reports.lettering import GREY, INK, WARNING, write_line
from zoo.spec import Task

MAP_PX = 1100  # the longer side
MAP_CORNER = (32, 96)  # on the page
LEGEND_PX = 300
SMOOTHING = 0.5  # the Gaussian's standard deviation, in tiles
CELLS_PER_TILE = 12
NEUTRAL = (240, 236, 232)
# By the thumbnail's grey level: the glass within a tile is tinted only lightly, so the tissue keeps its shape.
OPACITY = np.interp(np.arange(256), [222, 238], [0.68, 0.2]).astype(np.float32)


@dataclass(frozen=True)
class _Scale:
    """Colours for values from `low` to `high`."""

    caption: str
    colours: np.ndarray  # (256, 3)
    low: float
    high: float
    ticks: dict[float, str]


def write_heatmap(
    path: Path,
    thumbnail: np.ndarray,
    size: tuple[int, int],
    mpp: float | None,
    tiles: pd.DataFrame,
    task: Task,
    marks: Marks | None = None,
    *,
    origin: tuple[int, int] = (0, 0),
    title: str = "",
    attention: bool = False,
) -> None:
    """Write one slide's rows of a prediction table as a PNG: a heatmap, or for three or more classes a class map.

    The thumbnail shows `size` (width, height) level-0 pixels from `origin`. With `attention`, the map is of the
    column `attention.<task>`.
    """
    zoom = MAP_PX / max(size)
    shape = max(1, round(size[1] * zoom)), max(1, round(size[0] * zoom))
    shrinking = thumbnail.shape[1] > 2 * shape[1]
    picture = cv2.resize(thumbnail, shape[::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    columns = [f"attention.{task.name}"] if attention else task.columns
    tiles = tiles[np.isfinite(tiles[columns].to_numpy(float)).all(axis=1)]
    scale = None
    if len(tiles):
        boxes = tiles[["x", "y", "width", "height"]].to_numpy(float) - (*origin, 0, 0)
        values, scale = _scaled(tiles[columns].to_numpy(float), task, attention)
        picture = _tinted(picture, _colours(boxes, values, size, shape, task, scale), footprint(boxes, size, shape))

    left, top = MAP_CORNER
    page = Image.new("RGB", (left + max(shape[1], 500) + LEGEND_PX, top + max(shape[0], 420) + 84), "white")
    page.paste(Image.fromarray(picture), MAP_CORNER)
    pen = ImageDraw.Draw(page)
    pen.rectangle((left - 1, top - 1, left + shape[1], top + shape[0]), outline=(208, 212, 218))
    slide = title or (str(tiles["slide"].iloc[0]) if len(tiles) and "slide" in tiles else "")
    write_line(pen, (left, 32), slide or task.name, 26, page.width - 2 * left)
    about = f"{len(tiles):,} tiles, smoothed" if len(tiles) else "No tissue was scored"
    write_line(pen, (left, 68), f"{task.name}  ·  {about}  ·  For research use only", 17, page.width - 2 * left, GREY)
    legend = left + shape[1] + 32, top
    if scale:
        _colour_bar(page, pen, legend, scale)
    elif len(tiles):
        _class_list(pen, legend, task, tiles[task.name], page.height - top - 84)
    _scale_bar(pen, (left, top + shape[0] + 24), (mpp or 1) / zoom, "µm" if mpp else "px")
    if marks and marks.synthetic:
        write_line(pen, (left, page.height - 26), marks.cautions[0], 17, MAP_PX, WARNING)
    with replacing(path) as draft:
        draft.write_bytes(encode(np.asarray(page), ".png"))


def footprint(boxes: np.ndarray, size: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    """Return which pixels of a picture of `shape` lie under a tile. Boxes are level-0 x, y, width, height."""
    return _summed(boxes, np.ones(len(boxes)), size, shape) > 0.5


def smoothed(boxes: np.ndarray, values: np.ndarray, size: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    """Return one value per tile as a field of `shape`, which means something under the `footprint` only.

    Overlapping tiles are averaged. The blur is divided by that of the footprint, so glass weighs nothing.
    """
    tile_px = float(np.median(boxes[:, 2]))
    zoom = min(CELLS_PER_TILE / tile_px, max(shape) / max(size))
    grid = max(1, round(size[1] * zoom)), max(1, round(size[0] * zoom))
    count = _summed(boxes, np.ones(len(boxes)), size, grid)
    layers = np.dstack([_summed(boxes, values, size, grid) / count.clip(1), count > 0.5]).astype(np.float32)
    blurred = cv2.GaussianBlur(layers, (0, 0), max(SMOOTHING * tile_px * zoom, 0.5), borderType=cv2.BORDER_CONSTANT)
    total, weight = cv2.split(cv2.resize(blurred, shape[::-1]))
    return total / np.maximum(weight, 1e-12)


def _summed(boxes: np.ndarray, values: np.ndarray, size: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    """Add each value over its box, by marking four corners and integrating. A box gets at least one pixel."""
    extent = np.array(shape[::-1])
    start = np.rint(boxes[:, :2] * extent / size).clip(0, extent - 1).astype(int)
    stop = np.rint((boxes[:, :2] + boxes[:, 2:]) * extent / size).clip(start + 1, extent).astype(int)
    corners = np.zeros(shape)
    for across, down, sign in ((start, start, 1), (stop, start, -1), (start, stop, -1), (stop, stop, 1)):
        inside = (across[:, 0] < shape[1]) & (down[:, 1] < shape[0])
        np.add.at(corners, (down[inside, 1], across[inside, 0]), sign * values[inside])
    return cv2.integral(corners)[1:, 1:]


def _scaled(outputs: np.ndarray, task: Task, attention: bool) -> tuple[np.ndarray, _Scale | None]:
    if attention:
        weights = np.exp(outputs - outputs.max())
        weights /= weights.mean()
        high = max(2.0, float(weights.max()))
        ticks = {0: "0", high / 2: f"{high / 2:.3g}×", high: f"{high:.3g}×"}
        return weights, _Scale("Attention, over the mean tile's", _ramp(cv2.COLORMAP_PLASMA), 0, high, ticks)
    if task.kind == "regression":
        low, high = (outputs.min(), outputs.max()) if np.ptp(outputs) else (outputs.min() - 1, outputs.max() + 1)
        digits = max(0, 1 - math.floor(math.log10(high - low)))
        ticks = {value: f"{value:.{digits}f}" for value in np.linspace(low, high, 3).tolist()}
        return outputs, _Scale(f"Predicted {task.name}", _ramp(cv2.COLORMAP_VIRIDIS), low, high, ticks)
    if task.kind == "multiclass":
        return outputs, None
    # Blue turns to red where the predicted class changes.
    stops = np.array([BLUE, NEUTRAL, RED]).T
    colours = np.stack([np.interp(np.linspace(0, 1, 256), [0, task.threshold, 1], stop) for stop in stops], axis=1)
    ticks = {0: f"0  {task.classes[0]}", task.threshold: f"{task.threshold:.2g}  threshold", 1: f"1  {task.classes[1]}"}
    return outputs[:, 1:], _Scale(f"Probability of {task.classes[1]}", colours.round().astype(np.uint8), 0, 1, ticks)


def _ramp(colour_map: int) -> np.ndarray:
    return cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], colour_map)[0, :, ::-1].copy()


def _colours(
    boxes: np.ndarray,
    values: np.ndarray,
    size: tuple[int, int],
    shape: tuple[int, int],
    task: Task,
    scale: _Scale | None,
) -> np.ndarray:
    if scale:
        field = smoothed(boxes, (values[:, 0] - scale.low) / (scale.high - scale.low), size, shape)
        return cv2.applyColorMap(cv2.convertScaleAbs(field, alpha=255), scale.colours[:, None])
    best, winner = np.full(shape, -1, np.float32), np.zeros(shape, np.int32)
    for number, probabilities in enumerate(values.T):
        field = smoothed(boxes, probabilities, size, shape)
        winner[field > best] = number
        np.maximum(best, field, out=best)
    return np.array(class_colours(task), np.uint8).take(winner, axis=0)


def _tinted(picture: np.ndarray, colours: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The tissue shows through in grey: its own pink would shift every colour away from the legend's."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    opacity = cv2.LUT(grey, OPACITY)
    blend = cv2.blendLinear(colours, cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), opacity, 1 - opacity)
    return cv2.copyTo(blend, mask.view(np.uint8), picture)


def _colour_bar(page: Image.Image, pen: ImageDraw.ImageDraw, corner: tuple[int, int], scale: _Scale) -> None:
    left, top = corner[0], corner[1] + 48
    write_line(pen, (left, corner[1] + 10), scale.caption, 16, LEGEND_PX - 40)
    page.paste(Image.fromarray(scale.colours[::-1, None].repeat(24, axis=1)), (left, top))
    pen.rectangle((left, top, left + 24, top + 255), outline=GREY)
    for value, label in scale.ticks.items():
        share = (value - scale.low) / (scale.high - scale.low)
        pen.line((left + 24, top + 255 * (1 - share), left + 30, top + 255 * (1 - share)), fill=GREY)
        clear = share if share in (0, 1) else min(max(share, 0.08), 0.92)  # Of the two end labels.
        write_line(pen, (left + 36, top + 255 * (1 - clear)), label, 16, LEGEND_PX - 76)


def _class_list(pen: ImageDraw.ImageDraw, corner: tuple[int, int], task: Task, labels: pd.Series, room_px: int) -> None:
    left, top = corner
    write_line(pen, (left, top + 10), "Class, and share of tiles", 16, LEGEND_PX - 40)
    shares = labels.value_counts(normalize=True)
    listed = list(zip(task.classes, class_colours(task), strict=True))
    if len(listed) > (fitting := (room_px - 48) // 28):
        listed = sorted(listed, key=lambda entry: -shares.get(entry[0], 0))[:fitting]
    for row, (name, colour) in enumerate(listed):
        y = top + 48 + 28 * row
        pen.rounded_rectangle((left, y - 9, left + 18, y + 9), 3, fill=colour)
        write_line(pen, (left + 28, y), name, 16, LEGEND_PX - 125)
        write_line(pen, (left + LEGEND_PX - 90, y), f"{shares.get(name, 0):.0%}", 16, 60, GREY)


def _scale_bar(pen: ImageDraw.ImageDraw, at: tuple[int, int], per_px: float, unit: str) -> None:
    most = per_px * MAP_PX / 4
    length = max(n for step in (1, 2, 5) if (n := step * 10 ** math.floor(math.log10(most))) <= most)
    end = at[0] + round(length / per_px)
    pen.rectangle((at[0], at[1] - 2, end - 1, at[1] + 2), fill=INK)
    label = f"{length / 1000:g} mm" if unit == "µm" and length >= 1000 else f"{length:g} {unit}"
    write_line(pen, (end + 12, at[1]), label, 16, 200)
