"""Logistic regression on frozen features, as the probe and the retrained classifier use it."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

# Variation below this share of the features' size is float32 rounding, which follows a batch's shape.
_ROUNDING = 1e-5
_MOST_ITERATIONS = 300


def fit_scaler(features: np.ndarray) -> StandardScaler:
    """Unit variance, but zero for a constant feature, such as any of the first token's embedding."""
    scaler = StandardScaler().fit(features)
    size = np.sqrt(np.mean(scaler.mean_**2 + scaler.var_))
    scaler.scale_[np.sqrt(scaler.var_) <= _ROUNDING * size] = np.inf
    return scaler


def new_classifier(width: int, spread: float) -> LogisticRegression:
    """`spread` is the prior's standard deviation of a logit, so it means the same at any width."""
    return LogisticRegression(C=spread**2 / width, max_iter=_MOST_ITERATIONS, warm_start=True)


def fit(classifier: LogisticRegression, features: np.ndarray, values: np.ndarray) -> LogisticRegression:
    # A fit that stops short is still a classifier, and is judged on rows that it has not seen.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return classifier.fit(features, values)
