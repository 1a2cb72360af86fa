import gzip
import json

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simreg.data.reader import read_examples
from simreg.data.source import DataSource
from simreg.errors import InputError
from tests.data.helpers import jsonl, read, read_text, rows_of

ROWS = [
    ("A café opened.", "n/a", "neutral"),
    ("null", "Nobody came.", "contradiction"),
    ("Two dogs ran.", "Dogs ran.", "entailment"),
]
NAMES = ("premise", "hypothesis", "label")
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def table(separator=",", header=NAMES, cell="{}", end="\n"):
    return "".join(separator.join(map(cell.format, row)) + end for row in [header, *ROWS])


SAVED_FORMS = {
    "plain.csv": table(),
    "plain.tsv": table("\t"),
    "hans.txt": table("\t", ("sentence1", "sentence2", "gold_label")),
    "tabs.csv": table("\t"),
    "semicolons.csv": table(";"),
    "CAPITALS.CSV": table(),
    "bom.csv": "\ufeff" + table(),
    "decomposed.csv": table().replace("é", "e\u0301"),
    "crlf.csv": table(end="\r\n"),
    "cr.csv": table(end="\r"),
    "empty-rows.csv": table(end="\n\n,,\n  \n"),
    "title.csv": "Label study, March\n\n" + table(),
    "title-cells.csv": "Text;;\n;;\n" + table(";"),
    "sep-line.csv": "sep=;\n" + table(";"),
    "header-words.csv": table(header=("Sentence 1", " SENTENCE2 ", "Gold Label")),
    "qqp-names.csv": table(header=("question1", "question2", "is_duplicate")),
    "quote-all.csv": table(cell='"{}"'),
    "quote-all.tsv": table("\t", cell='"{}"'),
    "spaces.csv": table(", ", cell="{} "),
    "trailing-separator.csv": table(end=",\n"),
    "plain.csv.gz": gzip.compress(table().encode()),
    "plain.jsonl": jsonl(RECORDS),
    "windows.jsonl": "\ufeff" + jsonl(RECORDS).replace("\n", "\r\n\r\n"),
    "plain.jsonl.gz": gzip.compress(jsonl(RECORDS).encode()),
    "lines.json": jsonl(RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "by-id.json": json.dumps({str(number): record for number, record in enumerate(RECORDS)}),
    "columns.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
}


@pytest.mark.parametrize("name", SAVED_FORMS)
def test_every_saved_form_gives_the_same_rows(tmp_path, name):
    examples = read_text(tmp_path / name, SAVED_FORMS[name])
    assert rows_of(examples) == ROWS
    assert examples.label_names == ("contradiction", "entailment", "neutral")
    assert examples.fingerprint == read_text(tmp_path / "clean.csv", table()).fingerprint


def test_the_fingerprint_follows_the_content(tmp_path):
    edits = [table(), table().replace("Two", "Six"), table().replace("neutral", "entailment")]
    assert len({read_text(tmp_path / "d.csv", text).fingerprint for text in edits}) == 3


def test_rows_keep_their_line_numbers(tmp_path):
    examples = read_text(tmp_path / "d.csv", 'Title\ntext,label\n"a\nb",x\n\nc,y\n')
    assert rows_of(examples, ("row", "first")) == [(3, "a\nb"), (6, "c")]
    assert "skipped 1 line above the header" in examples.describe()


@pytest.mark.parametrize(
    ("lines", "texts"),
    [
        (['"Go," he said.', '"Whole."'], ['"Go," he said.', '"Whole."']),
        (['"Never closed', "between", 'closed here"'], ['"Never closed', "between", 'closed here"']),
        (['"Whole."', "plain"], ['"Whole."', "plain"]),
        (['"What is ""it""?"', "plain"], ['What is "it"?', "plain"]),
        (['"Two\nlines"', '"a\ttab"'], ["Two\nlines", "a\ttab"]),
        (['"Excel, quoting"', "plain"], ["Excel, quoting", "plain"]),
        (['"Yes, whole."', "a, b"], ['"Yes, whole."', "a, b"]),
    ],
)
def test_tsv_quotes_are_text_unless_a_csv_writer_made_them(tmp_path, lines, texts):
    examples = read_text(tmp_path / "d.tsv", "text\tlabel\n" + "".join(f"{line}\tx\n" for line in lines))
    assert list(examples.table["first"]) == texts
    assert "quotes are read as" in examples.describe()


def test_quoting_can_be_set(tmp_path):
    assert read_text(tmp_path / "d.tsv", 'text\tlabel\n"a"\tx\n', quoting="csv").table[0]["first"] == "a"
    assert read_text(tmp_path / "d.csv", 'text,label\n"a,x\n', quoting="none").table[0]["first"] == '"a'


def test_ragged_rows_and_repeated_headers_are_reported(tmp_path):
    text = 'question1\tquestion2\tis_duplicate\n"Is ""a"" b?"\tc\t1\nshort\t0\nd\te\tf\t0\n'
    examples = read_text(tmp_path / "qqp.tsv", text + "question1\tquestion2\tis_duplicate\ng\th\t0\n")
    assert rows_of(examples) == [('Is "a" b?', "c", "1"), ("g", "h", "0")]
    assert "left out 2 rows (lines 3, 4): more or fewer cells" in examples.describe()
    assert "left out 1 row (line 5): a repeat of the header" in examples.describe()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_not_guessed(tmp_path, encoding):
    with pytest.raises(InputError, match=r"d\.csv, line [12]: these bytes are not UTF-8.*--encoding"):
        read_text(tmp_path / "d.csv", table().encode(encoding))
    assert rows_of(read(tmp_path / "d.csv", encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "", "is empty"),
        ("d.jsonl", "\n", "is empty"),
        ("d.json", "[]", "has no rows"),
        ("d.csv", "text,label\n", "has no rows"),
        ("d.csv", 'text,label\na,x\n"b,y\nc,x\n', "line 3: a cell opens with a quote"),
        ("d.csv", 'text,label\n"a,x\n"b" c,y\n', "line 2: a cell opens with a quote"),
        ("d.csv", "text,Text,label\na,b,x\n", "more than one column 'text'"),
        ("d.jsonl", jsonl(RECORDS) + '{"premise": \n', "line 4: not valid JSON"),
        ("d.jsonl", jsonl([RECORDS[0], [1]]), "line 2: expected an object"),
        ("d.json", '[\n{"text": "a"},\n]', "not valid JSON"),
        ("d.jsonl", '{"text": "\\ud83d", "label": "x"}', "line 1: 'text' holds .* half of a character"),
        ("d.jsonl.gz", gzip.compress(jsonl(RECORDS).encode())[:-12], "Cannot read .*ended before"),
        ("d.parquet", "text,label\n", "Cannot read .*d.parquet"),
        ("d.ods", "PK", r"Save it as one of \.csv"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_gets_one_line_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read_text(tmp_path / name, content)
    assert name in str(error.value) and "\n" not in str(error.value)


def test_a_mistyped_path_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(datasets, "load_dataset")
    (tmp_path / "data" / "train").mkdir(parents=True)
    with pytest.raises(InputError, match=r"data/trian does not exist. Did you mean data/train"):
        read("data/trian")


@pytest.fixture
def numbered():
    """ROWS as the Hub stores them: integers with names, and -1 for no label."""
    names = ["entailment", "neutral", "contradiction"]
    records = [{**record, "label": names.index(record["label"])} for record in RECORDS]
    records.append({"premise": "p", "hypothesis": "h", "label": -1})
    return datasets.Dataset.from_list(records).cast_column("label", datasets.ClassLabel(names=names))


def test_arrow_forms_keep_the_names_of_their_integers(tmp_path, numbered):
    numbered.to_parquet(tmp_path / "d.parquet")
    numbered.save_to_disk(tmp_path / "saved")
    (tmp_path / "d.parquet.gz").write_bytes(gzip.compress((tmp_path / "d.parquet").read_bytes()))
    for name in ("d.parquet", "d.parquet.gz", "saved", "saved/data-00000-of-00001.arrow"):
        examples = read(tmp_path / name)
        assert rows_of(examples) == ROWS
        assert examples.label_names == ("entailment", "neutral", "contradiction")
        assert "left out 1 row (row 4): the label -1" in examples.describe()


def test_files_from_other_arrow_writers(tmp_path):
    frame = pd.DataFrame(RECORDS).astype({"label": "category"})
    frame.to_feather(tmp_path / "d.arrow")
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "d.parquet")
    assert rows_of(read(tmp_path / "d.arrow")) == rows_of(read(tmp_path / "d.parquet")) == ROWS


def test_a_split_is_chosen_by_name(tmp_path, numbered):
    datasets.DatasetDict(train=numbered, dev=numbered.select([2])).save_to_disk(tmp_path)
    assert rows_of(read(tmp_path, split="dev")) == ROWS[2:]
    assert read_examples(DataSource(path=str(tmp_path)), default_split="train").split == "train"
    with pytest.raises(InputError, match=r"splits train, dev.*--split"):
        read(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'train'"):
        read(tmp_path, split="trian")
    with pytest.raises(InputError, match="has no splits"):
        read(tmp_path / "dev", split="train")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The real `load_dataset`, sent to a local copy of the repository. Gives the requests that it got."""
    load, requests = datasets.load_dataset, []

    def load_local(path, name, revision):
        requests.append((path, name, revision))
        return load(str(tmp_path / "repository"), cache_dir=str(tmp_path / "cache"))

    monkeypatch.setattr(datasets, "load_dataset", load_local)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    (tmp_path / "repository").mkdir()
    return requests


def test_a_hub_id_loads_with_its_config_and_revision(tmp_path, hub, numbered):
    numbered.to_parquet(tmp_path / "repository" / "train.parquet")
    numbered.select([0]).to_parquet(tmp_path / "repository" / "validation.parquet")
    assert rows_of(read("nyu-mll/glue", config="mnli", revision="v1", split="train")) == ROWS
    assert rows_of(read("jhu-cogsci/hans", split="validation")) == ROWS[:1]
    assert hub == [("nyu-mll/glue", "mnli", "v1"), ("jhu-cogsci/hans", None, "refs/convert/parquet")]


def test_nli_fever_has_its_claim_in_the_premise_column(tmp_path, hub):
    records = [{"premise": "claim", "hypothesis": "evidence", "label": 2}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "repository" / "train.parquet")
    assert rows_of(read("pietrolesci/nli_fever")) == [("evidence", "claim", "REFUTES")]


def test_a_hub_failure_is_an_input_error(hub):
    with pytest.raises(InputError, match="someone/nothing is no file here, and did not load from the Hub"):
        read("someone/nothing")


def test_the_demo_sets_read_as_any_other():
    train, dev = read("demo:train"), read("demo:dev", labels={"SUPPORTS": "yes", "REFUTES": "no"})
    assert (train.fields, dev.label_names) == (("evidence", "claim"), ("no", "yes"))
    assert not set(rows_of(train, ("first", "second"))) & set(rows_of(dev, ("first", "second")))
    with pytest.raises(InputError, match="Did you mean 'demo:train'"):
        read("demo:trian")
