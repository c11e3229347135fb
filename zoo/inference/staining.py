"""How each slide of a store is stained. One tile often holds too little tissue to tell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.data.store import TileStore
from zoo.models.views import Viewer
from zoo.progress import track

SAMPLE_TILES = 16


def spread(items: Any, most: int) -> Any:
    """Take at most `most` of an array's items, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def slide_stainings(store: TileStore, viewer: Viewer) -> tuple[Sequence[Any], np.ndarray | None]:
    """Return an estimate per slide (else patient), and each row's place among them. A tile with no id gets None."""
    if not viewer.stain:
        return (), None
    ids = store.index[["patient", "slide"]]
    slide_of = ids.groupby(["patient", "slide"], dropna=False, observed=True).ngroup().to_numpy().copy()
    slide_of[ids.isna().all(axis=1).to_numpy()] = -1
    reader, stainings = store.reader(), dict.fromkeys(range(slide_of.max() + 2))
    for slide, rows in track(ids.groupby(slide_of).indices.items(), "Estimating stains"):
        if slide >= 0:
            sample = [reader.pixels(int(row), viewer.tile.read_px) for row in spread(rows, SAMPLE_TILES)]
            stainings[slide] = viewer.staining(sample)
    return list(stainings.values()), slide_of
