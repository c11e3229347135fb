"""What the report of `zoo ihc fit` shows beside the scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zoo.data.store import TileStore
from zoo.evaluation.cases import cases_by_level
from zoo.evaluation.scores import headline, score
from zoo.evaluation.wording import KEY_METRICS, METRIC_NAMES
from zoo.ihc.agreement import SUBTYPE, draw_rule
from zoo.ihc.rule import CALLS, MARKERS, PAPER_THRESHOLDS
from zoo.ihc.spec import STAINING
from zoo.ihc.thresholds import MARKER_TASKS
from zoo.images import resize
from zoo.predictions.table import Predictions
from zoo.reports.figures import drawing
from zoo.reports.page import Section
from zoo.reports.report import MISTAKES, worst_cases
from zoo.spec import Task


def unfitted_scores(regions: pd.DataFrame, positive_share: float) -> dict[str, Any]:
    """Score the DAB density rule on the same held-out regions, to show what fitting has gained."""
    if regions.empty:
        return {}
    shares = dict(zip(STAINING.columns, (1 - regions["dab_share"], regions["dab_share"]), strict=True))
    task = Task(STAINING.name, CALLS, threshold=positive_share)
    metrics = score(Predictions(regions.drop(columns=STAINING.name).assign(**shares), (task,)))
    return {name: headline(metrics, task.name, name) for name in KEY_METRICS["binary"]}


def lost_to(unfitted: Mapping[str, Any], regions: pd.DataFrame) -> bool:
    """Say whether the classifier's balanced accuracy lies below the whole interval of the density rule's."""
    low = unfitted["balanced_accuracy"]["low"] if unfitted else None
    truth = regions[STAINING.truth]
    return low is not None and (regions[STAINING.name] == truth).groupby(truth).mean().mean() < low - 1e-9


def sections(
    rows: pd.DataFrame, metrics: dict[str, Any], curves: Sequence[pd.DataFrame], store: TileStore
) -> list[Section]:
    parts = []
    if unfitted := metrics["unfitted"]:
        table = [
            (METRIC_NAMES[name], headline(metrics, STAINING.name, name), value) for name, value in unfitted.items()
        ]
        columns = ["Metric", "Fitted classifier", "DAB optical density"]
        parts.append(
            Section("Against fitting nothing", "On the same held-out regions.", pd.DataFrame(table, columns=columns))
        )
        parts += _mistakes(rows, store)
    if any(marker in metrics["tasks"] for marker in MARKERS):
        parts.append(_thresholds(metrics))
    if SUBTYPE.name in metrics["tasks"]:
        parts.append(_agreement(rows[rows[SUBTYPE.name].notna() & (rows["repeat"] == 0)], metrics))
    with drawing("Mean squared error", 3.7, 2.7) as axes:
        for curve in curves:
            axes.plot(curve["step"], curve["loss"], color="C0", alpha=0.6)
        axes.set(xlabel="Step", ylim=(0, None))
    return [*parts, Section("Autoencoder", "The training loss, with a line for each model.", figure=axes.figure)]


def _mistakes(rows: pd.DataFrame, store: TileStore) -> list[Section]:
    cases, reader = cases_by_level(Predictions(rows, (STAINING,)), STAINING)["tile"], store.reader()
    pictures = [
        (
            resize(reader.pixels(int(row["row"])), 128),
            f"Marked {row[STAINING.truth]}\n{row['slide']}\nx {row['x']}, y {row['y']}",
        )
        for row in rows.iloc[cases.row[worst_cases(cases, MISTAKES)]].to_dict("records")
    ]
    return [Section("The most surely miscalled regions", "As the classifier saw them.", pictures=pictures)] * bool(
        pictures
    )


def _thresholds(metrics: dict[str, Any]) -> Section:
    def text(cuts: Mapping[str, float], marker: str) -> str:
        return f"{cuts[marker]:.1f}" if marker in cuts else "none"

    rows = [
        (
            m.upper(),
            text(metrics["thresholds"], m),
            ", ".join(text(cuts, m) for cuts in metrics["fold_thresholds"]),
            text(PAPER_THRESHOLDS, m),
        )
        for m in MARKERS
    ]
    return Section(
        "Thresholds",
        "Percent of positive regions, at the best Youden index on training patients. Where the calls give none, the "
        "paper's is used. Above, a marker's probability is the patient's share of positive regions.",
        pd.DataFrame(rows, columns=["Marker", "The model's", "Each fold's", "The paper's"]),
    )


def _agreement(patients: pd.DataFrame, metrics: dict[str, Any]) -> Section:
    percent = pd.DataFrame({task.name: 100 * patients[task.columns[1]] for task in MARKER_TASKS})
    positive = pd.DataFrame({marker: patients[marker].astype("string").eq(CALLS[1]) for marker in MARKERS})
    figure = draw_rule(percent, positive, patients[SUBTYPE.truth], PAPER_THRESHOLDS | metrics["thresholds"])
    headlines = [
        (title, headline(metrics, SUBTYPE.name, name))
        for title, name in (("Agreement", "accuracy"), ("Cohen's kappa", "kappa"))
    ]
    text = "Held-out patients, each called at their own fold's thresholds. The shading is at the final model's."
    return Section("Subtypes", text, figure=figure, headlines=headlines)
