"""Reading one column of a user's table as a recipe means it, and saying how to mend the recipe where that fails."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zoo.data.join import CONFLICT
from zoo.errors import ZooError, listing
from zoo.spec import ColumnSpec

# What tables write for no value. It is a class like any other until a recipe says otherwise: NA may be one.
UNKNOWN_LIKE = re.compile(r"n/?a|nan|null|unknown|not (available|reported|done|tested)|\[.*\]|\?|-+", re.IGNORECASE)


def class_key(value: object) -> str:
    """Return a class name as it is compared: in any letter case, and with 2.0 as 2 (but 007 not as 7)."""
    return plain(value).casefold()


def plain(value: object) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFC", str(value)).split()))


def distinct(values: pd.Series) -> list[str]:
    return sorted(map(str, values.dropna().unique()))


def recoded(values: pd.Series, new: Callable[[str], str | None], order: Sequence[str] | None = None) -> pd.Series:
    """Return a categorical with `new` applied once to each distinct value, however many rows there are."""
    codes, olds = pd.factorize(values)
    news = [new(str(old)) for old in olds]
    categories = pd.Index(sorted({name for name in news if name is not None}) if order is None else order, dtype="str")
    positions = {name: position for position, name in enumerate(categories)}
    lookup = np.array([*(positions.get(name, -1) for name in news), -1])
    return pd.Series(pd.Categorical.from_codes(lookup[codes], categories), index=values.index, name=values.name)


@dataclass(frozen=True)
class Reading:
    """A column on its way to a label. `key` is where a recipe states `spec`: `tasks.idh` or `columns.grade`."""

    values: pd.Series
    spec: ColumnSpec
    key: str
    origin: str

    def mapped(self, accepts: Callable[[str], bool], choices: Sequence[str]) -> "Reading":
        """Apply the spec's `values` and `unknown`. Where it has `values`, `accepts` must take any other."""
        unknown = {class_key(value) for value in self.spec.unknown}
        targets = {class_key(new): new for new in self.spec.values.values()}
        mapping = targets | {class_key(old): new for old, new in self.spec.values.items()}
        if conflicts := [value.removeprefix(CONFLICT) for value in distinct(self.values) if value.startswith(CONFLICT)]:
            raise ZooError(
                f"{self.origin} gives conflicting values of {self.values.name}: {listing(conflicts, 3)}. "
                "Correct or remove the wrong rows."
            )
        if mapping:
            known = list(dict.fromkeys(choices or targets.values()))
            self.check(lambda value: class_key(value) in unknown | mapping.keys() or accepts(value), known)

        def new(value: str) -> str | None:
            return None if class_key(value) in unknown else mapping.get(class_key(value), value)

        return replace(self, values=recoded(self.values, new))

    def check(self, accepts: Callable[[str], bool], choices: Sequence[str]) -> None:
        """Refuse values that are not accepted, with the recipe lines and the flags that would take them."""
        if not (strange := [value for value in distinct(self.values) if not accepts(value)]):
            return
        blanks = [value for value in strange if UNKNOWN_LIKE.fullmatch(value)]
        fix: dict[str, object] = {}
        if others := [value for value in strange if value not in blanks][:20]:
            fix["values"] = self.spec.values | dict.fromkeys(others, "CHOICE")
        if blanks:
            fix["unknown"] = [*self.spec.unknown, *blanks]
        hint = " (a value that means no label goes under unknown)" if others else ""
        raise ZooError(
            f"{self.origin}: column {self.values.name} holds {listing(strange)}, but the choices for "
            f"{self.key.partition('.')[2]} are {listing(choices, 30)}. Say what each means{hint}. "
            + how_to(self.key, fix)
        )


def how_to(key: str, settings: dict[str, object]) -> str:
    """Show settings under a two-part recipe key, as YAML and as flags."""
    import yaml

    from zoo.recipe import TextLoader

    class Dumper(yaml.SafeDumper):
        # So that 2 and no need no quotes.
        yaml_implicit_resolvers = TextLoader.yaml_implicit_resolvers

    def flow(value: object) -> str:
        text = yaml.dump([value], Dumper=Dumper, default_flow_style=True, width=10_000, allow_unicode=True)
        return text.strip()[1:-1]

    section, _, name = key.partition(".")
    lines = "".join(f"      {setting}: {flow(value)}\n" for setting, value in settings.items())
    flags = shlex.join(word for setting, value in settings.items() for word in (f"--{key}.{setting}", flow(value)))
    return f"In the recipe:\n  {section}:\n    {flow(name)}:\n{lines}Or on the command line: {flags}"
