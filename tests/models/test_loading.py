"""A checkpoint loads whole, with its classes' meaning, or is refused."""

import json

import pytest
import torch
import transformers as tf
from torch.testing import assert_close

from simreg.cli.main import main
from simreg.data.examples import Examples
from simreg.errors import InputError
from simreg.models.transformer import TransformerSpec
from tests.models.folders import (
    LABELS,
    PAIRS,
    byte_pairs,
    edit_json,
    logits_by,
    plain_logits,
    rewrite_weights,
    save_decoder,
    save_encoder,
    task_on,
)
from tests.trainer.small import refusal

CLASSIFIER = tf.AutoModelForSequenceClassification


def without(part):
    return lambda weights: {name: value for name, value in weights.items() if part not in name}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda weights: {f"module.{name}": value for name, value in weights.items()},
            "such as 'module.bert",
        ),
        (without("layer.1.output.dense.bias"), "layer.1.output.dense.bias"),
        (lambda weights: weights | {"bert.embeddings.LayerNorm.bias": torch.ones(3)}, "LayerNorm.bias"),
    ],
)
def test_no_layer_becomes_random(change, cause, here, capsys):
    save_encoder(here / "model")
    rewrite_weights(here / "model", change)
    assert cause in refusal(capsys, "predict", "model", "facts.csv")
    with pytest.raises(InputError, match=cause):
        task_on("model").model.identity()


@pytest.mark.parametrize("part", ["classifier", "pooler"])
def test_a_head_is_new_only_for_training(part, here, capsys):
    save_encoder(here, id2label={0: "REFUTES", 1: "SUPPORTS"})
    rewrite_weights(here, without(part))
    task = task_on(here)
    assert task.model.identity() and logits_by(task.model).isfinite().all()
    assert "trained anew" in capsys.readouterr().err
    assert part in refusal(capsys, "evaluate", str(here), "facts.csv")
    with pytest.raises(InputError, match=part):
        task.classifier(str(here)).identity()


def test_layers_that_the_config_leaves_out_are_named(tmp_path, capsys):
    save_encoder(tmp_path, tf.AutoModelForMaskedLM)
    task_on(tmp_path).model.build(None)
    assert "warning" not in capsys.readouterr().err
    edit_json(tmp_path / "config.json", num_hidden_layers=1)
    task_on(tmp_path).model.build(None)
    assert "encoder.layer.1" in capsys.readouterr().err


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["Supports", "refutes"], {0: 1, 1: 0}),
        (["SUPPORTS", "NOT ENOUGH INFO", "REFUTES"], {0: 2, 1: 0}),
        (["SUPPORTS", "other"], {1: 0}),
        (["happy", "sad"], {}),
    ],
)
def test_each_class_starts_from_its_own_output(family, names, kept, tmp_path):
    save_encoder(tmp_path / "base", tf.AutoModel)
    trained = save_encoder(
        tmp_path / "second", family=family, id2label=dict(enumerate(names)), type_vocab_size=2
    )
    task = task_on(tmp_path / "base")
    assert task.labels == ("REFUTES", "SUPPORTS")
    logits, before = (
        logits_by(task.spec(str(tmp_path / "second"))),
        plain_logits(trained, tmp_path / "second"),
    )
    same = {
        new: old
        for new in (0, 1)
        for old in range(len(names))
        if logits[:, new].allclose(before[:, old], atol=1e-4)
    }
    assert same == kept


def test_a_classifier_answers_in_the_order_of_the_run_or_is_refused(tmp_path):
    save_encoder(tmp_path / "base", tf.AutoModel)
    task, folder = task_on(tmp_path / "base"), tmp_path / "own"
    before = plain_logits(save_encoder(folder, id2label={0: "supports", 1: "refutes"}), folder)
    assert_close(logits_by(task.classifier(str(folder))), before.flip(1))
    with pytest.raises(InputError, match="no trained classification head"):
        task.classifier(str(tmp_path / "base"))
    for names in (["SUPPORTS", "sad"], ["SUPPORTS", "REFUTES", "other"], ["LABEL_0", "LABEL_1"]):
        save_encoder(folder, id2label=dict(enumerate(names)))
        with pytest.raises(InputError, match=f"has the labels {names[0]}"):
            task.classifier(str(folder))


def test_labels_names_a_models_numbered_classes(here, capsys):
    before = plain_logits(save_encoder(here / "own"), "own")
    for names in (["SUPPORTS", "REFUTES"], {"0": "SUPPORTS", "1": "REFUTES"}):
        task = task_on("own", class_names=names)
        assert task.labels == ("SUPPORTS", "REFUTES")
        assert_close(logits_by(task.model), before)
        assert_close(logits_by(task.classifier("own")), before)
    assert_close(logits_by(task_on(here / "own").model), before)
    assert "LABEL_0 = REFUTES, LABEL_1 = SUPPORTS" in capsys.readouterr().err

    assert main(["predict", "own", "facts.csv", "--labels", "SUPPORTS,REFUTES"]) == 0
    rows = map(json.loads, (here / "predictions.jsonl").read_text().splitlines())
    assert [row["p(SUPPORTS)"] for row in rows] == pytest.approx(before.softmax(1)[:, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_labels": 1}, "one output"),
        ({"problem_type": "multi_label_classification"}, "multi-label"),
        ({"problem_type": "regression"}, "regression"),
    ],
)
def test_other_heads_are_no_baseline_but_may_start_a_training(settings, cause, here):
    save_encoder(here / "own", **settings)
    task = task_on("own")
    with pytest.raises(InputError, match=cause):
        task.classifier("own")
    assert logits_by(task.model).shape == (len(LABELS), 2)


@pytest.mark.parametrize(
    ("family", "pad", "usable"),
    [("bert", 0, 20), ("roberta", 0, 19), ("camembert", 1, 18), ("mpnet", 1, 18), ("data2vec-text", 1, 18)],
)
def test_the_usable_length_is_the_models(family, pad, usable, tmp_path):
    save_encoder(tmp_path, family=family, max_position_embeddings=20, pad_token_id=pad)
    edit_json(tmp_path / "tokenizer_config.json", pad_token=["[PAD]", "[UNK]"][pad])
    long = Examples.from_columns("long", ["door " * 50], None, None)
    spec = TransformerSpec.open(str(tmp_path), long)
    assert spec.collator(long).lengths.tolist() == [usable] and logits_by(spec, long).isfinite().all()
    with pytest.raises(InputError, match=f"at most {usable} tokens"):
        TransformerSpec.open(str(tmp_path), long, usable + 1)


def bart(folder):
    tokenizer = tf.BartTokenizer(**byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    save_decoder(folder, CLASSIFIER, "bart", tokenizer, **sizes)


def t5(folder):
    """Its tokenizer has the special tokens as pieces too."""
    pieces = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")] + [(each, -5.0) for each in "▁<>/sapd"]
    tokenizer = tf.T5Tokenizer(vocab=pieces, extra_ids=0)
    save_decoder(folder, CLASSIFIER, "t5", tokenizer, d_ff=8, d_kv=4, decoder_start_token_id=0)


@pytest.mark.parametrize("save", [bart, t5])
def test_a_special_token_in_a_text_stays_text(save, tmp_path):
    save(tmp_path)
    texts = Examples.from_columns("markup", ["a <s>s</s> <pad>", "a"], None, None)
    spec = TransformerSpec.open(str(tmp_path), texts)
    ids = spec.collator(texts)(torch.tensor([0]).numpy())["input_ids"][0].tolist()
    assert ids.count(spec.tokenizer.eos_token_id) == 1 and spec.tokenizer.pad_token_id not in ids
    assert logits_by(spec, texts).isfinite().all()


def test_a_saved_model_reads_special_tokens_as_it_was_trained(tmp_path):
    save_encoder(tmp_path / "earlier", simreg_fields=["first", "second"])
    save_encoder(tmp_path / "base", tf.AutoModel)
    spec = task_on(tmp_path / "base").model
    spec.save(model := spec.build(None), model.state_dict(), tmp_path / "now")
    for name, separators in (("earlier", 2), ("now", 1)):
        opened = TransformerSpec.open(str(tmp_path / name), PAIRS).tokenizer
        for tokenizer in (opened, tf.AutoTokenizer.from_pretrained(tmp_path / name)):
            assert tokenizer("door [SEP] door")["input_ids"].count(tokenizer.sep_token_id) == separators
