"""`zoo ihc fit`: the autoencoder, the region classifier and the markers' thresholds, scored on held-out patients."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.splits import make_split
from zoo.errors import ZooError, listing
from zoo.evaluation import wording
from zoo.evaluation.scores import METRICS, headline, read_metrics, score, without_ids
from zoo.files import PathLike, output_folder, write_json
from zoo.ihc import fit_report
from zoo.ihc.agreement import SUBTYPE
from zoo.ihc.blocks import StainedSlide
from zoo.ihc.inputs import list_slides
from zoo.ihc.learning import Learner, Outcome, cross_validate
from zoo.ihc.model import Settings
from zoo.ihc.normalisation import STANDARD_COUNTERSTAIN
from zoo.ihc.rule import MARKERS
from zoo.ihc.sampling import digest, sample_regions
from zoo.ihc.scoring import WORSE
from zoo.ihc.spec import DEFAULT_RECIPE, STAINING, IhcRecipe
from zoo.ihc.thresholds import PATIENT_TASKS, pathologists_calls
from zoo.predictions.marks import Marks
from zoo.predictions.table import Predictions, write_predictions
from zoo.recipe import as_plain, load_as, write_recipe
from zoo.reports.cards import write_card
from zoo.reports.report import REPORT, write_report
from zoo.slides.formats import fingerprint
from zoo.slides.reader import NoPixelSize, open_slide
from zoo.spec import Task

OUTPUTS = ("model", "regions", "predictions", "recipe.yaml", "split.parquet", METRICS, REPORT)
# Splitting by it too spreads the slides with outlines over the folds.
OUTLINED = Task("outlined", ("no", "yes"), "slide")


@dataclass(frozen=True, eq=False)
class Fitted:
    folder: Path
    metrics: dict[str, Any]

    @property
    def thresholds(self) -> dict[str, float]:
        return self.metrics["thresholds"]

    def summary(self) -> str:
        lines = [wording.summary(self.metrics)]
        if SUBTYPE.name in self.metrics["tasks"]:
            lines.append(
                f"Cohen's kappa for subtype: {wording.estimate_text(headline(self.metrics, SUBTYPE.name, 'kappa'))}."
            )
        cuts = [
            f"{m.upper()} {self.thresholds[m]:.1f}%" if m in self.thresholds else f"{m.upper()} not fitted"
            for m in MARKERS
        ]
        return "\n".join([*lines, f"Thresholds: {', '.join(cuts)}."])


def fit(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipe: PathLike | IhcRecipe = DEFAULT_RECIPE,
    mpp: float | None = None,
    reference: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Fitted:
    """Fit to the slides of a cohort table, or to images that each have a `<stem>.mask.png`.

    Each fold fits everything anew on its training patients. With one fold, its model is the one saved; with several,
    one more is fitted on all the patients. `reference` is the image whose counterstain every slide is matched to.
    """
    settings, slides = load_as(IhcRecipe, recipe, overrides), list_slides(inputs, mpp)
    truths, slides = pathologists_calls(slides), _identified(slides)
    tasks = tuple(task for task in PATIENT_TASKS if truths[task.truth].notna().any())
    labelled = slides.assign(**{column: slides["patient"].map(values) for column, values in truths.items()})
    split = make_split(labelled, (OUTLINED, *tasks), settings.split)
    density = STANDARD_COUNTERSTAIN if reference is None else _counterstain(Path(reference), mpp, settings)
    marks = Marks(slides.attrs["synthetic"], split.by, notes=split.notes)
    described = slides.filter(["content", "slide", "patient", "site", "stain", "mpp", "split"])
    run = digest(settings, density, described.to_csv(), truths.to_csv())
    with output_folder(out, "ihc fit", OUTPUTS) as folder:
        if (folder / METRICS).is_file():
            if (earlier := read_metrics(folder / METRICS)).get("run") != run:
                raise ZooError(
                    f"{folder} holds a model fitted with other slides, labels or settings. Name another folder."
                )
            if (folder / "model").is_dir():
                return Fitted(folder, earlier)
        store, regions = sample_regions(slides, folder / "regions", settings, density)
        learner = Learner(store, regions, settings, Settings(settings.regions, density, marks))
        outcome = cross_validate(learner, slides, split, truths if tasks else None)
        metrics = _write_run(folder, learner, outcome, (STAINING, *tasks))
        split.save(folder / "split.parquet")
        write_json(folder / METRICS, metrics := metrics | {"run": run})  # Last, since it marks the run as finished.
    return Fitted(folder, metrics)


def _identified(slides: pd.DataFrame) -> pd.DataFrame:
    """Add `hash`, which keeps copies of a slide on one side of the split, and `content`, which covers its labels."""
    drawn = slides[["annotations", "mask"]]
    if drawn.isna().all(axis=None):
        raise ZooError(
            f"{slides.attrs['origin']} has no outlines or masks to learn from. Name them in a column annotations or "
            "mask, or put <stem>.mask.png beside each image. zoo ihc score needs neither."
        )
    files = pd.concat([slides["path"], drawn["annotations"], drawn["mask"]]).dropna()
    if missing := [path for path in files if not Path(path).is_file()]:
        raise ZooError(f"{listing(missing, 3)} does not exist. Correct its path.")
    pixels = [fingerprint(Path(path)) for path in slides["path"]]
    labels = [[_file_digest(path) for path in paths if not pd.isna(path)] for paths in drawn.to_numpy()]
    columns = {"hash": np.array([int(text[:16], 16) for text in pixels], np.uint64)}
    columns["content"] = np.array([digest(*parts) for parts in zip(pixels, labels, strict=True)])
    return slides.assign(**columns, **{OUTLINED.truth: np.where(drawn.notna().any(axis=1), "yes", "no")})


def _file_digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _counterstain(path: Path, mpp: float | None, recipe: IhcRecipe) -> float:
    try:
        slide = open_slide(path)
    except NoPixelSize:  # Scale hardly matters to a density, so a plain image needs none.
        slide = open_slide(path, mpp or 0.5)
    with slide:
        density = StainedSlide(slide, recipe.regions).profile.counterstain
    if density is None:
        raise ZooError(f"The reference {path} shows too little plain haematoxylin. Choose one with negative cells.")
    return round(density, 4)


def _write_run(folder: Path, learner: Learner, outcome: Outcome, tasks: tuple[Task, ...]) -> dict[str, Any]:
    recipe, rows, model = learner.recipe, outcome.rows, outcome.model
    marks, regions = model.settings.marks, rows[rows["row"].notna()]
    unfitted = fit_report.unfitted_scores(regions, recipe.regions.positive_share)
    if fit_report.lost_to(unfitted, regions):
        marks = replace(marks, notes=(*marks.notes, WORSE))
        model = replace(model, settings=replace(model.settings, marks=marks))
    predictions = Predictions(rows.drop(columns="row"), tasks, marks=marks)
    metrics = score(predictions) | {"thresholds": model.settings.thresholds, "unfitted": unfitted}
    metrics["fold_thresholds"] = outcome.fold_thresholds
    provenance = {"recipe": as_plain(recipe), "credit": recipe.credit, "marks": as_plain(marks)}
    model.save(
        folder / "model",
        architecture="a convolutional autoencoder for each stain, and logistic regression",
        licence=recipe.licence,
        provenance=provenance | {"command": "zoo ihc fit TABLE --recipe recipe.yaml --out RUN"},
        scores=without_ids(metrics),
    )
    write_card(folder / "model")
    write_recipe(folder / "recipe.yaml", recipe)
    write_predictions(folder / "predictions", predictions)
    sections = fit_report.sections(rows, metrics, outcome.curves, learner.store)
    write_report(folder / REPORT, predictions, metrics, title=recipe.name, sections=sections)
    return metrics
