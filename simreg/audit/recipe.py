"""A training recipe for a shortcut that the audit found."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from simreg.audit.findings import Findings
from simreg.audit.results import OVERLAP
from simreg.audit.verdict import sees, shortcuts
from simreg.data.source import DataSource


def trainable_bias(findings: Findings) -> dict[str, Any] | None:
    """The `bias` section for the strongest shortcut that the trainer has a bias model for."""
    for model in shortcuts(findings):
        if (part := sees(findings, model)) != OVERLAP:
            field = findings.examples.field_name(findings.examples.field_role(part))
            return {"kind": "partial-input", "field": field, "threshold": 0.8}
    return None


def recipe_text(
    bias: dict[str, Any], train: DataSource, evals: Sequence[DataSource], model: str, run_name: str
) -> str:
    data: dict[str, Any] = {"train": _as_written(train)}
    if evals:
        data["eval"] = dict(zip(short_names(evals), map(_as_written, evals), strict=True))
    recipe = {
        "model": model,
        "data": data,
        "bias": bias,
        "method": {"name": "simreg", "target": "representations", "direction": "toward", "weight": 10},
        "train": {"epochs": 3, "batch_size": 64, "lr": 2e-4, "seed": 0},
        "output": f"runs/{run_name}",
    }
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def short_names(sources: Sequence[DataSource]) -> list[str]:
    """Each set's split or the stem of its file, numbered where two would be equal."""
    names: list[str] = []
    for source in sources:
        name = stem = source.split or Path(source.path.removesuffix(".gz")).stem or "eval"
        number = 1
        while name in names:
            number += 1
            name = f"{stem}-{number}"
        names.append(name)
    return names


def _as_written(source: DataSource) -> str | dict[str, Any]:
    settings = source.model_dump(mode="json", exclude_defaults=True)
    return source.path if list(settings) == ["path"] else settings
