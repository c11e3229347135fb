"""The rule's subtypes beside the pathologists': agreement, Cohen's kappa and the paper's figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation.scores import headline, score
from zoo.ihc.rule import MARKERS, SUBTYPES
from zoo.predictions.table import Predictions
from zoo.spec import Task

SUBTYPE = Task("subtype", SUBTYPES, "patient")
COLOURS = {"GCB": "#0072b2", "non-GCB": "#d52814"}
# Which subtype each marker's negative and positive side ends in. None: go on to the next marker.
OUTCOMES = {"cd10": (None, "GCB"), "bcl6": ("non-GCB", None), "mum1": ("GCB", "non-GCB")}
MOST_LINES = 2000


def agreement(calls: pd.DataFrame) -> dict[str, Any] | None:
    """Compare `subtype` with `truth.subtype`, on the patients that have both. Intervals resample patients."""
    both = calls[["patient", SUBTYPE.name, SUBTYPE.truth]].dropna().astype(str)
    if both.empty:
        return None
    certain = {
        column: (both[SUBTYPE.name] == name).astype(float)
        for name, column in zip(SUBTYPES, SUBTYPE.columns, strict=True)
    }
    metrics = score(Predictions(both.assign(name=both["patient"], **certain), (SUBTYPE,)))
    return {
        "patients": len(both),
        "agreeing": int((both[SUBTYPE.name] == both[SUBTYPE.truth]).sum()),
        "agreement": headline(metrics, SUBTYPE.name, "accuracy"),
        "kappa": headline(metrics, SUBTYPE.name, "kappa"),
    }


def draw_rule(percent: pd.DataFrame, positive: pd.DataFrame, truth: pd.Series, thresholds: Mapping[str, float]) -> Any:
    """Draw an axis for each marker, shaded by what the rule decides there, and a line for each patient.

    A line has the colour of the pathologist's subtype, and ends at the marker that decides it. A marker given as a
    call has no percentage, so its lines are spread over the middle of their side.
    """
    from matplotlib.lines import Line2D

    from zoo.reports.figures import drawing

    spread, jitter = np.random.default_rng(0).uniform((0.2, -0.1), (0.8, 0.1), (len(percent), 2)).T
    heights, labels, undecided = [], [], np.ones(len(percent), bool)
    with drawing("The Hans rule, and the pathologists' subtypes", 7.4, 4.4) as axes:
        for place, marker in enumerate(MARKERS):
            calls, measured = positive[marker], percent[marker].notna()
            cut = thresholds[marker] if measured.any() else 50
            _shade(axes, place, cut, OUTCOMES[marker])
            within_side = np.where(calls.fillna(False), cut + spread * (100 - cut), spread * cut)
            heights.append(percent[marker].where(measured, within_side).where(calls.notna() & undecided))
            undecided &= calls.eq(OUTCOMES[marker][1] is None).fillna(True).to_numpy(bool)
            label = f"positive from {cut:.3g}%" if measured.any() else "positive above the line"
            labels.append(
                f"{marker.upper()}\n{label}" + "\n(calls: any height)" * bool((calls.notna() & ~measured).any())
            )
        for subtype, colour in COLOURS.items():
            if len(rows := np.flatnonzero(truth.eq(subtype).fillna(False))[:MOST_LINES]):
                across, up = np.arange(3)[:, None] + jitter[rows], np.array(heights, float)[:, rows]
                axes.plot(across, up, "o-", color=colour, lw=0.7, ms=3, alpha=0.6)
        keys = [Line2D([], [], color=colour, marker="o", ms=3) for colour in COLOURS.values()]
        names = [f"Pathologist: {name}" for name in COLOURS]
        axes.legend(keys, names, loc="lower right", bbox_to_anchor=(1, -0.27), ncols=2)
        axes.set_xticks(range(3), labels)
        axes.set(xlim=(-0.3, 2.3), ylim=(-9, 109), ylabel="Positive, %")
    return axes.figure


def _shade(axes: Any, place: int, cut: float, outcomes: tuple[str | None, str | None]) -> None:
    edges = place - 0.13, place + 0.13
    for outcome, span, label_height in zip(outcomes, ((0, cut), (cut, 100)), (-5, 104), strict=True):
        colour = COLOURS.get(outcome or "", "grey")
        axes.fill_between(edges, *span, color=colour, alpha=0.2, lw=0)
        axes.text(place, label_height, outcome or "go on", color=colour, ha="center", va="center", weight="bold")
    axes.hlines(cut, *edges, color="black")
