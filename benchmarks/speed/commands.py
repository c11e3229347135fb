"""Every other command, from a cold process. Rows run in order, and some read what an earlier one wrote.

No peer does this work, so most baselines are floors: they only read the input, or do one part of the job.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed import inputs, plain
from benchmarks.speed.inputs import SEED, Inputs, kept
from benchmarks.speed.timing import Row, cold, command
from zoo.spec import TileSpec
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.ihc import make_ihc_cohort
from zoo.synthetic.nuclei import make_graded_cohort

PANDAS, OPENSLIDE, COPY = "pandas reading it", "OpenSlide reading them", "a copy with checksums"


def row(name: str, count: int, unit: str, words: list[Any], against: str, *baseline: Any) -> Row:
    return Row(f"`zoo {name}`", unit, command(count, *name.split(), *words), against, cold(count, *baseline))


def core(size: Inputs) -> Iterator[Row]:
    out = size.folder
    if not size.large:
        yield row("--help", 1, "call", [], "starting Python", plain.imports)
        yield row("list", 1, "call", [], "importing timm", plain.imports, "timm")
        yield row(
            "demo",
            1,
            "call",
            ["--out", out / "demo"],
            "importing Lightning and timm",
            plain.imports,
            "lightning",
            "timm",
        )
    count = size.pick(20, 200)
    cohort = kept(f"cohort-{count}", partial(make_cohort, patients=count, as_slides=True, seed=SEED))
    yield row(
        "check", count, "slides", [cohort / "cohort.csv"], "OpenSlide's thumbnails", plain.read_slides, cohort, False
    )
    count = size.pick(400, 4000)
    folder = inputs.folders(count, 224)
    words = [folder, "--table", folder / "tiles.csv", "--out", out / "packed"]
    yield row("pack", count, "tiles", words, "PIL and webdataset", plain.pack, folder)

    folder, store, site = inputs.folders(count, 64), inputs.store(count, 64), inputs.store(count, 64, SEED + 1)
    model, short = out / "run/model", ["--model.pretrained", "false", "--tile.input_px", 64, "--trainer.max_epochs", 2]
    script = ("two epochs of the fp32 script", plain.training, folder, count * 2 // 3, 2)  # About the training side.
    yield row("train", count, "tiles", ["resnet18", "--data", store, "--out", out / "run", *short], *script)
    yield row("adapt", count, "tiles", [model, "--data", site, "--out", out / "adapted", *short[-2:]], *script)
    loop = ("fp32 timm loop", plain.timm_loop, folder, 64)
    yield row("evaluate", count, "tiles", [model, site, "--out", out / "scores"], *loop)
    yield row("embed", count, "tiles", [model, site, "--out", out / "features"], *loop)
    yield row(
        "explore", count, "tiles", [out / "features", "--out", out / "map"], "UMAP alone", plain.umap, out / "features"
    )
    tables = [out / run / "predictions/tiles.csv" for run in ("run", "adapted")]
    yield row(
        "compare", 2, "runs", [out / "run", out / "adapted", "--out", out / "both"], PANDAS, plain.read_tables, *tables
    )

    backbone = size.pick("resnet18", "resnet101")
    model = inputs.model(TileSpec(224, 0.5), backbone)
    yield row("export", 1, backbone, [model, "--out", out / "model.onnx"], "torch.onnx.export", plain.export, backbone)
    yield row("publish", 1, backbone, [model, "--to", out / "published"], COPY, plain.copy, model)


def brats(size: Inputs) -> Iterator[Row]:
    count, edition, rng = size.pick(20_000, 600_000), ["--edition", 2026], np.random.default_rng(SEED)
    size.folder.mkdir(exist_ok=True)
    entry, truth = size.folder / "predictions.csv", size.folder / "truth.csv"
    for path, column in ((entry, "Prediction"), (truth, "Target")):
        ids = [f"val_{number:016x}" for number in range(count)]
        pd.DataFrame({"SubjectID": ids, column: rng.integers(10, size=count)}).to_csv(path, index=False)
    yield row("brats check", count, "rows", [entry, *edition], PANDAS, plain.read_tables, entry)
    yield row("brats score", count, "rows", [entry, truth, *edition], PANDAS, plain.read_tables, entry, truth)
    backbone = size.pick("resnet18", "resnet101")
    model = inputs.model(TileSpec(224, 0.5), backbone)
    yield row(
        "brats container", 1, backbone, [model, *edition, "--out", size.folder / "image"], COPY, plain.copy, model
    )


def grade(size: Inputs) -> Iterator[Row]:
    count, out = size.pick(24, 120), size.folder
    cohort = kept(f"graded-{count}", partial(make_graded_cohort, patients=count, seed=SEED))
    (table,), read = cohort.glob("*.csv"), (OPENSLIDE, plain.read_slides, cohort, True)
    yield row("grade features", count, "slides", [table, "--out", out / "nuclei"], *read)
    words = [out / "nuclei", "--table", table, "--out", out / "grader"]
    yield row("grade fit", count, "cases", words, "30 untuned forests", plain.forests, out / "nuclei/features.csv")
    yield row("grade predict", count, "slides", [out / "grader/model", table, "--out", out / "grades"], *read)


def ihc(size: Inputs) -> Iterator[Row]:
    patients, out = size.pick(8, 40), size.folder
    cohort = kept(f"ihc-{patients}", partial(make_ihc_cohort, patients=patients, seed=SEED))
    (table,), read = cohort.glob("*.csv"), (OPENSLIDE, plain.read_slides, cohort, True)
    yield row("ihc fit", 3 * patients, "slides", [table, "--out", out / "fitted"], *read)
    yield row(
        "ihc score", 3 * patients, "slides", [table, "--model", out / "fitted/model", "--out", out / "ihc"], *read
    )
    count, table = size.pick(200, 20_000), out / "markers.csv"
    percents = np.random.default_rng(SEED).uniform(0, 100, (count, 3)).round(1)
    pd.DataFrame(percents, columns=["cd10", "bcl6", "mum1"]).to_csv(table, index_label="patient")
    yield row("ihc hans", count, "rows", [table, "--out", out / "subtypes.csv"], PANDAS, plain.read_tables, table)
