"""Lymphoma subtyping from immunohistochemistry: `fit` a region classifier, `score` slides, apply the `hans` rule."""

import importlib
from typing import Any

# Imported on first use: `hans` needs no image library, and `score` no Lightning.
_HOMES = {"fit": "fitting", "score": "scoring", "hans": "subtyping"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo.ihc' has no attribute {name!r}")
    return getattr(importlib.import_module(f"zoo.ihc.{_HOMES[name]}"), name)
