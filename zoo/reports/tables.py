"""One task's part of metrics.json as tables, for reports and cards alike."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from zoo.evaluation.metrics import CLASS_METRICS
from zoo.evaluation.wording import KEY_METRICS, METRIC_NAMES, counted, distinct_levels, sources_text, unit_name


def level_table(task: Mapping[str, Any]) -> pd.DataFrame:
    """Return every metric, with a row for each level."""
    rows = [
        {"Scored on": counted(scores["count"], level)}
        | {name: scores["metrics"][key] for key, name in METRIC_NAMES.items() if key in scores["metrics"]}
        for level, scores in distinct_levels(task).items()
    ]
    return pd.DataFrame(rows)


def class_table(task: Mapping[str, Any]) -> pd.DataFrame:
    by_class = task["levels"][task["level"]]["classes"]
    rows = [
        {"Class": name, _plural(task["level"]): by_class[name]["support"]}
        | {METRIC_NAMES[key]: by_class[name][key] for key in CLASS_METRICS}
        for name in task["classes"]
    ]
    return pd.DataFrame(rows)


def part_table(task: Mapping[str, Any], key: str, heading: str) -> pd.DataFrame:
    """Return the main metrics of each site, fold or source, as `key` says."""
    rows = []
    for name, scores in task[key].items():
        row = {heading: name, _plural(task["level"]): scores["count"]}
        if key != "by_source" and task["level"] not in scores["sources"]:
            row["From"] = sources_text(scores["sources"])
        rows.append(row | {METRIC_NAMES[metric]: scores["metrics"][metric] for metric in KEY_METRICS[task["kind"]]})
    return pd.DataFrame(rows)


def _plural(level: str) -> str:
    return f"{unit_name(level).capitalize()}s"
