"""A function of the user's own as the measure."""

import pytest
from torch import nn

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.models import build, ragged_batch
from tests.regularizer.textbook import (
    gradient_of,
    neighbour_agreement,
    relative_error,
    taken_gradient,
    textbook_loss,
)


@pytest.mark.parametrize("tokens", ["all", "mean"])
@pytest.mark.parametrize("target", ["representations", "gradients"])
def test_it_gets_the_rows_in_the_order_of_the_batch(target, tokens):
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch()
    options = {"target": target, "tokens": tokens, "measure": neighbour_agreement}
    Regularizer(model, guide, [1, 2], token_budget=20, copy_head=False, **options).backward(batch)
    wanted = gradient_of(textbook_loss(model, guide, batch, [1, 2], **options), model)
    assert relative_error(taken_gradient(model), wanted) < 1e-6


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda z, h: (z * h).sum(1), "scalar"),
        (lambda z, h: (z.detach() * h).sum(), "differentiable"),
        (lambda z, h: (nn.Linear(16, 16).double()(z) * h).sum(), "trainable weights"),
    ],
)
def test_a_measure_that_cannot_be_trained_on_is_refused(measure, message):
    with pytest.raises(InputError, match=message):
        Regularizer(build("bert", 0), build("bert", 1), measure=measure).backward(ragged_batch())
