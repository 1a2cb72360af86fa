"""The sheet of labels, as people send it back."""

import numpy as np
import pandas as pd
import pytest

from simreg.data.examples import Examples
from simreg.data.gold import distinct_rows, gold_of, with_output_labels
from simreg.data.reader import read_examples
from simreg.data.sheet import Sheet
from simreg.data.source import DataSource
from simreg.errors import InputError

TEXTS = ["fine :)", "fine :(", "Fine :)", "=1+1 café", "0012", "two\nlines"]
CLASSES, GOLD = ("neg", "pos"), [1, 0, 1, 0, 0, 1]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": 7, "text": [*TEXTS, TEXTS[0]]}).to_csv("texts.csv", index=False)


def opened(tmp_path, outputs=CLASSES, sigmoids=False):
    source = DataSource(path="texts.csv")
    examples = with_output_labels(source, read_examples(source, need_labels=False), outputs)
    return Sheet.open(tmp_path / "sheet.csv", source, examples, gold_of(examples, outputs, sigmoids))


@pytest.fixture
def filled(tmp_path):
    assert "6 rows" in opened(tmp_path).ask_for(np.arange(6))
    return pd.read_csv("sheet.csv", dtype=str).assign(label=[CLASSES[each] for each in GOLD])


SAVED = {
    "as it is": lambda rows: rows.to_csv("sheet.csv", index=False),
    "sorted, with semicolons": lambda rows: rows[::-1].to_csv("sheet.csv", index=False, sep=";"),
    "with its texts altered": lambda rows: rows.assign(text="?").to_csv("sheet.csv", index=False),
    "without its ids": lambda rows: rows.drop(columns="simreg_id").to_csv("sheet.csv", index=False),
    "in capitals": lambda rows: (
        rows.assign(label=rows.label.str.upper()).rename(columns=str.upper).to_csv("sheet.csv")
    ),
    "by two who agree": lambda rows: pd.concat([rows, rows.assign(label="#N/A"), rows]).to_csv("sheet.csv"),
    "as a workbook": lambda rows: rows.to_excel("sheet.xlsx", index=False),
}


@pytest.mark.parametrize("how", SAVED)
def test_each_label_finds_its_text(tmp_path, filled, how):
    filled.assign(label="neg").to_csv("sheet_old.csv")
    SAVED[how](filled)
    sheet = opened(tmp_path)
    assert sheet.labels[""].tolist() == [*GOLD, GOLD[0]] and sheet.ask_for(np.arange(7)) is None


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda rows: pd.concat([rows, rows[:1].assign(label="neg")]), {}, "line 9: this and .*line 2"),
        (lambda rows: rows.assign(label="1"), {}, "line 2: '1' is not one of the labels neg, pos"),
        (lambda rows: rows.assign(simreg_id=rows.simreg_id[::-1].to_numpy()), {}, "another text"),
        (lambda rows: rows.assign(simreg_id="t0"), {}, "not in texts.csv"),
        (lambda rows: rows.drop(columns="label"), {}, "no column of labels"),
        (lambda rows: rows, {"encoding": "cp1252"}, r"not UTF-8\. Open .* CSV UTF-8"),
    ],
)
def test_a_sheet_that_is_unclear_is_refused(tmp_path, filled, change, settings, cause):
    change(filled).to_csv("sheet.csv", index=False, **settings)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path)


def test_a_multi_label_sheet_asks_for_each_output_that_the_set_lacks(tmp_path):
    outputs = ("toxic", "threat", "spam")
    pd.DataFrame({"text": TEXTS, "Threat": GOLD, "spam": [1, "", "no", 0.4, 0, 0]}).to_csv("texts.csv")
    sheet = opened(tmp_path, outputs, True)
    assert [each.gold_ids.tolist() for each in sheet.own.values()] == [[-1] * 6, GOLD, [1, -1, 0, -1, 0, 0]]
    sheet.ask_for(np.array([1]))
    asked = pd.read_csv("sheet.csv")
    assert [*asked][-3:] == ["text", "toxic", "spam"]
    asked.assign(toxic="TRUE").to_csv("sheet.csv")
    assert [each[1] for each in opened(tmp_path, outputs, True).labels.values()] == [1, -1, -1]


def test_a_repeated_text_counts_once_with_its_commonest_label():
    rows = [("a", "neg"), ("a", "pos"), ("a ", "pos"), ("b", "neg"), ("b", "pos"), ("b!", "neg")]
    texts, labels = zip(*rows, strict=True)
    examples = Examples.from_columns("dev", texts, None, labels)
    assert np.flatnonzero(distinct_rows(examples, gold_of(examples, CLASSES, False), None)).tolist() == [
        1,
        3,
        4,
        5,
    ]


def test_a_training_row_is_one_in_any_case_and_spacing_but_not_with_other_marks():
    train, scored = (
        Examples.from_rows("rows", [*zip(x)]) for x in (["It isn't :)"], ["it is n't : )", "It isn't :("])
    )
    assert scored.unseen(train).tolist() == [False, True]
