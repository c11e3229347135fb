"""Recognising the patients that a model trained on, by a few hashes of their tiles' pixels.

Ids would not do: a hashed id can be guessed, and two sites may both have a patient 001.
"""

import numpy as np
import pandas as pd

from zoo.models.stored import StoredModel

HASHES_PER_PATIENT = 16
MOST_LOOSE_HASHES = 50_000


def _owners(frame: pd.DataFrame) -> pd.Series:
    """Each tile's patient, else its slide; missing for a tile with neither."""
    return ("p" + frame["patient"].astype("str")).fillna("s" + frame["slide"].astype("str"))


def remember(model: StoredModel, trained: pd.DataFrame, before: StoredModel | None = None) -> StoredModel:
    """Record the patients of the `trained` tiles, and those of the model that training started from.

    A patient's slides take turns. The largest files go first, since unrelated patients may share a blank tile.
    """
    tiles = trained[["hash", "length", "slide"]].assign(owner=_owners(trained))
    tiles = tiles.sort_values(["length", "hash"], ascending=False)
    owned, loose = tiles.dropna(subset="owner"), tiles[tiles["owner"].isna()]
    owned = owned[owned["length"] * 4 >= owned.groupby("owner")["length"].transform("max")]
    owned = owned.iloc[np.argsort(owned.groupby(["owner", "slide"], dropna=False).cumcount(), kind="stable")]
    chosen = pd.concat([owned.groupby("owner").head(HASHES_PER_PATIENT), loose.head(MOST_LOOSE_HASHES)])
    hashes, complete = chosen["hash"].to_numpy(np.uint64), len(chosen) == len(tiles)
    if earlier := before.part("seen") if before else None:
        hashes, complete = np.append(hashes, earlier["hashes"]), complete and "complete" in earlier
    return model.with_part("seen", {"hashes": np.unique(hashes)} | ({"complete": np.ones(1)} if complete else {}))


def seen_rows(model: StoredModel, cohort: pd.DataFrame) -> pd.Series:
    """Mark every tile of a patient that the model trained or validated on. Pass the cohort whole, before any filter.

    Tiles with no id cannot be told apart: if one is known, so may all be, unless the model lists every tile it saw.
    """
    seen = model.part("seen")
    matched = np.isin(cohort["hash"].to_numpy(np.uint64), seen.get("hashes", np.empty(0, np.uint64)))
    owners = _owners(cohort) if "complete" in seen else _owners(cohort).fillna("")
    return owners.isin(owners[matched].dropna().unique()) | matched
