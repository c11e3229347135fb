"""What a grading run reports beside its score: each kind of model, each family of features, and what was selected."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation import wording
from zoo.evaluation.scores import score
from zoo.morphometry.cases import TASK
from zoo.morphometry.names import FAMILY_WORDS, WORDS
from zoo.predictions.table import Predictions
from zoo.reports.page import Section
from zoo.tabular.nested import CHOSEN, Nested
from zoo.tabular.search import KIND_WORDS

SHOWN = ("accuracy", "balanced_accuracy", "f1", "precision", "recall")


def comparisons(
    held_out: Mapping[str, Predictions], nested: Nested, families: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """Return the keys that metrics.json gains. A cohort's only family has the headline's scores."""

    def scores(name: str) -> dict[str, Any]:
        task = score(held_out.get(name, held_out[CHOSEN]))["tasks"][TASK]
        return {key: value for key, value in task["levels"][task["level"]]["metrics"].items() if key in SHOWN}

    final, splits = nested.final, len(nested.winners)
    times = Counter(name for names in nested.selections for name in names)
    return {
        "models": {kind: {"chosen": nested.winners.count(kind), "metrics": scores(kind)} for kind in final.models},
        "families": {name: {"features": len(final.selected[name]), "metrics": scores(name)} for name in families},
        "final": {
            "model": final.best,
            "settings": final.settings[final.best],
            "features": {name: times[name] / splits for name in final.models[final.best].features},
        },
    }


def comparison_sections(metrics: Mapping[str, Any]) -> list[Section]:
    def columns(entry: Mapping[str, Any]) -> dict[str, Any]:
        return {wording.METRIC_NAMES[key]: entry["metrics"][key] for key in SHOWN if key in entry["metrics"]}

    final = metrics["final"]
    models = [{"Model": KIND_WORDS[k], "Chosen": v["chosen"], **columns(v)} for k, v in metrics["models"].items()]
    families = [
        {"Family": FAMILY_WORDS[k], "Features": v["features"], **columns(v)} for k, v in metrics["families"].items()
    ]
    features = pd.DataFrame(
        [(WORDS.get(name, name), f"{share:.0%}") for name, share in final["features"].items()],
        columns=["Feature", "Splits that selected it"],
    )
    settings = ", ".join(f"{name} {value:.3g}" for name, value in final["settings"].items())
    return [
        Section(
            "Models",
            "The scores above are those of the model that won each split's inner cross-validation. Quote them: the "
            "best row below is picked with hindsight.",
            pd.DataFrame(models),
        ),
        *[Section("Each family alone", "A random forest on the family's selected features.", pd.DataFrame(families))]
        * (len(families) > 1),
        Section(
            "The saved model",
            f"{KIND_WORDS[final['model']]} ({settings}), chosen and fitted in the same way on all the cases.",
            features.iloc[np.argsort([-share for share in final["features"].values()], kind="stable")],
        ),
    ]


def summary(metrics: Mapping[str, Any]) -> str:
    """Return the lines for the terminal."""
    lines = [wording.summary(metrics), "Accuracy of each model, and of each family of features alone:"]
    for key, words in (("models", KIND_WORDS), ("families", FAMILY_WORDS)):
        lines += [f"  {words[k]:18} {wording.estimate_text(v['metrics']['accuracy'])}" for k, v in metrics[key].items()]
    return "\n".join([*lines, f"Saved: {KIND_WORDS[metrics['final']['model']]}."])
