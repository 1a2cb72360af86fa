"""What every format hands to the reader, and the choice of one part of a source that has several."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from simreg.data.remarks import Remarks
from simreg.data.source import DataSource, how_to_set
from simreg.data.wording import listing
from simreg.errors import InputError, suggest

NumberedRow = tuple[int, Sequence[object]]


@dataclass(frozen=True)
class RawTable:
    names: Sequence[str]
    # Given column names, yields each row's number in the file and its values in those columns.
    rows: Callable[[Sequence[str]], Iterator[NumberedRow]]
    # What the numbers count: "line" or "row".
    unit: str
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    decimal_comma: bool = False


def choose_split(source: DataSource, splits: Sequence[str], default: str | None, remarks: Remarks) -> str:
    split = source.split or (splits[0] if len(splits) == 1 else default if default in splits else None)
    if split is None:
        setting = how_to_set("split: NAME", "--split NAME")
        raise InputError(f"{source.path} has the splits {listing(splits)}. Choose one with {setting}.")
    if split not in splits:
        raise InputError(f"{source.path} has no split '{split}'. {suggest(split, splits)}")
    remarks.split = split
    return split
