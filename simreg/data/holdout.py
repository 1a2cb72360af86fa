"""A training set with its evaluation sets, which may be held out from its own rows."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from simreg.data.examples import Examples
from simreg.data.labels import labels_to_tell_apart, training_ids
from simreg.data.multi_label import check_outputs, read_any_labels
from simreg.data.source import DataSource, Holdout
from simreg.data.words import text_hashes
from simreg.errors import InputError
from simreg.support.wording import count_of, excerpt

_MOST_TEXTS_HELD_OUT = 2000


def read_sets(
    train: DataSource,
    evals: Mapping[str, DataSource | Holdout],
    *,
    keep: Sequence[str] = (),
    as_written: bool = False,
) -> tuple[Examples, dict[str, Examples]]:
    """`keep` is the reader's, and so is `as_written`, which is for the evaluation sets."""
    examples = read_any_labels(train, default_split="train", keep=keep)
    holdouts = {name: each for name, each in evals.items() if isinstance(each, Holdout)}
    if not examples.outputs:
        labels_to_tell_apart(examples)
    examples, held = hold_out(examples, holdouts)
    if examples.outputs:
        check_outputs(examples)
    return examples, {
        name: held[name]
        if isinstance(each, Holdout)
        else read_any_labels(each, examples, keep=keep, as_written=as_written, classes=examples.label_names)
        for name, each in evals.items()
    }


def hold_out(examples: Examples, holdouts: Mapping[str, Holdout]) -> tuple[Examples, dict[str, Examples]]:
    """The rows that are left to train on, and each named share. Every share is of all the rows."""
    if not holdouts:
        return examples, {}
    labels, free = training_ids(examples), np.ones(len(examples), bool)
    totals = np.bincount(labels)
    smallest = min(each.holdout for each in holdouts.values()) * len(examples)
    bundles = _bundles(examples, most_rows=max(smallest / 10, 3))
    parts = {}
    for name, holdout in sorted(holdouts.items()):
        taken = _draw(bundles, labels, free, np.rint(totals * holdout.holdout), holdout.seed)
        free &= ~taken
        for side, rows, remedy in ((f"'{name}'", taken, "Raise"), ("training", free, "Lower")):
            label = next(iter(np.setdiff1d(labels, labels[rows])), None)
            # Of several labels, a rare combination need not be on both sides.
            if label is not None and not (examples.outputs and rows.any()):
                raise InputError(
                    f"A holdout of {holdout.holdout:g} leaves {side} no row of the class "
                    f"'{excerpt(examples.label_names[label])}', which has {count_of(totals[label], 'row')} "
                    f"in {examples.name}; rows that repeat a text stay on one side. {remedy} the share, or "
                    "add rows of that class."
                )
        parts[name] = examples.take(np.flatnonzero(taken), f"{examples.name} (held out as {name})", notes=())
    note = f"held out {count_of(int((~free).sum()), 'row')} for {' and '.join(holdouts)}"
    return examples.take(np.flatnonzero(free), notes=(*examples.notes, note)), parts


def hold_out_texts(texts: Examples, holdout: Holdout, name: str) -> tuple[Examples, Examples]:
    """The rest, and the share without its labels."""
    hashes = text_hashes(map(" ".join, texts.texts()), holdout.seed)
    distinct = np.unique(hashes)
    is_held = np.isin(hashes, distinct[: min(round(holdout.holdout * len(distinct)), _MOST_TEXTS_HELD_OUT)])
    if not 0 < is_held.sum() < len(texts):
        raise InputError(f"{texts.name} has too few texts to hold some out. Give others with --eval.")
    held = texts.take(np.flatnonzero(is_held), f"{texts.name} (held out as {name})", label_names=())
    return texts.take(np.flatnonzero(~is_held)), held


def _bundles(examples: Examples, most_rows: float) -> np.ndarray:
    """For each row, a hash that it shares with the rows that must stay on its side.

    Pairs that share either text stay together. Where that chains over `most_rows` rows, as template texts
    do, only those that share the second text do, and failing that only equal pairs.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    hashes = [text_hashes(examples.texts_of(role)) for role in examples.roles]
    if len(hashes) == 1:
        return hashes[0]
    texts, ends = np.unique(np.concatenate(hashes), return_inverse=True)
    links = coo_array((np.ones(len(examples)), tuple(ends.reshape(2, -1))), shape=(len(texts),) * 2)
    component = connected_components(links, directed=False)[1]
    chained = texts[np.unique(component, return_index=True)[1]][component[ends[: len(examples)]]]
    for bundles in (chained, hashes[1]):
        if np.unique(bundles, return_counts=True)[1].max() <= most_rows:
            return bundles
    return hashes[0] + hashes[1]


def _draw(
    bundles: np.ndarray, labels: np.ndarray, free: np.ndarray, room: np.ndarray, seed: int
) -> np.ndarray:
    """Takes bundles in an order that depends on their texts and the seed, while their classes have room."""
    keys, bundle_of = np.unique(bundles, return_inverse=True)
    members: list[dict[int, int]] = [{} for _ in keys]
    for bundle, label in zip(bundle_of[free].tolist(), labels[free].tolist(), strict=True):
        members[bundle][label] = members[bundle].get(label, 0) + 1
    order = np.argsort([hashlib.sha256(f"{seed} {key}".encode()).hexdigest()[:16] for key in keys.tolist()])
    taken, left = np.zeros(len(keys), bool), room.tolist()
    for bundle in order.tolist():
        if all(count <= left[label] for label, count in members[bundle].items()):
            taken[bundle] = True
            for label, count in members[bundle].items():
                left[label] -= count
    return taken[bundle_of] & free
