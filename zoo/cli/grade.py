"""zoo grade features | fit | predict"""

import argparse

MOST_CASES = 30


def arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    features, fit, predict = (
        actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in (
            ("features", "measure the nuclei and texture of each case's densest regions"),
            ("fit", "select features, compare four models, and score the choice on held-out patients"),
            ("predict", "give each case a grade, probabilities and an explanation"),
        )
    )
    features.add_argument("inputs", nargs="+", metavar="INPUT", help="slides, images, folders, or a table of paths")
    fit.add_argument("source", metavar="FEATURES", help="the folder that zoo grade features wrote, or a table")
    predict.add_argument("model", metavar="MODEL", help="a run of zoo grade fit, or its model/")
    predict.add_argument("inputs", nargs="+", metavar="INPUT", help="slides or images, their features, or a table")
    for each in (features, fit, predict):
        each.add_argument("--out", required=True, metavar="DIR")
        each.add_argument("--table", help="the cohort table: patients, grades and Ki-67")
    for each in (features, predict):
        each.add_argument("--mpp", type=float, help="microns per pixel, for files that state none")
    for each in (fit, predict):
        each.add_argument("--ki67-unit", choices=("percent", "fraction"), help="for numbers that could be either")
    features.add_argument("--masks", action="store_true", help="write each region's nucleus labels and an overlay")
    features.add_argument("--tile-um", type=float, default=1280, help="a tile's width in microns (default 1280)")
    features.add_argument("--regions", type=int, default=5, help="how many tiles to measure for a case (default 5)")
    fit.add_argument("--recipe", default="morphometric-grading", help="a name or a file; set keys as --split.repeats 5")
    for each in (fit, predict):
        each.set_defaults(overrides={})


def run(args: argparse.Namespace) -> int:
    return {"features": _features, "fit": _fit, "predict": _predict}[args.action](args)


def _features(args: argparse.Namespace) -> int:
    from zoo.morphometry.measuring import OK, features

    options = {name: getattr(args, name) for name in ("table", "mpp", "masks", "tile_um", "regions")}
    result = features(args.inputs, args.out, **options)
    measured, nuclei = (result.table["status"] == OK).sum(), result.table["nuclei"].sum()
    print(f"Measured {measured:,} of {len(result.table):,} cases: {nuclei:,} nuclei.")
    print(f"Wrote {result.folder / 'features.csv'}")
    return int(bool(result.failed))


def _fit(args: argparse.Namespace) -> int:
    from zoo.morphometry.fit_report import summary
    from zoo.morphometry.fitting import fit

    overrides = args.overrides | ({"ki67_unit": args.ki67_unit} if args.ki67_unit else {})
    result = fit(args.source, args.out, table=args.table, recipe=args.recipe, overrides=overrides)
    print(f"{summary(result.metrics)}\nWrote {result.folder / 'model'} and {result.folder / 'report.html'}")
    return 0


def _predict(args: argparse.Namespace) -> int:
    from zoo.morphometry.grading import predict

    overrides = args.overrides | ({"ki67_unit": args.ki67_unit} if args.ki67_unit else {})
    result = predict(args.model, args.inputs, args.out, table=args.table, mpp=args.mpp, overrides=overrides)
    for row in result.table.head(MOST_CASES).to_dict("records"):
        chance = row.get(f"grade.{row['grade']}")
        print(f"  {row['name']}: " + (row["status"] if chance is None else f"grade {row['grade']} ({chance:.2f})"))
    print(*result.marks.cautions, f"Wrote {result.folder / 'grades.csv'} and {result.folder / 'report.html'}", sep="\n")
    return int((result.table["status"] == "failed").any())
