"""The cross-validated likelihood of a multinomial logistic regression."""

import numpy as np

from kcef_graph._common.types import Array

_FOLDS, _STEPS, _PENALTY = 5, 30, 1.0


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def held_out_labels(design: Array, labels: Array) -> float:
    """The summed log-probability of each label, under a fit to the other folds."""
    count, levels = len(labels), labels.max() + 1
    rows, fold = np.arange(count), np.empty(count, dtype=np.intp)
    # Folds that share each level evenly add no noise of their own to the comparison.
    fold[np.argsort(labels, kind="stable")] = rows % _FOLDS
    training = fold != np.arange(_FOLDS)[:, None]
    targets = labels == np.arange(levels)[:, None, None]
    offset = np.log((targets & training).sum(axis=2, keepdims=True) + 0.5)
    design = np.column_stack([np.ones(count), design])

    def probabilities(weights: Array) -> Array:
        return _softmax(offset + (weights @ design.T).reshape(levels, _FOLDS, count))

    # Böhning's bound on the Hessian holds for every fold and step, so one inverse serves all.
    inverse = np.linalg.inv(design.T @ design / 2 + _PENALTY * np.eye(design.shape[1]))
    weights = ahead = np.zeros((levels * _FOLDS, design.shape[1]))
    for step in range(_STEPS):
        errors = ((targets - probabilities(ahead)) * training).reshape(-1, count)
        moved = ahead + (errors @ design - _PENALTY * ahead) @ inverse
        weights, ahead = moved, moved + step / (step + 3) * (moved - weights)
    return float(np.log(probabilities(weights)[labels, fold, rows] + 1e-12).sum())
