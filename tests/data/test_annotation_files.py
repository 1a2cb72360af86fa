"""Files as annotation tools save them: each gives the rows of a plain CSV, or an error that says why not."""

import zipfile

import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value
from openpyxl import Workbook

from simreg.data.formats import workbook
from simreg.data.formats.plain_texts import has_class_folders
from simreg.data.reader import read_examples, with_settings_of
from simreg.data.source import DataSource
from simreg.data.writer import write_table
from simreg.errors import InputError
from tests.data.helpers import jsonl, read, read_text, rows_of

ROWS = [("dull, and long", "bad"), ("a mess", "bad"), ("très bon", "good"), ("a joy", "good")]
PLAIN = ("first", "label")


def save_workbook(path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def save_folders(root):
    for number, (text, label) in enumerate(ROWS):
        (root / label).mkdir(parents=True, exist_ok=True)
        (root / label / f"{number}.txt").write_bytes(f"\ufeff{text} \r".encode())
    return root


@pytest.mark.parametrize(
    ("name", "line", "settings"),
    [
        ("d.tsv", "{1}\t{0}\n", {"header": False}),
        ("d.tsv", '"{1}"\t"{0}"\n', {"header": False}),
        ("d.csv", "{0};{1};;\r\n", {"header": False}),
        ("d.csv", '7,"{0}",{1}\n', {"header": False, "columns": {"first": 2, "label": 3}}),
        ("d.txt", "__label__{1} {0}\n", {}),
        ("d.train", "\n{0}\t__label__{1}\r\n", {}),
        ("d.csv", "__label__{1} , {0}\n", {}),
        ("d.jsonl", '{{"text": "{0}", "label": ["{1}"]}}\n', {}),
        ("d.jsonl", '{{"text": "{0}", "label": "[\'{1}\']"}}\n', {}),
        ("d.jsonl", '{{"text": "{0}", "accept": ["{1}"], "answer": "accept"}}\n', {}),
    ],
)
def test_each_form_gives_the_plain_rows(tmp_path, name, line, settings):
    examples = read_text(tmp_path / name, "".join(line.format(*row) for row in ROWS), **settings)
    assert rows_of(examples, PLAIN) == ROWS


def test_a_missing_header_is_suggested_and_never_assumed(tmp_path):
    for settings in ({}, {"columns": {"first": 2}}):
        with pytest.raises(InputError, match="`header: false`"):
            read_text(tmp_path / "d.tsv", "x\tone\ny\ttwo\n", **settings)
    with pytest.raises(InputError, match="2 columns and no header"):
        read(tmp_path / "d.tsv", header=False)
    train = DataSource(path="train.tsv", header=False, columns={"first": 2, "label": 1})
    dev = read_examples(with_settings_of(train, DataSource(path=str(tmp_path / "d.tsv"))))
    assert rows_of(dev, PLAIN) == [("one", "x"), ("two", "y")]


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (["a", "b"], "several labels"),
        ([0, 1, 0], "several labels"),
        ("[0, 1, 0]", "several labels"),
        ("[0. 1. 0.]", "several labels"),
        ("['a' 'b']", "several labels"),
        ("a#b", "several labels"),
        ("a, b", "several labels"),
        (0.25, "regression"),
        ("3,5", "regression"),
        (1e-5, "regression"),
    ],
)
def test_scores_and_several_labels_are_classes_only_where_listed(tmp_path, label, cause):
    content = jsonl({"text": "t", "label": each} for each in ("a", "b", label))
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_text(tmp_path / "d.jsonl", content)
    listed = read(tmp_path / "d.jsonl", labels=["a", "b", str(label)])
    assert list(listed.label_counts().values()) == [1, 1, 1]
    assert len(read(tmp_path / "d.jsonl", need_labels=False)) == 3


def test_a_fasttext_line_has_one_label(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*several labels"):
        read_text(tmp_path / "d.txt", "__label__a one\n__label__a __label__b two\n")


def test_lists_of_stored_classes_keep_their_names_and_an_empty_one_is_no_label(tmp_path):
    features = Features({"text": Value("string"), "labels": List(ClassLabel(names=["joy", "[other]"]))})
    Dataset.from_dict({"text": [*"abc"], "labels": [[1], [], [0]]}, features).to_parquet(
        tmp_path / "d.parquet"
    )
    assert rows_of(read(tmp_path / "d.parquet"), PLAIN) == [("a", "[other]"), ("c", "joy")]


def test_rejected_annotations_are_left_out_but_an_answer_to_a_question_is_not(tmp_path):
    content = "text,label,answer\na,x,accept\nb,x,Reject\nc,z,ignore\nshort\n"
    examples = read_text(tmp_path / "d.csv", content)
    assert examples.label_counts() == {"x": 1}
    assert "left out 1 row (line 3): 'answer' is reject" in examples.notes and len(examples.notes) == 3
    assert len(read(tmp_path / "d.csv", columns={"label": "answer"})) == 3
    assert len(read_text(tmp_path / "d.csv", content + "".join(f"d,x,{n}\n" for n in range(10)))) == 13


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_only_argilla_s_submitted_responses_count_and_they_must_agree(tmp_path, suffix):
    responses = {
        "one": (["a"], ["submitted"]),
        "alike": (["b", "b"], ["submitted", "submitted"]),
        "draft": (["a", "b"], ["draft", "submitted"]),
        "discarded": (["a"], ["discarded"]),
        "disputed": (["a", "b"], ["submitted", "submitted"]),
        "pending": (None, None),
    }
    rows = [{"text": k, "q.responses": v[0], "q.responses.status": v[1]} for k, v in responses.items()]
    write_table(path := tmp_path / f"rows.{suffix}", pd.DataFrame(rows))
    found = read(path, columns={"label": "q.responses"})
    assert rows_of(found, ("first", "label")) == [("one", "a"), ("alike", "b"), ("draft", "b")]
    assert "discarded" in found.describe() and "disagree" in found.describe()


@pytest.mark.parametrize("cell", ["#N/A", "#VALUE!", "#DIV/0!", "#NAME?", "#WERT!", "#NV", "Err:502"])
@pytest.mark.parametrize("others", [["a", "#TAG"], ["0", "1"]])
def test_a_spreadsheet_s_error_is_no_label(tmp_path, cell, others):
    found = read_text(tmp_path / "rows.csv", f"text,label\nx,{others[0]}\ny,{cell}\nz,{others[1]}\n")
    assert {*found.label_names} == {*others} and f"{cell}, a spreadsheet's error" in found.describe()


@pytest.mark.parametrize(
    ("labels", "known", "is_a_class"),
    [
        ([-2, -1, 0, 1, 2], (), True),
        ([-3, -1, 1, 3], (), True),
        ([-1, 0, 2], ("-1",), True),
        ([-1, 0, 1, 2], (), False),
    ],
)
def test_minus_one_is_a_class_on_a_scale(tmp_path, labels, known, is_a_class):
    (path := tmp_path / "rows.jsonl").write_text(jsonl({"text": f"x{n}", "label": n} for n in labels))
    found = read_examples(DataSource(path=str(path)), classes=known)
    assert found.label_names == tuple(str(each) for each in labels if is_a_class or each != -1)


def test_a_folder_per_class(tmp_path):
    root = save_folders(tmp_path / "reviews")
    for junk in ("good/.DS_Store", "good/photo.png", "README.txt"):
        (root / junk).write_bytes(b"\xff")
    (root / "bad/empty.txt").touch()
    examples = read(root)
    assert rows_of(examples, PLAIN) == ROWS
    assert "bad/empty.txt" in examples.describe() and "good/photo.png" in examples.describe()
    (root / "bad/empty.txt").write_bytes(b"caf\xe9")
    with pytest.raises(InputError, match=r"bad/empty\.txt, line 1: these bytes are not UTF-8"):
        read(root)


def test_class_folders_under_splits(tmp_path):
    save_folders(tmp_path / "test")
    (save_folders(tmp_path / "train") / "unsup").mkdir()
    (tmp_path / "train/unsup/0.txt").write_text("no label")
    (tmp_path / "train/urls.txt").write_text("notes")
    assert rows_of(read(tmp_path, split="train"), PLAIN) == ROWS
    with pytest.raises(InputError, match="has the splits test, train"):
        read(tmp_path)


@pytest.mark.parametrize(
    "files", [["train/a.txt", "test/a.txt"], ["train.csv", "docs/a.md", "notes/a.txt"], ["docs/a.md"]]
)
def test_splits_and_notes_are_no_classes(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    assert not has_class_folders(tmp_path)


def test_a_workbook_with_a_title_gaps_and_notes(tmp_path):
    rows = [["Reviews"], [], [None, "Text ", "Label"], *([None, *row] for row in ROWS), [], [None, 12, "bad"]]
    examples = read(save_workbook(tmp_path / "d.xlsx", Notes=[["by Ann"]], Data=rows))
    assert rows_of(examples, PLAIN) == [*ROWS, ("12", "bad")]
    assert examples.column("row").to_pylist() == [4, 5, 6, 7, 9]
    assert rows_of(read(save_workbook(tmp_path / "d.xlsx", Data=ROWS), header=False), PLAIN) == ROWS


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = save_workbook(
        tmp_path / "d.xlsx", old=[PLAIN, ("text", "label"), ROWS[0]], new=[("text", "label"), *ROWS]
    )
    assert len(read(path, sheet="New")) == 4
    for settings, message in (({}, "sheets old, new. Choose one"), ({"sheet": "nwe"}, "Did you mean 'new'")):
        with pytest.raises(InputError, match=message):
            read(path, **settings)


def test_a_damaged_or_huge_workbook_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="as an Excel workbook"):
        read_text(tmp_path / "d.xlsx", "text,label\na,b\n")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "d.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**21))
    with pytest.raises(InputError, match="unpacks to over 1 MiB"):
        read(tmp_path / "d.xlsx")
