"""The baselines: what a competent user would write with the usual libraries. Each returns the work to time."""

import hashlib
import io
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

Work = Callable[[], Any]
AUGMENT = ("D4", {"StainJitter": {"strength": 0.3}})
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def one_thread() -> None:
    import cv2
    import torch

    cv2.setNumThreads(0)
    torch.set_num_threads(1)


def imports(*modules: str) -> Work:
    return lambda: len([__import__(module) for module in modules])


def files(source: str) -> Iterator[bytes]:
    """Yield the JPEGs in a folder's subfolders or shards."""
    yield from (path.read_bytes() for path in sorted(Path(source).glob("*/*.jpg")))
    for path in sorted(Path(source).glob("*.tar")):
        with tarfile.open(path) as shard:
            for member in shard:
                if member.name.endswith(".jpg") and (file := shard.extractfile(member)):
                    yield file.read()


def arrays(source: str) -> Any:
    import numpy as np
    from PIL import Image

    return np.stack([np.asarray(Image.open(io.BytesIO(data))) for data in files(source)])


def timm_loop(source: str, input_px: int, from_arrays: bool = False, most: int | None = None) -> Work:
    """ResNet-18 in fp32, in batches of 32, on a GPU if there is one."""
    import timm
    import torch
    from PIL import Image
    from torchvision import transforms

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model("resnet18", num_classes=10).eval().to(device)
    transform = transforms.Compose(
        [transforms.Resize(input_px), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    )
    held = arrays(source) if from_arrays else None

    @torch.inference_mode()
    def work() -> int:
        images = (
            (Image.open(io.BytesIO(data)) for data in files(source)) if held is None else map(Image.fromarray, held)
        )
        tensors, answers = map(transform, islice(images, most)), []
        while batch := list(islice(tensors, 32)):
            answers.append(network(torch.stack(batch).to(device)).softmax(1).cpu())
        return len(torch.cat(answers))

    return work


def webdataset_loader(store: str, input_px: int) -> Work:
    """The same transforms as zoo's, resizing first. Its tiles stay uint8 too."""
    import albumentations
    import numpy as np
    import torch
    import webdataset

    from zoo.training.augment import StainJitter

    one_thread()
    steps = albumentations.Compose([albumentations.Resize(input_px, input_px), albumentations.D4(), StainJitter(0.3)])
    shards = [str(path) for path in Path(store).glob("*.tar")]
    samples = webdataset.WebDataset(shards, shardshuffle=100).shuffle(200).decode("pil").to_tuple("jpg", "__key__")
    samples = samples.map_tuple(lambda image: steps(image=np.asarray(image))["image"], str)
    return lambda: sum(len(images) for images, _ in torch.utils.data.DataLoader(samples, batch_size=64))


def training(folder: str, count: int, epochs: int) -> Work:
    """ResNet-18 in fp32 from an ImageFolder, with Adam, batches of 64 and both flips. Epochs after the first count."""
    import torch
    from torchvision import datasets, models, transforms

    steps = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip(), transforms.ToTensor()]
    data = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(MEAN, STD)]))
    sampler = torch.utils.data.RandomSampler(data, num_samples=count)
    loader = torch.utils.data.DataLoader(data, batch_size=64, sampler=sampler, num_workers=2, persistent_workers=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = models.resnet18(num_classes=len(data.classes)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)

    def work() -> tuple[int, float]:
        ends = []
        for _ in range(epochs):
            for images, labels in loader:
                optimiser.zero_grad()
                loss = torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
                loss.backward()
                optimiser.step()
            loss.item()  # Waits for a GPU.
            ends.append(time.perf_counter())
        return count * (epochs - 1), ends[-1] - ends[0]

    return work


def random_predictions(tiles: int, patients: int = 500, sites: int = 10) -> Any:
    """Eight classes by tile, and two by patient."""
    import numpy as np
    import pandas as pd

    from zoo.predictions.decide import decide
    from zoo.predictions.table import Predictions
    from zoo.spec import Task

    tissue, idh = Task("tissue", tuple("abcdefgh")), Task("idh", ("wildtype", "mutant"), "patient")
    random, rows = np.random.default_rng(0), np.arange(tiles)
    patient = rows * patients // tiles
    table = pd.DataFrame({"name": rows, "patient": patient, "slide": 2 * patient + rows % 2, "site": patient % sites})
    table = table.astype(str)
    for task, truth in ((tissue, random.integers(8, size=tiles)), (idh, random.integers(2, size=patients)[patient])):
        odds = np.exp(random.normal(size=(tiles, task.outputs)) + np.eye(task.outputs)[truth]).astype(np.float32)
        table[task.columns] = odds / odds.sum(axis=1, keepdims=True)
        table[task.name] = decide(task, table[task.columns].to_numpy())
        table[task.truth] = pd.Categorical.from_codes(truth, task.classes)
    return Predictions(table, (tissue, idh), "median")


def bootstrap(count: int) -> Work:
    """scikit-learn on resampled patients, for one task. One resample is timed, and multiplied by their number."""
    import numpy as np
    from sklearn import metrics

    from zoo.evaluation.resampling import RESAMPLES

    predictions = random_predictions(count)
    tiles, task = predictions.tiles, predictions.tasks[0]
    by_patient = list(tiles.groupby("patient").indices.values())
    truth, values = tiles[task.truth].cat.codes.to_numpy(), tiles[task.columns].to_numpy()

    def work() -> tuple[int, float]:
        start, drawn = time.perf_counter(), np.random.default_rng(0).integers(len(by_patient), size=len(by_patient))
        rows = np.concatenate([by_patient[patient] for patient in drawn])
        metrics.confusion_matrix(truth[rows], values[rows].argmax(axis=1))
        metrics.roc_auc_score(truth[rows], values[rows], multi_class="ovr")
        return count, RESAMPLES * (time.perf_counter() - start)

    return work


def pack(source: str) -> Work:
    """Decode each image, to know that it is sound, and write it to a shard."""
    import webdataset
    from PIL import Image

    def work() -> int:
        with tempfile.TemporaryDirectory() as scratch, webdataset.ShardWriter(f"{scratch}/%06d.tar") as shards:
            for number, data in enumerate(files(source)):
                Image.open(io.BytesIO(data)).load()
                shards.write({"__key__": str(number), "jpg": data})
            return number + 1

    return work


def read_slides(folder: str, whole: bool) -> Work:
    """Open each slide with OpenSlide, and read all of it or a thumbnail."""
    import openslide

    def read(path: Path) -> Any:
        with openslide.OpenSlide(path) as slide:
            return (slide.read_region((0, 0), 0, slide.dimensions) if whole else slide.get_thumbnail((512, 512))).size

    return lambda: len([read(path) for path in Path(folder).rglob("*.svs")])


def read_tables(*paths: str) -> Work:
    import pandas as pd

    return lambda: sum(len(pd.read_csv(path)) for path in paths)


def copy(folder: str) -> Work:
    """Copy a model, and take each file's checksum."""

    def work() -> int:
        with tempfile.TemporaryDirectory() as scratch:
            copied = Path(shutil.copytree(folder, Path(scratch, "copy")))
            return len([hashlib.sha256(path.read_bytes()).digest() for path in copied.iterdir()])

    return work


def export(backbone: str) -> Work:
    import timm
    import torch

    def work() -> int:
        with tempfile.TemporaryDirectory() as scratch:
            torch.onnx.export(timm.create_model(backbone).eval(), (torch.zeros(2, 3, 224, 224),), f"{scratch}/a.onnx")
        return 1

    return work


def umap(embeddings: str) -> Work:
    import numpy as np
    from umap import UMAP

    return lambda: len(UMAP().fit_transform(np.load(Path(embeddings, "embeddings.npy"))))


def forests(features: str) -> Work:
    """One untuned random forest on each of 30 splits, where zoo selects features and tunes four kinds of model."""
    import numpy as np
    import pandas as pd
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import ShuffleSplit, cross_val_score

    table = pd.read_csv(features).select_dtypes("number")
    splits = ShuffleSplit(30, test_size=0.25)
    return lambda: len(cross_val_score(RandomForestClassifier(), table, np.arange(len(table)) % 3, cv=splits))
