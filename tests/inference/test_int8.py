import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from tests import tiny
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.images import decode
from zoo.inference import conversion
from zoo.inference.agreement import differences
from zoo.inference.predictor import Predictor
from zoo.predictions.table import read_predictions
from zoo.spec import Task
from zoo.synthetic.tiles import make_tiles
from zoo.synthetic.writer import write_slide


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that tells sparse from crowded tissue by a wide margin, and 480 tiles of them in class folders."""
    folder = tmp_path_factory.mktemp("int8")
    tiles, model = make_tiles(folder / "tiles", patients=60), tiny.model()
    exact = Predictor(model, device="cpu", precision="fp32")
    normal, tumour = (exact.embed(sorted(tiles.glob(f"{name}/*"))).mean(axis=0) for name in ("normal", "tumour"))
    direction = 12 * (tumour - normal) / np.square(tumour - normal).sum()
    head = {"weight": np.stack([0 * direction, direction]), "bias": np.float32([0, -direction @ (normal + tumour) / 2])}
    model.with_part("heads.0", head).save(folder / "model")
    return folder


def spoilt_on_dark_tiles(folder):
    """An int8 model whose features are wrong for dark tiles alone, as after a stain that its ranges do not cover."""
    model = zoo.load(folder / "model", device="cpu", precision="int8")
    (engine,) = model._engines[False]
    model._engines[False] = [lambda t: np.where(t.mean(axis=(1, 2, 3))[:, None] < 100, -9, 1) * engine(t)]
    return model


def test_int8_gives_the_labels_of_fp32_and_says_how_many_it_checked(folder, tmp_path, capsys):
    for precision in ("fp32", "int8"):
        words = [folder / "model", folder / "tiles", "--out", tmp_path / precision, "--precision", precision]
        assert main(["predict", "--device", "cpu", *map(str, words)]) == 0
    exact, fast = (pd.read_csv(tmp_path / precision / "tiles.csv") for precision in ("fp32", "int8"))
    assert (fast["label"] == exact["label"]).mean() >= 0.97
    assert (fast["label"] == fast["truth.label"]).mean() > 0.9
    assert "int8 agrees with fp32 on" in capsys.readouterr().err
    steps = zoo.load(folder / "model", device="cpu", precision="int8")._engines[False][0]._compiled.get_runtime_model()
    assert {"i8", "u8"} & {step.rt_info["runtimePrecision"].astype(str) for step in steps.get_ops()[2:]}


def test_a_tiles_answer_depends_on_no_other_and_the_int8_form_is_made_once(folder, monkeypatch):
    paths = sorted(folder.glob("tiles/*/*"))[::12]
    together = zoo.load(folder / "model", device="cpu", precision="int8").predict(paths)
    monkeypatch.setattr(conversion, "_quantised", lambda *_: pytest.fail("quantised again"))
    alone = zoo.load(folder / "model", device="cpu", precision="int8").predict(paths[-3:])
    assert alone["label.tumour"].tolist() == pytest.approx(together["label.tumour"].tolist()[-3:], abs=1e-5)


def test_a_disagreement_in_the_last_tenth_of_an_input_is_refused(folder):
    model = spoilt_on_dark_tiles(folder)
    tiles = [decode(path.read_bytes()) for path in sorted(folder.glob("tiles/*/*"))]
    assert len(model.predict(tiles)) == 480
    with pytest.raises(ZooError, match=r"int8 disagrees with fp32 on these images: it changes label for \d+ of 384"):
        model.predict(tiles[:432] + [tile // 2 for tile in tiles[432:]])


def test_each_slide_is_checked_and_one_that_disagrees_gets_no_rows_and_loses_nothing(folder, tmp_path, capsys):
    pixels = np.tile(decode(next(folder.glob("tiles/tumour/*")).read_bytes()), (6, 6, 1))
    slides = [write_slide(tmp_path / f"{name}.svs", pixels // d, None, 0.5) for name, d in (("usual", 1), ("dark", 2))]
    zoo.predict(folder / "model", slides, tmp_path / "out")
    result = zoo.predict(spoilt_on_dark_tiles(folder), slides, tmp_path / "out")
    assert list(result.failed) == ["dark"]
    assert "int8 disagrees" in result.failed["dark"]
    assert set(result.predictions.tiles["slide"]) == {"usual"}
    assert "int8" in read_predictions(tmp_path / "out").marks.cautions[0]
    capsys.readouterr()
    zoo.predict(folder / "model", slides, tmp_path / "out")
    assert "dark: 36 tiles; done before" in capsys.readouterr().err


def test_drifting_probabilities_and_values_count_as_differences():
    exact = {"t": np.array(["a", "a"]), "t.a": np.array([0.9, 0.9]), "t.b": np.array([0.1, 0.1])}
    fast = exact | {"t.a": np.array([0.6, 0.8]), "t.b": np.array([0.4, 0.2])}
    assert differences(Task("t", ("a", "b")), fast, exact) == (0, pytest.approx(0.2))
    assert differences(Task("age"), {"age": np.array([41, 63])}, {"age": np.array([40, 60])}) == (1, 0)


def test_work_that_is_not_checked_is_refused(folder, tmp_path):
    model = zoo.load(folder / "model", device="cpu", precision="int8")
    for work in (
        lambda: model.embed(tiny.noise(1)),
        lambda: zoo.embed(model, folder / "tiles", tmp_path),
        lambda: zoo.brats.submit(model, folder / "tiles", tmp_path, edition=2025),
    ):
        with pytest.raises(ZooError, match="int8 checks its predictions"):
            work()


def test_int8_is_refused_on_a_gpu(folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(ZooError, match="--device cpu"):
        zoo.load(folder / "model", device="cuda", precision="int8")


@pytest.mark.slow
def test_the_kather_model_keeps_its_labels_on_real_tiles(real_data):
    paths = sorted(real_data.glob("kather2016/tiles/*/*.jpg"))[1::4]
    fast, exact = (zoo.load("resnet18.kather2016", device="cpu", precision=p).predict(paths) for p in ("int8", "fp32"))
    print(f"{(fast['label'] == exact['label']).sum()} of {len(paths)} labels agree")
    assert (fast["label"] == exact["label"]).mean() >= 0.98
