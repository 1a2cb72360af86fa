"""The data and the model of a run, read and checked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simreg.data.edits import Edit, edits_in
from simreg.data.examples import Examples, Role
from simreg.data.groups import Groups
from simreg.data.labels import check_pairing, evenly_by_class, match_labels, training_ids
from simreg.data.logits import no_and_yes
from simreg.data.multi_label import read_any_labels
from simreg.data.names import label_key
from simreg.data.source import DataSource
from simreg.errors import InputError
from simreg.models.head import ClassNames, are_numbers, has_sigmoids, outputs_for
from simreg.models.hub import pinned
from simreg.models.spec import predict_logits
from simreg.models.tokenizer import embedding_rows
from simreg.models.transformer import TransformerSpec
from simreg.support.console import say
from simreg.support.settings import Lora, NewModel, development_set
from simreg.support.wording import count_of, listing
from simreg.verdict.answers import classes_of

_ROWS_FOR_PAIRING = 192


class Forms(NamedTuple):
    """The names of two sets that were made from another, on which a shortcut is right and wrong."""

    ordinary: str
    hard: str
    # For each of their rows, the one that it was made from. None where a token was planted in every row.
    sources: np.ndarray | None = None


@dataclass(frozen=True)
class Data:
    train: Examples
    evals: dict[str, Examples]
    # The same training rows without the bias, where the bias was planted.
    clean_train: Examples | None = None
    forms: dict[str, Forms] = field(default_factory=dict)
    # The words that the user has listed, as the edits that would leave the answer to the rest of the text.
    edits: tuple[Edit, ...] = ()
    # The training table's classes, in a run that can do without labels.
    optional_labels: tuple[str, ...] = ()
    # Makes so many rows in which the shortcut is at its strongest. Their labels mean nothing.
    rows_of_shortcut: Callable[[int, np.random.Generator], Examples | None] = lambda count, random: None
    # Where the user has named the shortcut.
    groups_of: Callable[[Examples], Groups] | None = None

    @property
    def development(self) -> Examples:
        return self.evals[development_set(self.evals)]

    @property
    def is_planted(self) -> bool:
        return any(each.sources is None for each in self.forms.values())

    @property
    def given_evals(self) -> dict[str, Examples]:
        """Without the sets that were made from them."""
        made = {name for each in self.forms.values() for name in each[:2]}
        return {name: each for name, each in self.evals.items() if name not in made}

    def groups(self, examples: Examples) -> Groups:
        if self.groups_of is None:
            raise InputError("Groups need a named shortcut: set bias.kind to words or column.")
        return self.groups_of(examples)

    def unscored(self, examples: Examples) -> Examples:
        """Without the rows that an evaluation set has too, so that a method may fit to them."""
        scored = {row for each in self.evals.values() for row in each.texts()}
        rows = np.flatnonzero([row not in scored for row in examples.texts()])
        if not len(rows):
            raise InputError(
                f"Every row of {examples.name} is under data.eval too, so none can be fitted to."
            )
        if len(rows) == len(examples):
            return examples
        say(f"{examples.name}: left out {count_of(len(examples) - len(rows), 'row')} that data.eval has too")
        return examples.take(rows)

    def by_recipe_key(self) -> dict[str, Examples]:
        return {"data.train": self.train} | {f"data.eval.{name}": each for name, each in self.evals.items()}


@dataclass(frozen=True)
class Task:
    data: Data
    model: TransformerSpec
    max_length: int | None
    # The training source's `labels`, which also names the classes of a model that only numbers them.
    class_names: ClassNames = None
    # The commit of each model from the Hub. A run keeps those that it began with.
    revisions: dict[str, str] = field(default_factory=dict)
    # A model is opened many times in a run, and each run says once what it finds.
    _said: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def open(
        cls,
        data: Data,
        model: str | NewModel,
        max_length: int | None,
        allow_code: bool,
        lora: Lora | None = None,
        class_names: ClassNames = None,
        baseline: str | None = None,
        revisions: dict[str, str] | None = None,
    ) -> "Task":
        """Where `model`, or else `baseline`, is a classifier for the data's classes, they take its order,
        and the models that are saved take its names. Training rows without labels leave `model` as it is."""
        revisions = {} if revisions is None else revisions
        name = pinned(model, revisions) if isinstance(model, str) else model
        found = TransformerSpec.open(name, data.train, max_length, allow_code)
        task = cls(data, found, max_length, class_names, revisions)
        found = task._checked(found)
        if not data.train.label_names:
            found.check_classifier(sigmoids=True)
            task._check_pairing(found, [data.development])
            return replace(task, model=found)
        labels, names = data.train.outputs or data.train.label_names, tuple[str, ...]()
        for owner in [found, *([task._open(baseline)] if baseline and baseline != model else [])]:
            ordered = task._in_order_of(owner, keeps_all=baseline is not None)
            if ordered:
                labels, names = ordered
                task._check_pairing(
                    owner, [data.clean_train or data.train, *([data.development] if baseline else [])]
                )
                break
        spec = task._to_train(replace(found, saved_labels=names), labels, data.train.roles)
        return replace(task, model=spec.with_lora(lora))

    @property
    def has_sigmoids(self) -> bool:
        return has_sigmoids(self.model.config)

    @property
    def is_multi_label(self) -> bool:
        """Whether it trains on several labels. A model with sigmoids may also be mended without any."""
        return bool(self.data.train.outputs)

    @cached_property
    def kept_edits(self) -> list[Edit]:
        """Those that the model has been mended for."""
        return [each.met_in(self.data.train.texts(), is_needed=False) for each in edits_in(self.model.config)]

    @cached_property
    def has_rows(self) -> np.ndarray:
        """For each label, whether the training set has any."""
        if self.is_multi_label:
            return np.any(self.gold, axis=0)
        return np.bincount(self.gold, minlength=len(self.labels)) > 0

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.labels

    @property
    def gold(self) -> np.ndarray:
        """Each training row's index into `labels`, or with several labels its 0 or 1 for each."""
        return self.gold_of(self.data.train)

    def gold_of(self, examples: Examples) -> np.ndarray:
        if examples.outputs:
            return examples.multi_hot(self.labels)
        keys = [label_key(label) for label in self.labels]
        unknown = [name for name in examples.label_names if label_key(name) not in keys]
        if unknown:
            raise InputError(f"{examples.name} has the label '{unknown[0]}', which the training set lacks.")
        places = np.array([keys.index(label_key(name)) for name in examples.label_names])
        return places[training_ids(examples)]

    def by_class(self, logits: np.ndarray) -> np.ndarray:
        """The last axis has classes that exclude each other: with several labels, each one's no and yes."""
        return no_and_yes(logits) if self.is_multi_label else logits

    def spec(self, model: str | NewModel | None) -> TransformerSpec:
        """Another model to train on the same labels and texts. None is the run's own, which has its LoRA."""
        if model is None:
            return self.model
        spec = self._to_train(self._open(model), self.labels, self.model.fields)
        return spec.with_lora(self.model.lora if spec.source == self.model.source else None)

    def classifier(self, name: str, fields: Sequence[Role] | None = None) -> TransformerSpec:
        """A trained classifier, whose `build` gives outputs in the order of `labels`. By default it reads the
        fields that it was trained on."""
        found = self._open(name)
        found.check_classifier(sigmoids=self.is_multi_label)
        if self.is_multi_label and not has_sigmoids(found.config):
            raise InputError(f"The classes of {name} exclude each other, and the data has several labels.")
        spec = found.for_training(self.labels, fields or found.fields, self.is_multi_label)
        if not spec.keeps_head or None in spec.trained_outputs:
            advice = "Name them alike in its config.json, or with data.train.labels."
            if self.is_multi_label:
                advice = "Each output needs a label column of its name. --swap and --ignore need none."
            elif are_numbers(found.labels) and len(found.labels) == len(self.labels):
                advice = (
                    "List the training set's labels in the model's order, with data.train.labels: [A, B]."
                )
            raise InputError(
                f"The model {name} has the labels {listing(found.labels)}, and the training set has "
                f"{listing(self.labels)}. {advice}"
            )
        self._say(spec.describe_head())
        self._check_pairing(found, [self.data.clean_train or self.data.train])
        return replace(spec, needs_head=True)

    def _open(self, model: str | NewModel) -> TransformerSpec:
        name = pinned(model, self.revisions) if isinstance(model, str) else model
        found = TransformerSpec.open(name, self.data.train, self.max_length, self.model.allow_code)
        return replace(
            self._checked(found).sharing_tokens_with(self.model), saved_labels=self.model.saved_labels
        )

    def _checked(self, found: TransformerSpec) -> TransformerSpec:
        self._say(found.describe_unknown(self.data.train))
        if len(found.tokenizer) > embedding_rows(found.config):
            # A token without an embedding is refused here, and not once training is over.
            for examples in self.data.by_recipe_key().values():
                found.collator(examples)
        return found if has_sigmoids(found.config) else found.with_class_names(self.class_names)

    def _check_pairing(self, own: TransformerSpec, sets: Iterable[Examples]) -> None:
        """Labels that are the other way round would train the model to its opposite."""
        model = None
        for examples in sets if own.has_trained_head else ():
            checked = f"{own.source} {examples.fingerprint}"
            if not examples.label_names or examples.outputs or checked in self._said:
                continue
            self._said.add(checked)
            rows = examples.take(evenly_by_class(examples, _ROWS_FOR_PAIRING))
            model = model or replace(own, needs_head=False).build(None)
            logits = predict_logits(model, own.collator(rows), len(own.labels), "model")
            logits, match = classes_of(logits, rows, own.labels, has_sigmoids(own.config))
            check_pairing(match, logits, str(own.source), examples.name)

    def _in_order_of(
        self, own: TransformerSpec, keeps_all: bool
    ) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The data's classes in the order of a classifier's outputs, and the names to save them under.

        With `keeps_all`, an output for which the data has no class stays in the head.
        """
        classes, names = self.data.train.outputs or self.data.train.label_names, own.trained_labels
        outputs, keeps_all = outputs_for(names, classes), keeps_all and not self.is_multi_label
        if None in outputs or len({*outputs}) < len(classes) or (len(names) > len(classes) and not keeps_all):
            return None
        labels = tuple(classes[outputs.index(at)] if at in outputs else name for at, name in enumerate(names))
        if self.is_multi_label:
            return labels, names
        # A run is later scored by the saved names, and a guess may go otherwise on a set that lacks a class.
        agree = all(_scored_alike(examples, names, labels) for examples in self.data.given_evals.values())
        if not agree:
            self._say(f"Not every set pairs with the classes of {own.source}, so the data's names are saved.")
        return labels, names if agree and not has_sigmoids(own.config) else ()

    def _to_train(
        self, found: TransformerSpec, labels: Sequence[str], fields: Sequence[Role]
    ) -> TransformerSpec:
        spec = found.for_training(labels, fields, self.is_multi_label).separating_pairs()
        self._say(spec.describe_head())
        return spec

    def _say(self, remark: str | None) -> None:
        if remark and remark not in self._said:
            self._said.add(remark)
            say(remark)


def _scored_alike(examples: Examples, names: Sequence[str], labels: Sequence[str]) -> bool:
    try:
        first, second = (match_labels(examples, each).class_of_output for each in (names, labels))
    except InputError:
        return False
    return np.array_equal(first, second)


def read_more_rows(task: Task, source: DataSource) -> Examples:
    """Rows of the user's to train on beside the training set, less those that an evaluation set has too."""
    examples = task.data.unscored(read_any_labels(source, task.data.train, default_split="train"))
    if len(examples.fields) != len(task.data.train.fields):
        raise InputError(f"{examples.name} needs as many texts per row as the training set.")
    return examples


def with_more_rows(task: Task, examples: Examples, more: Examples) -> Examples:
    """One data set of both. The added rows have weight 1 unless they state one, and no group's value."""
    tables = []
    for part in (examples, more):
        table = part.arrow
        labels = table["label"] if part.outputs else pa.array(task.labels).take(task.gold_of(part))
        tables.append(table.set_column(table.column_names.index("label"), "label", labels))
    both = pa.concat_tables(tables, promote_options="permissive")
    for place, name in enumerate(both.column_names):
        if both[name].null_count:
            both = both.set_column(place, name, both[name].fill_null(1.0 if name == "weight" else ""))
    name = f"{examples.name} and {more.name}"
    return Examples.from_arrow(
        both, name, examples.fields, task.labels, examples.groups, outputs=examples.outputs
    )
