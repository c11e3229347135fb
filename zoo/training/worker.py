"""One DDP rank: `python -m zoo.training.worker RUN NOTE`. The cause of a failure goes to NOTE, for the parent."""

import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from zoo.errors import ZooError


def _stop_with_parent() -> None:
    os.read(0, 1)  # The pipe closes however the parent ends.
    os._exit(1)


def main(run: Path, note: Path) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and stops every rank.
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    from zoo.training.fitting import fit_unfinished
    from zoo.training.plan import Plan
    from zoo.training.ranks import USER_ERROR

    try:
        fit_unfinished(Plan.load(run))
    except (ZooError, OSError) as error:
        note.write_text(str(error), encoding="utf-8")
        return USER_ERROR
    except Exception:  # noqa: BLE001  (reported once by the parent, instead of by every rank)
        note.write_text(traceback.format_exc(), encoding="utf-8")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
