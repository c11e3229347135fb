import numpy as np
import pytest
import torch
from sklearn import metrics

from zoo.spec import Task
from zoo.training.losses import TaskLoss
from zoo.training.metrics import TaskMetrics

TASK = Task("t", ("a", "b", "c"))
LABELS = np.array([0, 0, 0, 0, 1, 1, 2])
LOGITS = torch.randn(7, 3, generator=torch.Generator().manual_seed(0))


def mean_loss(name):
    loss = TaskLoss(TASK, name, 0.0)
    loss.adapt(LABELS.astype(float))
    return float(loss(LOGITS, torch.tensor(LABELS).float()).mean())


def test_the_weighted_loss_is_torchs_with_inverse_frequencies():
    expected = torch.nn.functional.cross_entropy(LOGITS, torch.tensor(LABELS), weight=1 / torch.tensor([4.0, 2, 1]))
    assert mean_loss("weighted") == pytest.approx(float(expected))


def test_the_focal_loss_follows_cui_et_al_with_the_training_sets_counts():
    right = LOGITS.softmax(1).numpy()[np.arange(7), LABELS]
    weights = ((1 - 0.9999) / (1 - 0.9999 ** np.array([4, 2, 1])))[LABELS]
    assert mean_loss("class_balanced_focal") == pytest.approx(np.average(-(1 - right) * np.log(right), weights=weights))


def test_running_scores_leave_out_absent_classes_padding_and_missing_labels():
    truth = np.array([0, 0, 0, 1, 1, np.nan, 2])
    valid = torch.tensor([True] * 6 + [False])
    running, probabilities = TaskMetrics(TASK, ranked=True), LOGITS.softmax(1)
    running.update(probabilities, torch.tensor(truth), torch.arange(7.0), valid)
    scores, known = running.finish(), probabilities[:5].numpy()
    assert scores["loss"] == 2
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.recall_score(truth[:5], known.argmax(1), labels=[0, 1], average="macro")
    )
    assert scores["auroc"] == pytest.approx(
        np.mean([metrics.roc_auc_score(truth[:5] == k, known[:, k]) for k in (0, 1)])
    )
    assert running.finish() == {}
