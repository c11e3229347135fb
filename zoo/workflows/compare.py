"""`zoo compare`: runs side by side, with paired tests or a learning curve."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from zoo.errors import ZooError, listing, suggestion
from zoo.evaluation import learning_curve as curves
from zoo.evaluation.cases import cases_by_level
from zoo.evaluation.metrics import LOWER_IS_BETTER
from zoo.evaluation.paired import Unpaired, holm, paired_difference
from zoo.evaluation.scores import METRICS, read_metrics
from zoo.evaluation.wording import unit_text
from zoo.files import PathLike, output_folder, write_json
from zoo.predictions.table import Marks, Predictions, read_predictions
from zoo.progress import track
from zoo.recipe import read_settings
from zoo.reports import comparison
from zoo.reports.page import Section, write_page

FORMAT_VERSION = 1
PAGE, RESULTS = "compare.html", "compare.json"


@dataclass(frozen=True, eq=False)
class Comparison:
    """By task: each run's `differences` from the first (or why it is `unpaired`), and any `curves`. Prints as text."""

    differences: dict[str, dict[str, Any]]
    curves: dict[str, curves.LearningCurve]
    sections: list[Section]
    marks: Marks

    def __str__(self) -> str:
        return "\n\n".join([comparison.as_text(self.sections), *self.marks.cautions])


@dataclass(frozen=True, eq=False)
class _Run:
    folder: Path
    metrics: dict[str, Any]

    @cached_property
    def predictions(self) -> Predictions:
        return read_predictions(self.folder / "predictions" if (self.folder / "predictions").is_dir() else self.folder)


def compare(
    runs: Sequence[PathLike],
    out: PathLike | None = None,
    *,
    learning_curve: bool = False,
    target: float | None = None,
    metric: str | None = None,
    task: str | None = None,
) -> Comparison:
    """Set runs or evaluations side by side, and test each against the first where their test cases are the same.

    With `learning_curve`, fit `metric` to the runs' numbers of training patients, and estimate how many reach
    `target`. With `out`, write compare.html and compare.json there.
    """
    if not learning_curve and (target is not None or metric):
        raise ZooError("--target and --metric belong to a learning curve. Add --learning-curve.")
    opened = _open(runs)
    metrics = {name: run.metrics for name, run in opened.items()}
    tasks = list(dict.fromkeys(name for scores in metrics.values() for name in scores["tasks"]))
    if task is not None and task not in tasks:
        raise ZooError(f"No run scores a task {task}. {suggestion(task, tasks)}")
    sections = [comparison.runs_section(metrics)]
    recipes = {
        name: read_settings(path) for name, run in opened.items() if (path := run.folder / "recipe.yaml").is_file()
    }
    sections += [comparison.settings_section(recipes)] if len(recipes) > 1 else []
    differences, fits = {}, {}
    for name in track([task] if task else tasks, "Comparing"):
        scoring = {run: opened[run] for run in opened if name in metrics[run]["tasks"]}
        differences[name] = _differences(name, scoring)
        if learning_curve:
            fits[name] = _curve(name, list(scoring.values()), metric, target)
            same_cases = not any("unpaired" in found for found in differences[name].values())
            first = metrics[next(iter(scoring))]["tasks"][name]
            unit = unit_text(first["level"], first["levels"][first["level"]])
            sections.append(comparison.curve_section(name, fits[name], target, same_cases, unit))
        else:
            sections += comparison.task_sections(name, {run: metrics[run] for run in scoring}, differences[name])
    result = Comparison(differences, fits, sections, _marks(metrics))
    if out is not None:
        with output_folder(out, "compare", (PAGE, RESULTS)) as folder:
            stored = {"cautions": result.marks.cautions, "differences": differences}
            stored["curves"] = {name: _plain(curve, target) for name, curve in fits.items()}
            write_json(folder / RESULTS, {"format_version": FORMAT_VERSION, **stored})
            write_page(folder / PAGE, "Learning curve" if learning_curve else "Comparison", sections, result.marks)
    return result


def _open(runs: Sequence[PathLike]) -> dict[str, _Run]:
    """Read the runs, each named by as much of its path as tells it from the others."""
    folders = [Path(run).resolve() for run in runs] if isinstance(runs, list | tuple) else []
    if len(folders) < 2 or len(set(folders)) < len(folders):
        raise ZooError("Name two or more run folders, each once.")
    opened = []
    for given, folder in zip(runs, folders, strict=True):
        if not (folder / METRICS).is_file():
            raise ZooError(f"{given} has no {METRICS}. Name the folder of a finished zoo train or zoo evaluate.")
        opened.append(_Run(folder, read_metrics(folder / METRICS)))
    depth = 1
    while len(names := dict.fromkeys("/".join(folder.parts[-depth:]) for folder in folders)) < len(folders):
        depth += 1
    return dict(zip(names, opened, strict=True))


def _differences(task: str, runs: Mapping[str, _Run]) -> dict[str, Any]:
    first, *others = runs
    found: dict[str, Any] = {}
    for name in others:
        try:
            found[name] = paired_difference(runs[first].predictions, runs[name].predictions, only=task)[task]
        except Unpaired as reason:
            found[name] = {"unpaired": f"{reason} Paired tests need the same data, labels and split."}
    paired = [result for result in found.values() if "unpaired" not in result]
    for result, p in zip(paired, holm([r["metrics"][r["metric"]]["p"] for r in paired]), strict=True):
        result["p_adjusted"] = p
    return found


def _curve(task: str, runs: Sequence[_Run], metric: str | None, target: float | None) -> curves.LearningCurve:
    patients = [run.metrics.get("training", {}).get("patients") for run in runs]
    if unknown := [run.folder for run, count in zip(runs, patients, strict=True) if not count]:
        raise ZooError(
            f"{listing(unknown)}: {METRICS} counts no training patients. Use runs of zoo train with patient ids."
        )
    results = [run.metrics["tasks"][task] for run in runs]
    if len({(result["level"], tuple(sorted(result["classes"]))) for result in results}) > 1:
        raise ZooError(
            f"The runs differ in the classes or the level of task {task}. Fit a curve to runs of one recipe."
        )
    level, metric = results[0]["level"], metric or results[0]["metric"]
    if metric not in (known := results[0]["levels"][level]["metrics"]):
        raise ZooError(f"Task {task} has no metric {metric}. {suggestion(metric, known)} Or name one --task.")
    if target is not None and not 0 < target <= (math.inf if metric in LOWER_IS_BETTER else 1):
        raise ZooError(f"--target {target:g} is no value of {metric}. Give it on the score's own scale, such as 0.9.")
    cases = [cases_by_level(run.predictions, run.predictions.task(task))[level] for run in runs]
    return curves.learning_curve(patients, cases, metric)


def _marks(metrics: Mapping[str, Mapping[str, Any]]) -> Marks:
    """Gather the runs' cautions, naming the runs where one does not hold for all."""
    holds: dict[str, list[str]] = {}
    for name, scores in metrics.items():
        for caution in scores["cautions"]:
            holds.setdefault(caution, []).append(name)
    return Marks(notes=tuple(c if len(runs) == len(metrics) else f"{listing(runs)}: {c}" for c, runs in holds.items()))


def _plain(curve: curves.LearningCurve, target: float | None) -> dict[str, Any]:
    plain = {"metric": curve.metric, "patients": curve.patients.tolist(), "scores": curve.scores[:, 0].tolist()}
    plain |= {key: float(getattr(curve, key)[0]) for key in ("limit", "gap", "rate")}
    if target is not None:
        needed = (count if math.isfinite(count) else None for count in curve.needed(target))
        plain |= {"target": target, "needed": dict(zip(("value", "low", "high"), needed, strict=True))}
    return plain
