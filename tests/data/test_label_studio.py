"""Label Studio's export, and the structures that annotation tools leave in a label's cell."""

import json

import pandas as pd
import pytest

from simreg.errors import InputError
from tests.data.helpers import jsonl, read, read_text, rows_of

SPAN = {"start": 0, "end": 3, "labels": ["a"]}


def annotation(cancelled=False, truth=False, **questions):
    result = [
        {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": [*choices]}}
        for name, choices in questions.items()
    ]
    return {"result": result, "was_cancelled": cancelled, "ground_truth": truth}


def export(path, *annotations, **settings):
    tasks = [{"id": n, "data": {"text": f"t{n}"}, "annotations": each} for n, each in enumerate(annotations)]
    return read_text(path / "export.json", json.dumps(tasks), **settings)


def test_each_task_has_the_answer_that_its_annotators_agree_on(tmp_path):
    a, b = annotation(tone="a"), annotation(tone="b")
    examples = export(
        tmp_path,
        [a],
        [b, b],
        [a, b],
        [],
        [annotation(True, tone="a"), b],
        [b, annotation(truth=True, tone="a")],
    )
    assert rows_of(examples, ("first", "label")) == [("t0", "a"), ("t1", "b"), ("t4", "b"), ("t5", "a")]
    assert "(row 3): the annotators disagree" in examples.describe()


def test_one_of_several_questions_must_be_named(tmp_path):
    answers = [annotation(tone="a", topic="x")]
    assert export(tmp_path, answers, columns={"label": "topic"}).label_names == ("x",)
    with pytest.raises(InputError, match=r"no label column among: .*tone, topic"):
        export(tmp_path, answers)


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ([annotation(tone="ab")], "several labels"),
        ([{"result": [{"from_name": "entity", "type": "labels", "value": SPAN}]}], "a structure"),
        (["a"], "not as Label Studio"),
    ],
)
def test_an_export_of_another_task_is_refused(tmp_path, annotations, cause):
    with pytest.raises(InputError, match=cause):
        export(tmp_path, annotations)


@pytest.mark.parametrize("spell", [json.dumps, str, lambda cell: cell])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ({"choices": ["a", "b"]}, "several labels"),
        (("a", "b"), "several labels"),
        ({"value": True}, "a structure"),
        ([SPAN], "a structure"),
        ([SPAN] * 50, "a structure"),
        ([[0, 3, "a"]], "a structure"),
    ],
)
def test_a_structured_cell_is_never_a_class(tmp_path, spell, cell, cause):
    records = [{"text": "t", "label": spell({"choices": ["a"]})}, {"text": "t", "label": spell(cell)}]
    pd.DataFrame(records).to_csv(tmp_path / "d.csv")
    (tmp_path / "d.jsonl").write_text(jsonl(records))
    for name in ("d.csv", "d.jsonl"):
        with pytest.raises(InputError, match=cause):
            read(tmp_path / name)
        assert read(tmp_path / name, need_labels=False).table[0]["label"] == "a"
