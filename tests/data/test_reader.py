import pytest
from pydantic import ValidationError

from simreg.cli.commands import parse
from simreg.data.cells import MAX_TEXT_CHARACTERS
from simreg.data.examples import BATCH_ROWS, Examples
from simreg.data.formats.raw_table import MAX_LINE_CHARACTERS
from simreg.data.source import DataSource
from simreg.errors import InputError
from tests.data.helpers import jsonl, read_text, rows_of


@pytest.fixture
def with_labels(tmp_path):
    def read_labels(values, **settings):
        return read_text(tmp_path / "d.jsonl", jsonl({"text": "a", "label": v} for v in values), **settings)

    return read_labels


@pytest.mark.parametrize(
    ("values", "setting", "labels", "names"),
    [
        ([1.0, "1.0", "0", "1.00E+00", 10], None, "1 1 0 1 10", "0 1 10"),
        ([" Yes", "yes", "yes ", "NO"], None, "yes yes yes NO", "NO yes"),
        (["NOT_SO", "not-so", "not-so"], None, "not-so not-so not-so", "not-so"),
        (["１", "1,0", 0], None, "1 1 0", "0 1"),
        (["so.", "so", "ｓｏ"], None, "so so so", "so"),
        ([True, "FALSE", "True"], None, "true false true", "false true"),
        ([0, 1, "B"], ["b", "a", "c"], "b a b", "b a c"),
        ([2, 1], [1, 2, 3], "2 1", "1 2 3"),
        ([-1, 1], {-1: "bad", 1: "good"}, "bad good", "bad good"),
        ([-1, 1, "-1.0"], None, "-1 1 -1", "-1 1"),
        ([True, False], [False, True], "true false", "false true"),
        (["a", "b", "c"], {"A": "c"}, "c b c", "b c"),
        ([1, "3+"], ["1", "2", "3+"], "1 3+", "1 2 3+"),
    ],
)
def test_labels(with_labels, values, setting, labels, names):
    examples = with_labels(values, labels=setting)
    assert list(examples.table["label"]) == labels.split()
    assert examples.label_names == tuple(names.split())


def test_every_change_of_label_is_described(with_labels):
    assert "read 'Yes' as 'yes'" in with_labels(["Yes", "yes", "yes"]).describe()
    assert "labels named: 0 = b, 1 = a" in with_labels([0, 1], labels=["b", "a"]).describe()


def test_unlabelled_rows_are_reported_or_kept(with_labels):
    values = ["-", "x", -1, None, "", "-1.0", float("nan"), "y"]
    examples = with_labels(values)
    assert rows_of(examples, ("row", "label")) == [(2, "x"), (8, "y")]
    assert "left out 4 rows (lines 1, 4, 5, 7): no label" in examples.describe()
    assert "left out 2 rows (lines 3, 6): the label -1 means unlabelled" in examples.describe()
    assert list(with_labels(values, need_labels=False).table["label"]) == [None, "x", *[None] * 5, "y"]
    assert "label" not in with_labels([-1, -1], need_labels=False).table.column_names


@pytest.mark.parametrize(
    ("values", "setting", "message"),
    [
        ([0, 1, "?"], None, r"line 3: with '\?' the labels mix numbers and words"),
        (["n/a", 0, 1], None, "line 1: with 'n/a'"),
        ([1, 0, 1, 1, 1, 4], None, "line 6: the label 4 is the sum"),
        (["a", 7, "b"], None, "line 2: with '7'"),
        ([0, 2], ["a", "b"], "line 2: the label '2' is not among"),
        ([0, 1], {0: "a"}, "line 2: the label '1' is not among"),
        ([0, 1], [1, 2], "line 1: the label '0' is not among"),
        (["a", "typo"], ["a", "b"], "line 2: the label 'typo' is not among"),
        (["a", {"a": "b"}], None, "line 2: 'label' is .* a structure"),
        (range(1001), None, "line 1001: .*limit for classes"),
        (["-"], None, r"no rows to use; left out 1 row \(line 1\): no label"),
    ],
)
def test_doubtful_labels_are_refused(with_labels, values, setting, message):
    with pytest.raises(InputError, match=message):
        with_labels(values, labels=setting)


def test_texts(tmp_path):
    records = [
        {"evidence": ["One .", " Two ."], "claim": 1984},
        {"evidence": [], "claim": "Unknowable.", "label": "NEI"},
        {"evidence": "e", "claim": " ", "label": "NEI"},
        {"evidence": "e", "label": "NEI"},
    ]
    examples = read_text(tmp_path / "d.jsonl", jsonl(records), need_labels=False)
    assert rows_of(examples) == [("One . Two .", "1984", None), ("", "Unknowable.", "NEI")]
    assert "kept 1 row (line 2): no text in 'evidence'" in examples.describe()
    assert "left out 2 rows (lines 3, 4): no text in 'claim'" in examples.describe()
    with pytest.raises(InputError, match="line 1: 'evidence' must be a text or a list of sentences"):
        read_text(tmp_path / "d.jsonl", jsonl([{"evidence": [[1, "Page", 0]], "claim": "c", "label": "x"}]))


@pytest.mark.parametrize("name", ["d.csv", "d.jsonl"])
def test_the_limit_on_one_text(tmp_path, name):
    def read_length(length):
        row = (
            f"text,label\n{'a' * length},x\n"
            if name == "d.csv"
            else jsonl([{"text": "a" * length, "label": 0}])
        )
        return read_text(tmp_path / name, row)

    assert len(read_length(MAX_TEXT_CHARACTERS).table[0]["first"]) == MAX_TEXT_CHARACTERS
    for length in (MAX_TEXT_CHARACTERS + 1, MAX_LINE_CHARACTERS + 1):
        with pytest.raises(InputError, match=r"line [12]: .*limit for one text is 100,000"):
            read_length(length)


def test_a_file_of_several_batches(with_labels):
    values = ["A", *["a", "b"] * BATCH_ROWS]
    examples = with_labels(values)
    assert examples.column("label").to_pylist() == [value.lower() for value in values]
    assert examples.column("row").to_pylist() == list(range(1, len(values) + 1))


def test_columns_can_be_named(tmp_path):
    path, text = tmp_path / "d.csv", "Title\nDoc,Query,Y,Source,hypothesis\nd,q,x,WEB,h\n"
    with pytest.raises(InputError, match=r"among: Doc, Query, Y, .*--first-column"):
        read_text(path, text)
    with pytest.raises(InputError, match=r"has no column 'z'. Its columns are: Doc, Query"):
        read_text(path, text, columns={"first": "doc", "label": "z"})
    with pytest.raises(InputError, match="'Doc' is given two roles"):
        read_text(path, text, columns={"first": "doc", "second": "doc", "label": "y"})
    examples = read_text(
        path, text, columns={"first": "doc", "second": "query", "label": "y", "groups": "source"}
    )
    assert examples.table[0] == {"first": "d", "second": "q", "label": "x", "source": "WEB", "row": 3}
    assert [examples.field_role(name) for name in ("doc", "Query", "first", None)] == ["first", "second"] * 2
    assert read_text(path, text, columns={"first": "doc", "label": "y"}).fields == ("Doc", "hypothesis")
    single = read_text(path, text, columns={"first": "doc", "second": "", "label": "y"})
    with pytest.raises(InputError, match="no text column 'second'"):
        single.field_role("second")


def test_weights(tmp_path):
    path = tmp_path / "d.csv"
    assert list(read_text(path, "text;label;Weight\na;x;1,5\nb;y;0\n").table["weight"]) == [1.5, 0]
    for bad in ("", "-1", "nan", "inf", "3 kg", '"1,500"'):
        with pytest.raises(InputError, match=r"line 2: 'weight' must be a number.*--weight-column"):
            read_text(path, f"text,label,weight\na,x,{bad}\n")
    with pytest.raises(InputError, match="every weight in 'weight' is zero"):
        read_text(path, "text,label,weight\na,x,0\n")
    assert "weight" not in read_text(path, "text,label,weight\na,x,3 kg\n", columns={"weight": ""}).table[0]


def test_a_description_sends_no_control_codes():
    description = Examples.from_columns("d", ["a"], None, ["\x1b[31mred"]).describe()
    assert "\x1b" not in description and r"\x1b[31mred (1)" in description


@pytest.mark.parametrize(
    "settings",
    [
        {"labels": ["a", "A"]},
        {"labels": "a,b"},
        {"encoding": "zip"},
        {"lables": []},
    ],
)
def test_bad_settings_do_not_validate(settings):
    with pytest.raises(ValidationError):
        DataSource(path="d.csv", **settings)


def from_flags(path, *flags):
    return parse(["reweight", path, *flags]).keywords["reading"].source(path)


def test_flags_and_mappings_say_what_a_recipe_says():
    assert from_flags("d.csv") == DataSource.model_validate("d.csv")
    recipe = DataSource(
        path="d.csv", labels={-1: "no", 1: "yes"}, columns={"first": "a", "groups": ["g", "h"]}
    )
    flags = ["--first-column", "a", "--group-column", "g", "--group-column", "h"]
    assert from_flags("d.csv", "--labels=-1=no, 1=yes", *flags) == recipe
    assert from_flags("{path: d.csv, labels: {-1: no, 1: yes}}", *flags) == recipe
    for path, *bad in (
        ["d.csv", "--labels", "a,1=b"],
        ["d.csv", "--encoding", "nope"],
        ["{path: ["],
        ["{a: b}"],
    ):
        with pytest.raises(InputError):
            from_flags(path, *bad)
