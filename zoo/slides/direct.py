"""Decode a TIFF's own JPEG and JPEG 2000 tiles, at reduced scale where fewer pixels are wanted.

This skips OpenSlide's ARGB conversion and compositing. Whatever is not decoded here is left to OpenSlide.
"""

import struct
import threading
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile

# What tifffile raises on meeting nonsense in a directory.
TIFF_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError, struct.error)
_JPEG, _APERIO_JPEG2000_RGB = 7, 33005
_RGB, _YCBCR = 2, 6
_LRCP, _RLCP, _RPCL = 0, 1, 2  # JPEG 2000's orders of layers, resolutions, components and positions.
# Aperio's RGB tiles do not say that they are RGB, and a JPEG decoder would take them for YCbCr.
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def shrink(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Average whole blocks of `factor` pixels, as a JPEG decoder does at reduced scale."""
    if factor == 1:
        return pixels
    return cv2.resize(pixels, (pixels.shape[1] // factor, len(pixels) // factor), interpolation=cv2.INTER_AREA)


class TiffTiles:
    """The tiled pages of one TIFF file that can be decoded directly, by (width, height). Safe in threads."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self.pages: dict[tuple[int, int], TiledPage] = {}
        with suppress(*TIFF_ERRORS), tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                if isinstance(page, tifffile.TiffPage) and _is_decodable(page):
                    self.pages.setdefault((page.imagewidth, page.imagelength), TiledPage(page, self))
        self._file = path.open("rb", buffering=0)

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)

    def close(self) -> None:
        self._file.close()


def _is_decodable(page: tifffile.TiffPage) -> bool:
    return (
        page.is_tiled
        and page.compression in (_JPEG, _APERIO_JPEG2000_RGB)
        and page.photometric in (_RGB, _YCBCR)
        and (page.samplesperpixel, page.bitspersample, page.planarconfig) == (3, 8, 1)
        and page.tilewidth % 8 == page.tilelength % 8 == 0
        and len(page.dataoffsets) == len(page.databytecounts) == np.prod(page.chunked)
    )


class TiledPage:
    def __init__(self, page: tifffile.TiffPage, file: TiffTiles) -> None:
        self._file = file
        self.cell = page.tilewidth, page.tilelength
        self._whole = page.imagelength // page.tilelength, page.imagewidth // page.tilewidth
        columns = -(-page.imagewidth // page.tilewidth)
        self._offsets = np.array(page.dataoffsets, np.int64).reshape(-1, columns)
        self._lengths = np.array(page.databytecounts, np.int64).reshape(-1, columns)
        self._is_jpeg = page.compression == _JPEG
        tables = page.jpegtables[:-2] if page.jpegtables else b"\xff\xd8"
        self._header = tables + (_ADOBE_RGB_MARKER if page.photometric == _RGB else b"")

    def busiest(self) -> tuple[int, int] | None:
        """Return the (column, row) of the whole tile with the most bytes, and so the most detail."""
        lengths = self._lengths[: self._whole[0], : self._whole[1]]
        return divmod(int(lengths.argmax()), lengths.shape[1])[::-1] if lengths.size else None

    def decode(self, column: int, row: int, factor: int) -> np.ndarray | None:
        """Return a tile reduced by 1, 2, 4 or 8, or None where it is absent, damaged or unusual."""
        width, height = self.cell
        length = int(self._lengths[row, column])
        if not 0 < length <= 8 * width * height + 65536:
            return None
        data = self._file.read(int(self._offsets[row, column]), length)
        try:
            if not self._is_jpeg:
                return _decode_jpeg2000(data, self.cell, factor)
            data = self._header + data[2:]
            if simplejpeg.decode_jpeg_header(data)[:2] != (height, width):
                return None
            return simplejpeg.decode_jpeg(data, min_height=height // factor, min_width=width // factor)
        except (ValueError, KeyError, RuntimeError, struct.error):
            return None


def _decode_jpeg2000(data: bytes, cell: tuple[int, int], factor: int) -> np.ndarray | None:
    """Leave out the finest wavelet levels, which hold most of the work.

    Where coarse data comes first, a codestream begins with that of a smaller image, so a new header is all it
    takes. The pixels equal those of Pillow's `reduce`, which holds the GIL while it decodes.
    """
    import imagecodecs

    stream = bytearray(data)
    if stream[:4] != b"\xff\x4f\xff\x51" or struct.unpack_from(">4I", stream, 8) != (*cell, 0, 0):
        return None
    style = stream.index(b"\xff\x52", 4 + struct.unpack_from(">H", stream, 4)[0])
    flags, order, layers, _, levels = struct.unpack_from(">BBHBB", stream, style + 4)
    is_one_tile = struct.unpack_from(">2I", stream, 24) == cell
    coarse_first = order in (_RLCP, _RPCL) or (order == _LRCP and layers == 1)
    # Wavelets and block averages part ways with each level, so past a halving the last step is an average.
    dropped = min({1: 0, 2: 1, 4: 1, 8: 2}[factor], levels) if is_one_tile and coarse_first else 0
    if dropped:
        for field in (8, 24):  # The sizes of the image and of its one tile.
            struct.pack_into(">2I", stream, field, cell[0] >> dropped, cell[1] >> dropped)
        stream[style + 9] -= dropped
        if flags & 1:  # The segment ends with a precinct size for each resolution, the finest last.
            stream[style + 3] -= dropped
            del stream[style + 15 + levels - dropped : style + 15 + levels]
    pixels = imagecodecs.jpeg2k_decode(stream)
    if pixels.shape != (cell[1] >> dropped, cell[0] >> dropped, 3) or pixels.dtype != np.uint8:
        return None
    if dropped:  # A wavelet's samples lie on each block's first pixel: move them to its centre.
        shift = (1 - 0.5**dropped) / 2
        taps = np.array([-shift / 4, 1 - shift / 2, 3 * shift / 4], np.float32)
        pixels = cv2.sepFilter2D(pixels, -1, taps, taps, borderType=cv2.BORDER_REPLICATE)
    return shrink(pixels, factor >> dropped)
