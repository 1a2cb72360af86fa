"""What matters on a GPU, as far as a CPU can show it. The meta device stands in: it has no values to read."""

import math
from functools import partial

import pytest
import torch
from torch import nn

from simreg import Regularizer
from simreg.step.rows import Rows
from tests.regularizer.counts import Counts, count
from tests.regularizer.models import build, ragged_batch


@pytest.mark.parametrize(("keep_bytes", "fresh", "cached"), [(math.inf, 0, 1), (0, 1, 2)])
@pytest.mark.parametrize("tokens", ["all", "cls"])
@pytest.mark.parametrize("target", ["representations", "gradients"])
def test_a_step_waits_at_most_twice(target, tokens, keep_bytes, fresh, cached):
    # Not a Transformers model, whose own forward pass reads the mask.
    model, guide = (build("plain", seed, torch.float32).to("meta") for seed in (0, 1))
    regularizer = Regularizer(
        model,
        guide,
        ["embed", "first"],
        target,
        tokens=tokens,
        token_budget=20,
        keep_bytes=keep_bytes,
        copy_head=False,
    )
    for wanted in (fresh, cached):
        counts = count(lambda batch: lambda: regularizer.backward(batch), ragged_batch())
        stats = regularizer.last_stats
        assert (counts.waits, stats.loss.is_meta, stats.chunks > 2) == (wanted, True, True)


def test_cudnn_does_not_plan_attention_for_each_chunk():
    model, guide, seen = build("bert", 0), build("bert", 1), []
    for each in (model, guide):
        each.bert.embeddings.register_forward_hook(
            lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled())
        )
    Regularizer(model, guide).backward(ragged_batch())
    assert set(seen) == {False} and torch.backends.cuda.cudnn_sdp_enabled()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(40, 6), nn.LSTM(6, 6), nn.Linear(6, 3)

    def forward(self, input_ids, attention_mask):
        self.had_cudnn = torch.backends.cudnn.enabled
        return self.head(self.lstm(self.embed(input_ids).transpose(0, 1))[0][0])


@pytest.mark.parametrize(("target", "has_cudnn"), [("representations", True), ("gradients", False)])
def test_a_recurrent_guide_leaves_cudnn_when_it_needs_a_backward(target, has_cudnn, request):
    conv = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    conv.fp32_precision = "ieee"
    guide = Recurrent()
    Regularizer(build("plain", 0, torch.float32), guide, ["embed"], target, copy_head=False).backward(
        ragged_batch()
    )
    assert guide.had_cudnn == has_cudnn and torch.backends.cudnn.enabled


def test_means_of_bf16_rows_keep_the_differences_between_examples():
    values = (10 + torch.randn(400, 8, generator=torch.Generator().manual_seed(0))).bfloat16()
    means = Rows(values, [100] * 4).example_means().values
    torch.testing.assert_close(means.double(), values.double().view(4, 100, 8).mean(1), rtol=1e-6, atol=0)


def test_counts_of_a_step_worked_by_hand():
    weight = torch.zeros(4, 5, device="meta")

    def prepare(rows):
        return lambda: bool((rows.to("meta").T @ weight).relu().sum())

    assert count(prepare, torch.zeros(4, 3)) == Counts(operations=4, flops=2 * 3 * 4 * 5, waits=2)
