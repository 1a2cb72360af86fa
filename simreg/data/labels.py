"""The one rule that matches a model's outputs to a data set's classes.

They are matched by name. Where that fails and the data's classes are numbers, they are paired in order if the
model has just two classes, or has only numbered its own. The model's own answers must bear any pairing out.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simreg.data.examples import Examples
from simreg.data.names import column_key, is_integer, label_key
from simreg.data.source import how_to_set
from simreg.errors import InputError, suggest
from simreg.support.wording import excerpt, listing

NO_CLASS = -1
# The lead in balanced accuracy over the pairing by names that shows the labels to be inverted.
_CLEAR_LEAD = 0.2
_SYNONYMS = {"not entailment": "non entailment", "nei": "not enough info"}
_BOOLEANS = ("false", "true")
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
    is_guess: bool = False

    @property
    def is_labelled(self) -> bool:
        return bool((self.gold_ids != NO_CLASS).all())

    def predicted_ids(self, logits: np.ndarray) -> np.ndarray:
        """The model chooses among its own classes first; folding comes after, as in the HANS paper."""
        return self.class_of_output[np.argmax(logits, axis=1)]

    def describe(self) -> str:
        """A guess, or how outputs that the set lacks are scored. Empty when there is neither."""
        if self.is_guess:
            classes = [self.classes[index] if index != NO_CLASS else "none" for index in self.class_of_output]
            return f"the classes are paired in order: {paired(self.model_labels, classes)}"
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


def evenly_by_class(examples: Examples, most: int) -> np.ndarray:
    """The places of at most so many labelled rows, the same every time, with about as many of each class."""
    ids = pc.index_in(examples.column("label"), pa.array(examples.label_names)).fill_null(NO_CLASS).to_numpy()
    order, each = np.random.default_rng(0).permutation(len(ids)), max(most // len(examples.label_names), 1)
    return np.sort(
        np.concatenate([order[ids[order] == at][:each] for at in range(len(examples.label_names))])
    )


def is_lopsided(gold: np.ndarray) -> bool:
    """Whether one class has twice the rows of another, so that accuracy can hide the loss of a class."""
    counts = np.unique(gold, return_counts=True)[1]
    return bool(counts.max() >= 2 * counts.min())


def positive_output(name: str | None, match: LabelMatch, setting: str, *more: np.ndarray) -> int:
    """The one of two outputs that flags a row. Unnamed, it must be clearly the rarer, also in `more` ids."""
    if name is None:
        sets = (match.gold_ids == match.class_of_output[1], *more)
        rarer = {int(each.mean() < 0.5) if is_lopsided(each) else None for each in sets}
        if rarer not in ({0}, {1}):
            raise InputError(
                f"Neither of the classes {listing(match.model_labels)} is clearly the rarer, so it is not "
                f"known which one is flagged. Name it with {setting}."
            )
        return int(1 in rarer)
    outputs = {class_key(match.classes[each]): place for place, each in enumerate(match.class_of_output)}
    outputs |= {class_key(label): place for place, label in enumerate(match.model_labels)}
    if class_key(name) not in outputs:
        raise InputError(f"positive: there is no class '{name}'. {suggest(name, match.model_labels)}")
    return outputs[class_key(name)]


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
    # "non-X", beside X alone, is every class but X.
    rest = (
        max(index_of.get(class_key(f"non-{name}"), NO_CLASS) for name in classes)
        if len(classes) == 2
        else NO_CLASS
    )
    keys = [class_key(label) for label in labels]
    return np.array([index_of.get(key, index_of.get(_FOLDS.get(key, key), rest)) for key in keys])


def guessed_classes(labels: Sequence[str], classes: Sequence[str]) -> tuple[str, ...] | None:
    """The class of each of a model's outputs, where the rule pairs them in order. None where it does not."""
    if {*map(class_key, classes)} <= {*map(class_key, labels)} or None in map(_number, classes):
        return None
    if len(classes) == 1:
        # The rows of one class alone, of a set that numbers two.
        classes = next((pair for pair in (("0", "1"), _BOOLEANS) if classes[0] in pair), classes)
    numbers = [*map(_number, labels)]
    is_fair = numbers in ([None, None], list(range(len(labels))))
    return tuple(classes) if is_fair and len(classes) == len(labels) else None


def check_pairing(match: LabelMatch, logits: np.ndarray, model: str, data: str) -> None:
    """Refuses a pairing of outputs with classes where the model's own answers fit another one better."""
    from scipy.optimize import linear_sum_assignment

    slots, is_labelled = match.class_of_output, match.gold_ids != NO_CLASS
    gold, answers = match.gold_ids[is_labelled], logits.argmax(axis=1)[is_labelled]
    counts = np.bincount(gold, minlength=len(match.classes))
    if np.count_nonzero(counts) < 2 or len({*slots[slots != NO_CLASS]}) < (slots != NO_CLASS).sum():
        return
    # For each output, the fraction of each class that gets it. The last column is that of no class.
    rates = np.zeros((len(slots), len(counts) + 1))
    np.add.at(rates, (answers, gold), 1 / counts[gold] / np.count_nonzero(counts))
    outputs, best = linear_sum_assignment(rates[:, slots], maximize=True)
    own, other = (rates[outputs, each].sum() for each in (slots, slots[best]))
    noise = np.sqrt((1 / counts[counts > 0]).sum()) / np.count_nonzero(counts)
    if other - own > (1e-9 if match.is_guess else max(_CLEAR_LEAD, 3 * noise)):
        fitting = {
            match.classes[slot]: match.model_labels[at] for at, slot in enumerate(slots[best]) if slot >= 0
        }
        renames = {
            old: class_key(new) if _UNNAMED.fullmatch(label_key(new)) else new for old, new in fitting.items()
        }
        flag = shlex.quote(",".join(f"{old}={new}" for old, new in renames.items()))
        mapping = ", ".join(f"{old}: {new}" for old, new in renames.items())
        raise InputError(
            f"The labels of {data} do not seem to mean what those of {model} do. Its balanced accuracy is "
            f"{own:.0%} with the classes as they are paired, and {other:.0%} with them paired otherwise. "
            f"If that is right, say so with {how_to_set(f'labels: {{{mapping}}}', f'--labels={flag}')}."
        )


def paired(old: Sequence[str], new: Sequence[str]) -> str:
    return ", ".join(f"{excerpt(before)} = {excerpt(after)}" for before, after in zip(old, new, strict=True))


def _number(name: str) -> int | None:
    key = class_key(name)
    return _BOOLEANS.index(key) if key in _BOOLEANS else int(key) if is_integer(key) else None


def match_labels(examples: Examples, model_labels: Sequence[str], *, owner: str | None = None) -> LabelMatch:
    """A row without a label gets NO_CLASS.

    `owner` names a data set that `model_labels` come from. Its order means nothing, and is not used.
    """
    classes, outputs = examples.label_names, tuple(model_labels)
    if not classes:
        return LabelMatch(outputs, outputs, np.arange(len(outputs)), np.full(len(examples), NO_CLASS))
    places = pc.index_in(examples.column("label"), pa.array(classes))
    gold_ids = places.fill_null(NO_CLASS).to_numpy().astype(np.int64)
    guessed, owner = None if owner else guessed_classes(model_labels, classes), owner or "the model"
    for holder, names in ((owner, model_labels), (examples.name, classes)):
        if len({class_key(name) for name in names}) < len(names):
            raise InputError(f"Two labels of {holder} mean the same, among: {listing(names)}.")
    class_of_output = _classes_of(guessed or model_labels, classes)
    unknown = [classes[index] for index in np.unique(gold_ids) if index not in (*class_of_output, NO_CLASS)]
    if unknown:
        raise InputError(_explain_unknown(examples, unknown[0], model_labels, owner))
    if [class_key(name) for name in classes] == ["0", "1"] and len(model_labels) > 2:
        numbers = ",".join(map(class_key, model_labels))
        raise InputError(
            f"{examples.name} has the labels 0 and 1 and {owner} has {len(model_labels)} classes, so the "
            "numbers may mean different things, as in HANS and MNLI. Name the labels on both sides or, if "
            f"the numbers agree, say so with {how_to_set(f'labels: [{numbers}]', f'--labels {numbers}')}."
        )
    return LabelMatch(classes, tuple(model_labels), class_of_output, gold_ids, bool(guessed))


def yes_or_no(examples: Examples, outputs: Sequence[str]) -> tuple[int, tuple[str, ...]]:
    """For a model with a sigmoid on each output: the one that a set labels, and the set's no and yes."""
    keys, classes = [*map(column_key, outputs)], examples.label_names
    by_class = [name for name in classes if column_key(name) in keys]
    named = [key for key in map(column_key, [examples.label_column or "", *by_class]) if key in keys]
    if len(outputs) > 1 and (not named or len(by_class) > 1):
        raise InputError(
            f"The model is multi-label, and is scored on one output: {listing(outputs)}. {examples.name} "
            "needs a column of 0 and 1 that is named after it."
        )
    output = keys.index(named[0]) if named else 0
    if len(classes) == 2 and by_class:
        return output, tuple(sorted(classes, key=by_class.__contains__))
    for pair in (("0", "1"), _BOOLEANS, ("no", "yes"), ("-1", "1")):
        spelling = {label_key(name): name for name in classes}
        if spelling.keys() <= {*pair}:
            return output, tuple(spelling.get(name, name) for name in pair)
    raise InputError(
        f"The model's output {excerpt(outputs[output])} is a yes or no, and {examples.name} has the labels "
        f"{listing(classes)}. Rename them with {how_to_set('labels: {A: 0, B: 1}', '--labels A=0,B=1')}."
    )


def class_key(name: str) -> str:
    """Equal for names of one class, such as `LABEL_1` and `1`."""
    key = label_key(name)
    unnamed = _UNNAMED.fullmatch(key)
    return unnamed[1] if unnamed else _SYNONYMS.get(key, key)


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
