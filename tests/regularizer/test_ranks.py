"""Ranks with unequal shares of a batch get the gradient of the whole batch."""

import pytest
import torch
import torch.distributed as dist

from simreg import Guide, Regularizer
from simreg.errors import InputError
from simreg.support.ranks import world
from tests.regularizer.models import build, ragged_batch
from tests.regularizer.test_peft import on_one_base, textbook_gradient
from tests.regularizer.textbook import (
    gradient_of,
    neighbour_agreement,
    relative_error,
    taken_gradient,
    textbook_loss,
)
from tests.scale.processes import results_of

LAYERS = [0, 2, 3]
# How many of the 40 examples each of three ranks has. All tokens exchange moments; one row each, rows.
SHARES = [(25, 12, 3), (0, 39, 1)]
SETTINGS = [
    {"target": "representations"},
    {"target": "gradients", "direction": "away", "weight": 10.0, "tokens": "all"},
    {"target": "gradients", "measure": "cka"},
    {"target": "representations", "measure": neighbour_agreement},
    {"target": "representations", "tokens": "mean"},
]


def share_of(batch, shares):
    start = sum(shares[: dist.get_rank()])
    return {name: value[start : start + shares[dist.get_rank()]] for name, value in batch.items()}


def errors_on_this_rank():
    world.join()
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch(examples=40)
    errors = []
    for settings in SETTINGS:
        loss = textbook_loss(model, guide, batch, LAYERS, **settings)
        wanted = gradient_of(loss, model)
        for shares in SHARES:
            stats = Regularizer(model, guide, LAYERS, token_budget=150, copy_head=False, **settings).backward(
                share_of(batch, shares)
            )
            assert len(stats.logits) == shares[dist.get_rank()]
            errors += [
                relative_error(taken_gradient(model), wanted),
                abs(float(stats.loss / loss.detach()) - 1),
            ]

    # The guide's own inputs and the criterion's travel with the example that a rank with no rows borrows.
    own = share_of(batch, SHARES[1])
    own |= {"seen": dict(own), "loss_inputs": {"factor": torch.ones(len(own["labels"]))}}

    def criterion(logits, labels, factor):
        return factor * torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    regularizer = Regularizer(model, Guide(guide, inputs="seen"), LAYERS, tokens="mean", criterion=criterion)
    regularizer.loss(own).backward()
    errors.append(relative_error(taken_gradient(model), wanted))

    with pytest.raises(InputError, match="no examples"):
        regularizer.backward(share_of(batch, (0, 0, 0)))
    return errors


def errors_with_lora():
    world.join()
    (model, guide), batch = on_one_base(build("bert", 0)), ragged_batch()
    errors = []
    for target in ("representations", "gradients"):
        Regularizer(model, guide, LAYERS, target, token_budget=20, copy_head=False).backward(
            share_of(batch, (5, 2))
        )
        errors.append(
            relative_error(taken_gradient(model), textbook_gradient(model, guide, batch, LAYERS, target))
        )
    return errors


def test_two_ranks_with_lora_on_a_shared_base():
    assert max(map(max, results_of(errors_with_lora, ranks=2))) < 1e-6


def passes_with_sharded_weights():
    world.join()
    model, batch, passes, totals = build("bert", 0), ragged_batch(), [], []
    next(model.parameters()).ds_id = 0
    model.register_forward_pre_hook(lambda *_: passes.append(1))
    regularizer = Regularizer(model, build("bert", 1), [1], tokens="cls", token_budget=20)
    # One example alone needs a shorter check than six. Then only the second rank meets a new layout.
    for shares in [(6, 1), (4, 3), (4, 3)]:
        regularizer.backward(share_of(batch, shares), through=torch.Tensor.backward)
        totals.append(len(passes))
        passes.clear()
    return totals


def test_ranks_that_share_weights_make_the_same_passes_in_the_check():
    first, second = results_of(passes_with_sharded_weights, ranks=2)
    assert first == second and first[1] > first[2]


def test_three_ranks_match_the_textbook_step_on_the_whole_batch():
    for errors in results_of(errors_on_this_rank, ranks=3):
        assert len(errors) == 21 and max(errors) < 1e-6


@pytest.mark.parametrize(
    ("target", "through"), [("gradients", torch.Tensor.backward), ("representations", None)]
)
def test_zero3_is_refused_where_it_would_not_be_exact(target, through):
    model = build("bert", 0)
    next(model.parameters()).ds_id = 0
    with pytest.raises(InputError, match="ZeRO stage 2"):
        Regularizer(model, build("bert", 1), LAYERS, target, copy_head=False).backward(
            ragged_batch(), through=through
        )
