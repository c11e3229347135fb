import numpy as np
import pytest
import torch

import zoo
from zoo.inference.predictor import Predictor
from zoo.spec import TileSpec
from zoo.synthetic.brats import CLASSES, make_download
from zoo.training.bundling import stored_module


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return {year: make_download(tmp_path_factory.mktemp(year), year, patients=8, size_px=32) for year in CLASSES}


@pytest.fixture(scope="session")
def make_model(tmp_path_factory, downloads):
    """Save an untrained model whose answers vary from patch to patch, or that always gives `probabilities`."""

    def make(classes, *, probabilities=None, backbone="test_resnet", input_px=32):
        torch.manual_seed(0)
        module = zoo.ResNet18PatchClassifier({"label": classes}, backbone, pretrained=False, input_px=input_px)
        model = stored_module(module, TileSpec(32, input_px=input_px))
        weight = model.tensors["heads.0.weight"]
        if probabilities is None:
            features = Predictor(model, precision="fp32").embed(
                sorted((downloads["2025"] / "validation").glob("*.jpg"))
            )
            weight = weight / (features.std(axis=0) + 1e-4)
            head = {"weight": weight, "bias": -weight @ features.mean(axis=0)}
        else:
            head = {"weight": 0 * weight, "bias": np.log(probabilities, dtype=np.float32)}
        folder = tmp_path_factory.mktemp("run") / "model"
        model.with_part("heads.0", head).save(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def model(make_model):
    """The 2024 classes, in an order that is no edition's."""
    return make_model(["WM", "ic", "CT", "NC", "PN", "MP"])
