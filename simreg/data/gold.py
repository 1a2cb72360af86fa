"""What is known of a set's right answers, for every output of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simreg.data.columns import Header
from simreg.data.examples import Examples
from simreg.data.groups import Groups
from simreg.data.labels import NO_CLASS, LabelMatch, match_labels, yes_or_no
from simreg.data.names import category_name, label_key
from simreg.data.reader import source_table
from simreg.data.source import DataSource
from simreg.support.wording import count_of, excerpt

# By the name of each output with a sigmoid, its no and its yes. Classes that exclude each other are under "".
Gold = Mapping[str, LabelMatch]
NO_OR_YES = {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


def gold_of(examples: Examples, outputs: Sequence[str], sigmoids: bool) -> Gold:
    if not sigmoids:
        return {"": _with_every_output(match_labels(examples, outputs))}
    if examples.outputs:
        columns = zip(outputs, examples.multi_hot(outputs).T, strict=True)
        return {output: _of_sigmoid((f"not {output}", output), ids) for output, ids in columns}
    labelled, pair = yes_or_no(examples, outputs) if examples.label_names else (None, ("0", "1"))
    rows, gold = examples.column("row").to_pylist(), {}
    for at, output in enumerate(outputs):
        if at == labelled:
            given, keys = {name: yes for yes, name in enumerate(pair)}, examples.column("label").to_pylist()
            ids = [given.get(each, NO_CLASS) for each in keys]
        else:
            ids = [examples.output_labels.get(output, {}).get(each, NO_CLASS) for each in rows]
        gold[output] = _of_sigmoid(pair if len(outputs) == 1 else (f"not {output}", output), np.array(ids))
    return gold


def _of_sigmoid(no_and_yes: tuple[str, ...], ids: np.ndarray) -> LabelMatch:
    return LabelMatch(no_and_yes, no_and_yes, np.arange(2), ids)


def filled(gold: Gold, more: Mapping[str, np.ndarray]) -> Gold:
    """Rows without a label take the class that `more` has for them."""
    return {
        output: replace(each, gold_ids=np.where(each.gold_ids == NO_CLASS, more[output], each.gold_ids))
        for output, each in gold.items()
    }


def with_output_labels(source: DataSource, examples: Examples, outputs: Sequence[str]) -> Examples:
    """With the labels in each column that is named after one of a model's sigmoids."""
    header, labels, notes = Header(source.path, examples.header), {}, []
    columns = {each: name for each in outputs if (name := header.find(each)) in examples.spare_columns}
    table = source_table(source, examples, examples.column("row").to_numpy()) if columns else pd.DataFrame()
    for output, column in columns.items():
        cells = table[column].map(no_or_yes).dropna()
        labels[output] = {int(row): int(yes) for row, yes in cells.items()}
        rest = f", and {count_of(len(table) - len(cells), 'row')} without" if len(cells) < len(table) else ""
        notes.append(f"the output {excerpt(output)} has {count_of(len(cells), 'label')} of 0 or 1{rest}")
    return replace(examples, output_labels=labels, notes=(*examples.notes, *notes))


def no_or_yes(cell: object) -> int | None:
    return NO_OR_YES.get(label_key(category_name(cell)))


def distinct_rows(examples: Examples, gold: Gold, groups: Groups | None) -> np.ndarray:
    """A mask with one row for each text of each group: the first that has the text's commonest label.

    Labels that are equally common all stay, so that the order of the rows decides nothing.
    """
    labels = np.column_stack([each.gold_ids for each in gold.values()])
    rows = pd.DataFrame({"text": examples.ids, "group": groups.attribute if groups else 0})
    rows["label"] = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    votes = rows.assign(votes=(labels != NO_CLASS).any(axis=1)).groupby([*rows])["votes"].transform("sum")
    most = votes.groupby([rows.text, rows.group]).transform("max")
    return np.asarray((votes == most) & ~rows.duplicated())


def _with_every_output(match: LabelMatch) -> LabelMatch:
    """A row without a label may be of a class that no labelled row has."""
    classes, class_of_output = match.classes, match.class_of_output.copy()
    for output in () if match.is_labelled else np.flatnonzero(class_of_output == NO_CLASS):
        class_of_output[output], classes = len(classes), (*classes, match.model_labels[output])
    return replace(match, classes=classes, class_of_output=class_of_output)
