"""report.html: the scores of a prediction table, in one offline page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import pandas as pd

from zoo.evaluation import wording
from zoo.evaluation.cases import Cases, cases_by_level
from zoo.files import PathLike
from zoo.predictions.table import Predictions
from zoo.reports import charts, tables
from zoo.reports.page import Section, write_page
from zoo.spec import Task

REPORT = "report.html"
MISTAKES = 12
PICTURE_PX = 256

Picture = Callable[[int], np.ndarray]


def write_report(
    path: PathLike,
    predictions: Predictions,
    metrics: Mapping[str, Any],
    *,
    title: str,
    history: pd.DataFrame | None = None,
    picture: Picture | None = None,
    opening: Sequence[Section] = (),
    sections: Sequence[Section] = (),
) -> None:
    """Write the report of `metrics = score(predictions)`.

    `picture` returns the tile at a row position of the table. `opening` comes before the tasks, and `sections` after.
    """
    scored = [task for task in predictions.tasks if task.name in metrics["tasks"]]
    parts = [*opening, _overview(metrics)] if len(scored) > 1 else list(opening)
    for task in scored:
        parts += _task_sections(predictions, task, metrics, picture)
    if unscored := [task.name for task in predictions.tasks if task not in scored]:
        parts.append(Section("Not scored", f"No tile has both a label and a prediction for: {', '.join(unscored)}."))
    parts += sections
    if metrics.get("unfamiliar_share") is not None:
        parts.append(_unfamiliar(predictions.tiles, metrics))
    if history is not None and len(history):
        curves = charts.history_charts(history, [task.name for task in predictions.tasks])
        parts.append(Section("Training", "A line for each fold." if metrics["folds"] > 1 else "", figure=curves))
    model = f"model {predictions.checksum[:12]}" if predictions.checksum else ""
    subtitle = " · ".join(filter(None, (wording.design_text(metrics), model)))
    write_page(path, title, parts, predictions.marks, subtitle=subtitle)


def _overview(metrics: Mapping[str, Any]) -> Section:
    rows = []
    for name, task in metrics["tasks"].items():
        scores = task["levels"][task["level"]]
        metric, unit = task["metric"], wording.unit_text(task["level"], scores)
        rows.append((name, wording.METRIC_NAMES[metric], scores["metrics"][metric], unit))
    return Section("Overview", table=pd.DataFrame(rows, columns=["Task", "Metric", "Score", "Scored on"]))


def _task_sections(
    predictions: Predictions, task: Task, metrics: Mapping[str, Any], picture: Picture | None
) -> Iterator[Section]:
    results, levels = metrics["tasks"][task.name], cases_by_level(predictions, task)
    level = results["level"]
    scores = results["levels"][level]
    pooled = (
        f" Tiles are pooled by {predictions.pooling}." if scores["count"] != results["levels"]["tile"]["count"] else ""
    )
    repeated = " Figures count each case once for every repeat that tested it." if metrics["repeats"] > 1 else ""
    if task.classes:
        figures = [
            charts.confusion_chart(scores["confusion"], task.classes),
            charts.roc_chart(levels[level], scores["classes"]),
            charts.reliability_chart(scores, task.classes),
        ]
    else:
        figures = [charts.scatter_chart(levels[level])]
    yield Section(
        f"Task: {task.name}",
        f"Scored on {wording.unit_text(level, scores)}.{pooled}{repeated}",
        headlines=[(wording.METRIC_NAMES[key], scores["metrics"][key]) for key in wording.KEY_METRICS[task.kind]],
        cautions=results["cautions"],
        figure=figures,
    )
    yield Section("All scores", results["averaging"], tables.level_table(results), minor=True)
    if task.classes:
        yield Section("By class", table=tables.class_table(results), minor=True)
    source = wording.unit_name(next(iter(scores["sources"])))
    if picture and (mistakes := _mistakes(levels["tile"], picture)):
        inherited = f" Each tile carries its {task.level}'s label, which it may not show." * (task.level != "tile")
        heading = "Most confident mistakes" if task.classes else "Largest errors"
        text = f"The worst of each {source} come first, so that one does not fill the page.{inherited}"
        yield Section(heading, text if source != "tile" else inherited, pictures=mistakes, minor=True)
    for key, noun in (("by_site", "site"), ("by_source", source), ("by_fold", "fold")):
        if results.get(key):
            yield Section(f"By {noun}", table=tables.part_table(results, key, noun.capitalize()), minor=True)


def worst_cases(cases: Cases, count: int) -> np.ndarray:
    """Return the positions of the surest wrong answers, or the largest errors, taking turns between sources."""
    wrong = np.flatnonzero(cases.truth != cases.answer)
    if cases.task.classes:
        badness = cases.values[wrong, cases.answer[wrong].astype(int)]
    else:
        badness = np.abs(cases.truth - cases.answer)[wrong]
    wrong = wrong[np.argsort(-badness, kind="stable")]
    wrong = wrong[~pd.Series(cases.identity[wrong]).duplicated().to_numpy()]
    turn = pd.Series(wrong).groupby(cases.source[wrong], sort=False).cumcount().to_numpy()
    return wrong[np.sort(np.argsort(turn, kind="stable")[:count])]


def _mistakes(cases: Cases, picture: Picture) -> list[tuple[np.ndarray, str]]:
    shown, classes = [], cases.task.classes
    for position in worst_cases(cases, MISTAKES):
        row, truth, answer = int(cases.row[position]), cases.truth[position], cases.answer[position]
        if classes:
            sureness = cases.values[position, int(answer)]
            caption = f"True: {classes[int(truth)]}\nCalled: {classes[int(answer)]} ({sureness:.2f})"
        else:
            caption = f"True: {truth:.4g}\nPredicted: {answer:.4g}"
        name = cases.table["name"].iloc[row] if "name" in cases.table else None
        pixels = picture(row)
        if (scale := PICTURE_PX / max(pixels.shape[:2])) < 1:
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        shown.append((pixels, caption if pd.isna(name) else f"{caption}\n{name}"))
    return shown


def _unfamiliar(tiles: pd.DataFrame, metrics: Mapping[str, Any]) -> Section:
    text = f"{wording.unfamiliar_text(metrics)} The model has less ground for its answers on such tiles."
    flagged = tiles["unfamiliar"].astype(float)
    for column in ("site", "slide", "patient"):
        if column in tiles and tiles[column].nunique() > 1 and metrics["unfamiliar_share"] > 0:
            shares = flagged.groupby(tiles[column], observed=True).mean().nlargest(10)
            rows = [(name, f"{share:.1%}") for name, share in shares.items() if share > 0]
            return Section("Unfamiliar tiles", text, pd.DataFrame(rows, columns=[column.capitalize(), "Flagged"]))
    return Section("Unfamiliar tiles", text)
