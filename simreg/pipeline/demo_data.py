"""Generated fact checks: does the evidence's number exceed the claim's?"""

import numpy as np

from simreg.data.examples import Examples

SPLITS = {"train": slice(0, 9600), "dev": slice(9600, 11100)}

_ANIMALS = ("badger", "crow", "fox", "hare", "jay", "mole", "mouse", "otter", "stoat", "vole")
_FOODS = ("acorns", "berries", "eggs", "nuts", "seeds", "snails")
# Of unequal lengths, so that no model can count on where the number stands.
_OPENINGS = ("", "today ", "at dawn ", "by a river ", "deep in a wood ", "late on one cold night ")
_LARGEST = 20


def demo_examples(split: str) -> Examples:
    """The splits share no pair."""
    shape = (len(_OPENINGS), len(_ANIMALS), len(_FOODS), _LARGEST, _LARGEST - 1)
    codes = np.random.default_rng(0).permutation(np.prod(shape))[SPLITS[split]]
    evidence, claims, labels = [], [], []
    for opening, animal, food, count, gap in zip(*np.unravel_index(codes, shape), strict=True):
        bound = (count + 1 + gap) % _LARGEST
        evidence.append(f"{_OPENINGS[opening]}the {_ANIMALS[animal]} found {count + 2} {_FOODS[food]}")
        claims.append(f"it found over {bound + 2}")
        labels.append("SUPPORTS" if count > bound else "REFUTES")
    return Examples.from_columns(f"demo:{split}", evidence, claims, labels)
