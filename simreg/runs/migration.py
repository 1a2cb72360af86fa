"""Runs of formats 1 to 4, brought up to date in memory on opening. Nothing else knows those formats.

Opening changes no file. A stopped run becomes one of today's format when it goes on.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

from simreg.bias.base import EDIT_KINDS
from simreg.bias.probabilities import read_probabilities
from simreg.bias.trained import TrainedBias
from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.data.names import is_integer
from simreg.data.reader import read_examples
from simreg.data.selection import EVERY_ROW
from simreg.data.source import Holdout
from simreg.data.words import text_hashes
from simreg.methods.auto import Auto
from simreg.methods.similarity import SimReg
from simreg.runs.recipes.inputs import fit_to_judge
from simreg.runs.recipes.load import validate_recipe
from simreg.runs.recipes.schema import Recipe
from simreg.support.storage.files import read_json
from simreg.support.storage.layout import (
    CANDIDATES,
    COMPARISON_FILES,
    CURVE_FILE,
    FORMAT,
    MODEL,
    NOTES,
    REPORT_FILE,
    RUN_FILE,
    STAGE_FILE,
    UNBLENDED,
    WORK,
)
from simreg.training.stages.task import Data
from simreg.verdict.estimate import Z_95
from simreg.verdict.goal import HARMS
from simreg.verdict.parts import Part
from simreg.verdict.trades import Trade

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
    # Before format 3 a model's digest followed other rules, and before format 5 other copies were trained on.
    stale = (
        ["stage"] if began < 3 else ["main stage", "unblended stage"] if _kind(record) in EDIT_KINDS else []
    )
    inputs = {name: each for name, each in record["inputs"].items() if not any(x in name for x in stale)}
    added = {"default_precision": "fp32", "revisions": {}, "filled": None, "adopted": {}, "began": began}
    return added | {"began_alone": False} | dict(record) | {"inputs": inputs}


def _has_former_layout(record: Mapping[str, Any]) -> bool:
    """Such a run has its main model in model/, no list of its files, and has scored every row of its sets."""
    return record["format"] < 4


def folder_of(stage: str, record: Mapping[str, Any]) -> str:
    return MODEL if stage == "main" and _has_former_layout(record) else stage


def has_made_sets(record: Mapping[str, Any]) -> bool:
    """Whether the run was also scored on rows with two nouns exchanged."""
    return _kind(record) == "lexical-overlap" and not _has_former_layout(record)


def as_judged(data: Data, tidy: Data, record: Mapping[str, Any]) -> Data:
    """Format 4 took a row for a training row if it had the same words, whatever its punctuation."""
    if _has_former_layout(record):
        return tidy

    def unseen(examples: Examples, train: Examples) -> np.ndarray:
        own, trained = (
            np.add.reduce([text_hashes(each.texts_of(role), seed) for seed, role in enumerate(each.roles)])
            for each in (examples, train)
        )
        return examples.unseen() & ~np.isin(own, trained)

    return fit_to_judge(data, unseen) if record["format"] < 5 else fit_to_judge(data)


def further_sheets(sheet: Path, record: Mapping[str, Any] | None) -> list[Path]:
    """Format 4 wrote a new file for each further round of labels."""
    numbered = (each for each in sheet.parent.glob("*.csv") if re.fullmatch(rf"{sheet.stem}-\d+", each.stem))
    return sorted(numbered) if record and record["began"] < 5 else []


def upgraded_verdict(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Before format 4, model/ held the repaired model whatever the outcome."""
    added = dict.fromkeys(("rejected", "method", "to_label", "threshold")) | {
        "candidates": [],
        "at_rate": False,
    }
    verdict: dict[str, Any] = added | {"accepted": not stored.get("rejected")} | dict(stored)
    return verdict | {
        "candidates": [{"reason": None} | each for each in verdict["candidates"]],
        "findings": {name: _with_parts(each) for name, each in verdict["findings"].items()},
        "rejected": verdict["rejected"] and _with_parts(verdict["rejected"]),
    }


def _with_parts(finding: Mapping[str, Any]) -> dict[str, Any]:
    """Its groups become its parts. An interval of theirs tells how many answers changed."""
    parts = []
    for name, each in {} if finding.get("best_case") else finding.get("groups", {}).items():
        label, _, texts = (name, "", "") if finding.get("groups_are_classes") else name.partition(", ")
        rows, net = each["rows"], round(each["points"] * each["rows"] / 100)
        variance = ((each["high"] - each["low"]) / 200 / Z_95) ** 2
        changed = max(round(variance * (rows + 2) ** 2 + net**2 / (rows + 2) - 2), abs(net))
        fixed, is_labelled = (changed + net) // 2, each["before"] is not None
        right = round(each["before"] * rows / 100) if is_labelled else rows - fixed
        price = Trade("price", right / rows / 2) if finding["metric"] in HARMS else None
        counts = rows, right, fixed, fixed - net, None if is_labelled else 0
        parts.append(asdict(Part("", label, texts, False, *counts, trade=price)))
    return {"parts": parts} | dict(finding)


def unlisted_comparison_files(folder: Path) -> list[str]:
    """For a comparison that has runs and no list of its own files."""
    return [*COMPARISON_FILES, REPORT_FILE] if any(folder.glob(f"*/seed-*/{RUN_FILE}")) else []


def unlisted_files(folder: Path, record: Mapping[str, Any], stage_names: Collection[str] = ()) -> list[str]:
    """Of a format that kept no list, by the names that it wrote. `stage_names` adds a plug-in's."""
    if not _has_former_layout(record):
        return []
    files = [folder / name for name in _ROOT_FILES]
    for stage in _stages(folder, stage_names):
        listed = read_json(stage / NOTES / STAGE_FILE).get("files", ())
        for file in stage.rglob("*"):
            inner = file.relative_to(stage)
            is_usual = {*inner.parts[:-1]} <= _STAGE_PARTS and any(
                fnmatch(file.name, x) for x in _STAGE_FILES
            )
            if is_usual or inner.as_posix() in listed:
                files.append(file)
    for work in (f"{WORK}/*-{'[0-9a-f]' * 12}", f"{CANDIDATES}/*/{WORK}/*"):
        files += [file for pattern in _CHECKPOINT_FILES for file in folder.glob(f"{work}/{pattern}")]
    return [each.relative_to(folder).as_posix() for each in files if each.is_file()]


def adopted_stages(folder: Path, record: Mapping[str, Any], stage_names: Collection[str]) -> dict[str, str]:
    """For each stage, the folder in which it lies finished. Its key may not be the one that it has today."""
    if record["format"] == FORMAT:
        return record["adopted"]
    names = [each.relative_to(folder).as_posix() for each in _stages(folder, [*stage_names, "main"])]
    if not _has_former_layout(record):
        # The run's own main/ may be a blend, or become one.
        return record["adopted"] | {name: name for name in names if name != "main"}
    if _kind(record) == "swaps":
        return {}
    # With a curve, model/ is a blend.
    whole = [UNBLENDED] if (folder / CURVE_FILE).exists() else [UNBLENDED, MODEL]
    trained = [name for name in whole if name in names][:1]
    adopted = {re.sub(rf"/{MODEL}$", "/main", name): name for name in names if name != MODEL}
    return adopted | {stage: name for name in trained for stage in ("main", UNBLENDED)}


def outdated_files(record: Mapping[str, Any]) -> list[str]:
    """A choice by an earlier rule, and checkpoints of another kind."""
    return [name for name, since in ((CURVE_FILE, 5), (WORK, 3)) if record["format"] < since]


def as_begun(recipe: Recipe, record: Mapping[str, Any], allow_code: bool) -> Recipe:
    """With the defaults under which the stored run began, where the recipe leaves them to us."""
    method, stored, began = recipe.method, record["recipe"], record["began"]
    if began < 5 and "deepspeed" not in recipe.model_fields_set and stored["deepspeed"] == "zero2":
        # The shipped recipes had it.
        recipe = recipe.model_copy(update={"deepspeed": "zero2"})
    if began < 5 and isinstance(recipe.bias, TrainedBias):
        # A bias model took every row, and all of its epochs.
        bias = recipe.bias.model_copy(update={"train": {"patience": None} | recipe.bias.train})
        recipe = recipe.model_copy(update={"bias": bias})
    if began > 3 or stored["method"]["name"] != method.name:
        return with_rows_as_begun(recipe, record)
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
    """Format 1 took no notice of a `split` column, and up to format 4 a scale from -2 lost its -1."""
    if record["began"] == FORMAT:
        return recipe
    source = recipe.data.train
    if record["began"] == 1 and not source.split and read_examples(source, default_split="train").splits:
        whole = source.model_copy(update={"split": EVERY_ROW})
        source = whole if read_examples(whole).fingerprint == record["inputs"]["data.train"] else source

    def without_minus_one(each: Any, split: str | None = None) -> Any:
        if isinstance(each, Holdout) or each.labels:
            return each
        names = read_examples(each, default_split=split, need_labels=not recipe.trains_edits).label_names
        is_scale = "-1" in names[1:] and all(map(is_integer, names))
        return each.model_copy(update={"labels": [x for x in names if x != "-1"]}) if is_scale else each

    evals = {name: without_minus_one(each) for name, each in recipe.data.eval.items()}
    data = recipe.data.model_copy(update={"train": without_minus_one(source, "train"), "eval": evals})
    return recipe.model_copy(update={"data": data})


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


def _kind(record: Mapping[str, Any]) -> str | None:
    return (record["recipe"]["bias"] or {}).get("kind")


def _dump(methods: Collection[Any]) -> list[dict[str, Any]]:
    return [each.model_dump(mode="json") for each in methods]
