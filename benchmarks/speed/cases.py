"""The comparisons that have goals. Each group yields its rows for one size of input."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from benchmarks.speed import inputs, ours, plain, slide_tools
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.peers import PEERS, installed
from benchmarks.speed.timing import Row, cold, command, warm
from zoo.spec import TileSpec
from zoo.synthetic.writer import Codec

USUAL, CHARM = TileSpec(224, 0.5), TileSpec(1000, 0.25, overlap=0.5)
LAZYSLIDE, TIMM = PEERS["lazyslide"][0], "fp32 timm loop"
SLIDE_CASES: dict[str, tuple[TileSpec, Codec]] = {
    "224 px": (USUAL, "jpeg"),
    "150 px": (TileSpec(150, 0.5, input_px=150), "jpeg"),
    "CHARM's tiles": (CHARM, "jpeg"),
    "224 px, JPEG 2000": (USUAL, "jpeg2000"),
}


def slides(size: Inputs) -> Iterator[Row]:
    first, area = inputs.slide(20), size.pick(400, 3000)
    for name, (tile, codec) in list(SLIDE_CASES.items())[: size.pick(4, 1)]:
        work, path, model = (
            f"`predict_slide`, {name}",
            inputs.slide(area, codec),
            inputs.converted(inputs.kather_model(tile)),
        )
        default = warm(ours.slide, model, first, path, "auto", calls=size.calls)
        theirs = {
            peer: warm(slide_tools.table, peer, first, path, asdict(tile), calls=size.calls, python=installed(peer))
            for peer in (PEERS if name == "224 px" and not size.large else ["lazyslide"])
        }
        yield from (Row(work, "tiles", default, PEERS[peer][0], side) for peer, side in theirs.items())
        yield Row(work, "tiles", default, "its network alone", warm(ours.network, model, 400, calls=2))
        if name == "224 px":
            int8 = warm(ours.slide, model, first, path, "int8", calls=size.calls)
            yield Row(f"{work}, int8", "tiles", int8, LAZYSLIDE, theirs["lazyslide"])
            whole = cold(1, slide_tools.table, "lazyslide", None, path, asdict(tile), python=installed("lazyslide"))
            out = size.folder / "slide"
            yield Row(
                "`zoo predict`",
                "slide",
                command(1, "predict", model, path, "--device", "cpu", "--out", out),
                LAZYSLIDE,
                whole,
            )


def tiling(size: Inputs) -> Iterator[Row]:
    first, path = inputs.slide(20), inputs.slide(size.pick(400, 3000))
    size.folder.mkdir(exist_ok=True)
    (table := size.folder / "slide.csv").write_text(f"path\n{path}\n")
    for name, tile, suffix in (("224 px, PNG", USUAL, ".png"), ("CHARM's tiles, JPEG", CHARM, ".jpg")):
        default, job = warm(ours.tile, first, path, asdict(tile), calls=2), (path, asdict(tile), suffix)
        for peer in size.pick(["lazyslide", "tiatoolbox"], ["lazyslide"]):
            theirs = warm(slide_tools.tile_files, peer, first, *job, calls=2, python=installed(peer))
            yield Row(f"`tile`, {name}", "tiles", default, PEERS[peer][0], theirs)
        cut = ["--mpp", tile.mpp, "--size", tile.size_px, "--overlap", tile.overlap]
        whole = command(1, "tile", table, *cut, "--out", size.folder / f"tiled{suffix}")
        theirs = cold(1, slide_tools.tile_files, "lazyslide", None, *job, python=installed("lazyslide"))
        yield Row(f"`zoo tile`, {name}", "slide", whole, LAZYSLIDE, theirs)


def loader(size: Inputs) -> Iterator[Row]:
    """Decoding time goes by a file's bytes, and drawn tiles have more than real ones, so both are timed."""
    drawn = ((150, 150, 1000), (512, 256, 200), (1000, 224, 100))
    stores = [("", inputs.store(count * size.pick(1, 5), *sides[:1]), *sides) for *sides, count in drawn]
    if size.large and (data := os.environ.get("ZOO_TEST_DATA")):
        for name, *sides in (("kather2016", 150, 150), ("gbmatch", 512, 256)):
            stores.append((f", {name}", inputs.real_store(Path(data, name)), *sides))
    for name, store, size_px, input_px in stores:
        work, theirs = f"`TileDataModule`, {size_px} to {input_px} px{name}", (plain.webdataset_loader, store, input_px)
        default = warm(ours.loader, store, size_px, input_px, calls=3)
        yield Row(work, "tiles", default, "webdataset and PIL", warm(*theirs, calls=3))


def training(size: Inputs) -> Iterator[Row]:
    count, folder, store, script = 512, inputs.folders(600, 224), inputs.store(600, 224), "fp32 ImageFolder script"
    if not size.large:
        theirs = warm(plain.training, folder, count, 2)
        yield Row("`train`, ResNet-18, an epoch", "tiles", warm(ours.training, store, count, 3), script, theirs)
    else:
        sides = cold(5 * count, ours.training, store, count, 5), cold(5 * count, plain.training, folder, count, 5)
        yield Row("The same, five epochs from a cold process", "tiles", sides[0], script, sides[1])
        second, first = (warm(ours.head, inputs.store(4000, 224), 4000, after) for after in (True, False))
        yield Row("`train`, a second head on a frozen Swin-T", "tiles", second, "the first head", first)


def modules(size: Inputs) -> Iterator[Row]:
    for name, recipe, size_px, batch_size in (
        ("HierarchicalViT", "charm-malignancy", 1000, 4),
        ("ResNet50V2Transfer", "oligodendroglioma-resnet50v2", 1024, 4),
        ("EfficientNetClassifier", "grade-efficientnet", 1024, 4),
        ("ResNet18PatchClassifier", "brats-path-resnet18", 512, 4),
    ):
        stated = (recipe, inputs.store(100, size_px), batch_size * size.pick(1, 2), size.pick(4, 6))
        loading, held = (warm(ours.module, *stated, from_memory) for from_memory in (False, True))
        yield Row(f"`{name}`", "tiles", loading, "a batch in memory", held)


def tiles(size: Inputs) -> Iterator[Row]:
    count, model = size.pick(200, 2000), inputs.converted(inputs.kather_model(USUAL))
    folder, shards = inputs.folders(count, 224), inputs.shards(count, 224)
    for work, function, source in (
        ("`predict`, a folder", "predict", folder),
        ("`predict`, shards", "predict", shards),
        ("`embed`, a folder", "embed", folder),
        ("`model.predict`, arrays", "model.predict", folder),
        ("`model.embed`, arrays", "model.embed", folder),
    ):
        theirs = warm(plain.timm_loop, source, 224, "arrays" in work, calls=size.calls)
        yield Row(work, "tiles", warm(ours.tiles, model, function, source, count, calls=size.calls), TIMM, theirs)
    count = size.pick(200, 1000)
    entrant, shards = inputs.converted(inputs.model(TileSpec(512, input_px=256))), inputs.shards(count, 512)
    entry = warm(ours.tiles, entrant, "submit", shards, count, calls=size.calls)
    yield Row(
        "`brats.submit`, 512 to 256 px", "tiles", entry, TIMM, warm(plain.timm_loop, shards, 256, calls=size.calls)
    )
    if not size.large:
        folder = inputs.folders(20, 150)
        paths, theirs = sorted(folder.glob("*/*.jpg")), cold(1, plain.timm_loop, folder, 150, False, 1)
        fresh = inputs.kather_model(TileSpec(150, 0.5, input_px=152))  # A size that no other row converts.
        for work, path in (("`load` and one tile, the first time ever", paths[0]), ("`load` and one tile", paths[1])):
            yield Row(work, "tile", cold(1, ours.one_tile, fresh, path), "torch, timm and one pass", theirs)


def results(size: Inputs) -> Iterator[Row]:
    for count in size.pick([100_000], [1_000_000, 2_000_000]):
        yield Row(
            "Scores and report",
            "tiles",
            warm(ours.report, count),
            "scikit-learn, extrapolated",
            warm(plain.bootstrap, count),
        )
