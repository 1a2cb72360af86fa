"""What every format hands to the reader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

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
