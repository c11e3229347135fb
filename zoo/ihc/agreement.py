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

    from zoo.reports.figures import FAINT, INK, drawing

    spread = np.random.default_rng(0).uniform(0.3, 0.7, len(percent))
    heights, undecided = [], pd.Series(True, percent.index)
    with drawing("The Hans rule, and the pathologists' subtypes", 7.4, 4.4) as axes:
        labels = []
        for place, marker in enumerate(MARKERS):
            cut, calls = thresholds[marker], positive[marker]
            for outcome, low, high in zip(OUTCOMES[marker], (0, cut), (cut, 100), strict=True):
                axes.fill_between(
                    [place - 0.13, place + 0.13],
                    low,
                    high,
                    color=COLOURS.get(outcome or "", FAINT),
                    alpha=0.22 if outcome else 0.5,
                    lw=0,
                )
                if outcome:
                    side = {"ha": "right", "x": place - 0.15} if place < 2 else {"ha": "left", "x": place + 0.15}
                    axes.text(
                        y=(low + high) / 2,
                        s=outcome,
                        color=COLOURS[outcome],
                        va="center",
                        weight="bold",
                        zorder=4,
                        bbox={"fc": "white", "lw": 0, "pad": 1},
                        **side,
                    )
            axes.hlines(cut, place - 0.13, place + 0.13, color=INK)
            within_side = np.where(calls.fillna(False), cut + spread * (100 - cut), spread * cut)
            heights.append(
                percent[marker].fillna(pd.Series(within_side, percent.index)).where(calls.notna() & undecided)
            )
            undecided &= calls.eq(OUTCOMES[marker][1] is None).fillna(True).astype(bool)
            as_calls = (percent[marker].isna() & calls.notna()).any()
            labels.append(f"{marker.upper()}\npositive from {cut:.3g}%" + "\n(calls: height arbitrary)" * int(as_calls))
        for subtype, colour in COLOURS.items():
            rows = np.flatnonzero(truth.eq(subtype).fillna(False))[:MOST_LINES]
            across = np.arange(3)[:, None] + np.random.default_rng(len(subtype)).uniform(-0.1, 0.1, len(rows))
            if len(rows):
                axes.plot(across, np.array(heights, float)[:, rows], "o-", color=colour, lw=0.7, ms=3, alpha=0.6)
        keys = [Line2D([], [], color=colour, marker="o", ms=3) for colour in COLOURS.values()]
        axes.legend(
            keys, [f"Pathologist: {name}" for name in COLOURS], loc="lower right", bbox_to_anchor=(1, -0.3), ncols=2
        )
        axes.set_xticks(range(3), labels)
        axes.set(xlim=(-0.45, 2.5), ylim=(-3, 103), ylabel="Positive, %")
    return axes.figure
