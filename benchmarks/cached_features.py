"""What the cache of a frozen backbone's features saves: a first head, which embeds the store, against a second.

    python benchmarks/cached_features.py STORE [--table TABLE] [--recipe kather2016-swin]

Each is a whole `zoo.train` call on one split, with scoring and the report, in one process with an empty cache.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from machine import describe

import zoo

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--table")
    parser.add_argument("--recipe", default="kather2016-swin")
    args, train, seconds = parser.parse_args(), zoo.train, []
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for seed in (0, 1):
            start = time.perf_counter()
            overrides = {"split.folds": 0, "final": "ensemble", "seed": seed}
            train(args.recipe, args.store, f"{scratch}/run-{seed}", table=args.table, overrides=overrides)
            seconds.append(time.perf_counter() - start)
    print(f"{describe()}\nFirst head {seconds[0]:.1f} s, second {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.1f}x")
