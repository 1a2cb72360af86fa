"""Similarity-based regularization against dataset shortcuts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simreg.api.result import open_run
    from simreg.api.scanning import scan, swap
    from simreg.api.training import debias
    from simreg.diagnosis.audit.api import find_shortcuts
    from simreg.step import Guide, Regularizer, SimilarityAccumulator, SimilarityLoss, StepStats, cka, coscor

__all__ = [
    "Guide",
    "Regularizer",
    "SimilarityAccumulator",
    "SimilarityLoss",
    "StepStats",
    "cka",
    "coscor",
    "debias",
    "find_shortcuts",
    "open_run",
    "scan",
    "swap",
]

# Resolved on first use, so that commands which need no torch start at once.
_MODULE_OF = {
    "SimilarityAccumulator": "step",
    "SimilarityLoss": "step",
    "cka": "step",
    "coscor": "step",
    "find_shortcuts": "diagnosis.audit.api",
    "debias": "api.training",
    "open_run": "api.result",
    "scan": "api.scanning",
    "swap": "api.scanning",
    "Guide": "step",
    "Regularizer": "step",
    "StepStats": "step",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'simreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"simreg.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
