"""Finding, reading and overriding recipes."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError

from zoo.errors import ZooError, suggestion
from zoo.files import PathLike, shipped, write_text
from zoo.spec.recipe import BaseRecipe, Recipe

AnyRecipe = TypeVar("AnyRecipe", bound=BaseRecipe)
Parsed = TypeVar("Parsed")

MAX_RECIPE_BYTES = 250_000
MAX_DEPTH = 32  # Of nested values, and of recipes that extend each other.
# Arguments of other people's classes: no field's type says how to read them.
FREE_FORM = (("model",), ("trainer",), ("data", "augment"))
# Taken as typed, since a colon or a hash in them is no YAML.
PROSE = ("description", "credit", "column")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class TextLoader(yaml.SafeLoader):
    """Keeps every scalar but null as text, so that the classes `no`, `2` and `007` survive; field types do the rest."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"))] for first in ("~", "n", "")
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # Nested aliases grow exponentially.
            raise yaml.YAMLError("aliases (*name) are not supported; write the value out, or use extends")
        if self.depth == MAX_DEPTH:
            raise yaml.YAMLError(f"it is past the limit of {MAX_DEPTH} levels of nesting")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):  # PyYAML would keep the last in silence.
            [(key, _)] = Counter(key.value for key, _ in node.value).most_common(1)
            raise yaml.YAMLError(f"the key {key} is given twice; merge the two")
        return mapping


def recipe_names() -> list[str]:
    return sorted(path.stem for path in shipped("recipes").glob("[!.]*.yaml"))


def load_recipe(source: PathLike | Recipe, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe for `zoo train`, by name or path. `overrides` has dotted keys; text values are read as YAML."""
    return load_as(Recipe, source, overrides)


def load_as(
    schema: type[AnyRecipe], source: PathLike | AnyRecipe, overrides: Mapping[str, Any] | None = None
) -> AnyRecipe:
    settings = as_plain(source) if isinstance(source, BaseRecipe) else read_settings(source)
    origin = f"Recipe {source.name if isinstance(source, BaseRecipe) else source}"
    if (command := settings.get("command", "train")) != schema.command:
        raise ZooError(f"{origin} is for zoo {command}, not zoo {schema.command}.")
    for key, value in (overrides or {}).items():
        *parents, leaf = key.split(".")
        section = settings
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[leaf] = parse_yaml(value, f"--{key}") if isinstance(value, str) and leaf not in PROSE else value
    for *parents, leaf in FREE_FORM:
        section = settings.get(parents[0]) if parents else settings  # type: ignore[assignment]
        if isinstance(section, dict) and leaf in section:
            section[leaf] = _typed(section[leaf])
    if isinstance(tasks := settings.get("tasks"), dict):  # `name:` alone is a task with nothing to state.
        settings["tasks"] = {name: task or {} for name, task in tasks.items()}
    return validated(schema, settings, origin)


def read_settings(source: PathLike, _seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a recipe's keys, laid over those of the recipe that it `extends`."""
    beside = _seen[-1].parent if _seen else Path()
    path = next((p for p in (beside / source, shipped("recipes") / f"{source}.yaml") if p.is_file()), None)
    if path is None:
        raise ZooError(f"There is no recipe or file named {source}. {suggestion(str(source), recipe_names())}")
    if path.resolve() in _seen:
        raise ZooError(f"{path} extends itself. Remove one of the extends lines.")
    if len(_seen) == MAX_DEPTH:
        raise ZooError(f"{_seen[0]} is past the limit of {MAX_DEPTH} recipes that extend each other. Merge some.")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise ZooError(f"{path} is past the limit of 250 kB for a recipe. Is it the right file?")
    settings = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(settings, dict):
        raise ZooError(f"{path} is not a recipe: it should hold YAML lines such as 'extends: resnet18'.")
    base = {}
    if "extends" in settings:
        base = read_settings(str(settings.pop("extends")).replace("\\", "/"), (*_seen, path.resolve()))
    if isinstance(settings.get("tasks"), dict) and isinstance(base.get("tasks"), dict):
        # Naming tasks chooses them; each keeps what the base says of it.
        base["tasks"] = {name: task for name, task in base["tasks"].items() if name in settings["tasks"]}
        settings["tasks"] = {name: task or {} for name, task in settings["tasks"].items()}
    return _merged(base, {"name": path.stem} | settings)


def validated(schema: type[Parsed], settings: Any, origin: str) -> Parsed:
    """Build a dataclass from plain values, with one message for all that is wrong with them."""
    try:
        return TypeAdapter(schema).validate_python(settings)
    except ValidationError as error:
        raise ZooError(f"{origin}: " + " ".join(_explain(schema, problem) for problem in error.errors())) from error


def as_plain(spec: Any) -> dict[str, Any]:
    """Return a dataclass as JSON's types."""
    return TypeAdapter(type(spec)).dump_python(spec, mode="json")


def write_recipe(path: Path, recipe: BaseRecipe) -> None:
    """Write every key, so that the file alone repeats a run."""
    write_text(path, yaml.safe_dump(as_plain(recipe), sort_keys=False, allow_unicode=True))


def _explain(schema: type, problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "unexpected_keyword_argument":
        return f"{key}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
    section: Any = schema
    for part in problem["loc"][:-1]:
        if dataclasses.is_dataclass(section):
            section = next(field.type for field in dataclasses.fields(section) if field.name == part)
        else:
            section = section.__args__[-1 if section.__origin__ is dict else 0]
        if type(None) in getattr(section, "__args__", ()):
            section = section.__args__[0]
    return f"unknown key {key}. {suggestion(str(problem['loc'][-1]), (f.name for f in dataclasses.fields(section)))}"


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, TextLoader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # All but the first come from !!tags.
        raise ZooError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _merged(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    both = {k: _merged(base[k], v) for k, v in top.items() if isinstance(v, dict) and isinstance(base.get(k), dict)}
    return base | top | both


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value
