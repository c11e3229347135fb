"""Write pyramids in Aperio's layout, so that the demo, tests and benchmarks read real files with known contents."""

import hashlib
import io
import zlib
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Literal

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from zoo.files import PathLike, replacing
from zoo.parallel import ordered_map

Codec = Literal["jpeg", "jpeg-ycbcr", "jpeg2000", "deflate"]
Render = Callable[[int, int, int, int], np.ndarray | None]

GLASS = 243
_JPEG2000_DB = 40  # About as many bytes for synthetic tissue as Aperio's quality of 70 takes for real.
_TIFF_COMPRESSION = {"jpeg": 7, "jpeg-ycbcr": 7, "jpeg2000": 33005, "deflate": 8}
_TABLES_ONLY, _WITHOUT_TABLES = 1, 2  # Pillow's JPEG stream types.


def write_slide(
    path: PathLike,
    pixels: np.ndarray | Render,
    size: tuple[int, int] | None = None,
    mpp: float | None = 0.5,
    codec: Codec = "jpeg",
    downsamples: Sequence[int] = (1, 4, 16),
    *,
    tile_px: int = 256,
    quality: int = 85,
    icc_profile: bytes | None = None,
) -> Path:
    """Write a slide from an RGB array, or from `render(x, y, width, height)` and a `size` of (width, height).

    `render` is called from several threads, once for each part of level 0, and may return None for bare glass.
    `jpeg` is RGB with shared tables, as Aperio's older scanners write it; `deflate` is lossless. With `mpp` None the
    file states no pixel size. Each downsample divides the last, and level sizes are rounded down, as in real files.
    """
    if isinstance(pixels, np.ndarray):
        size = pixels.shape[1], pixels.shape[0]
    if size is None:
        raise ValueError("A render function needs a size.")
    width, height = size
    downsamples = [d for d in downsamples if min(size) >= d]
    part_px = tile_px * downsamples[-1] * max(1, 4 // downsamples[-1])
    seen: dict[bytes, bytes] = {}

    def encode(tile: np.ndarray) -> bytes:
        """Glass and patterns repeat, and JPEG 2000 is slow to encode."""
        if (key := hashlib.sha256(tile.data).digest()) not in seen:
            seen[key] = _encode(tile, codec, quality)
        return seen[key]

    def encode_part(corner: tuple[int, int]) -> dict[tuple[int, int, int], bytes]:
        y, x = corner
        w, h = min(part_px, width - x), min(part_px, height - y)
        part = pixels[y : y + h, x : x + w] if isinstance(pixels, np.ndarray) else pixels(x, y, w, h)
        tiles = {}
        for d in downsamples if part is not None else ():
            assert part is not None
            if h < d or w < d:
                continue
            level = cv2.resize(part[: h // d * d, : w // d * d], (w // d, h // d), interpolation=cv2.INTER_AREA)
            for top, left in product(range(0, h // d, tile_px), range(0, w // d, tile_px)):
                tile = level[top : top + tile_px, left : left + tile_px]
                tile = cv2.copyMakeBorder(
                    tile, 0, tile_px - len(tile), 0, tile_px - tile.shape[1], cv2.BORDER_REPLICATE
                )
                tiles[d, y // d + top, x // d + left] = encode(tile)
        return tiles

    blank = encode(np.full((tile_px, tile_px, 3), GLASS, np.uint8))
    encoded: dict[tuple[int, int, int], bytes] = {}
    for tiles in ordered_map(encode_part, product(range(0, height, part_px), range(0, width, part_px))):
        encoded |= tiles

    description = f"Aperio Image Library (synthetic)\n{width}x{height}" + (f"|MPP = {mpp}" if mpp is not None else "")
    tables = _jpeg(np.zeros((8, 8, 3), np.uint8), codec, quality, _TABLES_ONLY) if codec == "jpeg" else None
    with replacing(Path(path)) as draft, tifffile.TiffWriter(draft, bigtiff=width * height > 2**31) as tiff:
        for d in downsamples:
            corners = product(range(0, height // d, tile_px), range(0, width // d, tile_px))
            tiff.write(
                (encoded.get((d, *corner), blank) for corner in corners),
                shape=(height // d, width // d, 3),
                dtype=np.uint8,
                tile=(tile_px, tile_px),
                compression=_TIFF_COMPRESSION[codec],
                compressionargs={"outcolorspace": "rgb"} if codec == "jpeg" else None,
                photometric="ycbcr" if codec == "jpeg-ycbcr" else "rgb",
                subsampling=(2, 2) if codec == "jpeg-ycbcr" else None,
                jpegtables=tables,
                iccprofile=icc_profile,
                description=description,
                metadata=None,
            )
    return Path(path)


def _encode(tile: np.ndarray, codec: Codec, quality: int) -> bytes:
    if codec == "deflate":
        return zlib.compress(tile.tobytes(), 1)
    if codec != "jpeg2000":
        return _jpeg(tile, codec, quality, _WITHOUT_TABLES if codec == "jpeg" else 0)
    return bytes(imagecodecs.jpeg2k_encode(tile, _JPEG2000_DB, codecformat="j2k", reversible=False, mct=True))


def _jpeg(tile: np.ndarray, codec: Codec, quality: int, stream_type: int) -> bytes:
    stream = io.BytesIO()
    colour = {"keep_rgb": True, "subsampling": 0} if codec == "jpeg" else {"subsampling": 2}
    Image.fromarray(tile).save(stream, "JPEG", quality=quality, streamtype=stream_type, **colour)
    data = stream.getvalue()
    if codec == "jpeg" and stream_type == _WITHOUT_TABLES:
        # Aperio's tiles have no marker and no component names that say RGB, which a reader must cope with.
        frame = data.index(b"\xff\xc0")
        data = data[:2] + data[frame:].replace(b"R\x11\0G\x11\0B\x11", b"\0\x11\0\1\x11\0\2\x11", 1)
        data = data.replace(b"\3R\0G\0B\0", b"\3\0\0\1\0\2\0", 1)
    return data
