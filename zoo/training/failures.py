"""What goes wrong inside `Trainer.fit`, in words that a user can act on."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from zoo.errors import ZooError, causes

RESUME_ADVICE = (
    "The same command resumes the run. If memory ran out, lower --data.workers, or start a new run with a lower "
    "--data.device_batch."
)
# Torch raises a plain RuntimeError for both, and for the first at whatever line is running.
WORKER_DIED = re.compile(r"DataLoader worker \(pid")
PEER_DIED = re.compile(r"gloo.*(Connection (closed|reset) by peer|Broken pipe)", re.DOTALL)


class RankLost(ZooError):
    """Another rank has gone. The cause is there, not here."""


def refused(error: Exception) -> ZooError:
    return ZooError(f"Lightning refused the trainer settings: {' '.join(str(error).split())}")


@contextmanager
def explained() -> Iterator[None]:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:  # Lightning's answer to Ctrl-C is to ignore the next one, and exit in silence.
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise error.__context__ from None
    except torch.OutOfMemoryError as error:
        raise ZooError("The GPU ran out of memory. Lower --data.device_batch; the batch stays the same.") from error
    except (MisconfigurationException, ValueError) as error:  # Some settings fail only once they meet the data.
        if isinstance(error, MisconfigurationException) or "val_check_interval" in str(error):
            raise refused(error) from error
        raise
    except RuntimeError as error:
        story = "\n".join(map(str, causes(error)))
        if WORKER_DIED.search(story):
            raise ZooError(f"A loader worker was killed. {RESUME_ADVICE}") from error
        if PEER_DIED.search(story):
            raise RankLost("Another rank has stopped: see its output. The same command resumes the run.") from error
        raise
