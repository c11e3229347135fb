"""Frozen descriptions of tasks, tiles, labels, splits and recipes. Imports only the standard library."""

from zoo.spec.cohort import ColumnSpec, LabelSpec, SplitSpec
from zoo.spec.model import LEVELS, Level, Pooling, Spec, Task, TileSpec

__all__ = ["LEVELS", "ColumnSpec", "LabelSpec", "Level", "Pooling", "Spec", "SplitSpec", "Task", "TileSpec"]
