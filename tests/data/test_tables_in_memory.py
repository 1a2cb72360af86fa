"""A table gives the same examples, whatever holds it."""

import csv

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st

from simreg.data.answered import answered_table
from simreg.data.formats.arrow import keep_table
from simreg.data.reader import read_examples
from simreg.data.source import source_of
from simreg.data.writer import write_table
from simreg.errors import InputError
from tests.data.helpers import load_jsonl, rows_of

TEXTS = st.sampled_from(["NA", "null", "1.0", "b'x'", "{}"]) | st.text('aé不😀,;"\n\t {}', min_size=1).filter(
    str.strip
)
CLASSES = st.sampled_from([["a", "b"], [0, 1], [1.0, 2.0], [-1, 1], [False, True], ["不", "é"]])
SPELT = {"1.0": "1", "2.0": "2", "False": "false", "True": "true"}


def both_ways(table, folder):
    """As the audit reads it, and as a run does, from its copy."""
    source = source_of(table)
    return [read_examples(source), read_examples(source_of(keep_table(source, folder)))]


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(TEXTS, min_size=2, max_size=5), CLASSES, st.booleans())
def test_a_csv_a_frame_and_a_dataset_agree(tmp_path_factory, texts, classes, as_bytes):
    folder, labels = tmp_path_factory.mktemp("table"), [classes[n % 2] for n in range(len(texts))]
    with open(folder / "d.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    columns = {
        name: [cell.encode() if as_bytes and isinstance(cell, str) else cell for cell in cells]
        for name, cells in {"text": texts, "label": labels}.items()
    }
    found = [read_examples(source_of(folder / "d.csv"))]
    found += both_ways(pd.DataFrame(columns), folder) + both_ways(Dataset.from_dict(columns), folder)
    expected = [(text.strip(), SPELT.get(str(y), str(y))) for text, y in zip(texts, labels, strict=True)]
    assert all(rows_of(each, ("first", "label")) == expected for each in found)
    assert len({each.fingerprint for each in found}) == 1


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (pd.DataFrame([["a", "x", "y"]], columns=["text", "label", "label"]), "more than one column 'label'"),
        (pd.DataFrame({"text": [b"caf\xe9"], "label": ["x"]}), "not UTF-8"),
    ],
)
def test_a_run_s_copy_is_refused_as_the_frame_is(tmp_path, frame, cause):
    for table in (frame, keep_table(source_of(frame), tmp_path)):
        with pytest.raises(InputError, match=cause):
            read_examples(source_of(table))


def test_a_transform_is_applied_over_the_columns(tmp_path):
    rows = Dataset.from_dict({"body": ["A", "B"], "label": ["x", "y"]})
    rows = rows.with_transform(lambda batch: {"text": [text.lower() for text in batch["body"]]})
    for examples in (*both_ways(rows, tmp_path), *both_ways(DatasetDict(train=rows), tmp_path)):
        assert rows_of(examples, ("first", "label")) == [("a", "x"), ("b", "y")]


def answered(table, **reading):
    examples = read_examples(source := source_of(table, **reading), need_labels=False, as_written=True)
    return answered_table(source, examples, {"prediction": ["p"] * len(examples)})


def test_answers_stand_beside_every_column_of_a_file(tmp_path):
    (tmp_path / "d.csv").write_text(
        "id,text,note,note,row,label\n007,a ,x,y,front,0\n8,,,,,\n9,b,=1,,back,\n"
    )
    table = answered(tmp_path / "d.csv", labels=["no", "yes"])
    assert [name.strip() for name in table] == ["id", "text", "note", "note", "row", "label", "prediction"]
    assert table.iloc[0].tolist() == ["007", "a ", "x", "y", "front", "0", "p"]
    assert table["id"].tolist() == ["007", "8", "9"]


def test_a_frame_keeps_its_rows_index_and_types(tmp_path):
    days = pd.to_datetime(["2020-01-01"] * 3)
    frame = pd.DataFrame({"text": ["a", None, "b"], "day": days, 7: [1, 2, 3]}, index=["z", "z", "a"])
    table = answered(frame)
    pd.testing.assert_frame_equal(table[frame.columns], frame, check_column_type=False)
    assert table["prediction"].notna().tolist() == [True, False, True]
    write_table(tmp_path / "out.jsonl", {"day": days[:1], "blob": ["\udcff"]})
    assert load_jsonl(tmp_path / "out.jsonl") == [{"day": "2020-01-01 00:00:00", "blob": "\udcff"}]
