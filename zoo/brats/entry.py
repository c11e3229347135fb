"""Writing predictions.csv: strictly where the entrant can mend things, and doggedly in the organisers' container."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from zoo.brats.editions import ID, PREDICTION, PREDICTIONS, Edition, find_edition
from zoo.brats.panel import Panel
from zoo.brats.patches import Patch, count_patches, find_files, read_patches
from zoo.brats.rules import Phase, check, has_pattern, require_pattern
from zoo.errors import ZooError
from zoo.files import PathLike, output_folder, replacing
from zoo.inference.engines import Precision
from zoo.inference.predictor import Predictor
from zoo.progress import progress, say


def submit(
    model: PathLike | Predictor,
    input: PathLike,
    out: PathLike,
    *,
    edition: str | int,
    also: Sequence[PathLike | Predictor] = (),
    order: str | Sequence[str] | None = None,
    tta: bool | None = None,
    phase: Phase = "validation",
    device: str = "auto",
    precision: Precision = "auto",
) -> Path:
    """Predict every patch at `input` with `model`, averaged with any in `also`, and return the checked predictions.csv.

    An unreadable patch, or an id that the organisers would reject, stops the entry and leaves no new file.
    """
    rules, patterned = find_edition(edition, order), has_pattern(phase)
    files = find_files(input, rules)

    def vetted(patches: Iterable[Patch]) -> Iterator[Patch]:
        for patch in patches:
            if patterned:
                require_pattern(patch.subject_id, patch, rules)
            yield patch

    panel = Panel([model, *also], rules, device=device, precision=precision, tta=tta)
    with output_folder(out, "brats submit", [PREDICTIONS]) as folder, replacing(folder / PREDICTIONS) as draft:
        with (
            _rows_to(draft) as rows,
            progress("Predicting patches", count_patches(files)) as advance,
            closing(panel.answer(vetted(read_patches(files, rules)))) as batches,
        ):
            for answers in batches:
                for _, cause in answers.failed:
                    raise ZooError(f"{cause} No entry was written. Download the patch again if it is damaged.")
                rows.writerows(zip(answers.ids, answers.labels, strict=True))
                advance(len(answers.ids))
        if problems := check(draft, edition=edition, phase=phase):
            causes = " ".join(problem.removeprefix(f"{draft}: ") for problem in problems)
            raise ZooError(f"{input} makes no valid entry. {causes} Name a folder that holds each patch once.")
    return folder / PREDICTIONS


def predict_unattended(panel: Panel, input: PathLike, file: Path, edition: Edition) -> None:
    """Write a row for every patch that can be named. An unreadable one gets the class predicted most often.

    Nobody can mend a test-phase run, so faults in the input are logged and passed over, and ids follow no pattern.
    """
    files = find_files(input, edition)
    say(f"Predicting on {', '.join(panel.devices)}.")
    counts: Counter[int] = Counter()
    written: set[str] = set()
    unreadable: dict[str, None] = {}
    with replacing(file) as draft, _rows_to(draft) as rows, progress("Predicting", count_patches(files)) as advance:
        patches = read_patches(files, edition, lambda error: say(f"Skipping the rest of a shard: {error}"))
        for answers in panel.answer(patches):
            for patch, cause in answers.failed:
                say(cause)
                unreadable[patch.subject_id] = None
            for subject_id, label in zip(answers.ids, answers.labels, strict=True):
                if subject_id in written:  # One repeated id would void the whole file.
                    say(f"{subject_id} occurs again; keeping its first prediction.")
                    continue
                written.add(subject_id)
                counts[label] += 1
                rows.writerow((subject_id, label))
            advance(len(answers.ids) + len(answers.failed))
        commonest = max(range(len(edition.classes)), key=counts.__getitem__)
        guessed = [subject_id for subject_id in unreadable if subject_id not in written]
        rows.writerows((subject_id, commonest) for subject_id in guessed)
    if guessed:
        say(f"Unreadable patches, given the commonest class, {edition.classes[commonest]}: {len(guessed):,}.")
    say(f"Wrote {len(written) + len(guessed):,} rows to {file}.")


@contextmanager
def _rows_to(path: Path) -> Iterator[Any]:
    """Ids are written as they are, with no guard against formulas: the organisers join on them."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow((ID, PREDICTION))
        yield rows
