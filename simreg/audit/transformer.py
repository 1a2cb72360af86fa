"""The Transformer on one field, with and without its pretraining, on the same held-out rows."""

from collections.abc import Callable, Sequence

from simreg.audit.folds import Folds
from simreg.audit.results import PRETRAINED, ProbeResult, Score
from simreg.data.examples import Examples, Role
from simreg.data.labels import training_ids
from simreg.data.words import each_text
from simreg.errors import InputError


def transformer_models(
    examples: Examples,
    role: Role,
    names: Sequence[str],
    train: Callable[..., float],
    most_rows: int,
    seed: int,
) -> dict[str, ProbeResult]:
    """`train` takes `pretrained`, `train_rows` and `test_rows`, and returns the accuracy on the last."""
    folds = Folds.by_text(each_text(examples.column(role)), most_rows, seed)
    train_rows, test_rows = (folds.rows[part] for part in next(folds.splits()))
    if not len(train_rows):
        raise InputError(
            f"Every row of {examples.name} has the same {examples.field_name(role)}; none can be held out."
        )
    gold = training_ids(examples)[test_rows]
    return {
        name: ProbeResult(
            Score.of(gold, train(pretrained=name == PRETRAINED, train_rows=train_rows, test_rows=test_rows)),
            {},
        )
        for name in names
    }
