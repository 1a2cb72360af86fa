"""A training recipe for a shortcut that the audit found, or that the user named."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from simreg.data.examples import Examples
from simreg.data.holdout import hold_out
from simreg.data.labels import is_lopsided, training_ids
from simreg.data.names import label_key
from simreg.data.source import DataSource, Holdout, InMemory
from simreg.data.words import words
from simreg.diagnosis.audit import SMALL_MODEL
from simreg.diagnosis.audit.findings import Findings
from simreg.diagnosis.audit.results import OVERLAP
from simreg.diagnosis.audit.verdict import seen_in_words, sees, shortcuts
from simreg.errors import InputError
from simreg.verdict.goal import USUAL_MAX_LOSS

_ENGLISH_MODEL, _MULTILINGUAL_MODEL = "distilbert/distilbert-base-uncased", "FacebookAI/xlm-roberta-base"
# About a sixth of the words of English prose, and next to none of any other language's.
_ENGLISH_WORDS = frozenset(
    [
        "the",
        "of",
        "and",
        "to",
        "is",
        "it",
        "that",
        "was",
        "you",
        "this",
        "with",
        "for",
        "are",
        "not",
        "they",
        "she",
        "have",
    ]
)
_LEAST_ENGLISH_SHARE = 0.06
_ROWS_FOR_LANGUAGE = 1000
# A weak model that needs no download, and reads any language.
NEW_WEAK_MODEL = {
    "model": {"layers": 1, "width": 32, "heads": 2},
    "train": {"max_steps": None, "epochs": 1, "lr": 2e-3},
}
_ROWS_TO_SEE = 10_000
_HOLDOUTS = (0.1, 0.2, 0.5)
_DEVELOPMENT_SPLITS = ("dev", "val", "valid", "validation", "development")


def bias_section(findings: Findings) -> dict[str, Any] | None:
    """None if there is nothing to train against."""
    if findings.named:
        return findings.named.bias
    if findings.models and len(findings.examples.fields) == 1:
        return {"kind": "weak-model"} | (
            {"train": {"epochs": 1}} if is_english(findings.examples) else NEW_WEAK_MODEL
        )
    found = shortcuts(findings)
    if not found:
        return None
    if sees(findings, found[0]) == OVERLAP:
        return {"kind": "lexical-overlap"}
    threshold = "auto" if is_lopsided(training_ids(findings.examples)) else 0.8
    return {"kind": "partial-input", "field": seen_in_words(findings, found[0]), "threshold": threshold}


def recipe_for(
    findings: Findings, train: DataSource, evals: Mapping[str, DataSource], model: str, lr: float
) -> dict[str, Any] | None:
    """Every key but `output`."""
    bias = bias_section(findings)
    if bias is None:
        return None
    scored = {name: as_written(source) for name, source in evals.items()}
    # Settings are chosen on the development set, which the test split must not stand in for.
    from_splits = all(source.path == train.path and source.split for source in evals.values())
    if not scored or (from_splits and findings.examples.splits and not any(map(is_development, scored))):
        share = holdout_share(findings.examples)
        scored = ({"dev": {"holdout": share}} if share else {"train": as_written(train)}) | scored
    uneven = is_lopsided(training_ids(findings.examples))
    metric = "worst_group" if findings.named else "balanced_accuracy" if uneven else None
    balance = {"balance": "classes"} if metric else {}
    # Weights on rare rows stop working once the model knows those rows by heart.
    epochs = min(math.ceil(_ROWS_TO_SEE / len(findings.examples)), 3)
    brief = {"epochs": epochs, "dropout": 0} if findings.named else {}
    return {
        "model": model,
        "data": {"train": as_written(train), "eval": scored},
        "bias": dict(bias),
        "method": {"name": "auto"},
        **({"metric": metric} if metric else {}),
        "max_loss": USUAL_MAX_LOSS,
        "train": {"epochs": 3, "batch_size": 64, "lr": lr, "seed": 0, **balance, **brief},
    }


def model_for(examples: Examples) -> str:
    """One that is worth shipping, and reads the data's language."""
    return _ENGLISH_MODEL if is_english(examples) else _MULTILINGUAL_MODEL


def is_english(examples: Examples) -> bool:
    sample = examples.sample(_ROWS_FOR_LANGUAGE)
    found = [word for texts in sample.texts() for text in texts for word in words(text)]
    foreign = sum(word.isalpha() and not word.isascii() for word in found)
    common = sum(word in _ENGLISH_WORDS for word in found)
    return common >= _LEAST_ENGLISH_SHARE * len(found) > foreign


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
            options += [*([path.name] if beside > 1 else []), f"{path.parent.name}-{longer}"]
        options += [f"{own}-{number}" for number in range(2, len(sources) + 2)]
        names.append(next(name for name in options if name not in names))
    return names


def holdout_share(examples: Examples) -> float | None:
    """The least that leaves every class on both sides."""
    for share in _HOLDOUTS:
        with suppress(InputError):
            hold_out(examples, {"dev": Holdout(holdout=share)})
            return share
    return None


def as_written(source: DataSource) -> str | dict[str, Any]:
    no_path = {"path"} if isinstance(source, InMemory) else None
    settings = source.model_dump(mode="json", exclude_defaults=True, exclude=no_path)
    return source.path if list(settings) == ["path"] else settings
