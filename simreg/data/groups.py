"""The groups of a named shortcut: each pair of a label and an attribute, such as holding a listed word."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import ROLES, Examples
from simreg.data.labels import training_ids
from simreg.data.names import column_key, in_order
from simreg.data.source import how_to_set
from simreg.data.wording import excerpt, listing
from simreg.data.words import each_text, phrases_in, words
from simreg.errors import InputError

WORD_ATTRIBUTES = ("without words", "with words")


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


class WordList:
    """Finds whole words and phrases in any letter case. Punctuation counts in those that hold some."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._entries: dict[bool, dict[str, list[str]]] = {}
        self._lengths: set[int] = set()
        for entry in entries:
            tokens = words(_fold(entry), punctuation=True)
            if not tokens:
                raise InputError(f"'{excerpt(entry)}' among the shortcut's words holds no word.")
            by_phrase = self._entries.setdefault(tokens != words(_fold(entry)), {})
            by_phrase.setdefault(" ".join(tokens), []).append(entry)
            self._lengths.add(len(tokens))

    def found_in(self, text: str) -> set[str]:
        return {
            entry
            for punctuation, by_phrase in self._entries.items()
            for phrase in phrases_in(_fold(text), list(self._lengths), punctuation=punctuation)
            for entry in by_phrase.get(phrase, ())
        }


def _fold(text: str) -> str:
    # The Turkish İ folds to an i with a second dot.
    return text.casefold().replace("i\u0307", "i")


def read_words(words: Sequence[str] | str) -> list[str]:
    """A list, or the path of a file with a word or phrase on each line. Blanks and repeats are dropped."""
    entries = _lines_of(words) if isinstance(words, str) else map(str, words)
    found = list(dict.fromkeys(filter(None, (" ".join(entry.split()) for entry in entries))))
    if not found:
        raise InputError(f"{words if isinstance(words, str) else 'The list of words'} is empty.")
    return found


def _lines_of(path: str) -> list[str]:
    try:
        lines = Path(path).expanduser().read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with a word on each line.") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the word file {path}: {error.strerror}. To give the words themselves, write "
            f"{how_to_set('words: [A, B]', '--words A,B')}."
        ) from None
    # A spreadsheet pads a row with separators, and may enclose a cell in quotes.
    cells = (line.strip().strip(",; \t\ufeff") for line in lines)
    return [cell[1:-1] if cell[:1] == cell[-1:] == '"' and len(cell) > 1 else cell for cell in cells]


def has_words(examples: Examples, words: Sequence[str], field: str | None = None) -> np.ndarray:
    """Whether each row holds any of the words. `field` is a role or a column's name; None is either text."""
    word_list, found = WordList(words), np.zeros(len(examples), bool)
    for role in ROLES[: len(examples.fields)] if field is None else [examples.field_role(field)]:
        found |= np.fromiter(
            (bool(word_list.found_in(text)) for text in each_text(examples.column(role))), bool
        )
    return found


def word_groups(examples: Examples, words: Sequence[str], field: str | None = None) -> Groups:
    attribute = has_words(examples, words, field).astype(np.int64)
    return Groups(attribute, WORD_ATTRIBUTES, training_ids(examples), examples.label_names, examples.name)


def has_column(examples: Examples, column: str) -> bool:
    return column_key(column) in map(column_key, examples.groups)


def column_groups(examples: Examples, column: str) -> Groups:
    """The reader must have kept the column: see `keep` of `read_examples`."""
    kept = [name for name in examples.groups if column_key(name) == column_key(column)]
    if not kept:
        known = f" Its columns are: {listing(examples.header)}." if examples.header else ""
        raise InputError(f"{examples.name} has no column '{column}' beside its texts and label.{known}")
    cells = examples.column(kept[0])
    values = in_order(pc.unique(cells).to_pylist())
    attribute = pc.index_in(cells, pa.array(values)).to_numpy().astype(np.int64)
    names = tuple(f"{kept[0]} = {value}" if value else f"no {kept[0]}" for value in values)
    return Groups(attribute, names, training_ids(examples), examples.label_names, examples.name, kept[0])


def check_training_groups(groups: Groups) -> None:
    """Refuses an attribute whose link to the label training cannot break."""
    rows, values = len(groups.labels), len(np.unique(groups.attribute))
    if groups.column is None and values == 1:
        if groups.attribute[0]:
            raise InputError(f"The words match every row of {groups.source}. Leave out the commonest.")
        raise InputError(
            f"The words match no row of {groups.source}. They match as whole words, so list each form; "
            "part them with commas, or give each a line of a file."
        )
    if values == 1:
        raise InputError(f"The column '{groups.column}' has one value in every row of {groups.source}.")
    if groups.column is not None and values > rows / 2:
        raise InputError(
            f"The column '{groups.column}' has {values:,} values in {rows:,} rows of {groups.source}, "
            "about a value per row. Name a column of a few categories, such as each text's source."
        )
    if empty := [f"'{name}'" for name, count in zip(groups.names, groups.counts, strict=True) if not count]:
        remedy = "merge rare values of the column" if groups.column else "list more words"
        raise InputError(
            f"No training row of {groups.source} is in the group{'s' * (len(empty) > 1)} "
            f"{', '.join(excerpt(name, 80) for name in empty[:5])}{', ...' * (len(empty) > 5)}. An empty "
            f"group gives a model no counter-example to the shortcut: add such rows, or {remedy}."
        )
