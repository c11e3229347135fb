"""Scores and their report, as train, evaluate and adapt all write them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.store import TileStore
from zoo.evaluation import wording
from zoo.evaluation.scores import METRICS, score
from zoo.files import write_json
from zoo.predictions.table import Predictions
from zoo.reports.page import Section
from zoo.reports.report import REPORT, write_report
from zoo.workflows import second_stage
from zoo.workflows.conflicts import who_conflicts

MOST_CONFLICTS = 200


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
        lines = [scores, *self.metrics.get("findings", ()), f"Model: {self.model}" if self.model else ""]
        return "\n".join(filter(None, [*lines, f"Report: {self.report}"]))


def scored(predictions: Predictions, edition: str | None = None) -> tuple[dict[str, Any], list[Section]]:
    """Return the metrics, and the report's sections on what only some models have."""
    metrics, sections = score(predictions), []
    if edition is not None:
        from zoo.brats.section import edition_section, summary_line

        metrics["brats"], section = edition_section(predictions, edition)
        metrics["findings"] = [summary_line(metrics["brats"])]
        sections.append(section)
    if compared := second_stage.comparison(predictions):
        metrics["second_stage"], section = compared
        metrics.setdefault("findings", []).append(section.text)
        sections.append(section)
    if conflicts := who_conflicts(predictions):
        cases = conflicts.cases
        metrics["contradictions"] = len(cases)
        metrics.setdefault("findings", []).append(str(conflicts))
        cut = f" The first {MOST_CONFLICTS} follow." * (len(cases) > MOST_CONFLICTS)
        shown = cases.head(MOST_CONFLICTS).rename(columns=str.capitalize) if len(cases) else None
        sections.append(Section("Contradictory answers", f"{conflicts}{cut}", shown))
    return metrics, sections


def write_outcome(
    folder: Path,
    predictions: Predictions,
    metrics: dict[str, Any],
    store: TileStore,
    *,
    title: str,
    opening: Sequence[Section] = (),
    sections: Sequence[Section] = (),
    history: pd.DataFrame | None = None,
) -> None:
    """The table is indexed by store row. `metrics.json` comes last: it says that the command finished."""
    reader, rows = store.reader(), predictions.tiles.index
    shown = replace(predictions, tiles=predictions.tiles.reset_index(drop=True))
    write_report(
        folder / REPORT, shown, metrics, title=title, history=history, opening=opening, sections=sections,
        picture=lambda position: reader.pixels(int(rows[position])),
    )  # fmt: skip
    write_json(folder / METRICS, metrics)
