"""A page for each graded case, with its regions, nuclei and reasons, and one that lists them all."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from zoo.evaluation import wording
from zoo.evaluation.scores import headline
from zoo.files import file_name, read_json
from zoo.images import decode
from zoo.models.bundle import Bundle
from zoo.morphometry.cases import Cases
from zoo.morphometry.measuring import MEASURED, RECORD
from zoo.morphometry.names import WORDS
from zoo.morphometry.pictures import DETAIL_UM
from zoo.predictions.table import Marks
from zoo.reports.figures import COLOURS, INK, drawing, shortened
from zoo.reports.page import Section, write_page
from zoo.spec import Task
from zoo.tabular.lime import Explanation

REASONS = 10


def write_case_page(
    folder: Path, row: pd.Series, task: Task, why: Explanation, unusual: Sequence[str], cases: Cases, marks: Marks
) -> str:
    """Write the page of one prediction row, and return its file's name. `unusual` features are past all training's."""
    grade = row[task.name]
    probabilities = pd.DataFrame({"Grade": task.classes, "Probability": row[task.columns].to_numpy(float)})
    outside = "; ".join(WORDS.get(name, name) for name in unusual)
    sections = [
        Section(
            f"Grade {grade}",
            f"The table gives grade {row[task.truth]}." if pd.notna(row.get(task.truth)) else "",
            probabilities,
            cautions=[f"Outside the range of all the training cases: {outside}."] if unusual else [],
        ),
        Section(
            "Why",
            f"Each bar is how much the probability of grade {grade} changes because that feature lies in this case's "
            f"quartile of the training cases, and not in another (LIME). The bars of all features account for "
            f"{max(why.fit, 0):.0%} of the model's variation. They describe the model, not the tumour's biology.",
            figure=_reasons(why.weights.head(REASONS), grade),
        ),
    ]
    if pictures := list(_pictures(cases, row.name)):
        text = f"{'. '.join(caption for _, caption in pictures)}.\n\n"
        text += f"Each close-up is the densest {DETAIL_UM} µm of its region, with the nuclei outlined in green."
        sections.append(Section("Regions and nuclei", text, figure=[pixels for pixels, _ in pictures]))
    name = f"{file_name(row['name'])}.html"
    write_page(folder / name, row["name"], sections, marks, subtitle="Glioma grading, for research use only")
    return name


def _reasons(weights: pd.DataFrame, grade: str) -> Figure:
    labels = []
    for feature, value, low, high, _ in weights.itertuples(index=False):
        ends = [f"above {low:.4g}"] * bool(np.isfinite(low)) + [f"up to {high:.4g}"] * bool(np.isfinite(high))
        shown = "missing" if np.isnan(value) else f"{value:.4g}"
        labels.append(f"{shortened(WORDS.get(feature, feature), 60)}\n{shown} ({', '.join(ends)})")
    with drawing("", 4.5, 0.7 + 0.45 * len(weights)) as axes:
        axes.barh(range(len(weights)), weights["weight"], color=np.where(weights["weight"] > 0, *COLOURS[:2]))
        axes.set_yticks(range(len(weights)), labels, color=INK)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.invert_yaxis()
        axes.set_xlabel(f"Change in the probability of grade {grade}")
    return axes.figure  # type: ignore[return-value]


def _pictures(cases: Cases, index: object) -> Iterator[tuple[np.ndarray, str]]:
    for name in cases.frame["measured_as"][index]:
        folder = cases.folder / MEASURED / Path(cases.manifest.get("cases", {}).get(name, "none")).name
        if (folder / RECORD).is_file():  # A feature table may have been copied without its pictures.
            for number, caption in enumerate(read_json(folder / RECORD)["captions"]):
                yield decode((folder / f"{number}.jpg").read_bytes()), caption


def write_summary(path: Path, grades: pd.DataFrame, task: Task, bundle: Bundle, marks: Marks) -> None:
    names = {"name": "Case", task.name: "Grade"} | {f"{task.name}.{each}": f"P({each})" for each in task.classes}
    names |= {task.truth: "Table's grade", "unusual_features": "Unusual features", "status": "Status", "page": "Page"}
    text = ""
    if scores := bundle.config.get("scores"):
        accuracy = wording.estimate_text(headline(scores, task.name, "accuracy"))
        text = (
            f"The model's accuracy on held-out cases of its own cohort was {accuracy}: {wording.design_text(scores)}."
        )
    section = Section("Cases", text, grades.filter(list(names)).rename(columns=names))
    write_page(path, "Glioma grades", [section], marks, subtitle=f"model {bundle.checksum[:12]}")
