"""Scoring in float16 on the pretend GPU gives the answers of float32."""

from unittest import mock

import numpy as np
import pytest
import torch

from bench import pretend_gpu
from simreg.models import spec
from tests.packed.oracle import FAMILIES, batch_for, build
from tests.regularizer import models
from tests.scale.processes import results_of

ROWS = 300


class Rows:
    def __init__(self, model):
        self.lengths = np.random.default_rng(0).integers(1, 30, ROWS)
        self.inputs = batch_for(model, self.lengths)
        del self.inputs["labels"]

    def __call__(self, rows):
        return {name: each[rows, : self.lengths[rows].max()] for name, each in self.inputs.items()}


def near_ties(problem_type=None):
    """Its first two classes are so alike that rounding decides between them in half of the rows."""
    model = build("bert", 0, problem_type=problem_type)
    model.classifier.weight.data[1] = model.classifier.weight.data[0] + 3e-5 * torch.randn(24)
    model.classifier.bias.data[1] = model.classifier.bias.data[0]
    if problem_type:
        model.classifier.bias.data[2] -= exact(model)[:, 2].median()
    return model


def overflowing():
    """On a rare token, whose rows are not the shortest."""
    model = build("modernbert", 0)
    model.model.embeddings.norm.weight.data[0] = 3e4
    model.model.embeddings.tok_embeddings.weight.data[:, 0] = 0
    model.model.embeddings.tok_embeddings.weight.data -= (
        model.model.embeddings.tok_embeddings.weight.data.mean(1, True)
    )
    model.model.embeddings.tok_embeddings.weight.data[:, 0] = 0
    model.model.embeddings.tok_embeddings.weight.data[7, 0] = 5
    return model


MODELS = {
    **{name: lambda name=name: build(name, 0) for name in FAMILIES},
    "ties": near_ties,
    "sigmoids": lambda: near_ties("multi_label_classification"),
    "overflow": overflowing,
    "albert": lambda: models.build("albert", 0, torch.float32),
}


@torch.no_grad()
def exact(model):
    return model.eval()(**Rows(model).inputs).logits


def scored(names, twins):
    found, built = {}, {name: MODELS[name]() for name in names}
    with pretend_gpu.pretending(twins=twins) as record:
        for name, model in built.items():
            record.products.clear()
            with mock.patch.object(spec, "logits_of", wraps=spec.logits_of) as in_float32:
                logits = spec.predict_logits(model, Rows(model), 3, name)
            again = sum(len(call.args[1]["input_ids"]) for call in in_float32.call_args_list)
            found[name] = logits, again, torch.float16 in record.products
    assert not record.refusals
    return found


@pytest.mark.parametrize(
    ("names", "twins"), [([*MODELS], True), (["ties", "deberta-v3"], False)], ids=["twins", "kernels"]
)
def test_the_answers_are_those_of_float32(names, twins):
    for name, (logits, again, is_half) in results_of(scored, names, twins)[0].items():
        wanted = exact(MODELS[name]()).numpy()
        answers = (lambda x: x > 0) if name == "sigmoids" else (lambda x: x.argmax(1))
        assert (answers(logits) == answers(wanted)).all() and abs(logits - wanted).max() < 0.03, name
        assert is_half == (name != "albert"), name
        assert again < ROWS / 2 if name in FAMILIES else again > 0, name
