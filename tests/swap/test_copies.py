"""Finding the words in a text, and putting others in their place."""

import subprocess
import sys

import pytest
from simreg.data.swaps import Swaps

from simreg.data.examples import Examples
from simreg.errors import InputError

PRONOUNS = [("he", "him", "his"), ("she", "her", "her")]


@pytest.mark.parametrize(
    ("words", "text", "last_copy"),
    [
        (
            ["India", "Sri Lanka"],
            "India's, INDIA, india; Indian",
            "Sri Lanka's, SRI LANKA, sri lanka; Indian",
        ),
        (["USA", "Peru"], "the USA", "the Peru"),
        (["gay", "non binary"], "Gay people", "Non binary people"),
        (["new zealand", "sri lanka"], "New  Zealand", "Sri Lanka"),
        (["Guinea", "Guinea Bissau", "Peru"], "Guinea Bissau, not Guinea", "Peru, not Guinea"),
        (["India", "Peru"], "Don't! Straße ﬁne ❤️India\u200f.", "Don't! Straße ﬁne ❤️Peru."),
        (["India", "Peru"], "{} and {}, not India {0} {x}", "Peru and Peru, not India {0} {x}"),
        (["{}x", r"\1 {}"], "a {}", r"a \1 {}"),
        (PRONOUNS, "He told his son about him.", "She told her son about her."),
        (PRONOUNS[::-1], "She lost her key, so I met her.", "He lost his key, so I met him."),
        (PRONOUNS, "He met her.", "She met her."),
        (["印度", "伊拉克"], "这部电影在印度拍摄。", "这部电影在伊拉克拍摄。"),
        (["مصر", "العراق"], "في مِصـْرَ اليوم", "في العراق اليوم"),
        (["Ελλάδα", "Κίνα"], "στην Ελλαδα", "στην Κίνα"),
        (["인도*", "이라크*"], "인도에서 만든", "이라크에서 만든"),
    ],
)
def test_a_copy_differs_in_the_word_alone(words, text, last_copy):
    swaps = Swaps.read(words)
    assert swaps.template((text,)).filled(swaps.sets[-1]) == (last_copy,)


def test_both_texts_of_a_pair_change_alike_and_a_repeat_counts_once():
    pairs = Examples.from_columns(
        "d", ["in Peru", "no", "in Peru"], ["PERU, Chile", "none", "PERU, Chile"], None
    )
    swaps = Swaps.read(["Peru", "Chile"])
    copies = swaps.copies(swaps.templates(pairs), "copies")
    assert list(copies.texts()) == [("in Peru", "PERU, Chile"), ("in Chile", "CHILE, Chile")]


@pytest.mark.parametrize(
    ("content", "sets"),
    [
        ("\ufeffhe;him;his;\r\n\r\nshe\ther\ther\r\n", PRONOUNS),
        ("印度，伊拉克", [("印度",), ("伊拉克",)]),
        ('"Korea, South"\nPeru\nperu', [("Korea, South",), ("Peru",)]),
    ],
)
def test_a_word_file(tmp_path, content, sets):
    (tmp_path / "w.txt").write_text(content)
    assert list(Swaps.read(tmp_path / "w.txt").sets) == sets


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["he, him", "she"], "equally long"), (["Peru", "PERU"], "two different"), ([], "empty")],
)
def test_words_that_cannot_be_swapped_are_refused(words, cause):
    with pytest.raises(InputError, match=cause):
        Swaps.read(words)


@pytest.mark.parametrize(("length", "most", "taken"), [(1, None, 100), (4993, None, 50), (4993, 70, 70)])
def test_texts_beyond_the_limit_are_sampled(length, most, taken):
    texts = Examples.from_columns("d", [f"{n:03} {{}} {'x' * length}" for n in range(120)], None, None)
    templates, available = Swaps.read(["a", "b"]).sample(texts, most)
    assert (len(templates), available) == (taken, 120)
    assert templates == Swaps.read(["a", "b"]).sample(texts, most)[0] and templates[-1].texts[0] > "100"


def test_swapping_and_its_measures_need_no_torch():
    code = "import sys, simreg.data.swaps, simreg.verdict.gap; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
