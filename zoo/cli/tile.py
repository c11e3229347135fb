import argparse
import sys

from zoo.cli.options import import_shard_writer


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="a cohort table with each slide's path")
    parser.add_argument("--out", required=True, metavar="STORE", help="the store to make, resume or add to")
    parser.add_argument("--like", metavar="RECIPE_OR_MODEL", help="cut the tiles that this recipe or model takes")
    parser.add_argument("--mpp", type=float, metavar="M", help="the tiles' microns per pixel (0.5 is 20x)")
    parser.add_argument("--size", type=int, metavar="PX", help="the tiles' side")
    parser.add_argument("--overlap", type=float, metavar="F", help="the share of a tile that the next one covers")
    parser.add_argument("--cap", type=int, metavar="N", help="keep at most this many tiles of a slide, at random")
    parser.add_argument("--seed", type=int, default=0, help="of the cap's draw")
    parser.add_argument(
        "--encoding", choices=("png", "jpg"), help="default: png, or jpg for tiles that the network shrinks fourfold"
    )
    parser.add_argument("--prune", action="store_true", help="remove the store's slides that the table does not list")


def run(args: argparse.Namespace) -> int:
    from zoo.workflows.tile import tile

    import_shard_writer()
    tiled = tile(**{key: value for key, value in vars(args).items() if key != "command"})
    print(tiled)
    if tiled.failed:
        print(
            f"zoo tile: slides that failed: {len(tiled.failed):,}", *tiled.failed.values(), sep="\n  ", file=sys.stderr
        )
    return 1 if tiled.failed else 0
