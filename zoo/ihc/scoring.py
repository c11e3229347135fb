"""`zoo ihc score`: the percentage of positive regions on each slide."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike, file_name, output_folder, remove, replacing
from zoo.ihc.blocks import Block, StainedSlide
from zoo.ihc.inputs import OVERLAY_ENDING, list_slides
from zoo.ihc.normalisation import STANDARD_COUNTERSTAIN
from zoo.ihc.outlines import Outlines
from zoo.ihc.overlay import Overlay
from zoo.ihc.spec import STAINING, RegionSpec
from zoo.images import encode
from zoo.predictions.marks import Marks
from zoo.predictions.table import MANIFEST, PLACE, PREDICTION_FILES, Predictions, write_predictions
from zoo.progress import say, track
from zoo.slides.reader import open_slide

if TYPE_CHECKING:
    from zoo.ihc.model import RegionModel

REPORT, OVERLAYS = "report.html", "overlays"
BY_DENSITY, BY_MODEL = "DAB optical density", "fitted region classifier"
SCORED, NO_TISSUE = "scored", "no tissue"
MOST_PICTURES, PICTURE_PX = 150, 400
FEW_REGIONS = 50
WORSE = "On held-out regions this model did worse than DAB optical density. Mark more slides, or score with no model."


@dataclass(frozen=True, eq=False)
class Scores:
    """`slides` has a row for every input, with its `percent_positive`, or a `status` that says why it has none."""

    folder: Path
    method: str
    slides: pd.DataFrame
    marks: Marks

    @property
    def failed(self) -> pd.DataFrame:
        return self.slides[~self.slides["status"].isin([SCORED, NO_TISSUE])]


def score(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    model: PathLike | None = None,
    mpp: float | None = None,
    region_um: float | None = None,
    dab_density: float | None = None,
) -> Scores:
    """Score slides, images, folders or a cohort table with a fitted `model` or, with none, by DAB optical density.

    A slide that cannot be read gets a status, and the others are still scored.
    """
    stated = {key: value for key, value in (("size_um", region_um), ("dab_density", dab_density)) if value is not None}
    if model is not None and stated:
        raise ZooError("A fitted model has its own region size and needs no DAB density. Leave those settings out.")
    slides, fitted = list_slides(inputs, mpp), _load(model)
    spec = fitted.settings.regions if fitted else RegionSpec(**stated)
    # With no model the "probability" is the stained share of a region's cells.
    task, method = (STAINING, BY_MODEL) if fitted else (replace(STAINING, threshold=spec.positive_share), BY_DENSITY)
    learnt = fitted.settings.marks if fitted else Marks()
    notes = ("The model was fitted on synthetic slides.",) * learnt.synthetic + tuple(
        n for n in learnt.notes if n == WORSE
    )
    marks = Marks(slides.attrs["synthetic"] or learnt.synthetic, notes=notes)
    with output_folder(out, "ihc score", (*PREDICTION_FILES, REPORT, OVERLAYS)) as folder:
        rows: list[dict[str, Any]] = []
        pictures: list[tuple[np.ndarray, str]] = []
        tables, errors = [], []
        with replacing(folder / OVERLAYS) as overlays:
            overlays.mkdir()
            for entry in track(slides.to_dict("records"), "Slides"):
                try:
                    with opened(entry, spec) as stained:
                        regions, overlay = _score_slide(stained, spec, fitted, task.threshold)
                except ZooError as error:
                    errors.append(error)
                    rows.append({"status": str(error)})
                    continue
                rows.append(tally := _tally(regions, task.threshold) | {"corrupt_blocks": stained.corrupt})
                tables.append(regions.assign(**{key: entry[key] for key in ("slide", "patient", "site")}))
                result = f"{tally['percent_positive']:.1f}% of {len(regions):,} regions" if len(regions) else NO_TISSUE
                picture = overlay.finish(f"{result}, by {method}" + ". SYNTHETIC" * marks.synthetic)
                (overlays / (file_name(entry["slide"], ".,()") + OVERLAY_ENDING)).write_bytes(encode(picture))
                if len(pictures) < MOST_PICTURES:
                    shrink = PICTURE_PX / max(picture.shape)
                    small = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
                    pictures.append((small, f"{entry['slide']}\n{result}"))
            if not tables:
                raise errors[0]
            remove(folder / MANIFEST)  # Old tables must not vouch for new overlays.
        table = _slide_table(slides, pd.DataFrame(rows), method, fitted)
        _write_report(folder / REPORT, table, pictures, spec, marks)
        tiles = pd.concat(tables, ignore_index=True)
        tiles["name"] = tiles["slide"] + "_" + tiles["x"].astype(str) + "_" + tiles["y"].astype(str)
        tiles[task.columns[0]] = 1 - tiles[task.columns[1]]
        checksum = fitted.checksum if fitted else ""
        write_predictions(folder, Predictions(tiles, (task,), checksum=checksum, marks=marks), slides=table)
    for failure in errors:
        say(f"Not scored: {failure}")
    return Scores(folder, method, table, marks)


@contextmanager
def opened(entry: dict[Any, Any], spec: RegionSpec, *, with_mask: bool = False) -> Iterator[StainedSlide]:
    """Open a row of `list_slides`."""
    annotations, mask = (None if pd.isna(entry[key]) else entry[key] for key in ("annotations", "mask"))
    with open_slide(entry["path"], entry["mpp"]) as slide:
        yield StainedSlide(slide, spec, Outlines(slide, annotations, mask if with_mask else None))


def _load(model: PathLike | None) -> "RegionModel | None":
    if model is None:
        return None
    from zoo.ihc.model import RegionModel  # Imports torch.

    return RegionModel.load(model)


def _score_slide(
    stained: StainedSlide, spec: RegionSpec, model: "RegionModel | None", threshold: float
) -> tuple[pd.DataFrame, Overlay]:
    overlay, reference = Overlay(stained), model.settings.reference if model else STANDARD_COUNTERSTAIN

    def measure(block: Block) -> np.ndarray:
        share = block.dab_share(spec, reference).round(5)
        positive = model.probability(block.patches()) if model else share
        overlay.paint(block, positive >= threshold)
        return np.column_stack([block.places, positive, share])

    values = np.concatenate([np.empty((0, 6)), *stained.map(measure, reference)])
    regions = pd.DataFrame(values, columns=[*PLACE, STAINING.columns[1], "dab_share"])
    return regions.astype(dict.fromkeys(PLACE, np.int32)), overlay


def _tally(regions: pd.DataFrame, threshold: float) -> dict[str, Any]:
    positive = regions[STAINING.columns[1]] >= threshold
    return {
        "percent_positive": round(100 * positive.mean(), 3),
        "positive_regions": int(positive.sum()),
        "regions": len(regions),
        "mean_dab_percent": round(100 * regions["dab_share"].mean(), 3),
        "status": SCORED if len(regions) else NO_TISSUE,
    }


def _slide_table(slides: pd.DataFrame, tallies: pd.DataFrame, method: str, model: "RegionModel | None") -> pd.DataFrame:
    """Carry along what `hans` needs: the thresholds that belong to these scores, and any pathologist's subtype."""
    counts = dict.fromkeys(("positive_regions", "regions", "corrupt_blocks"), "Int64")
    table = slides[["slide", "patient", "site", "stain"]].join(tallies.astype(counts)).assign(method=method)
    if model:
        table["threshold"] = table["stain"].str.lower().map(model.settings.thresholds).astype(float)
    return table.assign(**{"truth.subtype": slides["subtype"]}) if "subtype" in slides else table


def _write_report(
    path: Path, table: pd.DataFrame, pictures: list[tuple[np.ndarray, str]], spec: RegionSpec, marks: Marks
) -> None:
    from zoo.reports.page import Section, write_page

    method = table["method"].iloc[0]
    text = f"Method: {method}, on regions about {spec.size_um:g} µm across."
    if method == BY_DENSITY:
        text += (
            f" Nothing was fitted: a region is positive where DAB, from an optical density of {spec.dab_density:g}, "
            f"stains {spec.positive_share:.0%} or more of its cells' area."
        )
    few = int(table["regions"].between(1, FEW_REGIONS - 1).sum())
    cautions = (
        [f"Fewer than {FEW_REGIONS} regions make a coarse percentage, as on {few} of these slides."] if few else []
    )
    headings = {"slide": "Slide", "patient": "Patient", "stain": "Stain", "percent_positive": "Positive regions, %"}
    headings |= {"threshold": "Threshold, %", "regions": "Regions", "status": "Status"}
    shown = table.filter(list(headings)).dropna(axis=1, how="all").rename(columns=headings)
    sections = [
        Section("Positive regions", text, shown, cautions=cautions),
        Section(
            "Overlays",
            f"Red regions are positive and blue ones negative. {OVERLAYS}/ has each at full size.",
            pictures=pictures,
        ),
    ]
    write_page(path, "IHC scores", sections, marks)
