"""Moving a model's threshold, which is adding one offset to each of its logits."""

from collections.abc import Iterator

import numpy as np

from simreg.verdict.answers import Answers

_MOST_CLASSES_MOVED = 4
_SWEEPS = 3
_STEPS = 50


def at_rate(logits: np.ndarray, positive: int, rate: float) -> np.ndarray:
    """The offsets under which at most this share of the rows get the output `positive`."""
    # One more row than there are, so that the rate holds on average for new rows.
    return _giving(logits, positive, max(int(rate * (len(logits) + 1)) - 1, 0))


def as_often(rows: Answers) -> np.ndarray:
    """The offsets under which the baseline gives each answer as often as the model does."""
    wanted, offsets = _counts(rows.after), np.zeros(rows.before.shape[1])
    for output in _each_sweep(rows):
        offsets += _giving(rows.before + offsets, output, wanted[output])
    return offsets


def best(rows: Answers, metric: str) -> np.ndarray:
    """The offsets under which the baseline scores highest on these very rows, one class at a time."""
    offsets = np.zeros(rows.before.shape[1])
    for output in _each_sweep(rows):
        logits = rows.before + offsets
        now = _counts(logits)[output]
        # Evenly over all rows, and more finely around the present count, which may be a rare class's.
        counts = np.append(np.linspace(0, len(rows), _STEPS), now * np.geomspace(1 / 3, 3, _STEPS))
        moves = [0 * offsets, *(_giving(logits, output, each) for each in np.unique(counts.astype(int)))]
        offsets += max(moves, key=lambda move: rows.score(logits + move, metric))
    return offsets


def _each_sweep(rows: Answers) -> Iterator[int]:
    """The classes whose share of the answers has changed most. Of two, one is enough."""
    changes = abs(_counts(rows.after) - _counts(rows.before))
    outputs = np.argsort(-changes, kind="stable")[:_MOST_CLASSES_MOVED].tolist()
    yield from outputs[:1] if len(changes) == 2 else outputs * _SWEEPS


def _counts(logits: np.ndarray) -> np.ndarray:
    return np.bincount(logits.argmax(axis=1), minlength=logits.shape[1])


def _giving(logits: np.ndarray, output: int, count: int) -> np.ndarray:
    """The offsets under which so many rows get this output; fewer, where rows tie at the threshold."""
    leads = np.sort(logits[:, output] - np.delete(logits, output, axis=1).max(axis=1))[::-1].astype(float)
    first_without = leads[count] if count < len(leads) else leads[-1] - 2
    last_with = leads[leads > first_without].min(initial=first_without + 2)
    return -(first_without + last_with) / 2 * (np.arange(logits.shape[1]) == output)
