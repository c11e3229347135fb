"""`zoo evaluate`: a model's scores on the labelled patients of a store that it has not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from zoo.data.labels import resolve_labels, truth_for, with_ids
from zoo.data.store import TileStore
from zoo.errors import ZooError, listing
from zoo.evaluation.scores import METRICS
from zoo.files import PathLike, output_folder, remove
from zoo.inference.inputs import predicted, scale_notes, store_source
from zoo.inference.loading import as_predictor
from zoo.inference.predictor import Predictor
from zoo.models.seen import seen_rows
from zoo.predictions.marks import Marks
from zoo.predictions.table import PREDICTION_FILES, Predictions, write_predictions
from zoo.reports.report import REPORT
from zoo.workflows.outcome import Outcome, scored, write_outcome
from zoo.workflows.predict import label_settings
from zoo.workflows.second_stage import SecondStage


def evaluate(
    model: PathLike | Predictor,
    store: PathLike,
    out: PathLike,
    *,
    table: PathLike | None = None,
    include_seen: bool = False,
    overrides: Mapping[str, Any] | None = None,
    **loading: Any,
) -> Outcome:
    """Write the prediction table, `metrics.json` and `report.html`.

    Patients that the model trained on are left out; `include_seen` keeps them, and marks the scores. `overrides` maps
    this cohort's labels, with a recipe's `tasks`, `columns` and `where` keys. `loading` goes to `zoo.load`.
    """
    model, opened = as_predictor(model, **loading), TileStore.open(store)
    labels = label_settings(model, overrides)
    cohort = opened.labelled(table)
    seen = seen_rows(model.stored, with_ids(cohort, labels.columns))
    if labels.where:
        # Only the rows: values that were mapped here would be mapped again below.
        cohort = cohort.loc[resolve_labels(cohort, {}, labels.columns, labels.where)[1].index]
    frame = truth_for(cohort, model.tasks, labels.tasks, labels.columns)
    frame = frame[frame.filter([task.truth for task in model.tasks]).notna().any(axis=1)]
    if frame.empty:
        raise ZooError(
            f"{opened.folder} has no labels for {listing(task.name for task in model.tasks)}. Give a --table with a "
            f"column of that name, or name yours with --tasks.{model.tasks[0].name}.column HEADING."
        )
    frame, marks = _unseen(model, opened, frame, seen[frame.index], include_seen)
    stage = SecondStage.read(model, [frame], labels)
    with output_folder(out, "evaluate", (METRICS, REPORT, *PREDICTION_FILES)) as folder:
        tiles = predicted(model, store_source(model, opened, frame))
        predictions = stage.added_to(Predictions(tiles, model.tasks, model.pooling, model.checksum, marks))
        metrics, sections = scored(predictions, labels.edition)
        remove(folder / METRICS)
        write_predictions(folder, predictions)
        title = f"{model.config.provenance.get('recipe') or model.config.architecture.name} on {marks.data}"
        write_outcome(folder, predictions, metrics, opened, title=title, sections=sections)
    return Outcome(folder, metrics)


def _unseen(
    model: Predictor, store: TileStore, frame: pd.DataFrame, seen: pd.Series, include_seen: bool
) -> tuple[pd.DataFrame, Marks]:
    name = store.folder.resolve().name
    notes = (*model.marks.notes, *scale_notes(model, frame))
    marks = Marks(store.synthetic or model.marks.synthetic, data=name, notes=notes)
    if not seen.any():
        return frame, marks
    patients = frame.loc[seen, "patient"].fillna(frame["slide"]).nunique()
    whose = f"{seen.sum():,} tiles" + (f" of {patients:,} patients" if patients else "")
    if include_seen:
        note = f"Includes {whose} that the model trained on, so scores may be far too high."
        return frame, replace(marks, notes=(*marks.notes, note))
    if seen.all():
        raise ZooError(
            f"The model trained on every labelled patient of {store.folder}, so none can test it. Its held-out scores "
            "are in its card and its run's report. Use other data; if some patients here are new, give their ids with "
            "--table; or use --include-seen for scores marked as inflated."
        )
    marks = replace(marks, notes=(*marks.notes, f"Left out: {whose} that the model trained or validated on."))
    if frame.loc[seen, ["patient", "slide"]].isna().all(axis=1).any():  # The rest may share their slides.
        marks = replace(marks, split_by="tile")
    return frame[~seen], marks
