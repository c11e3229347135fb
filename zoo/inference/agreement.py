"""int8 checks itself against fp32 on a sample of each input, before it predicts the rest."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.errors import ZooError
from zoo.inference.staining import spread
from zoo.parallel import ordered_map
from zoo.progress import say
from zoo.spec import Task

if TYPE_CHECKING:
    from zoo.inference.predictor import Predictor

# fp32 is four times slower, so the larger sample is taken only where the first shows a difference.
SAMPLES = (64, 384)
MOST_CHANGED = 0.03  # Rounded up, since any input may hold one tile on a boundary.
# Labels can hold while probabilities drift, and pooled results rest on the probabilities.
MOST_SHIFT = 0.05

# From the tiles' positions in their input, to the pixels and stainings of those that can be read.
Reader = Callable[[np.ndarray], tuple[Any, list[Any]]]


class Disagreement(ZooError):
    """The input is sound, and so are any earlier results for it."""


def check_int8(model: "Predictor", count: int, read: Reader, what: str) -> None:
    """Refuse `what`, an input of `count` tiles, if int8 answers it otherwise than fp32. Other precisions pass."""
    if model.precision != "int8" or not count:
        return

    def both(positions: np.ndarray) -> list[np.ndarray]:
        pixels, stainings = read(positions)
        return [model.encode(pixels, stainings, exact=exact) for exact in (False, True)]

    for size in SAMPLES:
        sample = spread(np.arange(count), size)
        jobs = np.array_split(sample, -(-len(sample) // model.job_tiles))
        pairs: Iterable[Any] = zip(*ordered_map(both, jobs, model.threads), strict=True)
        fast, exact = (model.answer(np.concatenate(parts, axis=1)).columns for parts in pairs)
        if not (tiles := len(exact[model.tasks[0].name])):
            return
        gaps = {task.name: differences(task, fast, exact) for task in model.tasks}
        if size >= count or not any(changed or shift > MOST_SHIFT for changed, shift in gaps.values()):
            break
    for name, (changed, shift) in gaps.items():
        if changed > math.ceil(MOST_CHANGED * tiles) or shift > MOST_SHIFT:
            moved = f", and moves the probabilities by {shift:.3f} on average" if shift else ""
            raise Disagreement(
                f"int8 disagrees with fp32 on {what}: it changes {name} for {changed} of {tiles} sampled tiles{moved}. "
                f"The limits are {MOST_CHANGED:.0%} and {MOST_SHIFT}. Use the default precision."
            )
    agreed = tiles - max(changed for changed, _ in gaps.values())
    say(f"int8 agrees with fp32 on {agreed} of {tiles} tiles sampled from {what}.")


def differences(task: Task, fast: dict[str, Any], exact: dict[str, Any]) -> tuple[int, float]:
    """Return how many answers changed, and the mean share of probability that moved to other classes.

    A value has changed if it moved by more than a tenth of the values' spread and a hundredth of itself together.
    """
    ours, theirs = (np.column_stack([columns[name] for name in task.columns]) for columns in (fast, exact))
    if not task.classes:
        return int((~np.isclose(ours, theirs, rtol=0.01, atol=0.1 * theirs.std())).sum()), 0.0
    return int((fast[task.name] != exact[task.name]).sum()), float(np.abs(ours - theirs).sum(axis=1).mean() / 2)
