"""Fitted scikit-learn estimators as plain arrays, in three forms: layers, trees and a kernel.

A stored object would name types to build and hand its node indices to C code unchecked, and would load only in the
release of scikit-learn that wrote it. Arrays do none of that. Every form returns logits, or a regression's value.
"""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from zoo.errors import ZooError

Arrays = Mapping[str, np.ndarray]

# Log-odds per unit of an SVM's margin: a case on the margin gets 0.88. The task's temperature refines it.
MARGIN_SLOPE = 2.0
# A forest's unanimous vote is no proof, and its logarithm must be finite.
LEAST_VOTE = 1e-3


def to_arrays(estimator: Any) -> tuple[str, dict[str, np.ndarray]]:
    """Return the form of a fitted estimator, and its arrays."""
    from sklearn import ensemble, linear_model, neural_network, svm

    if isinstance(estimator, ensemble.RandomForestClassifier | ensemble.ExtraTreesClassifier):
        trees = [tree.tree_ for tree in estimator.estimators_]
        return "forest", _joined(trees, [tree.value[:, 0] / len(trees) for tree in trees])
    if isinstance(estimator, ensemble.RandomForestRegressor | ensemble.ExtraTreesRegressor):
        trees = [tree.tree_ for tree in estimator.estimators_]
        return "trees", _joined(trees, [tree.value[:, 0] / len(trees) for tree in trees]) | {"bias": np.zeros(1)}
    if isinstance(estimator, ensemble.GradientBoostingClassifier) and estimator.loss == "log_loss":
        stages, width = estimator.estimators_.shape
        trees = [tree.tree_ for tree in estimator.estimators_.ravel()]
        steps = np.tile(np.eye(width), (stages, 1)) * estimator.learning_rate
        arrays = _joined(trees, [tree.value[:, 0] * step for tree, step in zip(trees, steps, strict=True)])
        origin = np.zeros((1, estimator.n_features_in_))
        return "trees", arrays | {"bias": estimator.decision_function(origin).ravel() - _leaves(arrays, origin)[0]}
    if isinstance(estimator, neural_network.MLPClassifier | neural_network.MLPRegressor):
        if estimator.activation == "relu":
            weights = {f"weight{i}": weight for i, weight in enumerate(estimator.coefs_)}
            return "layers", weights | {f"bias{i}": bias for i, bias in enumerate(estimator.intercepts_)}
    elif isinstance(estimator, svm.SVC) and estimator.kernel == "rbf":
        return "kernel", _pairwise(estimator)
    elif isinstance(
        estimator, linear_model.LogisticRegression | linear_model.Ridge | svm.LinearSVC | svm.LinearSVR
    ) or (isinstance(estimator, svm.SVR) and estimator.kernel == "linear"):
        return "layers", {"weight0": np.atleast_2d(estimator.coef_).T, "bias0": np.atleast_1d(estimator.intercept_)}
    raise ZooError(
        f"{estimator} cannot be saved. Use a random forest, a gradient-boosting classifier, a ReLU network, an RBF "
        "SVC, LogisticRegression, Ridge, LinearSVC, LinearSVR or a linear SVR."
    )


def _joined(trees: list[Any], values: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Number all trees' nodes in one run. A leaf is its own child."""
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = np.concatenate([np.stack([tree.children_left, tree.children_right], 1) for tree in trees])
    offsets = np.repeat(roots, [tree.node_count for tree in trees])[:, None]
    return {
        "roots": roots,
        "children": np.where(children < 0, np.arange(len(children))[:, None], children + offsets),
        "feature": np.concatenate([tree.feature for tree in trees]).clip(0),
        "threshold": np.concatenate([tree.threshold for tree in trees]),
        "value": np.concatenate(values),
    }


def _pairwise(svc: Any) -> dict[str, np.ndarray]:
    """Unpack libsvm's coefficients to a column per pair of classes, positive for the pair's first."""
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    pairs = np.array(list(combinations(range(len(svc.classes_)), 2)))
    columns = [svc.dual_coef_[j - 1] * (owner == i) + svc.dual_coef_[i] * (owner == j) for i, j in pairs]
    sign = -1 if len(pairs) == 1 else 1  # scikit-learn turns a binary SVM towards its second class.
    return {
        "vectors": svc.support_vectors_,
        "gamma": np.array([svc._gamma]),  # The only place where gamma="scale" is resolved.
        "pairs": pairs,
        "weight": sign * np.stack(columns, 1),
        "bias": sign * svc.intercept_,
    }


def _leaves(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32)  # As the trees saw them when they were grown.
    rows = np.arange(len(values))[:, None]
    nodes = np.tile(arrays["roots"], (len(values), 1))
    while True:
        right = values[rows, arrays["feature"][nodes]] > arrays["threshold"][nodes]
        below = arrays["children"][nodes, right.view(np.uint8)]
        if (below < nodes).any():
            raise ZooError("The model's trees hold a loop. Fit or download the model again.")
        if (below == nodes).all():
            return arrays["value"][nodes].sum(1)
        nodes = below


def _layers(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    for i in range(sum(name.startswith("weight") for name in arrays)):
        values = (np.maximum(values, 0) if i else values) @ arrays[f"weight{i}"] + arrays[f"bias{i}"]
    return values


def _kernel(arrays: Arrays, values: np.ndarray) -> np.ndarray:
    """Couple the pairs' margins: a class's probability is in proportion to 1 / (1 + the odds of each rival)."""
    vectors = arrays["vectors"]
    squares = (values**2).sum(1)[:, None] + (vectors**2).sum(1) - 2 * values @ vectors.T
    margins = MARGIN_SLOPE * (np.exp(-arrays["gamma"] * squares.clip(0)) @ arrays["weight"] + arrays["bias"])
    against = np.zeros((len(values), len(np.unique(arrays["pairs"]))))
    for (first, second), margin in zip(arrays["pairs"], margins.T, strict=True):
        against[:, first] = np.logaddexp(against[:, first], -margin)
        against[:, second] = np.logaddexp(against[:, second], margin)
    return -against


FORMS: dict[str, Callable[[Arrays, np.ndarray], np.ndarray]] = {
    "layers": _layers,
    "kernel": _kernel,
    "trees": lambda arrays, values: _leaves(arrays, values) + arrays["bias"],
    "forest": lambda arrays, values: np.log(_leaves(arrays, values) + LEAST_VOTE),
}
