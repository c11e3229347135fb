import json

import numpy as np
import pandas as pd
import shapely

from zoo.predictions.colours import class_colours
from zoo.predictions.geojson import write_geojson
from zoo.spec import Task

TASKS = (Task("tmb"), Task("idh", ("wildtype", 'mu"tant')))
TILES = pd.DataFrame(
    {"x": [1000, 1448], "y": [500, 500], "width": 448, "height": 448, "tmb": [2.5, np.nan]}
    | {"idh": ["wildtype", 'mu"tant'], "idh.wildtype": [0.9, 0.25], 'idh.mu"tant': [0.1, 0.75]}
)


def test_tiles_are_shifted_into_qupaths_frame_with_their_class_and_measurements(tmp_path):
    write_geojson(tmp_path / "a.geojson", TILES, TASKS, offset=(1000, 200))
    first, second = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(second["geometry"]).equals(shapely.box(448, 300, 896, 748))
    assert first["properties"]["measurements"]["tmb"] == 2.5
    assert second["properties"] == {
        "objectType": "tile",
        "classification": {"name": 'mu"tant', "color": [205, 32, 44]},
        "measurements": {"idh.wildtype": 0.25, 'idh.mu"tant': 0.75},
    }


def test_no_tiles_give_an_empty_collection(tmp_path):
    write_geojson(tmp_path / "a.geojson", TILES[:0], TASKS)
    assert json.loads((tmp_path / "a.geojson").read_text()) == {"type": "FeatureCollection", "features": []}


def test_every_class_has_a_colour_of_its_own():
    assert len(set(class_colours(Task("many", tuple(map(str, range(30))))))) == 30
