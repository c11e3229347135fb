import html

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from tests.made_predictions import IDH, TISSUE, TMB, made
from zoo.evaluation.scores import headline, score
from zoo.models.bundle import write_bundle
from zoo.models.config import Architecture, ModelConfig, Normalisation
from zoo.recipe import as_plain
from zoo.reports.cards import write_card
from zoo.reports.markdown import escaped
from zoo.spec import Task, TileSpec

COMMONMARK = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def card_of(folder, predictions, licence="CC BY 4.0", **provenance):
    config = ModelConfig(
        Architecture("resnet18", repository="timm/resnet18.a1_in1k"),
        predictions.tasks,
        TileSpec(150, 0.5, input_px=150),
        (Normalisation(),),
        licence,
        provenance={"recipe": "my-recipe", "marks": as_plain(predictions.marks), **provenance},
        scores=score(predictions),
    )
    write_bundle(folder / "model", "network", as_plain(config), {})
    return ModelCard(write_card(folder / "model").read_text())


def test_a_card_has_hub_metadata_scores_and_no_ids(tmp_path):
    predictions = made((IDH, TISSUE, TMB), split_by="patient", data="gliomas")
    card = card_of(tmp_path, predictions, credit="Smith et al.", command="zoo train my-recipe", final="refit")
    auroc = headline(score(predictions), "idh")
    assert (card.data.license, card.data.base_model) == ("cc-by-4.0", "timm/resnet18.a1_in1k")
    first = card.data.eval_results[0]
    assert (first.dataset_name, first.metric_value) == ("gliomas, split by patient", round(auroc["value"], 3))
    assert f"{auroc['value']:.3f} ({auroc['low']:.3f} to {auroc['high']:.3f})" in card.text
    tumour = predictions.tiles[predictions.tiles["truth.tissue"] == "tumour"]
    assert "| tumour | {} | {} | {} |".format(*tumour["tissue"].value_counts()[list(TISSUE.classes)]) in card.text
    for text in ("For research use only", "Smith et al.", "zoo train my-recipe", "150 px at 0.5 µm", "| site-1 |"):
        assert text in card.text
    assert "no held-out score of their own" in card.text
    assert "patient-0" not in card.content


def test_marked_scores_stay_out_of_the_metadata_and_chance_is_called_chance(tmp_path):
    card = card_of(tmp_path, made(signal=0, synthetic=True), licence="Our Own Terms")
    assert (card.data.eval_results, card.data.license, card.data.license_name) == (None, "other", "our-own-terms")
    assert "**Synthetic data" in card.text
    assert "not shown to be better than chance" in card.text


def test_users_text_stays_text_on_a_card(tmp_path):
    markup = "<img src=x> [a](b) | `c` *d*"
    predictions = made((Task(markup, (markup, "b")),), patients=3, data=f"{markup}\n---\n# e")
    card = card_of(tmp_path, predictions, recipe=markup, credit=f"# e\n\n{markup}", command=f"zoo\n```\n{markup}")
    page = COMMONMARK.render(card.text)
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<h1>e"))
    assert f"<td>{html.escape(markup)}</td>" in page
    assert card.data.library_name == "glioma-zoo"


@pytest.mark.parametrize(
    "text", ["- a", "1. a", "_a_ b_c", "a &amp; b", "~~a~~", "a\\", "-0.5", "===", "> a", "![a](b)"]
)
def test_escaped_text_renders_as_itself(text):
    assert COMMONMARK.render(escaped(text)) == f"<p>{html.escape(text)}</p>\n"


def test_a_bundle_of_another_kind_with_few_keys_gets_a_card(tmp_path):
    write_bundle(tmp_path / "model", "tabular", {"tasks": [as_plain(TMB)], "architecture": "Ridge"}, {})
    card = ModelCard(write_card(tmp_path / "model").read_text())
    assert card.data.pipeline_tag == "tabular-regression"
    assert "No scores are stored" in card.text
