"""The packed step against a double backward through Transformers' models in float64, with dropout."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from bench.interpreter import large_blocks
from bench.pretend_gpu import LOSS_CALLS
from simreg import Guide, Regularizer
from simreg.methods.consistency import squared_error
from simreg.methods.output_losses import distillation_loss, product_loss
from simreg.methods.subtract import logit_distance
from simreg.models.stack import train_only_top
from simreg_kernels import torch_backend
from tests.packed.oracle import FAMILIES, batch_for, build, expected, seed_after
from tests.regularizer.textbook import relative_error, taken_gradient

TARGETS = ["representations", "gradients"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
both_targets = pytest.mark.parametrize("target", TARGETS)


def packed(model, guide, *arguments, **options):
    guides = guide.to(DEVICE) if isinstance(guide, torch.nn.Module) else guide
    return Regularizer(
        model.to(DEVICE), guides, *arguments, **{"step": "packed", "copy_head": False} | options
    )


def gradient(regularizer, model, batch):
    torch.manual_seed(3)
    stats = regularizer.backward(batch)
    return float(stats.loss), taken_gradient(model).cpu()


def assert_exact(model, guide, batch, layers, target, backend="torch", more=None, task=None, **options):
    regularizer = packed(model, guide, layers, target, backend=backend, **options)
    loss, got = gradient(regularizer, model, batch | (more or {}))
    wanted_loss, wanted = expected(model, guide, [batch], [seed_after(3)], layers, target, task, **options)
    assert relative_error(got, wanted) < 1e-5
    assert loss == pytest.approx(wanted_loss, abs=1e-4)


@both_targets
@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family, backend, target, monkeypatch):
    """The longest text exceeds the buckets of relative positions, the window, and a block of attention."""
    model, on_cpu = build(family, 0).train(), backend == "triton" and DEVICE == "cpu"
    batch, layers = batch_for(model, (5, 150, 1, 9, 23, 12)), [0, 1, model.config.num_hidden_layers]
    # The loss's kernels know nothing of the family, and take half of the interpreter's time.
    for name in LOSS_CALLS if on_cpu and family != "bert" else ():
        monkeypatch.setattr(f"simreg_kernels.triton_backend.{name}", getattr(torch_backend, name))
    with large_blocks() if on_cpu else nullcontext():
        assert_exact(model, build(family, 1), batch, layers, target, backend)


@pytest.mark.parametrize("family", FAMILIES)
def test_plain_steps(family):
    model = build(family, 0).train()
    got = gradient(packed(model, [], backend="torch"), model, batch := batch_for(model))[1]
    assert relative_error(got, expected(model, None, [batch], [seed_after(3)])[1]) < 1e-5


@both_targets
@pytest.mark.parametrize("family", ["bert", "modernbert-mean"])
@pytest.mark.parametrize(
    "options",
    [
        {"tokens": "cls"},
        {"tokens": "mean", "direction": "away", "weight": 2},
        {"measure": "cka"},
        {"measure": "cka", "tokens": "mean", "weight": 3},
    ],
    ids=str,
)
def test_options(family, target, options):
    model = build(family, 0, torch.float64).train()
    assert_exact(model, build(family, 1, torch.float64), batch_for(model), [1, 2], target, **options)


@both_targets
@pytest.mark.parametrize(("family", "other"), [("bert", "deberta-v2"), ("modernbert", "mpnet")])
def test_a_guide_of_another_family_width_and_depth(family, other, target):
    wider = {"hidden_size": 32, "pooler_hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 4}
    model = build(family, 0).train()
    assert_exact(model, build(other, 1, **wider), batch_for(model), [(0, 1), (2, 3), (2, 2)], target)


@both_targets
@pytest.mark.parametrize("criterion", [None, product_loss, distillation_loss, squared_error, logit_distance])
def test_row_weights_and_criteria(criterion, target):
    model = build("bert", 0).train()
    batch, weights, table = batch_for(model), torch.rand(6), torch.rand(6, 3).softmax(1)
    inputs = {} if criterion is None else {"log_bias" if criterion is product_loss else "targets": table}

    def task(logits):
        each = criterion or (lambda *pair: F.cross_entropy(*pair, reduction="none"))
        return (each(logits, batch["labels"], *(x.double() for x in inputs.values())) * weights).mean()

    more = {"weights": weights, "loss_inputs": inputs}
    assert_exact(model, build("bert", 1), batch, [0, 2], target, more=more, task=task, criterion=criterion)


@both_targets
@pytest.mark.parametrize("family", ["bert", "deberta-v3", "mpnet", "modernbert"])
@pytest.mark.parametrize("frozen", ["lower layers", "all but the head", "matrices", "one of three"])
def test_frozen_weights(frozen, family, target):
    model = build(family, 0)
    if frozen == "lower layers":
        train_only_top(model, 1)
    for name, each in model.base_model.named_parameters():
        is_key = any(part in name for part in (".key", ".k.", "Wo"))
        if {"all but the head": True, "matrices": each.ndim > 1, "one of three": is_key}.get(frozen):
            each.requires_grad_(False)
    # The oracle needs a graph from the embeddings on.
    batch, reference = batch_for(model), build(family, 0).train()
    got = gradient(packed(model.train(), build(family, 1), [0, 2], target, backend="torch"), model, batch)[1]
    whole = expected(reference, build(family, 1), [batch], [seed_after(3)], [0, 2], target)[1]
    is_trained = torch.cat([torch.full((each.numel(),), each.requires_grad) for each in model.parameters()])
    assert relative_error(got, whole[is_trained]) < 1e-5


@both_targets
@pytest.mark.parametrize("family", ["bert", "deberta-v3", "modernbert"])
def test_recomputing_gives_the_same_bits(family, target):
    model, guide = build(family, 0).train(), build(family, 1)
    kept, *recomputed = (
        gradient(packed(model, guide, target=target, backend="torch", **limit), model, batch_for(model))[1]
        for limit in ({}, {"token_budget": 16}, {"micro_batch": 2}, {"keep_bytes": 0})
    )
    assert all(torch.equal(kept, each) for each in recomputed)


@both_targets
def test_several_guides_own_inputs_and_other_targets_as_the_generic_step(target):
    model = build("bert", 0, torch.float64).eval().to(DEVICE)
    batch = batch_for(model) | {"own": {"input_ids": torch.randint(40, (6, 50))}}
    other = build("roberta", 1, torch.float64).to(DEVICE)
    guides = [
        Guide(other if target == "gradients" else other.roberta, inputs="own", tokens="mean", layers=[2]),
        Guide(build("electra", 2, torch.float64).to(DEVICE), direction="away", tokens="all", layers=[1, 2]),
    ]

    def binary(logits, labels):
        return F.binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(1)

    unlabelled = batch["labels"].index_fill(0, torch.tensor([1]), -100)
    for labels, criterion in ((unlabelled, None), (torch.rand(6, 3).round().double(), binary)):
        ours, generic = (
            packed(model, guides, target=target, step=each, criterion=criterion)
            for each in ("packed", "generic")
        )
        (_, got), (_, wanted) = (
            gradient(each, model, batch | {"labels": labels}) for each in (ours, generic)
        )
        assert relative_error(got, wanted) < 1e-6
        torch.testing.assert_close(
            *(vars(each.last_stats) | {"chunks": 1} for each in (ours, generic)), atol=1e-5, rtol=1e-5
        )


def test_losses_that_are_scaled_added_and_backpropagated_late():
    model = build("bert", 0).train()
    regularizer, batches = (
        packed(model, build("bert", 1), backend="torch"),
        [batch_for(model, seed=n) for n in (0, 1)],
    )
    first, second = (gradient(regularizer, model, each)[1] for each in batches)
    losses = []
    for batch in batches:
        torch.manual_seed(3)
        losses.append(regularizer.loss(batch))
    (2 * losses[0] + losses[1]).backward()
    torch.manual_seed(3)
    regularizer.backward(batches[0], scale=0.5, through=torch.Tensor.backward)
    assert relative_error(taken_gradient(model).cpu(), 2.5 * first + second) < 1e-6


@both_targets
@pytest.mark.parametrize("family", ["bert", "deberta-v3", "modernbert"])
def test_bf16_is_as_near_as_autocast(family, target):
    model, guide = build(family, 0).eval(), build(family, 1)
    batch, errors = batch_for(model, [20] * 16), {}
    wanted = expected(model, guide, [batch], [0], [1, 2], target)[1]
    for step in ("packed", "generic"):
        with torch.autocast(DEVICE, torch.bfloat16):
            got = gradient(packed(model, guide, [1, 2], target, step=step), model, batch)[1]
        errors[step] = relative_error(got, wanted)
    assert 1e-4 < errors["packed"] < 2 * errors["generic"]
