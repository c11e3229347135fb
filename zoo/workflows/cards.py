"""The project's model cards: `python -m zoo.workflows.cards model_cards`, which is what `make cards` runs."""

import re
import sys
from pathlib import Path

from zoo.errors import ZooError
from zoo.files import PathLike, shipped, write_text
from zoo.models.bundle import CARD, CONFIG, read_bundle
from zoo.models.catalogue import entries
from zoo.reports.cards import bundle_card, recipe_of
from zoo.reports.recipe_cards import recipe_card

SECTIONS = ("Data", "Departures from the paper", "Limits", "The paper's figures")


def cards(folder: PathLike, recipes: Path | None = None, checkpoints: Path | None = None) -> dict[Path, str]:
    """Return the text that each card should hold: one in `folder` for each recipe and bundle, and each bundle's own."""
    folder, recipes, checkpoints = Path(folder), recipes or shipped("recipes"), checkpoints or shipped("checkpoints")
    bundles = [read_bundle(config.parent) for config in sorted(checkpoints.glob(f"*/{CONFIG}"))]
    on_hub = {name: entry.summary for name, entry in entries().items() if entry.summary}
    texts = {}
    for recipe in sorted(recipes.glob("[!.]*.yaml")):
        trained = {name: "" for name, summary in on_hub.items() if summary.recipe == recipe.stem}
        for bundle in bundles:
            if recipe_of(bundle).get("name") == recipe.stem:
                trained[bundle.folder.name] = f"{bundle.folder.name}.md"
        texts[folder / f"{recipe.stem}.md"] = recipe_card(recipe, notes=_notes(recipes, recipe.stem), trained=trained)
    for bundle in bundles:
        name, notes = bundle.folder.name, _notes(recipes, recipe_of(bundle).get("name", ""))
        limits = re.search(r"^## Limits\n.*?(?=^## |\Z)", notes, re.DOTALL | re.MULTILINE)
        text = bundle_card(
            bundle, name=name, load_as=_load_as(bundle.folder), notes=limits[0].strip() if limits else ""
        )
        texts[folder / f"{name}.md"] = texts[bundle.folder / CARD] = text
    return texts


def _notes(recipes: Path, name: str) -> str:
    """Notes that open with `extends: other` add their sections to the like-named ones of `notes/other.md`."""
    path = recipes / "notes" / f"{name}.md"
    text = path.read_text(encoding="utf-8").strip() if path.is_file() else ""
    if not (extends := re.match(r"extends: (\S+)", text)):
        return text
    if not (base := _notes(recipes, extends[1])):
        raise ZooError(f"{path} extends {extends[1]}, which has no notes. Correct the name.")
    sections = dict.fromkeys(SECTIONS, "")
    for heading, body in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", f"{base}\n{text}", re.DOTALL | re.MULTILINE):
        before, body = sections.get(heading, ""), body.replace(extends[0], "").strip()
        one_list = before.startswith("- ") and body.startswith("- ")
        sections[heading] = (before + ("\n" if one_list else "\n\n") + body).strip()
    return "\n\n".join(f"## {heading}\n\n{body}" for heading, body in sections.items() if body)


def _load_as(bundle: Path) -> str:
    """Return a bundle's catalogue name, or its place in the checkout where the package does not hold it."""
    entry = entries().get(bundle.name)
    return bundle.name if entry and not entry.unpackaged else f"{bundle.parent.name}/{bundle.name}"


if __name__ == "__main__":
    try:
        for path, text in cards(sys.argv[1] if sys.argv[1:] else "model_cards").items():
            write_text(path, text)
    except ZooError as error:
        sys.exit(str(error))
