"""A training recipe for a shortcut that the audit found, or that the user named."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from simreg.audit import SMALL_MODEL
from simreg.audit.findings import Findings
from simreg.audit.results import OVERLAP
from simreg.audit.verdict import seen_in_words, sees, shortcuts
from simreg.data.examples import Examples
from simreg.data.holdout import hold_out
from simreg.data.names import label_key
from simreg.data.source import DataSource, Holdout, InMemory
from simreg.errors import InputError
from simreg.verdict.rule import USUAL_MAX_LOSS

_SIMREG = {"name": "simreg", "target": "representations", "direction": "toward", "weight": "auto"}
# The `method` section against a shortcut that the user has named.
NAMED_SHORTCUT_METHOD: dict[str, Any] = {"name": "simreg"}
# From this ratio of the commonest class to the rarest, accuracy can hide the loss of a class.
_UNEVEN = 2
_ROWS_TO_SEE = 10_000
_HOLDOUTS = (0.1, 0.2, 0.5)
_DEVELOPMENT_SPLITS = ("dev", "val", "valid", "validation", "development")


def bias_section(findings: Findings) -> dict[str, Any] | None:
    """None if there is nothing to train against."""
    if findings.named:
        return findings.named.bias
    if findings.models and len(findings.examples.fields) == 1:
        return {"kind": "weak-model", "train": {"epochs": 1}}
    if not (found := shortcuts(findings)):
        return None
    if sees(findings, found[0]) == OVERLAP:
        return {"kind": "lexical-overlap"}
    threshold = "auto" if _is_uneven(findings.examples) else 0.8
    return {"kind": "partial-input", "field": seen_in_words(findings, found[0]), "threshold": threshold}


def recipe_for(
    findings: Findings, train: DataSource, evals: Mapping[str, DataSource], model: str, lr: float
) -> dict[str, Any] | None:
    """Every key but `output`."""
    if (bias := bias_section(findings)) is None:
        return None
    scored = {name: _as_written(source) for name, source in evals.items()}
    # Settings are chosen on the development set, which the test split must not stand in for.
    from_splits = all(source.path == train.path and source.split for source in evals.values())
    if not scored or (from_splits and findings.examples.splits and not any(map(is_development, scored))):
        share = _holdout_share(findings.examples)
        scored = ({"dev": {"holdout": share}} if share else {"train": _as_written(train)}) | scored
    uneven = _is_uneven(findings.examples)
    metric = "worst_group" if findings.named else "balanced_accuracy" if uneven else None
    balance = {"balance": "classes"} if metric else {}
    # Weights on rare rows stop working once the model knows those rows by heart.
    epochs = min(math.ceil(_ROWS_TO_SEE / len(findings.examples)), 3)
    brief = {"epochs": epochs, "dropout": 0} if findings.named else {}
    return {
        "model": model,
        "data": {"train": _as_written(train), "eval": scored},
        "bias": dict(bias),
        "method": dict(NAMED_SHORTCUT_METHOD if findings.named else _SIMREG),
        **({"metric": metric} if metric else {}),
        "max_loss": USUAL_MAX_LOSS,
        "train": {"epochs": 3, "batch_size": 64, "lr": lr, "seed": 0, **balance, **brief},
    }


def learning_rate(model: str) -> float:
    """The rate that suits the two-layer model is ten times the usual one for fine-tuning."""
    return 2e-4 if model == SMALL_MODEL else 2e-5


def is_development(split: str) -> bool:
    return label_key(split).partition(" ")[0] in _DEVELOPMENT_SPLITS


def short_names(sources: Sequence[DataSource]) -> list[str]:
    """Each set's split or the stem of its file, with as much more of its path as tells it from the rest."""
    names: list[str] = []
    for source in sources:
        path = Path(source.path.removeprefix("demo:").removesuffix(".gz")).absolute()
        stem = "dev" if isinstance(source, InMemory) else path.stem
        own = (source.split or source.sheet or stem).replace("/", "-")
        longer = f"{stem}-{own}" if own != stem else own
        options = [own, longer]
        if not isinstance(source, InMemory):
            beside = sum(
                Path(other.path).absolute().with_suffix("") == path.with_suffix("") for other in sources
            )
            options += [path.name] * (beside > 1) + [f"{path.parent.name}-{longer}"]
        options += [f"{own}-{number}" for number in range(2, len(sources) + 2)]
        names.append(next(name for name in options if name not in names))
    return names


def _is_uneven(examples: Examples) -> bool:
    counts = list(filter(None, examples.label_counts().values()))
    return max(counts) >= _UNEVEN * min(counts)


def _holdout_share(examples: Examples) -> float | None:
    """The least that leaves every class on both sides."""
    for share in _HOLDOUTS:
        with suppress(InputError):
            hold_out(examples, {"dev": Holdout(holdout=share)})
            return share
    return None


def _as_written(source: DataSource) -> str | dict[str, Any]:
    no_path = {"path"} if isinstance(source, InMemory) else None
    settings = source.model_dump(mode="json", exclude_defaults=True, exclude=no_path)
    return source.path if list(settings) == ["path"] else settings
