"""A training recipe for a shortcut that the audit found."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from simreg.audit.findings import Findings
from simreg.audit.results import OVERLAP
from simreg.audit.verdict import seen_in_words, sees
from simreg.data.source import DataSource
from simreg.verdict.rule import USUAL_MAX_LOSS


def bias_section(findings: Findings, model: str) -> dict[str, Any]:
    """The trainer's bias model for the shortcut that the audit's `model` found."""
    if sees(findings, model) == OVERLAP:
        return {"kind": "lexical-overlap"}
    return {"kind": "partial-input", "field": seen_in_words(findings, model), "threshold": 0.8}


def recipe_text(
    bias: dict[str, Any], train: DataSource, evals: Sequence[DataSource], model: str, lr: float, run_name: str
) -> str:
    """A recipe needs an evaluation set, so without one it scores the training rows."""
    scored = dict(zip(short_names(evals), evals, strict=True)) or {"train": train}
    data = {
        "train": _as_written(train),
        "eval": {name: _as_written(source) for name, source in scored.items()},
    }
    recipe = {
        "model": model,
        "data": data,
        "bias": bias,
        "method": {"name": "simreg", "target": "representations", "direction": "toward", "weight": "auto"},
        "max_loss": USUAL_MAX_LOSS,
        "train": {"epochs": 3, "batch_size": 64, "lr": lr, "seed": 0},
        "output": f"runs/{run_name}",
    }
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def short_names(sources: Sequence[DataSource]) -> list[str]:
    """Each set's split or the stem of its file, numbered where two would be equal."""
    names: list[str] = []
    for source in sources:
        name = stem = (
            source.split or Path(source.path.removeprefix("demo:").removesuffix(".gz")).stem or "eval"
        )
        number = 1
        while name in names:
            number += 1
            name = f"{stem}-{number}"
        names.append(name)
    return names


def _as_written(source: DataSource) -> str | dict[str, Any]:
    settings = source.model_dump(mode="json", exclude_defaults=True)
    return source.path if list(settings) == ["path"] else settings
