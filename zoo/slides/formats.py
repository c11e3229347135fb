"""Tell slides from other files and from each other, and say why one does not open."""

import glob
import hashlib
import logging
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
import tifffile

from zoo import images
from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.slides.direct import TIFF_ERRORS

_TIFF_SLIDES = (".svs", ".ndpi", ".scn", ".bif", ".svslide", ".avs", ".qptiff", ".btf")
_OTHER_SLIDES = (".mrxs", ".dcm", ".vms", ".vmu", ".czi")
_UNSUPPORTED = (".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc", ".lif", ".nd2")  # Known, so that they get a message.
SLIDE_SUFFIXES = _TIFF_SLIDES + _OTHER_SLIDES + _UNSUPPORTED
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAUSIBLE_MPP = (0.05, 50.0)
_LARGEST_TILE_PX = 1024
PROBES, PROBE_BYTES = 16, 16_384
_MAX_IMAGE_BYTES = 8 * images.MAX_IMAGE_PIXELS

# tifffile logs each oddity of a damaged file; with no handler these would reach the terminal beside our one message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_slide(path: PathLike) -> bool:
    """Say whether a path names a whole slide, sound or not, rather than a plain image or anything else."""
    path = Path(path)
    if path.name.startswith("._") or path.is_dir():
        return False
    if path.suffix.lower() not in (".tif", ".tiff"):
        return path.suffix.lower() in SLIDE_SUFFIXES
    vendor = path.is_file() and openslide.OpenSlide.detect_format(path)
    return bool(vendor) and not (vendor == "generic-tiff" and _is_one_tile(path))


def _is_one_tile(path: Path) -> bool:
    """Some tools save even a tile in TIFF's tiled layout. It is small, and has no pyramid and no scan's pixel size."""
    with suppress(openslide.OpenSlideError), openslide.OpenSlide(path) as handle:
        is_scan = float(handle.properties.get("openslide.mpp-x", "inf")) <= PLAUSIBLE_MPP[1]
        return handle.level_count == 1 and max(handle.dimensions) <= _LARGEST_TILE_PX and not is_scan
    return False


def dicom_series(path: PathLike) -> str | None:
    """Return what the files of one DICOM slide share. OpenSlide opens the whole slide from any of them."""
    if Path(path).suffix.lower() != ".dcm":
        return None
    try:
        with openslide.OpenSlide(path) as handle:
            series = handle.properties.get("dicom.SeriesInstanceUID")
    except openslide.OpenSlideError:
        return None
    return series and f"{Path(path).resolve().parent} {series}"


def file_identity(path: PathLike) -> list[tuple[str, int, int]]:
    """Return the name, size and time of change of a file, and of those beside it that hold a slide's pixels."""
    path = Path(path)
    patterns = {".mrxs": (path.with_suffix(""), "*"), ".dcm": (path.parent, "*.[dD][cC][mM]")}
    patterns |= dict.fromkeys((".vms", ".vmu"), (path.parent, f"{glob.escape(path.stem)}*"))
    folder, pattern = patterns.get(path.suffix.lower(), (None, ""))
    identity = []
    beside = [file for file in folder.glob(pattern) if not file.name.startswith(".")] if folder else []
    for file in sorted({path, *beside}):
        with suppress(OSError):  # Whoever opens a missing file reports it.
            status = file.stat()
            identity.append((str(file.resolve()), status.st_size, status.st_mtime_ns))
    return identity


def fingerprint(path: Path) -> str:
    """Digest the size of a slide's files and stretches from all along them: quick, and the same for a copy."""
    digest = hashlib.sha256()
    # A DICOM file has pixels of its own, and its neighbours may be other slides.
    files = [path] if path.suffix.lower() == ".dcm" else [Path(name) for name, *_ in file_identity(path)]
    for part in filter(Path.is_file, files):
        size = part.stat().st_size
        digest.update(str(size).encode())
        with part.open("rb") as file:
            for probe in range(PROBES):
                file.seek(max(0, size - PROBE_BYTES) * probe // (PROBES - 1))
                digest.update(file.read(PROBE_BYTES))
    return digest.hexdigest()


def open_file(path: Path) -> openslide.OpenSlide | np.ndarray:
    """Return OpenSlide's handle on a slide, or a plain image's pixels."""
    if not path.is_file():
        cause = "is a folder. Name the slide's file" if path.is_dir() else "does not exist. Check the path"
        raise ZooError(f"{path} {cause}.")
    suffix = path.suffix.lower()
    if suffix == ".mrxs" and not (path.with_suffix("") / "Slidedat.ini").is_file():
        raise ZooError(
            f"{path} lacks its data folder: the pixels of an MRXS slide lie beside it, in {path.stem}/ with "
            "Slidedat.ini. Copy that folder too."
        )
    try:
        with path.open("rb") as file:
            head = file.read(4)
    except OSError as error:
        raise ZooError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    is_tiff = head[:4] in _TIFF_MAGIC
    is_cut_short = _is_cut_short(path) if is_tiff else False
    if not head or (is_cut_short and suffix != ".ndpi"):  # NDPI bends TIFF's offsets past 4 GB.
        raise _damaged(path, f"it ends after {path.stat().st_size:,} bytes")
    try:
        return openslide.OpenSlide(path)
    except openslide.OpenSlideUnsupportedFormatError as error:
        if is_cut_short is not False:
            raise _damaged(path, "its directories cannot be read") from error
        if suffix in images.IMAGE_SUFFIXES:
            return _plain_image(path)
        raise _unsupported(path, "OpenSlide finds no whole-slide image in it") from error
    except openslide.OpenSlideError as error:
        raise (_unsupported if "unsupported" in str(error).lower() else _damaged)(path, str(error)) from error


def _plain_image(path: Path) -> np.ndarray:
    if path.stat().st_size > _MAX_IMAGE_BYTES:
        raise _unsupported(path, f"a plain image may take at most {_MAX_IMAGE_BYTES // 10**6} MB")
    try:
        return images.decode(path.read_bytes())
    except images.UnreadableImage as error:
        raise ZooError(f"{path} is no readable image: {error}. Save or copy it again.") from error


def _is_cut_short(path: Path) -> bool | None:
    """OpenSlide opens some truncated TIFFs, and fails only on reaching the lost tiles. None: it cannot be told."""
    size = path.stat().st_size
    try:
        with tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                if np.add(page.dataoffsets, page.databytecounts).max() > size:
                    return True
            if not tiff.pages or tiff.pages.next_page_offset is None:
                return True
            tiff.filehandle.seek(tiff.pages.next_page_offset)
            return struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))[0] >= size
    except TIFF_ERRORS:
        return None


def _damaged(path: Path, cause: str) -> ZooError:
    return ZooError(f"{path} is truncated or damaged ({cause}). Copy or download it again.")


def _unsupported(path: Path, cause: str) -> ZooError:
    return ZooError(
        f"{path} is in an unsupported format ({cause}). Export it as SVS, DICOM or a tiled, pyramidal TIFF."
    )
