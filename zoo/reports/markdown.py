"""Markdown templates in which every value is plain text unless it is marked as `Markdown`."""

import re
from functools import cache
from typing import Any

import jinja2
import pandas as pd

from zoo.reports.page import cell

# An underscore between two letters is inert, and column names are full of them.
ACTIVE = re.compile(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)")


class Markdown(str):
    """Text that is already Markdown."""


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values).rstrip() + "\n"


def escaped(value: Any) -> Markdown:
    """Return a value as one line that Markdown shows as it is."""
    if isinstance(value, Markdown):
        return value
    text = ACTIVE.sub(r"\\\g<0>", " ".join(str(value).split()))
    return Markdown(re.sub(r"^(\d+)([.)] )", r"\1\\\2", text))


def fenced(code: str, language: str = "") -> Markdown:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return Markdown(f"{fence}{language}\n{code}\n{fence}")


def table(frame: pd.DataFrame) -> Markdown:
    """Return a table whose cells are written as on a page, with an estimate's interval in brackets."""
    cells = [map(cell, row) for row in frame.itertuples(index=False, name=None)]
    rows = [[escaped(f"{text} ({spread})" if spread else text) for text, spread in row] for row in cells]
    lines = [[escaped(name) for name in frame.columns], [Markdown("---")] * frame.shape[1], *rows]
    return Markdown("\n".join(f"| {' | '.join(line)} |" for line in lines))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("zoo.reports"), finalize=escaped, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"fenced": fenced, "table": table, "markdown": Markdown}
    return templates
