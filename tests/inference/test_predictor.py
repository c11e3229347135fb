import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from tests import tiny
from zoo.errors import ZooError
from zoo.images import encode
from zoo.inference import predictor
from zoo.inference.familiarity import Familiarity, texture
from zoo.inference.predictor import Predictor
from zoo.models.stored import ensemble
from zoo.spec import Task, TileSpec
from zoo.training.bundling import stored_module

TASKS = [Task("a", ("x", "y", "z"), temperature=2.0), Task("b", ("no", "yes"), threshold=0.2), Task("age")]
COLUMNS = [column for task in TASKS for column in task.columns]
TILES = tiny.noise(21)


def plain(model, **options):
    return Predictor(model, device="cpu", precision="fp32", **options)


def test_an_ensembles_table_equals_its_torch_module():
    model = plain(ensemble([tiny.model(TASKS, seed=seed) for seed in (0, 1)]))
    table = model.predict(small := tiny.noise(5, 32))
    expected = torch.cat(model.module(torch.from_numpy(small)), dim=1).detach().numpy()
    np.testing.assert_allclose(table[COLUMNS], expected, atol=1e-5)
    assert table["b"].tolist() == np.where(expected[:, 4] >= 0.2, "yes", "no").tolist()


def test_the_default_engine_agrees_with_fp32_and_is_cached_by_weights(tmp_path, monkeypatch):
    for seed in (0, 1):  # The same folder, so a cache keyed on less than the weights would give the first's answers.
        tiny.model(TASKS, seed=seed).save(tmp_path)
        fast, exact = (zoo.load(tmp_path, device="cpu", precision=p).predict(TILES) for p in ("auto", "fp32"))
        np.testing.assert_allclose(fast[COLUMNS], exact[COLUMNS], atol=0.03)
    monkeypatch.setattr(predictor, "_encoder", lambda *_: pytest.fail("converted again"))
    assert zoo.load(tmp_path, device="cpu").predict(TILES).equals(fast)


def test_damaged_weights_in_the_cache_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tiny.model(TASKS).save(tmp_path / "model")
    sound = zoo.load(tmp_path / "model", device="cpu").predict(TILES)
    (weights,) = tmp_path.glob("glioma-zoo/openvino/*/*.bin")
    data, quarter = bytearray(weights.read_bytes()), weights.stat().st_size // 4
    data[quarter : 2 * quarter] = bytes(quarter)
    (tmp_path / "damaged").write_bytes(data)
    (tmp_path / "damaged").replace(weights)  # The first model may still have the file mapped.
    assert zoo.load(tmp_path / "model", device="cpu").predict(TILES).equals(sound)


RACE = """
import sys, threading, numpy, zoo, openvino, openvino.opset13 as steps
from zoo.inference.engines import OpenVinoEngine

tiles = steps.parameter([-1, 8, 8, 3], openvino.Type.u8)
engine, start = OpenVinoEngine(openvino.Model([steps.convert(tiles, "f32")], [tiles])), threading.Barrier(4)
sys.setswitchinterval(1e-6)
for _ in range(4):
    threading.Thread(target=lambda: (start.wait(), print(engine(numpy.ones((1, 8, 8, 3), "uint8")).sum()))).start()
"""


@pytest.mark.slow
def test_threads_that_make_a_process_first_predictions_at_once_all_finish():
    for _ in range(15):  # Unguarded, about one process in three deadlocks.
        assert subprocess.check_output([sys.executable, "-c", RACE], timeout=60).count(b"192.0") == 4


def test_a_network_that_openvino_cannot_convert_runs_in_torch():
    model = tiny.model(TASKS, TileSpec(64, 0.5, input_px=8))  # Its last pooling is wider than what is left of the tile.
    assert Predictor(model, device="cpu").predict(TILES).equals(plain(model).predict(TILES))
    with pytest.raises(ZooError, match="no int8 form"):
        Predictor(model, device="cpu", precision="int8")


def test_paths_pil_images_and_arrays_give_one_answer(tmp_path):
    model = plain(tiny.model(TASKS))
    (path := tmp_path / "tile.png").write_bytes(encode(TILES[0], ".png"))
    answers = [model.predict(image)[COLUMNS] for image in (path, str(path), Image.open(path), TILES[0], TILES[:1])]
    assert all(answer.equals(answers[0]) for answer in answers)
    assert model.predict([]).columns.tolist() == model.predict(path).columns.tolist()
    assert model.embed(TILES).shape == (21, model.module.encoders[0].width)


@pytest.mark.parametrize("image", [TILES[0] / 255, TILES[0].transpose(2, 0, 1), [3]])
def test_an_image_in_another_form_is_refused(image):
    with pytest.raises(ZooError, match="uint8 RGB"):
        plain(tiny.model()).predict(image)


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encode(TILES[0])[:900])
    with pytest.raises(ZooError, match=r"cut\.jpg cannot be read"):
        plain(tiny.model()).predict([TILES[0], tmp_path / "cut.jpg"])


def test_flips_and_turns_make_the_answer_independent_of_orientation():
    turned = [TILES[0], np.rot90(TILES[0]), TILES[0][::-1]]
    once, averaged = (plain(tiny.model(TASKS), tta=tta).predict(turned)["age"] for tta in (False, True))
    assert np.ptp(averaged) < 1e-4 < np.ptp(once)


def test_crops_repeat_whatever_else_is_in_the_batch():
    model = plain(tiny.model(TASKS, TileSpec(64, 0.5, input_px=32, crops=8)))
    assert model.predict(TILES)["age"][20] == pytest.approx(model.predict(TILES[20])["age"][0], abs=1e-5)


def test_unfamiliarity_is_the_mahalanobis_distance_and_is_stored_in_under_a_megabyte():
    rng = np.random.default_rng(0)
    known = (rng.normal(size=(4000, 512)) + 0.1 * rng.normal(size=(4000, 1))).astype("float32")
    familiarity, offsets = Familiarity.fit(known), known[:5] - known.mean(axis=0)
    expected = np.sqrt((offsets @ np.linalg.inv(np.cov(known.T)) * offsets).sum(axis=1))
    assert familiarity.distance(known[:5]) == pytest.approx(expected, rel=0.03)
    assert sum(array.nbytes for array in familiarity.arrays().values()) < 1_000_000


@pytest.mark.parametrize(
    ("backbone", "arguments", "channels"),
    [
        ("resnet18", {"channels": [8, 16, 32, 64]}, 64 + 8 + 16 + 32),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": [1, 1, 1], "num_heads": [1] * 3}, 12 + 12 + 24),
        ("test_vit", {"depth": 3}, 3 * 64),
    ],
)
def test_texture_is_the_channel_means_of_all_stages_but_the_last(backbone, arguments, channels):
    model = plain(stored_module(tiny.module(backbone=backbone, backbone_args=arguments), tiny.TILE))
    assert len(Familiarity.fit(texture(model.encode(TILES, [None] * 21))).centre) == channels
