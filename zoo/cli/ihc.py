"""zoo ihc fit | score | hans"""

import argparse
from pathlib import Path

from zoo.errors import ZooError

MOST_LINES = 30


def arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    fit = action("fit", "learn positive regions from outlines or masks, and thresholds from pathologists' calls")
    score = action("score", "find each slide's percentage of positive regions")
    for each in (fit, score):
        each.add_argument("inputs", nargs="+", metavar="INPUT", help="a cohort table, or slides, images or folders")
        each.add_argument("--out", required=True, metavar="DIR")
        each.add_argument("--mpp", type=float, help="microns per pixel, for files that state none")
    fit.add_argument("--recipe", default="dlbcl-hans", help="a name or a file; set any key as --split.folds 5")
    fit.add_argument("--reference", metavar="IMAGE", help="the slide or image whose counterstain all are matched to")
    fit.set_defaults(overrides={})
    score.add_argument("--model", help="a run of zoo ihc fit; with none, regions are called by DAB optical density")
    score.add_argument("--region-um", type=float, help="with no model: a region's width (default 60)")
    score.add_argument("--dab-density", type=float, help="with no model: a positive pixel's least DAB (default 0.2)")

    hans = action("hans", "call each patient GCB or non-GCB from CD10, BCL6 and MUM1")
    hans.add_argument("table", metavar="TABLE", help="a row for each patient, or the folder that zoo ihc score wrote")
    hans.add_argument("--out", required=True, metavar="FILE.csv")
    hans.add_argument("--truth", metavar="TABLE", help="the pathologists' subtypes, where TABLE lacks them")
    for flag, form, summary in (
        ("--threshold", "[MARKER=]PERCENT", "such as 30 or bcl6=30 (default: a fitted model's, else 13, 15 and 20)"),
        ("--column", "NAME=HEADING", "the table's heading for patient, cd10, bcl6, mum1 or subtype"),
        ("--unit", "[MARKER=]UNIT", "percent, fraction or call, for a column with no number above 1"),
    ):
        hans.add_argument(flag, action="extend", nargs="+", default=[], metavar=form, help=summary)


def run(args: argparse.Namespace) -> int:
    return {"fit": _fit, "score": _score, "hans": _hans}[args.action](args) or 0


def _fit(args: argparse.Namespace) -> None:
    from zoo.ihc.fitting import fit

    result = fit(
        args.inputs, args.out, recipe=args.recipe, mpp=args.mpp, reference=args.reference, overrides=args.overrides
    )
    print(f"{result.summary()}\nWrote {result.folder / 'model'} and {result.folder / 'report.html'}")


def _score(args: argparse.Namespace) -> int:
    from zoo.ihc.scoring import SCORED, score

    result = score(
        args.inputs, args.out, model=args.model, mpp=args.mpp, region_um=args.region_um, dab_density=args.dab_density
    )
    failed = result.failed.index
    print(f"Method: {result.method}" + ("." if args.model else ", with nothing fitted."))
    for row in result.slides.head(MOST_LINES).itertuples():
        found = (
            f"{row.percent_positive:.1f}% of {row.regions:,} regions positive" if row.status == SCORED else row.status
        )
        print(f"  {row.slide}: {found if row.Index not in failed else 'not scored'}")
    print(*result.marks.cautions, f"Wrote {result.folder / 'slides.csv'} and {result.folder / 'report.html'}", sep="\n")
    return int(len(failed) > 0)


def _hans(args: argparse.Namespace) -> None:
    from zoo.ihc.subtyping import hans

    try:
        thresholds = {name: float(text.removesuffix("%")) for name, text in _pairs(args.threshold).items()}
    except ValueError as error:
        raise ZooError("Give a threshold in percent, as --threshold 30 or --threshold bcl6=30.") from error
    if not all("=" in pair for pair in args.column):
        raise ZooError('Map a column as --column cd10="CD10 IHC".')
    result = hans(
        args.table,
        args.out,
        thresholds=thresholds,
        columns=_pairs(args.column),
        units=_pairs(args.unit),
        truth=args.truth,
    )
    page = f" and {Path(args.out).with_suffix('.agreement.html')}" if result.agreement else ""
    print(f"{result.summary()}\nWrote {args.out}{page}")


def _pairs(words: list[str]) -> dict[str, str]:
    """Read NAME=VALUE. A value alone is for each marker that is not named."""
    from zoo.ihc.rule import MARKERS

    shared = {marker: word for word in words if "=" not in word for marker in MARKERS}
    return shared | dict(word.split("=", 1) for word in words if "=" in word)
