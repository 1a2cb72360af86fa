"""The audit on other scripts, and on labels and words that need a word from the user."""

import random

import pandas as pd
import pytest

import simreg
from simreg.errors import InputError


def audit(texts, gold, **settings):
    return simreg.find_shortcuts(pd.DataFrame({"text": texts, "label": gold}), phrases_only=True, **settings)


@pytest.mark.parametrize("spellings", [("straße", "STRASSE"), ("kadın", "KADIN"), ("καλός", "ΚΑΛΟΣ")])
def test_phrases_are_counted_as_listed_words_are_and_shown_as_written(spellings):
    word, capitals = spellings
    found = audit([word, word, capitals, word, "x", "y"], [*"aaabab"], words=[word]).to_dict()
    (phrase,) = [each for top in found["phrases"].values() for each in top if each["count"] > 1]
    assert (phrase["phrase"], phrase["count"], found["named"]["words"]) == (word, 4, {word: 4})


def test_no_phrase_runs_past_a_full_stop():
    found = audit(["not. good", "so good"], [*"ab"], ngrams=[2]).to_dict()["phrases"]
    assert found["a"] == [] and found["b"][0]["phrase"] == "so good"


def test_a_chinese_word_is_listed_once():
    draw, planted = random.Random(0), ["非常满意", "物流快", "推荐", "", "", ""]
    texts = [
        "".join([*draw.sample("山水天地日月", 2), word, *draw.sample("金木火土风雨", 2)])
        for word in planted * 50
    ]
    top = audit(texts, [*"aaabbb"] * 50, top=3).to_dict()["phrases"]["a"]
    assert {each["phrase"].replace(" ", "") for each in top} == set(planted[:3])


def test_labels_apply_to_every_set_that_they_fit():
    def evaluated(names, labels):
        other = pd.DataFrame({"text": "x", "label": labels})
        return audit([*"xyz"], [0, 1, len(names) - 1], labels=names, eval=other).evals["dev"].examples

    assert evaluated(["no", "yes"], [1, 1, 0]).label_counts() == {"no": 1, "yes": 2}
    three = ["entailment", "neutral", "contradiction"]
    assert len(evaluated(three, ["entailment", "non-entailment"])) == 2
    with pytest.raises(InputError, match="integer labels"):
        evaluated(three, [0, 1])


def test_words_that_hardly_occur_point_to_swap():
    texts, labels = ["in Peru", "in Peru", "at home", "at home"] * 10, [*"ab"] * 20
    assert "simreg swap" not in str(audit(texts, labels, words=["Peru"]))
    assert "simreg swap" in str(audit(texts, labels, words=["Peru", "Iraq", "Chile"]))
    with pytest.raises(InputError, match="simreg swap"):
        audit(texts, labels, words=["Iraq"])
