"""From a cohort's columns to each task's classes and truth."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from zoo.data.cohort import cohort_column, has_ids
from zoo.data.join import RESERVED
from zoo.data.levels import check_agreement, find_level
from zoo.data.tables import NO_NUMBER, TEXT, numbers
from zoo.data.values import UNKNOWN_LIKE, Reading, class_key, distinct, how_to, plain, recoded
from zoo.data.who import MARKERS, RULES
from zoo.errors import ZooError, listing, suggestion
from zoo.progress import say
from zoo.spec import ColumnSpec, LabelSpec, Task

Where = Mapping[str, Sequence[str]]

MAX_CLASSES = 200


class NoLabels(ZooError):
    """The cohort lacks what a task reads, which is no error for an optional task."""


def resolve_labels(
    frame: pd.DataFrame,
    tasks: Mapping[str, LabelSpec],
    columns: Mapping[str, ColumnSpec] | None = None,
    where: Where | None = None,
) -> tuple[tuple[Task, ...], pd.DataFrame]:
    """Return the tasks, and the rows that pass `where`, under their own index, with `truth.<task>` for each.

    The columns that `columns` maps are there too, under the recipe's names for them.
    """
    cohort = _Cohort(frame, columns or {}, tasks, where or {}).with_ids()
    frame = cohort.frame
    if where:
        cohort = replace(cohort, frame=frame[cohort.passing(where, announce=True)])
    resolved, truths, lacking = [], {}, []
    for name, spec in tasks.items():
        try:
            truth, sources = cohort.truth(name, spec)
            classes = () if spec.regression else tuple(truth.cat.categories)
            if not spec.regression and truth.nunique() < 2:
                raise NoLabels(
                    f"{cohort.origin}: task {name} needs two classes or more, and has only {distinct(truth)}."
                )
        except NoLabels as error:
            if not spec.optional:
                raise
            lacking.append(error)
            say(f"Leaving out the task {name}: {cohort.origin} has too few labels for it.")
            continue
        resolved.append(Task(name, classes, find_level(cohort.frame, name, spec, truth, sources)))
        truths[resolved[-1].truth] = truth
    if lacking and not resolved:
        raise ZooError(f"None of the tasks {listing(tasks)} has labels. {lacking[0]}")
    mapped = {
        name: cohort.read(name).values
        for name, spec in cohort.columns.items()
        if spec.column or has_ids(cohort.frame, cohort_column(frame, name) or name)
    }
    return tuple(resolved), cohort.frame.assign(**mapped, **truths)


def truth_for(
    frame: pd.DataFrame,
    tasks: Sequence[Task],
    specs: Mapping[str, LabelSpec] | None = None,
    columns: Mapping[str, ColumnSpec] | None = None,
) -> pd.DataFrame:
    """Return `frame` with `truth.<task>` for each of a model's tasks that it has labels for.

    `specs` and `columns` may have been written for another table, so a column under the task's own name serves too.
    """
    stated = {}
    for task in tasks:
        spec = (specs or {}).get(task.name) or LabelSpec(derive=task.name if task.name in RULES else None)
        column = _fitted(frame, task.name, spec).column
        stated[task.name] = replace(spec, column=column, classes=task.classes, regression=not task.classes)
    cohort = _Cohort(frame, {name: _fitted(frame, name, spec) for name, spec in (columns or {}).items()}, stated, {})
    cohort, truths = cohort.with_ids(), {}
    for task in tasks:
        try:
            truths[task.truth], _ = cohort.truth(task.name, stated[task.name])
        except NoLabels:
            continue
        check_agreement(cohort.frame, task.name, truths[task.truth], task.level)
    return cohort.frame.assign(**truths)


def with_ids(frame: pd.DataFrame, columns: Mapping[str, ColumnSpec]) -> pd.DataFrame:
    """Return the cohort with its ids as a recipe's `columns` maps them."""
    return _Cohort(frame, columns, {}, {}).with_ids().frame


def read_column(frame: pd.DataFrame, name: str, columns: Mapping[str, ColumnSpec]) -> Reading:
    """Return a column that is no label through a recipe's `columns`, as leniently as `truth_for`; else `NoLabels`."""
    return _Cohort(frame, {name: _fitted(frame, name, columns.get(name, ColumnSpec()))}, {}, {}).read(name)


def _fitted(frame: pd.DataFrame, name: str, spec: ColumnSpec) -> ColumnSpec:
    return spec if cohort_column(frame, spec.column or name) else replace(spec, column=None)


@dataclass(frozen=True)
class _Cohort:
    """A frame seen through a recipe's `columns`."""

    frame: pd.DataFrame
    columns: Mapping[str, ColumnSpec]
    tasks: Mapping[str, LabelSpec]
    where: Where

    @property
    def origin(self) -> str:
        return self.frame.attrs.get("origin", "The table")

    def with_ids(self) -> "_Cohort":
        """Apply `columns` to the ids first, since each task's level rests on them."""
        stated = [name for name in ("slide", "patient", "site") if name in self.columns]
        ids = {
            name: self.read(name).values.astype(TEXT)
            for name in stated
            if self.columns[name].column or has_ids(self.frame, name)
        }
        rest = {name: spec for name, spec in self.columns.items() if name not in stated}
        return replace(self, frame=self.frame.assign(**ids), columns=rest)

    def read(self, name: str, key: str | None = None) -> Reading:
        """Return the column that the recipe calls `name`. `key` is the recipe's entry to mend, if not in `columns`."""
        spec = self.columns.get(name, ColumnSpec())
        key = key if key and name not in self.columns else f"columns.{name}"
        if (heading := cohort_column(self.frame, spec.column or name)) is None or not has_ids(self.frame, heading):
            theirs = [str(c) for c in self.frame.columns if c not in RESERVED and has_ids(self.frame, c)]
            raise NoLabels(
                f"{self.origin} has no values in a column named {spec.column or name}. "
                f"{suggestion(spec.column or name, theirs)} Give a table that has it with --table, or name your own "
                f"column for it. {how_to(key, {'column': 'HEADING'})}"
            )
        # What the recipe itself calls this column's values needs no mapping.
        readers = [task for own, task in self.tasks.items() if (task.column or own) == name]
        classes = [value for task in readers for value in (*task.classes, *task.values)]
        filters = (self.where, *(task.where for task in self.tasks.values()))
        wanted = [value for where in filters for value in where.get(name, ())]
        known, marker = {class_key(value) for value in classes + wanted}, MARKERS.get(name)

        def accepts(value: str) -> bool:
            spelt = marker is not None and marker.knows(value)
            return spelt or class_key(value) in known or _among_numbers(value, spec)

        reading = Reading(self.frame[heading], spec, key, self.origin)
        return reading.mapped(accepts, marker.choices if marker else classes)

    def passing(self, where: Where, announce: bool = False) -> np.ndarray:
        passes = np.ones(len(self.frame), bool)
        for name, allowed in where.items():
            reading, keys = self.read(name), {class_key(value) for value in allowed}
            if (marker := MARKERS.get(name)) and keys <= set(marker.choices):
                # Otherwise a table that wrote II for some rows and 2 for others would lose the former in silence.
                reading.check(marker.knows, marker.choices)
                reading = replace(reading, values=recoded(reading.values, marker.canonical))
            held = distinct(reading.values)
            passes &= reading.values.isin([value for value in held if class_key(value) in keys]).to_numpy()
            if not passes.any():
                raise NoLabels(
                    f"{self.origin}: no row is left once {name} must be {' or '.join(allowed)}. The column holds "
                    f"{listing(held)}. Change `where`, or map your values. "
                    + how_to(reading.key, {"values": dict.fromkeys(held[:20], "CHOICE")})
                )
            if announce and (others := [value for value in held if class_key(value) not in keys]):
                say(f"Keeping the rows whose {name} is {' or '.join(allowed)}, not {listing(others)}.")
        return passes

    def truth(self, name: str, spec: LabelSpec) -> tuple[pd.Series, list[str]]:
        """Return a task's labels, and the headings of the columns that they came from."""
        if spec.where:
            inside = self.passing(spec.where)
            truth, sources = replace(self, frame=self.frame[inside]).truth(name, replace(spec, where={}))
            return _spread(truth, inside, self.frame.index), sources
        reading, sources = self._unmapped(name, spec)
        derived = RULES[spec.derive].classes if spec.derive in RULES and not spec.values else ()
        stated = spec.classes or spec.cut_classes or derived
        names = {class_key(value): value for value in stated}
        own = replace(reading, spec=spec, key=f"tasks.{name}")
        if marker := MARKERS.get(spec.column or name):  # WT is wildtype and G4 is 4, where the task speaks of those.
            spoken = {*names, *map(class_key, (*spec.values, *spec.unknown))}
            usual = {value: marker.canonical(value) for value in distinct(own.values) if class_key(value) not in spoken}
            own = replace(own, values=recoded(own.values, lambda v: usual[v] if usual.get(v) in spoken else v))
        own = own.mapped(lambda value: spec.regression or bool(spec.cuts) or class_key(value) in names, stated)
        if own.values.isna().all():
            raise NoLabels(f"{self.origin} has no labels for the task {name} in {listing(sources)}.")
        if spec.regression:
            return numbers(own.values, self.origin), sources
        if spec.cuts:
            own = replace(own, values=_cut(own, spec))
        if stated:
            own.check(lambda value: class_key(value) in names, stated)
        else:
            stated = _classes(own, marker.choices if marker else self.frame.attrs.get("classes", ()))
            names = {class_key(value): value for value in stated}
        return recoded(own.values, lambda value: names[class_key(value)], stated), sources

    def _unmapped(self, name: str, spec: LabelSpec) -> tuple[Reading, list[str]]:
        if spec.derive is not None and spec.derive not in RULES:
            raise ZooError(f"tasks.{name}.derive: there is no rule {spec.derive}. {suggestion(spec.derive, RULES)}")
        # A table that states the diagnosis, and not the markers, is taken at its word.
        needs = RULES[spec.derive].needs if spec.derive else ()
        headings = [cohort_column(self.frame, self.columns.get(need, ColumnSpec()).column or need) for need in needs]
        if spec.derive is None or spec.column or (cohort_column(self.frame, name) and not all(headings)):
            reading = self.read(spec.column or name, f"tasks.{name}")
            return reading, [str(reading.values.name)]
        facts, sources = {}, []
        for marker_name in needs:
            reading, marker = self.read(marker_name), MARKERS[marker_name]
            reading.check(marker.knows, marker.choices)
            answers = pd.array([*map(marker.read, reading.values.cat.categories), None], dtype="boolean")
            facts[marker_name] = pd.Series(answers[reading.values.cat.codes.to_numpy()], index=self.frame.index)
            sources.append(str(reading.values.name))
        return Reading(RULES[spec.derive].apply(facts).rename(name), spec, f"tasks.{name}", self.origin), sources


def _spread(values: pd.Series, inside: np.ndarray, index: pd.Index) -> pd.Series:
    return pd.Series(values.array.take(np.where(inside, np.cumsum(inside) - 1, -1), allow_fill=True), index=index)


def _cut(reading: Reading, spec: LabelSpec) -> pd.Series:
    values, starts = numbers(reading.values, reading.origin), sorted(spec.cuts.values())
    if values.min() < starts[0]:
        raise ZooError(
            f"{reading.origin}: column {values.name} holds {values.min():g}, below the lowest cut, {starts[0]:g}. "
            f"If it means no label, say so. {how_to(reading.key, {'unknown': [f'{values.min():g}']})}"
        )
    return pd.cut(values, [*starts, np.inf], right=False, labels=spec.cut_classes)


def _among_numbers(value: str, spec: ColumnSpec) -> bool:
    """A map such as {">89": 90} mends the odd cells of a column of numbers, and need not list the rest."""
    number = re.compile(r"[-+]?\d*[.,]?\d+").fullmatch
    plain_cell = bool(number(value)) or value.lower() in NO_NUMBER
    return plain_cell and all(number(new) and not number(old) for old, new in spec.values.items())


def _classes(reading: Reading, order: Sequence[str]) -> tuple[str, ...]:
    """Return the classes found, each in its commonest spelling: in the source's order, else sorted with 2 before 10."""
    counts = reading.values.value_counts().sort_index().sort_values(kind="stable")
    found = {class_key(value): plain(value) for value in counts.index}
    if len(found) > MAX_CLASSES:
        raise ZooError(
            f"{reading.origin}: column {reading.values.name} has {len(found):,} distinct values, past the limit of "
            f"{MAX_CLASSES} classes. If they are measurements, say so. {how_to(reading.key, {'regression': 'true'})}"
        )
    if blanks := [name for name in found.values() if UNKNOWN_LIKE.fullmatch(name)]:
        fix = how_to(reading.key, {"unknown": [*reading.spec.unknown, *blanks]})
        say(f"Taking {listing(blanks)} as a class of {reading.values.name}. If it means no label, say so. {fix}")
    if found.keys() <= set(map(class_key, order)):
        return tuple(name for name in order if class_key(name) in found)
    return tuple(
        found[key] for key in sorted(found, key=lambda key: re.sub(r"\d+", lambda m: m[0].zfill(12), key) + key)
    )
