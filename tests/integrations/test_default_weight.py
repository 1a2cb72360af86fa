"""The default weight toward a guide holds only while the guide may have learnt the task."""

import warnings

import pytest
import torch

from simreg import Guide, Regularizer
from tests.regularizer.models import build, ragged_batch


def weights_in(regularizer, labelled_by, steps=10):
    found = []
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for seed in range(steps):
            batch = ragged_batch(seed, examples=32)
            stats = regularizer.backward(batch | {"labels": labelled_by(batch)})
            found.append(round(float((stats.cross_entropy - stats.loss) / stats.similarity.sum()), 3))
    return found, sum("does not predict" in str(each.message) for each in told)


def own_labels(batch):
    return batch["labels"]


@pytest.mark.parametrize("step", ["generic", "packed"])
@pytest.mark.parametrize("has_head", [True, False])
def test_it_falls_for_a_guide_that_knows_nothing_of_the_labels(has_head, step):
    guide = build("bert", 1)
    regularizer = Regularizer(build("bert", 0).train(), guide if has_head else guide.bert, step=step)
    assert weights_in(regularizer, own_labels) == ([10] * 7 + [0.1] * 3, 1)


def test_it_stays_for_a_guide_that_predicts_them():
    guide = build("bert", 1)

    @torch.no_grad()
    def mostly_the_guides(batch):
        answers = guide(batch["input_ids"], batch["attention_mask"]).logits.argmax(1)
        return answers.where(torch.arange(32) % 4 > 0, batch["labels"])

    assert weights_in(Regularizer(build("bert", 0).train(), guide), mostly_the_guides) == ([10] * 10, 0)


def test_a_weight_that_was_chosen_stays():
    model, guide = build("bert", 0).train(), build("bert", 1)
    for regularizer in (Regularizer(model, guide, weight=10), Regularizer(model, Guide(guide, weight=10))):
        assert weights_in(regularizer, own_labels) == ([10] * 10, 0)
