"""The one decoder and the one resize. A different filter can shift a probability by a third, so all code uses these."""

import io

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin

from zoo.errors import ZooError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
MAX_IMAGE_PIXELS = 80_000_000
_PHOTOMETRIC, _MIN_IS_WHITE = 262, 0  # Pillow obeys this TIFF tag at 8 bits, and not at 16.


class UnreadableImage(ZooError):
    """Its message gives the cause alone; the caller knows the name."""


def decode(data: bytes, toward_px: int | None = None) -> np.ndarray:
    """Return a JPEG, PNG or TIFF file's pixels as RGB uint8, with any transparency on white.

    With `toward_px`, a JPEG may come back reduced, as by the first step of `resize` to that size.
    """
    try:
        if data[:2] == b"\xff\xd8":
            height, width, _, _ = simplejpeg.decode_jpeg_header(data)
            _check_size(height, width)
            factor = reduction(height, width, toward_px) if toward_px else 1
            reduced = {"min_height": height // factor, "min_width": width // factor} if factor > 1 else {}
            return simplejpeg.decode_jpeg(data, **reduced)
        # `Image.open` would first apply a limit on size of its own, with a warning.
        is_tiff = data[:4] in TiffImagePlugin.PREFIXES
        if not is_tiff and data[:4] != b"\x89PNG":
            raise UnreadableImage("not a JPEG, PNG or TIFF image" if data else "an empty file")
        with (TiffImagePlugin.TiffImageFile if is_tiff else PngImagePlugin.PngImageFile)(io.BytesIO(data)) as image:
            _check_size(image.height, image.width)
            return _unambiguous(image)
    except (OSError, ValueError, KeyError, SyntaxError) as error:
        raise UnreadableImage(str(error)) from error
    except (ArithmeticError, TypeError, IndexError, Image.DecompressionBombError) as error:
        raise UnreadableImage("its header is damaged") from error


def _unambiguous(image: ImageFile.ImageFile) -> np.ndarray:
    """Refuse what microscopes write and Pillow would read, in silence, as another picture."""
    is_deep = ";16" in str(image.tile[0].args) or image.mode.startswith("I")
    is_negative = image.mode.startswith("I") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _MIN_IS_WHITE
    is_grey = len(image.getbands()) == 1 and image.mode != "P"
    if is_grey and isinstance(image, TiffImagePlugin.TiffImageFile) and image.is_animated:
        raise UnreadableImage("a stack of grey pages, which may be its channels; save it as one RGB image")
    pixels = to_rgb(image)
    if is_deep and pixels.max() < 16:
        raise UnreadableImage("nearly black at 16 bits, so it may hold 12 or 8; scale it to the full range")
    return 255 - pixels if is_negative else pixels


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_IMAGE_PIXELS:
        raise UnreadableImage(
            f"{width} x {height} px is past the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels for a plain image; "
            "save it as a tiled TIFF and treat it as a slide"
        )


def to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        raise UnreadableImage("floating-point pixels have no known range; save the image with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255 instead of scaling it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def reduction(height: int, width: int, size_px: int) -> int:
    """Return the largest of JPEG's cheap reductions (8, 4, 2, else 1) that divides an image and leaves `size_px`."""
    fits = (f for f in (8, 4, 2) if height % f == width % f == 0 and min(height, width) // f >= size_px)
    return next(fits, 1)


def resize(pixels: np.ndarray, size_px: int) -> np.ndarray:
    """Resize to a square. Whole blocks are averaged first, so that pixels and a JPEG decoded at reduced scale agree."""
    height, width = pixels.shape[:2]
    if (factor := reduction(height, width, size_px)) > 1:
        height, width = height // factor, width // factor
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    if height == width == size_px:
        return pixels
    # Less than a halving is left, where bilinear reads every pixel and is several times faster than area.
    filter_ = cv2.INTER_AREA if max(height, width) >= 2 * size_px else cv2.INTER_LINEAR
    return cv2.resize(pixels, (size_px, size_px), interpolation=filter_)


def encode(pixels: np.ndarray, suffix: str = ".jpg", quality: int = 90) -> bytes:
    """Encode RGB uint8 as `.png`, or as `.jpg` with full colour resolution."""
    if suffix == ".jpg":
        return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=quality, colorsubsampling="444")
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def encode_tile(pixels: np.ndarray, suffix: str, quality: int = 90) -> bytes:
    """Encode a slide's tile for a store, to be quick to write and read.

    On tissue, deflate takes only a quarter off a PNG, and makes it ten times slower to write and six times to read.
    JPEG with half the colour resolution would be quicker too, but changes more labels.
    """
    if suffix == ".jpg":
        return encode(pixels, suffix, quality)
    plain = [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), plain)[1].tobytes()
