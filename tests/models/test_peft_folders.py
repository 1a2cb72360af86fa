"""A folder that PEFT saved serves wherever a model is named."""

import shutil

import peft
import pytest
import torch
import transformers as tf
from torch.testing import assert_close

from simreg.errors import InputError
from simreg.models.transformer import TransformerSpec
from tests.models.folders import (
    PAIRS,
    logits_by,
    plain_logits,
    rewrite_weights,
    save_decoder,
    save_encoder,
    task_on,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
LORA = {"r": 2, "init_lora_weights": False}


def save_adapter(base, folder, config, classes=3):
    model = tf.AutoModelForSequenceClassification.from_pretrained(base, num_labels=classes)
    model = peft.get_peft_model(model, config)
    model.save_pretrained(folder)
    return model


def scored(folder):
    spec = TransformerSpec.open(str(folder), PAIRS)
    spec.check_classifier()
    return logits_by(spec)


@pytest.mark.parametrize("save", [save_encoder, save_decoder])
def test_an_adapter_is_scored_as_peft_runs_it(save, tmp_path):
    base, folder = tmp_path / "base", tmp_path / "adapter"
    save(base, tf.AutoModel)
    expected = plain_logits(save_adapter(base, folder, peft.LoraConfig(task_type="SEQ_CLS", **LORA)), base)
    assert_close(scored(folder), expected, atol=1e-4, rtol=0)
    shutil.copytree(base, folder, dirs_exist_ok=True)
    shutil.rmtree(base)
    assert_close(scored(folder), expected, atol=1e-4, rtol=0)


def test_a_language_models_adapter_starts_a_training(tmp_path):
    base, folder = tmp_path / "base", tmp_path / "adapter"
    save_decoder(base)
    config = peft.LoraConfig(task_type="CAUSAL_LM", **LORA)
    adapted = peft.get_peft_model(tf.AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained(folder)
    spec = task_on(folder).model
    model, before = spec.build(None), spec.identity()
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert_close(model.transformer.state_dict(), adapted.merge_and_unload().transformer.state_dict())
    rewrite_weights(base, lambda weights: weights | {"transformer.ln_f.bias": torch.ones(16)})
    assert spec.identity() != before
    with pytest.raises(InputError, match="no trained classification head"):
        scored(folder)


def test_an_adapter_that_is_not_whole_is_refused(tmp_path):
    base, folder = tmp_path / "base", tmp_path / "adapter"
    config = peft.LoraConfig(task_type="SEQ_CLS", **LORA)
    # It has no pooler, and PEFT does not save the random one that it trains with.
    save_encoder(base, tf.AutoModelForMaskedLM)
    save_adapter(base, folder, config)
    with pytest.raises(InputError, match="pooler"):
        scored(folder)

    save_encoder(base, tf.AutoModel)
    rename = lambda weights: {name.replace("layer.1", "block.1"): each for name, each in weights.items()}  # noqa: E731
    rewrite_weights(folder, rename, "adapter_model.safetensors")
    with pytest.raises(InputError, match="lacks 4 of its weights"):
        scored(folder)

    shutil.rmtree(base)
    with pytest.raises(InputError, match="needs its base model"):
        scored(folder)


def test_prompt_tuning_is_refused(tmp_path):
    save_encoder(tmp_path / "base", tf.AutoModel)
    config = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    save_adapter(tmp_path / "base", tmp_path / "adapter", config)
    with pytest.raises(InputError, match="PROMPT_TUNING adapter"):
        scored(tmp_path / "adapter")
