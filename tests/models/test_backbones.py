import json

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

import zoo
from tests import tiny
from zoo.errors import ZooError
from zoo.models import backbones
from zoo.models.config import Architecture
from zoo.models.network import Encoder
from zoo.models.views import crops
from zoo.spec import TileSpec

WIDTHS = {
    "MahmoodLab/uni": 1024,
    "MahmoodLab/UNI2-h": 1536,
    "paige-ai/Virchow2": 2560,
    "bioptimus/H-optimus-0": 1536,
    "prov-gigapath/prov-gigapath": 1536,
}


@pytest.mark.parametrize("name", WIDTHS)
def test_a_foundation_encoder_at_reduced_depth_gives_its_published_width(name):
    described = backbones.describe(f"hf-hub:{name}", pretrained=False, input_px=224, arguments={"depth": 1})
    with torch.device("meta"):
        assert Encoder(*described)(torch.zeros(1, 224, 224, 3, dtype=torch.uint8)).shape == (1, WIDTHS[name])
    assert (described[1].mean[0] == 0.707223) == ("optimus" in name)


def test_virchow_joins_its_class_token_with_the_mean_of_tokens_five_onward():
    small = {"depth": 1, "embed_dim": 64, "num_heads": 2, "mlp_ratio": 2}
    encoder = Encoder(*backbones.describe("hf-hub:paige-ai/Virchow2", pretrained=False, input_px=28, arguments=small))
    tokens = encoder.backbone(images := torch.randn(2, 3, 28, 28))
    assert torch.equal(encoder.from_normalised(images), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))


def test_heads_are_sized_for_a_backbone_with_a_hidden_layer_after_pooling():
    module = tiny.module(backbone="mobilenetv3_small_050").eval()
    assert module.encoder.width == 1024 != module.encoder.backbone.num_features
    assert module(torch.from_numpy(tiny.noise(1)))["label"].shape == (1, 2)


def test_a_hub_backbone_trains_heads_that_name_it_and_load_offline(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub/models--lab--encoder", "1" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    config = {"architecture": "test_resnet", "pretrained_cfg": {"mean": [0.6] * 3, "std": [0.2] * 3, "license": "mit"}}
    (snapshot / "config.json").write_text(json.dumps(config))
    published = backbones.build_backbone(Architecture("test_resnet"))
    safetensors.torch.save_file(published.state_dict(), snapshot / "model.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    overrides = tiny.FAST | {"model.backbone": "hf-hub:lab/encoder", "model.pretrained": True, "model.freeze": True}
    run = zoo.train("resnet18", tiny.tile_store(tmp_path), tmp_path / "run", overrides=overrides)
    model = zoo.load(run.model, precision="fp32")
    assert model.config.architecture == Architecture("test_resnet", {}, "pooled", "lab/encoder", commit, "mit")
    assert not model.stored.part("encoders")
    tiles = tiny.noise(2, 32)
    expected = published.eval()((torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255 - 0.6) / 0.2)
    np.testing.assert_allclose(model.embed(tiles), expected.detach(), atol=1e-4)


def test_weights_that_cannot_be_had_are_an_error_and_never_random(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ZooError, match=r"ask for access at https://huggingface\.co/MahmoodLab/uni"):
        zoo.HierarchicalViT({"t": ("a", "b")}, "hf-hub:MahmoodLab/uni")


def test_crops_avoid_glass_and_give_up_on_a_blank_tile():
    spec, tile = TileSpec(128, input_px=32, crops=8), np.full((128, 128, 3), 255, np.uint8)
    assert len(crops(tile, spec, np.random.default_rng(0))) == 8
    tile[:, :64] = 100
    assert (
        max((crop == 255).mean() for seed in range(20) for crop in crops(tile, spec, np.random.default_rng(seed)))
        <= 0.5
    )
