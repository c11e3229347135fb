"""The figures of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation.cases import Cases
from zoo.evaluation.wording import METRIC_NAMES, number_text
from zoo.reports.figures import FAINT, INK, MUTED, colour, drawing, shortened

MOST_CLASSES_LABELLED = 20
MOST_POINTS = 5000
UNIT_SQUARE = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), "aspect": "equal"}


def grid_chart(
    title: str, shade: np.ndarray, text: np.ndarray, names: Sequence[str], limits: tuple[float, float], cmap: str
) -> Any:
    """Draw a square table of `text`, shaded, with `names` along both sides."""
    size = len(names)
    side_in = float(np.clip(0.5 * size, 3.2, 9))
    with drawing(title, side_in, side_in) as axes:
        mesh = axes.pcolormesh(shade, vmin=limits[0], vmax=limits[1], cmap=cmap, edgecolors="white", linewidth=0.5)
        mesh.set_rasterized(size > MOST_CLASSES_LABELLED)
        axes.set(aspect="equal", ylim=(size, 0))
        labels, middles = [shortened(name, 22) for name in names], np.arange(size) + 0.5
        slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(middles, labels, **(slanted if sum(map(len, labels)) > 24 else {}))
        axes.set_yticks(middles, labels)
        axes.tick_params(length=0, labelcolor=INK)
        axes.spines[:].set_visible(False)
        if size <= MOST_CLASSES_LABELLED:
            dark = mesh.to_rgba(np.nan_to_num(shade))[..., :3] @ [0.3, 0.6, 0.1] < 0.5
            points = 10 if size < 5 else 8 if max(map(len, text.ravel())) < 6 else 6
            for (row, column), label in np.ndenumerate(text):
                ink = "white" if dark[row, column] else INK
                axes.text(column + 0.5, row + 0.5, label, ha="center", va="center", color=ink, fontsize=points)
    return axes.figure


def confusion_chart(confusion: Sequence[Sequence[int]], classes: Sequence[str]) -> Any:
    """Shade by share of the true class, so that a rare class is as easy to read as a common one."""
    counts = np.array(confusion)
    text = np.array([[f"{count:,}" if count else "" for count in row] for row in confusion])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    figure = grid_chart("Confusion matrix", shares, text, classes, (-0.03, 1.1), "Blues")
    figure.axes[0].set_xlabel("Predicted", fontsize=9)
    figure.axes[0].set_ylabel("True", fontsize=9)
    return figure


def roc_chart(cases: Cases, by_class: Mapping[str, Any]) -> Any:
    """Draw each class against the rest; a binary task gets one curve, with a dot where its threshold puts it."""
    task = cases.task
    with drawing("ROC") as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
        lines: list[Any] = []
        labels = []
        for k, name in list(enumerate(task.classes))[1 if task.kind == "binary" else 0 :]:
            if (area := by_class[name]["auroc"]["value"]) is not None:
                lines += axes.plot(*roc_points(cases.truth == k, cases.values[:, k]), color=colour(len(lines)), lw=1.5)
                labels.append(f"{shortened(name, 18)}  {number_text(area)}")
        if task.kind == "binary" and lines:
            called = [(cases.answer[cases.truth == k] == 1).mean() for k in (0, 1)]
            lines += axes.plot(*called, "o", color=colour(3))
            labels.append("as decided")
        if 0 < len(lines) <= 12:
            axes.legend(lines, labels, loc="lower right", labelspacing=0.25, handlelength=1.2)
        axes.set(xlabel="False positive rate", ylabel="True positive rate", **UNIT_SQUARE)
    return axes.figure


def roc_points(positive: np.ndarray, score: np.ndarray, most: int = 300) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates at up to `most` thresholds from each class."""
    sides = [np.sort(score[rows]) for rows in (~positive, positive)]
    cuts = np.unique([side[np.linspace(0, len(side) - 1, most).astype(int)] for side in sides])
    false, true = (1 - np.searchsorted(side, np.append(cuts, np.inf)) / len(side) for side in sides)
    return false, true


def reliability_chart(scores: Mapping[str, Any], classes: Sequence[str]) -> Any:
    bins, binary = scores["reliability"], len(classes) == 2
    with drawing("Reliability") as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, linestyle="--")
        axes.plot(bins["stated"], bins["observed"], "o-", markersize=4.5, lw=1.5)
        axes.text(0.02, 0.98, f"mean gap {scores['calibration_error']:.3f}", va="top", color=MUTED)
        subject = shortened(classes[1], 18) if binary else "the top class"
        axes.set(xlabel=f"Stated probability of {subject}", ylabel="Observed share", **UNIT_SQUARE)
    return axes.figure


def scatter_chart(cases: Cases) -> Any:
    rows = np.random.default_rng(0).permutation(len(cases))[:MOST_POINTS]
    with drawing("Predicted against true", 4.6, 4.2) as axes:
        axes.scatter(cases.truth[rows], cases.answer[rows], s=14, alpha=0.6, linewidths=0, rasterized=len(rows) > 500)
        axes.axline((cases.truth.mean(),) * 2, slope=1, color=FAINT, linestyle="--", zorder=0)
        axes.set(xlabel="True", ylabel="Predicted")
    return axes.figure


def history_charts(history: pd.DataFrame, tasks: Sequence[str]) -> list[Any]:
    """Draw the losses, then each task's validation scores, by epoch, with a line for each fold."""
    panels = {"Loss": {"train_loss": "training", "val_loss": "validation"}}
    for task in tasks:
        panels[f"Validation: {shortened(task)}"] = {f"val_{task}_{key}": name for key, name in METRIC_NAMES.items()}
    keys = [key for key in ("repeat", "fold") if key in history]
    folds = [fold for _, fold in history.groupby(keys, dropna=False)] if keys else [history]
    figures = []
    for title, series in panels.items():
        if not (series := {key: name for key, name in series.items() if key in history and history[key].notna().any()}):
            continue
        with drawing(title, 3.7, 2.7) as axes:
            lines = {}
            for position, (column, name) in enumerate(series.items()):
                for fold in folds:
                    points = fold.groupby("epoch")[column].last().dropna()
                    style: dict[str, Any] = {"color": colour(position), "alpha": 1 if len(folds) == 1 else 0.6}
                    [lines[name]] = axes.plot(points.index, points, marker="." if len(points) < 30 else "", **style)
            axes.legend(list(lines.values()), list(lines))
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.set_xlabel("Epoch")
        figures.append(axes.figure)
    return figures
