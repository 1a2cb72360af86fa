"""Which of a file's columns hold the texts, the label, the weight and the groups."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from simreg.data.names import column_key
from simreg.data.source import Columns, how_to_set
from simreg.errors import InputError
from simreg.support.wording import listing

# In order of preference: FEVER-Symmetric has both `claim` and `sentence2`, and GLUE has `label1` too.
_PAIRS = (
    ("evidence", "claim"),
    ("evidence_sentence", "claim"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("question", "sentence"),
)
_SINGLE_TEXTS = ("text", "sentence")
_LABELS = ("gold_label", "label", "is_duplicate", "labels")
# Names that may also mean something else, so they count only where a label is needed.
_LIKELY_LABELS = ("accept", "sentiment", "class")
_WEIGHTS = ("weight", "sample_weight")
_GROUPS = ("heuristic", "subcase", "hard", "genre")
_RESERVED = ("first", "second", "label", "weight", "row")
HEADER_WITHIN_LINES = 30
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Layout:
    """Names as the file spells them. `groups` maps the name in reports to the name in the file."""

    texts: tuple[str, ...]
    label: str | None
    weight: str | None
    groups: dict[str, str]

    @property
    def used(self) -> list[str | None]:
        return [*self.texts, self.label, self.weight]


def expected_names(columns: Columns) -> set[str]:
    """The keys of the names that mark a line as the header."""
    given = [columns.first, columns.second, columns.first_label, columns.weight, *(columns.groups or ())]
    usual = [*(name for pair in _PAIRS for name in pair), *_SINGLE_TEXTS, *_LABELS]
    return {column_key(name) for name in (*given, *usual) if name}


def known_names(cells: Iterable[object], expected: Collection[str]) -> int:
    """How many of a line's cells are likely names of columns."""
    keys = {column_key(cell) for cell in cells if isinstance(cell, str) and len(cell) < _LONGEST_NAME}
    return sum(key in expected for key in keys)


def numbered_names(count: int) -> list[str]:
    """The columns of a table with no header."""
    return [str(number) for number in range(1, count + 1)]


def self_explaining(texts: Sequence[str]) -> tuple[str, ...]:
    """Names under which text columns read back in the same roles with no setting: their own, if those do."""
    usual = [*_PAIRS, *((name,) for name in _SINGLE_TEXTS)]
    if [*map(column_key, texts)] in ([*map(column_key, names)] for names in usual):
        return tuple(texts)
    return ("text1", "text2") if len(texts) == 2 else ("text",)


class Header:
    """Finds columns by name, whatever their letter case and spacing."""

    def __init__(self, file: str, names: Sequence[str], *, may_be_data: bool = False) -> None:
        self.file = file
        setting = how_to_set("header: false", "--no-header")
        self.hint = f" If the file has no header, say so with {setting}." if may_be_data else ""
        self.names = names
        self._by_key: dict[str, list[str]] = {}
        for name in names:
            self._by_key.setdefault(column_key(name), []).append(name)

    def find(self, wanted: str) -> str | None:
        found = self._by_key.get(column_key(wanted), [])
        if len(found) > 1:
            raise InputError(
                f"{self.file} has more than one column '{wanted}' ({listing(found)}). Rename one."
            )
        return found[0] if found else None

    def require(self, wanted: str) -> str:
        # An exact name tells `Text` from `text`.
        found = wanted if self.names.count(wanted) == 1 else self.find(wanted)
        if found is None:
            raise InputError(
                f"{self.file} has no column '{wanted}'. Its columns are: {listing(self.names)}."
                + (self.hint if wanted.isdigit() else "")
            )
        return found

    def choose(self, given: str | None, usual: Iterable[str], taken: Sequence[str | None] = ()) -> str | None:
        if given is not None:
            return self.require(given) if given else None
        return next((found for name in usual if (found := self.find(name)) and found not in taken), None)


def find_layout(header: Header, columns: Columns, *, need_labels: bool, keep: Sequence[str] = ()) -> Layout:
    texts = _find_texts(header, columns)
    label = header.choose(columns.first_label, _LABELS + _LIKELY_LABELS if need_labels else _LABELS, texts)
    if label is None and need_labels:
        raise InputError(
            f"{header.file} has no label column among: {listing(header.names)}. "
            f"Name it with {how_to_set('columns: {label: NAME}', '--label-column NAME')}."
        )
    weight = header.choose(columns.weight, _WEIGHTS, (*texts, label))
    used = [name for name in (*texts, label, weight) if name]
    if len(set(used)) < len(used):
        raise InputError(f"{header.file}: the column '{max(used, key=used.count)}' is given two roles.")
    if columns.groups is None:
        groups = {name: found for name in _GROUPS if (found := header.choose(None, [name], used))}
    else:
        groups = {name: header.require(name) for name in columns.groups if name}
    for name in keep:
        found = header.choose(None, [name], used)
        if found and found not in groups.values():
            groups[name] = found
    reserved = [name for name in groups if name in _RESERVED]
    if reserved:
        raise InputError(f"{header.file}: a group column cannot be called '{reserved[0]}'. Rename it.")
    return Layout(texts, label, weight, groups)


def _find_texts(header: Header, columns: Columns) -> tuple[str, ...]:
    firsts, seconds = zip(*_PAIRS, strict=True)
    if columns.first or columns.second:
        second = header.require(columns.second) if columns.second else None
        first = header.choose(columns.first, firsts, [second])
        if first:
            second = header.choose(columns.second, seconds, [first])
            return (first, second) if second else (first,)
    else:
        for usual in (*(_PAIRS if columns.second is None else ()), *((name,) for name in _SINGLE_TEXTS)):
            found = tuple(column for name in usual if (column := header.find(name)))
            if len(found) == len(usual):
                return found
    setting = how_to_set("columns: {first: NAME, second: NAME}", "--first-column NAME --second-column NAME")
    raise InputError(
        f"{header.file}: cannot tell which columns hold the text among: {listing(header.names)}. "
        f"Name them with {setting}. The first is the premise or evidence, or the only text.{header.hint}"
    )
