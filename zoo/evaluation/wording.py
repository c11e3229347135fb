"""Scores in words, the same on the terminal, in reports and on cards."""

from collections.abc import Mapping
from typing import Any

from zoo.predictions.marks import Marks

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auroc": "AUROC",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
    "mcc": "MCC",
    "kappa": "Kappa",
    "spearman": "Spearman",
    "mae": "MAE",
}
KEY_METRICS = {
    "binary": ("auroc", "balanced_accuracy", "accuracy"),
    "multiclass": ("balanced_accuracy", "accuracy", "auroc"),
    "regression": ("spearman", "mae"),
}
UNDEFINED = "undefined"


def summary(metrics: Mapping[str, Any]) -> str:
    """Return a few lines for the terminal: each task's main scores with their unit and interval, and the cautions."""
    lines = [f"Scores: {design}." if (design := design_text(metrics)) else "Scores:"]
    for name, task in metrics["tasks"].items():
        scores = task["levels"][task["level"]]
        lines.append(f"  {name}: {unit_text(task['level'], scores)}")
        for metric in KEY_METRICS[task["kind"]]:
            lines.append(f"    {METRIC_NAMES[metric]:<18} {estimate_text(scores['metrics'][metric])}")
        lines += [f"    {caution}" for caution in task["cautions"]]
    if not metrics["tasks"]:
        lines = ["No tile has a label, so there are no scores."]
    return "\n".join([*lines, *filter(None, [unfamiliar_text(metrics)]), *metrics["cautions"]])


def marks_of(metrics: Mapping[str, Any]) -> Marks:
    return Marks(**{**metrics["marks"], "notes": tuple(metrics["marks"]["notes"])})


def design_text(metrics: Mapping[str, Any]) -> str:
    """Name the data, the split, and any folds and repeats."""
    folds = f"{metrics['folds']} folds pooled" if metrics["folds"] > 1 else ""
    repeats = f"mean of {metrics['repeats']} repeats" if metrics["repeats"] > 1 else ""
    return ", ".join(filter(None, (marks_of(metrics).source, folds, repeats)))


def unit_text(level: str, scores: Mapping[str, Any]) -> str:
    """Say what was counted and what the intervals resample."""
    if sum(scores["sources"].values()) < 2:
        return f"{counted(scores['count'], level)}; no interval from {sources_text(scores['sources'])}"
    resampled = "them" if scores["sources"] == {level: scores["count"]} else sources_text(scores["sources"])
    return f"{counted(scores['count'], level)}; 95% intervals resample {resampled}"


def sources_text(sources: Mapping[str, int]) -> str:
    return " and ".join(counted(count, kind) for kind, count in sources.items())


def unit_name(kind: str) -> str:
    return "inferred group" if kind == "group" else kind


def counted(count: int, kind: str) -> str:
    return f"{count:,} {unit_name(kind)}{'' if count == 1 else 's'}"


def unfamiliar_text(metrics: Mapping[str, Any]) -> str:
    share = metrics.get("unfamiliar_share")
    return "" if share is None else f"{share:.1%} of the tiles are flagged as unlike the training data."


def estimate_text(estimate: Mapping[str, Any], signed: bool = False) -> str:
    """Write a score as `0.912 (0.880 to 0.941)`, with the SD over repeats where there is one."""
    spread = spread_text(estimate, signed)
    return number_text(estimate["value"], signed) + (f" ({spread})" if spread else "")


def spread_text(estimate: Mapping[str, Any], signed: bool = False) -> str:
    low, high, sd = estimate["low"], estimate["high"], estimate.get("sd")
    interval = "" if low is None else f"{number_text(low, signed)} to {number_text(high, signed)}"
    if low is not None and low == high:  # Every resample agrees, which on few cases is no certainty.
        interval = "no spread"
    return "; ".join(filter(None, (interval, "" if sd is None else f"SD {number_text(sd)}")))


def number_text(value: float | None, signed: bool = False) -> str:
    return UNDEFINED if value is None else f"{value:{'+' if signed else ''}z.3f}"


def distinct_levels(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return a task's levels from the highest down, less any that repeats the one above, as with one slide each."""
    shown: dict[str, Any] = {}
    for level in ("patient", "slide", "tile"):
        if (scores := task["levels"].get(level)) and all(scores["count"] != other["count"] for other in shown.values()):
            shown[level] = scores
    return shown
