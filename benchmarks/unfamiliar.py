"""How well each fold of a Kather run tells its unseen samples from IHC, pen marks and glioma.

    python benchmarks/unfamiliar.py $ZOO_TEST_DATA STORE RUN

RUN is of kather2016-resnet18. The other images are cut into tiles of 150 px, whatever their scale. A pen tile is one
of the pen fixtures' that is at least a tenth ink.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from zoo.data.store import TileStore
from zoo.images import decode
from zoo.inference.predictor import Predictor
from zoo.predictions.table import read_predictions
from zoo.training.held_out import fold_result
from zoo.training.plan import Plan

SIDE = 150


def cut(folder: Path, pattern: str) -> np.ndarray:
    images = [decode(path.read_bytes()) for path in sorted(folder.glob(pattern))]
    windows = (np.lib.stride_tricks.sliding_window_view(image, (SIDE, SIDE, 3)) for image in images)
    return np.concatenate([window[::SIDE, ::SIDE].reshape(-1, SIDE, SIDE, 3) for window in windows])


def inked(tiles: np.ndarray) -> np.ndarray:
    """Green and blue ink lack red, and red ink lacks blue; H&E has both."""
    red, green, blue = tiles.astype(int).transpose(3, 0, 1, 2)
    return tiles[((green > red + 10) | (red > 2 * blue)).mean(axis=(1, 2)) >= 0.1]


def main(data: Path, store: Path, run: Path) -> None:
    others = {
        "IHC": cut(data / "ihc", "*.jpg"),
        "pen": inked(np.concatenate([cut(data / "tissue", f"*{ink}-pen.jpg") for ink in ("red", "green")])),
        "glioma": cut(data / "glioma", "*.jpg"),
    }
    plan, scores = Plan.load(run, TileStore.open(store)), []
    for job in plan.folds():
        result = fold_result(plan, job, None)
        own, model = result.test["unfamiliarity"], Predictor(result.model)
        distances = (model.predict(tiles)["unfamiliarity"] for tiles in others.values())
        scores.append([roc_auc_score([0] * len(own) + [1] * len(far), [*own, *far]) for far in distances])
    for (name, tiles), folds in zip(others.items(), np.transpose(scores), strict=True):
        print(f"{name}, {len(tiles)} tiles: AUROC {folds.mean():.3f} (folds {folds.min():.3f} to {folds.max():.3f})")
    tiles = read_predictions(run / "predictions").tiles
    by_sample = tiles["unfamiliar"].astype(float).groupby(tiles["patient"]).mean()
    print(f"Unseen Kather tiles flagged: {tiles['unfamiliar'].mean():.1%}; by sample {by_sample.round(3).to_dict()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
