"""Parts of a data set, so that an analysis tokenizes only the rows that it reads."""

import numpy as np

from simreg.data.examples import Examples


def take(examples: Examples, rows: np.ndarray) -> Examples:
    table = examples.table.with_format("arrow")[:].take(rows)
    return Examples.from_arrow(table, examples.name, examples.fields, examples.label_names, examples.groups)


def sample(examples: Examples, most: int | None, seed: int = 0) -> Examples:
    if most is None or len(examples) <= most:
        return examples
    return take(examples, np.sort(np.random.default_rng(seed).choice(len(examples), most, replace=False)))
