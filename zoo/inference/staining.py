"""How each slide is stained. One tile often holds too little tissue to tell."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.models.views import Viewer
from zoo.progress import track

SAMPLE_TILES = 16


def spread(items: Any, most: int) -> Any:
    """Take at most `most` of an array's items, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def slide_stainings(
    tiles: pd.DataFrame, load: Callable[[int, int], np.ndarray], viewer: Viewer
) -> tuple[Sequence[Any], np.ndarray | None]:
    """Return an estimate per slide (else patient), and each tile's place among them. A tile with no id gets None.

    `load(position, toward_px)` reads a tile.
    """
    if not viewer.stain:
        return (), None
    ids = tiles.reindex(columns=["patient", "slide"])
    slide_of = ids.groupby(["patient", "slide"], dropna=False, observed=True).ngroup().to_numpy().copy()
    slide_of[ids.isna().all(axis=1).to_numpy()] = -1
    stainings = dict.fromkeys(range(slide_of.max(initial=0) + 2))
    for slide, positions in track(ids.groupby(slide_of).indices.items(), "Estimating stains"):
        if slide >= 0:
            sample = [load(int(position), viewer.tile.read_px) for position in spread(positions, SAMPLE_TILES)]
            stainings[slide] = viewer.staining(sample)
    return list(stainings.values()), slide_of
