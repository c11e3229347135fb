from pathlib import Path

from huggingface_hub import ModelCard

from zoo.models.bundle import write_bundle
from zoo.workflows.cards import cards

MODEL_CARDS = Path(__file__).resolve().parents[2] / "model_cards"


def test_the_committed_cards_are_what_make_cards_writes():
    expected = cards(MODEL_CARDS)
    stale = [path.name for path, text in expected.items() if not path.is_file() or path.read_text("utf-8") != text]
    assert stale == [], "run: make cards"
    assert set(MODEL_CARDS.glob("*.md")) == {path for path in expected if path.parent == MODEL_CARDS}


def test_every_recipe_and_bundle_gets_a_card_that_says_whether_weights_exist(tmp_path):
    recipes = tmp_path / "recipes"
    (recipes / "notes").mkdir(parents=True)
    (recipes / "tissue.yaml").write_text("licence: MIT\n")
    (recipes / "notes" / "tissue.md").write_text("## Data\n\nTiles.\n\n## Limits\n\nColon *only*.\n")
    (recipes / "idh.yaml").write_text("tasks: {idh: {column: IDH, classes: [no, yes]}}\nwhere: {grade: [2, 3]}\n")
    (recipes / "nuclei.yaml").write_text("command: grade fit\nestimator: forest\n")
    write_bundle(tmp_path / "checkpoints" / "net.tissue", "network", {"provenance": {"recipe": "tissue"}}, {})

    made = cards(tmp_path / "cards", recipes, tmp_path / "checkpoints")
    texts = {path.name: text for path, text in made.items()}
    assert sorted(texts) == ["README.md", "idh.md", "net.tissue.md", "nuclei.md", "tissue.md"]
    assert [name for name, text in texts.items() if "No weights are trained" in text] == ["idh.md", "nuclei.md"]
    assert "[net.tissue](net.tissue.md)" in texts["tissue.md"]
    assert ModelCard(texts["tissue.md"]).data.license == "mit"
    for text in ("| idh | no, yes |", "needs: patient, grade, IDH", "grade is 2 or 3", "zoo train idh --data STORE"):
        assert text in texts["idh.md"]
    assert "zoo grade fit" in texts["nuclei.md"]
    assert texts["README.md"] == texts["net.tissue.md"]
    assert "Colon *only*." in texts["README.md"]
    assert 'zoo.load("checkpoints/net.tissue")' in texts["README.md"]
