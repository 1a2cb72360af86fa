"""Finding the words in a text, and putting others in their place."""

import subprocess
import sys

import numpy as np
import pytest

from simreg.data.edits import Ignore, Swap, slotted
from simreg.data.word_list import WordList, read_sets
from simreg.data.words import fold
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
        (["India", "Peru"], "f() {} in India {0}", "f() {} in Peru {0}"),
        (PRONOUNS, "He told his son about him.", "She told her son about her."),
        (PRONOUNS[::-1], "She lost her key, so I met her.", "He lost his key, so I met him."),
        (
            PRONOUNS[::-1],
            "I gave her the kettle, and asked her to wait.",
            "I gave him the kettle, and asked him to wait.",
        ),
        (["india", "south africa"], "We flew to India in May.", "We flew to South Africa in May."),
        (["US", "UK"], "Send us to the US.", "Send us to the UK."),
        (["Siobhan", "Oluwaseun"], "昨日Siobhanさんと", "昨日Oluwaseunさんと"),
        (PRONOUNS, "He met her.", "She met her."),
        (["印度", "伊拉克"], "这部电影在印度拍摄。", "这部电影在伊拉克拍摄。"),
        (["مصر", "العراق"], "في مِصـْرَ اليوم", "في العراق اليوم"),
        (["Ελλάδα", "Κίνα"], "στην Ελλαδα", "στην Κίνα"),
        (["인도*", "이라크*"], "인도에서 만든", "이라크에서 만든"),
    ],
)
def test_a_copy_differs_in_the_word_alone(words, text, last_copy):
    swaps = Swap(read_sets(words))
    assert swaps.template((text,)).filled(swaps.sets[-1]) == (last_copy,)


def test_only_the_slots_of_a_written_text_change():
    assert slotted(("{} and {}, not India {0}",)).filled((r"\1 {}",)) == (r"\1 {} and \1 {}, not India {0}",)


@pytest.mark.parametrize(
    ("pattern", "text", "without"),
    [
        ("https://t.co/*", "see https://t.co/a1-b?x=2, now", "see, now"),
        ("https://t.co/", "see https://t.co/a1 now", "see now"),
        ("http*", "see https://t.co/a1 now.", "see now."),
        ("@*", "hi @ann_b and @bo", "hi and"),
        ("*.example", "at lnk.example today", "at today"),
        ("unsubscrib*", "to unsubscribe, click", "to, click"),
        ("https://t.co/*", "见https://t.co/a1很好", "见很好"),
        ("* sigh *", "well *sigh* I sigh", "well I sigh"),
        ("f***", "oh f*** it", "oh it"),
        ("<br /> bye", "a<br />, bye b", "a b"),
    ],
)
def test_a_pattern_takes_out_its_whole_match_and_puts_in_a_real_one(pattern, text, without):
    edit = Ignore([pattern]).met_in([(text,)])
    assert edit.template((text,)).filled(edit.sets[0]) == (without,)
    (copy,) = edit.template(("x",)).filled(edit.sets[1])
    assert edit.holds((copy,)) and edit.template((copy,)).filled(edit.sets[0]) == ("x",)


@pytest.mark.parametrize("pattern", ["https://u.co/*", r"https?://\S+", "t.*co", "[0-9]+", "zebr*"])
def test_a_pattern_that_matches_nothing_is_refused(pattern):
    with pytest.raises(InputError, match="matches no text"):
        Ignore(["plain words", pattern]).met_in([("see https://t.co/a1",)])


@pytest.mark.parametrize("seed", range(20))
def test_a_match_lies_where_folding_every_start_of_the_text_would_put_it(seed):
    pieces = ["not", "Straße", "don't", "ﬁne", "é", "e\u0301", "很好", "İ", "…", ", ", " ", " ", "™", "❤️"]
    text = " not ".join("".join(np.random.default_rng([seed, n]).choice(pieces, 6)) for n in range(3))
    lengths = [len(fold(text[:count])) for count in range(len(text) + 1)]
    found = [*WordList(["not"]).occurrences(text)]
    assert found and [x.span_in(text) for x in found] == [
        tuple(np.searchsorted(lengths, [x.start, x.end], "right") - 1) for x in found
    ]


def test_in_a_pair_like_words_change_alike_and_unlike_ones_stay_unlike():
    swap = Swap(read_sets(["Peru", "Chile", "Mali"]))
    alike, unlike = (
        [*map(swap.template(row).filled, swap.sets)] for row in (("in Peru", "PERU"), ("in Peru", "in Chile"))
    )
    assert alike == [("in Peru", "PERU"), ("in Chile", "CHILE"), ("in Mali", "MALI")]
    assert unlike == [("in Peru", "in Chile"), ("in Chile", "in Peru"), ("in Mali", "in Chile")]


@pytest.mark.parametrize(
    ("text", "without"),
    [
        ("Great. Sent from my phone", "Great."),
        ("a sent from my PHONE b, sent from my phone.", "a b,."),
        ("很好来自手机。", "很好。"),
    ],
)
def test_an_ignored_phrase_is_taken_out_and_each_is_put_in(text, without):
    edit = Ignore(["sent from my phone", "来自手机"])
    first, *others = (edit.template((text,)).filled(each)[0] for each in edit.sets)
    assert first == without
    for copy, (phrase,) in zip(others, edit.sets[1:], strict=True):
        assert copy.count(phrase) == 1 and copy.replace(phrase, "").replace(" ", "") == without.replace(
            " ", ""
        )


@pytest.mark.parametrize(
    "text", ["这部电影是在印度拍摄的而且非常非常非常非常好看", "ein Film aus 印度 und noch mehr", "", "x"]
)
def test_templates_are_cut_from_any_script(text):
    found = Swap(read_sets(["印度", "伊拉克"])).templates_from(
        [(text,), ("没有国家的句子",)], 20, np.random.default_rng(0)
    )
    assert len(found) == 20 and all("伊拉克" in each.filled(("伊拉克",))[0] for each in found)


def test_a_template_is_short_however_its_text_is_spaced():
    text = "one  two\n\nthree " * 200 + "India,\tfour " * 3 + "x" * 5000
    found = Swap(read_sets(["India", "Iraq"])).templates_from(
        [(text,), ("y" * 5000,)], 20, np.random.default_rng(0)
    )
    assert len(found) == 20 and max(len(each.texts[0]) for each in found) < 400


@pytest.mark.parametrize(
    ("content", "sets"),
    [
        ("\ufeffhe;him;his;\r\n\r\nshe\ther\ther\r\n", PRONOUNS),
        ("he\tshe\nshe\the\nking\tqueen\nqueen\tking", [("he", "king"), ("she", "queen")]),
        ("印度，伊拉克", [("印度",), ("伊拉克",)]),
        ('"Korea, South"\nPeru\nperu', [("Korea, South",), ("Peru",)]),
    ],
)
def test_a_word_file(tmp_path, content, sets):
    (tmp_path / "w.txt").write_text(content)
    assert read_sets(tmp_path / "w.txt") == sets


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("he, him\nshe", "equally long"),
        ("Peru\nPERU", "two different"),
        ("", "empty"),
        ("Country\nPeru\nMali", "header"),
        ("Peru,PE\nMali,ML", "Column 2"),
        ("he,Remarks\nshe,checked\nthey,checked", "Column 2"),
        ("he,she\nking,queen", "counterpart"),
        ("\n".join(f"w{n}" for n in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: value[:12],
)
def test_words_that_cannot_be_swapped_are_refused(tmp_path, content, cause):
    (tmp_path / "w.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_sets(tmp_path / "w.csv")


def test_swapping_and_its_measures_need_no_torch():
    code = "import sys, simreg.data.edits, simreg.verdict.gap; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
