"""What `zoo check` looks for in slides. Each is opened, and one cell of it is decoded."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from zoo.errors import ZooError, listing
from zoo.evaluation.wording import counted
from zoo.parallel import ordered_map
from zoo.progress import track
from zoo.slides.annotations import read_annotations
from zoo.slides.formats import dicom_series, fingerprint
from zoo.slides.grid import lay_out
from zoo.slides.reader import NoPixelSize
from zoo.spec import TileSpec
from zoo.workflows.check_labels import Findings
from zoo.workflows.slide_list import ListedSlide, list_slides

COARSE_MPP = 5  # Past 2x, where no nucleus can be seen.
MOST_PATHS = 50


@dataclass
class _Seen:
    digest: str | None = None
    mpp: float | None = None
    classes: set[str] = field(default_factory=set)
    error: ZooError | OSError | None = None
    annotations_error: ZooError | OSError | None = None


def check_slides(cohort: pd.DataFrame, spec: TileSpec | None, found: Findings) -> list[str]:
    """Add the slides' problems to `found`, and return lines for the summary."""
    slides, faults = list_slides(cohort)
    found.problems += faults.values()
    copies, scales, classes = defaultdict(list), Counter[float](), Counter[str]()
    missing, unscaled = [], []
    results = track(ordered_map(lambda listed: _examine(listed, spec), slides), "Opening slides", len(slides))
    for seen, listed in zip(results, slides, strict=True):
        classes.update(seen.classes)
        if seen.digest:
            copies[seen.digest].append(listed.name)
        if seen.mpp:
            scales[float(f"{seen.mpp:.2g}")] += 1
        if not listed.path.exists():
            missing.append(listed.path)
        elif isinstance(seen.error, NoPixelSize):
            unscaled.append(listed.path)
        elif seen.error:
            found.problems.append(str(seen.error))
        if seen.annotations_error and str(seen.annotations_error) != str(seen.error):
            found.problems.append(str(seen.annotations_error))
    if missing:
        found.problems.append(_with_paths(missing, "missing. Paths count from the table's folder"))
    if unscaled:
        fix = "Give the microns per pixel in an mpp column (about 0.25 at 40x, 0.5 at 20x)"
        found.problems.append(_with_paths(unscaled, f"with no usable pixel size. {fix}"))
    for names in (names for names in copies.values() if len(names) > 1):
        found.problems.append(f"Duplicate slides: {listing(names)} are the same file, or copies. Keep one of them.")
    tallies = {
        "microns per pixel": [f"{mpp:g} ({count:,})" for mpp, count in sorted(scales.items())],
        "annotated class": [f"{name} ({count:,})" for name, count in sorted(classes.items())],
    }
    return [f"Slides by {title}: {listing(tally)}" for title, tally in tallies.items() if tally]


def _examine(listed: ListedSlide, spec: TileSpec | None) -> _Seen:
    seen = _Seen()
    try:
        if listed.path.is_file() and listed.path.stat().st_size:
            seen.digest = dicom_series(listed.path) or fingerprint(listed.path)
        with listed.open() as (slide, regions):
            seen.mpp, seen.classes = slide.mpp, {region.label for region in regions if region.label}
            slide.read(slide.size[0] // 2, slide.size[1] // 2, 1, 1)
            if spec and spec.mpp:
                lay_out(slide, spec)
            elif slide.mpp > COARSE_MPP:
                raise ZooError(
                    f"{listed.path} is too coarse to show nuclei, at {slide.mpp:.3g} microns per pixel. "
                    "Use a finer scan or, if that pixel size is wrong, give the right one in an mpp column."
                )
    except (ZooError, OSError) as error:
        seen.error = error
    if seen.mpp is None and listed.annotations:  # The slide's own fault may have hidden one here.
        try:
            read_annotations(listed.annotations)
        except (ZooError, OSError) as error:
            seen.annotations_error = error
    return seen


def _with_paths(paths: list[Path], cause: str) -> str:
    rest = [f"and {len(paths) - MOST_PATHS:,} more"] if len(paths) > MOST_PATHS else []
    return "\n  ".join([f"{counted(len(paths), 'slide')} {cause}:", *map(str, paths[:MOST_PATHS]), *rest])
