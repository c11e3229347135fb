"""Groups of tiles that probably share a slide, for splitting data that comes without ids.

The two halves of a tile certainly share a slide, and they stand in for the missing ids twice. What differs between
them is tissue, so distances are scaled to discount it, which leaves stain and scanner. And a division that often
parts a tile's halves runs through a slide, not between slides, which sets the number of groups.

Groups span the classes. Clustering each class apart holds out a stain's tiles of one class while training on its
tiles of the others, which teaches the wrong answer and scores below chance.
"""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
import pandas as pd

from zoo.data.store import TileStore
from zoo.errors import ZooError
from zoo.images import resize
from zoo.parallel import ordered_map
from zoo.progress import progress, say
from zoo.spec import SplitSpec, Task

THUMBNAIL_PX = 64  # A 512 px JPEG decodes straight to this size.
BATCH = 128
SAMPLE = 4000  # Ward's method is quadratic, so it sees this many tiles; the rest join the nearest group.
FEWEST_GROUPS, MOST_GROUPS = 8, 64
HALVES_AGREE = 0.9  # Cohen's kappa between the sides of a division that the two halves fall on.
LARGEST_SHARE = 0.7  # Of a class in one group. Past it, holding out the group holds out the class.
GROUPS_PER_CLASS = 3  # At least: one each to train, stop and test on.
PERCENTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
LIGHTNESS_BANDS = np.array([0, 0.05, 0.2, 0.5, 0.8, 0.95])


def infer_groups(store: TileStore, frame: pd.DataFrame, tasks: Sequence[Task], spec: SplitSpec) -> np.ndarray:
    """Return a label such as `group-007` for each row of `frame`, whose index holds rows of `store`.

    Each tile is read once, and only its label is kept. No id is looked at, and the groups are not patients.
    """
    reader, rows = store.reader(), frame.index.to_numpy()
    classes = [(frame[task.truth] == name).to_numpy(bool) for task in tasks for name in task.classes]
    groups = cluster_tiles(lambda at: reader.pixels(rows[at], THUMBNAIL_PX), len(rows), classes, spec)
    names = np.array([f"group-{number + 1:03d}" for number in range(groups.max() + 1)], dtype=object)
    say(f"No ids to split by: inferred {len(np.unique(groups))} groups of tiles with like stain.")
    return names[groups]


def cluster_tiles(
    read: Callable[[int], np.ndarray], count: int, classes: Sequence[np.ndarray], spec: SplitSpec
) -> np.ndarray:
    """Return the group number of each of `count` tiles. `classes` has a boolean mask over the tiles for each class."""
    least = max(FEWEST_GROUPS, 2 * spec.folds)
    if count < least:
        raise ZooError(f"Inferring groups takes at least {least} tiles, and there are {count}. Add tiles, or give ids.")
    sample = _sample(count, classes, np.random.default_rng(spec.seed))
    groups = np.zeros(count, dtype=np.int32)
    with progress("Inferring groups", count) as advance:
        halves = np.concatenate([described for _, described in _described(read, sample, advance)])
        scale = _discounting_tissue(halves)
        halves = halves @ scale
        points = halves.mean(axis=1)
        centres = _spread_classes(points, _centres(halves, least), [mask[sample] for mask in classes])
        groups[sample] = _nearest(points, centres)
        for batch, described in _described(read, np.delete(np.arange(count), sample), advance):
            groups[batch] = _nearest((described @ scale).mean(axis=1), centres)
    return groups


def describe(patches: np.ndarray) -> np.ndarray:
    """Return a row for each RGB patch: Lab percentiles, the colour of its dark to light parts, and its graininess."""
    count, pixels = len(patches), patches.shape[1] * patches.shape[2]
    lab = cv2.cvtColor(patches.reshape(count, pixels, 3).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    planes = np.ascontiguousarray(lab.transpose(0, 2, 1))
    percentiles = np.sort(planes, axis=2)[:, :, (PERCENTILES * pixels).astype(int)]
    by_lightness = np.take_along_axis(planes[:, 1:], planes[:, :1].argsort(axis=2), axis=2)
    starts = (LIGHTNESS_BANDS * pixels).astype(int)
    colours = np.add.reduceat(by_lightness, starts, axis=2) / np.diff(starts, append=pixels)
    planes = planes.reshape(count, 3, *patches.shape[1:3])
    grain = [
        np.abs(planes[:, :, step:] - planes[:, :, :-step]).mean(axis=(2, 3))
        + np.abs(planes[..., step:] - planes[..., :-step]).mean(axis=(2, 3))
        for step in (1, 3)
    ]
    return np.hstack([percentiles.reshape(count, -1), colours.reshape(count, -1), np.log(np.hstack(grain) + 0.05)])


def _sample(count: int, classes: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Draw tiles with an equal quota for each class first, so that rare classes shape the groups too."""
    order = rng.permutation(count)
    quotas = [order[mask[order]][: max(SAMPLE // len(classes), 1)] for mask in classes]
    return np.sort(pd.unique(np.concatenate([*quotas, order[:SAMPLE]]))[:SAMPLE])


def _described(
    read: Callable[[int], np.ndarray], tiles: np.ndarray, advance: Callable[[int], None]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of tile numbers, with the descriptions of their halves as (tile, half, feature)."""

    def work(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        thumbnails = np.stack([resize(read(tile), THUMBNAIL_PX) for tile in batch])
        return batch, np.stack([describe(half) for half in np.split(thumbnails, 2, axis=2)], axis=1)

    for batch, halves in ordered_map(work, (tiles[start : start + BATCH] for start in range(0, len(tiles), BATCH))):
        advance(len(batch))
        yield batch, halves


def _discounting_tissue(halves: np.ndarray) -> np.ndarray:
    """Return the linear map after which a tile's halves differ equally in every direction."""
    differences = halves[:, 0] - halves[:, 1]
    spread = differences.std(axis=0) + 1e-3
    variances, directions = np.linalg.eigh(np.cov((differences / spread).T))
    return directions / np.sqrt(variances + 0.02) / spread[:, None]


def _centres(halves: np.ndarray, least: int) -> np.ndarray:
    """Go down Ward's tree, dividing clusters until there are `least`, and then only where tiles' halves agree."""
    from scipy.cluster.hierarchy import linkage, to_tree

    points = halves.mean(axis=1)
    root, nodes = to_tree(linkage(points, "ward"), rd=True)
    most = max(least, min(MOST_GROUPS, len(points) // 8))  # A handful of tiles agrees with any division of itself.
    clusters = {root.id: points.mean(axis=0)}
    for node in nodes[:-most:-1]:
        if node.id not in clusters:
            continue
        parts = {part.id: points[part.pre_order()].mean(axis=0) for part in (node.left, node.right)}
        sides = _nearest(halves[node.pre_order()], np.stack(list(parts.values())))
        left, right = sides.mean(axis=0)
        parted, by_chance = np.mean(sides[:, 0] != sides[:, 1]), left * (1 - right) + right * (1 - left)
        if len(clusters) < least or parted < (1 - HALVES_AGREE) * by_chance:
            del clusters[node.id]
            clusters |= parts
    return np.stack(list(clusters.values()))


def _spread_classes(points: np.ndarray, centres: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
    """Halve the groups that hold most of a class, until every class lies in several."""
    for _ in range(4 * GROUPS_PER_CLASS):  # Halving for one class can move another's tiles.
        before = len(centres)
        for mask in classes:
            own = points[mask]
            groups = _nearest(own, centres)
            sizes = np.bincount(groups, minlength=len(centres))
            if sizes.max() <= LARGEST_SHARE * len(own) and np.count_nonzero(sizes) >= GROUPS_PER_CLASS:
                continue
            crowd = np.unique(own[groups == sizes.argmax()], axis=0)
            if len(crowd) > 1:  # Copies of one tile stay together.
                axis = np.linalg.svd(crowd - crowd.mean(axis=0), full_matrices=False)[2][0]
                parts = [part.mean(axis=0) for part in np.array_split(crowd[np.argsort(crowd @ axis)], 2)]
                centres = np.vstack([np.delete(centres, sizes.argmax(), axis=0), *parts])
        if len(centres) == before:
            break
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=-1)
