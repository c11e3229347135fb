"""Does a split by inferred groups score like a split by patient? The true ids are hidden from the inference.

    python benchmarks/groups.py "$ZOO_TEST_DATA" --cache FOLDER

A logistic head on frozen ImageNet ResNet-18 features is scored out of fold, for each kind of split and each seed.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

import zoo
from zoo.brats.groups import infer_groups
from zoo.data.splits import make_split
from zoo.data.store import TileStore
from zoo.files import replacing
from zoo.images import resize
from zoo.progress import quiet
from zoo.spec import SplitSpec, Task

FIRST_SEED = 100  # Seeds below this were used for choosing the method.
FOLDS = 4


@dataclass(frozen=True)
class Data:
    tiles: str
    table: str
    input_px: int
    patients: str | None = None


DATA = {
    "kather": Data("kather2016/tiles", "kather2016/tiles.csv", 150),
    "midog21": Data("mitoses/midog21", "mitoses/midog21.csv", 128),
    "tupac16": Data("mitoses/tupac16", "mitoses/tupac16.csv", 128),
    "gbmatch": Data("gbmatch/tiles", "gbmatch/tiles.csv", 224, "gbmatch/patients.csv"),
}
# Data, label, and whether the pair was used for choosing the method.
TRIALS = [
    ("kather", "label", True),
    ("midog21", "label", True),
    ("gbmatch", "subtype", True),
    ("tupac16", "label", False),
    ("gbmatch", "sex", False),
    ("gbmatch", "died_within_year", False),
]


def features_of(store: TileStore, input_px: int, cache: Path) -> np.ndarray:
    names = store.index["name"].to_numpy(str)
    if not cache.exists():
        import timm
        import torch

        network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        network = network.eval().to(memory_format=torch.channels_last)
        mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        reader, parts = store.reader(), []
        for rows in np.array_split(np.arange(len(names)), len(names) // 32):
            tiles = torch.from_numpy(np.stack([resize(reader.pixels(row, input_px), input_px) for row in rows]))
            with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
                parts.append(network(((tiles / 255 - mean) / std).permute(0, 3, 1, 2)).float().numpy())
        with replacing(cache) as draft:
            np.savez(draft, features=np.concatenate(parts), names=names)
    saved = np.load(cache)
    return pd.DataFrame(saved["features"], saved["names"]).loc[names].to_numpy()


def out_of_fold(
    features: np.ndarray, frame: pd.DataFrame, patients: pd.Series, task: Task, spec: SplitSpec
) -> tuple[float, float]:
    """Return accuracy (AUROC for up to three classes), and the share of held-out tiles whose patient was trained on."""
    truth = frame[task.truth].cat.codes
    probabilities = pd.DataFrame(0.0, frame.index, range(task.outputs))
    leaked = 0
    for fold in make_split(frame, [task], spec).folds:
        # Balanced weights keep one fold's class shares from shifting its probabilities against the other folds'.
        head = LogisticRegression(C=0.01, class_weight="balanced", max_iter=500, tol=1e-3)
        head.fit(features[fold.train], truth[fold.train])
        probabilities.loc[fold.test, head.classes_] = head.predict_proba(features[fold.test])
        leaked += patients[fold.test].isin(patients[fold.train]).sum()
    if task.outputs > 3:
        return float((probabilities.idxmax(axis=1) == truth).mean()), leaked / len(frame)
    return float(np.mean([roc_auc_score(truth == k, probabilities[k]) for k in probabilities])), leaked / len(frame)


def trial(store: TileStore, table: pd.DataFrame, features: np.ndarray, label: str, seeds: range) -> dict[str, str]:
    table = table[table[label].notna()]
    task = Task("label", tuple(sorted(table[label].unique())))
    hidden = table[["name"]].assign(**{task.truth: pd.Categorical(table[label], task.classes)})
    runs, counts = [], []
    for seed in seeds:
        spec = SplitSpec(folds=FOLDS, validation=0, balance="tiles", seed=seed)
        groups = infer_groups(store, hidden, [task], spec)
        counts.append(len(set(groups)))
        frames = {
            "tile": hidden,
            "patient": hidden.assign(patient=table["patient"]),
            "inferred": hidden.assign(group=groups),
        }
        runs.append([out_of_fold(features, f, table["patient"], task, replace(spec, by=b)) for b, f in frames.items()])
    scores, leaks = np.moveaxis(np.array(runs), 2, 0)
    random, patient, inferred = scores.mean(axis=0)
    beyond_noise = abs(random - patient) > 2 * (scores[:, 0] - scores[:, 1]).std(ddof=1)
    cells = (f"{mean:.3f} ± {sd:.3f}" for mean, sd in zip(scores.mean(axis=0), scores.std(axis=0, ddof=1), strict=True))
    return dict(zip(("random", "patient", "inferred"), cells, strict=True)) | {
        "gap left": f"{abs(inferred - patient) / abs(random - patient):.2f}" + ("" if beyond_noise else " (noise)"),
        "groups": f"{min(counts)} to {max(counts)}",
        "leak, random": f"{leaks[:, 0].mean():.0%}",
        "leak, inferred": f"{leaks[:, 2].mean():.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of real data")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the features")
    parser.add_argument("--seeds", type=int, default=8)
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch, quiet():
        for name, data in DATA.items():
            zoo.pack(args.data / data.tiles, Path(scratch, name), table=args.data / data.table)
            store = TileStore.open(Path(scratch, name))
            table = store.labelled(args.data / data.patients if data.patients else None)
            features = scale(features_of(store, data.input_px, args.cache / f"{name}.npz").astype(float))
            seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
            rows += [
                {"data": name, "label": label, "chosen on": chosen} | trial(store, table, features, label, seeds)
                for source, label, chosen in TRIALS
                if source == name
            ]
    print(pd.DataFrame(rows).to_string(index=False))
    print("Mean ± SD over seeds. Gap left: |inferred - patient| / |random - patient|; the target is 0.5 or less.")
    print("Noise: random and patient differ by less than twice the SD of their difference.")


if __name__ == "__main__":
    main()
