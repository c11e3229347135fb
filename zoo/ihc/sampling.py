"""A tile store of normalised regions, drawn from each slide, for the autoencoder and the classifier to learn from."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.store import TileStore
from zoo.data.writer import Tile, writing_store
from zoo.errors import ZooError
from zoo.ihc.blocks import Block, StainedSlide
from zoo.ihc.rule import CALLS
from zoo.ihc.scoring import opened
from zoo.ihc.spec import IhcRecipe
from zoo.ihc.superpixels import PATCH_PX, REGION_PX
from zoo.images import encode
from zoo.predictions.table import PLACE
from zoo.progress import track

# Part of each shard's name: raise it whenever the regions or their pixels change.
SAMPLING_VERSION = 1
_RECORD = np.dtype(
    [("draw", "f8"), ("label", "i1"), ("dab_share", "f4"), ("place", "i4", 4), ("patch", "u1", (PATCH_PX, PATCH_PX, 3))]
)


def digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def sample_regions(
    slides: pd.DataFrame, folder: Path, recipe: IhcRecipe, reference: float
) -> tuple[TileStore, pd.DataFrame]:
    """Return the store, and its index with each region's `dab_share`. Slides finished by an earlier run are kept.

    `slides` has a `content` column, which tells when a slide or its outlines have changed.
    """
    settings = SAMPLING_VERSION, recipe.regions, recipe.regions_per_slide, recipe.seed, reference
    with writing_store(folder, "ihc fit", resumable=True) as writer:
        names = []
        for entry in track(slides.to_dict("records"), "Sampling regions"):
            names.append(
                name := digest(settings, *(str(entry[key]) for key in ("content", "slide", "patient", "site", "mpp")))
            )
            if not writer.has(name):
                with opened(entry, recipe.regions, with_mask=True) as stained:
                    records = _sample(stained, recipe, reference)
                notes = {"dab_share": records["dab_share"].astype(float).round(5).tolist()}
                writer.write_shard(name, _tiles(records, entry, recipe.regions.size_um / REGION_PX), notes)
        shares = [share for name in names for share in writer.notes(name)["dab_share"]]
        if not shares:
            raise ZooError(f"No tissue was found on the slides of {slides.attrs['origin']}. Check them, and their mpp.")
        store = writer.commit(names, classes=CALLS, synthetic=slides.attrs["synthetic"])
    return store, store.index.assign(dab_share=shares)


def _sample(stained: StainedSlide, recipe: IhcRecipe, reference: float) -> np.ndarray:
    """Give each region a random draw and keep the lowest of each label, which needs no second look at the slide."""

    def describe(block: Block) -> np.ndarray:
        records = np.empty(len(block.boxes), _RECORD)
        records["draw"] = np.random.default_rng([recipe.seed, *block.box]).random(len(records))
        records["label"] = stained.outlines.region_labels(block.box, block.regions, recipe.regions.positive_share)
        records["dab_share"] = block.dab_share(recipe.regions, reference)
        records["place"], records["patch"] = block.places, block.patches()
        return records

    kept = np.empty(0, _RECORD)
    for records in stained.map(describe, reference):
        kept = np.concatenate([kept, records])
        rank = pd.Series(kept["draw"]).groupby(kept["label"]).rank(method="first")
        kept = kept[rank.to_numpy() <= recipe.regions_per_slide]
    return kept


def _tiles(records: np.ndarray, entry: dict[Any, Any], mpp: float) -> Iterator[Tile]:
    ids = {key: None if pd.isna(entry[key]) else entry[key] for key in ("patient", "slide", "site")}
    for number, record in enumerate(records):
        place, patch = dict(zip(PLACE, record["place"].tolist(), strict=True)), np.ascontiguousarray(record["patch"])
        label = CALLS[record["label"]] if record["label"] >= 0 else None
        yield Tile.of(
            encode(patch, ".png"), f"{entry['slide']}_{number}", pixels=patch, label=label, mpp=mpp, **ids, **place
        )
