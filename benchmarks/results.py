"""Time the prediction table, the scores and the report at growing sizes: `python benchmarks/results.py`.

The predictions are random. The baseline is the usual bootstrap: scikit-learn's metrics on the resampled patients'
tiles, timed on one resample and multiplied by their number.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from zoo.evaluation.resampling import RESAMPLES
from zoo.evaluation.scores import score
from zoo.predictions.decide import decide
from zoo.predictions.table import Predictions, read_predictions, write_predictions
from zoo.reports.report import write_report
from zoo.spec import Task

TISSUE = Task("tissue", tuple("abcdefgh"))
IDH = Task("idh", ("wildtype", "mutant"), "patient")


def random_predictions(tiles: int, patients: int = 500, sites: int = 10) -> Predictions:
    random, rows = np.random.default_rng(0), np.arange(tiles)
    patient = rows * patients // tiles
    table = pd.DataFrame({"name": rows, "patient": patient, "slide": 2 * patient + rows % 2, "site": patient % sites})
    table = table.astype(str)
    for task, truth in ((TISSUE, random.integers(8, size=tiles)), (IDH, random.integers(2, size=patients)[patient])):
        odds = np.exp(random.normal(size=(tiles, task.outputs)) + np.eye(task.outputs)[truth]).astype(np.float32)
        table[task.columns] = odds / odds.sum(axis=1, keepdims=True)
        table[task.name] = decide(task, table[task.columns].to_numpy())
        table[task.truth] = pd.Categorical.from_codes(truth, task.classes)
    return Predictions(table, (TISSUE, IDH), "median")


def one_plain_resample(tiles: pd.DataFrame) -> Callable[[], None]:
    """Return the work of one resample, for the tile-level task alone."""
    by_patient = list(tiles.groupby("patient").indices.values())
    truth, values = tiles[TISSUE.truth].cat.codes.to_numpy(), tiles[TISSUE.columns].to_numpy()

    def work() -> None:
        drawn = np.random.default_rng(0).integers(len(by_patient), size=len(by_patient))
        rows = np.concatenate([by_patient[patient] for patient in drawn])
        metrics.confusion_matrix(truth[rows], values[rows].argmax(axis=1))
        metrics.roc_auc_score(truth[rows], values[rows], multi_class="ovr")

    return work


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def measure(tiles: int, folder: Path) -> dict[str, float]:
    predictions, seconds = random_predictions(tiles), {}
    _, seconds["write CSV"] = timed(partial(write_predictions, folder, predictions))
    _, seconds["read CSV"] = timed(partial(read_predictions, folder))
    scores, seconds["score"] = timed(partial(score, predictions))
    _, seconds["report"] = timed(partial(write_report, folder / "report.html", predictions, scores, title="Benchmark"))
    seconds["plain bootstrap"] = RESAMPLES * timed(one_plain_resample(predictions.tiles))[1]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds | {"times faster": seconds["plain bootstrap"] / seconds["score"], "peak MB": peak_mb}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", nargs="*", type=int, default=[100_000, 1_000_000, 2_000_000])
    with tempfile.TemporaryDirectory() as scratch:
        rows = {f"{tiles:,} tiles": measure(tiles, Path(scratch)) for tiles in parser.parse_args().tiles}
    print("CPU seconds\n" + pd.DataFrame(rows).round(1).to_string())
