import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import zoo
from benchmarks.speed import inputs, ours, slide_tools
from benchmarks.speed.peers import PEERS, installed
from benchmarks.speed.timing import measure, warm
from tests.made_slides import glass, tissue
from zoo.cli.main import main
from zoo.predictions.embeddings import read_embeddings
from zoo.slides import stains
from zoo.spec import Task, TileSpec
from zoo.synthetic.writer import write_slide

TASK = Task("label", ("a", "b", "c"))


def untrained(folder, tile, **options):
    import torch

    from zoo.training.bundling import stored_module

    torch.manual_seed(0)
    module = zoo.ResNet18PatchClassifier([TASK], "test_resnet", pretrained=False, input_px=tile.input_px)
    stored_module(module, tile, **options).save(folder)
    return folder


def by_slide_and_by_store(model, path, folder):
    (folder / "cohort.csv").write_text(f"path\n{path}\n")
    zoo.tile(folder / "cohort.csv", folder / "store", like=model.folder)
    stored = zoo.predict(model, folder / "store", folder / "out").predictions.tiles.set_index("name")
    streamed = model.predict_slide(path).set_index("name")
    assert sorted(stored.index) == sorted(streamed.index)
    return streamed, stored.loc[streamed.index]


@pytest.mark.parametrize("is_normalised", [False, True])
def test_a_slide_and_its_store_get_the_same_answers(tmp_path, is_normalised):
    stain = stains.fit_reference([tissue(128, 128, seed=1)], "macenko") if is_normalised else None
    model = zoo.load(untrained(tmp_path / "model", TileSpec(64, 0.5, input_px=32), stain=stain), precision="fp32")
    path = write_slide(tmp_path / "a.svs", np.hstack([tissue(700, 700), glass(700, 300)]), mpp=0.23)
    streamed, stored = by_slide_and_by_store(model, path, tmp_path)
    assert len(streamed) == 25  # 161 microns each way, in tiles of 32.
    assert streamed[TASK.columns].to_numpy() == pytest.approx(stored[TASK.columns].to_numpy(), abs=1e-6)
    assert streamed[TASK.columns].std().min() > 1e-5  # The tolerance would notice two tiles swapped.


def test_embedding_a_slide_gives_the_features_of_its_tiles(tmp_path):
    model = zoo.load(untrained(tmp_path / "model", TileSpec(64, 0.5, input_px=64)), precision="fp32")
    pixels = tissue(320, 320)
    zoo.embed(model, write_slide(tmp_path / "a.svs", pixels, codec="deflate"), tmp_path / "out")
    embedded = read_embeddings(tmp_path / "out")
    tiles = [pixels[y : y + 64, x : x + 64] for x, y in embedded.tiles[["x", "y"]].to_numpy()]
    assert len(tiles) == 25
    assert np.asarray(embedded.features) == pytest.approx(model.embed(tiles), abs=1e-5)


def test_a_bad_slide_sets_the_exit_status_and_the_others_are_written(tmp_path, capsys):
    model = untrained(tmp_path / "model", TileSpec(64, 0.5, input_px=32))
    slides = [
        write_slide(tmp_path / f"{name}.svs", tissue(128, 128), mpp=mpp) for name, mpp in (("a", None), ("b", 0.5))
    ]
    assert main(["predict", *map(str, [model, *slides]), "--out", str(tmp_path / "out"), "--precision", "fp32"]) == 1
    assert "a.svs states no pixel size" in capsys.readouterr().err
    slides = pd.read_csv(tmp_path / "out/slides.csv", index_col="slide")
    assert slides["tiles"].to_dict() == {"a": 0, "b": 4}


@pytest.mark.slow
def test_the_real_slides_give_a_result_or_the_right_message(tmp_path, real_data):
    model = untrained(tmp_path / "model", TileSpec(224, 0.5, input_px=64))
    done = zoo.predict(model, real_data / "slides", tmp_path / "out", precision="fp32")
    assert done.predictions.tiles["slide"].unique().tolist() == ["cmu-1-small-region"]
    assert "too coarse" in done.failed["multi_frame_jpeg_camelyon_challenge_image"]
    assert "no pixel size" in done.failed["tcga-cr-7395-01a-01-ts1"]
    again = zoo.predict(model, real_data / "slides", tmp_path / "out", mpp=1.0, precision="fp32")
    assert list(again.failed) == ["multi_frame_jpeg_camelyon_challenge_image"]


@pytest.mark.slow
def test_the_default_path_gives_the_labels_of_fp32_on_real_tissue(real_data):
    regions = [
        (real_data / "slides/cmu-1-small-region.svs", None),
        (real_data / "slides/tcga-cr-7395-01a-01-ts1.svs", 0.5),
    ]
    regions += [(path, 0.5) for path in sorted(real_data.glob("glioma/*.jpg"))]
    labels = []
    for precision in ("auto", "fp32"):
        model = zoo.load("resnet18.kather2016", precision=precision)
        labels.append(pd.concat([model.predict_slide(path, mpp=mpp) for path, mpp in regions])["label"].to_numpy())
    assert len(labels[0]) > 500
    assert len(set(labels[1])) > 2
    assert np.mean(labels[0] == labels[1]) >= 0.99


@pytest.mark.slow
def test_a_real_slide_and_its_store_get_the_same_labels(tmp_path, real_data):
    model = zoo.load("resnet18.kather2016")
    streamed, stored = by_slide_and_by_store(model, real_data / "slides/cmu-1-small-region.svs", tmp_path)
    assert len(streamed) > 100
    assert np.mean(streamed["label"].to_numpy() == stored["label"].to_numpy()) >= 0.99


MEASURE_MEMORY = """
import json, re, sys, numpy, zoo
memory_mb = lambda field: int(re.findall(field + r":\\s*(\\d+)", open("/proc/self/status").read())[0]) / 1024
model = zoo.load(sys.argv[1], precision="fp32")
model.predict([numpy.zeros((224, 224, 3), "uint8")] * 32)
before = memory_mb("VmRSS")
tiles = model.predict_slide(sys.argv[2])
print(json.dumps([len(tiles), memory_mb("VmHWM") - before]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("downsamples", [(1,), (1, 4, 16)])
def test_a_slide_of_100_000_px_takes_under_600_mb_beyond_the_model(tmp_path, downsamples):
    pattern = np.tile(tissue(512, 512), (8, 8, 1))

    def stripe(x, y, width, height):
        return pattern[:height, :width] if 40_960 <= y < 45_056 else None

    path = write_slide(tmp_path / "a.svs", stripe, (100_000, 100_000), 0.25, downsamples=downsamples, quality=50)
    command = [
        sys.executable,
        "-c",
        MEASURE_MEMORY,
        untrained(tmp_path / "model", TileSpec(224, 0.5, input_px=32)),
        path,
    ]
    count, beyond_mb = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    print(f"{beyond_mb:.0f} MB")
    assert count in (223 * 9, 223 * 10)  # The stripe is 9.1 tiles high.
    assert beyond_mb < 600


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_benchmark_times_every_tool_on_much_the_same_tiles(tmp_path):
    path, tile = inputs.slide(30), TileSpec(224, 0.5)
    sides = [warm(slide_tools.table, peer, None, path, asdict(tile), python=installed(peer)) for peer in PEERS]
    sides.append(warm(ours.slide, inputs.kather_model(tile), path, path, "auto"))
    assert [measure(side, tmp_path).count for side in sides] == pytest.approx([35] * 4, abs=15)
