import base64
import html
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.made_predictions import IDH, TISSUE, TMB, made, table_of
from zoo.evaluation.cases import cases_by_level
from zoo.evaluation.scores import score
from zoo.predictions.table import Predictions
from zoo.reports.charts import roc_points
from zoo.reports.page import Section
from zoo.reports.report import worst_cases, write_report
from zoo.spec import Task


def report(folder, predictions, title="run", **options):
    write_report(folder / "report.html", predictions, score(predictions), title=title, **options)
    return (folder / "report.html").read_text()


def figure_texts(page):
    drawings = (ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'svg\+xml;base64,([^"]+)', page))
    return [text.strip() for drawing in drawings for text in drawing.itertext()]


def test_the_report_is_one_offline_file_with_scores_marks_figures_and_mistakes(tmp_path):
    predictions = made((IDH, TMB), synthetic=True, split_by="tile", data="demo")
    tiles = predictions.tiles.assign(unfamiliar=np.arange(120) < 6).set_axis(np.arange(120) + 1000)
    history = pd.DataFrame({"fold": 0, "epoch": [0, 1], "train_loss": [2, 1], "val_idh_auroc": [0.6, 0.7]})
    asked = []

    def picture(row):
        asked.append(row)
        return np.zeros((600, 600, 3), np.uint8)

    extra = [Section("Before and after", "Adapted.")]
    page = report(tmp_path, replace(predictions, tiles=tiles), history=history, picture=picture, sections=extra)
    patients = tiles.groupby("patient").agg({"truth.idh": "first", "idh.mutant": "mean"})
    assert f"AUROC<b>{roc_auc_score(patients['truth.idh'] == 'mutant', patients['idh.mutant']):.3f}</b>" in page
    for text in ("Synthetic data", "may be far too high", "20 patients", "By site", "5.0% of the tiles", "Adapted."):
        assert text in page
    drawn = {"Confusion matrix", "ROC", "Reliability", "Predicted against true", "Loss", "Validation: idh"}
    assert drawn <= set(figure_texts(page))
    assert (tiles["idh"] != tiles["truth.idh"]).iloc[asked[:12]].all()
    assert page.count("data:image/jpeg") == 24
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_users_text_stays_text_in_the_page_and_its_figures(tmp_path):
    markup = "<script>x</script>"
    task = Task(markup, (markup, r"$\bad{$", "_腫瘍\x07"))
    predictions = made((task,), patients=3, data=markup, notes=(markup,))
    predictions.tiles[["name", "site"]] += markup
    page = report(tmp_path, predictions, markup, picture=lambda row: np.zeros((8, 8, 3), np.uint8))
    assert "<script" not in page
    assert html.escape(f"site-0{markup}") in page
    assert {markup, r"$\bad{$", "_腫瘍"} <= set(figure_texts(page))


def test_one_tile_or_no_label_still_gives_a_report(tmp_path):
    page = report(tmp_path, Predictions(table_of(IDH, ["mutant"], [0.9]).assign(tmb=1.0), (IDH, TMB)))
    assert "AUROC<b>undefined</b>no interval" in page
    assert "a prediction for: tmb" in page
    assert not re.search(r">\s*(nan|None)\b", page)


def test_mistakes_are_the_surest_and_take_turns_between_patients():
    values = [[0, 1, 0], [0.1, 0.9, 0], [0.4, 0.6, 0], [1, 0, 0], [0.2, 0, 0.8]]
    tiles = table_of(TISSUE, ["tumour"] * 5, values, patient=list("aabbc"))
    cases = cases_by_level(Predictions(tiles, (TISSUE,)), TISSUE)["tile"]
    assert [worst_cases(cases, count).tolist() for count in (3, 9)] == [[0, 4, 2], [0, 1, 4, 2]]


def test_the_drawn_roc_encloses_the_stated_area():
    tiles = made(tiles=200).tiles
    positive = (tiles["truth.idh"] == "mutant").to_numpy()
    false, true = roc_points(positive, tiles["idh.mutant"].to_numpy())
    assert -np.trapezoid(true, false) == pytest.approx(roc_auc_score(positive, tiles["idh.mutant"]), abs=1e-3)
