"""An edition's metrics for a run's own held-out predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.brats.editions import find_edition
from zoo.brats.metrics import confusion_cells, edition_metrics
from zoo.brats.panel import patch_task
from zoo.errors import ZooError
from zoo.evaluation.cases import cases_by_level
from zoo.evaluation.resampling import resample
from zoo.evaluation.scores import estimate
from zoo.predictions.table import Predictions

if TYPE_CHECKING:
    from zoo.reports.page import Section

NAMES = {"mcc": "MCC", "f1": "F1", "auroc": "AUROC"}
MICRO = (
    "Recall, F1 and specificity are micro means, so the first two equal the accuracy. Specificity counts the label "
    "for a missing row as a class."
)
MACRO = (
    "Recall and F1 are means over the classes that are true or predicted. Specificity and AUROC are weighted by "
    "support, and AUROC comes from the predicted classes, not from probabilities."
)


def edition_section(predictions: Predictions, edition: str | int) -> tuple[dict[str, Any], "Section"]:
    """Return what `zoo brats score` gives for these patches, with `intervals`, and the same for a report.

    Predictions that the edition cannot score give the reason as `unscored`, so that a finished run keeps its report.
    """
    from zoo.reports.page import Section

    rules = find_edition(edition)
    title = f"BraTS-Path {rules.year} metrics"
    try:
        task = patch_task(predictions.tasks, "The model")
        integers = np.array(rules.integers(task.classes, "The model"))
        if (cases := cases_by_level(predictions, task).get("tile")) is None:
            raise ZooError("No patch has both a label and a prediction.")
    except ZooError as error:
        return {"edition": rules.year, "unscored": str(error)}, Section(title, cautions=[str(error)])
    cells = confusion_cells(integers[cases.truth.astype(int)], integers[cases.answer.astype(int)], rules)
    resamples = resample(cases.source)
    repeats = [cases.repeat == repeat for repeat in np.unique(cases.repeat)]
    counts = np.stack([resamples[rows].counts(cells[rows], rules.labels**2) for rows in repeats])
    estimates = {name: estimate(draws) for name, draws in edition_metrics(counts, rules).items()}
    summary = {
        "edition": rules.year,
        **{name: found["value"] for name, found in estimates.items()},
        "patches": cases.count,
        "intervals": {name: [found["low"], found["high"]] for name, found in estimates.items()},
    }
    text = f"Computed as the organisers do, on {cases.count:,} patches. {MACRO if rules.macro else MICRO}"
    headlines = [(NAMES.get(name, name.capitalize()), found) for name, found in estimates.items()]
    return summary, Section(title, text, headlines=headlines)


def summary_line(summary: dict[str, Any]) -> str:
    """Say `edition_section`'s summary in a line for the terminal."""
    scores = (f"{NAMES.get(name, name)} {summary[name]:.3f}" for name in summary.get("intervals", ()))
    return f"BraTS-Path {summary['edition']}: {', '.join(scores) or summary['unscored']}"
