import numpy as np
import pytest
import torch
import transformers as tf

from simreg.data.examples import Examples
from simreg.diagnosis.analysis.recover import Recovery
from simreg.models.last_layer import last_layer_inputs
from simreg.models.transformer import TransformerSpec
from tests.analysis.saved import LABELS, outputs_one_by_one, printed, read_csv, rows_of_facts
from tests.trainer.small import refusal, write_csv

pytestmark = pytest.mark.usefixtures("on_shelf")


@pytest.mark.parametrize(
    ("name", "layer"), [("bert", "classifier"), ("roberta", "classifier.out_proj"), ("gpt2", "score")]
)
def test_the_features_give_the_model_s_own_logits(name, layer):
    rows = rows_of_facts(10)
    examples = Examples.from_columns(
        "rows", *([row[key] for row in rows] for key in ("evidence", "claim", "label"))
    )
    spec = TransformerSpec.open(name, examples)
    model = spec.build(None).eval()
    found, features, logits = last_layer_inputs(model, spec.collator(examples), len(LABELS), name)
    assert found is model.get_submodule(layer)
    wanted = torch.cat([output.logits for output in outputs_one_by_one(name, rows)])
    np.testing.assert_allclose(logits, wanted, atol=1e-4)
    np.testing.assert_allclose(
        model.get_submodule(layer)(torch.from_numpy(features)).detach(), wanted, atol=1e-4
    )


def test_a_gain_that_lay_in_the_last_layer_alone_is_lost(capsys, tmp_path):
    """One encoder, which shows whether the evidence is hedged, under two heads that never look."""
    for name, label in (("plain", 0), ("debiased", 1)):
        model = tf.AutoModelForSequenceClassification.from_pretrained("bert")
        model.classifier.weight.data.zero_()
        model.classifier.bias.data = torch.eye(2)[label]
        model.save_pretrained(tmp_path / name)
        tf.AutoTokenizer.from_pretrained("bert").save_pretrained(tmp_path / name)
    rows = read_csv("facts.csv")
    write_csv(tmp_path / "train.csv", [row | {"label": LABELS[row["hedged"] == "False"]} for row in rows])
    challenge = [row | {"label": LABELS[1]} for row in rows if row["hedged"] == "True"]
    write_csv(tmp_path / "challenge.csv", challenge)
    command = ["recover", tmp_path / "debiased", "--baseline", tmp_path / "plain"]
    command += [
        "--train",
        tmp_path / "train.csv",
        "--eval",
        tmp_path / "challenge.csv",
        tmp_path / "train.csv",
    ]
    weights = (tmp_path / "debiased/model.safetensors").read_bytes()
    found = printed(capsys, *command, "--json", "--plot", tmp_path / "r.png")["models"][
        str(tmp_path / "debiased")
    ]
    lost = found["challenge"]
    assert (lost["count"], lost["baseline"], lost["before"]) == (len(challenge), 0, 1)
    assert lost["after"] == lost["left"] < 0.1
    assert found["train"]["after"] > 0.9
    assert (tmp_path / "debiased/model.safetensors").read_bytes() == weights


def test_the_share_that_is_left():
    assert Recovery(9, before=0.7, after=0.55, baseline=0.5).left == pytest.approx(0.25)
    assert Recovery(9, before=0.7, after=0.4, baseline=0.5).left == pytest.approx(-0.5)
    for baseline in (None, 0.695, 0.8):
        assert Recovery(9, before=0.7, after=0.6, baseline=baseline).left is None


def test_refusals(capsys, tmp_path):
    assert "give --train DATA and --eval DATA" in refusal(capsys, "recover", "bert")
    assert "go together" in refusal(capsys, "recover", "bert", "--train", "facts.csv")
    tf.AutoModel.from_pretrained("bert").save_pretrained(tmp_path)
    tf.AutoTokenizer.from_pretrained("bert").save_pretrained(tmp_path)
    data = ["--train", "facts.csv", "--eval", "facts.csv"]
    assert "no trained classification head" in refusal(capsys, "recover", str(tmp_path), *data)
