"""Adapters on a frozen base, which the guide may share."""

import copy

import peft
import pytest
import torch
import transformers as tf

from simreg import Regularizer
from simreg.errors import InputError
from tests.regularizer.families import build_family
from tests.regularizer.models import build, padded_on_the_left, ragged_batch
from tests.regularizer.textbook import gradient_of, relative_error, taken_gradient, textbook_loss

each_target = pytest.mark.parametrize("target", ["representations", "gradients"])
LAYERS = [0, 1, 2]


def on_one_base(base):
    """A model and a frozen guide, each with its own adapter and head, that hold the same base weights."""
    shared = {id(weight): weight for weight in base.base_model.parameters()}
    pair = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
        pair.append(peft.get_peft_model(copy.deepcopy(base, dict(shared)), settings).double().eval())
    return pair[0], pair[1].requires_grad_(False)


def textbook_gradient(model, guide, batch, layers, target, **options):
    model, guide = copy.deepcopy(model), copy.deepcopy(guide)
    model.enable_input_require_grads(), guide.enable_input_require_grads()
    return gradient_of(textbook_loss(model, guide, batch, layers, target, **options), model)


@each_target
@pytest.mark.parametrize(("family", "side"), [("bert", "right"), ("llama", "right"), ("llama", "left")])
def test_lora_with_a_shared_base(family, side, target):
    base, batch = build_family(family, 0), ragged_batch()
    model, guide = on_one_base(base)
    if side == "left":
        batch = padded_on_the_left(batch)

    def state():
        return [
            (id(p), p.data_ptr(), p._version, p.dtype, p.requires_grad) for p in base.base_model.parameters()
        ]

    before = state()
    Regularizer(model, guide, LAYERS, target, token_budget=24, copy_head=True).backward(batch)
    assert (
        relative_error(taken_gradient(model), textbook_gradient(model, guide, batch, LAYERS, target)) < 1e-5
    )
    assert state() == before
    for each in (model, guide):
        assert set(base.base_model.parameters()) <= set(each.parameters())


def test_training_the_adapter_leaves_the_guides_cache_valid():
    model, guide = on_one_base(build("bert", 0))
    regularizer, optimizer, runs = Regularizer(model, guide), torch.optim.SGD(model.parameters(), 0.1), []
    regularizer.backward(ragged_batch())
    optimizer.step()
    guide.register_forward_pre_hook(lambda *_: runs.append(1))
    regularizer.backward(ragged_batch())
    assert not runs


@each_target
@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_a_prompts_added_tokens_are_not_compared(kind, family, target):
    model = peft.get_peft_model(build_family(family, 0), kind(task_type="SEQ_CLS", num_virtual_tokens=3))
    model, guide, batch = model.double().eval(), build_family(family, 1), ragged_batch()
    Regularizer(model, guide, [0, 1], target, token_budget=24, copy_head=False).backward(batch)
    assert (
        relative_error(taken_gradient(model), textbook_gradient(model, guide, batch, [0, 1], target)) < 1e-5
    )


def test_a_prompt_with_token_level_labels_is_refused():
    settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model, batch = (
        peft.get_peft_model(build("gpt2", 0, head=tf.AutoModelForCausalLM), settings),
        ragged_batch(),
    )
    with pytest.raises(InputError, match="Prompt tuning"):
        Regularizer(model, []).backward(batch | {"labels": batch["input_ids"]})
