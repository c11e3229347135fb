"""`zoo predict`: one prediction table for any mix of slides, images, folders, shards and stores."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.cohort import read_cohort
from zoo.data.join import folded, join
from zoo.data.labels import truth_for
from zoo.data.slide_inputs import TABLE_SUFFIXES
from zoo.data.sources import expand
from zoo.errors import ZooError, listing
from zoo.files import PathLike, output_folder
from zoo.inference.inputs import open_sources, predicted, scale_notes
from zoo.inference.loading import as_predictor
from zoo.inference.predictor import Predictor
from zoo.predictions.marks import Marks
from zoo.predictions.table import PREDICTION_FILES, Predictions, write_predictions
from zoo.progress import quiet, say
from zoo.recipe import load_recipe, validated
from zoo.spec.recipe import Recipe
from zoo.workflows.conflicts import who_conflicts
from zoo.workflows.predict_slides import SLIDE_OUTPUTS, predict_slides, slide_table

Inputs = PathLike | Sequence[PathLike]
# Past this share of unfamiliar tiles, a whole slide or batch is called out.
UNFAMILIAR_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Predicted:
    """`failed` maps each slide that could not be predicted to the reason."""

    folder: Path
    predictions: Predictions
    failed: dict[str, str]

    def __str__(self) -> str:
        tiles, lines = self.predictions.tiles, list(self.predictions.marks.cautions)
        if "unfamiliar" in tiles and len(tiles):
            batch = tiles.reindex(columns=["slide", "patient"]).astype("str")
            owners = batch["slide"].fillna(batch["patient"]).fillna("the batch")
            shares = tiles["unfamiliar"].astype(float).groupby(owners).mean()
            if odd := [f"{name} ({share:.0%} of tiles)" for name, share in shares.items() if share > UNFAMILIAR_SHARE]:
                lines.append(f"Unlike the training data, so treat their answers with care: {listing(odd, 5)}.")
        if (conflicts := who_conflicts(self.predictions)) and len(conflicts.cases):
            pairs = zip(conflicts.ids, conflicts.cases["contradiction"], strict=True)
            lines.append(f"{conflicts} Treat these with care: {listing((f'{id_} ({why})' for id_, why in pairs), 5)}.")
        return "\n".join([*lines, f"Predicted {len(tiles):,} tiles: {self.folder}"])


def input_paths(inputs: Inputs) -> list[Path]:
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return list(dict.fromkeys(path for pattern in listed for path in expand(pattern)))


def label_settings(model: Predictor, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return how the model's recipe read its labels, as a recipe that holds nothing else."""
    if stray := [key for key in overrides or {} if key.split(".")[0] not in ("tasks", "columns", "where", "edition")]:
        raise ZooError(f"Unknown key {stray[0]}. Only tasks, columns, where and edition can be set here.")
    stored = validated(Recipe, model.config.provenance.get("labels", {}), "The model's provenance")
    return load_recipe(stored, overrides)


def predict(
    model: PathLike | Predictor,
    inputs: Inputs,
    out: PathLike,
    *,
    table: PathLike | None = None,
    mpp: float | None = None,
    annotations: PathLike | None = None,
    parquet: bool = False,
    **loading: Any,
) -> Predicted:
    """Write the prediction table, pooled results, and a heatmap and GeoJSON for each slide.

    `table` adds ids and known labels. `mpp` states the slides' pixel size. `loading` goes to `zoo.load`.
    """
    model = as_predictor(model, **loading)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    slides, others = slide_table(_expanded(paths), table, mpp, tile=model.tile)
    if annotations is not None:
        if len(slides) != 1:
            raise ZooError("--annotations is for one slide. For several, give a table with an annotations column.")
        slides = slides.assign(annotations=os.fspath(annotations))
    sources, labels = open_sources(model, input_paths(others), table), label_settings(model)
    notes = [*model.marks.notes, *(note for source in sources for note in scale_notes(model, source.frame))]
    marks = Marks(model.marks.synthetic or any(source.synthetic for source in sources), notes=tuple(notes))
    lists = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    listed = [read_cohort(path) for path in [*lists, *filter(None, [table])] if len(slides)]
    stage = None
    if model.config.second_stage:
        from zoo.workflows.second_stage import SecondStage

        cohorts = [_about(slides, cohort) for cohort in listed]
        stage = SecondStage.read(model, [*cohorts, *(source.frame for source in sources)], labels, strict=False)
    with output_folder(out, "predict", (*PREDICTION_FILES, *SLIDE_OUTPUTS)) as folder:
        tables = [predicted(model, replace(s, frame=_with_truth(model, s.frame, labels))) for s in sources]
        results = predict_slides(model, slides, folder)
        if len(results.tiles) or not tables:
            truth = _slide_truth(model, slides, listed, labels)
            tables.append(results.tiles.join(truth, on="slide") if len(results.tiles) else results.tiles)
        tiles = pd.concat(tables, ignore_index=True)
        predictions = Predictions(tiles, model.tasks, model.pooling, model.checksum, marks)
        predictions = stage.added_to(predictions) if stage else predictions
        write_predictions(folder, predictions, parquet=parquet, slides=results.slides)
    return Predicted(folder, predictions, results.failed)


def _about(slides: pd.DataFrame, cohort: pd.DataFrame) -> pd.DataFrame:
    """Return a table's rows on the slides' patients, with their ids as the slides spell them."""
    spelt = dict(zip(folded(slides["patient"].dropna()), slides["patient"].dropna(), strict=True))
    patients = folded(cohort.reindex(columns=["patient"])["patient"]).map(spelt)
    return cohort.assign(patient=patients)[patients.notna()]


def _expanded(paths: Sequence[Path]) -> list[Path]:
    """Expand patterns only: a slide that is missing must be listed as failed, not stop the others."""
    return [found for path in paths for found in (expand(path) if set(str(path)) & set("*?{") else [path])]


def _slide_truth(model: Predictor, slides: pd.DataFrame, tables: list[pd.DataFrame], labels: Recipe) -> pd.DataFrame:
    frame = slides.reindex(columns=["slide", "patient"]).astype("str")
    for table in tables:
        with quiet(), suppress(ZooError):  # A table may be about other inputs than these slides.
            frame = join(frame, table)
    return _with_truth(model, frame, labels).set_index("slide").filter([task.truth for task in model.tasks])


def _with_truth(model: Predictor, frame: pd.DataFrame, labels: Recipe) -> pd.DataFrame:
    """Labels are only a convenience here, so those of another task do not stop the prediction."""
    for task in model.tasks:
        try:
            frame = truth_for(frame, [task], labels.tasks, labels.columns)
        except ZooError:
            say(f"The input's {task.name} labels do not fit the model's, and are left out; zoo evaluate says why.")
    return frame
