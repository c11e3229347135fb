"""Compare whole training configurations on Kather samples that they have not seen.

    python benchmarks/robustness.py $ZOO_TEST_DATA OUT [NAME...]

Four fixed folds of two samples each; ResNet-18, one network, one view at 150 px. It resumes, and takes about 80 minutes
of one core.
"""

import sys
from pathlib import Path

import zoo
from zoo.data.store import is_store
from zoo.evaluation.paired import paired_difference
from zoo.evaluation.wording import estimate_text
from zoo.predictions.table import read_predictions
from zoo.recipe import validated
from zoo.spec.recipe import Recipe

SHARED = {"tile": {"size_px": 150, "input_px": 150}, "split": {"folds": 4, "validation": 0}}
TUNED = {
    "optimiser": "adamw",
    "lr": 2e-3,
    "weight_decay": 0.05,
    "schedule": "cosine",
    "loss": "cross_entropy",
    "label_smoothing": 0.1,
}
SCANNER = [
    {"Affine": {"scale": [0.8, 1.3], "keep_ratio": True, "rotate": [-45, 45], "border_mode": 4, "p": 0.8}},
    {"GaussianBlur": {"sigma_limit": [0.3, 1.2], "p": 0.25}},
    {"ImageCompression": {"quality_range": [40, 95], "p": 0.25}},
]


def candidate(strength: float, more: list | None = None, stain: str | None = None, **model: object) -> dict:
    augment = ["D4", {"StainJitter": {"strength": strength}}, *(more or [])]
    data = {"batch_size": 32, "sampling": "balanced", "tiles_per_epoch": 2048, "augment": augment}
    return {"model": TUNED | model, "data": data, "stain": stain, "trainer": {"max_epochs": 4}}


CONFIGURATIONS = {
    "paper": {"normalise": "dataset", "trainer": {"max_epochs": 6}},
    "jitter": candidate(0.3),
    "strong": candidate(0.7, SCANNER),
    "macenko": candidate(0.3, stain="macenko"),
    "reinhard": candidate(0.3, stain="reinhard"),
    "gentle": candidate(0.3, lr=5e-4),
    "torchvision": candidate(0.3, lr=5e-4, backbone="resnet18.tv_in1k"),
}


def main(data: Path, out: Path, names: list[str]) -> None:
    if not is_store(store := out / "kather2016"):
        zoo.pack(data / "kather2016/tiles", store, table=data / "kather2016/tiles.csv")
    for name in names or CONFIGURATIONS:
        print(zoo.train(validated(Recipe, SHARED | CONFIGURATIONS[name] | {"name": name}, name), store, out / name))
    finished = [name for name in CONFIGURATIONS if (out / name / "metrics.json").exists()]
    tables = {name: read_predictions(out / name / "predictions") for name in finished}
    for name, table in tables.items():
        tiles, right = table.tiles, table.tiles["label"] == table.tiles["truth.label"]
        gain = paired_difference(tables[finished[0]], table)["label"]["metrics"]["accuracy"]
        by_sample = " | ".join(f"{share:.2f}" for share in right.groupby(tiles["patient"]).mean())
        tissue = right[tiles["truth.label"] != "empty"].mean()
        print(f"| {name} | {right.mean():.3f} | {estimate_text(gain, signed=True)} | {tissue:.3f} | {by_sample} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
