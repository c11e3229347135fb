"""Run one side of a comparison, perhaps in a peer's environment. `timing.warm` starts it.

The work returns how many things it did, or those and their seconds where it keeps its own time.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    module, function, arguments, calls = sys.argv[1:]
    work, results = getattr(importlib.import_module(module), function)(*json.loads(arguments)), []
    for _ in range(int(calls)):
        start = time.perf_counter()
        done = work()
        results.append(done if isinstance(done, tuple) else (done, time.perf_counter() - start))
    Path(os.environ["RESULT"]).write_text(json.dumps(min(results, key=lambda result: result[1])))
