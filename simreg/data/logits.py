"""What a classifier's logits say. The last axis has its outputs, each a yes or no if it has `sigmoids`."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logsumexp


def log_odds(logits: np.ndarray, sigmoids: bool = False) -> np.ndarray:
    """Of each output against all the others. Unlike probabilities, they still move where a model is sure."""
    logits = logits.astype(float)
    if sigmoids:
        return logits
    is_top = np.arange(logits.shape[-1]) == logits.argmax(axis=-1, keepdims=True)
    total, runners_up = (
        logsumexp(each, axis=-1, keepdims=True) for each in (logits, np.where(is_top, -np.inf, logits))
    )
    # Taking the top output off the total would lose all digits.
    others = total + np.log1p(-np.exp(np.where(is_top, -np.inf, logits - total)))
    return logits - np.where(is_top, runners_up, others)


def probabilities(logits: np.ndarray, sigmoids: bool) -> np.ndarray:
    return expit(log_odds(logits, sigmoids))


def decisions(logits: np.ndarray, sigmoids: bool) -> np.ndarray:
    """Each output's yes or no, or else the one likeliest class."""
    return logits > 0 if sigmoids else logits.argmax(axis=-1, keepdims=True)


def leads(logits: np.ndarray, sigmoids: bool) -> np.ndarray:
    """How far each row is from another answer."""
    return abs(logits).min(axis=1) if sigmoids else np.ptp(np.sort(logits)[:, -2:], axis=1)


def no_and_yes(logits: np.ndarray) -> np.ndarray:
    """Each sigmoid as the logits of two classes, on a further axis."""
    return np.stack([np.zeros_like(logits), logits], axis=-1)


def spelt_answers(logits: np.ndarray, labels: Sequence[str], sigmoids: bool) -> list[str]:
    """The likeliest class. With sigmoids, the outputs above 0.5, or 0 or 1 where there is just one."""
    names = np.array(labels, object)
    return [
        ", ".join(names[row]) if len(names) > 1 else str(int(row[0])) for row in decisions(logits, sigmoids)
    ]
