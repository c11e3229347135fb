"""The Hans rule, its markers and their thresholds."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

MARKERS = ("cd10", "bcl6", "mum1")
PAPER_THRESHOLDS = {"cd10": 13.0, "bcl6": 15.0, "mum1": 20.0}
PATHOLOGISTS_THRESHOLD = 30.0
SUBTYPES = ("non-GCB", "GCB")
CALLS = ("negative", "positive")

# IRF4 is MUM1's gene. A digit after the name makes another antigen, such as CD103.
_SPELLINGS = {
    "cd10": r"cd[-_ ]?10",
    "bcl6": r"bcl[-_ ]?6",
    "mum1": r"mum[-_ ]?1(?:\W{0,2}irf-?4)?|irf-?4(?:\W{0,2}mum-?1)?",
}
_PATTERNS = {marker: re.compile(rf"(?<![a-z])(?:{text})(?!\d)", re.IGNORECASE) for marker, text in _SPELLINGS.items()}


def find_marker(text: str) -> tuple[str | None, str]:
    """Return the one marker that a stain, column or file name mentions, and the text that is left without it."""
    found = [(marker, rest) for marker, pattern in _PATTERNS.items() if (rest := pattern.sub("", text, 1)) != text]
    return (found[0][0], found[0][1].strip("-_. ")) if len(found) == 1 else (None, text)


def apply_rule(calls: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return `subtype` and `rule`, the path to it, from each marker's nullable boolean calls.

    GCB is CD10+, or else BCL6+ and MUM1-. In three-valued logic a missing marker blocks the call only where it could
    change it: BCL6+ with MUM1- is GCB whatever CD10 is.
    """
    cd10, bcl6, mum1 = (calls[marker].astype("boolean") for marker in MARKERS)
    subtype = (cd10 | (bcl6 & ~mum1)).map(dict(enumerate(SUBTYPES)).get, na_action="ignore")
    signs = {m: calls[m].map({True: "+", False: "-"}).fillna(" missing").astype(str) for m in MARKERS}
    rule = "CD10" + signs["cd10"]
    past_cd10 = ~cd10.fillna(False)
    rule = rule.mask(past_cd10, rule + " > BCL6" + signs["bcl6"])
    rule = rule.mask(past_cd10 & bcl6.fillna(True), rule + " > MUM1" + signs["mum1"])
    return pd.DataFrame({"subtype": subtype.astype("string"), "rule": rule})


def roc_threshold(percent: np.ndarray, positive: np.ndarray) -> float | None:
    """Return the percentage with the best Youden index, or None where no cut does better than chance.

    The cut lies midway between two scores, so that it leans toward neither class. Of equal cuts, the middle one wins.
    """
    scores = np.unique(percent)
    if len(scores) < 2 or positive.all() or not positive.any():
        return None
    cuts = (scores[1:] + scores[:-1]) / 2
    missed, cleared = (
        np.searchsorted(np.sort(side), cuts) / len(side) for side in (percent[positive], percent[~positive])
    )
    youden = (cleared - missed).round(9)
    best = cuts[youden == youden.max()]
    return float(best[(len(best) - 1) // 2]) if youden.max() > 0 else None
