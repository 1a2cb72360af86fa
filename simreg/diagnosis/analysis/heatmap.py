"""Every layer of one model against every layer of another, exactly, over a whole data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simreg.data.examples import Examples
from simreg.diagnosis.analysis.states import Encoder, chosen_layers
from simreg.errors import InputError
from simreg.models.spec import each_batch
from simreg.models.transformer import TransformerSpec
from simreg.step import SimilarityAccumulator
from simreg.support.console import say

# The unbiased CKA is not defined for fewer.
_LEAST_ROWS = 4


@dataclass(frozen=True)
class Heatmap:
    """`values[i, j]` compares layer i of the first model with layer j of the second, over `count` rows."""

    values: np.ndarray
    measure: str
    tokens: str
    count: int


def heatmap(
    models: Sequence[TransformerSpec], examples: Examples, measure: str, tokens: str | None = None
) -> Heatmap:
    """By default every token is a row, unless the two models read different tokens."""
    length = min(spec.max_length for spec in models)
    first, second = (replace(spec, max_length=length, _collators={}) for spec in models)
    same_inputs = first.reads_like(second)
    if tokens == "all" and not same_inputs:
        raise InputError(
            "The models read different tokens, so these cannot be paired. Use --tokens mean or cls."
        )
    if tokens is None and not same_inputs:
        say("The models read different tokens, so one mean row per example is compared.")
    tokens = tokens or ("all" if same_inputs else "mean")

    sides = [(Encoder(each), each.collator(examples), chosen_layers(each, None)) for each in (first, second)]
    lengths = np.maximum(*(collator.lengths for _, collator, _ in sides))
    count = lengths.sum() if tokens == "all" else len(lengths)
    if count < _LEAST_ROWS:
        raise InputError(f"A similarity needs {_LEAST_ROWS} rows or more, and {examples.name} gives {count}.")
    accumulator = SimilarityAccumulator(measure)
    for rows in each_batch(lengths, "comparing"):
        z, h = (encoder.rows(collator(rows), tokens, layers) for encoder, collator, layers in sides)
        accumulator.update(z, h)
    return Heatmap(accumulator.compute().numpy(), measure, tokens, accumulator.count)
