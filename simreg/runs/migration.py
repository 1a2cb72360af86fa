"""Runs of formats 1 to 3, brought up to date in memory on opening. Nothing else knows those formats.

Opening changes no file. A stopped run becomes one of today's format when it goes on.
"""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from simreg.bias.probabilities import read_probabilities
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.data.reader import read_examples
from simreg.data.selection import EVERY_ROW
from simreg.methods.auto import Auto
from simreg.methods.similarity import SimReg
from simreg.recipes.load import validate_recipe
from simreg.recipes.schema import Recipe
from simreg.storage.files import read_json
from simreg.storage.layout import CANDIDATES, CURVE_FILE, FORMAT, MODEL, NOTES, STAGE_FILE, UNBLENDED, WORK

_ROOT_FILES = (
    *("run.json", "metrics.json", "verdict.json", "curve.json", "split.json", "conflicting.npz"),
    *("confidence.png", "report.html", "recipe.yaml"),
)
_STAGES = re.compile(r"baseline|bias(-fold-\d+)?|guide|first|unblended|model")
_STAGE_FILES = (
    *("config.json", "*_config.json", "model*.safetensors*", "adapter_model.safetensors", "tokenizer*.json"),
    *(
        "vocab.*",
        "merges.txt",
        "bpe.codes",
        "*.model",
        "special_tokens_map.json",
        "added_tokens.json",
        "*.jinja",
    ),
    *("README.md", "origin.json", "subtract.json", "stage.json", "log.jsonl", "logits-*.npy"),
)
_STAGE_PARTS = {NOTES, "adapter", "baseline", "bias", "word-vectors"}
_CHECKPOINT_FILES = ("log.jsonl", "step-*/manifest.json", "step-*/*_states.pt")
# In format 1 every variant of SimReg had these.
_FORMER_DEFAULTS = {"weight": 10.0, "tokens": "all", "layers": None}
_FORMER_CANDIDATES = {"subtract", "clean-rows", "poe", "reweight", "group-dro", "simreg"}


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    began = record["format"]
    if began == FORMAT:
        return dict(record)
    # Before format 3 a model's digest followed other rules.
    inputs = {name: each for name, each in record["inputs"].items() if began == 3 or "stage" not in name}
    added = {"default_precision": "fp32", "revisions": {}, "filled": None, "adopted": {}, "began": began}
    return added | dict(record) | {"inputs": inputs}


def is_earlier(record: Mapping[str, Any]) -> bool:
    """Such a run has its main model in model/, and has scored every row of its evaluation sets."""
    return record["format"] < FORMAT


def upgraded_verdict(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Its model/ holds the repaired model, whatever the outcome."""
    added: dict[str, Any] = {
        "rejected": None,
        "candidates": [],
        "method": None,
        "at_rate": False,
        "to_label": None,
    }
    verdict: dict[str, Any] = added | {"accepted": not stored.get("rejected")} | dict(stored)
    return verdict | {"candidates": [{"reason": None} | each for each in verdict["candidates"]]}


def written_files(folder: Path, stage_names: Collection[str] = ()) -> list[str]:
    """Those formats kept no list, so it goes by the names that they wrote. `stage_names` adds a plug-in's."""
    files = [folder / name for name in _ROOT_FILES]
    for stage in _stages(folder, stage_names):
        listed = read_json(stage / NOTES / STAGE_FILE).get("files", ())
        for file in stage.rglob("*"):
            inner = file.relative_to(stage)
            is_usual = {*inner.parts[:-1]} <= _STAGE_PARTS and any(
                fnmatch(file.name, x) for x in _STAGE_FILES
            )
            files += [file] * (is_usual or inner.as_posix() in listed)
    for work in (f"{WORK}/*-{'[0-9a-f]' * 12}", f"{CANDIDATES}/*/{WORK}/*"):
        files += [file for pattern in _CHECKPOINT_FILES for file in folder.glob(f"{work}/{pattern}")]
    return [each.relative_to(folder).as_posix() for each in files if each.is_file()]


def adopted_stages(folder: Path, record: Mapping[str, Any], stage_names: Collection[str]) -> dict[str, str]:
    """For each stage, the folder in which it lies finished. Its key may not be the one that it has today."""
    if (record["recipe"]["bias"] or {}).get("kind") == "swaps":
        return {}
    names = [each.relative_to(folder).as_posix() for each in _stages(folder, stage_names)]
    # With a curve, model/ is a blend.
    trained = [UNBLENDED] * (UNBLENDED in names) or [MODEL] * (
        MODEL in names and not (folder / CURVE_FILE).exists()
    )
    adopted = {re.sub(rf"/{MODEL}$", "/main", name): name for name in names if name != MODEL}
    return adopted | {stage: name for name in trained for stage in ("main", UNBLENDED)}


def has_usable_checkpoints(record: Mapping[str, Any]) -> bool:
    return record["format"] >= 3


def as_begun(recipe: Recipe, record: Mapping[str, Any], allow_code: bool) -> Recipe:
    """With the defaults under which the stored run began, where the recipe leaves them to us."""
    method, stored, began = recipe.method, record["recipe"], record["began"]
    if began == FORMAT or stored["method"]["name"] != method.name:
        return recipe
    then, kept = validate_recipe(stored, allow_code=allow_code).method, dict[str, Any]()
    if isinstance(method, Auto) and isinstance(then, Auto):
        usual = Auto(name=method.name, guide=method.guide).suited_to(recipe.bias)
        former = [each for each in usual.contestants if each.name in _FORMER_CANDIDATES]
        if _dump(method.contestants) == _dump(usual.contestants) and _dump(then.contestants) == _dump(former):
            kept = {"candidates": then.candidates}
    if began == 1 and isinstance(method, SimReg):
        kept = {key: value for key, value in _FORMER_DEFAULTS.items() if key not in method.model_fields_set}
        if stored["data"]["train"]["path"] == "demo:train" and (
            stored["method"]["weight"],
            method.weight,
        ) == (100, "auto"):
            # The shipped demo recipe itself had this weight.
            kept["weight"] = 100.0
    return with_rows_as_begun(recipe.model_copy(update={"method": method.model_copy(update=kept)}), record)


def with_rows_as_begun(recipe: Recipe, record: Mapping[str, Any]) -> Recipe:
    """Format 1 took no notice of a `split` column."""
    source = recipe.data.train
    if record["began"] > 1 or source.split or not read_examples(source, default_split="train").splits:
        return recipe
    whole = source.model_copy(update={"split": EVERY_ROW})
    if read_examples(whole).fingerprint != record["inputs"]["data.train"]:
        return recipe
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"train": whole})})


def conflicting_in_file(
    bias: Mapping[str, Any], name: str, examples: Examples, labels: tuple[str, ...]
) -> np.ndarray | None:
    """Format 1 did not store which rows the user's own bias probabilities get wrong."""
    if bias.get("kind") != "probabilities" or name not in bias["eval"]:
        return None
    match = match_labels(examples, labels)
    return match.predicted_ids(read_probabilities(bias["eval"][name], examples, labels)) != match.gold_ids


def _stages(folder: Path, names: Collection[str]) -> list[Path]:
    """Not the copies that a user has made of them."""
    places = (f"*/{NOTES}/{STAGE_FILE}", f"{CANDIDATES}/*/*/{NOTES}/{STAGE_FILE}")
    found = (file.parents[1] for place in places for file in sorted(folder.glob(place)))
    return [each for each in found if each.name in names or _STAGES.fullmatch(each.name)]


def _dump(methods: Collection[Any]) -> list[dict[str, Any]]:
    return [each.model_dump(mode="json") for each in methods]
