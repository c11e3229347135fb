import io
import struct

import numpy as np
import pytest
import tifffile

from tests import tiny
from zoo.images import UnreadableImage, decode, encode_tile

TILE = tiny.noise(1)[0]


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def test_a_stores_png_holds_the_very_pixels():
    assert np.array_equal(decode(encode_tile(TILE, ".png")), TILE)


@pytest.mark.parametrize("scale", [1, 257], ids=["8 bits", "16 bits"])
def test_grey_that_counts_from_white_is_not_inverted(scale):
    stored = (255 - TILE[..., 0]).astype("uint8" if scale == 1 else "uint16") * scale
    assert np.array_equal(decode(tiff(stored, photometric="miniswhite"))[..., 0], TILE[..., 0])


@pytest.mark.parametrize("pixels", [TILE, TILE[..., 0]], ids=["RGB", "grey"])
@pytest.mark.parametrize("scale", [1, 16], ids=["8 bits", "12 bits"])
def test_fewer_bits_in_a_16_bit_file_are_refused(pixels, scale):
    with pytest.raises(UnreadableImage, match="full range"):
        decode(tiff(pixels.astype("uint16") * scale))


def test_channels_saved_as_pages_are_refused():
    with pytest.raises(UnreadableImage, match="stack of grey pages"):
        decode(tiff(TILE.transpose(2, 0, 1), photometric="minisblack"))


@pytest.mark.filterwarnings("ignore")
def test_any_damage_to_a_tiffs_header_gives_pixels_or_our_error():
    sound, refused = tiff(TILE, tile=(32, 32)), 0
    for at in range(8, 200, 2):
        try:
            assert decode(sound[:at] + struct.pack("<H", 0xFFFF) + sound[at + 2 :]).shape[2] == 3
        except UnreadableImage:
            refused += 1
    assert refused > 10
