"""Where a case's regions lie, and what was taken for nuclei in them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from zoo.errors import ZooError
from zoo.files import file_name, replacing
from zoo.images import encode
from zoo.morphometry.nuclei import resize_labels
from zoo.morphometry.outlines import MPP
from zoo.morphometry.regions import Region

MASK_SUFFIXES = (".labels.png", ".overlay.jpg")
OUTLINE = (0, 220, 60)  # No H&E stain is green.
DETAIL_UM = 128
MAP_PX = 512


def outlined(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    edges = np.zeros(labels.shape, bool)
    edges[1:] = labels[1:] != labels[:-1]
    edges[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    picture = pixels.copy()
    picture[edges] = OUTLINE
    return picture


def write_masks(folder: Path, region: Region) -> list[str]:
    """Write the labels and an overlay at the region's own size. A part of a file is named by its corner."""
    slide, (x, y, width, height) = region.tile.slide, region.tile.box
    if region.count > np.iinfo(np.uint16).max:
        raise ZooError(f"{slide.path} has more nuclei in a region than 16 bits can number. Set a smaller --tile-um.")
    stem = file_name(slide.name, ".(),") + ("" if (width, height) == slide.size else f"_x{x}_y{y}")
    labels = resize_labels(region.labels, (width, height))
    mask = cv2.imencode(".png", labels.astype(np.uint16))[1].tobytes()
    overlay = encode(outlined(slide.read(x, y, width, height), labels))
    names = [stem + suffix for suffix in MASK_SUFFIXES]
    for name, data in zip(names, (mask, overlay), strict=True):
        with replacing(folder / name) as draft:
            draft.write_bytes(data)
    return names


def pictures_of(regions: Sequence[Region]) -> Iterator[tuple[np.ndarray, str]]:
    """Yield a map of each slide that gave a region, then a detail of each region, with captions."""
    for slide, tissue in {region.tile.slide: region.tile.tissue for region in regions}.items():
        scale = MAP_PX / max(slide.size)
        size = (max(1, round(slide.size[0] * scale)), max(1, round(slide.size[1] * scale)))
        if max(tissue.thumbnail.shape) >= MAP_PX:
            chart = cv2.resize(tissue.thumbnail, size, interpolation=cv2.INTER_AREA)
        else:
            chart = slide.thumbnail(MAP_PX)
        for rank, region in enumerate(regions, 1):
            if region.tile.slide is slide:
                x, y, width, height = (round(value * scale) for value in region.tile.box)
                cv2.rectangle(chart, (x, y, width, height), (0, 0, 0), 2)
                _number(chart, rank, x, y)
        yield chart, f"Map: {slide.name}, {slide.size[0] * slide.mpp / 1000:.2g} mm across"
    for rank, region in enumerate(regions, 1):
        yield _number(_detail(region), rank), f"Region {rank}: {region.count:,} nuclei"


def _number(picture: np.ndarray, rank: int, x: int = 0, y: int = 0) -> np.ndarray:
    cv2.rectangle(picture, (x, y, 6 + 10 * len(str(rank)), 18), (0, 0, 0), cv2.FILLED)
    return cv2.putText(picture, str(rank), (x + 3, y + 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3, 1, cv2.LINE_AA)


def _detail(region: Region) -> np.ndarray:
    side, step = round(DETAIL_UM / MPP), 8
    sample = (region.labels[::step, ::step] > 0).astype(np.float32)
    cover = cv2.blur(sample, (side // step,) * 2, anchor=(0, 0), borderType=cv2.BORDER_CONSTANT)
    corner = np.multiply(np.unravel_index(cover.argmax(), cover.shape), step)
    top, left = np.minimum(corner, np.subtract(region.labels.shape, side)).clip(0)
    window = np.s_[top : top + side, left : left + side]
    pixels = cv2.resize(region.pixels[window], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    return outlined(pixels, resize_labels(region.labels[window], (pixels.shape[1], pixels.shape[0])))
