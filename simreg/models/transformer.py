"""Any Transformers sequence classifier, as a learner."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from simreg.console import say
from simreg.data.examples import ROLES, Examples, Role
from simreg.errors import InputError
from simreg.models.identity import config_settings, file_stamps, json_digest, tokenizer_digest, weights_digest
from simreg.models.new_model import new_config, new_tokenizer
from simreg.models.tokens import TokenFeed
from simreg.settings import NewModel
from simreg.storage.layout import SUBTRACT_FILE

_UNSTATED_LENGTH = 100_000
_DEFAULT_LENGTH = 512
# Of starting weights, so that each source is read once.
_DIGESTS: dict[tuple, str] = {}


@dataclass(frozen=True)
class TransformerLearner:
    # A name or folder. None draws the weights at random.
    source: str | None
    config: Any
    tokenizer: Any
    fields: tuple[Role, ...]
    max_length: int
    allow_code: bool = False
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
            config, tokenizer = _open_pretrained(source, allow_code)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        config.pad_token_id = tokenizer.pad_token_id
        length = _checked_length(config, tokenizer, max_length)
        trained_fields = getattr(config, "simreg_fields", None)
        fields = tuple(trained_fields or ROLES[: len(examples.fields)])
        return cls(source, config, tokenizer, fields, length, allow_code)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(str(self.config.id2label[index]) for index in range(self.config.num_labels))

    @property
    def has_trained_head(self) -> bool:
        return any("SequenceClassification" in name for name in self.config.architectures or [])

    @property
    def depth(self) -> int:
        return self.config.get_text_config().num_hidden_layers

    def for_training(self, labels: Sequence[str], fields: Sequence[Role]) -> Self:
        config = copy.deepcopy(self.config)
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        config.problem_type = "single_label_classification"
        # So that a claim-only model is later shown the claim alone, and a pair model is not shown one text.
        config.simreg_fields = list(fields)
        return replace(self, config=config, fields=tuple(fields))

    def sharing_tokens_with(self, other: "TransformerLearner") -> Self:
        """Where the two read alike, a data set is then tokenized once for both."""
        return replace(self, _feeds=other._feeds)

    def reads_like(self, other: object) -> bool:
        return isinstance(other, TransformerLearner) and self._reading == other._reading

    def identity(self) -> Any:
        """Reads the starting weights, so a model that cannot be loaded is refused here."""
        tokenization = [self._reading, self._tokenizer_digest]
        return [self._starting_weights(), config_settings(self.config), tokenization]

    def format_1_identity(self) -> Any:
        folder = Path(self.source or "")
        files = sorted(folder.glob("*.safetensors")) if self.source and folder.is_dir() else []
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return [self.source, stamps, self.config.to_diff_dict(), self._reading]

    def feed(self, examples: Examples) -> TokenFeed:
        if "second" in self.fields and len(examples.fields) < 2:
            raise InputError(
                f"{examples.name} has one text per row, and the model reads pairs. Name both columns with "
                "`columns: {first: A, second: B}` in a recipe, or `--first-column A --second-column B`."
            )
        # Models that classify from their last position need the padding out of the way.
        pad_left = getattr(self.config, "summary_type", None) == "last"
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
        source = str(start) if start else self.source
        if source is None:
            return AutoModelForSequenceClassification.from_config(
                config, dtype=torch.float32, trust_remote_code=self.allow_code
            )
        return self._load(source, config)[0]

    def save(self, module: Any, weights: dict[str, Tensor], folder: Path) -> None:
        module.save_pretrained(folder, state_dict=weights)
        # The module may have trained in half precision; the weights that we write are float32.
        config = copy.deepcopy(module.config)
        config.dtype = torch.float32
        config.save_pretrained(folder)
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.model_max_length = self.max_length
        tokenizer.save_pretrained(folder)

    def _load(self, source: str, config: Any) -> tuple[nn.Module, set[str]]:
        """The model, and the names of the weights that were drawn at random."""
        with _explaining(source):
            model, report = AutoModelForSequenceClassification.from_pretrained(
                source,
                config=config,
                ignore_mismatched_sizes=True,
                use_safetensors=None if self.allow_code else True,
                output_loading_info=True,
                dtype=torch.float32,
                trust_remote_code=self.allow_code,
            )
        return model, {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}

    def _starting_weights(self) -> str | None:
        if self.source is None:
            return None
        key = (self.source, file_stamps(self.source), len(self.labels), self.allow_code)
        if key not in _DIGESTS:
            with torch.random.fork_rng(devices=[]):
                model, drawn = self._load(self.source, self.config)
            _DIGESTS[key] = weights_digest({k: v for k, v in model.state_dict().items() if k not in drawn})
        return _DIGESTS[key]

    @cached_property
    def _tokenizer_digest(self) -> str:
        return tokenizer_digest(self.tokenizer)

    @cached_property
    def _reading(self) -> str:
        """Equal for two learners only when they turn a text into the same tokens."""
        sample = self.tokenizer("Is it Cased, née?", "so it is")
        rules = [sorted(self.tokenizer.get_vocab().items()), dict(sample), self.fields, self.max_length]
        return json_digest(rules)


def _open_pretrained(source: str, allow_code: bool) -> tuple[Any, Any]:
    folder = Path(source)
    if (folder / SUBTRACT_FILE).is_file():
        raise InputError(
            f"{source} comes from method.name: subtract, and holds two models, where one is needed. "
            f"`simreg predict` and `simreg evaluate` take it whole; its parts are the folders inside it."
        )
    is_run = any((folder / "model" / name).is_file() for name in ("config.json", SUBTRACT_FILE))
    if is_run and not (folder / "config.json").is_file():
        raise InputError(f"{source} is a run's folder. Its model is {folder / 'model'}.")
    if not folder.exists() and (source.startswith((".", "/")) or source.count("/") > 1):
        raise InputError(f"The model folder {source} does not exist.")
    with _explaining(source):
        config = AutoConfig.from_pretrained(source, trust_remote_code=allow_code)
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=allow_code)
    if len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
        raise InputError(
            f"{source} has no tokenizer files. Save them with tokenizer.save_pretrained(FOLDER)."
        )
    return config, tokenizer


def _checked_length(config: Any, tokenizer: Any, wanted: int | None) -> int:
    positions = getattr(config, "max_position_embeddings", None) or 0
    stated = [n for n in (tokenizer.model_max_length, positions) if 0 < n < _UNSTATED_LENGTH]
    if wanted is None:
        return min(stated, default=_DEFAULT_LENGTH)
    # RoBERTa reserves two of its positions; a tokenizer's own figure may be an earlier run's choice.
    limit = positions - 2 * ("roberta" in config.model_type)
    if 0 < limit < wanted:
        raise InputError(f"data.max_length is {wanted}, but the model reads at most {limit} tokens.")
    return wanted


@contextmanager
def _explaining(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if "trust_remote_code" in str(error) or "model.safetensors" in cause:
            advice = "Custom code and pickled weights can run anything; if you trust them, pass --allow-code."
        else:
            advice = "Check the name and the network, or give a folder that holds the whole model."
        raise InputError(f"Cannot load the model {source}: {cause} {advice}") from None
