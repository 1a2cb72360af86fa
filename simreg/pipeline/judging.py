"""A run's verdict, from the logits that its folder holds. It runs no model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simreg.data.examples import Examples
from simreg.data.labels import match_labels
from simreg.errors import InputError
from simreg.recipes.schema import development_set
from simreg.stages.task import Data
from simreg.storage.files import read_json
from simreg.storage.layout import CURVE_FILE, logits_file, stage_folder
from simreg.verdict.bootstrap import Answers
from simreg.verdict.finding import measure
from simreg.verdict.rule import Verdict


def judge(
    folder: Path,
    recipe: Mapping[str, Any],
    data: Data,
    labels: Sequence[str],
    conflicting: Mapping[str, np.ndarray],
    warnings: Sequence[str] = (),
) -> Verdict:
    sets = {
        name: Answers.of(
            stored_logits(folder, "baseline", examples),
            stored_logits(folder, "main", examples),
            match_labels(examples, labels),
        )
        for name, examples in data.evals.items()
    }
    findings = {
        name: replace(
            measure(name, sets, conflicting.get(name), data.counterparts.get(name)),
            is_training_set=data.evals[name].fingerprint == (data.clean_train or data.train).fingerprint,
        )
        for name in recipe["data"]["eval"]
    }
    share = read_json(folder / CURVE_FILE)["share"] if (folder / CURVE_FILE).is_file() else None
    return Verdict(
        development_set(findings), findings, recipe.get("max_loss"), recipe["method"], warnings, share
    )


def stored_logits(folder: Path, stage: str, examples: Examples) -> np.ndarray:
    """What the stage gave on an evaluation set when the run was scored."""
    model = stage_folder(folder, stage)
    if not (file := logits_file(model, examples.fingerprint)).is_file():
        raise InputError(f"The predictions of {model} on {examples.name} are gone from {file.parent}.")
    return np.load(file)
