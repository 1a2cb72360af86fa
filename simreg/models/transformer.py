"""The spec of any Transformers sequence classifier: how to build, feed and save it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from simreg.data.examples import Examples, Role
from simreg.data.labels import guessed_classes, paired
from simreg.errors import InputError
from simreg.models import lora
from simreg.models.head import (
    ClassNames,
    Outputs,
    are_numbers,
    arrange_outputs,
    has_sigmoids,
    has_trained_head,
    labels_of,
    named,
    output_layer,
    outputs_for,
    with_labels,
    with_stated_labels,
)
from simreg.models.hub import file_of, located
from simreg.models.identity import config_settings, json_digest, tokenizer_digest
from simreg.models.pretrained import Checkpoint, explaining, skeleton
from simreg.models.saving import carry_tokenizer, save_config, write_tokenizer
from simreg.models.tokenizer import (
    new_config,
    new_tokenizer,
    pads_left,
    runs_pairs_together,
    settle_padding,
    settle_special_tokens,
    tidying,
    with_separator,
)
from simreg.models.tokens import TokenCollator, checked_length
from simreg.support.console import say, say_once
from simreg.support.settings import Lora, NewModel
from simreg.support.wording import listing

MANY_UNKNOWN_TOKENS = 0.1
_ROWS_FOR_UNKNOWN_TOKENS = 500
_TRAINING_OPTIONS = ("model_max_length", "pad_token", "padding_side", "split_special_tokens")


@dataclass(frozen=True)
class TransformerSpec:
    # A name or folder. None draws the weights at random.
    source: str | None
    config: Any
    tokenizer: Any
    fields: tuple[Role, ...]
    max_length: int
    allow_code: bool = False
    # The classes of the source's own head, in its order. Empty where it has none.
    trained_labels: tuple[str, ...] = ()
    # Whether the source must hold the head too, as a model that is scored and not trained must.
    needs_head: bool = False
    lora: Lora | None = None
    # What the saved model calls `labels`, where the user's own model has names for them.
    saved_labels: tuple[str, ...] = ()
    # Whether special tokens in a text are split, or could as well be. Stage keys hold this.
    reads_as_if_split: bool = True
    # For a trained classifier, whose tokenizer is saved as it came: the settings that we must change in it.
    tokenizer_changes: dict[str, Any] | None = None
    _collators: dict[tuple, TokenCollator] = field(default_factory=dict, repr=False)

    @classmethod
    def open(
        cls,
        model: str | NewModel,
        examples: Examples,
        max_length: int | None = None,
        allow_code: bool = False,
    ) -> Self:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        if isinstance(model, NewModel):
            source, tokenizer = None, new_tokenizer(examples)
            config: Any = new_config(model, len(tokenizer))
        else:
            source = located(model, allow_code)
            config, tokenizer = Checkpoint(source, allow_code).open()
        trained_fields, is_trained = getattr(config, "simreg_fields", None), has_trained_head(config)
        # A model that a run saved goes on reading special tokens as it did in training.
        as_if_split = (
            tokenizer.split_special_tokens
            if trained_fields
            else settle_special_tokens(tokenizer, config, examples)
        )
        settle_padding(tokenizer, config, is_trained)
        with explaining(str(model)):
            length = checked_length(skeleton(config, allow_code), tokenizer, max_length)
        if not (examples.label_names and are_numbers(examples.label_names)):
            config = with_stated_labels(config)
        labels = labels_of(config)
        # A classifier of the user's own class has a head too, and only its labels show it.
        has_classes = len(labels) > 1 and (is_trained or not are_numbers(labels))
        return cls(
            source,
            config,
            tokenizer,
            tuple(trained_fields or examples.roles),
            length,
            allow_code,
            trained_labels=labels if has_classes else (),
            needs_head=is_trained,
            reads_as_if_split=as_if_split,
            tokenizer_changes=({"model_max_length": length} if max_length else {}) if is_trained else None,
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(self.config)

    @property
    def has_trained_head(self) -> bool:
        return has_trained_head(self.config)

    @property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @property
    def width(self) -> int:
        """0 for a network whose config states none."""
        return getattr(self.config.get_text_config(), "hidden_size", 0)

    @property
    def trained_outputs(self) -> Outputs:
        """For each label, the output of the source's head that it starts from."""
        outputs = outputs_for(self.trained_labels, self.labels)
        is_unknown = set(outputs) == {None} and len(self.trained_labels) == len(self.labels)
        # Training may start from a pairing that is too weak to score by.
        if is_unknown and (are_numbers(self.trained_labels) or are_numbers(self.labels)):
            return tuple(range(len(self.labels)))
        return outputs

    @property
    def keeps_head(self) -> bool:
        """Whether the source is a classifier for these very labels."""
        outputs = outputs_for(self.trained_labels, self.labels)
        return set(outputs) == set(range(len(self.trained_labels)))

    def check_classifier(self, *, sigmoids: bool = False) -> None:
        """Refuses outputs that are not the logits of classes, which exclude each other unless `sigmoids`."""
        advice = "Train it on your classes first, with `simreg train`."
        if self.source and any(
            file_of(self.source, name) for name in ("model_head.pkl", "config_setfit.json")
        ):
            problem = "is a SetFit model, whose head is no part of the network"
        elif not self.has_trained_head:
            problem = "has no trained classification head"
        elif self.config.problem_type == "regression" and len(self.labels) > 1:
            problem = "is a regression model, by the problem_type in its config.json"
        elif has_sigmoids(self.config) and not sigmoids:
            kind = "has one output" if len(self.labels) == 1 else "is a multi-label model"
            problem = f"{kind}, and this needs one output for each of several classes that exclude each other"
            advice = "It works in `simreg predict`, `evaluate`, `swap` and `mend --swap`."
            if len(self.labels) > 1:
                advice = "Give it a label column for each output, with `columns: {label: [A, B]}`."
        else:
            return
        raise InputError(f"{self.source} {problem}. {advice}")

    def with_class_names(self, setting: ClassNames) -> Self:
        """`setting` is a data source's `labels`, which says what LABEL_0, LABEL_1, ... stand for."""
        labels = named(self.trained_labels, setting)
        if labels == self.trained_labels:
            return self
        say_once(f"{self.source}: {paired(self.trained_labels, labels)}, as `labels` says")
        return replace(self, config=with_labels(self.config, labels), trained_labels=labels)

    def for_training(self, labels: Sequence[str], fields: Sequence[Role], sigmoids: bool = False) -> Self:
        config = with_labels(self.config, labels)
        config.problem_type = "multi_label_classification" if sigmoids else "single_label_classification"
        # So that a claim-only model is later shown the claim alone, and a pair model is not shown one text.
        config.simreg_fields = list(fields)
        return replace(self, config=config, fields=tuple(fields), needs_head=False)

    def describe_head(self) -> str | None:
        """What becomes of a trained head whose classes are not the labels."""
        trained, labels = self.trained_labels, self.labels
        if guessed_classes(trained, labels):
            return f"{self.source}: the classes are paired in order: {paired(trained, labels)}"
        if not trained or self.keeps_head:
            return None
        if self.trained_outputs != outputs_for(trained, labels):
            return (
                f"{self.source} and the training set name their classes differently, so they are "
                f"paired in order: {paired(trained, labels)}. To pair them otherwise, name the classes "
                "0, 1, ... with data.train.labels."
            )
        new = [label for label, row in zip(self.labels, self.trained_outputs, strict=True) if row is None]
        rest = (
            f"Its head starts anew for {listing(new)}." if new else "Those that the data lacks are dropped."
        )
        return f"{self.source} has the classes {listing(self.trained_labels)}. {rest}"

    def separating_pairs(self) -> Self:
        """A decoder's tokenizer runs two texts together. One that was trained so goes on reading so."""
        if len(self.fields) < 2 or not runs_pairs_together(self.tokenizer):
            return self
        if self.keeps_head or not self.tokenizer.is_fast:
            say_once(f"warning: the tokenizer of {self.source} puts nothing between the two texts of a pair.")
            return self
        return replace(self, tokenizer=with_separator(self.tokenizer), tokenizer_changes=None)

    def with_lora(self, settings: Lora | None) -> Self:
        if settings is not None:
            if self.source is None:
                raise InputError("lora adapts a pretrained model. Set `model` to a Hub name or a folder.")
            lora.check_settings(skeleton(self.config, self.allow_code), settings, self.source)
        return replace(self, lora=settings)

    def sharing_tokens_with(self, other: "TransformerSpec") -> Self:
        """Where the two read alike, a data set is then tokenized once for both."""
        return replace(self, _collators=other._collators)

    def reads_like(self, other: object) -> bool:
        return isinstance(other, TransformerSpec) and self._reading == other._reading

    def identity(self) -> Any:
        """Reads the starting weights, so a model that cannot be loaded is refused here."""
        weights = self.source and self._checkpoint(self.source).digests(needs_head=self.needs_head)
        tokenization = [self._reading, self._tokenizer_digest]
        return [weights, self.trained_outputs, config_settings(self.config), tokenization, *self._lora_keys()]

    def collator(self, examples: Examples) -> TokenCollator:
        if "second" in self.fields and len(examples.fields) < 2:
            raise InputError(
                f"{examples.name} has one text per row, and the model reads pairs. Name both columns with "
                "`columns: {first: A, second: B}` in a recipe, or `--first-column A --second-column B`."
            )
        pad_left = pads_left(self.config)
        key = (
            examples.fingerprint,
            self._reading,
            self.tokenizer.split_special_tokens,
            self.tokenizer.pad_token_id,
            pad_left,
        )
        if key not in self._collators:
            collator = self._collators[key] = TokenCollator(
                examples, self.tokenizer, self.fields, self.max_length, self.config
            )
            if collator.truncated:
                say(
                    f"{examples.name}: {collator.truncated:,} of {len(examples):,} rows "
                    f"cut to {self.max_length} tokens"
                )
        return self._collators[key]

    def unknown_share(self, examples: Examples) -> float:
        """The share of the texts' tokens that are the unknown token, in a sample of rows."""
        sample, roles = examples.sample(_ROWS_FOR_UNKNOWN_TOKENS), examples.roles
        texts = [text for role in roles for text in sample.column(role).to_pylist()]
        encoded = self.tokenizer(texts, add_special_tokens=False, truncation=True, max_length=self.max_length)
        ids = [number for row in encoded["input_ids"] for number in row]
        return ids.count(self.tokenizer.unk_token_id) / max(len(ids), 1)

    def describe_unknown(self, examples: Examples) -> str | None:
        if self.source is None or (share := self.unknown_share(examples)) < MANY_UNKNOWN_TOKENS:
            return None
        return (
            f"warning: {share:.0%} of the tokens of {examples.name} are unknown to {self.source}, which "
            "cannot tell them apart. Choose a model for this language, or a multilingual one."
        )

    def build(self, dropout: float | None, start: Path | None = None) -> nn.Module:
        config = copy.deepcopy(self.config)
        for name, value in config.to_dict().items():
            if dropout is not None and ("dropout" in name or "pdrop" in name) and type(value) in (int, float):
                setattr(config, name, dropout)
        if self.lora:
            return self._with_adapter(config, self.lora, start)
        if start:
            return self._checkpoint(start).load(config, needs_head=True)[0]
        if self.source:
            return self._from_source(self.source, config)[0]
        return AutoModelForSequenceClassification.from_config(
            config, dtype=torch.float32, trust_remote_code=self.allow_code
        )

    def save(self, module: Any, weights: dict[str, Tensor], folder: Path) -> None:
        # The module may have trained in half precision; the weights that we write are float32.
        config = with_labels(module.config, self.saved_labels or labels_of(module.config))
        config.dtype = torch.float32
        source = self._checkpoint(self.source) if self.source else None
        if lora.has_adapter(module):
            lora.save_adapter(module, weights, config, folder / lora.ADAPTER)
            self._save_tokenizer(source, folder / lora.ADAPTER)
            # Merged into the base as it is stored: the one in memory may be rounded, sharded or shared.
            with torch.random.fork_rng(devices=[]):
                module = self._checkpoint(folder / lora.ADAPTER).load(config, needs_head=True)[0]
            weights = module.state_dict()
        module.save_pretrained(folder, state_dict=weights)
        config.architectures = module.config.architectures
        save_config(config, source, folder)
        self._save_tokenizer(source, folder)

    def has_saved(self, folder: Path) -> bool:
        config, tokenizer = self._checkpoint(folder).open()
        sample = ("a", "b")[: len(self.fields)]
        has_classes = labels_of(config) in (self.labels, self.saved_labels)
        return has_classes and tokenizer(*sample).input_ids == self.tokenizer(*sample).input_ids

    def _save_tokenizer(self, source: Checkpoint | None, folder: Path) -> None:
        tokenizer, changes = self.tokenizer, self.tokenizer_changes
        if changes is None:
            tokenizer = tidying(tokenizer)
            tokenizer.model_max_length = self.max_length
            changes = {name: getattr(tokenizer, name) for name in _TRAINING_OPTIONS}
        # One that we built has no name, and one with code of its own saves that too.
        if source and tokenizer.name_or_path and type(tokenizer).__module__.startswith("transformers."):
            carry_tokenizer(tokenizer, source, changes, folder)
        else:
            write_tokenizer(tokenizer, skeleton(self.config, self.allow_code), folder)

    def _checkpoint(self, source: str | Path) -> Checkpoint:
        return Checkpoint(str(source), self.allow_code)

    def _from_source(self, source: str, config: Any) -> tuple[Any, frozenset[str]]:
        """The starting model, in which each class keeps the output that the source had for it."""
        checkpoint, outputs, classes = (
            self._checkpoint(source),
            self.trained_outputs,
            len(self.trained_labels),
        )
        model, drawn = checkpoint.load(config, needs_head=self.needs_head)
        if classes == len(outputs):
            if outputs != tuple(range(classes)):
                layer = output_layer(model, classes)
                arrange_outputs(layer, layer, outputs)
        elif set(outputs) != {None}:
            trained = checkpoint.load(with_labels(config, self.trained_labels), needs_head=False)[0]
            arrange_outputs(output_layer(model, len(outputs)), output_layer(trained, classes), outputs)
        return model, drawn

    def _with_adapter(self, config: Any, settings: Lora, start: Path | None) -> nn.Module:
        """A `start` with no adapter for this source and these settings becomes the base of a new one."""
        assert self.source is not None
        base, adapter = self.source, start and start / lora.ADAPTER
        if adapter and lora.origin_of(adapter) != self._origin(base):
            base, adapter = str(start), None
            model, drawn = self._checkpoint(base).load(config, needs_head=True)
        else:
            model, drawn = self._from_source(base, config)
        model = lora.add_adapter(model, settings, base, drawn)
        model.simreg_origin = self._origin(base)
        if adapter:
            lora.load_adapter(model, adapter)
        return model

    def _origin(self, base: str) -> str:
        return json_digest([self._checkpoint(base).digests(needs_head=False).base, self._lora_keys()])

    def _lora_keys(self) -> list[dict[str, Any]]:
        return [self.lora.model_dump(exclude_defaults=True)] if self.lora else []

    def token_samples(self) -> list[Any]:
        sample = self.tokenizer("Is it Cased, née?", "so it is")
        return [sorted(self.tokenizer.get_vocab().items()), dict(sample)]

    @cached_property
    def _tokenizer_digest(self) -> str:
        return tokenizer_digest(self.tokenizer)

    @cached_property
    def _reading(self) -> str:
        """Equal for two specs only when they turn a text into the same tokens."""
        rules = [self.reads_as_if_split, self.fields, self.max_length]
        return json_digest([*self.token_samples(), *rules])
