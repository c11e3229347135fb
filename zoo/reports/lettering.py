"""Text on pictures that Pillow draws: importing matplotlib alone would take longer than drawing them."""

import functools
import importlib.util
from pathlib import Path

from PIL import ImageDraw, ImageFont

INK, GREY, WARNING = (28, 32, 40), (105, 112, 124), (170, 70, 0)


@functools.cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has no µ and few accents."""
    matplotlib = importlib.util.find_spec("matplotlib")
    assert matplotlib and matplotlib.origin  # noqa: PT018
    return ImageFont.truetype(Path(matplotlib.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf", size_px)


def write_line(
    pen: ImageDraw.ImageDraw,
    at: tuple[float, float],
    text: str,
    size_px: int,
    room_px: int,
    colour: tuple[int, ...] = INK,
) -> None:
    """Write one line, centred on the height of `at`, and cut short where it has no room."""
    text = " ".join(text[:200].split())
    while _font(size_px).getlength(text) > room_px:
        text = text[:-2] + "…"
    pen.text(at, text, fill=colour, font=_font(size_px), anchor="lm")
