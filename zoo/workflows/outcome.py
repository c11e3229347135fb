"""Scores and their report, as train, evaluate and adapt all write them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.store import TileStore
from zoo.data.who import contradictions
from zoo.evaluation import wording
from zoo.evaluation.scores import METRICS, score
from zoo.files import write_json
from zoo.predictions.pooling import pool
from zoo.predictions.table import Predictions
from zoo.reports.page import Section
from zoo.reports.report import REPORT, write_report
from zoo.workflows import second_stage


@dataclass(frozen=True)
class Outcome:
    """`model` is the bundle's folder, where the command made one."""

    folder: Path
    metrics: dict[str, Any]
    model: Path | None = None

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def __str__(self) -> str:
        scores = wording.summary(self.metrics) if self.metrics.get("tasks") else ""
        lines = [scores, *self.metrics.get("findings", ()), self.model and f"Model: {self.model}"]
        return "\n".join(filter(None, [*lines, f"Report: {self.report}"]))


def scored(predictions: Predictions, edition: str | None = None) -> tuple[dict[str, Any], list[Section]]:
    """Return the metrics, and the report's sections on what only some models have."""
    metrics, sections = score(predictions), []
    if edition is not None:
        from zoo.brats import edition_section

        metrics["brats"], section = edition_section(predictions, edition)
        sections.append(section)
    if compared := second_stage.comparison(predictions):
        metrics["second_stage"], section = compared
        metrics["findings"] = [section.text]
        sections.append(section)
    if (conflicts := who_conflicts(predictions)) is not None:
        text = f"{len(conflicts):,} cases have answers that cannot all be true under the WHO 2021 classification."
        metrics["contradictions"] = len(conflicts)
        sections.append(Section("Contradictory answers", text, conflicts.head(200) if len(conflicts) else None))
    return metrics, sections


def who_conflicts(predictions: Predictions) -> pd.DataFrame | None:
    """Return the patients (else slides) whose answers contradict each other; None for a model that cannot have any."""
    if len({task.name for task in predictions.tasks} & {"idh", "codeletion", "who2021", "idh_mutant_subtype"}) < 2:
        return None
    level = "patient" if predictions.tiles["patient"].notna().any() else "slide"
    cases = pool(predictions.tiles, predictions.tasks, level, predictions.pooling)  # type: ignore[arg-type]
    cases = cases.filter([level, "repeat"]).assign(contradiction=contradictions(cases))
    return cases[cases["contradiction"] != ""]


def write_outcome(
    folder: Path,
    predictions: Predictions,
    metrics: dict[str, Any],
    store: TileStore,
    *,
    title: str,
    sections: Sequence[Section] = (),
    history: pd.DataFrame | None = None,
) -> None:
    """The table is indexed by store row. `metrics.json` comes last: it says that the command finished."""
    reader, rows = store.reader(), predictions.tiles.index
    shown = replace(predictions, tiles=predictions.tiles.reset_index(drop=True))
    write_report(
        folder / REPORT, shown, metrics, title=title, history=history, sections=sections,
        picture=lambda position: reader.pixels(int(rows[position])),
    )  # fmt: skip
    write_json(folder / METRICS, metrics)
