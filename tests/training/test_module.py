import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI

import zoo
from tests import tiny
from zoo.data.store import TileStore
from zoo.spec import LabelSpec
from zoo.training.bundling import save_bundle
from zoo.training.dataset import Batch
from zoo.training.papers import MODULES
from zoo.training.trainer import SyncBatchNorm

SMALL = {
    "HierarchicalViT": {
        "backbone": "swin_tiny_patch4_window7_224",
        "backbone_args": {"embed_dim": 16, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
        "lr": 0.02,
    },
    "ResNet50V2Transfer": {"backbone": "resnetv2_50", "backbone_args": {"layers": [1], "channels": [64]}},
    "EfficientNetClassifier": {"backbone": "test_efficientnet"},
    "ResNet18PatchClassifier": {"backbone": "test_resnet", "lr": 3e-3},
}


def data_of(store, **options):
    return zoo.TileDataModule(store, **{"batch_size": 8} | options)


@pytest.fixture(scope="module")
def two_labels(store, tmp_path_factory):
    """A second class label that a third of the tiles lack, and a number."""
    index = TileStore.open(store).index
    table = index[["name"]].assign(again=index["label"], size=np.where(index["label"] == "tumour", 900, 500))
    table.loc[::3, "again"] = None
    table.to_csv(path := tmp_path_factory.mktemp("table") / "labels.csv", index=False)
    return {"table": path, "tasks": {"label": LabelSpec(), "again": LabelSpec(), "size": LabelSpec(regression=True)}}


@pytest.mark.parametrize("name", MODULES)
def test_each_module_learns_three_heads_with_missing_labels_in_a_plain_trainer(name, store, two_labels):
    torch.manual_seed(0)
    data, frozen = data_of(store, **two_labels), issubclass(MODULES[name], zoo.ResNet50V2Transfer)
    options = SMALL[name] | ({"head_norm": True, "lr": 0.005} if frozen else {})
    module = MODULES[name](data.tasks, pretrained=False, input_px=32, patience=None, **options)
    if frozen:  # A random backbone has no useful BatchNorm statistics until it has seen some tiles.
        with torch.no_grad():
            for batch in [*data_of(store, tile=tiny.TILE).train_dataloader()] * 5:
                module.encoder.train()(batch.images)
    trainer = tiny.trainer(max_epochs=8, check_val_every_n_epoch=8)
    trainer.fit(module, data)
    scores = trainer.test(module, data, verbose=False)[0]
    assert min(scores["test_label_auroc"], scores["test_again_auroc"]) > 0.9
    assert scores["test_size_mae"] < 150  # Guessing the mean gives 200.


def test_the_modules_have_their_papers_settings():
    def settings(kind):
        module = kind({"t": ("a", "b")}, "test_resnet", pretrained=False)
        module.trainer = tiny.trainer()
        module._schedule = "constant"
        optimiser = module.configure_optimizers()
        learning = sum(parameter.requires_grad for parameter in module.encoder.parameters())
        return type(optimiser).__name__, optimiser.defaults["lr"], module.hparams.loss, bool(learning)

    assert settings(zoo.HierarchicalViT) == ("SGD", 1e-4, "class_balanced_focal", True)
    assert settings(zoo.ResNet50V2Transfer) == ("SGD", 1e-3, "cross_entropy", False)
    assert settings(zoo.ResNet18PatchClassifier) == ("Adam", 1e-4, "weighted", True)
    default = zoo.ResNet18PatchClassifier(pretrained=False).eval()
    assert default(torch.from_numpy(tiny.noise(2)))["label"].shape == (2, 6)


@pytest.mark.parametrize("name", MODULES)
def test_the_manuals_ten_line_example_runs(name, store, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    example = re.search(r"## Your own Trainer.*?```python\n(.*?)```", page, re.S)[1]
    assert len(example.strip().splitlines()) <= 10
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(zoo), name, partial(MODULES[name], pretrained=False, input_px=32, **SMALL[name]))
    exec(example.replace("ResNet18PatchClassifier", name).replace('"store"', repr(str(store))), scope := {})
    tiles = torch.from_numpy(tiny.noise(3, 32))
    expected = scope["model"].eval().cpu()(tiles)["label"].detach().numpy()
    table = zoo.load("my-model", precision="fp32").predict(tiles.numpy())
    assert table[["label.normal", "label.tumour"]].to_numpy() == pytest.approx(expected, abs=1e-4)


def test_classes_are_matched_by_name_when_the_module_orders_them_differently(store):
    class Spy(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.update(zip(batch.rows.tolist(), batch.targets[:, 0].tolist(), strict=True))

    seen = {}
    tiny.trainer(max_epochs=1, callbacks=Spy()).fit(tiny.module({"label": ("tumour", "normal")}), data_of(store))
    labels = TileStore.open(store).index["label"]
    assert seen == {row: float(labels[row] == "normal") for row in data_of(store).rows.train}
    with pytest.raises(zoo.ZooError, match="also has normal"):
        tiny.trainer(max_epochs=1).fit(tiny.module({"label": ("tumour", "other")}), data_of(store))


def test_a_head_with_no_labels_in_the_batch_stays_in_the_graph_and_learns_nothing():
    module = tiny.module({"a": ("x", "y"), "b": ("x", "y")})
    targets = torch.tensor([[0, np.nan], [1, np.nan]])
    module.training_step(Batch(torch.from_numpy(tiny.noise(2)), targets, torch.ones(2), torch.arange(2)), 0).backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    assert (module.head.weight.grad.abs().sum(1) > 0).tolist() == [True, True, False, False]


@pytest.mark.parametrize("freeze", [True, False])
def test_batchnorm_learns_only_when_the_backbone_does_whatever_mode_it_came_in(freeze, store):
    module = tiny.module(freeze=freeze).train(freeze)
    tiny.trainer(max_epochs=1).fit(module, data_of(store))
    assert int(module.encoder.backbone.bn1.num_batches_tracked) == (0 if freeze else 8)


def test_accumulation_gives_the_weights_of_the_whole_batch(store, two_labels):
    def weights(**options):
        data = data_of(store, batch_size=10, **two_labels, **options)
        module = tiny.module(data.tasks, "test_vit", optimiser="sgd", lr=0.05)
        tiny.trainer(max_epochs=1).fit(module, data)
        return module.head.weight.detach()

    assert torch.allclose(weights(), weights(device_batch=4), atol=1e-5)


def test_training_stops_when_the_validation_loss_stops_falling(store):
    trainer = tiny.trainer(max_epochs=20)
    trainer.fit(tiny.module(lr=0, freeze=True, patience=2), data_of(store))
    assert trainer.current_epoch == 3


def test_a_users_checkpoint_resumes_in_mid_epoch_with_workers_and_loads_without_pickle(store, tmp_path):
    def fit(resume=None, **options):
        module = zoo.ResNet18PatchClassifier(
            {"label": ("normal", "tumour")}, "test_resnet", pretrained=False, input_px=32
        )
        data = data_of(store, workers=1, augment=["D4", "StainJitter"])
        tiny.trainer(max_epochs=2, **options).fit(module, data, ckpt_path=resume, weights_only=True)
        return module

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=11, save_top_k=-1)
    alone = fit(callbacks=saver, enable_checkpointing=True)
    assert torch.equal(alone.head.weight, fit(tmp_path / "step=11.ckpt").head.weight)
    loaded = zoo.ResNet18PatchClassifier.load_from_checkpoint(tmp_path / "step=11.ckpt", weights_only=True)
    assert loaded.tasks == alone.tasks


def test_the_modules_work_under_lightning_cli(store, monkeypatch):
    monkeypatch.setattr("sys.argv", ["cli"])
    model = {"tasks": {"label": ["normal", "tumour"]}, "backbone": "test_resnet", "pretrained": False, "input_px": 32}
    settings = {"model": model, "data": {"store": str(store)}, "trainer": {"logger": False, "accelerator": "cpu"}}
    cli = LightningCLI(
        zoo.ResNet18PatchClassifier, zoo.TileDataModule, run=False, args=settings, seed_everything_default=False
    )
    assert cli.model.tasks == cli.datamodule.tasks
    assert cli.model.hparams.lr == 1e-4


def test_scaling_of_features_and_targets_is_folded_into_the_bundle(store, two_labels, tmp_path):
    data = data_of(store, **two_labels)
    module, trainer = tiny.module(data.tasks, head_norm=True), tiny.trainer(max_epochs=1)
    trainer.fit(module, data)
    batches = trainer.predict(module, data)
    reader = TileStore.open(store).reader()
    tiles = [reader.pixels(row, 32) for batch in batches for row in batch["rows"].tolist()]
    table = zoo.load(save_bundle(module, data, tmp_path / "model"), precision="fp32").predict(tiles)
    expected = pd.Series(torch.cat([batch["size"] for batch in batches])[:, 0].numpy())
    assert table["size"].tolist() == pytest.approx(expected.tolist(), rel=1e-4)


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_resnet"])
def test_synchronising_batchnorm_for_several_gpus_keeps_the_network_and_its_names(backbone):
    module, tiles = tiny.module(backbone=backbone), torch.from_numpy(tiny.noise(4))
    for _ in range(40):  # Until the running statistics let a signal through.
        module.encoder(tiles)
    before, names = module.eval().encoder(tiles), list(module.state_dict())
    converted = SyncBatchNorm().apply(module).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in converted.modules())
    assert torch.equal(converted.encoder(tiles), before)
    assert list(converted.state_dict()) == names


def test_under_cpu_autocast_only_depthwise_convolutions_stay_in_fp32():
    module, seen = tiny.module(backbone="efficientnet_b0"), {}
    for layer in module.encoder.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(
                lambda conv, _, out: seen.update({(conv.groups > 1, out.dtype): 1}), prepend=True
            )
    with torch.autocast("cpu", torch.bfloat16):
        module.encoder(torch.from_numpy(tiny.noise(2)))
    assert set(seen) == {(True, torch.float32), (False, torch.bfloat16)}
