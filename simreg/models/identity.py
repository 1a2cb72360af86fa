"""Digests of what decides a model's training, whatever its files are called and wherever they lie."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# These say how a model was stored, and not what it computes.
_STORAGE_KEYS = {
    "_name_or_path",
    "architectures",
    "dtype",
    "torch_dtype",
    "transformers_version",
    "transformers_weights",
    "use_cache",
}
_TOKENIZER_RULES = ("normalizer", "pre_tokenizer", "model", "post_processor")


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def config_settings(config: Any) -> dict[str, Any]:
    """Only what differs from the defaults, so that a key which a later Transformers adds changes nothing."""
    try:
        defaults = json.loads(type(config)().to_json_string(use_diff=False))
    except (TypeError, ValueError):
        # Some composite configs cannot be made without their parts.
        defaults = {}
    stated = json.loads(config.to_json_string(use_diff=False))
    return _beyond(stated, defaults) | {"model_type": config.model_type}


def _beyond(stated: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    settings = {}
    for key in stated.keys() - _STORAGE_KEYS:
        value, default = stated[key], defaults.get(key)
        if isinstance(value, dict) and "model_type" in value:
            settings[key] = _beyond(value, default or {})
        elif value != default:
            settings[key] = value
    return dict(sorted(settings.items()))


def tokenizer_digest(tokenizer: Any) -> str:
    """The rules that a vocabulary and a sample do not show, such as the order of merges."""
    backend = json.loads(tokenizer.backend_tokenizer.to_str()) if tokenizer.is_fast else {}
    return json_digest([tokenizer.truncation_side, *(backend.get(part) for part in _TOKENIZER_RULES)])


def file_stamps(source: str) -> tuple[tuple[str, int, int, int], ...]:
    """Changes whenever a file of the folder is written. Empty for a name on the Hub."""
    files = sorted(Path(source).resolve().glob("*")) if Path(source).is_dir() else []
    statuses = {str(file): file.stat() for file in files if file.is_file()}
    return tuple((name, each.st_ino, each.st_size, each.st_ctime_ns) for name, each in statuses.items())
