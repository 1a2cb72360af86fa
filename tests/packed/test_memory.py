"""What a step would hold on a GPU, counted on tensors without values, at the published sizes."""

import pytest
import torch

from bench.step.memory import fullest, packed_bytes, textbook_plain_bytes
from bench.step.workload import SHAPES

pytest.importorskip("triton")


def test_bert_base_beside_the_textbooks_plain_step():
    widest, longest = fullest(shape := SHAPES["base"])
    plain = textbook_plain_bytes(shape, widest)
    # An H100 measured 4,551 MiB.
    assert plain / 2**20 == pytest.approx(4551, rel=0.03)
    assert packed_bytes(shape, longest, "gradients") <= 0.9 * plain
    assert packed_bytes(shape, longest, "gradients", recomputes=True) <= 0.65 * plain


@pytest.mark.parametrize("family", ["deberta", "modernbert", "mpnet"])
def test_a_gradient_step_holds_less_than_the_textbooks_plain_one(family):
    widest, longest = fullest(shape := SHAPES[family])
    assert packed_bytes(shape, longest, "gradients") < textbook_plain_bytes(shape, widest)


@pytest.mark.parametrize("family", ["deberta", "modernbert"])
def test_memory_is_linear_in_the_length_of_one_text(family):
    short, middle, long = (
        packed_bytes(SHAPES[family]._replace(layers=3), {"input_ids": ids, "labels": ids[:, 0]}, "gradients")
        for ids in (torch.ones(1, length, dtype=torch.long) for length in (4096, 8192, 16384))
    )
    assert 0 < long - middle <= 2.1 * (middle - short)
