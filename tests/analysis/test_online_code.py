import math
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import minimize

from simreg.diagnosis.analysis.probe import SPREADS, compression, online_bits, transmission_order


def features_and_values(rows, width, classes, strength):
    """Like hidden states, the features are correlated and far from zero."""
    random = np.random.default_rng(0)
    values = random.permutation(rows) % classes
    features = random.normal(size=(rows, width)) + strength * np.eye(classes, width)[values]
    return (features + random.normal(size=(rows, 1)) + 30).astype(np.float32), values


@pytest.mark.parametrize(("rows", "width", "classes"), [(100, 768, 2), (1000, 128, 2), (600, 16, 3)])
def test_shuffled_values_are_at_chance(rows, width, classes):
    features, values = features_and_values(rows, width, classes, strength=10)
    shuffled = np.random.default_rng(5).permutation(values)
    assert compression(features, shuffled, [0, 1]) == pytest.approx([1, 1], abs=0.1)


def test_a_planted_feature_compresses_the_more_the_plainer_it_is():
    faint, fair, plain = (
        compression(*features_and_values(1000, 16, 2, strength), [0])[0] for strength in (1, 3, 20)
    )
    assert 1.1 < faint < fair < plain
    assert plain > 30


def test_the_limit_is_set_by_the_first_block():
    values = np.arange(1500) % 3
    (found,) = compression(np.eye(3)[values], values, [0])
    assert found == pytest.approx(1500 / (30 + math.log(len(SPREADS), 3)), rel=0.01)


def test_rounding_in_a_constant_feature_is_no_signal():
    values = np.arange(200) % 2
    features = np.full((200, 8), 1.5, np.float32)
    features[values == 1] = np.nextafter(np.float32(1.5), np.float32(2))
    assert compression(features, values, [0])[0] == pytest.approx(1, abs=0.02)


def test_the_bits_are_those_of_the_definition():
    features, values = features_and_values(120, 3, 2, strength=1.5)
    order = transmission_order(values, 0)
    features, values = features[order].astype(np.float64) - 30, values[order]
    ends, spread = [4, 10, 40, 120], 2.0

    def nats(weights, rows):
        return np.logaddexp(0, (1 - 2 * values[rows]) * (features[rows] @ weights[1:] + weights[0])).sum()

    wanted = 4.0
    for start, end in pairwise(ends):
        best = minimize(lambda w, n=start: nats(w, slice(n)) + 1.5 * w[1:] @ w[1:] / spread**2, np.zeros(4))
        wanted += nats(best.x, slice(start, end)) / math.log(2)
    assert online_bits(features, values, np.array(ends), spread) == pytest.approx(wanted, rel=1e-3)


def test_each_seed_sends_every_row_once_in_balanced_blocks():
    values = np.random.default_rng(0).permutation(90) % 3
    first, second = (transmission_order(values, seed) for seed in (0, 1))
    assert sorted(first) == list(range(90))
    assert values[first].tolist() == [0, 1, 2] * 30
    assert first.tolist() != second.tolist()
