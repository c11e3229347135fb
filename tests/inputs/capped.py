"""Read files under a cap on memory: `capped.py MEGABYTES FILE...` prints what became of each, as JSON."""

import json
import resource
import sys
from pathlib import Path

import openpyxl  # noqa: F401  (imported before the cap is set)
import psutil

from zoo.brats.rules import check
from zoo.data.layouts import class_map
from zoo.data.tables import read_table
from zoo.errors import ZooError
from zoo.recipe import read_settings
from zoo.slides.annotations import read_annotations
from zoo.slides.formats import open_file

# By the file's stem. Each returns how much it read.
READERS = {
    "table": lambda path: read_table(path).size,
    "predictions": lambda path: len(check(path, edition=2026)),
    "recipe": lambda path: len(read_settings(path)["where"]["patient"]),
    "class_map": lambda path: len(class_map(path.with_name("0.tar"), [])),
    "outlines": lambda path: len(read_annotations(path)),
    "image": lambda path: open_file(path).size // 3,
}


def outcome(path):
    try:
        return int(READERS[path.stem](path))
    except ZooError as error:
        return str(error)
    except MemoryError:
        return "out of memory"


if __name__ == "__main__":
    cap = psutil.Process().memory_info().data + int(sys.argv[1]) * 10**6
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    print(json.dumps([outcome(Path(path)) for path in sys.argv[2:]]))
