"""What `zoo check` looks for in labels: conflicts at a label's own level, rare classes, and confounding with site."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from zoo.data.cohort import has_ids
from zoo.data.headings import SPELLINGS, column_key
from zoo.data.tables import numbers
from zoo.data.values import UNKNOWN_LIKE, class_key, distinct, plain, recoded
from zoo.errors import ZooError, listing
from zoo.evaluation.wording import counted
from zoo.spec import Level

MOST_CLASSES = 12
NO_LABEL = re.compile(r"x|y|width|height|mag(nification)?|objective(power)?|scanner|.*(notes?|comments?|sitecode)")
OF_THE_PATIENT = re.compile(r"idh[12]?(status|mutation)?|.*(codeletion|1p19q).*|sex|gender")
# A label belongs to the patient or slide if it differs within no more than this share of those with several rows.
MOST_EXCEPTIONS = 0.2
STRONG_ASSOCIATION, SIGNIFICANT = 0.4, 0.05


@dataclass
class Findings:
    """`problems` would stop a run or make it wrong. `warnings` are for the user to judge."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Label:
    """A value for each of the table's rows: categorical, or float. `level` is None where nothing states it."""

    name: str
    values: pd.Series
    level: Level | None = None

    @property
    def has_classes(self) -> bool:
        return isinstance(self.values.dtype, pd.CategoricalDtype)


def likely_labels(cohort: pd.DataFrame) -> tuple[list[Label], list[str]]:
    """Return the columns that could be labels, having a few classes or numbers, and the headings of the others."""
    labels, others = [], []
    for heading in (column for column in cohort.columns if column not in SPELLINGS):
        given = distinct(cohort[heading])
        spelt = {class_key(value): plain(value) for value in given if not UNKNOWN_LIKE.fullmatch(value)}
        label = None
        if len(spelt) > 1 and not NO_LABEL.fullmatch(column_key(heading)):
            values = recoded(cohort[heading], {value: spelt.get(class_key(value)) for value in given}.get)
            label = _as_label(heading, values)
        if label:
            labels.append(label)
        else:
            others.append(heading)
    return labels, others


def _as_label(heading: str, values: pd.Series) -> Label | None:
    count = len(values.cat.categories)
    repeats = count <= max(3, values.count() / 2)
    try:
        measured = numbers(values, "")
    except ZooError:
        return Label(heading, values) if count <= MOST_CLASSES and repeats else None
    # Grades and codes are small whole numbers; percentages and ages are not.
    is_code = count <= 2 or (count <= MOST_CLASSES and repeats and measured.dropna().isin(range(-2, 13)).all())
    return Label(heading, values if is_code else measured)


def units(cohort: pd.DataFrame) -> tuple[str, pd.Series]:
    """Return what a split keeps apart, and each row's id of it."""
    for column in ("patient", "slide"):
        if has_ids(cohort, column):
            return column, cohort[column]
    return "row", cohort.index.to_series()


def class_sizes(label: Label, cohort: pd.DataFrame) -> pd.Series:
    """Count the patients that have each class."""
    return units(cohort)[1].groupby(label.values, observed=False).nunique()


def describe(label: Label, cohort: pd.DataFrame) -> str:
    ids = units(cohort)[1]
    if label.has_classes:
        text = "; ".join(f"{name}: {count:,}" for name, count in class_sizes(label, cohort).items())
    else:
        low, middle, high = label.values.groupby(ids).median().quantile([0, 0.5, 1])
        text = "{:,g} to {:,g}, median {:,g}".format(*(float(f"{value:.3g}") for value in (low, high, middle)))
    missing = ids.nunique() - ids[label.values.notna()].nunique()
    return text + (f" (missing: {missing:,})" if missing else "")


def find_conflicts(labels: list[Label], cohort: pd.DataFrame, found: Findings) -> None:
    """Name the tiles, slides or patients whose rows disagree on a label that belongs to them."""
    ids = [column for column in ("name", "slide", "patient") if has_ids(cohort, column)]
    clashes: dict[str, dict[str, dict[str, str]]] = {column: {} for column in ids}
    for label in labels:
        for column in ids:
            rows = pd.DataFrame({"id": cohort[column], "value": label.values}).dropna()
            spans = rows.groupby("id")["value"].agg(["nunique", "size"])
            torn = spans.index[spans["nunique"] > 1]
            if len(torn) and (
                column == ids[0] or _belongs(label, column, len(torn), (spans["size"] > 1).sum(), ids[0])
            ):
                for id_, values in rows[rows["id"].isin(torn)].drop_duplicates().groupby("id")["value"]:
                    clashes[column].setdefault(str(id_), {})[label.name] = " or ".join(map(plain, values[:3]))
                break
    for column, torn_ids in clashes.items():
        if not torn_ids:
            continue
        unit = "tile" if column == "name" else column
        names = dict.fromkeys(name for said in torn_ids.values() for name in said)
        cases = (f"{id_} ({listing((f'{k}: {v}' for k, v in said.items()), 2)})" for id_, said in torn_ids.items())
        message = (
            f"Conflicting labels of {listing(names, 4)} within {counted(len(torn_ids), unit)}: {listing(cases, 5)}."
        )
        if column != ids[0]:
            found.problems.append(f"{message} Correct them or, if they may differ, state the task's level in a recipe.")
        elif (sample := _sample_id(cohort)) and not any(label.level for label in labels):
            found.warnings.append(f"{message} The rows differ in {sample}: keep one each, if you train on these.")
        else:
            found.problems.append(f"{message} Correct or remove the wrong rows.")


def _belongs(label: Label, column: str, torn: int, several: int, finest: str) -> bool:
    if label.level:
        return column == "slide" if label.level == "slide" else label.level == "patient"
    if OF_THE_PATIENT.fullmatch(column_key(label.name)):
        return True
    # Few patients may have a second slide, so two exceptions are allowed however few agree.
    return label.has_classes and torn <= max(MOST_EXCEPTIONS * several, 0 if finest == "name" else 2)


def _sample_id(cohort: pd.DataFrame) -> str | None:
    others = (column for column in cohort.columns if re.fullmatch("(sample|specimen)(id)?", column_key(column)))
    return next((column for column in others if cohort[column].is_unique), None)


def find_rare_classes(labels: list[Label], cohort: pd.DataFrame, least: int, messages: list[str]) -> None:
    rare = {}
    for label in (label for label in labels if label.has_classes):
        counts = class_sizes(label, cohort)
        if len(few := counts[counts < least]):
            rare[label.name] = listing((f"{name}: {count}" for name, count in few.items()), 4)
    if rare:
        messages.append(
            f"Classes too small to split, with fewer than {counted(least, units(cohort)[0])}: "
            f"{listing((f'{name} ({classes})' for name, classes in rare.items()), 6)}. Merge them, or leave them blank."
        )


def find_confounding(labels: list[Label], cohort: pd.DataFrame, found: Findings) -> None:
    """A network reads the site from stain and scanner, and so can score well on such a label without learning it."""
    if not has_ids(cohort, "site") or cohort["site"].nunique() < 2:
        return
    unit, ids = units(cohort)
    strong = []
    for label in labels:
        values = label.values
        if not label.has_classes:
            middle = values.median()
            values = (
                (values > middle).map({True: f"above {middle:.4g}", False: f"up to {middle:.4g}"}).where(values.notna())
            )
        cases = pd.DataFrame({"id": ids, "site": cohort["site"], "value": values}).dropna().drop_duplicates()
        table = pd.crosstab(cases["site"], cases["value"].astype(str))
        if (strength := association(table.to_numpy())) >= STRONG_ASSOCIATION:
            counts = table.to_numpy()
            excess = counts - np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
            site, value = np.unravel_index(excess.argmax(), counts.shape)
            here, elsewhere = counts[site], counts.sum(0) - counts[site]
            example = (
                f"{table.columns[value]} in {here[value]} of {here.sum()} {unit}s at {table.index[site]}, "
                f"and {elsewhere[value]} of {elsewhere.sum()} elsewhere"
            )
            strong.append((strength, label.name, example))
    if strong:
        strong.sort(reverse=True)
        found.warnings.append(
            f"Confounded with site: {listing((f'{name} (V = {strength:.2f})' for strength, name, _ in strong), 6)}. "
            f"{strong[0][1]} is {strong[0][2]}. A model may learn the site instead: test it with --split.by site."
        )


def association(counts: np.ndarray) -> float:
    """Return Cramér's V with Bergsma's correction, which many small sites do not inflate; 0 if it could be chance."""
    from scipy.special import chdtrc

    total, (rows, columns) = counts.sum(), counts.shape
    if min(rows, columns) < 2 or total <= max(rows, columns):
        return 0.0
    expected = np.outer(counts.sum(1), counts.sum(0)) / total
    chi2, freedom = ((counts - expected) ** 2 / expected).sum(), (rows - 1) * (columns - 1)
    if chdtrc(freedom, chi2) > SIGNIFICANT:
        return 0.0
    room = min(side - 1 - (side - 1) ** 2 / (total - 1) for side in counts.shape)
    return float(np.sqrt(np.clip((chi2 / total - freedom / (total - 1)) / room, 0, 1)))
