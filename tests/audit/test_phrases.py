import math
import re
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simreg.data.examples import Examples
from simreg.data.words import words
from simreg.diagnosis.audit.findings import eval_set, give_aways
from simreg.errors import InputError
from tests.data.helpers import SHARED, load_jsonl, needs_shared, read


def count_by_hand(phrase_sets, labels):
    """{label: {phrase: (lmi, p, count)}} for the phrases that favour each label."""
    rows, totals = len(labels), Counter(labels)
    holding = Counter(phrase for phrases in phrase_sets for phrase in phrases)
    joint = Counter(
        (phrase, label) for phrases, label in zip(phrase_sets, labels, strict=True) for phrase in phrases
    )
    table = {label: {} for label in totals}
    for (phrase, label), count in joint.items():
        if count * rows > holding[phrase] * totals[label]:
            p = count / holding[phrase]
            table[label][phrase] = (count / rows * math.log(p * rows / totals[label]), p, holding[phrase])
    return table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("He DIDN’T see Ann's café.", "he did n't see ann 's café"),
        ("He did n't see Ann 's cafe\u0301 .", "he did n't see ann 's café"),
        ("Rome -LRB- 'city' -RRB-", "rome city"),
        ("不是 हिन्दी 👍", "不 是 हिन्दी 👍"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("abc", max_size=5), st.sampled_from("xyz")), max_size=20))
def test_phrases_agree_with_a_count_by_hand(rows):
    texts, labels = zip(*rows, ("a", "x"), ("", "y"), strict=True)
    examples = Examples.from_columns("d", [" ".join(text) for text in texts], None, labels)
    expected = count_by_hand(
        [{" ".join(text[a:b]) for a in range(6) for b in range(a + 1, 6)} - {""} for text in texts], labels
    )
    for label, found in give_aways(examples, "first", [1, 2], 100, {}).items():
        assert all(any(short in one.phrase for one in found) for short in expected[label] if len(short) < 4)
        for one in found:
            assert (one.lmi, one.p, one.count) == pytest.approx(
                expected[label].get(one.phrase, (min(one.lmi, 0), one.p, one.count))
            )
        assert [one.lmi for one in found] == sorted((one.lmi for one in found), reverse=True)


def test_the_fragments_of_a_phrase_are_joined():
    texts = [f"w{n} sent from my old phone. x{n}" if n % 2 else f"w{n} x{n}" for n in range(40)]
    found = give_aways(Examples.from_columns("d", texts, None, ["a", "b"] * 20), "first", [1, 2], 1, {})
    assert [(one.phrase, one.count) for one in found["b"]] == [("sent from my old phone", 20)]


@needs_shared
def test_fever_agrees_with_a_count_by_hand():
    path = SHARED / "fever/train.jsonl"
    records = load_jsonl(path)
    tokens = [re.findall(r"n't|'s\b|\w+?(?=n't)|\w+", record["claim"].lower()) for record in records]
    expected = count_by_hand(
        [set(map(" ".join, pairwise(row))) for row in tokens], [r["label"] for r in records]
    )
    found = give_aways(read(path), "second", [2], 20, {})
    for label, table in expected.items():
        strongest = sorted(table, key=lambda w: (-table[w][0], w))[:10]
        assert all(any(each in one.phrase for one in found[label]) for each in strongest)
        pairs = [one for one in found[label] if one.phrase.count(" ") == 1]
        assert len(pairs) > 10 and all(
            (one.lmi, one.p, one.count) == pytest.approx(table[one.phrase]) for one in pairs
        )
    assert [one.phrase for one in found["REFUTES"][:3]] == ["is not", "did not", "was not"]


def test_phrases_are_looked_up_under_the_evaluation_set_s_own_labels():
    train = Examples.from_columns("train", ["no way", "of course"], None, ["contradiction", "entailment"])
    folded = Examples.from_columns("a", ["no way"] * 4, None, ["entailment", *["non-entailment"] * 3])
    lacking = Examples.from_columns("b", ["no way"], None, ["entailment"])
    evals = {other.name: eval_set(train, other) for other in (folded, lacking)}
    found = give_aways(train, "first", [2], 1, evals)
    assert [(seen.count, seen.p) for seen in found["contradiction"][0].eval.values()] == [
        (4, 0.75),
        (1, None),
    ]
    assert [(seen.count, seen.p) for seen in found["entailment"][0].eval.values()] == [(0, None)] * 2


def test_one_class_and_long_phrases_are_refused():
    with pytest.raises(InputError, match="At least two classes"):
        give_aways(Examples.from_columns("d", ["a", "b"], None, ["x", "x"]), "first", [2], 1, {})
    with pytest.raises(InputError, match="from 1 to 5"):
        give_aways(Examples.from_columns("d", ["a", "b"], None, ["x", "y"]), "first", [6], 1, {})
