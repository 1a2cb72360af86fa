"""Every layer of one model against every layer of another, exactly, over a whole data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simreg.accumulator import SimilarityAccumulator
from simreg.analysis.states import Encoder, chosen_layers
from simreg.console import say
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.learner import each_batch
from simreg.models.transformer import TransformerLearner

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
    models: Sequence[TransformerLearner], examples: Examples, measure: str, tokens: str | None = None
) -> Heatmap:
    """By default every token is a row, unless the two models read different tokens."""
    length = min(learner.max_length for learner in models)
    first, second = (replace(learner, max_length=length, _feeds={}) for learner in models)
    same_inputs = first.reads_like(second)
    if tokens == "all" and not same_inputs:
        raise InputError(
            "The models read different tokens, so these cannot be paired. Use --tokens mean or cls."
        )
    if tokens is None and not same_inputs:
        say("The models read different tokens, so one mean row per example is compared.")
    tokens = tokens or ("all" if same_inputs else "mean")

    sides = [(Encoder(each), each.feed(examples), chosen_layers(each, None)) for each in (first, second)]
    lengths = np.maximum(*(feed.lengths for _, feed, _ in sides))
    if (count := lengths.sum() if tokens == "all" else len(lengths)) < _LEAST_ROWS:
        raise InputError(f"A similarity needs {_LEAST_ROWS} rows or more, and {examples.name} gives {count}.")
    accumulator = SimilarityAccumulator(measure)
    for rows in each_batch(lengths, "comparing"):
        z, h = (encoder.rows(feed(rows), tokens, layers) for encoder, feed, layers in sides)
        accumulator.update(z, h)
    return Heatmap(accumulator.compute().numpy(), measure, tokens, accumulator.count)
