import numpy as np
import pytest

from simreg.data.examples import Examples
from simreg.data.reader import read_examples
from simreg.data.source import DataSource
from simreg.diagnosis.analysis.properties import column_set, property_set
from simreg.errors import InputError
from tests.trainer.small import write_csv

PREMISE = "The doctor near the actor danced, not sang."
HAS = {
    "The actor danced.": {"overlap", "subsequence"},
    "the actor near the doctor": {"overlap"},
    "The doctor didn’t dance.": {"negation"},
    "Nobody danced": {"negation"},
    "A notable doctor tied a knot.": set(),
    "the act": set(),
}


def pairs(copies):
    seconds = list(HAS) * copies
    labels = ["yes", "no"] * (len(seconds) // 2)
    return Examples.from_columns("pairs", [PREMISE] * len(seconds), seconds, labels)


@pytest.mark.parametrize(("name", "each"), [("overlap", 100), ("subsequence", 60), ("negation", 100)])
def test_sets_are_balanced_and_rightly_marked(name, each):
    found = property_set(pairs(60), name, most=200)
    assert np.bincount(found.values).tolist() == [each, each]
    assert found.values.tolist() == [name in HAS[text] for text in found.examples.table["second"]]
    assert len(set(found.examples.table["row"])) == 2 * each


def test_the_planted_token_says_nothing_of_the_label():
    found = property_set(pairs(200), "synthetic", most=1000)
    assert list(found.examples.table["first"]) == [f"<{value}> {PREMISE}" for value in found.values]
    assert found.values.mean() == 0.5
    assert abs(np.corrcoef(found.values, np.array(found.examples.table["label"]) == "yes")[0, 1]) < 0.1


def test_a_column_leaves_out_its_empty_cells(tmp_path):
    genres = ["news"] * 70 + [""] * 9 + ["Fiction"] * 40 + ["fiction"] * 15
    write_csv(tmp_path / "a.csv", [{"text": f"in {genre}", "genre": genre} for genre in genres])
    source = DataSource(path=str(tmp_path / "a.csv"), columns={"groups": ["genre"]})
    found = column_set(read_examples(source, need_labels=False), "genre", most=1000)
    assert (found.value_names, len(found.values)) == (("Fiction", "news"), 110)
    assert [found.value_names[value] for value in found.values] == list(found.examples.table["genre"])


def test_a_property_that_the_data_lacks_is_refused():
    with pytest.raises(InputError, match="has 49 rows with subsequence, and a probe needs 50"):
        property_set(pairs(49), "subsequence", most=2000)
    with pytest.raises(InputError, match="overlap needs two texts"):
        property_set(Examples.from_columns("single", ["a"], None, None), "overlap", most=2000)
