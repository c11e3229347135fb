"""Prediction tables with a known signal, for the tests of everything that reads one."""

import numpy as np
import pandas as pd

from zoo.predictions.decide import decide
from zoo.predictions.table import Marks, Predictions
from zoo.spec import Task

IDH = Task("idh", ("wildtype", "mutant"), "patient")
TISSUE = Task("tissue", ("tumour", "necrosis", "normal"))
TMB = Task("tmb", level="patient")


def made(tasks=(IDH,), patients=20, tiles=6, signal=1.5, seed=0, pooling="mean", **marks):
    """Two slides a patient and three sites. The labels are the same for every seed; the model's noise is not."""
    labels, noise = np.random.default_rng(12345), np.random.default_rng(seed)
    rows = np.arange(patients * tiles)
    patient = rows // tiles
    table = pd.DataFrame({"name": rows, "patient": patient, "slide": 2 * patient + rows % 2, "site": patient % 3})
    table = pd.DataFrame({name: f"{name}-" + column.astype(str) for name, column in table.items()})
    for task in tasks:
        owner = rows if task.level == "tile" else patient
        logits = noise.normal(size=(len(rows), task.outputs)) + noise.normal(size=(patients, task.outputs))[patient]
        if task.classes:
            truth = labels.permutation(owner.max() + 1)[owner] % task.outputs
            logits[rows, truth] += signal
            values = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
            table[task.truth] = pd.Categorical.from_codes(truth, task.classes)
        else:
            table[task.truth] = labels.normal(size=owner.max() + 1)[owner]
            values = logits + signal * table[[task.truth]].to_numpy()
        table[task.name] = decide(task, values)
        table[task.columns] = values
    return Predictions(table, tuple(tasks), pooling, "c0ffee", Marks(**marks))


def table_of(task, truth, values, **columns):
    """A table from labels and outputs; for a binary task, `values` may be the positive class's probability."""
    values = np.asarray(values, dtype=float)
    if task.kind == "binary" and values.ndim == 1:
        values = np.stack([1 - values, values], axis=1)
    values = values.reshape(len(truth), task.outputs)
    outputs = dict(zip(task.columns, values.T, strict=True))
    return pd.DataFrame({**columns, task.name: decide(task, values), **outputs, task.truth: truth})
