"""Matching a model's classes to an evaluation set's, by name and never by position."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import Examples
from simreg.data.names import is_integer, label_key
from simreg.data.source import how_to_set
from simreg.data.wording import excerpt, listing
from simreg.errors import InputError

NO_CLASS = -1
_SYNONYMS = {"not entailment": "non entailment", "nei": "not enough info"}
_FOLDS = {"neutral": "non entailment", "contradiction": "non entailment"}
# The names that Transformers gives to classes that nobody named.
_UNNAMED = re.compile(r"label ([0-9]+)")


@dataclass(frozen=True)
class LabelMatch:
    """Ids index `classes`, the evaluation set's. Predicting an output with NO_CLASS is always wrong."""

    classes: tuple[str, ...]
    model_labels: tuple[str, ...]
    class_of_output: np.ndarray
    gold_ids: np.ndarray

    def predicted_ids(self, logits: np.ndarray) -> np.ndarray:
        """The model chooses among its own classes first; folding comes after, as in the HANS paper."""
        return self.class_of_output[np.argmax(logits, axis=1)]

    def describe(self) -> str:
        """How outputs that the set lacks are scored. Empty when there are none."""
        remarks = []
        for label, index in zip(self.model_labels, self.class_of_output, strict=True):
            if index == NO_CLASS:
                remarks.append(f"predicting {excerpt(label)} counts as wrong")
            elif class_key(label) != class_key(self.classes[index]):
                remarks.append(f"predicting {excerpt(label)} counts as {excerpt(self.classes[index])}")
        return "; ".join(remarks)


def training_ids(examples: Examples) -> np.ndarray:
    """Each row's index into `examples.label_names`."""
    if not examples.label_names or examples.column("label").null_count:
        raise InputError(f"{examples.name} has rows without a label.")
    return pc.index_in(examples.column("label"), pa.array(examples.label_names)).to_numpy().astype(np.int64)


def labels_to_tell_apart(examples: Examples) -> np.ndarray:
    """The label ids of a set that has at least two classes."""
    label_ids = training_ids(examples)
    if label_ids.min() == label_ids.max():
        only = examples.label_names[label_ids[0]]
        raise InputError(
            f"Every row of {examples.name} has the label '{only}'. At least two classes are needed."
        )
    return label_ids


def _classes_of(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """For each of `labels`, the index of the class that it counts as, or NO_CLASS."""
    index_of = {class_key(name): index for index, name in enumerate(classes)}
    keys = [class_key(label) for label in labels]
    return np.array([index_of.get(key, index_of.get(_FOLDS.get(key, key), NO_CLASS)) for key in keys])


def match_labels(examples: Examples, model_labels: Sequence[str], *, owner: str = "the model") -> LabelMatch:
    """`owner` is what messages call the source of `model_labels`."""
    gold_ids, classes = training_ids(examples), examples.label_names
    for holder, names in ((owner, model_labels), (examples.name, classes)):
        if len({class_key(name) for name in names}) < len(names):
            raise InputError(f"Two labels of {holder} mean the same, among: {listing(names)}.")
    class_of_output = _classes_of(model_labels, classes)
    unknown = [classes[index] for index in np.unique(gold_ids) if index not in class_of_output]
    if unknown:
        raise InputError(_explain_unknown(examples, unknown[0], model_labels, owner))
    if [class_key(name) for name in classes] == ["0", "1"] and len(model_labels) > 2:
        numbers = ",".join(map(class_key, model_labels))
        raise InputError(
            f"{examples.name} has the labels 0 and 1 and {owner} has {len(model_labels)} classes, so the "
            "numbers may mean different things, as in HANS and MNLI. Name the labels on both sides or, if "
            f"the numbers agree, say so with {how_to_set(f'labels: [{numbers}]', f'--labels {numbers}')}."
        )
    return LabelMatch(classes, tuple(model_labels), class_of_output, gold_ids)


def class_key(name: str) -> str:
    """Equal for names of one class, such as `LABEL_1` and `1`."""
    key = label_key(name)
    return unnamed[1] if (unnamed := _UNNAMED.fullmatch(key)) else _SYNONYMS.get(key, key)


def _explain_unknown(examples: Examples, label: str, model_labels: Sequence[str], owner: str) -> str:
    known = listing(model_labels)
    if all(map(is_integer, examples.label_names)) and not any(map(is_integer, map(class_key, model_labels))):
        slots = [f"{number}: NAME" for number in examples.label_names[:5]]
        flag = f"--labels={','.join(slots).replace(': ', '=')}"
        setting = how_to_set(f"labels: {{{', '.join(slots)}}}", flag)
        return (
            f"{examples.name} has integer labels ({listing(examples.label_names)}) and {owner} has named "
            f"classes ({known}). Data sets number their classes differently, so name them with {setting}."
        )
    label = excerpt(label)
    setting = how_to_set(f"labels: {{{label}: NAME}}", f"--labels {shlex.quote(f'{label}=NAME')}")
    return (
        f"{examples.name} has the label '{label}', which is no class of {owner} ({known}). "
        f"Rename it with {setting}."
    )
