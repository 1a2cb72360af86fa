"""Any Transformers sequence classifier, as a learner."""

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

from simreg.console import say, say_once
from simreg.data.examples import ROLES, Examples, Role
from simreg.data.wording import listing
from simreg.errors import InputError
from simreg.models import lora
from simreg.models.head import (
    ClassNames,
    Outputs,
    are_numbers,
    arrange_outputs,
    has_trained_head,
    named,
    output_layer,
    outputs_by_name,
)
from simreg.models.identity import config_settings, json_digest, tokenizer_digest
from simreg.models.length import checked_length, format_1_length
from simreg.models.new_model import new_config, new_tokenizer
from simreg.models.pretrained import Checkpoint, explaining, skeleton
from simreg.models.tokenizer import pads_left, runs_pairs_together, set_option, settle_padding, with_separator
from simreg.models.tokens import TokenFeed
from simreg.settings import Lora, NewModel


@dataclass(frozen=True)
class TransformerLearner:
    # A name or folder. None draws the weights at random.
    source: str | None
    config: Any
    tokenizer: Any
    fields: tuple[Role, ...]
    max_length: int
    format_1_length: int
    allow_code: bool = False
    # The classes of the source's own head, in its order. Empty where it has none.
    trained_labels: tuple[str, ...] = ()
    # Whether the source must hold the head too, as a model that is scored and not trained must.
    needs_head: bool = False
    lora: Lora | None = None
    _feeds: dict[tuple, TokenFeed] = field(default_factory=dict, repr=False)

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
            source = str(Path(model).expanduser()) if model.startswith("~") else model
            config, tokenizer = Checkpoint(source, allow_code).open()
        trained_fields, is_trained = getattr(config, "simreg_fields", None), has_trained_head(config)
        if trained_fields is None:
            # A model that a run saved goes on reading special tokens as it did in training.
            set_option(tokenizer, "split_special_tokens", True)
        settle_padding(tokenizer, config, is_trained)
        with explaining(str(model)):
            length = checked_length(skeleton(config, allow_code), tokenizer, max_length)
        labels = _labels(config)
        # A classifier of the user's own class has a head too, and only its labels show it.
        has_classes = len(labels) > 1 and (is_trained or not are_numbers(labels))
        return cls(
            source,
            config,
            tokenizer,
            tuple(trained_fields or ROLES[: len(examples.fields)]),
            length,
            format_1_length(config, tokenizer, max_length),
            allow_code,
            trained_labels=labels if has_classes else (),
            needs_head=is_trained,
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return _labels(self.config)

    @property
    def has_trained_head(self) -> bool:
        return has_trained_head(self.config)

    @property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    @property
    def trained_outputs(self) -> Outputs:
        """For each label, the output of the source's head that it starts from."""
        outputs = outputs_by_name(self.trained_labels, self.labels)
        is_unknown = set(outputs) == {None} and len(self.trained_labels) == len(self.labels)
        if is_unknown and (are_numbers(self.trained_labels) or are_numbers(self.labels)):
            return tuple(range(len(self.labels)))
        return outputs

    @property
    def keeps_head(self) -> bool:
        """Whether the source is a classifier for these very labels, by their names."""
        outputs = outputs_by_name(self.trained_labels, self.labels)
        return set(outputs) == set(range(len(self.trained_labels)))

    def check_classifier(self) -> None:
        """Refuses a model whose outputs are not the logits of classes that exclude each other."""
        kind = self.config.problem_type
        if not self.has_trained_head:
            problem = "has no trained classification head"
        elif kind == "multi_label_classification":
            problem = "is a multi-label model, whose classes do not exclude each other"
        elif len(self.labels) == 1:
            problem = "has one output, a score or a single logit, and not one for each class"
        elif kind == "regression":
            problem = "is a regression model"
        else:
            return
        raise InputError(f"{self.source} {problem}. Train it on your classes first, with `simreg train`.")

    def with_class_names(self, setting: ClassNames) -> Self:
        """`setting` is a data source's `labels`, which says what LABEL_0, LABEL_1, ... stand for."""
        if (labels := named(self.trained_labels, setting)) == self.trained_labels:
            return self
        say_once(f"{self.source}: {_pairs(self.trained_labels, labels)}, as `labels` says")
        return replace(self, config=_with_labels(self.config, labels), trained_labels=labels)

    def for_training(self, labels: Sequence[str], fields: Sequence[Role]) -> Self:
        config = _with_labels(self.config, labels)
        config.problem_type = "single_label_classification"
        # So that a claim-only model is later shown the claim alone, and a pair model is not shown one text.
        config.simreg_fields = list(fields)
        return replace(self, config=config, fields=tuple(fields), needs_head=False)

    def describe_head(self) -> str | None:
        """What becomes of a trained head whose classes are not the labels."""
        if not self.trained_labels or self.keeps_head:
            return None
        if (
            set(outputs_by_name(self.trained_labels, self.labels)) == {None}
            and None not in self.trained_outputs
        ):
            return (
                f"warning: {self.source} and the training set name their classes differently, so they are "
                f"paired in order: {_pairs(self.trained_labels, self.labels)}. To pair them otherwise, name "
                "the classes 0, 1, ... with data.train.labels."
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
        return replace(self, tokenizer=with_separator(self.tokenizer))

    def with_lora(self, settings: Lora | None) -> Self:
        if settings is not None:
            if self.source is None:
                raise InputError("lora adapts a pretrained model. Set `model` to a Hub name or a folder.")
            lora.check_settings(skeleton(self.config, self.allow_code), settings, self.source)
        return replace(self, lora=settings)

    def sharing_tokens_with(self, other: "TransformerLearner") -> Self:
        """Where the two read alike, a data set is then tokenized once for both."""
        return replace(self, _feeds=other._feeds)

    def reads_like(self, other: object) -> bool:
        return isinstance(other, TransformerLearner) and self._reading == other._reading

    def identity(self) -> Any:
        """Reads the starting weights, so a model that cannot be loaded is refused here."""
        weights = self.source and self._checkpoint(self.source).digests(needs_head=self.needs_head)
        tokenization = [self._reading, self._tokenizer_digest]
        return [weights, self.trained_outputs, config_settings(self.config), tokenization, *self._lora_keys()]

    def format_1_identity(self) -> Any:
        folder = Path(self.source or "")
        files = sorted(folder.glob("*.safetensors")) if self.source and folder.is_dir() else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        reading = json_digest([*self._token_samples(), self.fields, self.format_1_length])
        return [self.source, stamps, self.config.to_diff_dict(), reading, *self._lora_keys()]

    def feed(self, examples: Examples) -> TokenFeed:
        if "second" in self.fields and len(examples.fields) < 2:
            raise InputError(
                f"{examples.name} has one text per row, and the model reads pairs. Name both columns with "
                "`columns: {first: A, second: B}` in a recipe, or `--first-column A --second-column B`."
            )
        pad_left = pads_left(self.config)
        key = (examples.fingerprint, self._reading, self.tokenizer.pad_token_id, pad_left)
        if key not in self._feeds:
            feed = self._feeds[key] = TokenFeed(
                examples, self.tokenizer, self.fields, self.max_length, pad_left
            )
            if feed.truncated:
                say(
                    f"{examples.name}: {feed.truncated:,} of {len(examples):,} rows "
                    f"cut to {self.max_length} tokens"
                )
        return self._feeds[key]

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
        config = copy.deepcopy(module.config)
        config.dtype = torch.float32
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.model_max_length = self.max_length
        if lora.has_adapter(module):
            lora.save_adapter(module, weights, config, folder / lora.ADAPTER)
            tokenizer.save_pretrained(folder / lora.ADAPTER)
            # Merged into the base as it is stored: the one in memory may be rounded, sharded or shared.
            with torch.random.fork_rng(devices=[]):
                module = self._checkpoint(folder / lora.ADAPTER).load(config, needs_head=True)[0]
            weights = module.state_dict()
        module.save_pretrained(folder, state_dict=weights)
        config.architectures = module.config.architectures
        config.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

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
                arrange_outputs(layer := output_layer(model, classes), layer, outputs)
        elif set(outputs) != {None}:
            trained = checkpoint.load(_with_labels(config, self.trained_labels), needs_head=False)[0]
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

    def _token_samples(self) -> list[Any]:
        sample = self.tokenizer("Is it Cased, née?", "so it is")
        return [sorted(self.tokenizer.get_vocab().items()), dict(sample)]

    @cached_property
    def _tokenizer_digest(self) -> str:
        return tokenizer_digest(self.tokenizer)

    @cached_property
    def _reading(self) -> str:
        """Equal for two learners only when they turn a text into the same tokens."""
        rules = [self.tokenizer.split_special_tokens, self.fields, self.max_length]
        return json_digest([*self._token_samples(), *rules])


def _labels(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[index]) for index in range(config.num_labels))


def _with_labels(config: Any, labels: Sequence[str]) -> Any:
    config = copy.deepcopy(config)
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    return config


def _pairs(old: Sequence[str], new: Sequence[str]) -> str:
    return ", ".join(f"{before} = {after}" for before, after in zip(old, new, strict=True))
