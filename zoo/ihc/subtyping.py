"""`zoo ihc hans`: GCB or non-GCB for each patient of a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.cohort import cohort_column, read_cohort
from zoo.data.join import folded, join, one_spelling
from zoo.data.tables import TEXT, numbers
from zoo.errors import ZooError, listing, suggestion
from zoo.evaluation.wording import estimate_text
from zoo.files import PathLike, remove, replacing
from zoo.ihc.agreement import SUBTYPE, agreement, draw_rule
from zoo.ihc.readings import UNITS, Readings, marker_column, per_patient, read_marker, read_subtypes, subtype_column
from zoo.ihc.rule import MARKERS, PAPER_THRESHOLDS, SUBTYPES, apply_rule, find_marker
from zoo.predictions.marks import Marks
from zoo.predictions.spreadsheet import write_csv
from zoo.predictions.table import FORMAT_VERSION, MANIFEST, read_versioned
from zoo.progress import quiet
from zoo.synthetic.tissue import MARKER

ADDED = ("subtype", "rule")


@dataclass(frozen=True, eq=False)
class Subtypes:
    """The table that was written, and how it was read. `complete` is the agreement where no marker is missing."""

    table: pd.DataFrame
    thresholds: dict[str, float]
    notes: list[str]
    agreement: dict[str, Any] | None
    complete: dict[str, Any] | None
    marks: Marks

    def summary(self) -> str:
        subtypes = self.table["subtype"]
        counts = ", ".join(f"{(subtypes == name).sum():,} {name}" for name in SUBTYPES[::-1])
        lines = [*self.notes, f"Subtypes: {counts}, {subtypes.isna().sum():,} with no call."]
        for scores, which in ((self.agreement, "patients"), (self.complete, "patients with all three markers")):
            if scores and (scores is self.agreement or scores != self.agreement):
                lines.append(
                    f"Agreement with the pathologists: {scores['agreeing']:,} of {scores['patients']:,} {which}, "
                    f"{estimate_text(scores['agreement'])}; Cohen's kappa {estimate_text(scores['kappa'])}."
                )
        return "\n".join(lines + ["The 95% intervals resample patients."] * bool(self.agreement) + self.marks.cautions)


def hans(
    table: PathLike,
    out: PathLike,
    *,
    thresholds: float | Mapping[str, float] | None = None,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    truth: PathLike | None = None,
) -> Subtypes:
    """Add `subtype` and `rule` to a table of patients, or to what `score` wrote, and write it to the CSV file `out`.

    A marker is positive from its threshold in percent: the one given, else a fitted model's, else the paper's.
    `columns` maps patient, cd10, bcl6, mum1 and subtype to the table's headings. The pathologists' subtypes come from
    that column, or from the table `truth`; with them, a page and a figure are written beside `out`.
    """
    path, out = Path(table) / "slides.csv" if Path(table).is_dir() else Path(table), Path(out)
    page, picture = out.with_suffix(".agreement.html"), out.with_suffix(".agreement.png")
    _check_out(out, [page, picture], [path, *([Path(truth)] if truth else [])])
    given = dict.fromkeys(MARKERS, thresholds) if isinstance(thresholds, int | float) else _by_name(thresholds, MARKERS)
    columns, units = _by_name(columns, ("patient", *MARKERS, "subtype")), _by_name(units, MARKERS)
    if not all(0 < value <= 100 for value in given.values()) or not set(units.values()) <= set(UNITS):
        raise ZooError(f"A threshold is a percentage above 0 and up to 100, and a unit is one of {listing(UNITS)}.")
    frame = _with_patients(path, columns)
    fitted: dict[str, float] = {}
    if {"stain", "percent_positive"} <= set(frame.columns):
        frame, fitted = _from_scores(frame, path)
        units = dict.fromkeys(MARKERS, "percent")
    if set(ADDED) <= set(frame.columns):  # An earlier result, whose subtypes are no pathologist's.
        frame = frame.drop(columns=list(ADDED))
    cuts = PAPER_THRESHOLDS | fitted | given
    readings = {marker: _read(frame, marker, columns, cuts[marker], units.get(marker), path) for marker in MARKERS}
    if all(reading.calls.isna().all() for reading in readings.values()):
        raise ZooError(f"{path} has no value for CD10, BCL6 or MUM1. Fill them in, or name another table.")
    source = dict.fromkeys(MARKERS, "the paper's") | dict.fromkeys(fitted, "fitted") | dict.fromkeys(given, "as given")
    notes = [
        f"{marker.upper()}: read as {reading.read_as}"
        + (f", positive from {cuts[marker]:.4g}% ({source[marker]})." if reading.read_as == "percent" else ".")
        for marker, reading in readings.items()
    ]
    positive = pd.DataFrame({marker: reading.calls for marker, reading in readings.items()})
    known = _known_subtypes(frame, path, columns, Path(truth) if truth else None, notes)
    frame = frame.rename(columns={name: f"{name} (input)" for name in ADDED})
    calls = frame.drop(columns=SUBTYPE.truth, errors="ignore").join(apply_rule(positive))
    overall = complete = None
    if known is not None:
        calls[SUBTYPE.truth] = known
        if (twice := folded(calls["patient"]).duplicated()).any():
            raise ZooError(f"{path} has several rows for {listing(calls['patient'][twice], 5)}. Keep one a patient.")
        overall, complete = agreement(calls), agreement(calls[positive.notna().all(axis=1)])
    result = Subtypes(calls, cuts, notes, overall, complete, _marks(path))
    write_csv(out, calls)
    remove(page)
    remove(picture)
    if overall:
        percent = pd.DataFrame({marker: reading.percent for marker, reading in readings.items()})
        _write_agreement(page, picture, result, draw_rule(percent, positive, calls[SUBTYPE.truth], cuts))
    return result


def patient_percents(slides: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each patient and a column for each marker. Several slides of one marker pool their regions."""
    groups = slides.groupby(["patient", slides["stain"].str.lower()])[["positive_regions", "regions"]].sum()
    percent = (100 * groups["positive_regions"] / groups["regions"].where(groups["regions"] > 0)).astype(float)
    return percent.unstack().reindex(index=slides["patient"].dropna().unique(), columns=list(MARKERS)).round(6)


def _by_name(settings: Mapping[str, Any] | None, names: tuple[str, ...]) -> dict[str, Any]:
    found = {find_marker(key)[0] or key.lower(): value for key, value in (settings or {}).items()}
    if unknown := sorted(set(found) - set(names)):
        raise ZooError(f"There is no setting for {unknown[0]}. {suggestion(unknown[0], names)}")
    return found


def _check_out(out: Path, beside: list[Path], inputs: list[Path]) -> None:
    if out.is_dir() or out.suffix.lower() != ".csv" or any(out.resolve() == path.resolve() for path in inputs):
        raise ZooError(f"Name a .csv file for the result, and not an input: {out} will not do.")
    if out.is_file():
        with out.open("rb") as file:
            if file.readline().rstrip().endswith((b",subtype,rule", b",subtype,rule,truth.subtype")):
                return
    if taken := [path for path in (out, *beside) if path.exists()]:
        raise ZooError(f"{taken[0]} exists, and zoo ihc hans did not make it. Name another file.")


def _mapped(frame: pd.DataFrame, name: str, path: Path) -> str:
    if (column := cohort_column(frame, name)) is None:
        raise ZooError(f"{path} has no column {name}. {suggestion(name, frame.columns)}")
    return column


def _with_patients(path: Path, columns: Mapping[str, str]) -> pd.DataFrame:
    frame = read_cohort(path)
    if "patient" in columns and (column := _mapped(frame, columns["patient"], path)) != "patient":
        frame = frame.rename(columns={"patient": "patient (input)", column: "patient"})
    if "patient" not in frame:
        raise ZooError(f"{path} has no patient column. Name it with --column patient=HEADING.")
    return frame


def _from_scores(slides: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, dict[str, float]]:
    """Turn a row for each slide into one for each patient, and return any fitted thresholds too."""
    markers = slides["stain"].map(lambda text: find_marker(text)[0], na_action="ignore").astype("string")
    if markers.isna().all() or slides["patient"][markers.notna()].isna().any():
        raise ZooError(
            f"{path} does not say whose CD10, BCL6 or MUM1 each slide is. Fill in its patient and stain columns, or "
            "score a table with the columns path, patient and stain."
        )
    slides = slides.assign(stain=markers, patient=one_spelling(slides["patient"]))
    regions = numbers(slides["regions"], path) if "regions" in slides else slides["percent_positive"].notna() * 1.0
    counted = "positive_regions" in slides and "regions" in slides
    positive = (
        numbers(slides["positive_regions"], path)
        if counted
        else numbers(slides["percent_positive"], path) * regions / 100
    )
    frame = patient_percents(slides.assign(regions=regions, positive_regions=positive))
    if column := subtype_column(slides):
        frame[SUBTYPE.truth] = per_patient(read_subtypes(slides[column], str(path)), slides["patient"], str(path))
    cuts = (
        numbers(slides["threshold"], path).groupby(markers).agg(["min", "max"]).dropna()
        if "threshold" in slides
        else None
    )
    if cuts is not None and (cuts["min"] != cuts["max"]).any():
        raise ZooError(f"{path} mixes the thresholds of several models. Apply the rule to each model's scores apart.")
    return frame.rename_axis(index="patient", columns=None).reset_index(), {} if cuts is None else cuts["min"].to_dict()


def _read(
    frame: pd.DataFrame, marker: str, columns: Mapping[str, str], cut: float, unit: str | None, path: Path
) -> Readings:
    column = _mapped(frame, columns[marker], path) if marker in columns else marker_column(frame, marker, str(path))
    if column is None:
        raise ZooError(
            f"{path} has no column for {marker.upper()}, among {listing(frame.columns)}. Name it with "
            f"--column {marker}=HEADING, or add an empty one."
        )
    return read_marker(frame[column], cut, str(path), unit)


def _known_subtypes(
    frame: pd.DataFrame, path: Path, columns: Mapping[str, str], truth: Path | None, notes: list[str]
) -> pd.Series | None:
    if frame["patient"].isna().any():
        raise ZooError(f"{path} has rows with no patient: {frame['patient'].isna().sum()}. Name each, or remove them.")
    table, origin = (read_cohort(truth), truth) if truth else (frame, path)
    column = _mapped(table, columns["subtype"], origin) if "subtype" in columns else subtype_column(table)
    if truth and (column is None or "patient" not in table):
        raise ZooError(f"{truth} needs the columns patient and subtype. Name the latter with --column subtype=HEADING.")
    if column is None:
        return None
    subtypes = read_subtypes(table[column], str(origin))
    coded = table[column].isin(["0", "1", "0.0", "1.0"]).any()
    notes.append(f"Pathologists' subtypes: column {column}" + (", with 1 as GCB." if coded else "."))
    if not truth:
        return frame["patient"].map(per_patient(subtypes, table["patient"], str(origin))).astype("string")
    stated = per_patient(subtypes, one_spelling(table["patient"]), str(origin))
    stated = stated.rename(SUBTYPE.truth).rename_axis("patient").reset_index().astype(TEXT)
    try:
        with quiet():
            known = join(frame[["patient"]].astype(TEXT), stated)[SUBTYPE.truth].astype("string")
    except ZooError as error:
        raise ZooError(f"{truth} cannot be paired with the patients of {path}. Spell their ids alike.") from error
    if known.isna().any():
        notes.append(f"{truth} has no subtype for {listing(frame['patient'][known.isna()], 5)}.")
    return known


def _marks(path: Path) -> Marks:
    manifest = path.with_name(MANIFEST)
    stated = manifest.is_file() and read_versioned(manifest, FORMAT_VERSION).get("marks", {}).get("synthetic")
    return Marks(synthetic=bool(stated) or path.with_name(MARKER).is_file())


def _write_agreement(page: Path, picture: Path, result: Subtypes, figure: Any) -> None:
    from zoo.reports.page import Section, write_page

    assert result.agreement
    if result.marks.synthetic:
        figure.axes[0].set_title("Synthetic data", loc="right")
    with replacing(picture) as draft:
        figure.savefig(draft, dpi=160, bbox_inches="tight")
    table = result.table
    differing = table[(table["subtype"] != table[SUBTYPE.truth]).fillna(False)]
    headings = {"patient": "Patient", "rule": "Path", "subtype": "Rule", SUBTYPE.truth: "Pathologist"}
    headlines = [("Agreement", result.agreement["agreement"]), ("Cohen's kappa", result.agreement["kappa"])]
    sections = [Section("Agreement", result.summary().replace("\n", "\n\n"), figure=figure, headlines=headlines)]
    if len(differing):
        sections.append(Section("Where they differ", table=differing[list(headings)].rename(columns=headings)))
    write_page(page, "Hans subtypes", sections, result.marks)
