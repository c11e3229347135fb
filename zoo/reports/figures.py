"""One style for every figure, and pictures as data URIs, so that a page is a single file.

Figures are made without pyplot: nothing opens a window or changes the host's backend.
"""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from zoo.images import encode
from zoo.predictions.colours import DISTINCT

INK, MUTED, FAINT = "#1d2433", "#5d6778", "#d9dee7"
COLOURS = tuple(f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in DISTINCT)
STYLE: dict[Any, Any] = {
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "zoo",
    "text.color": INK,
    "text.parse_math": False,  # A class may be named with dollar signs.
    "xtick.color": MUTED,
    "ytick.color": MUTED,
}


@contextmanager
def drawing(title: str = "", width_in: float = 3.7, height_in: float = 3.4) -> Iterator[Axes]:
    """Yield the axes of a new figure in the shared style. Pass `axes.figure` to a `Section`."""
    with matplotlib.rc_context(STYLE):
        axes = Figure((width_in, height_in)).add_subplot()
        axes.set_title(title)
        yield axes


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def shortened(name: object, most: int = 28) -> str:
    """Fit a user's name into a figure, less the control characters that SVG cannot hold."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def data_uri(picture: Any) -> str:
    """Return a matplotlib figure as SVG, or RGB uint8 pixels as JPEG, ready for an `img` element."""
    if isinstance(picture, np.ndarray):
        return "data:image/jpeg;base64," + base64.b64encode(encode(picture)).decode()
    drawn = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        picture.savefig(drawn, format="svg", dpi=160, bbox_inches="tight", metadata=metadata)
    return "data:image/svg+xml;base64," + base64.b64encode(drawn.getvalue()).decode()
