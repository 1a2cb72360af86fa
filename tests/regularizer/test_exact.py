"""The chunked step against the textbook step."""

import math

import pytest
import torch
import transformers as tf

from simreg import Guide, Regularizer
from tests.regularizer.models import CONFIGS, build, ragged_batch
from tests.regularizer.textbook import (
    dense_coscor,
    gradient_of,
    relative_error,
    run,
    taken_gradient,
    textbook_loss,
    trainable,
)

TARGETS = ["representations", "gradients"]
MODELS = [*CONFIGS, "plain"]


def layers_for(name):
    return ["embed", "first", "second"] if name == "plain" else [0, 1, -1]


def assert_matches_textbook(model, guide, batch, layers, token_budget=20, oracle_tokens=None, **options):
    options = {"weight": 10.0, "tokens": "all"} | options
    oracle_options = options | ({"tokens": oracle_tokens} if oracle_tokens else {})
    wanted = textbook_loss(model, guide, batch, layers, **oracle_options)
    stats = Regularizer(model, guide, layers, token_budget=token_budget, copy_head=False, **options).backward(
        batch
    )
    assert float(stats.loss) == pytest.approx(wanted.item(), rel=1e-6)
    assert relative_error(taken_gradient(model), gradient_of(wanted, model)) < 1e-6
    return stats


@pytest.mark.parametrize("direction", ["toward", "away"])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_four_variants(name, target, direction):
    model, guide = build(name, 0), build(name, 1)
    stats = assert_matches_textbook(
        model, guide, ragged_batch(), layers_for(name), target=target, direction=direction
    )
    assert stats.chunks > 2


@pytest.mark.parametrize("tokens", ["all", "cls", "mean"])
@pytest.mark.parametrize("measure", ["coscor", "cka"])
@pytest.mark.parametrize("target", TARGETS)
def test_measures_and_tokens(target, measure, tokens):
    options = {"target": target, "measure": measure, "tokens": tokens}
    assert_matches_textbook(build("bert", 0), build("bert", 1), ragged_batch(), [1, 2], **options)


@pytest.mark.parametrize(("token_budget", "chunks"), [(1, 7), (math.inf, 1)])
@pytest.mark.parametrize("target", TARGETS)
def test_from_one_chunk_to_one_example_each(target, token_budget, chunks):
    stats = assert_matches_textbook(
        build("bert", 0), build("bert", 1), ragged_batch(), [2], token_budget, target=target
    )
    assert stats.chunks == chunks


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_dropout_against_finite_differences(name, target):
    model, batch = build(name, 0).train(), ragged_batch()
    regularizer = Regularizer(
        model, build(name, 1), layers_for(name), target, token_budget=20, copy_head=False
    )

    def seeded_loss(seed=5):
        torch.manual_seed(seed)
        return regularizer.backward(batch).loss.item()

    assert seeded_loss(6) != seeded_loss(), "dropout is off"
    model.zero_grad()
    seeded_loss()
    gradient = taken_gradient(model)
    start = torch.nn.utils.parameters_to_vector(trainable(model)).detach()
    # DeBERTa v1 normalises in float32, which limits how small a difference can be resolved.
    size, tolerance = (3e-4, 5e-3) if name == "deberta-v1" else (1e-6, 1e-6)
    ends = []
    for sign in (1, -1):
        torch.nn.utils.vector_to_parameters(
            start + sign * size * gradient / gradient.norm(), trainable(model)
        )
        ends.append(seeded_loss())
    assert (ends[0] - ends[1]) / (2 * size) == pytest.approx(gradient.norm().item(), rel=tolerance)


def test_the_next_step_draws_new_dropout_masks():
    model, batch = build("bert", 0).train(), ragged_batch()
    regularizer = Regularizer(model, build("bert", 1), [1], token_budget=20)
    torch.manual_seed(0)
    regularizer.loss(batch)
    after_first_pass = torch.get_rng_state()
    torch.manual_seed(0)
    regularizer.backward(batch)
    assert torch.equal(torch.get_rng_state(), after_first_pass)


@pytest.mark.parametrize("target", TARGETS)
def test_guide_of_another_width_and_depth(target):
    guide = build("distilbert", 1, dim=10, n_layers=2)
    assert_matches_textbook(build("bert", 0), guide, ragged_batch(), [(3, 2), (1, 1)], target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_one_guide_to_approach_and_one_to_avoid(target):
    model, good, bad, batch = build("bert", 0), build("bert", 1), build("bert", 2), ragged_batch()
    guides = [good, Guide(bad, direction="away", weight=3.0, layers=[0, 2], tokens="mean", measure="cka")]
    stats = Regularizer(model, guides, [1, 2], target, token_budget=20, copy_head=False).backward(batch)
    wanted = (
        textbook_loss(model, good, batch, [1, 2], target)
        + textbook_loss(model, bad, batch, [0, 2], target, "away", 3.0, "cka", "mean")
        - run(model, batch, [], "representations")[0]
    )
    assert stats.similarity.shape == (4,)
    assert relative_error(taken_gradient(model), gradient_of(wanted, model)) < 1e-6


@pytest.mark.parametrize("padding_is_labelled", [False, True])
@pytest.mark.parametrize("target", TARGETS)
def test_causal_language_model(target, padding_is_labelled):
    model, guide = (build("gpt2", seed, head=tf.AutoModelForCausalLM) for seed in (0, 1))
    batch = ragged_batch()
    ids = batch["input_ids"]
    batch["labels"] = ids if padding_is_labelled else ids.masked_fill(batch["attention_mask"] == 0, -100)
    stats = assert_matches_textbook(model, guide, batch, [1, 2], target=target)
    assert float(stats.cross_entropy) == pytest.approx(model(**batch).loss.item(), rel=1e-5)


def test_cls_of_a_causal_model_is_its_last_token():
    assert_matches_textbook(
        build("gpt2", 0), build("gpt2", 1), ragged_batch(), [2], tokens="cls", oracle_tokens="last"
    )


@pytest.mark.parametrize("target", TARGETS)
def test_left_padding_keeps_its_positions(target):
    batch = {name: value.flip(-1) if value.ndim == 2 else value for name, value in ragged_batch().items()}
    assert_matches_textbook(build("gpt2", 0), build("gpt2", 1), batch, [1, 2], target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_guide_with_its_own_tokens_is_compared_by_example(target):
    model, guide = build("bert", 0), build("bert", 1, vocab_size=60)
    batch, claims = ragged_batch(), ragged_batch(seed=3, longest=6)
    claims["labels"] = batch["labels"]
    with pytest.warns(UserWarning, match="one mean row per example"):
        regularizer = Regularizer(
            model, Guide(guide, inputs="claim"), [2], target, token_budget=20, copy_head=False
        )
    regularizer.backward(batch | {"claim": claims})
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        (loss, (z,)), (_, (h,)) = (
            run(model, batch, [2], target, "mean"),
            run(guide, claims, [2], target, "mean"),
        )
    assert (
        relative_error(taken_gradient(model), gradient_of(loss - 10 * dense_coscor(z, h.detach()), model))
        < 1e-6
    )


@pytest.mark.parametrize("target", TARGETS)
def test_token_layer_against_a_layer_with_one_row_per_example(target):
    model, guide = build("bert", 0), build("plain", 1)
    with pytest.warns(UserWarning, match="one mean row per example"):
        assert_matches_textbook(
            model, guide, ragged_batch(), [(2, "second")], target=target, oracle_tokens="mean"
        )


def test_weights_criterion_and_logits_follow_their_examples():
    model, batch = build("bert", 0), ragged_batch()
    weights, offsets = torch.rand(7, dtype=torch.float64), torch.randn(7, 3, dtype=torch.float64)

    def shifted(logits, labels, offsets):
        return torch.nn.functional.cross_entropy(logits + offsets, labels, reduction="none")

    extras = {"weights": weights, "loss_inputs": {"offsets": offsets}}
    stats = Regularizer(model, [], criterion=shifted, token_budget=20).backward(batch | extras)
    logits = model(batch["input_ids"], batch["attention_mask"]).logits
    wanted = (weights * shifted(logits, batch["labels"], offsets)).mean()
    torch.testing.assert_close(stats.logits, logits.detach())
    assert relative_error(taken_gradient(model), gradient_of(wanted, model)) < 1e-9


@pytest.mark.parametrize("target", TARGETS)
def test_loss_tensor_and_scale_accumulate_alike(target):
    model, guide, batch = build("bert", 0), build("bert", 1), ragged_batch()
    regularizer = Regularizer(model, guide, [1, 2], target, token_budget=20, copy_head=False)
    (0.25 * regularizer.loss(batch)).backward()
    regularizer.backward(batch, scale=0.5)
    wanted = gradient_of(0.75 * textbook_loss(model, guide, batch, [1, 2], target), model)
    assert relative_error(taken_gradient(model), wanted) < 1e-6


@pytest.mark.parametrize("target", TARGETS)
def test_a_single_example_adds_no_term(target):
    model, batch = build("bert", 0), ragged_batch(examples=1)
    Regularizer(model, build("bert", 1), [2], target, tokens="cls", copy_head=False).backward(batch)
    assert relative_error(taken_gradient(model), gradient_of(run(model, batch, [], "")[0], model)) < 1e-9
