"""The parts of explore.html: the map, the mosaic and the comparison of groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from zoo.evaluation.groups import FEWEST_PER_SIDE, GroupMeans, cosine_similarity
from zoo.evaluation.wording import counted
from zoo.reports.charts import grid_chart
from zoo.reports.figures import COLOURS, FAINT, drawing, shortened
from zoo.reports.page import Section

MOSAIC_CELLS = 28
TESTS_SHOWN = 8
FALSE_DISCOVERIES = 0.05


def map_section(points: np.ndarray, columns: Mapping[str, pd.Series], total: int) -> Section:
    """`columns` holds a value for each point: floats for a colour scale, or text for a colour each."""
    sample = f"a random {len(points):,} of the {total:,} tiles" if len(points) < total else counted(total, "tile")
    text = (
        f"UMAP of {sample}, by cosine distance. Neighbours on the map look alike to the model; the sizes of clusters "
        "and the gaps between them mean little. Clusters that follow site or patient more than the label warn of a "
        "batch effect."
    )
    maps = [(name, _map_chart(points, values)) for name, values in columns.items()]
    return Section(
        "Map", text, tabs=maps, figure=None if maps else _map_chart(points, pd.Series(["tile"] * len(points)))
    )


def mosaic_section(points: np.ndarray, thumbnails: np.ndarray) -> Section:
    text = "The same map as a grid, with its gaps closed. Each cell shows the pictured tile nearest its middle."
    return Section("Mosaic", text, figure=mosaic(points, thumbnails))


def mosaic(points: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Lay the tiles on a grid over the map, with y upwards as on the map."""
    unit, side = (points - points.min(axis=0)) / max(np.ptp(points, axis=0).max(), 1e-9), thumbnails.shape[1]
    most = np.clip(1.2 * np.sqrt(len(points)), 4, MOSAIC_CELLS)
    # Far-flung clusters would leave the picture mostly blank: take the finest grid that fits without its empty lines.
    for cells in range(4 * int(most), 0, -1):
        place = unit * cells
        cell = np.stack([np.unique(axis, return_inverse=True)[1] for axis in place.round().T], axis=1)
        if cell.max() < most:
            break
    columns, rows = cell.max(axis=0) + 1
    picture = np.full((rows * side, columns * side, 3), 255, np.uint8)
    for tile in np.argsort(-np.linalg.norm(place - place.round(), axis=1)):  # The nearest is drawn last.
        top, left = (rows - 1 - cell[tile, 1]) * side, cell[tile, 0] * side
        picture[top : top + side, left : left + side] = thumbnails[tile]
    return picture


def method_section(source: str | None) -> Section:
    if source is None:
        caution = "No patient or slide ids are known, so nothing is tested: tiles of one source are not independent."
        return Section("Groups", "Similarity is the cosine between two groups' mean embeddings.", cautions=[caution])
    text = (
        f"Features are averaged by {source} first, so each {source} counts once. Similarity is the cosine between two "
        "groups' mean embeddings. Each feature of each group is tested against the rest: by rank sum between "
        f"different {source}s, or by signed rank where the same ones have tiles on both sides. The effect runs from 0 "
        "to 1, and is above 0.5 where the group is higher. q is the Benjamini-Hochberg false discovery rate over a "
        "column's tests.\n\nA model that was trained on these labels and tiles will separate them whatever the truth."
    )
    return Section("Groups", text)


def group_section(column: str, groups: GroupMeans, tests: pd.DataFrame | None, source: str | None) -> Section:
    cosines = cosine_similarity(groups)
    labels = np.array([[f"{value:.3f}" for value in row] for row in cosines])
    span = max(1 - cosines.min(), 1e-6)
    figure = grid_chart("Cosine similarity", cosines, labels, groups.names, (1 - 1.1 * span, 1 + 0.2 * span), "Blues")
    if tests is None or source is None:
        return Section(column, figure=figure, minor=True)
    if tests.empty:
        return Section(
            column, f"Not tested: a test needs {FEWEST_PER_SIDE} {source}s a side.", figure=figure, minor=True
        )
    text = f"{(tests['q'] < FALSE_DISCOVERIES).sum():,} of {len(tests):,} tests have q below {FALSE_DISCOVERIES}."
    if len(groups.names) > 2 and (untested := sorted(set(groups.names) - set(tests["group"]))):
        text += f" Too few {source}s to test: {', '.join(untested)}."
    # Each group's strongest feature comes before any group's second.
    best = tests.iloc[np.sort(np.argsort(tests.groupby("group").cumcount().to_numpy(), kind="stable")[:TESTS_SHOWN])]
    sizes = best["in_group"].astype(str) + np.where(
        best["test"] == "rank sum", " and " + best["in_other"].astype(str), ""
    )
    table = (
        best[["group", "against", "test", "feature", "effect"]].astype({"feature": str}).rename(columns=str.capitalize)
    )
    table.insert(3, f"{source.capitalize()}s", sizes)
    return Section(column, text, table.assign(p=best["p"], q=best["q"]), figure, minor=True)


def _map_chart(points: np.ndarray, values: pd.Series) -> Any:
    (x, y), known = points.T, values.notna().to_numpy()
    dots: dict[str, Any] = {"s": np.clip(15_000 / len(points), 3, 30), "linewidths": 0, "rasterized": True}
    with drawing("", 8, 6.4) as axes:
        axes.scatter(x[~known], y[~known], color=FAINT, **dots)
        if pd.api.types.is_float_dtype(values):
            scale = axes.scatter(x[known], y[known], c=values[known], cmap="viridis", **dots)
            axes.figure.colorbar(scale, ax=axes, shrink=0.6)
        else:
            codes, names = pd.factorize(values[known].astype(str), sort=True)
            palette = COLOURS if len(names) <= len(COLOURS) else [*map(to_hex, colormaps["tab20"](range(20)))]
            axes.scatter(x[known], y[known], c=np.array(palette)[codes % len(palette)], **dots)
            if len(names) <= len(palette):
                keys = dict(zip(names, palette, strict=False)) | ({} if known.all() else {"(blank)": FAINT})
                handles = [axes.scatter([], [], color=shade) for shade in keys.values()]
                axes.legend(handles, map(shortened, keys), loc="upper left", bbox_to_anchor=(1, 1), fontsize=10)
            else:
                axes.set_title(f"{len(names):,} values share {len(palette)} colours", fontweight="normal")
        axes.set(aspect="equal", xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
    return axes.figure
