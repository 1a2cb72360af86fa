"""A model's config and tokenizer, saved so that they open wherever those of its source did.

Transformers 5 writes both in forms that version 4 misreads, so the source's own files are carried over, with
only the settings that training changed.
"""

import json
import shutil
from inspect import signature
from pathlib import Path
from typing import Any

from transformers.utils.hub import CHAT_TEMPLATE_DIR, CHAT_TEMPLATE_FILE

from simreg.models.hub import file_of
from simreg.models.pretrained import Checkpoint
from simreg.support.storage.files import read_json, write_json

_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER_FILES = (_TOKENIZER_CONFIG, "tokenizer.json", "special_tokens_map.json", "added_tokens.json")
_PRIVATE_KEYS = ("_name_or_path", "name_or_path", "_commit_hash")


def save_config(config: Any, source: Checkpoint | None, folder: Path) -> None:
    # With the labels, which Transformers leaves out where they are its LABEL_0 and LABEL_1.
    settings = _settings(config) | {"id2label": config.id2label}
    if source and (file := file_of(source.source, "config.json")):
        stated, loaded = read_json(Path(file)), _settings(source.config_in(source.source))
        changed = {key: value for key, value in settings.items() if loaded.get(key) != value}
        older = {"torch_dtype": "float32", "_num_labels": config.num_labels, "num_labels": config.num_labels}
        settings = stated | changed | {key: value for key, value in older.items() if key in stated}
        settings["label2id"] = config.label2id
    write_json(
        folder / "config.json", {key: each for key, each in settings.items() if key not in _PRIVATE_KEYS}
    )


def _settings(config: Any) -> dict[str, Any]:
    return json.loads(config.to_json_string())


def carry_tokenizer(tokenizer: Any, source: Checkpoint, changes: dict[str, Any], folder: Path) -> None:
    named = tokenizer.chat_template if isinstance(tokenizer.chat_template, dict) else {}
    templates = [CHAT_TEMPLATE_FILE, *(f"{CHAT_TEMPLATE_DIR}/{Path(name).name}.jinja" for name in named)]
    for name in {*tokenizer.vocab_files_names.values(), *_TOKENIZER_FILES, *templates}:
        file = source.tokenizer_file(name)
        if file:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, folder / name)
    if changes:
        _change_tokenizer_config(folder, changes)


def write_tokenizer(tokenizer: Any, model: Any, folder: Path) -> None:
    """For one that we built. Version 4 knows the general class by another name, and gives it other inputs."""
    tokenizer.save_pretrained(folder)
    general = {"tokenizer_class": "PreTrainedTokenizerFast"}
    is_general = type(tokenizer).__name__ in ("TokenizersBackend", "PreTrainedTokenizerFast")
    # Version 5 passes over an input that the model has no use for, where version 4 fails.
    has_types = "token_type_ids" in signature(model.forward).parameters or hasattr(
        model.config, "type_vocab_size"
    )
    inputs = [name for name in tokenizer.model_input_names if has_types or name != "token_type_ids"]
    _change_tokenizer_config(folder, {"model_input_names": inputs, **(general if is_general else {})})


def _change_tokenizer_config(folder: Path, changes: dict[str, Any]) -> None:
    file = folder / _TOKENIZER_CONFIG
    settings = (read_json(file) if file.exists() else {}) | changes
    write_json(file, {key: value for key, value in settings.items() if key not in _PRIVATE_KEYS})
