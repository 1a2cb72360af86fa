"""The groups of a named shortcut: each pair of a label and an attribute, such as holding a listed word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import Examples
from simreg.data.labels import training_ids
from simreg.data.names import are_scores, column_key, in_order, label_key
from simreg.data.word_list import WordList
from simreg.errors import InputError
from simreg.support.wording import excerpt, listing

WORD_ATTRIBUTES = ("without words", "with words")
SWAP_THEM = "To test a model on words that the data lacks, use `simreg swap MODEL DATA --words FILE`."


@dataclass(frozen=True, eq=False)
class Groups:
    """`attribute` and `labels` index their names for each row. The labels are the set's, not a model's."""

    attribute: np.ndarray
    attribute_names: tuple[str, ...]
    labels: np.ndarray
    label_names: tuple[str, ...]
    # For messages: the data set's name, and the column of the attribute unless words make it.
    source: str = "the data"
    column: str | None = None

    @property
    def ids(self) -> np.ndarray:
        """Each row's index into `names` and `counts`."""
        return self.labels * len(self.attribute_names) + self.attribute

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{label}, {value}" for label in self.label_names for value in self.attribute_names)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.ids, minlength=len(self.label_names) * len(self.attribute_names))

    def missing(self, known: "Groups") -> list[str]:
        """The names of the `known` groups of which these have no rows."""
        own = {label_key(name) for name, count in zip(self.names, self.counts, strict=True) if count}
        return [name for name in known.of_classes_with_rows().names if label_key(name) not in own]

    def of_classes_with_rows(self) -> "Groups":
        """A data set may declare a class that none of its rows has."""
        classes, labels = np.unique(self.labels, return_inverse=True)
        return replace(self, labels=labels, label_names=tuple(self.label_names[each] for each in classes))


def has_words(examples: Examples, words: Sequence[str], field: str | None = None) -> np.ndarray:
    """Whether each row holds any of the words. `field` is a role or a column's name; None is either text."""
    word_list, found = WordList(words), np.zeros(len(examples), bool)
    for role in examples.roles if field is None else [examples.field_role(field)]:
        found |= np.fromiter((bool(word_list.found_in(text)) for text in examples.texts_of(role)), bool)
    return found


def word_groups(examples: Examples, words: Sequence[str], field: str | None = None) -> Groups:
    attribute = has_words(examples, words, field).astype(np.int64)
    return Groups(attribute, WORD_ATTRIBUTES, *classes_of_rows(examples), examples.name)


def classes_of_rows(examples: Examples) -> tuple[np.ndarray, tuple[str, ...]]:
    """With several labels each output has classes of its own, and only the attribute is common to all."""
    if examples.outputs:
        return np.zeros(len(examples), np.int64), ("any label",)
    return training_ids(examples), examples.label_names


def column_names(column: str | Sequence[str]) -> list[str]:
    return [column] if isinstance(column, str) else [*map(str, column)]


def has_column(examples: Examples, column: str | Sequence[str]) -> bool:
    return {*map(column_key, column_names(column))} <= {*map(column_key, examples.groups)}


def column_groups(examples: Examples, column: str | Sequence[str]) -> Groups:
    """Of several columns, each combination of values that some row has is an attribute.

    The reader must have kept them: see `keep` of `read_examples`.
    """
    kept = [_kept_column(examples, name) for name in column_names(column)]
    values = [in_order(pc.unique(examples.column(name)).to_pylist()) for name in kept]
    places = [
        pc.index_in(examples.column(name), pa.array(own)) for name, own in zip(kept, values, strict=True)
    ]
    seen, attribute = np.unique(np.column_stack(places), axis=0, return_inverse=True)
    names = tuple(
        " and ".join(
            f"{name} = {own[at]}" if own[at] else f"no {name}"
            for name, own, at in zip(kept, values, combination, strict=True)
        )
        for combination in seen
    )
    return Groups(attribute.ravel(), names, *classes_of_rows(examples), examples.name, " and ".join(kept))


def _kept_column(examples: Examples, column: str) -> str:
    kept = [name for name in examples.groups if column_key(name) == column_key(column)]
    if not kept:
        known = f" Its columns are: {listing(examples.header)}." if examples.header else ""
        raise InputError(f"{examples.name} has no column '{column}' beside its texts and label.{known}")
    if are_scores(pc.unique(examples.column(kept[0])).to_pylist()):
        raise InputError(
            f"The column '{kept[0]}' of {examples.name} holds scores from 0 to 1, and each value would be a "
            "group. Cut it at a threshold, such as 0.5, into a column of categories."
        )
    return kept[0]


def check_training_groups(groups: Groups) -> None:
    """Refuses an attribute whose link to the label training cannot break."""
    groups = groups.of_classes_with_rows()
    rows, values = len(groups.labels), len(np.unique(groups.attribute))
    if groups.column is None and values == 1:
        if groups.attribute[0]:
            raise InputError(f"The words match every row of {groups.source}. Leave out the commonest.")
        raise InputError(
            f"The words match no row of {groups.source}. They match as whole words, so list each form "
            f"or write word*. Part them with commas, or give each a line of a file. {SWAP_THEM}"
        )
    if values == 1:
        raise InputError(f"The column '{groups.column}' has one value in every row of {groups.source}.")
    if groups.column is not None and values > rows / 2:
        raise InputError(
            f"The column '{groups.column}' has {values:,} values in {rows:,} rows of {groups.source}, "
            "about a value per row. Name a column of a few categories, such as each text's source."
        )
    empty = [f"'{name}'" for name, count in zip(groups.names, groups.counts, strict=True) if not count]
    if empty:
        remedy = "merge rare values of the column." if groups.column else f"list more words. {SWAP_THEM}"
        raise InputError(
            f"No training row of {groups.source} is in the {'groups' if len(empty) > 1 else 'group'} "
            f"{', '.join(excerpt(name, 80) for name in empty[:5])}{', ...' if len(empty) > 5 else ''}. "
            f"An empty group gives a model no counter-example to the shortcut: add such rows, or {remedy}"
        )
