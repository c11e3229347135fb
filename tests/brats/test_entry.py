import shutil
import tarfile
from collections import Counter
from functools import partial

import pandas as pd
import pytest

import zoo
from zoo import brats
from zoo.brats.editions import find_edition
from zoo.brats.entry import predict_unattended
from zoo.brats.panel import Panel
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.synthetic.brats import CLASSES, write_shard

submit = partial(brats.submit, precision="fp32")


def rows(file):
    table = pd.read_csv(file)
    assert list(table.columns) == ["SubjectID", "Prediction"]
    assert table["SubjectID"].is_unique
    return dict(table.to_numpy())


@pytest.mark.parametrize("edition", CLASSES)
def test_an_entry_has_the_editions_ids_and_its_integers_by_class_name(tmp_path, downloads, model, edition):
    patches = downloads[edition] / "validation"
    entry = rows(submit(model, patches, tmp_path / "entry", edition=edition))
    if edition == "2026":
        with tarfile.open(patches / "val-shard-000000.tar") as shard:
            shard.extractall(patches := tmp_path / "patches", filter="data")
    named = zoo.load(model, precision="fp32").predict(sorted(patches.glob("*.*g")))
    ids = named["name"].str.removesuffix(".jpg") if edition == "2026" else named["name"]
    assert entry == dict(zip(ids, named["label"].str.upper().map(CLASSES[edition].index), strict=True))
    assert set(entry) == set(pd.read_csv(downloads[edition] / "truth.csv")["SubjectID"])
    assert len(set(entry.values())) > 2


def test_models_of_any_architecture_and_size_are_averaged_by_class_name(tmp_path, downloads, make_model):
    first = make_model(["CT", "PN", "WM"], probabilities=[0.5, 0.4, 0.1])
    second = make_model(["WM", "CT", "PN"], probabilities=[0.5, 0.1, 0.4], backbone="test_efficientnet", input_px=16)
    words = ["brats", "submit", first, downloads["2026"] / "validation", "--edition", 2026, "--out", tmp_path]
    assert main([*map(str, words), "--precision", "fp32", "--also", str(second)]) == 0
    assert set(rows(tmp_path / "predictions.csv").values()) == {7}  # PN, which neither chooses alone.


def test_a_model_that_lacks_a_class_does_not_vote_against_it(tmp_path, downloads, make_model):
    older = make_model(["CT", "PN"], probabilities=[0.7, 0.3])
    newer = make_model(["CT", "PN", "NOTA"], probabilities=[0.2, 0.1, 0.7])
    file = submit(older, downloads["2026"] / "validation", tmp_path, edition=2026, also=[newer])
    assert set(rows(file).values()) == {9}


def test_2025_says_that_its_order_is_unconfirmed_and_takes_another(tmp_path, downloads, make_model, capsys):
    model, patches = make_model(["CT", "DM"], probabilities=[0.1, 0.9]), downloads["2025"] / "validation"
    assert set(rows(submit(model, patches, tmp_path, edition=2025)).values()) == {7}
    assert "unconfirmed" in capsys.readouterr().err
    assert set(rows(submit(model, patches, tmp_path, edition=2025, order="DM,PL,LI")).values()) == {6}
    with pytest.raises(ZooError, match="2024 lacks: DM"):
        submit(model, downloads["2024"] / "validation", tmp_path, edition=2024)


def test_an_unreadable_patch_is_named_and_leaves_the_earlier_entry(tmp_path, downloads, model):
    patches = shutil.copytree(downloads["2024"] / "validation", tmp_path / "mes données")
    (patches / "._BraTSPath_Val_0000001.png").write_text("macOS")
    before = submit(model, patches, tmp_path / "entry", edition=2024).read_text()
    broken = patches / "BraTSPath_Val_0000007.png"
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(ZooError, match=r"BraTSPath_Val_0000007\.png is unreadable"):
        submit(model, patches, tmp_path / "entry", edition=2024)
    assert [file.read_text() for file in (tmp_path / "entry").glob("*.csv")] == [before]


def test_input_that_would_make_a_bad_entry_writes_none(tmp_path, downloads, model):
    shard = (downloads["2026"] / "validation" / "val-shard-000000.tar").read_bytes()
    files = {"cut/a.tar": shard[:9000], "twice/a.tar": shard, "twice/b.tar": shard, "zipped/a.zip": b""}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    causes = {"cut": "truncated", "twice": "recur", "zipped": "no images", downloads["2026"] / "train": "--phase test"}
    for patches, cause in causes.items():
        with pytest.raises(ZooError, match=cause):
            submit(model, tmp_path / patches, tmp_path / "entry", edition=2026)
        assert not list((tmp_path / "entry").glob("*.csv"))
    assert len(rows(submit(model, downloads["2026"] / "train", tmp_path / "entry", edition=2026, phase="test"))) == 80


def test_someone_elses_predictions_are_not_replaced(tmp_path, downloads, model):
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(ZooError, match="did not make"):
        submit(model, downloads["2024"] / "validation", tmp_path, edition=2024)
    assert (tmp_path / "predictions.csv").read_text() == "mine"


def test_an_unattended_run_answers_every_patch_that_it_can_name(tmp_path, downloads, model, capsys):
    images = [path.read_bytes() for path in sorted((downloads["2025"] / "validation").glob("*.jpg"))]
    write_shard(tmp_path / "in/a.tar", [("first.jpg", images[0]), ("lost.jpg", bytes(50_000))])
    (tmp_path / "in/a.tar").write_bytes((tmp_path / "in/a.tar").read_bytes()[:30_000])
    write_shard(tmp_path / "in/deep/b.tar", [(f"x/any{at}.jpg", data) for at, data in enumerate(images)])
    write_shard(tmp_path / "in/deep/c.tar", [("bad.jpg", b"\xff\xd8junk"), ("any0.jpg", images[1])])
    edition = find_edition(2026)
    sound = rows(submit(model, tmp_path / "in/deep/b.tar", tmp_path / "sound", edition=2026, phase="test"))
    predict_unattended(Panel([model], edition, precision="fp32"), tmp_path / "in", tmp_path / "p.csv", edition)
    entry = rows(tmp_path / "p.csv")
    guess, counts = entry.pop("bad"), Counter(entry.values())
    assert entry == sound | {"first": sound["any0"]}
    assert counts[guess] == max(counts.values())
    log = capsys.readouterr().err
    assert all(words in log for words in ("a.tar is truncated", "bad in", "any0 occurs again", "commonest"))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_probabilities_that_are_not_numbers_never_pass_for_the_first_class(tmp_path, downloads, model, monkeypatch):
    loaded = zoo.load(model, precision="fp32")
    encode = loaded.encode
    monkeypatch.setattr(loaded, "encode", lambda *given: encode(*given) * float("nan"))
    with pytest.raises(ZooError, match=r"0000000\.png overflows"):
        submit(loaded, downloads["2024"] / "validation", tmp_path, edition=2024)
