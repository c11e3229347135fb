"""Recognising the patients that a model trained on, by a few hashes of their tiles' pixels.

Ids would not do: a hashed id can be guessed, and two sites may both have a patient 001.
"""

import numpy as np
import pandas as pd

from zoo.models.stored import StoredModel

HASHES_PER_PATIENT = 16
MOST_LOOSE_HASHES = 50_000
REMEMBERED_BY = ["hash", "length", "patient", "slide"]


def _owners(frame: pd.DataFrame) -> pd.Series:
    """Number each tile's patient, else its slide, from 1. A tile with neither has 0."""
    patients, slides = (pd.factorize(frame[column])[0] + 1 for column in ("patient", "slide"))
    return pd.Series(
        np.where(patients > 0, patients, np.where(slides > 0, patients.max(initial=0) + slides, 0)), frame.index
    )


def remember(model: StoredModel, trained: pd.DataFrame, before: StoredModel | None = None) -> StoredModel:
    """Record the patients of the `trained` tiles, and those of the model that training started from.

    A patient's slides take turns. The largest files go first, since unrelated patients may share a blank tile.
    """
    tiles = trained[["hash", "length"]].assign(owner=_owners(trained), slide=pd.factorize(trained["slide"])[0])
    tiles = tiles.sort_values(["length", "hash"], ascending=False)
    owned, loose = tiles[tiles["owner"] > 0], tiles[tiles["owner"] == 0]
    owned = owned[owned["length"] * 4 >= owned.groupby("owner")["length"].transform("max")]
    owned = owned.iloc[np.argsort(owned.groupby(["owner", "slide"]).cumcount(), kind="stable")]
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
    owners = _owners(cohort)
    known = set(owners[matched].unique()) - ({0} if "complete" in seen else set())
    return owners.isin(known) | matched
