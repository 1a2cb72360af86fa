"""Where a model's files are, and where they came from: a folder, or a name and a revision on the Hub."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import yaml
from huggingface_hub import metadata_load, snapshot_download, try_to_load_from_cache
from transformers.utils import cached_file

from simreg.errors import InputError

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.codes", "*.jinja", "*.md", "*.safetensors"]
_CODE = ["*.py", "pytorch_model*.bin", "adapter_model.bin"]
# As the Hub's cache names its folders.
_SNAPSHOT = re.compile(r"models--([^/]+)/snapshots/([0-9a-f]{40})$")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMIT, _LICENCE_NAME = re.compile(r"[0-9a-f]{40}"), re.compile(r"\w[\w .+-]*")
_LICENCE = {
    "license": _LICENCE_NAME,
    "license_name": _LICENCE_NAME,
    "license_link": re.compile(r"https?://\S+"),
}


class Origin(NamedTuple):
    """What may be published of a model's source. A folder has no name, unless its card gives one."""

    name: str | None = None
    revision: str | None = None
    # The keys of a card that state it.
    licence: Mapping[str, Any] = MappingProxyType({})


def located(model: str, allow_code: bool) -> str:
    """`NAME@REVISION` becomes the folder that holds that revision. Any other name stays a name."""
    name, _, revision = model.partition("@")
    path = Path(model).expanduser()
    if path.exists() or not (revision and _HUB_NAME.fullmatch(name)):
        return str(path) if model.startswith("~") else model
    try:
        patterns = _SMALL_FILES + _CODE if allow_code else _SMALL_FILES
        return snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns="*/*")
    except (OSError, ValueError) as error:
        raise InputError(explain_loading(model, error)) from None


def pinned(model: str, revisions: dict[str, str]) -> str:
    """At the revision that a run has recorded. For a new model, it records the present one."""
    if Path(model).expanduser().exists() or "@" in model or (found := _snapshot(model)) is None:
        return model
    recorded = revisions.setdefault(model, found[2])
    return model if recorded == found[2] else f"{model}@{recorded}"


def origin_of(source: str) -> Origin:
    card: dict = {}
    file = file_of(source, "README.md")
    if file:
        with suppress(ValueError, yaml.YAMLError):
            card = metadata_load(file) or {}

    def stated(key: str, form: re.Pattern) -> Any:
        """A value, or a list of them, all of that form."""
        values = value if isinstance(value := card.get(key), list) else [value]
        return value if all(isinstance(each, str) and form.fullmatch(each) for each in values) else None

    licence = {key: value for key, form in _LICENCE.items() if (value := stated(key, form))}
    found = _snapshot(source)
    if found:
        return Origin(found[1].replace("--", "/"), found[2], licence)
    name, revision = stated("base_model", _HUB_NAME), stated("base_model_revision", _COMMIT)
    name = name[0] if isinstance(name, list) and len(name) == 1 else name
    # Transformers' own cards may give a base model's folder, which from elsewhere looks like a name.
    is_on_hub = isinstance(name, str) and (revision or _is_cached(name)) and not Path(name).exists()
    return Origin(name, revision, licence) if is_on_hub else Origin(licence=licence)


def _is_cached(name: str) -> bool:
    with suppress(ValueError):
        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    return False


def file_of(source: str, name: str) -> str | None:
    if Path(source).exists():
        file = Path(source, name)
        return str(file) if file.is_file() else None
    return _file_on_hub(source, name)


def explain_loading(source: str, error: Exception) -> str:
    cause = str(error).strip().splitlines()[0]
    if "gated repo" in str(error):
        return (
            f"The model {source} is gated. Ask for access at "
            f"https://huggingface.co/{source.partition('@')[0]}, and then log in with `hf auth login`, "
            "or set HF_TOKEN."
        )
    if "trust_remote_code" in str(error) or "model.safetensors" in cause:
        advice = "Custom code and pickled weights can run anything; if you trust them, pass --allow-code."
    else:
        advice = "Check the name and the network, or give a folder that holds the whole model."
    return f"Cannot load the model {source}: {cause} {advice}"


def _snapshot(source: str) -> re.Match | None:
    file = file_of(source, "config.json") or file_of(source, "adapter_config.json")
    return _SNAPSHOT.search(Path(file).parent.as_posix()) if file else None


@cache
def _file_on_hub(source: str, name: str) -> str | None:
    try:
        return cached_file(source, name)
    except (OSError, ValueError):
        # Whoever reads the config next says what is wrong with the name.
        return None
