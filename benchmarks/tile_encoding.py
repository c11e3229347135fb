"""How often does a stored tile get another label than the same tile read from its slide?

    python benchmarks/tile_encoding.py "$ZOO_TEST_DATA"

The model is a logistic head for Kather's eight classes on ImageNet ResNet-18, at 150 px in fp32. The slide is skin, so
many of its tiles lie near a boundary between classes: a hard case.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression

from zoo.images import decode, encode_tile, resize
from zoo.slides.reader import open_slide
from zoo.slides.tiling import plan_tiles
from zoo.spec import TileSpec

INPUT_PX, TILES = 150, 600
# A tile's side, the overlap that gives enough tiles, and the JPEG qualities to try beside PNG.
CASES = ((150, 0.7, (90, 100)), (300, 0.85, (90,)), (668, 0.94, (90,)))


def main(data: Path) -> None:
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
    mean, spread = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    @torch.no_grad()
    def features(tiles: Sequence[np.ndarray]) -> np.ndarray:
        batches = torch.from_numpy(np.stack(tiles)).split(16)
        return torch.cat([network(((batch / 255 - mean) / spread).permute(0, 3, 1, 2)) for batch in batches]).numpy()

    paths = sorted(data.glob("kather2016/tiles/*/*.jpg"))[::6]
    head = LogisticRegression(C=0.1, max_iter=500)
    head.fit(features([decode(path.read_bytes()) for path in paths]), [path.parent.name for path in paths])
    with open_slide(data / "slides/cmu-1-small-region.svs") as slide:
        for size_px, overlap, qualities in CASES:
            plan = plan_tiles(slide, TileSpec(size_px, 0.5, overlap), cap=TILES, keep_blurred=True)
            direct = head.predict(features([tile for block in plan.blocks for tile in plan.read(block, INPUT_PX)[1]]))
            for suffix, quality in ((".png", 0), *((".jpg", quality) for quality in qualities)):
                files = [encode_tile(tile, suffix, quality) for block in plan.blocks for tile in plan.read(block)[1]]
                stored = head.predict(features([resize(decode(file, INPUT_PX), INPUT_PX) for file in files]))
                print(
                    f"{size_px} px {suffix} {quality or ''}: {(stored == direct).sum()} of {len(direct)} labels agree, "
                    f"{np.mean([len(file) for file in files]) / 1000:.0f} kB a tile"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
