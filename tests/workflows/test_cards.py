import re
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard

import zoo
from zoo.cli.main import main
from zoo.images import encode
from zoo.models.bundle import write_bundle
from zoo.reports import cards as bundle_cards
from zoo.spec import Task, TileSpec
from zoo.spec.recipe import RECIPE_COMMANDS
from zoo.workflows.cards import cards

MODEL_CARDS = Path(__file__).resolve().parents[2] / "model_cards"
CHECKPOINTS = MODEL_CARDS.with_name("checkpoints")


def test_the_committed_cards_are_what_make_cards_writes():
    expected = cards(MODEL_CARDS)
    stale = [path.name for path, text in expected.items() if not path.is_file() or path.read_text("utf-8") != text]
    assert stale == [], "run: make cards"
    assert set(MODEL_CARDS.glob("*.md")) == {path for path in expected if path.parent == MODEL_CARDS}


@pytest.mark.parametrize("line", "\n".join([*RECIPE_COMMANDS.values(), *bundle_cards.COMMANDS.values()]).splitlines())
def test_the_commands_on_cards_parse(line, monkeypatch):
    words = line.format("name").split()[1:]
    parsed = []
    monkeypatch.setattr(f"zoo.cli.{words[0]}.run", parsed.append)
    assert main(words) == 0
    assert not getattr(parsed[0], "overrides", None)


def printed_by_example(card, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    Path("tile.png").write_bytes(encode(np.full((64, 64, 3), 200, np.uint8), ".png"))
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    return capsys.readouterr().out


def test_the_example_on_a_card_runs(tmp_path, monkeypatch, capsys):
    from zoo.training.bundling import stored_module

    module = zoo.ResNet18PatchClassifier([Task("idh", ("no", "yes"))], backbone="test_resnet", pretrained=False)
    stored_module(module, TileSpec(64, input_px=64), licence="MIT").save(tmp_path / "model")
    card = bundle_cards.write_card(tmp_path / "model").read_text()
    assert "idh.yes" in printed_by_example(card, tmp_path / "model", monkeypatch, capsys)


@pytest.mark.slow
@pytest.mark.parametrize("card", sorted(CHECKPOINTS.glob("*/README.md")), ids=lambda card: card.parent.name)
def test_the_example_on_each_published_card_runs(card, tmp_path, monkeypatch, capsys):
    (tmp_path / CHECKPOINTS.name).symlink_to(CHECKPOINTS)
    assert "tile" in printed_by_example(card.read_text("utf-8"), tmp_path, monkeypatch, capsys)


def test_every_recipe_and_bundle_gets_a_card_that_says_whether_weights_exist(tmp_path):
    recipes = tmp_path / "recipes"
    (recipes / "notes").mkdir(parents=True)
    (recipes / "tissue.yaml").write_text("licence: MIT\n")
    (recipes / "notes" / "tissue.md").write_text("## Data\n\nTiles.\n\n## Limits\n\nColon *only*.\n")
    (recipes / "idh.yaml").write_text("tasks: {idh: {column: IDH, classes: [no, yes]}}\nwhere: {grade: [2, 3]}\n")
    (recipes / "nuclei.yaml").write_text("command: grade\nestimator: forest\n")
    (recipes / "types.yaml").write_text(
        "tasks: {type: {derive: who2021}}\ncolumns: {idh: {column: IDH1}}\nsecond_stage: {task: tmb, covariates: [age]}"
    )
    write_bundle(tmp_path / "checkpoints" / "net.tissue", "network", {"provenance": {"recipe": "tissue"}}, {})

    made = cards(tmp_path / "cards", recipes, tmp_path / "checkpoints")
    texts = {path.name: text for path, text in made.items()}
    assert sorted(texts) == ["README.md", "idh.md", "net.tissue.md", "nuclei.md", "tissue.md", "types.md"]
    assert [name for name, text in texts.items() if "No weights are trained" in text] == [
        "idh.md",
        "nuclei.md",
        "types.md",
    ]
    assert "[net.tissue](net.tissue.md)" in texts["tissue.md"]
    assert ModelCard(texts["tissue.md"]).data.license == "mit"
    for text in ("| idh | no, yes |", "needs: patient, grade, IDH", "grade is 2 or 3", "zoo train idh --data STORE"):
        assert text in texts["idh.md"]
    assert "needs: patient, IDH1, codeletion, tmb, age." in texts["types.md"]
    assert "| type | oligodendroglioma, astrocytoma, glioblastoma |" in texts["types.md"]
    assert "zoo grade fit" in texts["nuclei.md"]
    assert texts["README.md"] == texts["net.tissue.md"]
    assert "Colon *only*." in texts["README.md"]
    assert 'zoo.load("checkpoints/net.tissue")' in texts["README.md"]
