"""Run every command on tiny data with awkward names, in the working folder: `python -m tests.inputs.tour`."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.inputs import untidy
from zoo.cli.main import main
from zoo.synthetic.brats import make_download
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.ihc import make_ihc_cohort
from zoo.synthetic.nuclei import make_graded_cohort
from zoo.synthetic.tiles import make_tiles

# A formula, HTML, Markdown and mathtext that does not parse, at once.
NAME = r'=<u x="é">*a*|$\no{$`b`'
TASK, CLASSES = f"{NAME}/t.1", (f"{NAME}/1.5", f"@[c](d) {NAME}")
BACKBONE = "test_resnet.r160_in1k"
QUICK = "--data.batch_size 8 --trainer.max_epochs 1 --trainer.precision 32"
TRAIN = f"{QUICK} --model.backbone {BACKBONE} --tile.input_px 32"
COMMANDS = f"""
list
check slides/cohort.csv --recipe recipe.yaml
tile slides/cohort.csv --mpp 0.5 --size 64 --cap 4 --out out/tiled
pack tiles --table tiles/tiles.csv --out out/store
train recipe.yaml --data out/store --out out/run {TRAIN} --data.workers 1
train recipe.yaml --data out/store --out out/frozen {TRAIN} --model.freeze true --pooling attention
predict out/run slides/cohort.csv --out out/slides
predict out/frozen tiles --table tiles/tiles.csv --out out/tiles
predict hf-hub:lab/model out/store --out out/hub
predict out/decided out/store --precision int8 --out out/int8
evaluate out/run out/tiled --out out/scores
adapt out/run --data out/tiled --out out/adapted {QUICK}
compare out/run out/frozen --out out/compared
embed out/run out/store --out out/embedded
explore out/embedded --table tiles/tiles.csv --out out/explored
export out/run --out out/onnx/model.onnx
export out/run --wsinfer --out out/wsinfer
publish out/run --to out/published
pack brats/train --out out/brats-store
train brats-path-2026 --data out/brats-store --out out/brats-run {TRAIN} --split.folds 0 --tile.size_px 32
brats submit out/brats-run brats/validation --edition 2026 --out out/entry
brats check out/entry/predictions.csv --edition 2026 --input brats/validation
brats score out/entry/predictions.csv brats/truth.csv --edition 2026
brats container out/brats-run --edition 2026 --out out/container
grade features graded/slides --table graded/cohort.csv --masks --out out/features
grade fit out/features --table graded/cohort.csv --out out/grader --split.repeats 2 --models [svm] --trees 5 --workers 2
grade predict out/grader out/features --table graded/cohort.csv --out out/grades
ihc fit ihc/cohort.csv --out out/ihc --split.folds 2 --autoencoder.steps 5 --regions_per_slide 10
ihc score ihc/cohort.csv --model out/ihc --out out/stains
ihc score ihc --out out/densities
ihc hans out/stains --truth ihc/cohort.csv --out out/hans/subtypes.csv
demo --out demo
""".strip().splitlines()


def renamed(table, **labels):
    """Put `NAME` into every id, and save the table as Excel would."""
    frame = pd.read_csv(table, dtype=str).assign(**labels)
    if "slide" not in frame:
        frame["slide"] = frame["path"].map(lambda path: Path(path).stem)
    for column in ("patient", "slide", "site"):
        frame[column] = NAME + "/" + frame.get(column, "site")
    untidy.excel([list(frame.columns), *frame.fillna("").to_numpy().tolist()], table)


def make_inputs():
    label = {TASK: lambda frame: [CLASSES[code % 2] for code in frame["patient"].factorize()[0]]}
    renamed(make_tiles("tiles", patients=16, tiles_per_patient=2, sites=3) / "tiles.csv", **label)
    renamed(make_cohort("slides", patients=12, as_slides=True, slide_px=(256, 256), seed=1), **label)
    renamed(make_graded_cohort("graded", patients=18, size=(256, 256)))
    renamed(make_ihc_cohort("ihc", patients=8, size_um=500))
    truth = make_download("brats", "2026", patients=8, size_px=32) / "truth.csv"
    untidy.excel(untidy.rows_of(truth), truth)
    recipe = f"extends: resnet18\r\ndescription: '{NAME}'\r\ntasks:\r\n  '{TASK}':\r\n"
    Path("recipe.yaml").write_text(recipe, encoding="utf-8-sig")


def cache_weights():
    import safetensors.torch
    import timm
    from huggingface_hub.constants import HF_HUB_CACHE

    from tests import tiny  # Only now, since zoo switches the libraries' calls off as it is imported.

    def snapshot(repository):
        folder, commit = Path(HF_HUB_CACHE, "models--" + repository.replace("/", "--")), "1" * 40
        (folder / "refs").mkdir(parents=True)
        (folder / "refs/main").write_text(commit)
        (folder / "snapshots" / commit).mkdir(parents=True)
        return folder / "snapshots" / commit

    weights = timm.create_model(BACKBONE).state_dict()
    safetensors.torch.save_file(weights, snapshot(f"timm/{BACKBONE}") / "model.safetensors")
    (model := tiny.model()).save(snapshot("lab/model"))
    # An untrained model's close calls would make int8 refuse itself.
    head = {"weight": 0 * model.tensors["heads.0.weight"], "bias": np.array([0, 3], np.float32)}
    model.with_part("heads.0", head).save(Path("out/decided"))


def run_commands():
    for command in COMMANDS:
        untidy.litter(Path())
        print(f"$ zoo {command}", file=sys.stderr, flush=True)
        if main(shlex.split(command)):
            sys.exit(1)


if __name__ == "__main__":
    make_inputs()
    cache_weights()
    run_commands()
