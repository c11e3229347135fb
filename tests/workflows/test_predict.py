import io

import numpy as np
import pandas as pd
import pytest
import tifffile

import zoo
from tests import tiny
from zoo.errors import ZooError
from zoo.images import encode
from zoo.inference.predictor import Predictor
from zoo.synthetic.brats import write_shard

TILES = tiny.noise(6)


@pytest.fixture(scope="module")
def model():
    return Predictor(tiny.model(), device="cpu", precision="fp32")


def test_shards_that_each_count_from_zero_get_the_names_that_pack_gives(model, tmp_path):
    for shard, tiles in enumerate((TILES[:3], TILES[3:])):
        write_shard(tmp_path / f"in/s{shard}.tar", ((f"{n}.png", encode(tile, ".png")) for n, tile in enumerate(tiles)))
    names = zoo.pack(tmp_path / "in", tmp_path / "store").store.index["name"].tolist()
    pd.DataFrame({"name": names, "patient": list("abcdef")}).to_csv(tmp_path / "ids.csv", index=False)
    table = zoo.predict(model, tmp_path / "in", tmp_path / "out", table=tmp_path / "ids.csv").predictions.tiles
    assert table["name"].tolist() == ["s0/0", "s0/1", "s0/2", "s1/0", "s1/1", "s1/2"]
    assert table["patient"].tolist() == list("abcdef")
    assert table["label.tumour"].tolist() == pytest.approx(model.predict(TILES)["label.tumour"].tolist())


def test_tiles_saved_in_tiffs_tiled_layout_are_tiles(model, tmp_path):
    for number, tile in enumerate(TILES):
        file = io.BytesIO()
        tifffile.imwrite(file, tile, tile=(32, 32))
        (tmp_path / f"{number}.tif").write_bytes(file.getvalue())
    table = zoo.predict(model, tmp_path, tmp_path / "out").predictions.tiles
    assert np.allclose(table["label.tumour"], model.predict(TILES)["label.tumour"])


def test_a_rerun_spares_a_file_that_it_could_have_written_and_did_not(model, tmp_path):
    (tile := tmp_path / "a.png").write_bytes(encode(TILES[0], ".png"))
    for _ in range(2):
        zoo.predict(model, tile, tmp_path / "out")
    (mine := tmp_path / "out/patients.csv").write_text("mine")
    with pytest.raises(ZooError, match=r"holds patients\.csv, which zoo predict did not make"):
        zoo.predict(model, tile, tmp_path / "out")
    assert mine.read_text() == "mine"
