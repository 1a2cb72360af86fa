"""A language model as a classifier: the texts of a pair kept apart, and padding that changes nothing."""

import pytest
import torch
import transformers as tf
from torch.testing import assert_close

from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.transformer import TransformerSpec
from tests.models.folders import (
    FIRST,
    LABELS,
    PAIRS,
    SECOND,
    byte_pairs,
    logits_by,
    plain_logits,
    save_decoder,
    task_on,
)

END = "<|endoftext|>"
GROUPED = {"num_key_value_heads": 2}
FAMILIES = {
    "gpt2": (lambda: tf.GPT2Tokenizer(**byte_pairs(END), padding_side="left"), {}),
    "gpt_neox": (lambda: tf.GPTNeoXTokenizer(**byte_pairs(END, "<|padding|>")), {}),
    "qwen2": (lambda: tf.Qwen2Tokenizer(**byte_pairs(END)), GROUPED),
    "llama": (lambda: tf.GPT2Tokenizer(**byte_pairs(END), add_bos_token=True), GROUPED),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_plain_pipeline_gives_the_same_answers(family, tmp_path):
    tokenizer, settings = FAMILIES[family]
    save_decoder(tmp_path / "base", family=family, tokenizer=tokenizer(), **settings)
    spec = task_on(tmp_path / "base").model
    assert (
        spec.tokenizer("the door", " is red")["input_ids"]
        != spec.tokenizer("the", " door is red")["input_ids"]
    )
    model = spec.build(None)
    spec.save(model, model.state_dict(), tmp_path / "saved")

    logits = logits_by(spec, model=model)
    assert_close(logits_by(TransformerSpec.open(str(tmp_path / "saved"), PAIRS)), logits)
    pipeline = tf.pipeline("text-classification", str(tmp_path / "saved"), top_k=None, device="cpu")
    pairs = [{"text": first, "text_pair": second} for first, second in zip(FIRST, SECOND, strict=True)]
    for batch_size in (1, 8):
        answers = pipeline(pairs, batch_size=batch_size)
        scores = [each["score"] for answer in answers for each in answer if each["label"] == "SUPPORTS"]
        assert_close(torch.tensor(scores), logits.softmax(1)[:, 1], atol=1e-4, rtol=0)


def test_truncation_keeps_the_separator(tmp_path):
    save_decoder(tmp_path, max_position_embeddings=12)
    spec, long = (
        task_on(tmp_path).model,
        Examples.from_columns("long", ["door " * 30], ["red " * 30], None),
    )
    ids = spec.collator(long)(torch.tensor([0]).numpy())["input_ids"][0]
    assert len(ids) == 12 and "Ċ###Ċ" in "".join(spec.tokenizer.convert_ids_to_tokens(ids))


def test_a_classifier_trained_without_a_separator_is_read_so(tmp_path):
    names = {0: "REFUTES", 1: "SUPPORTS"}
    model = save_decoder(tmp_path, tf.AutoModelForSequenceClassification, id2label=names)
    task = task_on(tmp_path)
    for spec in (task.model, task.classifier(str(tmp_path))):
        assert_close(logits_by(spec), plain_logits(model, tmp_path), atol=1e-4, rtol=0)


def test_the_token_that_a_classifier_reads_does_not_become_padding(tmp_path):
    tokenizer = tf.GPT2Tokenizer(**byte_pairs(END, "<unk>"), unk_token="<unk>", add_eos_token=True)
    model = save_decoder(tmp_path, tf.AutoModelForSequenceClassification, tokenizer=tokenizer)
    spec = TransformerSpec.open(str(tmp_path), PAIRS)
    assert spec.tokenizer("a")["input_ids"][-1] == tokenizer.eos_token_id
    assert_close(logits_by(spec), plain_logits(model, tmp_path), atol=1e-4, rtol=0)


def test_a_tokenizer_with_nothing_to_pad_with_is_refused(tmp_path):
    backend = tf.GPT2Tokenizer(**byte_pairs(END)).backend_tokenizer
    save_decoder(
        tmp_path, family="llama", tokenizer=tf.PreTrainedTokenizerFast(tokenizer_object=backend), **GROUPED
    )
    with pytest.raises(InputError, match="no token to pad with"):
        task_on(tmp_path)


def test_one_text_is_read_as_the_tokenizer_reads_it(tmp_path):
    save_decoder(tmp_path)
    claims = Examples.from_columns("claims", SECOND, None, LABELS)
    fed = task_on(tmp_path, claims).model.collator(claims)(torch.tensor([0]).numpy())
    assert fed["input_ids"][0].tolist() == tf.AutoTokenizer.from_pretrained(tmp_path)(SECOND[0])["input_ids"]
