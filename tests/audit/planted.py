"""Generated pairs with one known shortcut, or none."""

import numpy as np

from simreg.data.examples import Examples
from simreg.data.writer import write_table

LABELS = ("REFUTES", "SUPPORTS")


def planted(shortcut, rows=600, seed=0):
    """`shortcut` is "claim", "evidence", "overlap" or None."""
    rng = np.random.default_rng(seed)
    columns = {"evidence": [], "claim": [], "label": []}
    for _ in range(rows):
        supports = int(rng.integers(2))
        texts = {name: [f"w{word}" for word in rng.integers(300, size=6)] for name in ("evidence", "claim")}
        if shortcut == "overlap" and supports:
            texts["claim"][:4] = texts["evidence"][:4]
        if shortcut in texts and rng.random() < (0.1 if supports else 0.7):
            texts[shortcut][2:2] = ["did", "not"]
        for name, words in texts.items():
            columns[name].append(" ".join(words))
        columns["label"].append(LABELS[supports])
    return columns


def as_examples(columns):
    return Examples.from_columns("planted", columns["evidence"], columns["claim"], columns["label"])


def as_file(path, columns):
    write_table(path, columns)
    return str(path)
