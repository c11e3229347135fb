import pandas as pd
import pytest
from sklearn.metrics import f1_score, matthews_corrcoef

from tests.made_predictions import TISSUE, made
from zoo import brats
from zoo.brats.section import summary_line
from zoo.spec import Task

TASK = Task("label", ("PN", "CT", "NOTA", "WM"))


def test_a_runs_metrics_are_those_of_zoo_brats_score(tmp_path):
    predictions = made([TASK])
    tiles = predictions.tiles
    integers = {"CT": 0, "PN": 7, "WM": 8, "NOTA": 9}
    for heading, column in (("Prediction", "label"), ("Target", "truth.label")):
        table = pd.DataFrame({"SubjectID": tiles["name"], heading: tiles[column].map(integers)})
        table.to_csv(tmp_path / f"{heading}.csv", index=False)
    online = brats.score(tmp_path / "Prediction.csv", tmp_path / "Target.csv", edition=2026)
    summary, section = brats.edition_section(predictions, "2026")
    for name, (low, high) in summary["intervals"].items():
        assert low < summary[name] == pytest.approx(online[name])
        assert summary[name] < high
    truth, answer = tiles["truth.label"].astype(str), tiles["label"].astype(str)
    assert summary["mcc"] == pytest.approx(matthews_corrcoef(truth, answer))
    assert dict(section.headlines)["F1"]["value"] == pytest.approx(f1_score(truth, answer, average="macro"))


def test_a_run_with_other_classes_keeps_its_report():
    summary, section = brats.edition_section(made([TISSUE]), "2024")
    assert "lacks: tumour, necrosis, normal" in summary["unscored"] == section.cautions[0]


def test_the_terminal_line_gives_the_editions_metrics():
    summary, _ = brats.edition_section(made([TASK], signal=50), "2026")
    scores = ", ".join(f"{name} 1.000" for name in ("accuracy", "recall", "F1", "specificity", "MCC", "AUROC"))
    assert summary_line(summary) == f"BraTS-Path 2026: {scores}"
