"""One or more models that answer together, in an edition's integers."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from zoo.brats.editions import Edition
from zoo.brats.patches import Patch
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.images import UnreadableImage
from zoo.inference.loading import as_predictor
from zoo.inference.predictor import Predictor
from zoo.parallel import batched, ordered_map
from zoo.progress import say
from zoo.spec import Task


@dataclass(frozen=True)
class Answers:
    """A batch's ids with their integers, and the patches that got none, each with a sentence on why."""

    ids: list[str]
    labels: list[int]
    failed: list[tuple[Patch, str]]


def patch_task(tasks: Sequence[Task], owner: str) -> Task:
    """Return the task that classifies patches: `label`, or else the only one with classes."""
    fitting = [task for task in tasks if task.name == "label" and task.classes] or [t for t in tasks if t.classes]
    if len(fitting) != 1:
        raise ZooError(
            f"{owner} has the tasks {listing(task.name for task in tasks)}. BraTS-Path needs one task with classes, "
            "or one named label. Train a brats-path recipe."
        )
    return fitting[0]


def warn_of_gaps(edition: Edition, answered: Iterable[int], synthetic: bool) -> None:
    """Say what would cost the entrant points without anything failing."""
    if never := sorted(set(range(len(edition.classes))) - set(answered)):
        say(f"No model has the classes {listing(edition.classes[at] for at in never)}, so no patch will get them.")
    if synthetic:
        say("A model was trained on synthetic data: this entry only tests the format.")
    if edition.unconfirmed:
        first = len(edition.classes) - len(edition.unconfirmed)
        order = ", ".join(f"{name}={number}" for number, name in enumerate(edition.unconfirmed, first))
        say(
            f"The order of the last three {edition.year} classes is unconfirmed. Using {order}, from one team's code. "
            f"Compare it with the challenge's page, and set another as --order {','.join(edition.unconfirmed[::-1])}."
        )


class Panel:
    """Each class's probability is the mean over the models that have that class, matched by name."""

    def __init__(self, models: Sequence[PathLike | Predictor], edition: Edition, **loading: Any) -> None:
        self._members: list[tuple[Predictor, Task, list[int]]] = []
        for name in models:
            model = as_predictor(name, **loading)
            model.refuse_int8("an entry")
            task = patch_task(model.tasks, str(name))
            self._members.append((model, task, edition.integers(task.classes, str(name))))
        answered = [integer for _, _, integers in self._members for integer in integers]
        self._voters = np.bincount(answered, minlength=len(edition.classes))
        self._sizes = sorted({model.tile.read_px for model, _, _ in self._members})
        self.devices = sorted({device for model, _, _ in self._members for device in model.devices})
        warn_of_gaps(edition, answered, any(model.marks.synthetic for model, _, _ in self._members))

    def answer(self, patches: Iterable[Patch]) -> Generator[Answers, None, None]:
        """Yield batches in order. Threads decode and predict a few at a time, so memory stays flat."""
        size = max(model.job_tiles for model, _, _ in self._members)
        batches = batched(patches, size)
        yield from ordered_map(self._answer, batches, max(model.threads for model, _, _ in self._members))

    def _answer(self, batch: list[Patch]) -> Answers:
        read, decoded, failed = [], [], []
        for patch in batch:
            try:  # Once for each size, so that a model sees the same pixels alone and in company.
                decoded.append({size: patch.pixels(size) for size in self._sizes})
                read.append(patch)
            except UnreadableImage as error:
                failed.append((patch, f"{patch} is unreadable: {error}."))
        total = np.zeros((len(read), len(self._voters)))
        for model, task, integers in self._members if read else ():
            columns = model.run([pixels[model.tile.read_px] for pixels in decoded]).columns
            total[:, integers] += np.column_stack([columns[name] for name in task.columns])
        finite = np.isfinite(total.sum(axis=1))
        failed += [(patch, f"{patch} overflows a model at this precision.") for patch in compress(read, ~finite)]
        labels = (total[finite] / np.maximum(self._voters, 1)).argmax(axis=1)
        return Answers([patch.subject_id for patch in compress(read, finite)], labels.tolist(), failed)
