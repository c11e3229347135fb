"""The figures of docs/ihc.md: python benchmarks/ihc.py {real,shares,cohort} OUT

`real` reads $ZOO_TEST_DATA. The other parts draw their own slides.
"""

import argparse
import os
from itertools import product
from pathlib import Path

import pandas as pd

import zoo
from zoo.evaluation.wording import estimate_text
from zoo.ihc.outlines import MARKED_POSITIVE, read_mask
from zoo.synthetic.ihc import Staining, make_ihc_cohort, make_ihc_slide

DEEPLIIF_MPP = 0.25


def real(out: Path) -> None:
    """DeepLIIF's four tiles, each left out in turn. Regions of 15 microns hold about one cell."""
    tiles = Path(os.environ["ZOO_TEST_DATA"]) / "ihc"
    slides = zoo.ihc.score(tiles, out / "scores", mpp=DEEPLIIF_MPP).slides
    masks = [read_mask(tiles / f"{name}.mask.png", (512, 512)) for name in slides["slide"]]
    slides["mask_percent"] = [100 * (mask == MARKED_POSITIVE).sum() / (mask > 0).sum() for mask in masks]
    print(slides[["slide", "mask_percent", "mean_dab_percent", "positive_regions", "regions"]].round(1))
    for size_um in (60, 15):
        fitted = zoo.ihc.fit(tiles, out / f"fit-{size_um}", mpp=DEEPLIIF_MPP, overrides={"regions.size_um": size_um})
        confusion = fitted.metrics["tasks"]["staining"]["levels"]["tile"]["confusion"]
        print(f"\n{size_um} microns: {fitted.summary()}\nConfusion: {confusion}")
        print("Nothing fitted:", {name: estimate_text(value) for name, value in fitted.metrics["unfitted"].items()})


def cohort(out: Path) -> None:
    print(zoo.ihc.fit(make_ihc_cohort(out / "cohort", patients=40), out / "run").summary())


def shares(out: Path) -> None:
    """Planted shares under stains paler and darker than the cohort's, whose model is used if `cohort` has run."""
    planted = {}
    looks = product((0, 0.1, 0.3, 0.6, 1), (0.3, 0.8, 1.6), (False, True))
    for seed, (share, counterstain, membranous) in enumerate(looks, 1000):
        staining = Staining(
            glass=(225, 222, 215) if seed % 4 < 2 else (245,) * 3, counterstain=counterstain, membranous=membranous
        )
        planted[str(seed)] = 100 * make_ihc_slide(out / "shares" / f"{seed}.svs", share, staining=staining, seed=seed)
    for model in [None] + [out / "run"] * (out / "run").is_dir():
        result = zoo.ihc.score(out / "shares", out / f"shares-{bool(model)}", model=model)
        found, truth = result.slides.set_index("slide")["percent_positive"], pd.Series(planted)
        error = (found - truth).abs()
        print(f"{result.method}: mean error {error.mean():.2f} points, worst {error.max():.2f}, on {len(error)} slides")
        print(f"  highest score of a negative slide: {found[truth == 0].max():.2f}%")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, cohort, shares)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    parts[args.part](args.out)
