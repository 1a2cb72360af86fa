"""A checkpoint's config, tokenizer and weights. They load whole, or an error says what is wrong."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from simreg.console import say_once
from simreg.errors import InputError
from simreg.models.adapter import Adapter, embeddings_name
from simreg.models.head import has_trained_head, is_in_head
from simreg.models.identity import file_stamps, weights_digest
from simreg.storage.layout import SUBTRACT_FILE


class Digests(NamedTuple):
    base: str
    head: str


# By the stamps of a checkpoint's files, so that each is read once: its digests, and the weights it lacks.
_SEEN: dict[tuple, tuple[Digests, frozenset[str]]] = {}


@dataclass(frozen=True)
class Checkpoint:
    """A Hub name or a folder, of a whole model or of a PEFT adapter."""

    source: str
    allow_code: bool

    def open(self) -> tuple[Any, Any]:
        """Its config and its tokenizer."""
        _check_folder(self.source)
        with explaining(self.source):
            config, tokenizer = self.config(), self._tokenizer()
        if len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
            raise InputError(
                f"{self.source} has no tokenizer files. Save them with tokenizer.save_pretrained(FOLDER)."
            )
        return config, tokenizer

    def config(self) -> Any:
        if (adapter := Adapter.find(self.source, self.allow_code)) is None:
            return self._config_in(self.source)
        file = adapter.config_file()
        config = adapter.with_head(self._config_in(file) if file else self._base(adapter).config())
        if rows := adapter.embedding_rows(skeleton(config, self.allow_code)):
            config.get_text_config().vocab_size = rows
        return config

    def load(self, config: Any, *, needs_head: bool) -> tuple[Any, frozenset[str]]:
        """The model in float32, and the names of its weights that are new. Those are all in its head."""
        with explaining(self.source):
            model, drawn, unused = self._read(config)
        lacking = {name for name in drawn if not is_in_head(model, name)}
        if lacking or (drawn and needs_head):
            raise InputError(_explain_lacking(self.source, lacking or drawn, unused))
        _warn_of_unused(self.source, model, unused, needs_head or has_trained_head(config))
        return model, frozenset(drawn)

    def digests(self, *, needs_head: bool) -> Digests:
        """Of the weights that it holds."""
        key = (self._stamps(), self.allow_code)
        if key not in _SEEN or (needs_head and _SEEN[key][1]):
            with torch.random.fork_rng(devices=[]), explaining(self.source):
                model, drawn = self.load(self.config(), needs_head=needs_head)
            if drawn and has_trained_head(model.config):
                say_once(
                    f"warning: {self.source} is a classifier, but lacks '{min(drawn)}'. It is trained anew."
                )
            held = {name: tensor for name, tensor in model.state_dict().items() if name not in drawn}
            base = {
                name: held.pop(name) for name in list(held) if name.startswith(f"{model.base_model_prefix}.")
            }
            _SEEN[key] = Digests(weights_digest(base), weights_digest(held)), drawn
        return _SEEN[key][0]

    def _config_in(self, place: str) -> Any:
        config = AutoConfig.from_pretrained(place, trust_remote_code=self.allow_code)
        # Transformers writes over a `label2id` that has no `id2label` beside it.
        config.label2id = config.get_config_dict(place)[0].get("label2id") or config.label2id
        return config

    def _stamps(self) -> tuple:
        adapter = Adapter.find(self.source, self.allow_code)
        below = self._base(adapter)._stamps() if adapter and adapter.base != self.source else ()
        return (self.source, file_stamps(self.source), *below)

    def _base(self, adapter: Adapter) -> "Checkpoint":
        try:
            _check_folder(adapter.base)
        except InputError as error:
            raise InputError(f"{self.source} is an adapter, and needs its base model. {error}") from None
        return Checkpoint(adapter.base, self.allow_code)

    def _tokenizer(self) -> Any:
        adapter = Adapter.find(self.source, self.allow_code)
        if adapter is None or adapter.base == self.source:
            return AutoTokenizer.from_pretrained(self.source, trust_remote_code=self.allow_code)
        if not adapter.has_tokenizer():
            return self._base(adapter)._tokenizer()
        return AutoTokenizer.from_pretrained(
            self.source, config=self.config(), trust_remote_code=self.allow_code
        )

    def _read(self, config: Any) -> tuple[Any, set[str], set[str]]:
        """The model, the names of the weights drawn at random, and those of the weights left unread."""
        if (adapter := Adapter.find(self.source, self.allow_code)) is not None:
            with (
                _without_adapter(self.source)
                if adapter.base == self.source
                else nullcontext(adapter.base) as base
            ):
                model, drawn, unused = Checkpoint(base, self.allow_code)._read(config)
            if adapter.embedding_rows(model):
                # Those of the base may have had another size, and the adapter's take their place.
                drawn -= {f"{embeddings_name(model)}.weight"}
            model, replaced = adapter.merge_into(model)
            return model, drawn - replaced, _in_base_model(model, unused)
        with _without_conversion():
            model, report = AutoModelForSequenceClassification.from_pretrained(
                self.source,
                config=config,
                ignore_mismatched_sizes=True,
                use_safetensors=None if self.allow_code else True,
                output_loading_info=True,
                dtype=torch.float32,
                trust_remote_code=self.allow_code,
                # By default a GPU would fetch kernels from the Hub, and run them.
                use_kernels=False,
            )
        # Buffers of integers, such as positions, are computed and never learned.
        computed = {name for name, buffer in model.named_buffers() if not buffer.is_floating_point()}
        drawn = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])} - computed
        return model, drawn, set(report["unexpected_keys"])


def skeleton(config: Any, allow_code: bool) -> Any:
    """The classifier's modules and shapes, with no weights."""
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        return AutoModelForSequenceClassification.from_config(
            copy.deepcopy(config), trust_remote_code=allow_code
        )


@contextmanager
def explaining(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        if "trust_remote_code" in str(error) or "model.safetensors" in cause:
            advice = "Custom code and pickled weights can run anything; if you trust them, pass --allow-code."
        else:
            advice = "Check the name and the network, or give a folder that holds the whole model."
        raise InputError(f"Cannot load the model {source}: {cause} {advice}") from None


def _check_folder(source: str) -> None:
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


@contextmanager
def _without_conversion() -> Iterator[None]:
    """For pickled weights Transformers would have the Hub open a pull request, and then load that."""
    switch = "DISABLE_SAFETENSORS_CONVERSION"
    before, os.environ[switch] = os.environ.get(switch), "1"
    try:
        yield
    finally:
        del os.environ[switch]
        os.environ.update({} if before is None else {switch: before})


@contextmanager
def _without_adapter(folder: str) -> Iterator[str]:
    """Transformers applies an adapter that lies beside the weights, and then reports on the adapter alone."""
    with TemporaryDirectory() as view:
        for file in Path(folder).resolve().iterdir():
            if not file.name.startswith("adapter_"):
                Path(view, file.name).symlink_to(file)
        yield view


def _explain_lacking(source: str, lacking: set[str], unused: set[str]) -> str:
    name = min(lacking)
    advice = "Save the whole model again with save_pretrained."
    if others := sorted(other for other in unused if other.endswith(name.partition(".")[2])):
        advice = (
            f"It has weights under other names, such as '{others[0]}'. If the model was compiled or wrapped, "
            "save the model inside."
        )
    return (
        f"{source} lacks {len(lacking):,} of the weights that its config.json calls for, such as '{name}', "
        f"or has them in another shape. They would be random. {advice}"
    )


def _in_base_model(model: Any, names: set[str]) -> set[str]:
    parts = tuple(f"{name}." for name, _ in model.base_model.named_children())
    return {name for name in names if name.removeprefix(f"{model.base_model_prefix}.").startswith(parts)}


def _warn_of_unused(source: str, model: Any, unused: set[str], is_classifier: bool) -> None:
    """A pretrained model's own head is rightly dropped. Its layers are not, nor any part of a classifier."""
    names = unused if is_classifier else _in_base_model(model, unused)
    lost = sorted(name for name in names if name.endswith("weight") and "pooler." not in name)
    if lost:
        say_once(
            f"warning: {source} holds {len(lost):,} weights for which {type(model).__name__}, with this "
            f"config.json, has no place, such as '{lost[0]}'. They are left out."
        )
