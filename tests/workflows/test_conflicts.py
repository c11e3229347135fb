from pathlib import Path

import pandas as pd
import pytest

from zoo.predictions.table import Predictions, standard_columns
from zoo.reports.page import write_page
from zoo.spec import Task
from zoo.workflows.conflicts import who_conflicts
from zoo.workflows.outcome import scored
from zoo.workflows.predict import Predicted

CLASSES = {"malignancy": ("benign", "malignant"), "idh": ("wildtype", "mutant"), "codeletion": ("intact", "codeleted")}
# The second alone is a tumour that is codeleted yet IDH-wildtype.
CHANCES = {"malignancy": [0.9, 0.9, 0.9, 0.1], "idh": [0.9, 0.1, 0.1, 0.1], "codeletion": [0.9, 0.9, 0.1, 0.9]}


def predictions(level="patient", ids=("patient", "slide"), names=tuple(CLASSES)):
    tasks = tuple(Task(name, CLASSES[name], level) for name in names)
    tiles = pd.DataFrame({column: [f"{column}-{n}" for n in range(4)] for column in ("name", *ids)})
    for task in tasks:
        chance = pd.Series(CHANCES[task.name])
        tiles[task.columns[0]], tiles[task.columns[1]] = 1 - chance, chance
    return Predictions(standard_columns(tiles, tasks), tasks, "median")


@pytest.mark.parametrize(
    ("level", "ids", "flagged"),
    [
        ("patient", ("patient", "slide"), "patient-1"),
        ("slide", ("patient", "slide"), "slide-1"),
        ("patient", ("slide",), "slide-1"),
        ("patient", (), "name-1"),
    ],
)
def test_tumours_are_checked_at_the_highest_level_that_there_is(level, ids, flagged):
    conflicts = who_conflicts(predictions(level, ids))
    assert (conflicts.ids.tolist(), conflicts.checked) == ([flagged], 3)


def test_a_model_with_one_typing_task_is_not_checked():
    assert who_conflicts(predictions(names=("malignancy", "idh"))) is None


def test_the_report_and_the_terminal_name_the_case_and_the_metrics_do_not(tmp_path):
    metrics, sections = scored(predictions())
    write_page(tmp_path / "page.html", "Report", sections)
    for text in ((tmp_path / "page.html").read_text(), str(Predicted(Path(), predictions(), {}))):
        assert all(part in text for part in ("1 of 3 patients", "patient-1", "1p/19q-codeleted yet IDH-wildtype"))
    assert metrics["contradictions"] == 1
    assert "patient-1" not in str(metrics)
