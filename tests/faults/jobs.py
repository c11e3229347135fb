"""A small job for each command that writes, and what its undisturbed result is."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tests import tiny
from tests.faults import harness
from tests.made_shards import noise, picture, write_tar
from zoo.data.store import is_unfinished_store
from zoo.errors import ZooError
from zoo.files import DRAFTS
from zoo.models.bundle import CONFIG, read_bundle
from zoo.synthetic.brats import CLASSES, make_download
from zoo.synthetic.cohort import make_cohort

# A checkpoint at every step, and dropout, so that a resume has something to get wrong.
TRAINING = tiny.FAST | {"data.workers": 1, "data.batch_size": 16, "model.dropout": 0.2, "checkpoint_every_s": 0}
# These record how a run got there, not its result.
DIARIES = ("checkpoints", "logs")


def training(store, **changes):
    return ["train", "resnet18", "--data", store, *tiny.flags(TRAINING | changes), "--out"]


def results(folder):
    """Return a digest of each file that a user would see."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        str(name): hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in files.items()
        if not any(part.startswith(".") or part in DIARIES for part in name.parts)
        and name.name != "store.json"  # It holds time stamps. The index, with every tile's checksum, is compared.
    }


def saved(model, home):
    model.save(home / "model")
    return home / "model"


def small_shards():
    from zoo.workflows import pack

    pack.SHARD_BYTES = 100_000


@dataclass(frozen=True)
class Job:
    """`words` lack only the output. `seal` is the file that says "finished". `earlier` is a job to run there first."""

    home: Path
    words: list
    seal: str
    earlier: "Job | None" = None
    setup: object = None
    file: str = ""

    @property
    def out(self):
        return self.home / "out"

    def reset(self):
        shutil.rmtree(self.out, ignore_errors=True)
        if self.earlier:
            self.earlier.clean  # noqa: B018
            shutil.copytree(self.earlier.home / "clean", self.out)

    def start(self, fault=None):
        """Temporary files go in a folder of the job's own, where any that are left can be seen."""
        (self.home / "tmp").mkdir(parents=True, exist_ok=True)
        words = [*self.words, self.out / self.file]
        return harness.Command(words, self.out, fault, self.setup, TMPDIR=str(self.home / "tmp"))

    def run(self, fault=None):
        with self.start(fault) as command:
            return command.end()

    @cached_property
    def clean(self):
        self.reset()
        ended = self.run()
        assert ended.status == 0, ended.output
        self.out.rename(self.home / "clean")
        return ended

    def is_finished(self):
        """Fail if the folder says that it is finished, and is neither the clean result nor the whole earlier one."""
        if not (self.out / self.seal).exists():
            assert is_unfinished_store(self.out) or not any(self.out.glob("*.tar")), "These pass for a user's shards."
            return False
        if self.seal == CONFIG:  # A model also needs the files that its config vouches for.
            try:
                read_bundle(self.out)
            except ZooError:
                return False
        assert results(self.out) in [results(job.home / "clean") for job in (self, self.earlier) if job]
        return True

    def assert_rerun_is_clean(self):
        ended = self.run()
        assert ended.status == 0, ended.output
        assert results(self.out) == results(self.home / "clean")
        assert (self.out / self.seal).exists()
        assert not list(self.out.rglob(DRAFTS))
        assert not [path for path in (self.home / "tmp").rglob("*") if path.is_file()]


class Jobs:
    def __init__(self, folder):
        self.folder, self._made = folder, {}

    @cached_property
    def store(self):
        return tiny.tile_store(self.folder)

    @cached_property
    def slides(self):
        return make_cohort(self.folder / "cohort", patients=3, as_slides=True, slide_px=(384, 320))

    @cached_property
    def model(self):
        return saved(tiny.model(licence="mit"), self.folder)

    def __getitem__(self, name):
        if name not in self._made:
            self._made[name] = self._job(name)
        return self._made[name]

    def _job(self, name):
        home, fp32 = self.folder / name, ["--precision", "fp32", "--out"]
        match name:
            case "pack":
                return Job(home, ["pack", self.store.parent / "tiles", "--out"], "store.json", setup=small_shards)
            case "pack-again":
                words = ["pack", self.store.parent / "tiles/tumour", "--out"]
                return Job(home, words, "store.json", self["pack"], small_shards)
            case "pack-shards":
                for shard in range(4):
                    write_tar(home / f"in/{shard}.tar", {f"{shard}-{n}.png": picture(noise(n)) for n in range(20)})
                return Job(home, ["pack", home / "in", "--out"], "store.json")
            case "tile":
                return Job(home, ["tile", self.slides, "--mpp", "0.5", "--size", "64", "--out"], "store.json")
            case "train":
                return Job(home, training(self.store), "metrics.json")
            case "train-no-workers":
                return Job(home, training(self.store, **{"data.workers": 0}), "metrics.json")
            case "train-longer":
                words = training(self.store, **{"data.workers": 0, "trainer.max_epochs": 3})
                return Job(home, words, "metrics.json", self["train-no-workers"])
            case "train-two-ranks":
                words = training(self.store, **{"trainer.devices": 2, "data.tiles_per_epoch": 800})
                return Job(home, words, "metrics.json")
            case "predict-slides":
                return Job(home, ["predict", self.model, self.slides, *fp32], "predictions.json")
            case "predict-tiles":
                return Job(home, ["predict", self.model, self.store, "--parquet", *fp32], "predictions.json")
            case "embed":
                return Job(home, ["embed", self.model, self.store, *fp32], "embeddings.json")
            case "evaluate":
                return Job(home, ["evaluate", self.model, self.store, *fp32], "metrics.json")
            case "export-onnx":
                return Job(home, ["export", self.model, "--out"], "model.onnx", file="model.onnx")
            case "export-wsinfer":
                return Job(home, ["export", self.model, "--wsinfer", "--out"], "wsinfer.json")
            case "publish":
                model = saved(replace(tiny.model(seed=1), extras={"more.safetensors": b"-" * 99}), home)
                return Job(home, ["publish", model, "--to"], "config.json")
            case "publish-again":
                return Job(home, ["publish", self.model, "--to"], "config.json", self["publish"])
            case "brats-submit":
                model = saved(tiny.model({"label": CLASSES["2024"]}), home)
                patches = make_download(home / "in", "2024", patients=2, size_px=32) / "validation"
                return Job(home, ["brats", "submit", model, patches, "--edition", "2024", *fp32], "predictions.csv")
        raise KeyError(name)
