import numpy as np
import pytest

from simreg.data.overlap import overlap_features, word_overlap


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("The cat saw a dog.", "a dog", [1, 1, 1, 0.4]),
        ("The cat saw a dog.", "dog saw cat", [1, 0, 1, 0.6]),
        ("The cat saw a dog.", "A do", [0, 0, 0.5, 0.2]),
        ("He didn't", "he did", [0, 0, 0.5, 1 / 3]),
        ("猫看见了狗", "看见了", [1, 1, 1, 0.6]),
        ("बिल्ली सोती है", "बिल्ली", [1, 1, 1, 1 / 3]),
        ("?", "!", [0, 0, 0, 0]),
    ],
)
def test_the_audit_and_the_bias_model_see_one_overlap(first, second, expected):
    assert word_overlap([first], [second]).tolist() == [expected]
    assert overlap_features(first, second, lambda words: np.ones((len(words), 1)))[:3] == expected[:3]
