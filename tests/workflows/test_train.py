import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import zoo
from tests import tiny
from zoo.cli.main import main
from zoo.data.store import TileStore
from zoo.errors import ZooError
from zoo.evaluation.scores import headline
from zoo.images import encode
from zoo.inference import features
from zoo.models.stored import StoredModel
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.tiles import make_tiles
from zoo.training import fitting

FOLDS = tiny.FAST | {"split.folds": 3, "split.validation": 0}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny.tile_store(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return zoo.train("resnet18", store, tmp_path_factory.mktemp("run"), overrides=tiny.FAST | {"trainer.max_epochs": 5})


def held_out(folder):
    return pd.read_csv(folder / "predictions/tiles.csv")


def outcome(folder, job="fold-0"):
    return json.loads((folder / "folds" / job / "finished.json").read_text())


def test_a_run_scores_its_test_patients_as_scikit_learn_does(run):
    tiles, split = held_out(run.folder), pd.read_parquet(run.folder / "split.parquet")
    assert set(tiles["patient"]) == set(split.loc[split["repeat0.fold0"] == "test", "patient"])
    expected = roc_auc_score(tiles["truth.label"] == "tumour", tiles["label.tumour"])
    assert headline(run.metrics, "label")["value"] == pytest.approx(expected)
    assert expected > 0.9
    assert "Synthetic" in run.report.read_text()


def test_the_bundle_gives_the_held_out_predictions_by_every_route(run, store, tmp_path):
    expected = held_out(run.folder).set_index("name")["label.tumour"]
    files = sorted((store.parent / "tiles").glob("*/*.jpg"))
    by_call = zoo.load(run.model, precision="fp32").predict(files)
    routes = [zoo.predict(run.model, given, tmp_path, precision="fp32").predictions.tiles for given in (store, files)]
    for table in (by_call, *routes):
        assert table.set_index("name")["label.tumour"][expected.index].tolist() == pytest.approx(
            expected.tolist(), abs=1e-4
        )


def test_a_slide_is_embedded_and_predicted_with_its_tables_label(run, tmp_path):
    make_cohort(tmp_path, patients=2, as_slides=True)
    table = pd.read_csv(tmp_path / "cohort.csv")[["path", "patient"]].assign(label=["normal", "Tumour"])
    table.to_csv(tmp_path / "labelled.csv", index=False)
    zoo.predict(run.model, tmp_path / "labelled.csv", tmp_path / "out", precision="fp32")
    tiles = pd.read_csv(tmp_path / "out/tiles.csv")
    assert tiles.groupby("patient")["truth.label"].unique().str.join("").tolist() == ["normal", "tumour"]
    zoo.embed(run.model, tmp_path / "labelled.csv", tmp_path / "features", precision="fp32")
    assert sorted(pd.read_parquet(tmp_path / "features/tiles.parquet")["name"]) == sorted(tiles["name"])


def test_shards_are_streamed_and_joined_to_a_table(run, store, tmp_path):
    index = TileStore.open(store).index
    index[["key", "patient"]].rename(columns={"key": "name"}).to_csv(tmp_path / "ids.csv", index=False)
    shard = shutil.copy(next(store.rglob("*.tar")), tmp_path / "shard-0.tar")
    options = {"table": tmp_path / "ids.csv", "precision": "fp32"}
    tiles = zoo.predict(run.model, shard, tmp_path / "out", **options).predictions.tiles
    assert tiles["patient"].tolist() == index["patient"].tolist()
    assert (tiles["label"] == index["label"]).mean() > 0.9


def test_evaluation_leaves_out_the_patients_trained_on_even_under_other_ids(run, store, tmp_path):
    table = TileStore.open(store).index[["name", "patient"]].assign(patient=lambda t: "other-" + t["patient"])
    table.to_csv(tmp_path / "ids.csv", index=False)
    result = zoo.evaluate(run.model, store, tmp_path / "out", table=tmp_path / "ids.csv", precision="fp32")
    assert set(pd.read_csv(tmp_path / "out/tiles.csv")["name"]) == set(held_out(run.folder)["name"])
    assert headline(result.metrics, "label") == headline(run.metrics, "label")
    assert "far too high" in str(zoo.evaluate(run.model, store, tmp_path / "out", include_seen=True, precision="fp32"))


def test_no_id_or_path_reaches_the_bundle(store, tmp_path):
    patients = TileStore.open(store).index["patient"].unique().tolist()
    overrides = tiny.FAST | {"where.patient": patients[:10], "trainer.default_root_dir": str(tmp_path)}
    model = zoo.train("resnet18", store, tmp_path, overrides=overrides).model
    text = b"".join(path.read_bytes() for path in model.iterdir())
    assert not [secret for secret in (*patients, str(tmp_path), str(store)) if secret.encode() in text]


def test_ids_under_another_heading_stay_out_of_the_bundle_and_still_keep_seen_patients_out(tmp_path):
    tiles = make_tiles(tmp_path / "tiles", patients=6, tiles_per_patient=24)
    table = pd.read_csv(tiles / "tiles.csv")[["name", "patient"]].rename(columns={"patient": "mrn"})
    table.assign(sample_type="primary").to_csv(ids := tmp_path / "ids.csv", index=False)
    store, mapped = zoo.pack(tiles, tmp_path / "store"), {"columns.patient.column": "mrn"}
    filters = {"where.mrn": table["mrn"].unique().tolist(), "where.sample_type": ["primary"]}
    run = zoo.train("resnet18", store, tmp_path / "run", table=ids, overrides=tiny.FAST | mapped | filters)
    assert zoo.load(run.model).config.provenance["labels"]["where"] == {"sample_type": ["primary"]}
    zoo.evaluate(run.model, store, tmp_path / "out", table=ids, overrides=mapped, precision="fp32")
    assert set(pd.read_csv(tmp_path / "out/tiles.csv")["name"]) == set(held_out(run.folder)["name"])
    table[["name"]].assign(sample_type="primary").to_csv(ids, index=False)
    with pytest.raises(ZooError, match="give their ids"):
        zoo.evaluate(run.model, store, tmp_path / "out", table=ids, precision="fp32")


def test_a_smoke_test_may_be_followed_by_the_real_run_but_a_model_is_never_replaced(store, tmp_path):
    zoo.train("resnet18", store, tmp_path, overrides=tiny.FAST | {"trainer.fast_dev_run": True})
    run = zoo.train("resnet18", store, tmp_path, overrides=tiny.FAST | {"trainer.max_steps": 11})
    assert StoredModel.open(run.model).tensors["encoders.0.bn1.num_batches_tracked"] == 11
    shutil.rmtree(tmp_path / "folds")
    with pytest.raises(ZooError, match="holds another run"):
        zoo.train("resnet18", store, tmp_path, overrides=tiny.FAST)


def test_tiles_unlike_the_training_data_are_flagged_in_the_table_and_on_screen(run, tmp_path):
    for number, tile in enumerate(tiny.noise(5)):
        (tmp_path / f"{number}.png").write_bytes(encode(tile, ".png"))
    result = zoo.predict(run.model, tmp_path, tmp_path / "out", precision="fp32")
    assert pd.read_csv(tmp_path / "out/tiles.csv")["unfamiliar"].all()
    assert "Unlike the training data" in str(result)


def test_the_same_command_does_nothing_and_a_larger_limit_goes_on(run, store, tmp_path):
    shutil.copytree(run.folder, folder := tmp_path / "moved")
    stamp = (folder / "model/config.json").stat().st_mtime_ns
    zoo.train("resnet18", store, folder, overrides=tiny.FAST | {"trainer.max_epochs": 5, "data.workers": 0})
    assert (folder / "model/config.json").stat().st_mtime_ns == stamp
    zoo.train("resnet18", store, folder, overrides=tiny.FAST | {"trainer.max_epochs": 6})
    assert outcome(folder)["history"][:5] == outcome(run.folder)["history"]
    assert len(outcome(folder)["history"]) == 6


def test_a_change_to_what_is_learnt_is_refused(run, store, tmp_path):
    same = tiny.FAST | {"trainer.max_epochs": 5}
    swapped = TileStore.open(store).index[["name", "label"]].assign(label=lambda t: t["label"][::-1].to_numpy())
    swapped.to_csv(tmp_path / "swapped.csv", index=False)
    for data, options, message in (
        (store, {"overrides": same | {"model.lr": 0.1}}, "model.lr was"),
        (store, {"overrides": tiny.FAST}, "may only grow"),
        (store, {"overrides": same, "table": tmp_path / "swapped.csv"}, "other labels"),
        (tiny.tile_store(tmp_path, seed=1), {"overrides": same}, "other tiles"),
    ):
        with pytest.raises(ZooError, match=message):
            zoo.train("resnet18", data, run.folder, **options)
    assert (run.folder / "metrics.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trainer.max_epoch", "1"], "Did you mean max_epochs"),
        (["--model.learning_rate", "1"], "Unknown key model.learning_rate"),
        (["--data.batch_size", "many"], "data.batch_size"),
        (["--model.backbone", "resnet_18"], "Did you mean resnet18"),
        (["--trainer.precision", "33"], "Lightning refused"),
        (["--trainer.callbacks", "[{class_path: os.system}]"], "not one of Lightning's classes"),
        (["--trainer.val_check_interval", "100"], "Lightning refused"),
        (["--trainer.limit_train_batches", "0.01"], "Lightning refused"),
        (["--trainer.max_time", "3600"], "Lightning refused"),
        (["--trainer.strategy", "ddp_spawn"], "starts the processes itself"),
        (["--data.augment", "[RandomCrop: {height: 99, width: 99}]"], "RandomCrop fails"),
    ],
)
def test_a_mistake_gets_one_line_and_no_model(flags, message, store, tmp_path, capsys):
    assert (
        main(["train", "resnet18", "--data", str(store), "--out", str(tmp_path), *tiny.flags(tiny.FAST), *flags]) == 1
    )
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "model").exists()


def test_tiles_with_no_ids_stop_unless_a_split_by_tile_is_asked_for_and_then_it_is_marked(tmp_path):
    store = zoo.pack(make_tiles(tmp_path / "tiles"), tmp_path / "store")
    with pytest.raises(ZooError, match=r"split\.by"):
        zoo.train("resnet18", store, tmp_path / "run", overrides=tiny.FAST)
    run = zoo.train("resnet18", store, tmp_path / "run", overrides=tiny.FAST | {"split.by": "tile"})
    for text in (str(run), run.report.read_text(), (run.model / "README.md").read_text()):
        assert "Split by tile" in text


def test_folds_resume_one_by_one_and_make_an_ensemble_of_their_mean(store, tmp_path, monkeypatch):
    fit, fitted = fitting.fit, []

    def interrupted(plan, job, *rest):
        fitted.append(job.name)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        fit(plan, job, *rest)

    monkeypatch.setattr(fitting, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        zoo.train("resnet18", store, tmp_path, overrides=FOLDS)
    model = StoredModel.open(zoo.train("resnet18", store, tmp_path, overrides=FOLDS).model)
    assert fitted == ["fold-0", "fold-1", "fold-1", "fold-2"]
    assert sorted(held_out(tmp_path)["name"]) == sorted(TileStore.open(store).index["name"])
    model.with_config(tasks=(replace(model.config.tasks[0], temperature=1.0),)).save(tmp_path / "plain")
    folders = [tmp_path / "plain", *tmp_path.glob("folds/*/network")]
    whole, *members = (zoo.load(folder, precision="fp32").predict(tiny.noise(4))["label.tumour"] for folder in folders)
    assert whole.tolist() == pytest.approx(np.mean(members, axis=0), abs=1e-5)
    with pytest.raises(ZooError, match="trained on every labelled patient"):
        zoo.evaluate(tmp_path / "model", store, tmp_path / "scores")


def test_a_refit_trains_one_halved_network_on_every_patient(store, tmp_path):
    run = zoo.train("resnet18", store, tmp_path, overrides=FOLDS | {"final": "refit", "storage": "float16"})
    model = StoredModel.open(run.model)
    assert model.tensors["encoders.0.bn1.num_batches_tracked"] == 2 * 96 / 8
    assert (model.config.members, model.tensors["encoders.0.conv1.0.weight"].dtype) == (1, np.float16)


def test_early_stopping_keeps_the_best_epoch_and_stays_stopped(store, tmp_path):
    overrides = tiny.FAST | {
        "model.patience": 1,
        "model.lr": 0.05,
        "model.schedule": "constant",
        "trainer.max_epochs": 30,
    }
    zoo.train("resnet18", store, tmp_path, overrides=overrides)
    losses = [epoch["val_loss"] for epoch in outcome(tmp_path)["history"]]
    assert len(losses) == np.argmin(losses) + 2
    assert StoredModel.open(tmp_path / "model").tensors["encoders.0.bn1.num_batches_tracked"] == 8 * (len(losses) - 1)
    zoo.train("resnet18", store, tmp_path, overrides=overrides | {"trainer.max_epochs": 40})
    assert len(outcome(tmp_path)["history"]) == len(losses)


def test_a_frozen_backbone_embeds_once_for_all_folds_and_heads_but_again_for_another_view(store, tmp_path, monkeypatch):
    write, embedded = features.write_features, []
    monkeypatch.setattr(features, "write_features", lambda *arguments: embedded.append(write(*arguments)))
    frozen = FOLDS | {"model.freeze": True, "model.head_norm": True, "data.augment": []}
    run = zoo.train("resnet18", store, tmp_path / "a", overrides=frozen)
    zoo.train("resnet18", store, tmp_path / "b", overrides=frozen | {"model.lr": 0.01})
    assert len(embedded) == 1
    config = zoo.load(run.model).config
    assert (config.members, len(config.normalisation)) == (3, 1)
    zoo.train("resnet18", store, tmp_path / "c", overrides=frozen | {"tta": True})
    assert len(embedded) == 2


def test_data_set_normalisation_comes_from_the_training_tiles(store, tmp_path):
    run = zoo.train("resnet18", store, tmp_path, overrides=tiny.FAST | {"normalise": "dataset", "train_patients": 2})
    split, reader = pd.read_parquet(tmp_path / "split.parquet"), TileStore.open(store).reader()
    trained = split[split["repeat0.fold0"] == "train"]
    assert trained["patient"].nunique() == run.metrics["training"]["patients"] == 2
    mean = np.mean([reader.pixels(row) for row in trained["row"]], axis=(0, 1, 2)) / 255
    assert zoo.load(run.model).config.normalisation[0].mean == pytest.approx(mean, abs=0.005)


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_stain_normalisation_is_stored_and_repeated_in_prediction(method, store, tmp_path):
    run = zoo.train("resnet18", store, tmp_path, overrides=tiny.FAST | {"stain": method})
    assert zoo.load(run.model).config.stain["method"] == method
    expected, files = held_out(tmp_path).set_index("name")["label.tumour"], store.parent / "tiles"
    for given in (store, files):
        again = zoo.predict(run.model, given, tmp_path / "again", table=files / "tiles.csv", precision="fp32")
        np.testing.assert_allclose(
            again.predictions.tiles.set_index("name")["label.tumour"][expected.index], expected, atol=1e-4
        )


def test_wandb_logs_each_fold_offline_with_no_key_and_keeps_no_checkpoint(store, tmp_path, monkeypatch):
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    zoo.train("resnet18", store, tmp_path / "run", overrides=FOLDS | {"logger": "wandb", "split.folds": 2})
    logs = list(tmp_path.glob("run/folds/*/wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 2
    assert all(b"train_loss" in log.read_bytes() for log in logs)
    assert {path.parent.name for path in tmp_path.rglob("*.ckpt")} == {"checkpoints"}


def test_embeddings_line_up_with_their_tiles(run, store, tmp_path):
    zoo.embed(run.model, store, tmp_path, precision="fp32")
    tiles = pd.read_parquet(tmp_path / "tiles.parquet")
    files = [store.parent / "tiles" / label / name for label, name in zip(tiles["label"], tiles["name"], strict=True)]
    np.testing.assert_allclose(
        np.load(tmp_path / "embeddings.npy"), zoo.load(run.model, precision="fp32").embed(files), atol=1e-4
    )
