"""The user's own classifier answers as it does in a plain pipeline, under its own names."""

import json
import random

import pandas as pd
import peft
import pytest
import torch
import transformers as tf
from scipy.special import expit
from sklearn.metrics import accuracy_score, roc_auc_score
from torch.testing import assert_close

import simreg
from simreg.cli.main import main
from simreg.data.examples import Examples
from simreg.data.reader import read_examples
from simreg.data.source import source_of
from simreg.errors import InputError, Stopped
from simreg.models.classifier import predictions
from simreg.models.transformer import TransformerSpec
from simreg.training.stages.task import Data, Task
from tests.models.folders import (
    PAIRS,
    SECOND,
    byte_pairs,
    edit_json,
    logits_by,
    plain_logits,
    save_decoder,
    save_encoder,
    task_on,
)
from tests.trainer.small import refusal

CLASSIFIER = tf.AutoModelForSequenceClassification
QUICK = {"method": "none", "train": {"max_steps": 1, "on_collapse": "warn"}}
PIECES = ["door", " is", " red", " ", "\n", "\r\n", " cafe\u0301", " [E1] ", "<e2>", " [SEP] ", "</s>", "  "]


def odd_texts(seed):
    draw = random.Random(seed)
    return ["".join(draw.sample([*draw.choices(PIECES, k=4), " not"], 5)) for _ in range(20)]


def piped(folder, texts):
    answers = tf.pipeline("text-classification", str(folder), top_k=None, device="cpu")(texts)
    return pd.DataFrame([{f"p({each['label']})": each["score"] for each in answer} for answer in answers])


def save_marked_up(folder, family, kind=CLASSIFIER, **settings):
    if family == "bert":
        save_encoder(folder, kind, vocab_size=99, **settings)
    else:
        roberta = tf.RobertaTokenizer(**byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"))
        tokenizer = roberta if family == "roberta" else None
        save_decoder(folder, kind, family, tokenizer, vocab_size=400, **settings)
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["[E1]"], special_tokens=True)
    tokenizer.add_tokens(["<e2>", *["  "] * (family != "bert")])
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize(
    ("seed", "family", "settings"),
    [
        (0, "bert", {"id2label": {0: "z <b>", 1: "1", 2: "不"}}),
        (1, "gpt2", {"id2label": {0: "1", 1: "0"}}),
        (2, "roberta", {"num_labels": 1}),
        (3, "bert", {"num_labels": 3, "problem_type": "multi_label_classification"}),
    ],
)
def test_our_answers_are_a_pipeline_s(seed, family, settings, tmp_path):
    save_marked_up(tmp_path, family, **settings)
    expected, ours = piped(tmp_path, texts := odd_texts(seed)), predictions(str(tmp_path), source_of(texts))
    pd.testing.assert_frame_equal(ours[expected.columns], expected, atol=1e-4)


@pytest.mark.parametrize("kind", [CLASSIFIER, tf.AutoModel])
@pytest.mark.parametrize("family", ["gpt2", "roberta"])
def test_the_saved_tokenizer_reads_as_training_did_or_else_as_the_classifier_did(family, kind, tmp_path):
    save_marked_up(tmp_path / "start", family, kind)
    texts = odd_texts(0)
    examples = read_examples(source_of(pd.DataFrame({"text": texts, "label": [0, 1] * 10})))
    spec = task_on(tmp_path / "start", examples).model
    spec.save(model := spec.build(None), model.state_dict(), tmp_path / "saved")
    saved, marker = tf.AutoTokenizer.from_pretrained(tmp_path / "saved"), spec.tokenizer.vocab["[E1]"]
    for row, text in enumerate(texts):
        fed = spec.collator(examples)(torch.tensor([row]).numpy())["input_ids"][0].tolist()
        own = (
            tf.AutoTokenizer.from_pretrained(tmp_path / "start")(text).input_ids
            if kind is CLASSIFIER
            else fed
        )
        assert saved(text).input_ids == own and fed.count(marker) == text.count("[E1]")


def labelled_by_itself(folder, classes, **settings):
    """The model's own answers, under the data's names for its outputs."""
    model = save_encoder(folder, **settings)
    with torch.no_grad():
        inputs = tf.AutoTokenizer.from_pretrained(folder)(SECOND, padding=True, return_tensors="pt")
        margins = model(**inputs).logits.diff()[:, 0]
    model.classifier.bias.data[1] -= (middle := margins.mean())
    model.save_pretrained(folder)
    return pd.DataFrame({"text": SECOND, "label": [classes[int(each > middle)] for each in margins]})


@pytest.mark.parametrize(
    ("names", "classes", "is_guess"),
    [
        (["POSITIVE", "NEGATIVE"], ["positive", "negative"], False),
        (["NEGATIVE", "POSITIVE"], [0, 1], True),
        (["LABEL_0", "LABEL_1"], [1, 2], True),
        (["LABEL_0", "LABEL_1"], [-1, 1], True),
        (["ham", "spam"], [False, True], True),
    ],
)
def test_classes_pair_by_one_rule_and_a_guess_is_said_each_time(names, classes, is_guess, here, capsys):
    labelled_by_itself("own", classes, id2label=dict(enumerate(names))).to_csv("d.csv")
    for _ in range(2):
        assert main(["evaluate", "own", "d.csv", "--json"]) == 0
        said = capsys.readouterr()
        assert json.loads(said.out)["accuracy"] == 1 and ("paired in order" in said.err) == is_guess
        task = task_on("own", read_examples(source_of("d.csv")))
        assert task.classifier("own").saved_labels == tuple(names)
        assert capsys.readouterr().err.count("paired in order") == is_guess


@pytest.mark.parametrize(
    ("names", "classes", "keys"),
    [
        (["yes", "no"], ["Yes", "No"], {"model": {"layers": 1, "width": 8, "heads": 2}}),
        (["LABEL_0", "LABEL_1"], [1, 2], {}),
    ],
)
def test_a_run_saves_the_user_s_names_in_the_user_s_order(names, classes, keys, here):
    rows = labelled_by_itself(here / "own", classes, id2label=dict(enumerate(names)))
    run = simreg.debias(rows, rows, baseline="own", output="run", **QUICK | keys)
    assert run.metrics["baseline"]["dev"]["accuracy"] == 1
    assert tf.AutoConfig.from_pretrained("run/model").id2label == dict(enumerate(names))
    right = run.predict(rows)["prediction"].map(dict(zip(names, classes, strict=True))) == rows["label"]
    assert right.all() and tf.AutoConfig.from_pretrained("run/main").id2label == dict(enumerate(names))


def test_a_set_that_would_pair_otherwise_keeps_the_data_s_names(tmp_path):
    save_encoder(tmp_path)
    train, ones = (Examples.from_columns("d", SECOND[:2], None, [*labels]) for labels in ("12", "11"))
    assert Task.open(Data(train, {"dev": ones}), str(tmp_path), None, False).model.saved_labels == ()


def test_names_may_stand_in_label2id_alone(here, capsys):
    rows = labelled_by_itself(here / "own", ["spam", "ham"])
    edit_json(here / "own/config.json", label2id={"spam": 0, "ham": 1})
    rows.to_csv("d.csv")
    assert main(["evaluate", "own", "d.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1


@pytest.mark.parametrize(
    ("names", "column", "classes", "output"),
    [
        (["toxic", "insult"], "Insult", [0, 1], 1),
        (["toxic", "insult"], "label", ["fine", "toxic"], 0),
        (["LABEL_0"], "label", [False, True], 0),
    ],
)
def test_an_output_with_a_sigmoid_is_scored_on_its_column(names, column, classes, output, here, capsys):
    kind = "multi_label_classification" if len(names) > 1 else None
    model = save_encoder(here / "own", id2label=dict(enumerate(names)), problem_type=kind)
    p, gold = expit(plain_logits(model, "own")[:, output].numpy()), [0, 1, 1] * 8
    pd.read_csv("facts.csv").drop(columns="label").assign(**{column: [classes[y] for y in gold]}).to_csv(
        "d.csv"
    )
    assert main(["evaluate", "own", "d.csv", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["accuracy"] == accuracy_score(gold, p > 0.5)
    assert scores["auc"] == pytest.approx(roc_auc_score(gold, p), abs=0.01)
    assert ("named after it" if kind else "yes or no") in refusal(capsys, "evaluate", "own", "facts.csv")


def test_a_token_without_an_embedding_is_refused_before_training(tmp_path):
    save_encoder(tmp_path)
    tokenizer = tf.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["kettle"])
    tokenizer.save_pretrained(tmp_path)
    assert logits_by(task_on(tmp_path).model).isfinite().all()
    dev = Examples.from_columns("dev", ["a kettle"], ["b"], ["REFUTES"])
    with pytest.raises(InputError, match=r"dev holds 'kettle'.*no embedding"):
        Task.open(Data(PAIRS, {"dev": dev}), str(tmp_path), None, False)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    "settings",
    [{}, {"modules_to_save": ["word_embeddings"]}, {"target_modules": ["query", "word_embeddings"]}],
)
def test_an_adapter_brings_its_resized_embeddings(settings, tmp_path):
    base, folder = tmp_path / "base", tmp_path / "adapter"
    save_encoder(base, tf.AutoModel)
    model, tokenizer = CLASSIFIER.from_pretrained(base), tf.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["the door"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False, **settings)
    (model := peft.get_peft_model(model, config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    ours = logits_by(TransformerSpec.open(str(folder), PAIRS))
    assert_close(ours, plain_logits(model, folder), atol=1e-4, rtol=0)


def test_a_run_warns_of_a_language_that_the_model_lacks(tmp_path, capsys):
    save_encoder(tmp_path, tf.AutoModel)
    task_on(tmp_path)
    assert "unknown" not in capsys.readouterr().err
    chinese = Examples.from_columns("d", ["门是 red", "红"], None, ["a", "b"])
    assert task_on(tmp_path, chinese).model.unknown_share(chinese) == 3 / 4
    assert "75% of the tokens of d are unknown" in capsys.readouterr().err


def test_a_stop_is_no_exception_to_swallow():
    assert issubclass(Stopped, KeyboardInterrupt) and not issubclass(Stopped, Exception)
