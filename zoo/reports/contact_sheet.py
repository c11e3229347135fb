"""What `zoo tile` kept: a row for each slide, with its tiles marked on its thumbnail and a sample of them."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from zoo.files import replacing
from zoo.images import decode, encode, resize
from zoo.reports.heatmap import footprint
from zoo.reports.lettering import GREY, WARNING, write_line

SHEETS = "contact-sheet-*.jpg"
SAMPLES = 8
SLIDES_PER_SHEET = 40
SIDE_PX, THUMBNAIL_PX, GAP_PX, CAPTION_PX, HEADER_PX = 144, 288, 6, 34, 56
STRIP_PX = THUMBNAIL_PX + SAMPLES * (GAP_PX + SIDE_PX)
KEPT = (0, 150, 70)


def draw_strip(thumbnail: np.ndarray, size: tuple[int, int], boxes: np.ndarray, samples: Sequence[np.ndarray]) -> bytes:
    """Return one slide's row as a JPEG. `size` and `boxes` (x, y, width, height) are level-0 pixels."""
    zoom = min(THUMBNAIL_PX / size[0], SIDE_PX / size[1])
    height, width = max(1, round(size[1] * zoom)), max(1, round(size[0] * zoom))
    small = cv2.resize(thumbnail, (width, height), interpolation=cv2.INTER_AREA)
    kept = footprint(boxes, size, (height, width)).view(np.uint8)
    small[kept > cv2.erode(kept, np.ones((3, 3)), borderValue=0)] = KEPT
    strip = np.full((SIDE_PX, STRIP_PX, 3), 255, np.uint8)
    strip[:height, :width] = small
    for number, tile in enumerate(samples[:SAMPLES]):
        left = THUMBNAIL_PX + GAP_PX + number * (GAP_PX + SIDE_PX)
        strip[:, left : left + SIDE_PX] = resize(tile, SIDE_PX)
    return encode(strip)


def write_sheet(path: Path, title: str, rows: Sequence[tuple[str, str, bytes]], synthetic: bool) -> None:
    """Write one sheet from each slide's name, a remark and its strip."""
    margin, pitch = 24, CAPTION_PX + SIDE_PX + GAP_PX
    remark_at = STRIP_PX - 3 * SIDE_PX - 2 * GAP_PX
    sheet = Image.new("RGB", (STRIP_PX + 2 * margin, HEADER_PX + pitch * len(rows) + margin), "white")
    pen = ImageDraw.Draw(sheet)
    write_line(pen, (margin, 32), title, 22, STRIP_PX - 200)
    if synthetic:
        write_line(pen, (margin + STRIP_PX - 170, 32), "Synthetic data", 22, 200, WARNING)
    for number, (name, remark, strip) in enumerate(rows):
        top = HEADER_PX + number * pitch + CAPTION_PX
        write_line(pen, (margin, top - 14), name, 15, remark_at - 20)
        write_line(pen, (margin + remark_at, top - 14), remark, 15, STRIP_PX - remark_at, GREY)
        sheet.paste(Image.fromarray(decode(strip)), (margin, top))
    with replacing(path) as draft:
        draft.write_bytes(encode(np.asarray(sheet), quality=85))
