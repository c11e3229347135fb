"""An offline HTML page made of sections. All text is escaped, and the page may load and run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from zoo import __version__
from zoo.evaluation.wording import number_text, spread_text
from zoo.files import PathLike, write_text
from zoo.predictions.marks import Marks
from zoo.reports.figures import data_uri


@dataclass(frozen=True, eq=False)
class Section:
    """Part of a page. A blank line in `text` starts a paragraph; a `minor` section sits under the one before.

    `figure` is a matplotlib figure, RGB pixels, a data URI, or a list of these. A cell of `table` may be an estimate
    (a dict with value, low and high), and so may each of the `headlines`. `pictures` are (pixels, caption); `tabs`
    are figures of which the reader picks one.
    """

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    figure: Any = None
    pictures: Sequence[tuple[np.ndarray, str]] = ()
    headlines: Sequence[tuple[str, dict[str, Any]]] = ()
    tabs: Sequence[tuple[str, Any]] = ()
    cautions: Sequence[str] = ()
    minor: bool = False


def write_page(
    path: PathLike, title: str, sections: Sequence[Section], marks: Marks | None = None, *, subtitle: str | None = None
) -> None:
    """Write one file that needs no network. The marks' cautions stay in view as the page scrolls."""
    marks = marks or Marks()
    subtitle = marks.source if subtitle is None else subtitle
    page = _templates().get_template("page.html")
    html = page.render(title=title, subtitle=subtitle, sections=sections, marks=marks, version=__version__)
    write_text(Path(path), html)


def cell(value: Any) -> tuple[str, str]:
    """Return a table cell's text, and the interval to show beside it."""
    if isinstance(value, dict):
        signed = "p" in value  # A paired difference.
        return number_text(value["value"], signed), spread_text(value, signed)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no", ""
    if isinstance(value, int | np.integer):
        return f"{value:,}", ""
    if pd.isna(value) is True:
        return "", ""
    if isinstance(value, float | np.floating):
        return f"{value:.1e}" if 0 < abs(float(value)) < 0.001 else number_text(float(value)), ""
    return str(value), ""


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo.reports"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"cell": cell, "uri": _uri, "figures": _figures, "rows": _rows}
    return templates


def _uri(figure: Any) -> str:
    return figure if isinstance(figure, str) else data_uri(figure)


def _figures(figure: Any) -> list[Any]:
    return [] if figure is None else list(figure) if isinstance(figure, list | tuple) else [figure]


def _rows(table: pd.DataFrame) -> list[tuple[Any, ...]]:
    return list(table.itertuples(index=False, name=None))
