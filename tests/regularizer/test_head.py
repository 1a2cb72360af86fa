import copy

import pytest
import torch
import transformers as tf
from peft import LoraConfig, get_peft_model
from torch import nn

from simreg import Guide, Regularizer
from simreg.errors import InputError


def classifier(family="bert", width=16, **more):
    sizes = {"vocab_size": 50, "hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    return tf.AutoModelForSequenceClassification.from_config(tf.AutoConfig.for_model(family, **sizes, **more))


@pytest.mark.parametrize(
    ("family", "head"),
    [
        ("bert", ("classifier.",)),
        ("roberta", ("classifier.",)),
        ("distilbert", ("pre_classifier.", "classifier.")),
        ("gpt2", ("score.",)),
    ],
)
def test_the_head_is_copied_and_nothing_else(family, head):
    model, guide, biased = (classifier(family) for _ in range(3))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="copy_head=True"):
        Regularizer(model, guide, target="gradients")
    Regularizer(model, guide, target="gradients", copy_head=False)
    torch.testing.assert_close(model.state_dict(), before)
    Regularizer(model, [Guide(biased, direction="away"), guide], target="gradients", copy_head=True)
    wanted = {name: (guide.state_dict() if name.startswith(head) else before)[name] for name in before}
    torch.testing.assert_close(model.state_dict(), wanted, rtol=0, atol=0)


def test_under_lora_the_head_that_trains_is_the_one_copied():
    model, guide = get_peft_model(classifier(), LoraConfig(task_type="SEQ_CLS")), classifier()
    Regularizer(model, guide, target="gradients", copy_head=True)
    features = torch.randn(3, 16)
    torch.testing.assert_close(model.base_model.model.classifier(features), guide.classifier(features))


def test_a_plain_module_s_head_is_its_last_linear_layer():
    model, guide = (nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)) for _ in range(2))
    Regularizer(model, guide, ["1"], "gradients", copy_head=True)
    assert model[2].weight.equal(guide[2].weight) and not model[0].weight.equal(guide[0].weight)


@pytest.mark.parametrize(
    ("guide", "direction", "words"),
    [
        ({"width": 32}, "toward", "shapes"),
        ({"num_labels": 3}, "toward", "shapes"),
        ({"id2label": {0: "yes", 1: "no"}}, "toward", "classes are"),
        ({}, "away", "needs a guide"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(guide, direction, words):
    model = classifier(id2label={0: "no", 1: "yes"})
    before = model.classifier.weight.clone()
    with pytest.raises(InputError, match=words):
        Regularizer(model, classifier(**guide), target="gradients", direction=direction, copy_head=True)
    assert model.classifier.weight.equal(before)


def test_gradients_toward_a_guide_need_a_word_on_the_head():
    with pytest.raises(InputError, match="copy_head"):
        Regularizer(classifier(), classifier(), target="gradients")
