"""Joining a cohort table to tiles, on the finest id that they share."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.data.cohort import has_ids
from zoo.data.headings import SPELLINGS, column_key
from zoo.data.tables import SUFFIX, TEXT, numbers
from zoo.errors import ZooError, listing
from zoo.progress import say

IDS = ("name", "slide", "patient")
# Stands in a cell for which rows of one id disagree. That is an error only once the column is used.
CONFLICT = "<conflict> "
# The index alone says where a tile's bytes are, and what they are.
RESERVED = ("key", "name", "shard", "offset", "length", "hash", "crc", "blank", "size_px", "path", "annotations")
NUMERIC = ("x", "y", "width", "height", "mpp")
LOOKUP_ROWS = 500_000  # Bounds the hash table, which takes 200 bytes a row.


def join(tiles: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return `tiles`, in order, with the table's columns. The table wins, but a blank id in it erases none.

    `attrs["levels"]` says whether each column was given per tile, slide or patient. Columns other than ids are
    categorical: a clinical table has dozens, and a store millions of rows.
    """
    origin = table.attrs.get("origin", "The table")
    on, ids, rows = _match(tiles, table, origin)
    matched = rows >= 0
    if not matched.all():
        missed = tiles[on][~matched].fillna(f"(no {on})").unique()
        say(f"{origin} has no row for {(~matched).sum():,} of {len(tiles):,} tiles: {listing(missed, 5)}.")
    joined = tiles.copy(deep=False)
    levels = dict(tiles.attrs.get("levels", {}))
    own = {column_key(column): column for column in tiles.columns}
    repeated = repeats(ids)
    for heading in table.columns:
        column = heading if heading in tiles else own.get(column_key(heading), heading)
        if column in (*RESERVED, *IDS[: IDS.index(on) + 1]) or (column in NUMERIC[:4] and on != "name"):
            continue
        values = _agreed(table[heading].rename(column), ids, repeated, rows, on, origin)
        before = tiles.get(column)
        if column in NUMERIC:
            after = pd.Series(numbers(values, origin).array.take(rows, allow_fill=True), index=tiles.index, dtype=float)
            if on != "name" and "width" in tiles:  # The table has the scan's mpp; tiles cut from it have their own.
                after = after.where(tiles["width"].isna())
            if before is not None:
                after = (after if column == "mpp" else after.round()).fillna(before).astype(before.dtype)
        elif column in (*IDS, "site"):
            after = pd.Series(one_spelling(values).array.take(rows, allow_fill=True), index=tiles.index)
            after = after.fillna(before) if before is not None and after.hasnans else after
        else:
            after = pd.Series(pd.Categorical(values).take(rows, allow_fill=True), index=tiles.index)
            if before is not None and not matched.all():
                after = after.astype(TEXT).where(matched, before.astype(TEXT)).astype("category")
            if before is None or matched.all() or before[~matched].isna().all():
                levels[column] = "tile" if on == "name" else on
            else:
                levels.pop(column, None)
        joined[column] = after
    joined.attrs["levels"] = levels
    return joined


def repeats(ids: pd.Series) -> np.ndarray:
    """Mark every row whose id another has too. By sorting, as `duplicated` takes 300 bytes a row."""
    text = pa.array(ids)
    order = np.asarray(pc.sort_indices(text))
    ordered = text.take(order)
    same = np.flatnonzero(pc.equal(ordered[1:], ordered[:-1]).fill_null(False)) if len(ids) else np.array([], int)
    marks = np.zeros(len(ids), bool)
    marks[order[same]] = marks[order[same + 1]] = True
    return marks


def folded(ids: pd.Series) -> pd.Series:
    """Return ids as they are compared: in one letter case, with accents and slashes spelt one way."""
    return ids.astype(TEXT).str.normalize("NFC").str.strip().str.lower().str.replace("\\", "/")


def _bare(ids: pd.Series) -> pd.Series:
    return folded(ids).str.replace(SUFFIX, "", regex=True)


def _in_folder(ids: pd.Series) -> pd.Series:
    return _bare(ids).str.replace(r"^.*/([^/]*/[^/]*)$", r"\1", regex=True)


def _stem(ids: pd.Series) -> pd.Series:
    return _bare(ids).str.replace(r"^.*/", "", regex=True)


def _whole_number(ids: pd.Series) -> pd.Series:
    """Spreadsheets turn the id 007 into 7, and pandas into 7.0."""
    return folded(ids).str.replace(r"^0*([0-9]+)(\.0+)?$", r"\1", regex=True)


def one_spelling(ids: pd.Series) -> pd.Series:
    """Give ids that differ only in letter case one spelling, so that a patient is counted once."""
    distinct = pd.Series(ids.dropna().unique()).sort_values()
    first = distinct.groupby(folded(distinct)).transform("first")
    return ids if first.equals(distinct) else ids.map(dict(zip(distinct, first, strict=True))).astype(TEXT)


def _match(tiles: pd.DataFrame, table: pd.DataFrame, origin: str) -> tuple[str, pd.Series, np.ndarray]:
    """Return the id joined on, the table's values of it, and each tile's first row in the table (-1: none)."""
    pairs = [("name", "name"), ("name", "path"), ("slide", "slide"), ("slide", "path"), ("patient", "patient")]
    if not (offered := [(on, column) for on, column in pairs if has_ids(table, column)]):
        raise ZooError(
            f"{origin} has no column that says which tiles a row is about; it has {listing(table.columns)}. "
            f"Head one name (for tiles), slide or patient (also {listing(SPELLINGS['patient'][:4:3])})."
        )
    for on, column in offered:
        if has_ids(tiles, on):
            ids = table[column] if on == "name" else one_spelling(table[column])
            if on == "name":
                rows = _rows(tiles[on], ids, origin, tiles.get("label"))
            else:
                codes, distinct = pd.factorize(tiles[on])
                rows = np.append(_rows(folded(pd.Series(distinct)), folded(ids), origin), -1)[codes]
            if (rows >= 0).any():
                return on, ids, rows
    on, column = offered[0]
    theirs = f"theirs are like {listing(tiles[on].dropna().unique()[:2])}" if has_ids(tiles, on) else "they have none"
    raise ZooError(
        f"{origin} matches no tile. Its {column} values are like {listing(table[column].dropna().unique()[:2])}, and "
        f"{theirs}. Spell them as the tiles do, or first give zoo pack a table of each tile's name and {on}."
    )


def _positions(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    """Return where each wanted id first stands among the others, else -1."""
    ours, theirs = pa.array(wanted.astype(TEXT)), pa.array(among.astype(TEXT))
    positions = np.full(len(wanted), -1, np.int32)
    for start in range(0, len(theirs), LOOKUP_ROWS):
        found = np.asarray(pc.index_in(ours, theirs[start : start + LOOKUP_ROWS], skip_nulls=True).fill_null(-1))
        np.copyto(positions, start + found, where=(found >= 0) & (positions < 0))
    return positions


def _rows(wanted: pd.Series, ids: pd.Series, origin: str, folders: pd.Series | None = None) -> np.ndarray:
    """Match exactly, then ever more loosely among what is left on both sides. A loose match must be the only one."""
    rows = _positions(wanted, ids)
    loosenings: tuple[Callable[[pd.Series], pd.Series], ...] = (folded, _bare, _in_folder, _stem, _whole_number)
    for loosen in loosenings:
        left = np.flatnonzero(rows < 0)
        if not len(left):
            break
        free = np.flatnonzero(~ids.duplicated() & ids.notna() & ~np.isin(np.arange(len(ids)), rows))
        if not len(free):
            break
        ours, theirs = wanted.iloc[left], ids.iloc[free]
        nested = ours.str.contains("/", regex=False).to_numpy()
        if loosen is _in_folder and folders is not None:
            ours = ours.where(nested, (folders.iloc[left].astype(TEXT) + "/" + ours).fillna(ours))
        our_keys, their_keys = loosen(ours), loosen(theirs)
        found = _positions(our_keys, their_keys)
        if loosen is _stem:  # tumour/1.jpg is not normal/1.jpg.
            found[nested & folded(theirs).str.contains("/", regex=False).to_numpy()[found]] = -1
        shared = their_keys.duplicated(keep=False).to_numpy()[found]
        if loosen is not folded:
            shared = shared | our_keys.duplicated(keep=False).to_numpy()
        if (unclear := (found >= 0) & shared).any():
            key = our_keys[unclear].iloc[0]
            raise ZooError(
                f"{origin}: cannot tell how {listing(theirs[their_keys == key], 3)} in the table pairs with "
                f"{listing(wanted.iloc[left][our_keys == key], 3)} among the tiles. Write each as the tiles spell it."
            )
        rows[left[found >= 0]] = free[found[found >= 0]]
    return rows


def _agreed(
    values: pd.Series, ids: pd.Series, repeated: np.ndarray, rows: np.ndarray, on: str, origin: str
) -> pd.Series:
    """Give all rows of one id the value that they agree on, or `CONFLICT` and what they say."""
    if not repeated.any():
        return values
    said = pd.DataFrame({"id": ids, "value": values})[repeated].dropna().drop_duplicates()
    said = said[~said.assign(value=folded(said["value"])).duplicated()]
    clashing = said[said["id"].duplicated(keep=False)]
    agreed = said.drop_duplicates("id").set_index("id")["value"]
    if values.name in ("site", "mpp"):  # A patient's slides may differ in these; the tiles keep their own.
        agreed = agreed.drop(clashing["id"].unique())
    elif values.name in IDS:
        if len(used := clashing[clashing["id"].isin(ids.iloc[np.unique(rows[rows >= 0])])]):
            first = used[used["id"] == used["id"].iloc[0]]
            raise ZooError(
                f"{origin}: {on} {first['id'].iloc[0]} is listed under more than one {values.name} "
                f"({listing(first['value'])}). Correct or remove the wrong rows."
            )
    elif len(clashing):
        two = clashing.groupby("id")["value"].agg(["first", "last"])
        agreed[two.index] = f"{CONFLICT}{on} " + two.index + " is both " + two["first"] + " and " + two["last"]
    return values.where(~repeated, ids[repeated].map(agreed)).astype(TEXT)
