import pytest

from simreg.data.examples import Examples
from simreg.data.groups import check_training_groups, column_groups, has_words, word_groups
from simreg.data.reader import read_examples
from simreg.data.source import DataSource
from simreg.data.word_list import read_words
from simreg.errors import InputError


def texts(*rows, labels=None):
    return Examples.from_columns("d", rows, None, labels and list(labels))


@pytest.mark.parametrize(
    ("word", "holds", "lacks"),
    [
        ("no", "NO, thanks", "nobody knows"),
        ("Woman", "a woman’s hat", "womanly"),
        ("not at all", "Not  at\nall.", "not at a ball"),
        ("n't", "I don't", "want"),
        ("can", "a can", "I can't"),
        ("c++", "in C++ too", "in C too"),
        ("#tag", "a #Tag", "a tag"),
        ("?", "why?", "why"),
        ("straße", "STRASSE", "straßen"),
        ("istanbul", "İstanbul", "stanbul"),
        ("café", "cafe\u0301", "cafe"),
        ("不是", "这不是猫", "是不"),
        ("ไม่", "ฉันไม่ชอบ", "ต้นไม้"),
        ("tv", "看TV吧", "看MTV吧"),
        ("👍", "ok👍", "ok"),
        ("great", "\u2764\ufe0fgreat", "greater"),
        ("great", "1\ufe0f\u20e3great\u2122\ufe0f", "1great"),
        ("kadın", "KADIN", "kadınlar"),
        ("Işık", "ışık", "aşık"),
        ("sıra", "SIRA", "sira"),
        ("καλός", "ΚΑΛΟΣ", "καλό"),
        ("جميل", "جَمـــِيلٌ", "جميلة"),
        ("שלום", "שָׁלוֹם", "שלם"),
        ("frauen", "Frau\xaden", "Frau en"),
        ("not good", "not 'good'", "or not. Good luck"),
        ("不是", "不是。", "不，是"),
        ("u.s.", "the U.S. army", "the US army"),
        ("frau*", "Frauenhaus", "Hausfrau"),
        ("*frau", "Hausfrau", "Frauen"),
        ("not lik*", "not liking", "not. Like"),
        ("f**k", "oh F**K", "fork"),
    ],
)
def test_words_match_whole_in_any_case_and_script(word, holds, lacks):
    assert has_words(texts(holds, lacks), [word, "unrelated phrase"]).tolist() == [True, False]


def test_a_field_limits_the_search():
    pairs = Examples.from_columns("d", ["no", "yes", "yes"], ["yes", "no", "yes"], None)
    found = [has_words(pairs, ["no"], field).tolist() for field in ("first", "second", None)]
    assert found == [[True, False, False], [False, True, False], [True, True, False]]


def test_a_word_file_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "words.csv"
    path.write_bytes('\ufeffno,,\r\n,,\r\n"yes, sir"\r\n #tag\t\r\nnot\xa0 yet\r\nno'.encode())
    assert read_words(str(path)) == ["no", "yes, sir", "#tag", "not yet"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("她，他、你\n我", "她|他|你|我"),
        ("he, him\nshe;her", "he|him|she|her"),
        ("no\nyes, sir", "no|yes, sir"),
    ],
)
def test_commas_part_words_unless_they_stand_in_a_phrase(tmp_path, content, expected):
    (tmp_path / "words.txt").write_text(content)
    assert read_words(tmp_path / "words.txt") == expected.split("|")


@pytest.mark.parametrize(
    ("content", "message"), [(b"\n", "is empty"), ("no".encode("utf-16"), "not UTF-8"), (None, "word file")]
)
def test_a_bad_word_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_words(str(tmp_path / "words.txt"))


def test_groups_pair_each_label_with_each_attribute():
    groups = word_groups(texts("no", "yes", "no", "yes", "yes", labels="bbaaa"), ["no"])
    check_training_groups(groups)
    assert [groups.names[index] for index in groups.ids[:2]] == ["b, with words", "b, without words"]
    assert groups.counts.tolist() == [2, 1, 1, 1]


@pytest.mark.parametrize(
    ("word", "message"), [("z", "match no row"), ("x", "match every row"), ("y", "group 'b, with words'")]
)
def test_words_that_cannot_be_trained_against_are_refused(word, message):
    with pytest.raises(InputError, match=message):
        check_training_groups(word_groups(texts("x y", "x", "x", labels="aab"), [word]))


def test_a_column_makes_groups_or_is_refused(tmp_path):
    rows = "".join(f"t,{'ab'[i % 2]},{i},{['web', 'Web', '', ''][i % 4]},en\n" for i in range(8))
    (tmp_path / "d.csv").write_text(f"text,label,id,Source,language\n{rows}")

    def groups(column):
        return column_groups(read_examples(DataSource(path=str(tmp_path / "d.csv")), keep=[column]), column)

    check_training_groups(groups("source"))
    assert groups("source").names[:2] == ("a, no source", "a, source = Web")
    refusals = {"id": "a value per row", "language": "one value", "site": "no column 'site'.*id, Source"}
    for column, message in refusals.items():
        with pytest.raises(InputError, match=message):
            check_training_groups(groups(column))


def test_several_columns_are_crossed_and_scores_are_refused(tmp_path):
    rows = "".join(f"t,{'ab'[i % 2]},{'xy'[i // 4]},{'mn'[i // 6]},{i % 3 / 2}\n" for i in range(8))
    (tmp_path / "d.csv").write_text(f"text,label,site,age,score\n{rows}")
    source = DataSource(path=str(tmp_path / "d.csv"), labels=["a", "none", "b"])
    examples = read_examples(source, keep=["site", "age", "score"])
    check_training_groups(groups := column_groups(examples, ["site", "age"]))
    assert groups.attribute_names[-1] == "site = y and age = n"
    assert groups.counts.tolist() == [2, 1, 1, 0, 0, 0, 2, 1, 1]
    assert "'score' holds scores" in examples.describe()
    with pytest.raises(InputError, match="threshold"):
        column_groups(examples, "score")
