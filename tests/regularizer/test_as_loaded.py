"""Models as users load them, and what the step leaves behind."""

import copy
import math
import random

import peft
import pytest
import torch
from torch import nn

from simreg import Guide, Regularizer
from simreg.errors import InputError
from simreg.step.layers import default_layers
from tests.regularizer.models import build, ragged_batch
from tests.regularizer.textbook import flat, gradient_of, relative_error, taken_gradient, textbook_loss

each_target = pytest.mark.parametrize("target", ["representations", "gradients"])
LAYERS = [0, 1, 2]


def our_gradient(model, guide, target, layers=LAYERS, **options):
    torch.manual_seed(3)
    Regularizer(model, guide, layers, target, token_budget=20, copy_head=False, **options).backward(
        ragged_batch()
    )
    return taken_gradient(model)


@each_target
@pytest.mark.parametrize("layers", [LAYERS, ["bert.encoder.layer.1.attention"]])
def test_gradient_checkpointing_with_dropout(target, layers):
    model, guide = build("bert", 0).train(), build("bert", 1)
    wanted = our_gradient(model, guide, target, layers)
    model.gradient_checkpointing_enable()
    for keep_bytes in (0, 2**30):
        assert (
            relative_error(our_gradient(model, guide, target, layers, keep_bytes=keep_bytes), wanted) < 1e-9
        )


@each_target
def test_frozen_embeddings_and_frozen_guide(target):
    model, guide = build("bert", 0), build("bert", 1)
    loss = textbook_loss(model, guide, ragged_batch(), LAYERS, target)
    wanted = flat(
        torch.autograd.grad(loss, [p for name, p in model.named_parameters() if "embeddings" not in name])
    )
    model.bert.embeddings.requires_grad_(False)
    assert relative_error(our_gradient(model, guide.requires_grad_(False), target), wanted) < 1e-6


def test_only_the_head_is_trained():
    model, guide = build("bert", 0), build("bert", 1)
    model.bert.requires_grad_(False)
    wanted = gradient_of(textbook_loss(model, guide, ragged_batch(), LAYERS), model)
    assert relative_error(our_gradient(model, guide, "representations"), wanted) < 1e-6


@each_target
def test_lora(target):
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    model, guide = peft.get_peft_model(build("bert", 0), settings).double().eval(), build("bert", 1)
    got = our_gradient(model, guide, target)
    model.enable_input_require_grads()
    assert (
        relative_error(got, gradient_of(textbook_loss(model, guide, ragged_batch(), LAYERS, target), model))
        < 1e-6
    )


@each_target
def test_bf16_autocast_is_as_close_as_the_textbook_step(target):
    model, guide = (build("bert", seed, torch.float32, initializer_range=0.1) for seed in (0, 1))
    exact = our_gradient(model, guide, target)
    with torch.autocast("cpu", torch.bfloat16):
        ours = our_gradient(model, guide, target)
        textbook = textbook_loss(model, guide, ragged_batch(), LAYERS, target)
    assert (
        1e-4 < relative_error(ours, exact) < min(0.1, 2 * relative_error(gradient_of(textbook, model), exact))
    )


@each_target
@pytest.mark.parametrize("weights", [torch.float32, torch.float16])
def test_fp16_with_loss_scaling_on_confident_examples(target, weights):
    model, guide = (build("bert", seed, torch.float32, initializer_range=0.1) for seed in (0, 1))
    batch = ragged_batch() | {"labels": torch.zeros(7, dtype=torch.long)}
    # The cross-entropy's gradient at the layers is then about 1e-7, which float16 cannot hold.
    model.classifier.bias.data[0] = 11.0
    Regularizer(model, guide, LAYERS, target, token_budget=20, copy_head=False).backward(batch)
    exact = taken_gradient(model)

    regularizer = Regularizer(
        model.to(weights), guide.to(weights), LAYERS, target, token_budget=20, copy_head=False
    )
    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
    with torch.autocast("cpu", torch.float16, enabled=weights == torch.float32):
        loss = regularizer.loss(batch)
    scaler.scale(loss).backward()
    assert relative_error(taken_gradient(model) / 256, exact) < 0.03


@each_target
def test_model_and_guide_are_left_as_found(target):
    model, guide = build("bert", 0).train(), build("bert", 1).train()
    guide.bert.pooler.eval()
    guide.classifier.weight.grad = torch.ones_like(guide.classifier.weight)

    def state():
        modules = [*model.modules(), *guide.modules()]
        return (
            [module.training for module in modules],
            [
                sum("simreg" in str(getattr(hook, "func", hook).__module__) for hook in hooks(m))
                for m in modules
            ],
            [p.requires_grad for p in (*model.parameters(), *guide.parameters())],
            [None if p.grad is None else p.grad.tolist() for p in guide.parameters()],
            flat(guide.parameters()).tolist(),
            copy.deepcopy(model.config.to_dict()),
            model.config._attn_implementation,
            torch.backends.cuda.flash_sdp_enabled(),
        )

    def hooks(module):
        return [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]

    before = state()
    in_training_mode = our_gradient(model, guide, target)
    assert state() == before
    assert torch.equal(our_gradient(model, guide.eval(), target), in_training_mode), "the guide used dropout"


@pytest.mark.parametrize(("family", "keep_bytes"), [("bert", 2**30), ("gpt2", 0)])
def test_a_compiled_model_stays_compiled_for_representations(family, keep_bytes):
    model, guide, graphs, runs = build(family, 0).train(), build(family, 1), [], []

    def counting(graph, _):
        graphs.append(graph)
        return lambda *inputs: (runs.append(1), graph(*inputs))[1]

    wanted = our_gradient(model, guide, "representations")
    torch.compiler.reset()
    compiled = torch.compile(model, backend=counting, dynamic=True)
    regularizer = Regularizer(compiled, guide, LAYERS, token_budget=20, keep_bytes=keep_bytes)
    seen = []
    for _ in range(2):
        torch.manual_seed(3)
        chunks = regularizer.backward(ragged_batch()).chunks
        assert relative_error(taken_gradient(model), wanted) < 1e-9
        seen.append(len(graphs))
    assert seen[0] == seen[1] and len(runs) >= 2 * chunks


def test_a_compiled_model_runs_eagerly_for_gradients():
    model, guide = build("bert", 0), build("bert", 1)
    assert torch.equal(
        our_gradient(torch.compile(model), guide, "gradients"), our_gradient(model, guide, "gradients")
    )


def test_paper_layers_scale_with_depth():
    assert default_layers("representations", "toward", 12, 12) == [(10, 10), (11, 11), (12, 12)]
    assert [own for own, _ in default_layers("gradients", "toward", 12, 12)] == [0, 1, 7, 11, 12]
    assert default_layers("representations", "toward", 2, 2) == [(1, 1), (2, 2)]
    assert default_layers("representations", "away", 12, 2) == [(-1, -1)]


class Features(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.head = nn.Linear(5, 6), middle, nn.Linear(6, 3)

    def forward(self, features):
        return self.head(self.middle(self.first(features)).tanh())


class PythonNoise(nn.Module):
    def forward(self, x):
        return x + random.random()


def feature_batch():
    torch.manual_seed(0)
    return {"features": torch.randn(9, 5), "labels": torch.arange(9) % 3}


def test_batch_norm_runs_in_one_chunk_or_is_refused():
    model, guide = Features(nn.BatchNorm1d(6)), Features(nn.Identity())
    assert (
        Regularizer(model, guide, ["middle"], "gradients", copy_head=False).backward(feature_batch()).chunks
        == 1
    )
    assert model.middle.num_batches_tracked == 1
    with pytest.raises(InputError, match="token_budget"):
        Regularizer(model, guide, ["middle"], token_budget=3).backward(feature_batch())


def test_randomness_that_cannot_be_replayed_is_refused():
    random.seed(0)
    model, guide = Features(PythonNoise()), Features(nn.Identity())
    with pytest.raises(InputError, match=r"token_budget=math\.inf"):
        Regularizer(model, guide, ["middle"], token_budget=3).backward(feature_batch())
    assert (
        Regularizer(model, guide, ["middle"], token_budget=math.inf).backward(feature_batch()).loss.isfinite()
    )


@each_target
def test_reentrant_checkpointing_is_refused(target):
    model = build("bert", 0).train()
    model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": True})
    with pytest.raises(InputError, match="use_reentrant=False"):
        our_gradient(model, build("bert", 1), target)


def test_attention_without_a_second_derivative_is_refused():
    model = build("bert", 0)
    model.set_attn_implementation("flex_attention")
    with pytest.raises(InputError, match="attn_implementation='sdpa'"):
        our_gradient(model, build("bert", 1), "gradients")


def test_guide_with_another_vocabulary_needs_a_word_from_the_user():
    model, guide = build("bert", 0), build("bert", 1, vocab_size=64)
    with pytest.raises(InputError, match="same_tokenizer"):
        Regularizer(model, guide)
    assert our_gradient(model, Guide(guide, same_tokenizer=True), "representations").norm() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [4]}, "0 .* to 3"),
        ({"layers": [-5]}, "out of range"),
        ({"layers": []}, "at least one"),
        ({"layers": ["bert.poler"]}, "Did you mean 'bert.pooler'"),
        ({"target": "gradient"}, "Did you mean 'gradients'"),
        ({"direction": "up"}, "toward, away"),
        ({"weight": -1}, "direction"),
        ({"weight": math.nan}, "weight"),
        ({"token_budget": 0}, "token_budget"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Regularizer(build("bert", 0), build("bert", 1), **options)


def test_bad_batches_are_named():
    regularizer, batch = Regularizer(build("bert", 0), build("bert", 1)), ragged_batch()
    for change, message in [
        ({"labels": None}, "labels"),
        ({"labels": torch.rand(7, 3)}, "class numbers"),
        ({"attention_mask": torch.ones(7, 1, 11, 11)}, "attention_mask"),
        ({"weights": torch.ones(3)}, "one weight per example"),
    ]:
        with pytest.raises(InputError, match=message):
            regularizer.backward(batch | change)


def test_second_derivative_of_the_step_raises():
    model = build("bert", 0)
    loss = Regularizer(model, build("bert", 1)).loss(ragged_batch())
    with pytest.raises(RuntimeError, match="create_graph"):
        torch.autograd.grad(loss, model.classifier.weight, create_graph=True)
