"""Stream a slide through a model, with no tile files."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.inference.agreement import check_int8
from zoo.inference.staining import SAMPLE_TILES, spread
from zoo.inference.stream import joined
from zoo.parallel import ordered_map
from zoo.progress import progress
from zoo.slides.reader import Box, open_slide
from zoo.slides.tiling import TilePlan, plan_tiles, tile_names

if TYPE_CHECKING:
    from zoo.inference.predictor import Outputs, Predictor


@dataclass(frozen=True, eq=False)
class SlidePrediction:
    """A row for each tile, row by row in OpenSlide's frame, and none where there is no tissue.

    `thumbnail`, if one was asked for, shows `bounds`. `blurred` and `corrupt` count the tissue tiles left out.
    """

    tiles: pd.DataFrame
    thumbnail: np.ndarray | None
    bounds: Box
    mpp: float
    blurred: int
    corrupt: int


def check_pixel_size(model: "Predictor") -> None:
    if model.tile.mpp is None:
        raise ZooError(
            "This model cannot be run on slides: its training tiles had no pixel size, so their field of view is "
            "unknown. Predict tiles cut at the scale it was trained on, or train it again with --tile.mpp."
        )


def predict_slide(
    model: "Predictor",
    path: PathLike,
    *,
    mpp: float | None = None,
    annotations: PathLike | None = None,
    name: str | None = None,
    thumbnail_px: int | None = None,
    **tiling: Any,
) -> SlidePrediction:
    """Predict the tissue of a slide, or only that inside its `annotations`. `tiling` goes to `plan_tiles`."""
    name = name or Path(path).stem
    with _planned(model, path, mpp, annotations, **tiling) as plan, closing(_run(model, plan, name)) as blocks:
        kept = [plan.corners[:0]]

        def answered() -> Iterator[dict[str, np.ndarray]]:
            yield model.run([]).columns
            for corners, outputs, _ in blocks:
                kept.append(corners)
                yield outputs.columns

        answers = joined(answered(), len(plan.corners))
        thumbnail = _thumbnail(plan, thumbnail_px) if thumbnail_px else None
    tiles = pd.concat([_places(name, np.concatenate(kept), plan.side), answers], axis=1)
    tiles = tiles.sort_values(["y", "x"], ignore_index=True)
    return SlidePrediction(tiles, thumbnail, plan.slide.bounds, plan.slide.mpp, plan.blurred, plan.corrupt)


def embed_slide(
    model: "Predictor",
    path: PathLike,
    *,
    mpp: float | None = None,
    annotations: PathLike | None = None,
    name: str | None = None,
    **tiling: Any,
) -> Iterator[tuple[np.ndarray, np.ndarray] | pd.DataFrame]:
    """Yield the features and pixels of the tiles that `predict_slide` would see, a few at a time; then their places."""
    name = name or Path(path).stem
    with _planned(model, path, mpp, annotations, **tiling) as plan, closing(_run(model, plan, name)) as blocks:
        kept = [plan.corners[:0]]
        for corners, outputs, pixels in blocks:
            kept.append(corners)
            yield outputs.features, pixels
    yield _places(name, np.concatenate(kept), plan.side)


@contextmanager
def _planned(
    model: "Predictor", path: PathLike, mpp: float | None, annotations: PathLike | None, **tiling: Any
) -> Iterator[TilePlan]:
    check_pixel_size(model)
    with open_slide(path, mpp) as slide:
        within = None
        if annotations is not None:
            from zoo.slides.annotations import covered, regions_on

            within = covered(regions_on(slide, annotations))
        yield plan_tiles(slide, model.tile, within=within, **tiling)


def _run(
    model: "Predictor", plan: TilePlan, name: str
) -> Generator[tuple[np.ndarray, "Outputs", np.ndarray], None, None]:
    """Each thread reads a block and then runs it, so some read while others compute."""
    read_px = model.tile.read_px
    staining = _staining(model, plan) if model.config.stain else None

    def run_block(block: np.ndarray) -> tuple[np.ndarray, "Outputs", np.ndarray]:
        corners, pixels = plan.read(block, read_px)
        return corners, model.run(pixels, staining), pixels

    def read_sample(positions: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        _, pixels = plan.read(plan.corners[positions], read_px, count=False)
        return pixels, [staining] * len(pixels)

    check_int8(model, len(plan.corners), read_sample, str(plan.slide.path))
    blocks = plan.blocks_at(read_px, model.job_tiles)
    with progress(name, len(plan.corners)) as advance:
        for block, result in zip(blocks, ordered_map(run_block, blocks, model.threads), strict=True):
            if len(result[0]):
                yield result
            advance(len(block))


def _places(name: str, corners: np.ndarray, side: int) -> pd.DataFrame:
    ids = pd.DataFrame({"name": tile_names(name, corners), "slide": name}, dtype="str")
    return ids.assign(x=corners[:, 0], y=corners[:, 1], width=side, height=side)


def _staining(model: "Predictor", plan: TilePlan) -> Any:
    """Estimate the stains once, from tiles all over the slide: a single pale tile says little about them."""
    _, sample = plan.read(spread(plan.corners, SAMPLE_TILES), model.tile.read_px, count=False)
    return model.viewer.staining(list(sample)) if len(sample) else None


def _thumbnail(plan: TilePlan, size_px: int) -> np.ndarray:
    """Use the tissue mask's where it will do: a slide of one level would be read in full again."""
    slide, made = plan.slide, plan.tissue.thumbnail
    if slide.bounds == (0, 0, *slide.size) and max(made.shape) >= 0.7 * size_px:
        return made
    return slide.overview(size_px, slide.bounds)[0]
