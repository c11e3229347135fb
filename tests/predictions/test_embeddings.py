import numpy as np
import pandas as pd
import pytest

from zoo.errors import ZooError
from zoo.predictions import embeddings
from zoo.predictions.embeddings import read_embeddings, write_embeddings


def batches(count, size=10):
    """Every feature and pixel of a tile is its row number, and a label first appears in the last batch."""
    for start in range(0, count, size):
        rows = np.arange(start, start + size)
        frame = pd.DataFrame({"name": [f"{row:03}" for row in rows], "x": rows})
        frame = frame.assign(grade=2) if start + size == count else frame
        yield frame
        yield np.repeat(rows[:, None], 3, axis=1), [np.full((20, 20, 3), row, np.uint8) for row in rows]


def test_features_ids_and_an_even_sample_of_pictures_stay_in_step(tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "MOST_THUMBNAILS", 60)
    monkeypatch.setattr(embeddings, "ROWS_HELD", 40)
    assert write_embeddings(tmp_path, batches(250), checksum="abc", synthetic=True) == 250
    read = read_embeddings(tmp_path)
    assert np.load(tmp_path / "embeddings.npy").tolist() == [[row] * 3 for row in range(250)]
    assert (read.tiles["name"][7], read.tiles["x"].tolist(), read.synthetic) == ("007", list(range(250)), True)
    assert read.tiles["grade"].dropna().to_dict() == dict.fromkeys(range(240, 250), "2")
    assert read.thumbnails.shape == (60, 64, 64, 3)
    assert read.thumbnails[:, 0, 0, 0].tolist() == read.thumbnail_rows.tolist()
    assert 20 < (read.thumbnail_rows >= 125).sum() < 40
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(embeddings.EMBEDDING_FILES)


def test_no_tiles_give_an_empty_folder_that_opens(tmp_path):
    write_embeddings(tmp_path, [], checksum="abc")
    assert len(read_embeddings(tmp_path).features) == 0


def test_a_stream_that_fails_leaves_the_earlier_embeddings(tmp_path):
    def failing():
        yield from batches(10)
        raise ZooError("a bad tile")

    write_embeddings(tmp_path, batches(30), checksum="first")
    with pytest.raises(ZooError, match="a bad tile"):
        write_embeddings(tmp_path, failing(), checksum="second")
    read = read_embeddings(tmp_path)
    assert (read.checksum, len(read.features)) == ("first", 30)


@pytest.mark.parametrize("name", ["embeddings.npy", "tiles.parquet", "thumbnails.npz", "embeddings.json"])
def test_a_truncated_file_is_refused(tmp_path, name):
    write_embeddings(tmp_path, batches(30), checksum="abc")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(ZooError, match="damaged"):
        read_embeddings(tmp_path)
