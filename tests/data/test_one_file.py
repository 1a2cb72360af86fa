"""One labelled table is enough: its `split` column, a holdout, and tables in memory."""

import json

import numpy as np
import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

from simreg.data.examples import Examples
from simreg.data.holdout import hold_out, read_sets
from simreg.data.reader import read_examples
from simreg.data.source import Holdout, source_of
from simreg.errors import InputError
from tests.data.helpers import read_text, rows_of

SPLIT = {"text": [*"abcde"], "label": [*"xyxyz"], "split": ["train", "Train ", "dev", "dev", "test"]}


def texts_of(examples):
    return "".join(examples.column("first").to_pylist())


@pytest.fixture(params=["csv", "wrapped json", "frame", "lone part"])
def with_splits(request, tmp_path):
    frame = pd.DataFrame(SPLIT)
    frame.to_csv(tmp_path / "csv.csv", index=False)
    (tmp_path / "d.json").write_text(json.dumps({"data": frame.to_dict("records")}))
    return {
        "csv": tmp_path / "csv.csv",
        "wrapped json": tmp_path / "d.json",
        "frame": frame,
        "lone part": DatasetDict(train=Dataset.from_dict(SPLIT)),
    }[request.param]


def test_a_split_column_is_obeyed(with_splits):
    sources = {"dev": source_of(with_splits, split="DEV"), "whole": source_of(with_splits)}
    train, evals = read_sets(source_of(with_splits), sources)
    assert (texts_of(train), train.label_names, texts_of(evals["dev"])) == ("ab", ("x", "y"), "cd")
    assert "left out the other splits of the column 'split': dev, test" in train.notes
    assert len(evals["whole"]) == 5 and "To read one alone" in evals["whole"].describe()
    with pytest.raises(InputError, match=r"no split 'tset'\. Did you mean 'test'"):
        read_examples(source_of(with_splits, split="tset"))


def test_every_split_can_be_asked_for(with_splits):
    whole = read_examples(source_of(with_splits, split="all"))
    assert len(whole) == 5 and "warning" not in whole.describe()


def test_a_row_without_a_split_is_reported_once(tmp_path):
    examples = read_text(tmp_path / "d.csv", "text,label,split\na,x,train\nb,x,\nc\n", split="train")
    assert [note[:23] for note in examples.notes[1:]] == [f"left out 1 row (line {n})" for n in (3, 4)]


def repeated(rows=400):
    texts = [f"{'Text' if row % 2 else 'text'} {row // 2}{'.' * (row % 2)}" for row in range(rows)]
    return texts, ["rare" if row < rows / 10 else "usual" for row in range(rows)]


def test_holdouts_are_stratified_and_keep_repeats_on_one_side():
    texts, labels = repeated()
    shares = {"dev": Holdout(holdout=0.1), "test": Holdout(holdout=0.2)}
    train, parts = hold_out(Examples.from_columns("d", texts, None, labels), shares)
    sides = [train, parts["dev"], parts["test"]]
    assert [list(side.label_counts().values()) for side in sides] == [[28, 252], [4, 36], [8, 72]]
    numbers = [{(row - 1) // 2 for row in side.column("row").to_pylist()} for side in sides]
    assert sum(map(len, numbers)) == len(set.union(*numbers)) == 200


def test_a_holdout_follows_its_seed_and_not_the_order_of_rows():
    def held(step, seed):
        texts, labels = repeated()
        examples = Examples.from_columns("d", texts[::step], None, labels[::step])
        return set(hold_out(examples, {"dev": Holdout(holdout=0.1, seed=seed)})[1]["dev"].table["first"])

    assert held(1, 0) == held(-1, 0) != held(1, 1)


@pytest.mark.parametrize("repeats", ["first", "second", "template"])
def test_pairs_that_share_a_text_stay_together_unless_all_do(repeats):
    texts, labels = repeated()
    other = ["it is good"] * 400 if repeats == "template" else [f"other {row}" for row in range(400)]
    pairs = Examples.from_columns("d", *((other, texts) if repeats == "second" else (texts, other)), labels)
    rows = hold_out(pairs, {"dev": Holdout(holdout=0.1)})[1]["dev"].column("row").to_numpy()
    assert len(rows) == 40 and len(set((rows - 1) // 2)) == 20


@pytest.mark.parametrize(("share", "side"), [(0.1, "'dev'"), (0.9, "training")])
def test_a_holdout_that_leaves_a_class_empty_is_refused(share, side):
    examples = Examples.from_columns("d", [f"t{row}" for row in range(40)], None, ["a"] * 38 + ["b"] * 2)
    with pytest.raises(InputError, match=f"leaves {side} no row of the class 'b', which has 2 rows"):
        hold_out(examples, {"dev": Holdout(holdout=share)})


def test_a_table_in_memory_reads_as_its_file_does(tmp_path):
    frame = pd.DataFrame(
        {
            "evidence": [np.array(["One.", "Two."]), ["Three."], ["Four."], ["Five."]],
            "claim": pd.array([" a", "n/a", None, "d"], "string"),
            "label": pd.array([1, 0, 1, None], "Int64"),
            "genre": pd.Categorical(["x", None, "x", "y"]),
            "weight": np.float32([0.1, 2, 1, 1]),
        },
        index=[7, 7, 3, 1],
    )
    frame.to_parquet(tmp_path / "d.parquet")
    saved = read_examples(source_of(tmp_path / "d.parquet"))
    assert rows_of(saved) == [("One. Two.", "a", "1"), ("Three.", "n/a", "0")]
    for table in (frame, Dataset.from_pandas(frame).with_format("numpy")):
        found = read_examples(source_of(table))
        assert (found.fingerprint, found.notes) == (saved.fingerprint, saved.notes)


def test_a_selection_of_a_dataset_keeps_its_rows_and_class_names():
    rows = (
        Dataset.from_dict(SPLIT).class_encode_column("label").class_encode_column("split").select([3, 0, 2])
    )
    assert rows_of(read_examples(source_of(rows, split="dev")), ("first", "label")) == [
        ("d", "y"),
        ("c", "x"),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "Give a path, a pandas DataFrame"),
        (pd.DataFrame({"text": ["a"]}), "the DataFrame has no label column"),
        (pd.DataFrame(columns=["text", "label"]), "no rows"),
    ],
)
def test_a_bad_table_is_named(data, message):
    with pytest.raises(InputError, match=message):
        read_examples(source_of(data))
