"""One DDP rank: `python -m zoo.training.worker RUN`. Standard input is a line to the parent, for any failure."""

import os
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from zoo.errors import ZooError
from zoo.files import writing_in
from zoo.orphans import stop_after

CAUSE_FIRST_S = 10


def main(run: Path) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and stops every rank.
    stop_after(lambda: os.read(0, 1))  # The line closes however the parent ends.
    from zoo.training.failures import RankLost
    from zoo.training.fitting import fit_unfinished
    from zoo.training.plan import Plan

    try:
        with writing_in(run):
            fit_unfinished(Plan.load(run))
        return 0
    except RankLost as error:
        time.sleep(CAUSE_FIRST_S)  # The parent should hear from the rank that went.
        failure: Exception = error
    except (ZooError, OSError) as error:
        failure = error
    except Exception:  # noqa: BLE001  (reported once by the parent, instead of by every rank)
        failure = RuntimeError(f"Rank {os.environ['RANK']} failed:\n{traceback.format_exc()}")
    Connection(os.dup(0)).send(failure)
    return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
