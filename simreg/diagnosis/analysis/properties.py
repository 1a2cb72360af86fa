"""The properties of a text that a probe looks for, and balanced sets of rows with and without them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.bias.synthetic import with_tokens
from simreg.data.examples import Examples
from simreg.data.groups import WORD_ATTRIBUTES, Groups, has_words
from simreg.data.names import in_order
from simreg.data.overlap import word_overlap
from simreg.data.reader import read_and_describe
from simreg.data.source import DataSource
from simreg.data.word_list import read_words
from simreg.data.words import words
from simreg.errors import InputError
from simreg.support.console import say
from simreg.support.wording import count_of, excerpt, listing

# The first block, at 2%, then holds one row of each value.
LEAST_ROWS_PER_VALUE = 50
MOST_VALUES = 20
_LISTED_WORD = "having a listed word"
NEGATIONS = frozenset(
    {"no", "not", "n't", "cannot", "never", "nobody", "none", "nothing", "nowhere", "neither", "nor"}
)
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class ProbeSet:
    """`values[i]` indexes `value_names` for row i, and each value is equally common."""

    name: str
    examples: Examples
    values: np.ndarray
    value_names: tuple[str, ...]


def _has_negation(rows: pa.Table) -> np.ndarray:
    texts = rows["second" if "second" in rows.column_names else "first"].to_pylist()
    return np.array([not NEGATIONS.isdisjoint(words(text)) for text in texts])


def _overlap_feature(index: int) -> Callable[[pa.Table], np.ndarray]:
    return lambda rows: word_overlap(rows["first"].to_pylist(), rows["second"].to_pylist())[:, index] > 0


_TESTS = {"overlap": _overlap_feature(0), "subsequence": _overlap_feature(1), "negation": _has_negation}


def read_probe_sets(
    source: DataSource,
    properties: Sequence[str],
    columns: Sequence[str],
    listed: Sequence[str] | str | None,
    most: int,
) -> list[ProbeSet]:
    """`listed` is words, or a file of them. With nothing named, the properties that the data has."""
    for name in set(properties) & set(columns):
        raise InputError(f"'{name}' is both a --property and a --column. Probe them one at a time.")
    examples = read_and_describe(source, need_labels=False, default_split="train")
    for name in set(columns) - set(examples.table.column_names):
        raise InputError(f"{examples.name} has no column '{name}'.")
    sets = [property_set(examples, name, most) for name in dict.fromkeys(properties)]
    sets += [column_set(examples, name, most) for name in dict.fromkeys(columns)]
    if listed:
        sets.append(words_set(examples, read_words(listed), most))
    return sets or natural_sets(examples, most)


def property_set(examples: Examples, name: str, most: int) -> ProbeSet:
    if name == "synthetic":
        return _planted_set(examples, most)
    if name != "negation" and len(examples.fields) < 2:
        raise InputError(f"{name} needs two texts per row, and {examples.name} has one.")
    table = examples.arrow
    return _balanced(examples, name, ("without", "with"), lambda rows: _TESTS[name](table.take(rows)), most)


def natural_sets(examples: Examples, most: int, names: Sequence[str] = ()) -> list[ProbeSet]:
    """Those of `names` that the data has enough rows for; by default, of all that need no planting."""
    sets, reasons = [], []
    for name in names or _TESTS:
        try:
            sets.append(property_set(examples, name, most))
        except InputError as error:
            reasons.append(str(error))
    if not sets:
        raise InputError(f"Nothing to probe. {' '.join(reasons)} Use more data, or name another property.")
    for reason in reasons:
        say(f"skipped: {reason}")
    return sets


def column_set(examples: Examples, column: str, most: int) -> ProbeSet:
    """`column` is one of the set's groups. Rows where it is empty are left out."""
    cells = examples.column(column)
    names = in_order(name for name in pc.unique(cells).to_pylist() if name)
    if not 2 <= len(names) <= MOST_VALUES:
        raise InputError(
            f"The column '{excerpt(column)}' has {count_of(len(names), 'value')} ({listing(names, 5)}). "
            f"A probe needs 2 to {MOST_VALUES}."
        )
    values = pc.index_in(cells, pa.array(names)).fill_null(-1).to_numpy()
    return _balanced(examples, column, names, values.__getitem__, most)


def attribute_set(examples: Examples, groups: Groups, most: int) -> ProbeSet:
    name = groups.column or _LISTED_WORD
    return _balanced(examples, name, groups.attribute_names, groups.attribute.__getitem__, most)


def words_set(examples: Examples, listed: Sequence[str], most: int) -> ProbeSet:
    values = has_words(examples, listed).astype(int)
    return _balanced(examples, _LISTED_WORD, WORD_ATTRIBUTES, values.__getitem__, most)


def _planted_set(examples: Examples, most: int) -> ProbeSet:
    """The tokens are dealt out whatever the label, or the probe could read the label in their place."""
    names = tuple(f"<{token}>" for token in range(max(len(examples.label_names), 2)))
    each = min(_quota("synthetic", names, most), len(examples) // len(names))
    _check_enough(examples, "synthetic", names[0], each)
    tokens = np.random.default_rng(0).permutation(each * len(names)) % len(names)
    planted = with_tokens(examples.sample(len(tokens)), tokens, examples.name)
    return ProbeSet("synthetic", planted, tokens, names)


def _balanced(
    examples: Examples,
    name: str,
    value_names: Sequence[str],
    values_of: Callable[[np.ndarray], np.ndarray],
    most: int,
) -> ProbeSet:
    """Rows are looked at in random order, and only until every value has its share."""
    quota = _quota(name, value_names, most)
    order = np.random.default_rng(0).permutation(len(examples))
    found: list[list[int]] = [[] for _ in value_names]
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        values = values_of(rows)
        for value, own in enumerate(found):
            own += rows[values == value][: quota - len(own)].tolist()
        if min(map(len, found)) == quota:
            break
    each, rarest = min(zip(map(len, found), value_names, strict=True))
    _check_enough(examples, name, rarest, each)
    chosen = examples.take(np.concatenate([own[:each] for own in found]))
    return ProbeSet(name, chosen, np.repeat(np.arange(len(found)), each), tuple(value_names))


def _quota(name: str, value_names: Sequence[str], most: int) -> int:
    if most < (least := LEAST_ROWS_PER_VALUE * len(value_names)):
        raise InputError(
            f"{excerpt(name)} has {len(value_names)} values, so --rows must be {least:,} or more."
        )
    return most // len(value_names)


def _check_enough(examples: Examples, name: str, rarest: str, count: int) -> None:
    if count < LEAST_ROWS_PER_VALUE:
        which = f"{rarest} {name}" if name in _TESTS else f"where {excerpt(name)} is '{excerpt(rarest)}'"
        raise InputError(
            f"{examples.name} has {count_of(count, 'row')} {which}, and a probe needs {LEAST_ROWS_PER_VALUE}."
        )
