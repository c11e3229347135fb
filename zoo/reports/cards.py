"""A trained model's card, made from its config.json alone so that the two cannot drift apart."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation import wording
from zoo.files import PathLike, write_text
from zoo.models.bundle import CARD, Bundle, read_bundle
from zoo.predictions.marks import Marks
from zoo.recipe import validated
from zoo.reports import tables
from zoo.reports.hub_metadata import hub_metadata
from zoo.reports.markdown import render
from zoo.spec import Task, TileSpec

COMMANDS = {"tabular": "zoo grade predict {} TABLE --out DIR", "ihc": "zoo ihc score TABLE --model {} --out DIR"}
WHOSE_SCORES = {
    "refit": "Each case was scored by the fold that held it out. These weights were then trained on all the data, "
    "so they have no held-out score of their own.",
    "ensemble": "Each case was scored by the one fold that held it out, and not by the ensemble of all the folds.",
}


def write_card(bundle_folder: PathLike, *, load_as: str = ".") -> Path:
    """Write the bundle's README.md. Its example loads `load_as`, which by default is the card's own folder."""
    bundle = read_bundle(bundle_folder)
    write_text(bundle.folder / CARD, bundle_card(bundle, load_as=load_as))
    return bundle.folder / CARD


def bundle_card(bundle: Bundle, *, name: str = "", load_as: str = ".", notes: str = "") -> str:
    """Return the card of a bundle of any kind. `notes` is trusted Markdown; all that the bundle holds is text."""
    config = bundle.config
    provenance, scores = config.get("provenance") or {}, config.get("scores") or {}
    scores = scores if "marks" in scores and "tasks" in scores else {}
    recipe, architecture = recipe_of(bundle), _named(config.get("architecture"))
    staged = [stage.get("task") for stage in (config.get("second_stage") or {}).get("stages", ())]
    tasks = validated(list[Task], [*(config.get("tasks") or ()), *staged], str(bundle.folder))
    name = name or recipe.get("name") or architecture.get("name") or f"{bundle.kind} model"
    licence = config.get("licence") or "other"
    marks = validated(Marks, provenance.get("marks") or {}, str(bundle.folder))
    return render(
        "bundle_card.md",
        metadata=hub_metadata(name, licence, _pipeline(bundle.kind, tasks), architecture.get("repository"), scores),
        name=name,
        description=provenance.get("description") or recipe.get("description"),
        cautions=list(dict.fromkeys([*marks.cautions, *scores.get("cautions", ())])),
        tasks=pd.DataFrame([_task_row(task) for task in tasks]),
        usage=_usage(bundle, load_as),
        usage_language="python" if bundle.kind == "network" else "sh",
        settings=pd.DataFrame(_settings(bundle), columns=["Setting", "Value"]),
        credit=provenance.get("credit") or recipe.get("credit"),
        licence="not stated" if licence == "other" else licence,
        backbone_licence=architecture.get("licence"),
        design=wording.design_text(scores) if scores else "",
        whose=WHOSE_SCORES.get(provenance.get("final") or ""),
        scores=[_task_scores(task, results) for task, results in scores.get("tasks", {}).items()],
        failures=[line for task, results in scores.get("tasks", {}).items() for line in _failures(task, results)],
        notes=notes,
        command=provenance.get("command"),
        checksum=bundle.checksum,
    )


def recipe_of(bundle: Bundle) -> Mapping[str, Any]:
    """Return what a bundle says of the recipe that made it: all its keys, its name alone, or nothing."""
    return _named((bundle.config.get("provenance") or {}).get("recipe"))


def tile_text(tile: TileSpec) -> str:
    scale = f"at {tile.mpp:g} µm per pixel ({tile.size_um:.0f} µm)" if tile.mpp else "at an unstated scale"
    overlap = f", overlapping by {tile.overlap:.0%}" if tile.overlap else ""
    view = f"{tile.crops} crops of {tile.input_px} px" if tile.crops else f"the whole tile at {tile.input_px} px"
    return f"{tile.size_px} px {scale}{overlap}; the network sees {view}"


def _named(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {"name": value} if value else {}


def _pipeline(kind: str, tasks: list[Task]) -> str:
    classifies = any(task.classes for task in tasks) or not tasks
    if kind == "tabular":
        return "tabular-classification" if classifies else "tabular-regression"
    return "image-classification" if classifies else "image-feature-extraction"


def _task_row(task: Task) -> dict[str, str]:
    calibration = [f"temperature {task.temperature:.2f}"] if task.classes else []
    calibration += [f"{task.classes[1]} from a probability of {task.threshold:.3f}"] if task.kind == "binary" else []
    answers = ", ".join(task.classes) or "a number"
    return {"Task": task.name, "Answers": answers, "For each": task.level, "Calibration": "; ".join(calibration)}


def _usage(bundle: Bundle, load_as: str) -> str:
    if bundle.kind != "network":
        return COMMANDS.get(bundle.kind, "").format(shlex.quote(load_as))
    source = json.dumps(load_as, ensure_ascii=False)
    place = "  # this folder" if load_as == "." else ""
    return f'import zoo\n\nmodel = zoo.load({source}){place}\nprint(model.predict(["tile.png"]))'


def _settings(bundle: Bundle) -> Iterator[tuple[str, str]]:
    config = bundle.config
    architecture = _named(config.get("architecture"))
    yield "Architecture", architecture.get("name") or bundle.kind
    if repository := architecture.get("repository"):
        revision = f" at revision {architecture['revision']}" if architecture.get("revision") else ""
        use = "; frozen, and fetched on first use" if config.get("head_only") else ""
        yield "Starting weights", f"{repository}{revision}{use}"
    if config.get("members", 1) > 1:
        yield "Ensemble", f"{config['members']} members"
    if config.get("tile"):
        yield "Tiles", tile_text(validated(TileSpec, config["tile"], str(bundle.folder)))
    if features := (config.get("tabular") or {}).get("features"):
        yield "Features", ", ".join(features)
    if stain := config.get("stain"):
        yield "Stain normalisation", str(stain.get("method", "yes"))
    if normalisations := config.get("normalisation"):
        mean, std = (", ".join(f"{value:.3f}" for value in normalisations[0][key]) for key in ("mean", "std"))
        own = "; each member has its own, and this is the first's" if len(normalisations) > 1 else ""
        yield "Normalisation", f"RGB from 0 to 1, less mean ({mean}), over SD ({std}){own}"
    if started_from := (config.get("provenance") or {}).get("started_from"):
        yield "Fine-tuned from", f"model {started_from[:12]}"
    if stage := config.get("second_stage"):
        needs = ", ".join(["patient", *stage["covariates"]])
        yield "Second stage", f"zoo predict gives the last two tasks where its --table has {needs}"
    if config.get("tta"):
        yield "Test-time augmentation", "yes"
    if config.get("pooling") and any(task.get("level") != "tile" for task in config.get("tasks") or ()):
        yield "Pooling", config["pooling"]


def _task_scores(name: str, task: Mapping[str, Any]) -> dict[str, Any]:
    top = task["levels"][task["level"]]
    shown = [("", tables.level_table(task))]
    if task["classes"]:
        rows = [(truth, *counts) for truth, counts in zip(task["classes"], top["confusion"], strict=True)]
        confusion = pd.DataFrame(rows, columns=["True", *task["classes"]])
        summed = ", summed over repeats" if "sd" in top["metrics"]["accuracy"] else ""
        shown += [("By class:", tables.class_table(task))]
        shown += [(f"Confusion matrix, with a column for each predicted class{summed}:", confusion)]
    if task.get("by_site"):
        shown.append(("By site:", tables.part_table(task, "by_site", "Site")))
    unit = wording.unit_text(task["level"], top)
    return {"name": name, "unit": unit, "averaging": task["averaging"], "tables": shown}


def _failures(name: str, task: Mapping[str, Any]) -> Iterator[str]:
    """Read the weak points off the scores."""
    top, key = task["levels"][task["level"]], task["metric"]
    main, metric = top["metrics"][key], wording.METRIC_NAMES[key]
    present = sum(scores["support"] > 0 for scores in top.get("classes", {}).values())
    chance = {"auroc": 0.5, "spearman": 0, "balanced_accuracy": 1 / max(present, 1)}[key]
    if main["low"] is not None and main["low"] <= chance:
        yield f"{name}: not shown to be better than chance. {metric} is {wording.estimate_text(main)}."
    if task["classes"]:
        counts = np.array(top["confusion"])
        mistaken = counts * (1 - np.eye(len(counts))) / counts.sum(axis=1, keepdims=True).clip(1)
        for row in np.argsort(-mistaken.sum(axis=1), kind="stable")[:2]:
            if mistaken[row].any():
                truth, answer = task["classes"][row], task["classes"][mistaken[row].argmax()]
                usual = f", most often as {answer}" if len(counts) > 2 else ""
                yield f"{name}: {mistaken[row].sum():.1%} of {task['level']}s of class {truth} are miscalled{usual}."
    sites = {site: scores["metrics"][key] for site, scores in task.get("by_site", {}).items()}
    if len(sites := {site: score for site, score in sites.items() if score["value"] is not None}) > 1:
        worst = min(sites, key=lambda site: sites[site]["value"])
        yield f"{name}: the weakest site is {worst}. {metric} there is {wording.estimate_text(sites[worst])}."
    yield from (f"{name}: {caution}" for caution in task["cautions"])
