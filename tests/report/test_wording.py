import numpy as np
import pytest

from simreg.analysis.probe import Compression
from simreg.report.answer import headline
from simreg.report.inside import compression_verdict
from simreg.report.scores import Change, Part


@pytest.mark.parametrize(
    ("challenge", "cost", "wanted"),
    [
        (8, -3, "gained 8.0 points on hans, but lost 3.0 on dev"),
        (8, -1, "gained 8.0 points on hans and made no clear difference on dev"),
        (-8, -3, "lost 8.0 points on hans and lost 3.0 on dev"),
        (1, -1, "made no clear difference on hans or on dev"),
        (1.9, -3, "made no clear difference on hans and lost 3.0 points on dev"),
    ],
)
def test_the_headline_claims_only_what_exceeds_its_interval(challenge, cost, wanted):
    changes = {Part("hans"): Change(9, 50, challenge, 2), Part("dev"): Change(9, 80, cost, 2)}
    assert headline("poe", changes) == f"poe {wanted}."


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
