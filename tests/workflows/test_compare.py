import json
import re

import pytest

import zoo
from tests.made_predictions import made
from zoo.cli.main import main
from zoo.evaluation.scores import score
from zoo.files import write_json
from zoo.predictions.table import write_predictions


def run_folder(folder, predictions, patients=None, recipe="seed: 0\n"):
    write_predictions(folder / "predictions", predictions)
    write_json(folder / "metrics.json", score(predictions) | {"training": {"patients": patients}})
    (folder / "recipe.yaml").write_text(recipe)
    return str(folder)


def test_runs_on_one_split_are_tested_and_others_are_only_shown(tmp_path, capsys):
    weak = run_folder(tmp_path / "a" / "run", made(patients=60, signal=0.3), recipe="model: {backbone: b5}")
    strong = run_folder(tmp_path / "b" / "run", made(patients=60, signal=4, seed=1), recipe="model: {backbone: swin}")
    other = run_folder(tmp_path / "other", made(patients=30, split_by="tile"))
    assert main(["compare", weak, strong, other, "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr().out
    found = json.loads((tmp_path / "out" / "compare.json").read_text())["differences"]["idh"]["b/run"]
    auroc = found["metrics"]["auroc"]
    assert (auroc["low"] > 0, found["p_adjusted"], found["sources"]) == (True, 2 / 1001, {"patient": 60})
    for text in (printed, (tmp_path / "out" / "compare.html").read_text()):
        assert f"{auroc['low']:+.3f} to {auroc['high']:+.3f}" in text
        assert "other is not tested. The test sets of task idh differ" in text
        assert "other: Split by tile" in text
    assert re.search(r"model.backbone +b5 +swin", printed)


def test_a_learning_curve_places_the_target_between_the_runs_that_bracket_it(tmp_path):
    runs = [
        run_folder(tmp_path / str(n), made(patients=200, tiles=1, signal=3 - 8 / n**0.5), n) for n in (10, 20, 40, 80)
    ]
    scores = zoo.compare(runs, learning_curve=True).curves["idh"].scores[:, 0]
    result = zoo.compare(runs, tmp_path / "out", learning_curve=True, target=(scores[1] + scores[2]) / 2)
    needed = json.loads((tmp_path / "out" / "compare.json").read_text())["curves"]["idh"]["needed"]
    assert 20 < needed["value"] < 40
    assert needed["low"] < needed["value"] < needed["high"]
    assert "which the largest run already has" in str(result)
    assert "The run with 40 has scored" in str(result)
    assert "levels off before 1" in str(zoo.compare(runs, learning_curve=True, target=1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "two or more"),
        (["a", "a"], "each once"),
        (["a", "missing"], "missing has no metrics.json"),
        (["a", "b", "--target", "0.9"], "Add --learning-curve"),
        (["a", "b", "--learning-curve"], "3 or more different"),
        (["a", "b", "--learning-curve", "--target", "90"], "such as 0.9"),
        (["a", "b", "--task", "idj"], "Did you mean idh"),
    ],
)
def test_mistakes_get_one_message(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name, patients in {"a": 10, "b": 20}.items():
        run_folder(tmp_path / name, made(patients=2, tiles=1), patients)
    assert main(["compare", *arguments]) == 1
    assert message in capsys.readouterr().err
