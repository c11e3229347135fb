import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from zoo import brats
from zoo.brats.editions import find_edition
from zoo.brats.metrics import confusion_cells, edition_metrics
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.synthetic.brats import CLASSES, make_download

PNG = "BraTSPath_Val_{:07d}.png"


def write(path, heading, labels, name=PNG):
    path.write_text(f"SubjectID,{heading}\n" + "".join(f"{name.format(at)},{x}\n" for at, x in enumerate(labels)))
    return path


def test_the_papers_online_specificity_follows_from_its_accuracy(tmp_path, capsys):
    truth = np.arange(100_000) % 6
    predicted = np.where(np.arange(100_000) < 39_223, truth, (truth + 1) % 6)
    files = write(tmp_path / "p.csv", "Prediction", predicted), write(tmp_path / "t.csv", "Target", truth)
    assert main(["brats", "score", *map(str, files), "--edition", "2024"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == scores["recall"] == scores["f1"] == pytest.approx(0.392229, abs=2e-6)
    assert scores["specificity"] == pytest.approx(0.898704, abs=2e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 10)), min_size=1, max_size=40))
def test_2026_metrics_agree_with_scikit_learn(rows):
    truth, predicted = np.array(rows).T
    edition = find_edition(2026)
    scores = edition_metrics(np.bincount(confusion_cells(truth, predicted, edition), minlength=121), edition)
    classes, support = np.unique(truth, return_counts=True)
    specificities = [sk.recall_score(truth != k, predicted != k, zero_division=0) for k in classes]
    assert scores["accuracy"] == pytest.approx(sk.accuracy_score(truth, predicted))
    assert scores["mcc"] == pytest.approx(sk.matthews_corrcoef(truth, predicted))
    assert scores["f1"] == pytest.approx(sk.f1_score(truth, predicted, average="macro", zero_division=0))
    assert scores["recall"] == pytest.approx(sk.recall_score(truth, predicted, average="macro", zero_division=0))
    assert scores["specificity"] == pytest.approx(np.average(specificities, weights=support))
    if len(classes) > 1:
        aurocs = [sk.roc_auc_score(truth == k, predicted == k) for k in classes]
        assert scores["auroc"] == pytest.approx(np.average(aurocs, weights=support))


def test_a_missing_row_gets_the_penalty_and_an_unknown_one_is_dropped(tmp_path):
    truth = write(tmp_path / "t.csv", "Target", [0, 1, 2, 2], "val_{}")
    (tmp_path / "p.csv").write_text("SubjectID,Prediction\nval_2,2\nval_0,0\nval_1,1\nval_99,2\n")
    scores = brats.score(tmp_path / "p.csv", truth, edition=2026)
    assert (scores["accuracy"], scores["missing"], scores["unknown"]) == (0.75, 1, 1)
    assert scores["recall"] == pytest.approx((1 + 1 + 0.5 + 0) / 4)  # The penalty label is a fourth class.


def test_score_reads_a_truth_file_as_a_spreadsheet_saves_it(tmp_path):
    file = write(tmp_path / "p.csv", "Prediction", [0, 1, 1], "patches/" + PNG)
    rows = "".join(f" {PNG.format(at)};{label},0\r\n" for at, label in enumerate([0, 1, 2]))
    (tmp_path / "t.csv").write_text(f"\ufeffOur labels;\r\n\r\nsubject id;TARGET\r\n{rows}", newline="")
    assert brats.score(file, tmp_path / "t.csv", edition=2024)["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SubjectID,Prediction\nother_0,1\n", "share no id"),
        ("SubjectID,Prediction\nval_0,1\nval_0,2\n", "recur: val_0"),
        ("SubjectID,Prediction\nval_0,10\n", "0 to 9"),
        ("SubjectID,Prediction\nval_0,\nval_1,1\n", "integers"),
        ("SubjectID,Target\nval_0,1\n", "needs the columns"),
    ],
)
def test_score_refuses_what_it_cannot_score(tmp_path, text, cause):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(ZooError, match=cause):
        brats.score(tmp_path / "p.csv", write(tmp_path / "t.csv", "Target", [1], "val_{}"), edition=2026)


@pytest.mark.parametrize(
    ("edition", "text", "cause"),
    [
        (2024, "SubjectID,Prediction\nBraTSPath_Val_1.png,6\n", "0 to 5"),
        (2025, "SubjectID,Prediction\nBraTSPath_Val_1.jpg,9\n", "0 to 8"),
        (2026, "SubjectID,Prediction\nval_1,-1\n", "0 to 9"),
        (2026, "SubjectID,Prediction\nval_1,CT\n", "integers"),
        (2026, "SubjectID,Prediction\nval_1,1.5\n", "integers"),
        (2026, "SubjectID,Prediction\nval_1,inf\n", "integers"),
        (2026, "SubjectID,Prediction\nval_1\n", "integers"),
        (2026, "SubjectID,Prediction\nval_1,1\nval_1,1\n", "recur: val_1"),
        (2026, "SubjectID,Prediction\nval_1,1\na/val_1,1\n", "twice"),
        (2026, "SubjectID,Prediction\n,1\n", "blank"),
        (2026, "SubjectID,Prediction\n", "no rows"),
        (2026, "", "first line"),
        (2026, "SubjectID;Prediction\nval_1;1\n", "comma-separated"),
        (2026, "subjectid,prediction\nval_1,1\n", "exactly SubjectID,Prediction"),
        (2024, "SubjectID,Prediction\nBraTSPath_Val_1,1\n", "look like"),
        (2025, "SubjectID,Prediction\nBraTSPath_Val_1.png,1\n", "look like"),
        (2026, "SubjectID,Prediction\ntest_1,1\n", "look like"),
    ],
)
def test_check_names_what_the_organisers_reject(tmp_path, capsys, edition, text, cause):
    (tmp_path / "p.csv").write_text(text)
    assert main(["brats", "check", str(tmp_path / "p.csv"), "--edition", str(edition)]) == 1
    (problem,) = capsys.readouterr().out.splitlines()
    assert cause in problem


def test_check_passes_what_the_organisers_pass(tmp_path):
    (tmp_path / "p.csv").write_bytes(b"\xef\xbb\xbfPrediction,SubjectID,note\r\n9.0,x/val_1,\r\n\r\n0,val_2,NA\r\n")
    assert brats.check(tmp_path / "p.csv", edition=2026) == []


def test_the_test_phase_has_no_id_pattern(tmp_path):
    assert brats.check(write(tmp_path / "p.csv", "Prediction", [1], "x{}"), edition=2026, phase="test") == []


@pytest.mark.parametrize("edition", CLASSES)
def test_the_input_reveals_missing_and_unknown_rows(tmp_path, edition):
    download = make_download(tmp_path, edition, patients=1, size_px=16)
    header, first, *rest = (download / "truth.csv").read_text().replace("Target", "Prediction").splitlines()
    file, lost = tmp_path / "p.csv", first.split(",")[0]
    file.write_text("\n".join([header, first, *rest]))
    assert brats.check(file, edition=edition, input=download / "validation") == []
    file.write_text("\n".join([header, first.replace("al_", "al_x"), *rest]))
    assert brats.check(file, edition=edition) == []
    missing, unknown = brats.check(file, edition=edition, input=download / "validation")
    assert missing.endswith(f"scored as wrong: {lost}.")
    assert unknown.endswith(f"dropped: {lost.replace('al_', 'al_x')}.")


def test_only_the_unconfirmed_classes_can_be_reordered():
    assert find_edition(2025, "dm, pl, li").classes == (*CLASSES["2024"], "DM", "PL", "LI")
    assert find_edition(2025, [*CLASSES["2024"], "PL", "DM", "LI"]).classes[6:] == ("PL", "DM", "LI")
    for year, order in ((2025, "LI,LI,DM"), (2025, "CT,DM,PL"), (2026, "LI,DM,PL"), (2023, None)):
        with pytest.raises(ZooError):
            find_edition(year, order)
