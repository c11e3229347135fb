import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from zoo.images import decode
from zoo.predictions.colours import class_colours
from zoo.predictions.table import Marks
from zoo.reports.heatmap import MAP_CORNER, MAP_PX, WARNING, footprint, smoothed, write_heatmap
from zoo.spec import Task

SIZE, ORIGIN = (4400, 2200), (7000, 300)  # Four level-0 pixels to one of the map.
IDH = Task("idh", ("wildtype", "mutant"), threshold=0.2)
GREY = 128


def two_pieces(columns):
    """Four by four tiles of 200 px at (400, 400), and again at (3000, 1000); `columns` has a value for each piece."""
    rows = [
        {"x": ORIGIN[0] + x + 200 * i, "y": ORIGIN[1] + y + 200 * j, "width": 200, "height": 200}
        | {name: values[piece] for name, values in columns.items()}
        for piece, (x, y) in enumerate([(400, 400), (3000, 1000)])
        for i, j in np.ndindex(4, 4)
    ]
    return pd.DataFrame(rows)


@pytest.fixture
def draw(tmp_path):
    def drawn(tiles, task, marks=None, **options):
        thumbnail = np.full((110, 220, 3), GREY, np.uint8)
        write_heatmap(tmp_path / "map.png", thumbnail, SIZE, 0.25, tiles, task, marks, origin=ORIGIN, **options)
        return decode((tmp_path / "map.png").read_bytes())[MAP_CORNER[1] :, MAP_CORNER[0] :].astype(int)

    return drawn


BINARY = two_pieces({"idh": ("wildtype", "mutant"), "idh.wildtype": (0.95, 0.6), "idh.mutant": (0.05, 0.4)})


def test_colour_lies_exactly_on_the_tiles_and_turns_red_at_the_threshold(draw):
    redness = draw(BINARY, IDH)[: MAP_PX // 2, :MAP_PX] @ [1, 0, -1]
    expected = np.zeros(redness.shape)
    expected[100:300, 100:300], expected[250:450, 750:950] = -1, 1
    assert np.array_equal(np.sign(redness), expected)


def test_glass_does_not_fade_the_edge_of_the_tissue():
    boxes = np.array([[300.0, 300, 100, 100], [400, 300, 100, 100], [900, 900, 100, 100]])
    field = smoothed(boxes, np.full(3, 0.9), (1000, 1000), (500, 500))
    assert field[footprint(boxes, (1000, 1000), (500, 500))] == pytest.approx(0.9, abs=1e-4)


def test_overlapping_tiles_are_averaged_and_a_step_is_smoothed_where_it_lies():
    x = np.arange(0, 1901, 50.0)
    boxes = np.c_[x, 0 * x, np.full((len(x), 2), 100)]
    row = smoothed(boxes, np.sign(x - 950) * 0.3 + 0.5, (2000, 100), (10, 200))[5]
    assert [row[0], row[99:101].mean(), row[-1]] == pytest.approx([0.2, 0.5, 0.8], abs=0.01)
    assert 0.25 < row[93] < 0.35


def test_tiles_smaller_than_a_pixel_still_show():
    assert np.argwhere(footprint(np.array([[50_000.0, 20_000, 8, 8]]), (10**5, 10**5), (100, 100))).tolist() == [
        [20, 50]
    ]


def test_a_class_map_has_each_classs_own_colour(draw):
    task = Task("type", ("a", "b", "c"))
    page = draw(two_pieces({"type": "ca", "type.a": (0.1, 0.5), "type.b": (0.2, 0.3), "type.c": (0.7, 0.2)}), task)
    colours = 0.68 * np.array(class_colours(task)) + 0.32 * GREY
    assert page[[200, 350], [200, 850]] == pytest.approx(colours[[2, 0]], abs=1)


def test_higher_values_and_attention_are_brighter(draw):
    values = draw(two_pieces({"tmb": (-3.0, 40.0)}), Task("tmb"))
    attention = draw(BINARY.assign(**two_pieces({"attention.idh": (903.0, 900.0)})), IDH, attention=True)
    assert values[350, 850].sum() > values[200, 200].sum() + 100
    assert attention[200, 200].sum() > attention[350, 850].sum() + 100


def test_the_scale_bar_is_200_microns_long_and_synthetic_data_is_marked(draw):
    plain, marked = draw(BINARY, IDH), draw(BINARY, IDH, Marks(synthetic=True))
    assert np.argmax(plain[MAP_PX // 2 + 24].sum(axis=1) > 600) == 200  # A pixel of the map is a micron.
    assert [(page == WARNING).all(axis=2).any() for page in (plain, marked)] == [False, True]


def test_a_slide_with_no_tiles_shows_its_bare_thumbnail(draw):
    assert (draw(BINARY[:0], IDH)[: MAP_PX // 2, :MAP_PX] == GREY).all()


def test_drawing_needs_no_heavy_library():
    code = "import sys, zoo.reports.heatmap; print({'matplotlib', 'scipy', 'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
