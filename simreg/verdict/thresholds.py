"""Moving a model's threshold, which is adding one offset to each of its logits."""

from collections.abc import Iterator

import numpy as np

from simreg.data.logits import leads, probabilities
from simreg.verdict.answers import Answers

_MOST_CLASSES_MOVED = 4
_SWEEPS = 3


def at_rate(logits: np.ndarray, positive: int, rate: float) -> np.ndarray:
    """The offsets under which at most this fraction of the rows get the output `positive`."""
    # One more row than there are, so that the rate holds on average for new rows.
    return giving(logits, positive, max(int(rate * (len(logits) + 1)) - 1, 0))


def against_drift(before: np.ndarray, after: np.ndarray, sigmoids: bool) -> np.ndarray:
    """The offsets that take back what most rows near a threshold have moved, but not what only a few have."""
    both = np.stack([before, after]).astype(float)
    chances = probabilities(both, sigmoids)
    nearness = (chances * (1 - chances)).sum(axis=0) + 1e-12
    moves = both[0] - both[1]
    if not sigmoids:
        moves -= moves.mean(axis=1, keepdims=True)
    return np.quantile(moves, 0.5, axis=0, weights=nearness, method="inverted_cdf")


def as_often(rows: Answers) -> np.ndarray:
    """The offsets under which the baseline gives each answer as often as the model does."""
    wanted, offsets = _counts(rows.after), np.zeros(rows.before.shape[1])
    for output in _each_sweep(rows):
        offsets += giving(rows.before + offsets, output, wanted[output])
    return offsets


def directions(logits: np.ndarray) -> list[np.ndarray]:
    """The offsets that favour one of the commonest answers, or the others, enough to turn most rows."""
    size = np.quantile(leads(logits, sigmoids=False), 0.8)
    outputs = np.argsort(-_counts(logits), kind="stable")[
        : 1 if logits.shape[1] == 2 else _MOST_CLASSES_MOVED
    ]
    return [sign * size * (np.arange(logits.shape[1]) == output) for output in outputs for sign in (1, -1)]


def _each_sweep(rows: Answers) -> Iterator[int]:
    """The classes whose number of answers has changed most. Of two, one is enough."""
    changes = abs(_counts(rows.after) - _counts(rows.before))
    outputs = np.argsort(-changes, kind="stable")[:_MOST_CLASSES_MOVED].tolist()
    yield from outputs[:1] if len(changes) == 2 else outputs * _SWEEPS


def _counts(logits: np.ndarray) -> np.ndarray:
    return np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])


def giving(logits: np.ndarray, output: int, count: int) -> np.ndarray:
    """The offsets under which so many rows get this output; fewer, where rows tie at the threshold."""
    margins = np.sort(logits[:, output] - np.delete(logits, output, axis=1).max(axis=1))[::-1].astype(float)
    first_without = margins[count] if count < len(margins) else margins[-1] - 2
    last_with = margins[margins > first_without].min(initial=first_without + 2)
    return -(first_without + last_with) / 2 * (np.arange(logits.shape[1]) == output)
