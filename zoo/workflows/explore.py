"""`zoo explore`: a map of embeddings, and how groups of tiles differ."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.cohort import cohort_column, has_ids, read_cohort
from zoo.data.join import CONFLICT, NUMERIC, RESERVED, join
from zoo.data.tables import numbers
from zoo.errors import ZooError, import_extra, listing, suggestion
from zoo.evaluation.groups import group_means, rank_tests
from zoo.files import PathLike, output_folder, remove
from zoo.predictions.embeddings import Embeddings, read_embeddings
from zoo.predictions.marks import Marks
from zoo.predictions.spreadsheet import write_csv
from zoo.progress import say, track
from zoo.reports import exploration
from zoo.reports.page import write_page

PAGE, MAP, TESTS = "explore.html", "map.csv", "tests.csv"
FEWEST_TILES = 10
MOST_POINTS = 10_000
MOST_COLUMNS = 16
MOST_GROUPS = 20
MOST_NUMBERED_GROUPS = 10
NEIGHBOURS = 15


@dataclass(frozen=True, eq=False)
class Exploration:
    """The page, each mapped tile's place, and every test."""

    page: Path
    points: pd.DataFrame
    tests: pd.DataFrame


def explore(
    embeddings: PathLike, out: PathLike, *, table: PathLike | None = None, columns: Sequence[str] = ()
) -> Exploration:
    """Write explore.html, map.csv and tests.csv. `columns` picks what to colour and group by (default: all)."""
    embedded = read_embeddings(embeddings)
    if (count := len(embedded.tiles)) < FEWEST_TILES:
        raise ZooError(f"{embeddings} holds {count} tiles, and a map needs {FEWEST_TILES}. Embed more tiles.")
    tiles = embedded.tiles if table is None else join(embedded.tiles, read_cohort(table))
    labels = _labels(tiles, columns)
    source = next((name for name in ("patient", "slide") if has_ids(tiles, name)), None)
    named = [name for name, values in labels.items() if values.dtype == "category" and name not in ("patient", "slide")]
    grouped = [name for name in named if labels[name].nunique() <= MOST_GROUPS]
    with output_folder(out, "explore", (PAGE, MAP, TESTS)) as folder:
        groups = group_means(embedded.features, tiles.assign(**labels), grouped, source)
        rows = _sample(embedded)
        features = np.asarray(embedded.features[rows])
        if not all(np.isfinite(values).all() for values in (features, *(means.means for means in groups.values()))):
            raise ZooError(f"{embeddings} holds features that are not numbers. Check the model, and embed again.")
        points = project(features)
        tests = {name: rank_tests(groups[name]) for name in track(groups, "Testing features")} if source else {}

        sections = [exploration.map_section(points, {n: v.iloc[rows] for n, v in labels.items()}, count)]
        if len(embedded.thumbnails):
            places = points[pd.Index(rows).get_indexer(embedded.thumbnail_rows)]
            sections.append(exploration.mosaic_section(places, embedded.thumbnails))
        sections += [exploration.method_section(source)] if groups else []
        sections += [exploration.group_section(name, means, tests.get(name), source) for name, means in groups.items()]

        places = tiles.iloc[rows].filter(["name", "patient", "slide", "site", "x", "y"])
        places = places.assign(umap_1=points[:, 0], umap_2=points[:, 1]).sort_index()
        tested = {name: found for name, found in tests.items() if len(found)}
        every = pd.concat(tested, names=["column"]).reset_index(0).reset_index(drop=True) if tested else pd.DataFrame()
        remove(folder / PAGE)
        remove(folder / TESTS)
        write_csv(folder / MAP, places)
        if tested:
            write_csv(folder / TESTS, every)
        subtitle = f"{count:,} tiles, {features.shape[1]:,} features · model {embedded.checksum[:12]}"
        title = f"Embeddings: {Path(embeddings).resolve().name}"
        write_page(folder / PAGE, title, sections, Marks(synthetic=embedded.synthetic), subtitle=subtitle)
    return Exploration(folder / PAGE, places, every)


def project(features: np.ndarray) -> np.ndarray:
    """Return the UMAP of some features by cosine distance, the same on every run."""
    from sklearn.neighbors import NearestNeighbors

    say(f"Mapping {len(features):,} tiles. On its first use, UMAP takes about a minute to compile.")
    umap = import_extra("umap", "explore")
    count = min(NEIGHBOURS, len(features) - 1)
    # An exact search is quicker at this size than compiling UMAP's approximate one.
    distances, neighbours = NearestNeighbors(n_neighbors=count, metric="cosine").fit(features).kneighbors(features)
    known = (neighbours, distances.astype(np.float32))
    mapper = umap.UMAP(
        n_neighbors=count,
        metric="cosine",
        init="pca",
        random_state=0,
        n_jobs=1,
        precomputed_knn=known,
        compatibility_layout=True,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "precomputed_knn")  # It could not place new tiles, and is never asked to.
        return mapper.fit_transform(features)


def _sample(embedded: Embeddings) -> np.ndarray:
    """Choose the rows to map, with all that have a picture, and shuffle them so that no group is drawn on top."""
    random, pictured = np.random.default_rng(0), embedded.thumbnail_rows
    others = random.permutation(np.setdiff1d(np.arange(len(embedded.tiles)), pictured))
    return random.permutation(np.concatenate([pictured, others[: MOST_POINTS - len(pictured)]]))


def _labels(tiles: pd.DataFrame, asked: Sequence[str]) -> dict[str, pd.Series]:
    """Return the columns to show: floats where there are many values and all are numbers, else text."""
    names = [cohort_column(tiles, name) for name in asked]
    if None in names:
        name = asked[names.index(None)]
        raise ZooError(f"The tiles have no column {name}. {suggestion(name, tiles.columns)} Add labels with --table.")
    own = [name for name in tiles if name not in (*RESERVED, *NUMERIC, "patient", "slide", "site")]
    labels = {}
    for name in filter(None, names or [*own, *tiles.filter(["site", "patient", "slide"])]):
        values = tiles[name].astype("category")
        values = values.mask(values.isin([v for v in values.cat.categories if str(v).startswith(CONFLICT)]))
        if values.nunique() > MOST_NUMBERED_GROUPS and name not in ("patient", "slide", "site"):
            with suppress(ZooError):
                values = numbers(values, name)
        if asked or values.nunique() > 1:
            labels[name] = values
    if not asked and len(labels) > MOST_COLUMNS:
        say(f"Showing the first {MOST_COLUMNS} columns. Name others with --by: {listing(list(labels)[MOST_COLUMNS:])}.")
        return dict(list(labels.items())[:MOST_COLUMNS])
    return labels
