"""A checkpoint's config, tokenizer and weights. They load whole, or an error says what is wrong."""

import copy
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from simreg.errors import InputError
from simreg.models.adapter import Adapter, embeddings_name
from simreg.models.head import has_trained_head, is_in_head
from simreg.models.hub import explain_loading, file_of
from simreg.models.identity import file_stamps, weights_digest
from simreg.support.console import say_once
from simreg.support.storage.layout import SUBTRACT_FILE

_OTHER_TASKS = re.compile("For(TokenClassification|MultipleChoice|QuestionAnswering)")
_UNREAD = re.compile(r"(^|\.)(pooler\.dense|cls|lm_head|vocab_\w+|\w*predictions)\.")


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
            names = {*tokenizer.vocab_files_names.values()}
            if names and not any(map(self.tokenizer_file, {*names, "tokenizer.json"})):
                raise InputError(
                    f"{self.source} has no tokenizer files. Save them with tokenizer.save_pretrained(FOLDER)."
                )
        self._check_own_code(config)
        is_other_task = any(_OTHER_TASKS.search(name) for name in config.architectures or ())
        if not (has_trained_head(config) or is_other_task) and not self._seen(needs_head=False)[1]:
            # Its weights say that it is a classifier, whatever it is called.
            config.architectures = [type(skeleton(config, self.allow_code)).__name__]
        return config, tokenizer

    def tokenizer_file(self, name: str) -> str | None:
        adapter = Adapter.find(self.source, self.allow_code)
        if adapter and adapter.base != self.source and not adapter.has_tokenizer():
            return self._base(adapter).tokenizer_file(name)
        return file_of(self.source, name)

    def _check_own_code(self, config: Any) -> None:
        """Transformers would put its own classifier of that family in the place of the model's."""
        own = getattr(config, "auto_map", {}).get("AutoModelForSequenceClassification")
        if own and not self.allow_code:
            raise InputError(
                f"{self.source} is computed by its own code, {own}. If you trust that, pass --allow-code."
            )
        for name in () if own else config.architectures or ():
            if hasattr(transformers, name) or name.startswith("Auto"):
                continue
            stock = type(skeleton(config, self.allow_code)).__name__
            if "pool" in name.lower():
                raise InputError(
                    f"{self.source} was saved by {name}, whose pooling is not in the folder. If {stock} "
                    "computes the same, write that under `architectures` in its config.json."
                )
            say_once(f"{self.source} was saved by {name}, and is read as {stock}.")

    def config(self) -> Any:
        adapter = Adapter.find(self.source, self.allow_code)
        if adapter is None:
            return self.config_in(self.source)
        file = adapter.config_file()
        config = adapter.with_head(self.config_in(file) if file else self._base(adapter).config())
        rows = adapter.embedding_rows(skeleton(config, self.allow_code))
        if rows:
            config.get_text_config().vocab_size = rows
        return config

    def load(self, config: Any, *, needs_head: bool) -> tuple[Any, frozenset[str]]:
        """The model in float32, and the names of its weights that are new. Those are all in its head."""
        with explaining(self.source):
            model, drawn, unused = self._read(config)
        lacking = {name for name in drawn if not is_in_head(model, name)}
        if lacking or (drawn and needs_head):
            raise InputError(_explain_lacking(self.source, lacking or drawn, unused))
        _check_unused(self.source, model, unused, needs_head or has_trained_head(config))
        return model, frozenset(drawn)

    def digests(self, *, needs_head: bool) -> Digests:
        """Of the weights that it holds."""
        return self._seen(needs_head=needs_head)[0]

    def _seen(self, *, needs_head: bool) -> tuple[Digests, frozenset[str]]:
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
        return _SEEN[key]

    def config_in(self, place: str) -> Any:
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
        adapter = Adapter.find(self.source, self.allow_code)
        if adapter is not None:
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
        raise InputError(explain_loading(source, error)) from None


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
    others = sorted(other for other in unused if other.endswith(name.partition(".")[2]))
    if others:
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


def _check_unused(source: str, model: Any, unused: set[str], is_classifier: bool) -> None:
    """The head of pretraining is rightly dropped. A classifier would answer otherwise without the rest."""
    names = unused if is_classifier else _in_base_model(model, unused)
    lost = sorted(name for name in names if name.endswith("weight") and not _UNREAD.search(name))
    if lost:
        finding = (
            f"{source} holds {len(lost):,} weights for which {type(model).__name__}, with this config.json, "
            f"has no place, such as '{lost[0]}'."
        )
        if is_classifier:
            raise InputError(
                f"{finding} Without them it is another model. Correct the config or, if it has a head of its "
                "own, save its code with it and pass --allow-code."
            )
        say_once(f"{finding} Training starts without them.")
