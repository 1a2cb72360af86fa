"""The record of every row that reading left out or changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from simreg.data.wording import count_of, listing

_PLACES_SHOWN = 5


class Remarks:
    """Counts rows by what happened to them, and keeps the first few places of each kind."""

    def __init__(self) -> None:
        self.split: str | None = None
        self.only_part: str | None = None
        # The rows that a `split` column calls training rows, where every row is read.
        self.training_rows: list[int] = []
        self._muted = False
        self._general: list[str] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def say(self, remark: str) -> None:
        self._general.append(remark)

    def leave_out(self, number: int, reason: str) -> None:
        self._add(("left out", reason), number)

    def keep(self, number: int, remark: str) -> None:
        self._add(("kept", remark), number)

    def note(self, number: int, remark: str) -> None:
        self._add(("in", remark), number)

    def first_place(self, reason: str) -> int | None:
        """Of the rows that were left out for this reason."""
        return next(iter(self._places.get(("left out", reason), ())), None)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a second pass over the rows, which would count them twice."""
        self._muted = True
        try:
            yield
        finally:
            self._muted = False

    def lines(self, unit: str, place: Callable[[int], str] = str) -> list[str]:
        lines = [f"split: {self.split}"] if self.split else []
        lines += self._general
        for (fate, reason), count in self._counts.items():
            places = listing([*map(place, self._places[fate, reason])], _PLACES_SHOWN)
            lines.append(f"{fate} {count_of(count, 'row')} ({unit}{'s' * (count > 1)} {places}): {reason}")
        return lines

    def _add(self, kind: tuple[str, str], number: int) -> None:
        if self._muted:
            return
        self._counts[kind] += 1
        if len(self._places[kind]) <= _PLACES_SHOWN:
            self._places[kind].append(number)
