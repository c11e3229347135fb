"""Runs side by side, and learning curves, as sections for a page or for the terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation import wording
from zoo.evaluation.learning_curve import REACH, LearningCurve
from zoo.evaluation.scores import estimate
from zoo.reports.figures import MUTED, colour, drawing
from zoo.reports.page import Section, cell


def runs_section(runs: Mapping[str, Mapping[str, Any]]) -> Section:
    """`runs` holds each run's metrics, by name."""
    rows = [(name, wording.design_text(metrics) or "not stated") for name, metrics in runs.items()]
    return Section("Runs", table=pd.DataFrame(rows, columns=["Run", "Held-out data"]))


def settings_section(settings: Mapping[str, Mapping[str, Any]]) -> Section:
    """Show the recipe keys on which the runs differ."""
    flat = {name: dict(_flattened(recipe)) for name, recipe in settings.items()}
    keys = dict.fromkeys(key for recipe in flat.values() for key in recipe if key not in ("description", "credit"))
    rows = [[key, *(recipe.get(key, "") for recipe in flat.values())] for key in keys]
    if not (rows := [row for row in rows if len(set(row[1:])) > 1]):
        return Section("Settings that differ", "None.", minor=True)
    return Section("Settings that differ", table=pd.DataFrame(rows, columns=["Key", *flat]), minor=True)


def task_sections(
    task: str, runs: Mapping[str, Mapping[str, Any]], differences: Mapping[str, Mapping[str, Any]]
) -> Iterator[Section]:
    """`differences` holds each later run's paired difference from the first, or under `unpaired` why there is none."""
    rows, cautions = [], []
    for name, metrics in runs.items():
        results = metrics["tasks"][task]
        top = results["levels"][results["level"]]
        scores = {wording.METRIC_NAMES[key]: top["metrics"][key] for key in wording.KEY_METRICS[results["kind"]]}
        rows.append({"Run": name, **scores, "Scored on": wording.unit_text(results["level"], top)})
        cautions += results["cautions"]
    yield Section(f"Task: {task}", table=pd.DataFrame(rows), cautions=list(dict.fromkeys(cautions)))
    if not differences:
        return
    first, rows = next(iter(runs)), []
    cautions = [
        f"{name} is not tested. {found['unpaired']}" for name, found in differences.items() if "unpaired" in found
    ]
    for name, found in differences.items():
        if "unpaired" not in found:
            keys = wording.KEY_METRICS[runs[name]["tasks"][task]["kind"]]
            changes = {wording.METRIC_NAMES[key]: found["metrics"][key] for key in keys}
            p = {f"p ({wording.METRIC_NAMES[found['metric']]})": found["p_adjusted"]}
            rows.append({"Run": name, **changes, **p, "Resampled": wording.sources_text(found["sources"])})
    adjusted = " p is adjusted for the number of runs, by Holm's method." if len(rows) > 1 else ""
    text = f"Paired bootstrap on the same test cases, with 95% intervals.{adjusted}" if rows else ""
    yield Section(f"Difference from {first}", text, pd.DataFrame(rows) if rows else None, cautions=cautions, minor=True)


def curve_section(task: str, curve: LearningCurve, target: float | None, same_cases: bool, unit: str) -> Section:
    metric, largest = wording.METRIC_NAMES[curve.metric], curve.patients.max()
    rows = [
        (round(n), "measured", estimate(scores[None])) for n, scores in zip(curve.patients, curve.scores, strict=True)
    ]
    rows.sort(key=lambda row: row[0])
    text = "The score does not improve with more patients in these runs, so nothing is extrapolated."
    if curve.gap[0]:
        rows += [
            (round(times * largest), "extrapolated", estimate(curve.at(times * largest)[None])) for times in (2, 4)
        ]
        law = f"{curve.limit[0]:.3f} {'-' if curve.gap[0] > 0 else '+'} {abs(curve.gap[0]):.3f} n^-{curve.rate[0]:.2f}"
        text = f"{metric} = {law}, for n training patients. " + ("" if target is None else _needed_text(curve, target))
    if target is not None and (reached := curve.reached_by(target)):
        text += f" The run with {reached:,.0f} has scored {target:g} or better."
    cautions = ["Intervals leave out the luck of training, and of which patients were drawn for it."]
    if not same_cases:
        cautions.append("The runs' test sets differ, so some of the change between them is not due to training.")
    if len(np.unique(curve.patients)) == 3:
        cautions.append("Three sizes cannot show whether a law of three parameters fits. Add a fourth.")
    table = pd.DataFrame(rows, columns=["Training patients", "Score", metric])
    return Section(
        f"Learning curve: {task}", f"Scored on {unit}. {text}", table, _curve_chart(curve, target), cautions=cautions
    )


def as_text(sections: Sequence[Section]) -> str:
    """Write the sections' words and tables for a terminal."""
    blocks = []
    for section in sections:
        lines = [section.text] if section.text else []
        if section.table is not None:
            cells = [map(cell, row) for row in section.table.itertuples(index=False, name=None)]
            rows = [list(section.table.columns), *([f"{a} ({b})" if b else a for a, b in row] for row in cells)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        blocks.append("\n  ".join([section.title, *lines, *section.cautions]))
    return "\n\n".join(blocks)


def _needed_text(curve: LearningCurve, target: float) -> str:
    largest = curve.patients.max()
    count, low, high = curve.needed(target)
    if math.isinf(count):
        return f"The fitted curve levels off before {target:g}: more patients alone are unlikely to reach it."
    if count > REACH * largest:
        return f"Reaching {target:g} takes over {REACH * largest:,.0f} training patients: too far to extrapolate."
    ends = [f"over {REACH * largest:,.0f}" if end > REACH * largest else f"{np.ceil(end):,.0f}" for end in (low, high)]
    spread = "" if math.isnan(low) else f" (95% interval {ends[0]} to {ends[1]})"
    more = math.ceil(count) - round(largest)
    verdict = f"{more:,} more than the largest run has" if more > 0 else "which the largest run already has"
    return f"By the fit, {target:g} takes about {math.ceil(count):,} training patients{spread}, {verdict}."


def _curve_chart(curve: LearningCurve, target: float | None) -> Any:
    largest = curve.patients.max()
    counts = np.geomspace(curve.patients.min(), largest * (4 if curve.gap[0] else 1), 40)
    fitted = pd.DataFrame([estimate(curve.at(count)[None]) for count in counts], dtype=float)
    with drawing("", 6.4, 3.8) as axes:
        axes.fill_between(counts, fitted["low"], fitted["high"], alpha=0.15, linewidth=0, label="95% interval")
        axes.plot(counts, fitted["value"], linestyle="--", label="fit")
        axes.plot(curve.patients, curve.scores[:, 0], "o", color=colour(0), label="runs")
        if target is not None:
            axes.axhline(target, color=MUTED, linestyle=":", label="target")
        axes.set(xlabel="Training patients", ylabel=wording.METRIC_NAMES[curve.metric], xlim=(0, None))
        axes.legend()
    return axes.figure


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            items = value if isinstance(value, list) else [] if value is None else [value]
            yield f"{prefix}{key}", ", ".join(map(str, items))
