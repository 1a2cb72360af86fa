"""Generated fact checks: does the evidence's number exceed the claim's?"""

import numpy as np

from simreg.data.formats.raw_table import RawTable, records_table
from simreg.errors import InputError, suggest

_PARTS = {"demo:train": slice(0, 9600), "demo:dev": slice(9600, 11100)}

_ANIMALS = ("badger", "crow", "fox", "hare", "jay", "mole", "mouse", "otter", "stoat", "vole")
_FOODS = ("acorns", "berries", "eggs", "nuts", "seeds", "snails")
# Of unequal lengths, so that no model can count on where the number stands.
_OPENINGS = ("", "today ", "at dawn ", "by a river ", "deep in a wood ", "late on one cold night ")
_LARGEST = 20


def open_demo(name: str) -> RawTable:
    """The parts share no pair."""
    if name not in _PARTS:
        raise InputError(f"There is no data set {name}. {suggest(name, _PARTS)}")
    shape = (len(_OPENINGS), len(_ANIMALS), len(_FOODS), _LARGEST, _LARGEST - 1)
    codes = np.random.default_rng(0).permutation(np.prod(shape))[_PARTS[name]]
    records = []
    for opening, animal, food, count, gap in zip(*np.unravel_index(codes, shape), strict=True):
        bound = (count + 1 + gap) % _LARGEST
        evidence = f"{_OPENINGS[opening]}the {_ANIMALS[animal]} found {count + 2} {_FOODS[food]}"
        label = "SUPPORTS" if count > bound else "REFUTES"
        records.append({"evidence": evidence, "claim": f"it found over {bound + 2}", "label": label})
    return records_table(list(records[0]), lambda: enumerate(records, 1), "row")
