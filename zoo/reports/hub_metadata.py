"""The YAML header of a model card, as the Hugging Face Hub reads it."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from zoo.evaluation import wording

# The Hub refuses an identifier that is not on its list, of which these are the ones that models like ours carry.
LICENCES = (
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-2.0", "gpl-3.0", "lgpl-3.0", "agpl-3.0", "cc0-1.0"),
    *("cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "cc-by-nc-nd-4.0"),
)


def hub_metadata(
    name: str, licence: str, pipeline: str, base_model: str | None = None, scores: Mapping[str, Any] | None = None
) -> str:
    """Return the header. Scores that need a caution stay out of it, since the Hub would show them without one."""
    identifier = _slug(licence).removesuffix("-only").removesuffix("-or-later")
    header: dict[str, Any] = {"license": identifier if identifier in LICENCES else "other"}
    if identifier not in (*LICENCES, "other", ""):
        header["license_name"] = identifier
    header |= {"library_name": "glioma-zoo", "pipeline_tag": pipeline, "tags": ["histopathology", "research-only"]}
    if base_model and re.fullmatch(r"[\w.-]+/[\w.-]+", base_model):
        header["base_model"] = base_model
    if scores and scores["marks"]["synthetic"]:
        header["tags"].append("synthetic")
    if scores and not scores["cautions"] and (results := _results(pipeline, scores)):
        header["model-index"] = [{"name": _line(name), "results": results}]
    return f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True, width=10_000)}---"


def _results(pipeline: str, scores: Mapping[str, Any]) -> list[dict[str, Any]]:
    results = []
    for name, task in scores["tasks"].items():
        top = task["levels"][task["level"]]
        dataset = {"type": _slug(scores["marks"]["data"]) or "private", "name": _line(wording.design_text(scores))}
        metrics = [
            {
                "type": key,
                "name": f"{wording.METRIC_NAMES[key]} ({_line(name)}, by {task['level']})",
                "value": round(value, 3),
            }
            for key in wording.KEY_METRICS[task["kind"]]
            if (value := top["metrics"][key]["value"]) is not None
        ]
        if metrics and dataset["name"]:
            results.append({"task": {"type": pipeline}, "dataset": dataset, "metrics": metrics})
    return results


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", text.lower()).strip("-")


def _line(text: str) -> str:
    """A viewer that knows no front matter shows it as Markdown, so it holds no markup."""
    return " ".join(re.sub(r"[<>\[\]`]", " ", text).split())
