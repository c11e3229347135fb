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

    The largest files are taken, since a blank tile may be identical in unrelated patients.
    """
    tiles = trained[["hash", "length"]].assign(owner=_owners(trained)).sort_values(["length", "hash"], ascending=False)
    owned = tiles.dropna(subset="owner")
    owned = owned[owned["length"] * 4 >= owned.groupby("owner")["length"].transform("max")]
    chosen = [owned.groupby("owner").head(HASHES_PER_PATIENT), tiles[tiles["owner"].isna()].head(MOST_LOOSE_HASHES)]
    hashes = [part["hash"].to_numpy(np.uint64) for part in chosen]
    earlier = list(before.part("seen").values()) if before else []
    return model.with_part("seen", {"hashes": np.unique(np.concatenate(hashes + earlier))})


def seen_rows(model: StoredModel, frame: pd.DataFrame) -> np.ndarray:
    """Mark every tile of a patient that the model trained or validated on."""
    matched = np.isin(frame["hash"].to_numpy(np.uint64), model.part("seen").get("hashes", np.empty(0, np.uint64)))
    owners = _owners(frame)
    return matched | owners.isin(owners[matched].dropna().unique()).to_numpy()
