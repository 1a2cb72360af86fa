import csv

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from simreg.data.writer import check_output, write_table
from simreg.errors import InputError
from tests.data.helpers import load_jsonl, read

AWKWARD_TEXT = st.text("aé1\"',;\t\n =+-@\\", min_size=1, max_size=8).filter(
    lambda text: text == text.strip()
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(pairs=st.lists(st.tuples(AWKWARD_TEXT, AWKWARD_TEXT), min_size=1, max_size=3))
@example(pairs=[("a\t\t\nb", "c")])
def test_what_is_written_reads_back_the_same(tmp_path_factory, suffix, pairs):
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    firsts, seconds = map(list, zip(*pairs, strict=True))
    write_table(path, {"premise": firsts, "hypothesis": seconds, "label": ["x"] * len(pairs)}, overwrite=True)
    examples = read(path)
    assert (examples.column("first").to_pylist(), examples.column("second").to_pylist()) == (firsts, seconds)


def test_no_cell_is_a_formula(tmp_path):
    write_table(tmp_path / "d.csv", {"=name": ["=1+1", "+a", "-a", "@a", "\t=a", "-1", -2.5, "a=b"]})
    with open(tmp_path / "d.csv", encoding="utf-8-sig") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=name", "'=1+1", "'+a", "'-a", "'@a", "'\t=a", "-1", "-2.5", "a=b"]


def test_numbers_stay_as_they_are_and_what_only_starts_as_one_is_guarded(tmp_path):
    numbers = ["-1e-05", "-1,5", "+1 234,50", "-.5", "-12%", "-$3.20", "-inf", "-1.0E+20"]
    formulas = ["-1+2", "-1e5*A1", "-E5", "+1,A1", "-1(2)", "=1"]
    write_table(path := tmp_path / "out.csv", {"text": numbers + formulas})
    cells = [row[0] for row in csv.reader(path.read_text("utf-8-sig").splitlines())]
    assert cells[1:] == numbers + [f"'{each}" for each in formulas]


def test_numpy_columns(tmp_path):
    write_table(tmp_path / "new" / "d.jsonl", {"row": np.array([3]), "p": np.array([0.5], np.float32)})
    assert load_jsonl(tmp_path / "new" / "d.jsonl") == [{"row": 3, "p": 0.5}]


def test_nothing_is_lost(tmp_path):
    path = tmp_path / "d.jsonl"
    path.write_text("precious")
    with pytest.raises(InputError, match="--overwrite"):
        write_table(path, {"a": [1]})
    with pytest.raises(InputError, match="it is the file being read"):
        check_output(path, overwrite=True, reading=str(path))
    with pytest.raises(ValueError, match="same length"):
        write_table(path, {"a": [1, 2], "b": [1]}, overwrite=True)
    with pytest.raises(InputError, match="Cannot write"):
        write_table(path / "below-a-file.csv", {"a": [1]})
    with pytest.raises(InputError, match="must end in"):
        write_table(tmp_path / "d.xlsx", {"a": [1]})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
