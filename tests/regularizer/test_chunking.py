"""The cost model's cuts against every possible way to cut."""

import math
from itertools import combinations, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from simreg.step.chunking import Budget, cut, plan_chunks

some_lengths = st.lists(st.integers(1, 12), min_size=1, max_size=8)
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def cost(runs, overhead):
    return sum(overhead + len(run) * max(run) for run in runs)


@seeded
@given(some_lengths, st.integers(1, 40), st.sampled_from([1, 3, math.inf]), st.sampled_from([None, 0, 9]))
def test_chunks_cover_the_batch_in_order_and_within_the_budget(lengths, tokens, examples, overhead):
    runs = cut(lengths, Budget(tokens, examples, overhead))
    assert [row for run in runs for row in run] == list(range(len(lengths)))
    for run in runs:
        assert len(run) == 1 or (len(run) <= examples and len(run) * max(lengths[r] for r in run) <= tokens)


@seeded
@given(some_lengths, st.integers(0, 30))
def test_with_room_to_spare_no_other_cut_is_cheaper(lengths, overhead):
    lengths, count = sorted(lengths, reverse=True), len(lengths)
    every_cut = (places for size in range(count) for places in combinations(range(1, count), size))
    least = min(
        cost([lengths[start:end] for start, end in pairwise([0, *places, count])], overhead)
        for places in every_cut
    )
    runs = cut(lengths, Budget(1000, math.inf, overhead))
    assert cost([lengths[run.start : run.stop] for run in runs], overhead) == least


def test_the_plan_sorts_cuts_and_adds_dummies_for_other_ranks():
    lengths, budget = [3, 9, 3, 8, 2], Budget(18, math.inf)
    assert plan_chunks(lengths, budget, is_separable=True) == [[1, 3], [0, 2, 4]]
    assert plan_chunks(lengths, budget, is_separable=True, at_least=4) == [[1, 3], [0, 2, 4], [4], [4]]
    assert plan_chunks([9] * 3, budget, is_separable=False, at_least=2) == [[0, 1, 2]] * 2
