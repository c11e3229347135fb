"""Glioma grading from nuclei, texture and Ki-67: measure `features`, `fit` a grader, `predict` with reasons."""

import importlib
from typing import Any

# Imported on first use: measuring needs no scikit-learn, and fitting no slide reader.
_HOMES = {"features": "measuring", "fit": "fitting", "predict": "grading"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
