"""Time every command and public function, on a small and a large input, against a peer or a stated baseline.

    python -m benchmarks.speed                       # everything but scale
    python -m benchmarks.speed slides tiling --sizes small
    python -m benchmarks.speed scale                 # memory from 100,000 to 2 million tiles

Needs Linux and an idle machine. Peers are installed under .peers/ on first use, and drawn inputs are kept there.
"""

import argparse
import os
import tempfile
from functools import cache, partial
from pathlib import Path

from benchmarks.speed import cases, commands, scale
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.machine import describe
from benchmarks.speed.timing import Failed, Row, Timing, measure
from zoo.parallel import cores
from zoo.progress import say

GROUPS = {
    group.__name__: group
    for group in (
        *(cases.slides, cases.tiling, cases.loader, cases.training, cases.modules, cases.tiles, cases.results),
        *(commands.core, commands.brats, commands.grade, commands.ihc, scale.scale),
    )
}


def line(row: Row, ours: Timing, theirs: Timing) -> str:
    """The ratio is of rates, since two tools may find different numbers of tiles. Above 1, zoo is faster."""
    cells = [row.work, f"{ours.count:,} {row.unit}", f"{ours.seconds:.2f}", f"{ours.peak_mb:,.0f}", row.against]
    cells += [f"{theirs.seconds:.2f}", f"{theirs.peak_mb:,.0f}", f"{ours.rate / theirs.rate:.2f}"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--sizes", nargs="+", choices=("small", "large"), default=["small", "large"])
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="only rows whose work or baseline has one of these"
    )
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    if (load := os.getloadavg()[0]) > cores() / 4:
        say(f"The load is {load:.1f}. Other work slows torch's threads more than zoo's, and inflates its lead.")
    print(f"{describe()}\n\n| Work | Input | s | Peak MB | Against | s | Peak MB | Ratio |")
    print("|---|---|--:|--:|---|--:|--:|--:|")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"  # Each run starts with nothing converted.
        timed = cache(partial(measure, scratch=Path(scratch)))  # Rows may share a side.
        for name in args.groups or [name for name in GROUPS if name != "scale"]:
            for size in args.sizes:
                for row in GROUPS[name](Inputs(size == "large", Path(scratch, size))):
                    try:
                        if any(text in f"{row.work} {row.against}" for text in args.only):
                            print(line(row, timed(row.ours), timed(row.theirs)), flush=True)
                    except Failed as error:
                        say(str(error))
                        failed.append(row.work)
    if failed:
        raise SystemExit(f"No result for {', '.join(failed)}: see above.")


if __name__ == "__main__":
    main()
