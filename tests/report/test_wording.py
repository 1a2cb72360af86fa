import numpy as np
import pytest

from simreg.diagnosis.analysis.probe import Compression
from simreg.report.inside import compression_verdict


@pytest.mark.parametrize(
    ("before", "after", "wanted"),
    [
        ([5, 5.1], [2, 2.1], "still in the top layer, but harder"),
        ([5, 5.1], [1, 1.1], "any more"),
        ([2, 2.1], [5, 5.1], "is easier"),
        ([4, 6], [3, 5], "about as easy"),
        ([1, 1], [1.08, 1.08], "here or in the baseline"),
    ],
)
def test_the_verdict_on_compression(before, after, wanted):
    assert wanted in compression_verdict("negation", *(Compression(np.array(x), 2) for x in (before, after)))
