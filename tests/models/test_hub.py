from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

import zoo
from tests import tiny
from tests.loopback_hub import contents, holding, serving
from zoo.errors import ZooError


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path / "cache") as server:
        yield server


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    models = [tiny.model(seed=seed).save(folder / str(seed)) for seed in range(2)]
    return [(model, contents(folder / str(seed))) for seed, model in enumerate(models)]


def test_a_hub_model_is_fetched_once_in_silence_and_only_the_files_that_it_lists(hub, bundles, capfd):
    model, files = bundles[0]
    holding(hub, "lab/idh", files | {"modeling.py": b"print('run')", "README.md": b"card"})
    assert zoo.load("hf-hub:lab/idh").checksum == model.checksum
    assert {path.rpartition("/")[2] for _, path in hub.requests} == {"config.json", "model.safetensors"}
    assert capfd.readouterr() == ("", "")
    hub.requests.clear()
    assert zoo.load("hf-hub:lab/idh").checksum == model.checksum
    assert hub.requests == []


def test_a_revision_gives_that_commit_after_the_branch_has_moved(hub, bundles):
    commits = [holding(hub, "lab/idh", files) for _, files in bundles]
    assert zoo.load(f"hf-hub:lab/idh@{commits[0]}").checksum == bundles[0][0].checksum
    assert zoo.load("hf-hub:lab/idh@main").checksum == bundles[1][0].checksum


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_a_damaged_cache_is_mended_online_and_refused_offline(hub, bundles, name, monkeypatch):
    holding(hub, "lab/idh", bundles[0][1])
    cached = zoo.load("hf-hub:lab/idh").folder / name
    cached.write_bytes(cached.read_bytes()[:-9])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ZooError, match=r"truncated|damaged"):
        zoo.load("hf-hub:lab/idh")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert zoo.load("hf-hub:lab/idh").checksum == bundles[0][0].checksum


def test_weights_that_were_swapped_on_the_hub_are_refused(hub, bundles):
    holding(hub, "lab/idh", bundles[0][1] | {"model.safetensors": bundles[1][1]["model.safetensors"]})
    with pytest.raises(ZooError, match="fails its checksum"):
        zoo.load("hf-hub:lab/idh")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/missing", "hf auth login"),
        ("lab/timm", "not a zoo model"),
        ("lab/empty", "has no config.json"),
        ("lab/timm@v9", "no revision v9"),
        ("lab/timm@../../other", "is no revision"),
        ("a/b/c", "is no Hub repository"),
        ("", "is no Hub repository"),
    ],
)
def test_a_wrong_hub_name_is_explained(hub, name, message):
    holding(hub, "lab/timm", {"config.json": b'{"architecture": "resnet18"}'})
    holding(hub, "lab/empty", {})
    with pytest.raises(ZooError, match=message):
        zoo.load(f"hf-hub:{name}")


def test_offline_with_nothing_cached_says_what_to_copy(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ZooError, match="HF_HOME"):
        zoo.load("hf-hub:lab/idh")


def head_only(whole, commit, folder):
    architecture = replace(whole.config.architecture, repository="lab/encoder", revision=commit)
    whole.with_part("encoders", {}).with_config(architecture=architecture, head_only=True).save(folder)
    return folder


def test_a_head_only_model_fetches_its_pinned_backbone_once_in_silence(hub, bundles, tmp_path, capfd):
    backbones = [{"model.safetensors": safetensors.numpy.save(model.part("encoders.0"))} for model, _ in bundles]
    pinned, _ = (holding(hub, "lab/encoder", files) for files in backbones)
    whole, tiles = bundles[0][0], tiny.noise(3)
    folder = head_only(whole, pinned, tmp_path / "head")
    wanted = zoo.Predictor(whole, precision="fp32").embed(tiles)
    np.testing.assert_array_equal(zoo.load(folder, precision="fp32").embed(tiles), wanted)
    assert capfd.readouterr() == ("", "")
    hub.requests.clear()
    np.testing.assert_array_equal(zoo.load(folder, precision="fp32").embed(tiles), wanted)
    assert hub.requests == []


def test_a_bundle_cannot_have_a_pickle_fetched_as_its_backbone(hub, bundles, tmp_path):
    commit = holding(hub, "lab/encoder", {"pytorch_model.bin": b"a pickle"})
    with pytest.raises(ZooError, match=r"has no model\.safetensors"):
        zoo.load(head_only(bundles[0][0], commit, tmp_path / "head"), precision="fp32").predict(tiny.noise(1))
    assert not any(path.endswith(".bin") for _, path in hub.requests)
