"""`zoo demo`: the whole path, from synthetic slides to a heatmap and a report, with no data and no network."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.errors import ZooError
from zoo.files import PathLike, output_folder
from zoo.progress import say
from zoo.reports.report import REPORT
from zoo.synthetic.cohort import make_cohort
from zoo.workflows.check import check
from zoo.workflows.evaluate import evaluate
from zoo.workflows.outcome import Outcome
from zoo.workflows.predict import predict
from zoo.workflows.predict_slides import HEATMAPS
from zoo.workflows.tile import tile
from zoo.workflows.train import train

RECIPE = "demo"
OUTPUTS = ("cohort", "new-cohort", "new-slide", "store", "new-store", "run", "evaluation", "predictions")


@dataclass(frozen=True)
class Demo:
    """`trained` is scored on the first cohort's held-out patients, and `evaluated` on a second cohort."""

    trained: Outcome
    evaluated: Outcome
    heatmap: Path

    @property
    def report(self) -> Path:
        return self.trained.folder / REPORT


def demo(out: PathLike = "demo") -> Demo:
    """Draw slides, then check, tile, train, evaluate and predict, showing the command for each step."""
    with output_folder(out, "demo", OUTPUTS) as folder:
        store, new_store, run = folder / "store", folder / "new-store", folder / "run"

        def drawn(name: str, patients: int, slide_px: tuple[int, int], seed: int) -> Path:
            planted: dict[str, Any] = {"signals": ("malignancy", "idh"), "signal_share": 0.6}
            return make_cohort(
                folder / name, patients=patients, as_slides=True, slide_px=slide_px, seed=seed, **planted
            )

        say("Drawing synthetic slides: 40 patients to learn from, 20 more to evaluate on, and one to predict.")
        table, new_table = drawn("cohort", 40, (640, 512), 0), drawn("new-cohort", 20, (640, 512), 1)
        slide = next(drawn("new-slide", 1, (2048, 1536), 2).parent.glob("slides/*.svs"))

        _show("check", table, "--recipe", RECIPE)
        checked = check(table, recipe=RECIPE)
        if checked.problems:
            raise ZooError(str(checked))
        say(str(checked))

        for source, target in ((table, store), (new_table, new_store)):
            _show("tile", source, "--like", RECIPE, "--out", target)
            say(str(tile(source, target, like=RECIPE)))

        _show("train", RECIPE, "--data", store, "--out", run)
        say("The network is tiny and starts from random weights, so nothing is downloaded.")
        trained = train(RECIPE, store, run)
        assert trained is not None
        say(str(trained))

        _show("evaluate", run / "model", new_store, "--out", folder / "evaluation")
        evaluated = evaluate(run / "model", new_store, folder / "evaluation")
        say(str(evaluated))

        _show("predict", run / "model", slide, "--out", folder / "predictions")
        predicted = predict(run / "model", slide, folder / "predictions")
        if predicted.failed:
            raise ZooError(" ".join(predicted.failed.values()))
        say(str(predicted))
    return Demo(trained, evaluated, predicted.folder / HEATMAPS / f"{slide.stem}.malignancy.png")


def _show(*words: PathLike) -> None:
    say(f"\n$ zoo {shlex.join(map(str, words))}")
