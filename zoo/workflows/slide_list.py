"""The slides that a cohort table lists, as `zoo check` and `zoo tile` both read them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zoo.data.join import folded
from zoo.errors import listing
from zoo.slides.annotations import Region, regions_on
from zoo.slides.reader import Slide, open_slide


@dataclass(frozen=True)
class ListedSlide:
    name: str
    path: Path
    mpp: float | None
    annotations: Path | None

    @contextmanager
    def open(self) -> Iterator[tuple[Slide, list[Region]]]:
        """Yield the slide, and the regions drawn on it, if any."""
        with open_slide(self.path, self.mpp) as slide:
            yield slide, regions_on(slide, self.annotations) if self.annotations else []


def list_slides(cohort: pd.DataFrame) -> tuple[list[ListedSlide], dict[str, str]]:
    """Return the slides of a table that `with_slide_names` gave, and what is wrong with the rows of the others."""
    slides, faults = [], {}
    rows = cohort.reindex(columns=["slide", "path", "mpp", "annotations"]).dropna(subset="slide")
    said: dict[str, list[tuple]] = {}
    for key, row in zip(folded(rows["slide"]), rows.itertuples(index=False), strict=True):
        said.setdefault(key, []).append(row)
    for same in said.values():
        names, paths, mpps, outlines = (
            sorted({v for v in column if pd.notna(v)}) for column in zip(*same, strict=True)
        )
        name = names[0]
        if not paths:
            faults[name] = f"Slide {name} has no path. Add it to the table, or remove the row."
        elif clash := next((values for values in (paths, mpps, outlines) if len(values) > 1), None):
            faults[name] = (
                f"Slide {name} is listed with {listing(clash, 3)}. Correct the rows or, if these are different slides, "
                "give each its own id in a slide column."
            )
        else:
            mpp, outline = float(mpps[0]) if mpps else None, Path(outlines[0]) if outlines else None
            slides.append(ListedSlide(name, Path(paths[0]), mpp, outline))
    return slides, faults
