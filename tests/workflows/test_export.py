import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import zoo
from tests import tiny
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.images import resize
from zoo.inference.export.contract import verify
from zoo.inference.export.wsinfer import Resize
from zoo.models.stored import ensemble
from zoo.models.views import orientations
from zoo.spec import Task, TileSpec
from zoo.training.bundling import stored_module

ROOT = Path(zoo.__file__).parents[1]
WSINFER = ROOT / ".peers" / "wsinfer" / "bin" / "wsinfer"
# One is named like a node of the graph.
TASKS = [Task("idh", ("wildtype", "mutant"), "patient", 2.0, 0.3), Task("softmax", ("2", "3", "4")), Task("tmb")]
# Each paper's family of blocks, shallow enough for the quick tests.
SHALLOW = {
    "HierarchicalViT": ("swin_tiny_patch4_window7_224", {"depths": [2], "num_heads": [2], "embed_dim": 16}),
    "ResNet50V2Transfer": ("resnetv2_18", {"channels": [8], "stem_chs": 8}),
    "EfficientNetClassifier": ("test_efficientnet", {"pad_type": "same"}),
    "ResNet18PatchClassifier": ("test_resnet", {}),
}
# An application with neither torch nor zoo.
RUNTIME_ALONE = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(None, {"tiles": numpy.load(sys.argv[2])})
assert "torch" not in sys.modules and "zoo" not in sys.modules
numpy.savez(sys.argv[3], **{output.name: values for output, values in zip(session.get_outputs(), outputs)})
"""


def run_alone(path, tiles):
    np.save(path.with_suffix(".npy"), tiles)
    files = [path, path.with_suffix(".npy"), path.with_suffix(".npz")]
    subprocess.run([sys.executable, "-c", RUNTIME_ALONE, *files], check=True)
    return dict(np.load(files[2]))


def sensitive(module, tile, tiles):
    """An untrained network whose answers differ between `tiles`, so that agreeing with it means something."""
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum, layer.weight.data = 1.0, torch.ones_like(layer.weight)
                layer.train()
        module.encoder(torch.from_numpy(tiles))
        features = module.eval().encoder(torch.from_numpy(tiles))
        module.head.weight.normal_().div_((features @ module.head.weight.T).std(0)[:, None])
        module.head.bias.copy_(-features.mean(0) @ module.head.weight.T)
    return stored_module(module, tile)


def check_architecture(folder, name, side, *backbone, **options):
    torch.manual_seed(0)
    module, tiles = (
        getattr(zoo, name)(TASKS[:1], *backbone, pretrained=False, input_px=side, **options),
        tiny.noise(5, side),
    )
    sensitive(module, TileSpec(side, input_px=side), tiles).halved().save(folder / "model")
    zoo.export(folder / "model", folder / "m.onnx")
    wanted = zoo.load(folder / "model", precision="fp32").predict(tiles)[TASKS[0].columns].to_numpy()
    assert np.ptp(wanted[:, 0]) > 0.05
    assert run_alone(folder / "m.onnx", tiles)["idh"] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("name", SHALLOW)
def test_each_architecture_agrees_with_fp32_in_onnx_runtime(name, tmp_path):
    backbone, arguments = SHALLOW[name]
    check_architecture(tmp_path, name, 56, backbone, backbone_args=arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHALLOW)
def test_each_architecture_agrees_at_its_full_size(name, tmp_path):
    check_architecture(tmp_path, name, 224)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A multitask ensemble with attention, scored with flips and turns."""
    folder, members = tmp_path_factory.mktemp("export"), []
    for seed in range(2):
        module = tiny.module(TASKS, "resnetv2_18", seed, backbone_args=SHALLOW["ResNet50V2Transfer"][1])
        member, rng = sensitive(module, tiny.TILE, tiny.noise(5, 32)), np.random.default_rng(seed)
        heads = member.part("heads.0")
        for layer, shape in {
            "content": (4, module.encoder.width),
            "gate": (4, module.encoder.width),
            "attend": (3, 4),
        }.items():
            heads |= {f"{layer}.weight": rng.normal(size=shape).astype("f"), f"{layer}.bias": rng.random(shape[0], "f")}
        members.append(member.with_part("heads.0", heads))
    stage = {"covariates": {}, "stages": [{}]}
    ensemble(members).with_config(pooling="attention", tta=True, second_stage=stage).save(folder / "model")
    return folder / "model", zoo.export(folder / "model", folder / "m.onnx")


def test_an_ensemble_of_many_tasks_agrees_when_its_views_are_averaged_as_the_metadata_says(exported):
    folder, result = exported
    tiles = tiny.noise(5)
    outputs = run_alone(result.path, np.stack([view for tile in tiles for view in orientations(resize(tile, 32))]))
    wanted = zoo.load(folder, precision="fp32").predict(tiles)
    unturned = zoo.load(folder, precision="fp32", tta=False).predict(tiles)
    assert list(outputs) == [prefix + task.name for prefix in ("", "attention.") for task in TASKS]
    for task in TASKS:
        views = outputs[task.name].reshape(5, 8, -1)
        mean = torch.tensor(np.log(views).mean(1)).softmax(1).numpy() if task.classes else views.mean(1)
        assert mean == pytest.approx(wanted[task.columns].to_numpy(), abs=1e-3)
        attention = outputs[f"attention.{task.name}"].reshape(5, 8)[:, 0]
        assert attention == pytest.approx(unturned[f"attention.{task.name}"].to_numpy(), abs=1e-3)


def test_the_metadata_says_what_stays_outside_and_holds_no_path(exported):
    import onnxruntime

    folder, result = exported
    session = onnxruntime.InferenceSession(result.path)
    stated = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (session.get_inputs()[0].type, session.get_inputs()[0].shape) == ("tensor(uint8)", ["batch", 32, 32, 3])
    assert [stated[key] for key in ("tile_px", "mpp", "input_px", "input_mpp")] == [64, 0.5, 32, 1.0]
    assert (stated["tasks"][0]["classes"], stated["tasks"][0]["threshold"]) == (["wildtype", "mutant"], 0.3)
    assert stated["checksum"] == zoo.load(folder).checksum
    assert "log-probabilities" in stated["views"]
    assert "attention.<task>" in stated["pooling_rule"]
    assert "second stage" in stated["left_out"][0]
    assert "only comes near" in stated["left_out"][1]
    assert "second stage" in str(result)
    assert not any(part in result.path.read_bytes() for part in (os.fsencode(ROOT), b"site-packages"))


def test_a_graph_that_disagrees_is_refused():
    model, tiles = tiny.model(), tiny.noise(2, 32)
    answers = zoo.Predictor(model, precision="fp32").predict(tiles)[model.config.tasks[0].columns].to_numpy()
    for wrong in (answers + 0.002, answers * np.nan):
        with pytest.raises(ZooError, match="differs from the model"):
            verify(model, tiles, {"label": wrong}, tta=False)


STAIN = {"method": "reinhard", "mean": [150, 150, 120], "spread": [30, 8, 8]}


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        ({"stain": STAIN}, "m.onnx", "normalises stains"),
        ({"stain": STAIN}, "out --wsinfer", "normalises stains"),
        ({}, "mine.onnx", "did not make it"),
        ({}, "m.pt", "is a .onnx file"),
        ({}, "m.onnx --task label", "holds every task"),
        ({"tasks": TASKS}, "out --wsinfer", "Choose one with --task"),
        ({"tasks": TASKS}, "out --wsinfer --task IDH1", "no task IDH1"),
        ({"tasks": TASKS}, "out --wsinfer --task tmb", "is a regression"),
        ({"tile": replace(tiny.TILE, mpp=None)}, "out --wsinfer", "no pixel size"),
        ({"tile": replace(tiny.TILE, crops=2)}, "out --wsinfer", "sees crops"),
    ],
)
def test_what_cannot_be_exported_rightly_is_refused_with_the_reason(
    config, words, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    tiny.model(**config).save(Path("model"))
    Path("mine.onnx").write_text("mine")
    assert main(["export", "model", "--out", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert (sorted(os.listdir()), Path("mine.onnx").read_text()) == (["mine.onnx", "model"], "mine")  # noqa: PTH208


@pytest.mark.parametrize("side", [20, 32, 33, 64, 75, 100, 128, 143])
def test_the_resize_inside_a_wsinfer_model_is_ours(side):
    tile = tiny.noise(1, side)
    resized = Resize(32)(torch.from_numpy(tile).permute(0, 3, 1, 2) / 255)[0].permute(1, 2, 0).numpy()
    gaps = np.abs(resized - resize(tile[0], 32))
    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_one_task_is_written_as_torchscript_that_gives_logits(exported, tmp_path):
    result = zoo.export(exported[0], tmp_path, wsinfer=True, task="idh")
    tiles, script = tiny.noise(5, 32), tmp_path / "torchscript_model.pt"
    with torch.no_grad():
        answers = torch.jit.load(script)(torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255).softmax(1).numpy()
    wanted = zoo.load(exported[0], precision="fp32").predict(tiles)[TASKS[0].columns].to_numpy()
    assert answers == pytest.approx(wanted, abs=1e-3)
    settings = json.loads((tmp_path / "wsinfer.json").read_text())
    assert [settings[k] for k in ("class_names", "patch_size_pixels", "spacing_um_px")] == [
        ["wildtype", "mutant"],
        64,
        0.5,
    ]
    assert "Left out: attention" in str(result)
    assert not any(part in script.read_bytes() for part in (os.fsencode(ROOT), b"site-packages"))


@pytest.mark.slow
@pytest.mark.skipif(not WSINFER.exists(), reason="make benchmark installs WSInfer under .peers/")
def test_the_real_wsinfer_gives_our_answers_on_the_real_slide(real_data, tmp_path):
    import openslide

    (tmp_path / "slides").mkdir()
    (path := tmp_path / "slides" / "case.svs").symlink_to(real_data / "slides" / "cmu-1-small-region.svs")
    slide = openslide.OpenSlide(path)

    def cut(corners, side):
        return np.stack([slide.read_region((x, y), 0, (side, side)).convert("RGB") for x, y in corners])

    sample = np.stack([resize(tile, 64) for tile in cut([(1000, y) for y in range(600, 2600, 100)], 150)])
    sensitive(tiny.module(TASKS[:1]), TileSpec(150, 0.5, input_px=64), sample).save(tmp_path / "model")
    command = str(zoo.export(tmp_path / "model", tmp_path / "out", wsinfer=True)).partition("Run it with: wsinfer ")[2]

    # WSInfer looks its registry up on import: an empty one in a home of its own keeps it offline.
    (tmp_path / ".wsinfer-zoo").mkdir()
    (tmp_path / ".wsinfer-zoo" / "wsinfer-zoo-registry.json").write_text('{"models": {}}')
    words = [WSINFER, "--backend", "openslide", *command.replace("SLIDES", "slides").split(), "--num-workers", "1"]
    subprocess.run(words, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}, check=True)

    theirs = pd.read_csv(tmp_path / "RESULTS" / "model-outputs-csv" / "case.csv")
    ours = zoo.load(tmp_path / "model", precision="fp32").predict(cut(theirs[["minx", "miny"]].to_numpy(), 150))
    assert (len(theirs) > 50, set(theirs["width"]), np.ptp(ours["idh.mutant"]) > 0.2) == (True, {150}, True)
    print("largest difference", np.abs(theirs["prob_mutant"] - ours["idh.mutant"]).max(), len(theirs))
    assert theirs["prob_mutant"].to_numpy() == pytest.approx(ours["idh.mutant"].to_numpy(), abs=1e-3)
