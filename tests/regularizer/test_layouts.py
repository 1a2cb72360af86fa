"""Models, layouts of a batch and budgets drawn at random, against one padded batch and plain autograd."""

import copy
import math
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.models import CLASSES, VOCABULARY, build, padded_on_the_left, ragged_batch
from tests.regularizer.textbook import (
    dense_coscor,
    gradient_of,
    relative_error,
    taken_gradient,
    textbook_loss,
)

WIDTH = 6
each_target = pytest.mark.parametrize("target", ["representations", "gradients"])
# How the tokens read each other, and how they become one vector. Some see padding or other examples.
MIXERS = ["none", "recurrent", "convolution", "pairs", "batch mean"]
POOLS = ["masked mean", "mean", "last column"]
CONTAINERS = {
    "list": np.ndarray.tolist,
    "tuple": tuple,
    "array": np.array,
    "series": pd.Series,
    "tensor": torch.tensor,
}
EXTRAS = [
    "topic",
    "names",
    "second text",
    "second text unmasked",
    "tags",
    "features",
    "prior",
    "flat",
    "nested",
]


class Drawn(nn.Module):
    def __init__(self, mixer, pool):
        super().__init__()
        self.mixer, self.pool = mixer, pool
        self.embed, self.rnn = nn.Embedding(VOCABULARY, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.conv, self.layer = nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, input_ids, attention_mask, nested=None, **extras):
        x, mask = self.embed(input_ids), attention_mask[..., None]
        if "tags" in extras:
            x = x + self.embed(extras["tags"])
        if self.mixer == "recurrent":
            x = self.rnn(x)[0]
        elif self.mixer == "convolution":
            x = self.conv(x.transpose(1, 2)).transpose(1, 2)
        elif self.mixer == "pairs":
            x = (
                x
                + F.avg_pool1d(x.transpose(1, 2), 2, ceil_mode=True)
                .repeat_interleave(2, 2)
                .mT[:, : x.shape[1]]
            )
        elif self.mixer == "batch mean":
            x = x - x.mean(0) / 2
        x = self.layer(x).tanh()
        pooled = {"masked mean": (x * mask).sum(1) / mask.sum(1), "mean": x.mean(1), "last column": x[:, -1]}
        return self.head((pooled[self.pool] + self._context(extras | (nested or {}))).sin())

    def _context(self, extras):
        total = 0
        if "topic" in extras:
            total = total + self.embed(torch.tensor([int(each) for each in extras["topic"]]))
        if "names" in extras:
            total = total + self.embed(torch.tensor([len(name) for name in extras["names"]]))
        if "other_ids" in extras:
            total = total + (
                self.embed(extras["other_ids"]) * extras.get("other_mask", torch.ones(1))[..., None]
            ).sum(1)
        if "features" in extras:
            total = total + extras["features"].sum(1, keepdim=True)
        if "prior" in extras:
            total = total + extras["prior"].sum()
        if "flat" in extras:
            total = total + extras["flat"].view(-1, 2).prod(1, keepdim=True)
        return total


def drawn_batch(seed, examples, width, side, extra, container):
    batch, rng = ragged_batch(seed, examples, width), np.random.default_rng(seed)
    if side == "left":
        batch = padded_on_the_left(batch)
    elif side == "none":
        batch["attention_mask"] = torch.ones_like(batch["attention_mask"])
    other = ragged_batch(seed + 100, examples, width)
    topics = CONTAINERS[container](rng.integers(VOCABULARY, size=examples))
    return (
        batch
        | {
            None: {},
            "topic": {"topic": topics},
            "names": {"names": ["x" * length for length in rng.integers(1, 9, examples)]},
            "second text": {"other_ids": other["input_ids"], "other_mask": other["attention_mask"]},
            "second text unmasked": {"other_ids": other["input_ids"]},
            "tags": {"tags": batch["input_ids"] % 5},
            # The shapes of these three match the batch's by chance, or not at all.
            "features": {"features": torch.tensor(rng.normal(size=(examples, width)))},
            "prior": {"prior": torch.tensor(rng.normal(size=examples))},
            "flat": {"flat": torch.tensor(rng.normal(size=2 * examples))},
            "nested": {"nested": {"topic": topics}},
        }[extra]
    )


def loss_and_rows(network, batch, target, tokens="all", loss_of=F.cross_entropy):
    inputs = {name: value for name, value in batch.items() if name not in ("labels", "weights")}
    seen = []
    with network.layer.register_forward_hook(lambda *call: seen.append(call[2])):
        loss = loss_of(network(**inputs), batch["labels"])
    state = torch.autograd.grad(loss, seen, create_graph=True)[0] if target == "gradients" else seen[0]
    texts = [rows[mask.bool()] for rows, mask in zip(state, batch["attention_mask"], strict=True)]
    pick = {
        "all": lambda rows: rows,
        "mean": lambda rows: rows.mean(0, keepdim=True),
        "last": lambda rows: rows[-1:],
    }
    return loss, torch.cat([pick[tokens](rows) for rows in texts])


def assert_exact(regularizer, model, guide, batch, *options):
    (loss, z), (_, h) = (loss_and_rows(each, batch, *options) for each in (model, guide))
    wanted = gradient_of(loss - 10 * dense_coscor(z, h.detach()), model)
    stats = regularizer.backward(batch)
    assert relative_error(taken_gradient(model), wanted) < 1e-6
    return stats


def pair_of(kind=("none", "masked mean"), guide_kind=None):
    torch.manual_seed(0)
    return Drawn(*kind).double(), Drawn(*guide_kind or kind).double()


kinds = st.tuples(st.sampled_from(MIXERS), st.sampled_from(POOLS[:1] * 2 + POOLS[1:]))
shapes = st.tuples(
    st.integers(0, 50),
    st.integers(4, 9),
    st.integers(4, 9),
    st.sampled_from(["right", "right", "left", "none"]),
)


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    kinds,
    kinds,
    st.lists(shapes, min_size=2, max_size=2),
    st.sampled_from([None, *EXTRAS]),
    st.sampled_from(list(CONTAINERS)),
    st.sampled_from(
        [{}, {"token_budget": 1}, {"token_budget": 20}, {"token_budget": math.inf}, {"micro_batch": 3}]
    ),
    st.sampled_from([0, math.inf]),
    st.sampled_from(["representations", "gradients"]),
)
@example(
    ("none", "mean"),
    ("none", "mean"),
    [(0, 5, 6, "none"), (1, 5, 6, "right")],
    None,
    "list",
    {},
    0,
    "gradients",
)
def test_any_model_layout_and_budget(kind, guide_kind, shapes, extra, container, budget, keep_bytes, target):
    model, guide = pair_of(kind, guide_kind)
    regularizer = Regularizer(
        model, guide, ["layer"], target, keep_bytes=keep_bytes, copy_head=False, **budget
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model gives an example another result")
        # The first batch comes again, from the guide's cache.
        for shape in [*shapes, shapes[0]]:
            batch = drawn_batch(*shape, extra, container)
            if target == "gradients" and shape[3] != "left" and "last column" in (kind[1], guide_kind[1]):
                # Few live rows would have a gradient, and the dense formula would divide by zero.
                batch["attention_mask"] = torch.ones_like(batch["attention_mask"])
            assert_exact(regularizer, model, guide, batch, target)


@pytest.mark.parametrize(
    ("extra", "container"),
    [("topic", name) for name in CONTAINERS]
    + [(name, "list") for name in ("names", "second text", "tags", "nested")],
)
def test_inputs_of_each_example_are_split_with_it(extra, container):
    model, guide = pair_of()
    regularizer = Regularizer(model, guide, ["layer"], micro_batch=3)
    assert (
        assert_exact(regularizer, model, guide, drawn_batch(0, 7, 9, "right", extra, container), "").chunks
        == 3
    )


def test_the_cache_tells_apart_examples_that_differ_only_in_a_list():
    model, guide = pair_of()
    regularizer, batch = Regularizer(model, guide, ["layer"], "gradients", copy_head=False), ragged_batch()
    for first in (0, 10):
        assert_exact(regularizer, model, guide, batch | {"topic": np.arange(first, first + 7)}, "gradients")


def test_a_model_that_mixes_examples_says_why_it_passes_the_budget():
    model, guide = pair_of(("batch mean", "masked mean"))
    with pytest.warns(UserWarning, match="one chunk"):
        stats = assert_exact(
            Regularizer(model, guide, ["layer"], micro_batch=2), model, guide, ragged_batch(), ""
        )
    assert stats.chunks == 1


def test_a_head_that_starts_at_zero_hides_nothing():
    model, guide = pair_of(("none", "mean"))
    regularizer, trained = (
        Regularizer(model, guide, ["layer"], token_budget=20),
        copy.deepcopy(model.state_dict()),
    )
    nn.init.zeros_(model.head.weight)
    regularizer.loss(ragged_batch())
    assert not model.head.weight.any()
    model.load_state_dict(trained)
    assert_exact(regularizer, model, guide, ragged_batch(), "")


def test_cls_of_a_recurrent_network_is_its_last_token():
    model, guide = pair_of(("recurrent", "masked mean"))
    assert_exact(Regularizer(model, guide, ["layer"], tokens="cls"), model, guide, ragged_batch(), "", "last")


def test_a_text_that_is_all_padding():
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch()
    model.set_attn_implementation("eager")
    regularizer = Regularizer(model, guide, [1], token_budget=20)
    regularizer.loss(batch)
    batch["attention_mask"][2] = 0
    regularizer.backward(batch)
    assert (
        relative_error(taken_gradient(model), gradient_of(textbook_loss(model, guide, batch, [1]), model))
        < 1e-6
    )


class Restless(Drawn):
    """Each pass leaves a trace in every kind of state."""

    def __init__(self):
        super().__init__("none", "masked mean")
        self.register_buffer("total", torch.zeros(()))
        self.calls = 0

    def forward(self, **inputs):
        self.total += torch.rand(()) + random.random() + np.random.rand()
        self.calls += 1
        return super().forward(**inputs)


def test_the_check_leaves_no_trace_and_is_made_once():
    model, batch, seen = Restless(), ragged_batch(), []
    model.register_forward_hook(lambda *_: seen.append(1))

    def trace_of(step):
        model.total, model.calls = torch.zeros(()), 0
        seen.clear(), torch.manual_seed(0), random.seed(0), np.random.seed(0)
        step(batch)
        draws = torch.rand(()).item(), random.random(), np.random.rand()
        return len(seen), (model.total.item(), model.calls, draws, taken_gradient(model).tolist())

    regularizer = Regularizer(model, [], micro_batch=4)
    (passes, first), (later_passes, later) = trace_of(regularizer.backward), trace_of(regularizer.backward)
    assert passes > later_passes == 2 and first == later


def bce(logits, labels):
    return F.binary_cross_entropy_with_logits(logits, labels.to(logits), reduction="none").sum(1)


@each_target
@pytest.mark.parametrize(
    ("labels", "criterion"),
    [
        (torch.arange(21).view(7, 3) % 4 == 0, bce),
        (
            torch.linspace(0, 1, 21).view(7, 3).double(),
            lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
        ),
        (torch.linspace(-2, 2, 7), lambda logits, labels: (logits[:, 0] - labels) ** 2 + logits[:, 1] ** 2),
    ],
    ids=["multi-label", "soft", "regression"],
)
def test_a_criterion_takes_any_targets(labels, criterion, target):
    model, guide = pair_of(("recurrent", "masked mean"))
    # Three columns, so that the rows of labels are as wide as the text.
    for batch in (ragged_batch() | {"labels": labels}, ragged_batch(longest=3) | {"labels": labels}):
        regularizer = Regularizer(
            model, guide, ["layer"], target, criterion=criterion, micro_batch=3, copy_head=False
        )
        stats = assert_exact(
            regularizer, model, guide, batch, target, "all", lambda *pair: criterion(*pair).mean()
        )
        torch.testing.assert_close(stats.logits, model(batch["input_ids"], batch["attention_mask"]))


def test_lists_serve_as_weights_and_labels():
    (model, _), batch, weights = pair_of(), ragged_batch(), [0.5, 1, 2, 0, 3, 1, 0.25]
    Regularizer(model, [], micro_batch=3).backward(
        batch | {"weights": weights, "labels": batch["labels"].tolist()}
    )
    losses = F.cross_entropy(
        model(batch["input_ids"], batch["attention_mask"]), batch["labels"], reduction="none"
    )
    assert (
        relative_error(taken_gradient(model), gradient_of((losses * torch.tensor(weights)).mean(), model))
        < 1e-9
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": ["heavy"] * 7}, "'weights'.* numbers"),
        ({"loss_inputs": {"offsets": torch.ones(9)}}, "'offsets'.* each of 7"),
        ({"labels": torch.rand(7)}, "criterion"),
    ],
)
def test_bad_entries_are_named(change, message):
    with pytest.raises(InputError, match=message):
        Regularizer(pair_of()[0], []).backward(ragged_batch() | change)
