"""The guide does no more work than it must, and its cache never changes a result."""

import pytest
import torch
import torch.nn.functional as F

from simreg import Regularizer
from tests.regularizer.models import build, checked, ragged_batch
from tests.regularizer.textbook import gradient_of, relative_error, taken_gradient, textbook_loss

each_target = pytest.mark.parametrize("target", ["representations", "gradients"])


def examples_seen_by(module):
    seen = []
    module.register_forward_hook(lambda _, __, output: seen.extend([output.requires_grad] * len(output)))
    return seen


def test_nothing_runs_above_the_highest_layer_and_no_graph_is_built():
    guide = build("bert", 1)
    low, top = (checked(Regularizer(build("bert", 0), guide, layers)) for layers in ([0, 1], [-1]))
    first, second = (examples_seen_by(block.attention.self.query) for block in guide.bert.encoder.layer[:2])
    head = examples_seen_by(guide.classifier)
    low.backward(ragged_batch())
    assert (first, second) == ([False] * 7, [])
    top.backward(ragged_batch())
    assert (second, head) == ([False] * 7, [])


@each_target
@pytest.mark.parametrize("measure", ["coscor", "cka"])
def test_cache_knows_examples_in_other_batches_and_paddings(target, measure):
    model, guide = build("bert", 0), build("bert", 1)
    regularizer = checked(
        Regularizer(model, guide, [1, 2], target, measure=measure, token_budget=20, copy_head=False)
    )
    seen = examples_seen_by(guide.bert.embeddings)
    old, new = ragged_batch(0), ragged_batch(1, examples=3)
    regularizer.backward(old)
    model.zero_grad()

    mixed = {name: torch.cat([old[name][[5, 0, 2]], new[name]]) for name in old}
    mixed = {name: F.pad(value, (0, 4)) if value.ndim == 2 else value for name, value in mixed.items()}
    regularizer.backward(mixed)
    assert len(seen) == 7 + 3
    wanted = gradient_of(textbook_loss(model, guide, mixed, [1, 2], target, measure=measure), model)
    assert relative_error(taken_gradient(model), wanted) < 1e-6


def test_another_label_is_another_gradient():
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch()
    regularizer = Regularizer(model, guide, [1], "gradients", copy_head=False)
    regularizer.backward(batch)
    batch["labels"] = (batch["labels"] + 1) % 3
    wanted = textbook_loss(model, guide, batch, [1], "gradients").item()
    assert regularizer.backward(batch).loss.item() == pytest.approx(wanted)


@pytest.mark.parametrize(("cache_bytes", "runs"), [(0, 28), (18_000, 21), (2**20, 14)])
def test_cache_keeps_to_its_budget(cache_bytes, runs):
    guide = build("bert", 1)
    # A batch's rows take about 10 kB here, and those of the check's batch 3 kB.
    regularizer = checked(Regularizer(build("bert", 0), guide, [1], cache_bytes=cache_bytes))
    seen = examples_seen_by(guide.bert.embeddings)
    for seed in (0, 1, 0, 1):
        regularizer.backward(ragged_batch(seed))
    assert len(seen) == runs


def test_a_guide_that_moves_is_read_again():
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch()
    regularizer = Regularizer(model, guide, [2])
    regularizer.backward(batch)
    for average, parameter in zip(guide.parameters(), model.parameters(), strict=True):
        average.data.lerp_(parameter.data, 0.5)
    assert regularizer.backward(batch).loss.item() == pytest.approx(
        textbook_loss(model, guide, batch, [2]).item()
    )
