"""`zoo export`."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.inference.export.contract import check_exportable, left_out
from zoo.models.catalogue import locate
from zoo.models.stored import StoredModel
from zoo.progress import say


@dataclass(frozen=True)
class Exported:
    """`difference` is the largest from the fp32 path on a few trial tiles. `notes` say what a user must still do."""

    path: Path
    difference: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(
            [f"Wrote {self.path}. On trial tiles it is within {self.difference:.0e} of fp32.", *self.notes]
        )


def export(model: PathLike, out: PathLike, *, wsinfer: bool = False, task: str | None = None) -> Exported:
    """Write a model as the ONNX file `out`, or with `wsinfer`, one `task` of it as a folder that WSInfer loads."""
    path = Path(out)
    if wsinfer == (path.suffix.lower() == ".onnx"):
        raise ZooError(f"--out is a .onnx file, or with --wsinfer a folder; {path} does not fit. Change one of them.")
    if task is not None and not wsinfer:
        raise ZooError("An ONNX file holds every task. Leave out --task, or add --wsinfer.")
    stored = StoredModel.open(locate(model))
    check_exportable(stored.config)
    notes = [f"Left out: {part}." for part in left_out(stored, attention=not wsinfer)]
    if wsinfer:
        from zoo.inference.export.wsinfer import SCRIPT, SETTINGS, chosen_task, write_wsinfer

        difference = write_wsinfer(stored, path, chosen_task(stored.config, task))
        options = ["--model-path", str(path / SCRIPT), "--config", str(path / SETTINGS)]
        options += ["--patch-overlap-ratio", str(stored.config.tile.overlap)] * bool(stored.config.tile.overlap)
        notes.append(f"Run it with: wsinfer run --wsi-dir SLIDES --results-dir RESULTS {shlex.join(options)}")
    else:
        from zoo.inference.export.onnx import write_onnx

        say(f"Converting {stored.config.architecture.name} to ONNX.")
        difference = write_onnx(stored, path)
        side = stored.config.tile.input_px
        notes.append(
            f"It takes uint8 RGB shaped (batch, {side}, {side}, 3). Its metadata says how to cut and pool tiles."
        )
    return Exported(path, difference, tuple(notes))
