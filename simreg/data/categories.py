"""The values of a label or group column, under one spelling each."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from simreg.data.cells import CellError, whole_characters
from simreg.data.names import category_name, in_order, is_integer, label_key
from simreg.data.source import how_to_set
from simreg.support.wording import excerpt

MAX_CLASSES = 1000
MAX_NAME_CHARACTERS = 1000
_UNLABELLED = ("", "-", "-1", "nan")
# What a spreadsheet shows where a formula has failed, in several languages.
_ERROR_CELL = re.compile(r"#([¡¿]?[A-ZÀ-ÜА-Я/0]{3,}[!?]|N/[ABD]|NV|Н/Д|GETTING_DATA)|Err:5[0-9][0-9]")
_FRACTION = re.compile(r"[+-]?([0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?|[0-9]+[eE]-[0-9]+|[0-9.,]+ ?%)")
_NUMPY_ROW = re.compile(r"\[ ?[0-9.]+( [0-9.]+)+ ?\]|\['[^']*'( '[^']*')+\]")
# How an object, or a list that holds objects or lists, begins in JSON or Python.
_STRUCTURE = re.compile(r"""\{\s*(['"}]|[0-9]+:)|[\[(]\s*[\[({]""")
_BETWEEN_LABELS = re.compile(r"[,;|#]")
LIST_THE_CLASSES = f"list the classes with {how_to_set('labels: [A, B]', '--labels A,B')}"
SEVERAL_LABELS = (
    "holds several labels. Give each label a column of 0 and 1, and name those with "
    f"`columns: {{label: [A, B]}}`. Or, if each such combination is a class, {LIST_THE_CLASSES}"
)


class Categories:
    """Counts a column's spellings, to settle on the commonest of those that differ in case or spacing."""

    def __init__(self, column: str) -> None:
        self.column = column
        self.counts: Counter[str] = Counter()
        self._names: dict[tuple[type, object], str | None] = {}

    def add(self, value: object) -> str | None:
        if isinstance(value, list | dict):
            raise CellError(f"'{self.column}' must hold one value, but is {excerpt(value)}")
        # With its type, since True == 1. NaN never equals itself, so it would be a new key in every row.
        key = (type(value), value if value == value else None)
        if key not in self._names:
            if len(str(value)) > MAX_NAME_CHARACTERS:
                raise CellError(
                    f"'{self.column}' is longer than the limit of {MAX_NAME_CHARACTERS:,} characters"
                )
            self._names[key] = self._name(whole_characters(category_name(value), self.column))
        name = self._names[key]
        if name is not None:
            self.counts[name] += 1
        return name

    def spellings(self) -> dict[str, str]:
        """From each spelling that was seen to the one that stands for it."""
        chosen: dict[str, str] = {}
        by_frequency = sorted(self.counts, key=lambda name: (-self.counts[name], name))
        return {name: chosen.setdefault(label_key(name), name) for name in by_frequency}

    def _name(self, name: str) -> str | None:
        return name


class Labels(Categories):
    """Also applies the names that the file stores for its integers, and the user's `labels`.

    Unless `strict`, as where labels are only passed on, scores and lists of several labels stay as text.
    """

    def __init__(
        self,
        column: str,
        setting: Sequence[str] | Mapping[str, str] | None,
        stored: Sequence[str] = (),
        *,
        strict: bool = True,
    ) -> None:
        super().__init__(column)
        self._strict = strict
        self.renamed: dict[str, str] = {}
        self._stored = {str(index): category_name(name) for index, name in enumerate(stored)}
        self._given = bool(setting)
        self._listed = bool(setting) and not isinstance(setting, Mapping)
        self._renames = {label_key(old): new for old, new in as_renames(setting or {}).items()}
        if self._listed:
            self._declared = list(setting or ())
        else:
            self._declared = [self._rename(index) or name for index, name in self._stored.items()]

    def add(self, value: object) -> str | None:
        if isinstance(value, list | dict):
            items = _items_of(value)
            value = next(iter(items), None) if items is not None and len(items) < 2 else str(value)
        # Not the message about its length, which spans soon pass.
        if isinstance(value, str) and len(value) > MAX_NAME_CHARACTERS and _STRUCTURE.match(value):
            return self._structured(value[:MAX_NAME_CHARACTERS])
        return super().add(value)

    def names(self) -> list[str]:
        """The classes: in the order that the user or the file declares, else sorted."""
        spellings = self.spellings()
        declared = dict.fromkeys(spellings.get(name, name) for name in self._declared)
        return [*declared, *in_order(set(spellings.values()) - set(declared))]

    def signed_classes(self, is_known: bool) -> list[str] | None:
        """Where -1 is a step of a scale, and not the mark of an unlabelled row.

        It is one beside 1 or 0 and 1, beside another negative number, and where it `is_known` as a class.
        """
        has_minus_one = any(category_name(value) == "-1" for _, value in self._names)
        if self._given or self._stored or not has_minus_one or not all(map(is_integer, self.counts)):
            return None
        is_scale = self.counts.keys() in ({"1"}, {"0", "1"}) or any(int(each) < 0 for each in self.counts)
        return in_order(["-1", *self.counts]) if is_scale or is_known else None

    def stray(self) -> str | None:
        """The first word among numbers, or the reverse: a slip and not a class."""
        if self._given or self._stored:
            return None
        kinds = [[name for name in self.counts if _is_number(name) == numeric] for numeric in (False, True)]
        rarer = min(kinds, key=lambda names: sum(self.counts[name] for name in names))
        return rarer[0] if rarer else None

    def total(self, text: str, label: str) -> str | None:
        """The last row's label, if it is a spreadsheet's sum of those above."""
        if self._given or self._stored or not all(map(is_integer, self.counts)):
            return None
        above = self.counts - Counter([label])
        is_sum = int(label) == sum(int(name) * count for name, count in above.items())
        stands_out = label_key(text).startswith("total") or all(
            int(label) > 2 * int(name) + 1 for name in above
        )
        return label if is_sum and stands_out and above and label not in above else None

    def joined(self) -> str | None:
        """The first label that is two others, as annotation tools write several to one cell."""
        if self._given or self._stored:
            return None
        known = {label_key(name) for name in self.counts}
        parts = {name: _BETWEEN_LABELS.split(name) for name in self.counts}
        return next(
            (name for name, each in parts.items() if len(each) > 1 and {*map(label_key, each)} <= known), None
        )

    def _rename(self, name: str) -> str | None:
        return self._renames.get(label_key(self._stored.get(name, name))) or self._renames.get(
            label_key(name)
        )

    def _name(self, name: str) -> str | None:
        new = self._rename(name)
        if new is None:
            if is_no_label(name):
                return None
            items = _items_in(name)
            if items is not None and len(items) < 2:
                return self._name(category_name(items[0])) if items else None
            if self._strict and items:
                raise CellError(f"'{self.column}' is {excerpt(name)}, which {SEVERAL_LABELS}")
            if items is None and _STRUCTURE.match(name):
                return self._structured(name)
            if self._strict and _FRACTION.fullmatch(name):
                raise CellError(
                    f"'{self.column}' is {excerpt(name)}, which looks like a score, and regression is not "
                    f"supported. Turn the scores into classes or, if they are classes, {LIST_THE_CLASSES}"
                )
            new = self._stored.get(name, name)
            if self._listed or (self._given and is_integer(new)):
                raise CellError(f"the label '{excerpt(new)}' is not among those that `labels` gives")
        elif label_key(old := self._stored.get(name, name)) != label_key(new):
            self.renamed[old] = new
        if len(self.counts) >= MAX_CLASSES and new not in self.counts:
            raise CellError(f"'{self.column}' has over {MAX_CLASSES:,} values, the limit for classes")
        return new

    def _structured(self, text: str) -> str:
        if self._strict:
            raise CellError(
                f"'{self.column}' is {excerpt(text)}, a structure such as spans, and no class. Keep one "
                "class name a row"
            )
        return text


def is_no_label(name: str) -> bool:
    return name.lower() in _UNLABELLED or _ERROR_CELL.fullmatch(name) is not None


def why_unlabelled(value: object) -> str:
    name = category_name(value)
    if name == "-1":
        setting = how_to_set("labels: {-1: A, 1: B}", "--labels=-1=A,1=B")
        return f"the label -1 means unlabelled; if it is a class, name it with {setting}"
    return f"the label is {name}, a spreadsheet's error" if _ERROR_CELL.fullmatch(name) else "no label"


def listed_values(cell: object) -> list[object] | None:
    """Those of a list, which may have been written as text."""
    return _items_in(cell) if isinstance(cell, str) else _items_of(cell)


def _items_in(name: str) -> list[object] | None:
    """The labels of a list that was written as text, as Python, JSON or NumPy spells it."""
    if _NUMPY_ROW.fullmatch(name):
        return [*name.strip("[ ]").split()]
    if name.startswith(("[", "{", "('")):
        for parse in (ast.literal_eval, json.loads):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _items_of(parse(name))
    return None


def _items_of(value: object) -> list[object] | None:
    """The labels of a flat list, bare or as Label Studio wraps it. None for any other structure."""
    if isinstance(value, dict) and value.keys() == {"choices"}:
        value = value["choices"]
    if isinstance(value, list | tuple | set) and not any(
        isinstance(item, list | tuple | dict) for item in value
    ):
        return list(value)
    return None


def _is_number(name: str) -> bool:
    return is_integer(name.replace(".", "", 1))


def as_renames(setting: Sequence[str] | Mapping[str, str]) -> Mapping[str, str]:
    if isinstance(setting, Mapping):
        return setting
    # A list that itself holds integers, such as [1, 2, 3], lists the classes and cannot also name positions.
    positions = (
        {} if any(map(is_integer, setting)) else {str(index): name for index, name in enumerate(setting)}
    )
    return {**positions, **{name: name for name in setting}}
