"""A sample of the Transformers families, each with a trait that a step has to find out."""

import pytest
import torch
import torch.nn.functional as F
import transformers as tf
from torch.nn.attention import SDPBackend, sdpa_kernel

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.families import batch_with_end_tokens, build_family, error_of
from tests.regularizer.models import CLASSES, build, padded_on_the_left
from tests.regularizer.textbook import (
    dense_coscor,
    gradient_of,
    relative_error,
    taken_gradient,
    textbook_loss,
)

each_target = pytest.mark.parametrize("target", ["representations", "gradients"])
IGNORE_PADDING = [
    "bart",
    "bloom",
    "electra",
    "llama",
    "longformer",
    "mixtral",
    "modernbert",
    "opt",
    "t5",
    "xlm",
]
SEE_PADDING = ["convbert", "fnet", "funnel", "nystromformer", "xlnet"]


@pytest.mark.parametrize("family", IGNORE_PADDING + SEE_PADDING)
def test_both_targets_are_exact(family):
    model, guide = build_family(family, 0), build_family(family, 1)
    assert error_of(model, guide, "representations") < 1e-5
    assert error_of(model, guide, "gradients") < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["bert", "llama", "convbert"])
def test_padding_is_dropped_only_where_it_has_no_effect(family, dtype):
    # New weights are small, and so is what leaks through them.
    model, widths = build_family(family, 0, dtype, initializer_range=0.02).train(), set()
    regularizer = Regularizer(model, [], token_budget=24)
    regularizer.backward(batch_with_end_tokens())
    model.get_input_embeddings().register_forward_hook(lambda *call: widths.add(call[2].shape[1]))
    assert regularizer.backward(batch_with_end_tokens()).chunks > 2
    assert (widths == {11}) == (family in SEE_PADDING)


def test_sparse_attention_survives_the_check():
    settings = {"block_size": 2, "num_random_blocks": 1}
    model, guide = (build_family("big_bird", seed, **settings) for seed in (0, 1))
    batch = batch_with_end_tokens(longest=21)
    Regularizer(model, guide, [1], token_budget=50).backward(batch)
    assert model.bert.attention_type == guide.bert.attention_type == "block_sparse"
    assert taken_gradient(model).norm() > 0


@pytest.mark.parametrize(("family", "tokens"), [("bloom", "last"), ("mpt", "last"), ("electra", "cls")])
def test_cls_is_the_token_that_has_read_the_text(family, tokens):
    model, guide, batch = build_family(family, 0), build_family(family, 1), batch_with_end_tokens()
    Regularizer(model, guide, [1], tokens="cls").backward(batch)
    wanted = gradient_of(textbook_loss(model, guide, batch, [1], tokens=tokens), model)
    assert relative_error(taken_gradient(model), wanted) < 1e-5


@each_target
@pytest.mark.parametrize("tokens", ["all", "cls"])
def test_a_decoder_padded_on_the_left(tokens, target):
    model, guide = build_family("llama", 0), build_family("llama", 1)
    batch = padded_on_the_left(batch_with_end_tokens())
    Regularizer(model, guide, [1, 2], target, tokens=tokens, token_budget=24, copy_head=False).backward(batch)
    wanted = textbook_loss(model, guide, batch, [1, 2], target, tokens=tokens.replace("cls", "last"))
    assert relative_error(taken_gradient(model), gradient_of(wanted, model)) < 1e-5


@each_target
@pytest.mark.parametrize(
    ("family", "message"),
    [("canine", "Layer 2 of the model has shape"), ("reformer", "outside the autograd graph")],
)
def test_layers_that_cannot_be_compared_are_named(family, message, target):
    regularizer = Regularizer(build_family(family, 0), build_family(family, 1), [2], target, copy_head=False)
    with pytest.raises(InputError, match=message):
        regularizer.backward(batch_with_end_tokens(longest=12))


@pytest.mark.parametrize(
    ("tokens", "target"), [("cls", "representations"), ("mean", "representations"), ("mean", "gradients")]
)
def test_packed_texts_equal_padded_ones(tokens, target):
    model, guide = (build("gpt2", seed, head=tf.AutoModelForCausalLM) for seed in (0, 1))
    batch = batch_with_end_tokens()
    live = batch["attention_mask"].bool()
    batch["labels"] = batch["input_ids"].masked_fill(~live, -100)
    texts = [{"input_ids": ids[mask].tolist()} for ids, mask in zip(batch["input_ids"], live, strict=True)]
    Regularizer(model, guide, [1], target, tokens=tokens, copy_head=False).backward(
        tf.DataCollatorWithFlattening()(texts)
    )
    wanted = textbook_loss(model, guide, batch, [1], target, tokens=tokens.replace("cls", "last"))
    assert relative_error(taken_gradient(model), gradient_of(wanted, model)) < 1e-6


VISION = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1], "layer_type": "basic"},
    "swin": {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2},
    "vit": {
        "image_size": 32,
        "patch_size": 8,
        "hidden_size": 8,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    },
}


@each_target
@pytest.mark.parametrize("family", VISION)
def test_images_count_toward_the_budget_and_their_layers_have_numbers(family, target):
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(family, num_labels=CLASSES, **VISION[family])
    model, guide = (tf.AutoModelForImageClassification.from_config(config).double().eval() for _ in range(2))
    images, labels = torch.randn(6, 3, 32, 32, dtype=torch.float64), torch.arange(6) % CLASSES

    def loss_and_rows(network):
        output = network(images, output_hidden_states=True)
        loss, states = F.cross_entropy(output.logits, labels), output.hidden_states[:2]
        states = torch.autograd.grad(loss, states, create_graph=True) if target == "gradients" else states
        return loss, [each.flatten(0, 1) if each.ndim == 3 else each.flatten(1) for each in states]

    with sdpa_kernel(SDPBackend.MATH):
        (loss, zs), (_, hs) = loss_and_rows(model), loss_and_rows(guide)
    wanted = gradient_of(loss - 10 * sum(map(dense_coscor, zs, (h.detach() for h in hs))), model)
    patches = {"resnet": 4, "swin": 64, "vit": 16}[family]
    regularizer = Regularizer(
        model, guide.requires_grad_(False), [0, 1], target, token_budget=2 * patches + 2, copy_head=False
    )
    assert regularizer.backward({"pixel_values": images, "labels": labels}).chunks == 3
    assert relative_error(taken_gradient(model), wanted) < 1e-6
